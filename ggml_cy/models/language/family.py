"""Language models as one family, whose members are the registered architectures."""

from pathlib import Path
from typing import Any

from ggml_cy._settings import Settings
from ggml_cy.formats.checkpoint import Contents, read_weights
from ggml_cy.formats.vocabulary import import_vocabulary
from ggml_cy.models import architectures
from ggml_cy.models.language.model import LanguageModel
from ggml_cy.models.registry import Family, register
from ggml_cy.models.weights import placeholders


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
        weights = {ours: weight for theirs, weight in read_weights(folder).items() if (ours := network._rename(theirs))}
        if config.get("tie_word_embeddings", bool, network.ties_output) and "output.weight" in weights:
            weights.setdefault("token_embd.weight", weights.pop("output.weight"))
        settings = network.import_checkpoint(config, weights)
        metadata: dict[str, Any] = {"general.architecture": network.name}
        metadata |= {f"{network.name}.{key}": value for key, value in settings.items()}
        vocab_size = architectures.build_network(metadata, placeholders(weights), folder).vocab_size
        return metadata | import_vocabulary(folder, config, vocab_size), weights
