"""A file's network, its pooling, and the layers after that."""

import itertools
from collections.abc import Container, Mapping
from typing import Any

from ggml_cy._base.errors import FormatError, UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor, sigmoid, tanh
from ggml_cy.models.architectures.common import identity
from ggml_cy.models.architectures.embedders import encoder_named
from ggml_cy.models.architectures.encoder import Encoder
from ggml_cy.models.architectures.parts import ACTIVATIONS
from ggml_cy.models.checkpoints.encoder import FIRST_TOKEN, LAST_TOKEN, MEAN, RANK
from ggml_cy.models.checkpoints.steps import CHECKPOINT_ACTIVATIONS
from ggml_cy.models.embedding.templates import read_rerank_template, read_template
from ggml_cy.models.network import LONGEST_DEFAULT_CONTEXT
from ggml_cy.models.weights import Weights
from ggml_cy.nn import Linear, Module, Sequential
from ggml_cy.nn.attention import Layer

# By their names in transformers.
HEAD_ACTIVATIONS: dict[str, Layer] = {"identity": identity, "tanh": tanh, "sigmoid": sigmoid}
HEAD_ACTIVATIONS |= {theirs: ACTIVATIONS[ours] for theirs, ours in CHECKPOINT_ACTIVATIONS.items()}


def has_classifier(tensor_names: Container[str]) -> bool:
    return "cls.output.weight" in tensor_names


def _activation(settings: Settings, key: str, default: str) -> Layer:
    return HEAD_ACTIVATIONS[settings.choice(key, default, *HEAD_ACTIVATIONS)]


def _yes_minus_no(logits: Tensor) -> Tensor:
    return logits[:, :1] - logits[:, 1:]


class Pipeline(Module):
    """A text passes through `network`, is pooled, and passes through `head`.

    docs/embeddings.md lists the keys that are our own.
    """

    def __init__(self, metadata: Mapping[str, Any], tensors: Mapping[str, Tensor], source: object) -> None:
        name = Settings(metadata, source).get("general.architecture", str)
        if not (encoder := encoder_named(name)):
            raise UnsupportedError(f"{source}: {name!r:.60} is not an architecture that embeds or reranks")
        settings, weights = Settings(metadata, source, f"{name}."), Weights(tensors, source)
        self.is_reranker = has_classifier(tensors)
        self.width = settings.count("embedding_length")
        self.head = Sequential()
        settings.require("pooling_type", 0, MEAN, FIRST_TOKEN, LAST_TOKEN, RANK)
        self.pooling = settings.get("pooling_type", int, 0) or encoder.usual_pooling
        classifier = Settings(metadata, source, f"{name}.classifier.")
        settings.asked.update(f"classifier.{key}" for key in classifier.unasked())
        self.has_token_types = classifier.get("has_token_types", bool, True)
        self.padding_id = classifier.get("padding_token_id", int, -1)
        self.positionless_id = settings.get("positionless_token_id", int, -1)
        if self.is_reranker:
            self._read_classifier(encoder, settings, classifier, weights)
        elif self.pooling == RANK:
            raise FormatError(f"{source} is marked as a reranker, but has no tensor cls.output.weight")
        else:
            self._read_dense_layers(settings, weights)

        as_in_ollama = settings.get("normalize_embeddings", bool, True)
        self.normalizes = settings.get("normalize", bool, as_in_ollama)
        self.pools_prompt = settings.get("prompt.is_pooled", bool, True)
        names, texts = (settings.list_of(f"prompt.{key}", str, []) for key in ("names", "texts"))
        if len(names) != len(texts):
            raise FormatError(f"{source} has {len(texts)} prompts, but {len(names)} names for them")
        self.prompts = dict(zip(names, texts, strict=True))
        self.default_prompt = settings.get("prompt.default", str, "")
        self.template = read_template(settings, {"query", "document"} if self.is_reranker else {"text"})
        if self.is_reranker and not self.template and (shared := read_rerank_template(Settings(metadata, source))):
            self.template, self.default_prompt = shared, ""  # which has the default prompt in it
        max_length = settings.count("max_length", LONGEST_DEFAULT_CONTEXT)

        self.network = encoder(settings, weights)  # last, as it warns of each key that nothing has read
        weights.check_all_taken(name)
        self.max_length = min(max_length, self.network.context_length)

    def _read_dense_layers(self, settings: Settings, weights: Weights) -> None:
        weights.drop(r"cls\.")  # a pooler, which sentence-transformers does not use
        for name in (f"dense_{number}" for number in itertools.count(2)):
            if f"{name}.weight" not in weights:
                return
            linear = weights.linear(name, None, self.width)
            settings.require(f"{name}_feat_in", self.width)
            self.width = len(linear.weight)
            settings.require(f"{name}_feat_out", self.width)
            self.head.layers += [linear, _activation(settings, f"{name}_activation", "identity")]

    def _read_classifier(self, encoder: type[Encoder], settings: Settings, own: Settings, weights: Weights) -> None:
        own.require("pooling_type", MEAN, FIRST_TOKEN, LAST_TOKEN)
        self.pooling = own.get("pooling_type", int, encoder.rank_pooling)
        if "cls.weight" in weights:
            dense = weights.linear("cls", self.width, self.width)
            self.head.layers += [dense, _activation(own, "activation", encoder.rank_activation)]
        elif encoder.needs_pooler:
            raise FormatError(
                f"{weights.source} has lost its pooler, cls.weight, so its scores would be wrong; "
                "load the model's checkpoint instead"
            )
        if "cls.norm.weight" in weights:
            eps = settings.get("attention.layer_norm_epsilon", float)
            self.head.layers.append(weights.layer_norm("cls.norm", self.width, eps))

        output = weights.take_padded("cls.output.weight", None, self.width)
        self.head.layers.append(Linear(output, weights.optional("cls.output.bias", len(output))))
        is_verdict = len(output) == 2 and own.list_of("output_labels", str, []) == ["yes", "no"]
        if is_verdict:
            self.head.layers.append(_yes_minus_no)
        elif len(output) != 1:
            raise UnsupportedError(f"{weights.source} is a classifier with {len(output)} labels; a reranker has one")
        self.head.layers.append(_activation(own, "score_activation", "sigmoid" if is_verdict else "identity"))
        self.width = 1
