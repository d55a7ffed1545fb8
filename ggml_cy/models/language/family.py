"""Language models as one family, whose members are the registered architectures."""

from pathlib import Path
from typing import Any

import numpy as np

from ggml_cy._errors import FormatError
from ggml_cy._settings import Settings
from ggml_cy.formats.checkpoint import Contents, Weight, read_weights
from ggml_cy.formats.vocabulary import import_vocabulary
from ggml_cy.models import architectures
from ggml_cy.models.language.model import LanguageModel
from ggml_cy.models.registry import Family, register
from ggml_cy.models.weights import placeholders


def _tie_output(config: Settings, weights: dict[str, Weight], by_default: bool) -> None:
    """As in transformers, a tied model still uses an output matrix that differs from its embedding."""
    output, embedding = weights.get("output.weight"), weights.get("token_embd.weight")
    if not output:
        if not config.get("tie_word_embeddings", bool, True):
            raise FormatError(
                f"{config.source} says tie_word_embeddings=false, but the checkpoint has no output matrix"
            )
    elif config.get("tie_word_embeddings", bool, by_default):
        is_copy = not embedding or np.array_equal(output.read(), embedding.read())
        if is_copy:
            weights["token_embd.weight"] = weights.pop("output.weight")


@register
class LanguageFamily(Family):
    name = "language"
    model = LanguageModel

    @classmethod
    def _names(cls) -> list[tuple[str, str | None]]:
        return [(network.name, network.model_type) for network in architectures.ARCHITECTURES]

    @classmethod
    def read_checkpoint(cls, folder: Path, config: Settings) -> Contents:
        network = architectures.architecture(config.get("model_type", str))
        config = Settings({**network._config_defaults, **config.values}, config.source)
        weights = {ours: weight for theirs, weight in read_weights(folder).items() if (ours := network._rename(theirs))}
        _tie_output(config, weights, network.ties_output)
        settings = network.import_checkpoint(config, weights)
        metadata: dict[str, Any] = {"general.architecture": network.name}
        metadata |= {f"{network.name}.{key}": value for key, value in settings.items()}
        vocab_size = architectures.build_network(metadata, placeholders(weights), folder).vocab_size
        return metadata | import_vocabulary(folder, config, vocab_size), weights
