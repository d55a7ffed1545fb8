"""How a transformers checkpoint maps to GGUF's names, settings and order of rows."""

import abc
import re
from typing import Any, ClassVar

import numpy as np

from ggml_cy._base.errors import FormatError, UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy.formats.adapters import Factors
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.checkpoints.biases import check_biases
from ggml_cy.models.checkpoints.drafts import first_layers, with_draft_layer_counted, with_first_draft_layer
from ggml_cy.models.checkpoints.steps import stack_experts


class Checkpoint(abc.ABC):
    """How one kind of transformers checkpoint becomes a GGUF file. It has only class methods, and builds no graph.

    Every `Network` is one. It may define these members itself, or inherit them from a subclass of this.
    """

    name: ClassVar[str]  # general.architecture in GGUF, and the prefix of its settings there
    model_type: ClassVar[str | None] = None  # in config.json, if that is not the name
    ties_output: ClassVar[bool] = False  # when config.json does not say
    config_defaults: ClassVar[dict[str, Any]] = {}  # what transformers assumes for a key that config.json lacks
    # Patterns of checkpoint names, less ".weight" or ".bias", and their names in GGUF. None drops a tensor.
    renames: ClassVar[dict[str, str | None]]
    # For saving adapters: where transformers has its layers, and the module in one for each kind of matrix in GGUF.
    peft_layers: ClassVar[str] = "model.layers"
    peft_modules: ClassVar[dict[str, str]] = {}

    @classmethod
    def convert(cls, config: Settings, tensors: dict[str, Weight]) -> tuple[str, dict[str, Any], dict[str, Weight]]:
        """The architecture's name, its settings and its weights, as in GGUF: `renamed`, then `import_checkpoint`."""
        weights = cls.renamed(config, tensors)
        settings = cls.import_checkpoint(config, weights)
        return cls.name, settings, weights

    @classmethod
    def renamed(cls, config: Settings, tensors: dict[str, Weight]) -> dict[str, Weight]:
        """The tensors under their names in GGUF. An output matrix that only repeats the embedding is left out."""
        weights = {}
        for theirs, weight in tensors.items():
            if ours := cls.rename(theirs):
                weights[ours] = weight
        _tie_output(config, weights, cls.ties_output)
        return weights

    @classmethod
    def rename(cls, name: str) -> str | None:
        """One tensor's name in GGUF, by the first of `renames` that matches, or None if it is dropped."""
        for pattern, template in cls.renames.items():
            match = re.fullmatch(rf"(?:(?:model|transformer|gpt_neox)\.)?{pattern}(?P<kind>\.weight|\.bias)?", name)
            if match:
                return template and match.expand(template + r"\g<kind>")
        raise UnsupportedError(f"the checkpoint has a tensor {name!r}, which {cls.__name__} does not use")

    @classmethod
    @abc.abstractmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        """Rearrange the weights, which already have their GGUF names, and return the settings under GGUF's keys."""

    @classmethod
    def arrange_factors(cls, factors: dict[str, Factors], settings: Settings) -> None:
        # This does to a PEFT adapter what `import_checkpoint` does to the weights. The settings are the GGUF file's.
        return


class TransformerCheckpoint(Checkpoint):
    """It also stacks experts, checks the biases, and drops the layers that draft unless the family runs them.

    `biased` is a pattern of the kinds of tensor that always have a bias, such as "attn_(q|k|v)". `biased_if` has such a
    pattern for each flag of config.json that adds biases.
    """

    is_causal: ClassVar[bool] = True
    biased: ClassVar[str] = ""
    biased_if: ClassVar[dict[str, str]] = {}
    runs_draft_layer: ClassVar[bool] = False

    @classmethod
    def convert(cls, config: Settings, tensors: dict[str, Weight]) -> tuple[str, dict[str, Any], dict[str, Weight]]:
        name, settings, weights = super().convert(config, tensors)
        if cls.runs_draft_layer:
            settings = with_draft_layer_counted(settings, weights)
        return name, settings, weights

    @classmethod
    def renamed(cls, config: Settings, tensors: dict[str, Weight]) -> dict[str, Weight]:
        own_weights: dict[str, Weight] = {}
        if cls.runs_draft_layer:
            tensors, own_weights = with_first_draft_layer(config, tensors)
        elif config.size("num_nextn_predict_layers", 0):
            tensors = first_layers(tensors, config.count("num_hidden_layers"))
        weights = super().renamed(config, tensors) | own_weights
        stack_experts(weights, config.source)

        turned_on = [kinds for flag, kinds in cls.biased_if.items() if config.get(flag, bool, False)]
        expected = "|".join([cls.biased, *turned_on])
        check_biases(weights, expected, expected if cls.biased_if else None, config.source)
        return weights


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
