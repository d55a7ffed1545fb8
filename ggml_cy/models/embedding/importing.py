"""From a sentence-transformers folder, or a plain checkpoint of an encoder, to GGUF."""

import logging
import operator
from pathlib import Path
from typing import Any

from ggml_cy._errors import FormatError, UnsupportedError
from ggml_cy._locks import delays_fork
from ggml_cy._settings import Settings
from ggml_cy.formats.checkpoint import Contents, Weight, read_weights
from ggml_cy.formats.encoder_vocabulary import import_encoder_vocabulary
from ggml_cy.formats.modules import MODEL_CONFIG, NETWORK_CONFIG, Module, read_modules
from ggml_cy.formats.quantized_checkpoints import decoded
from ggml_cy.models.architectures.encoder import FIRST_TOKEN, LAST_TOKEN, MEAN, RANK, Encoder
from ggml_cy.models.embedding.heads import Pipeline, has_classifier
from ggml_cy.models.embedding.reranker import TEMPLATE_KEY
from ggml_cy.models.weights import placeholders
from ggml_cy.text.tokenizer import Tokenizer

POOLINGS = {"mean": MEAN, "mean_tokens": MEAN, "cls": FIRST_TOKEN, "cls_token": FIRST_TOKEN, "lasttoken": LAST_TOKEN}
TORCH_ACTIVATIONS = ("identity", "tanh", "sigmoid", "relu", "gelu", "silu")
# The prompt format that Qwen3's rerankers were trained on.
QWEN3_TEMPLATE = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n'
    "<Instruct>: Given a web search query, retrieve relevant passages that answer the query\n"
    "<Query>: {query}\n<Document>: {document}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
)


def is_named_qwen3_reranker(folder: Path) -> bool:
    """Without modules.json, only its name tells it from a language model. A download lies two folders below that."""
    named = folder.parents[1] if folder.parent.name == "snapshots" else folder.resolve()
    return "qwen3-reranker" in named.name.lower()


def _torch_activation(config: Settings, key: str, default: str) -> str:
    """Such as torch.nn.modules.activation.Tanh."""
    given = config.get(key, str, f"torch.{default}")
    name = given.rpartition(".")[2].lower()
    if not given.startswith("torch.") or name not in TORCH_ACTIVATIONS:
        config.require(key)
    return name


def _pooling(config: Settings) -> dict[str, Any]:
    """Older folders have a flag for each mode."""
    flagged = [
        key.removeprefix("pooling_mode_")
        for key in config.values
        if key.startswith("pooling_mode_") and config.get(key, bool, False)
    ]
    given = config.values.get("pooling_mode") or flagged or "mean"
    modes = given if isinstance(given, list) else [given]
    if len(modes) > 1 or str(modes[0]) not in POOLINGS:
        raise UnsupportedError(f"{config.source}: the pooling must be mean, cls or lasttoken, not {given!r:.80}")
    return {"pooling_type": POOLINGS[modes[0]], "prompt.is_pooled": config.get("include_prompt", bool, True)}


def _dense(module: Module, name: str, weights: dict[str, Weight]) -> dict[str, Any]:
    config = module.config()
    config.require("use_residual", False)
    weights |= {key.replace("linear", name): weight for key, weight in read_weights(module.folder).items()}
    return {
        f"{name}_feat_in": config.count("in_features"),
        f"{name}_feat_out": config.count("out_features"),
        f"{name}_activation": _torch_activation(config, "activation_function", "tanh"),
    }


def _embedder(folder: Path, steps: list[Module], encoder: type[Encoder], weights: dict[str, Weight]) -> dict[str, Any]:
    for name in [name for name in weights if name.startswith("cls.")]:  # a pooler, or a head from pretraining
        del weights[name]
    if not steps:
        message = "%s is not a sentence-transformers model, so it may not have been trained for embedding"
        logging.getLogger("ggml_cy").warning(message, folder)
        return {"pooling_type": encoder.usual_pooling, "normalize": False}

    kinds = [module.kind for module in steps]
    n_dense, normalizes = kinds.count("Dense"), kinds[-1] == "Normalize"
    if kinds != ["Pooling", *["Dense"] * n_dense, *["Normalize"] * normalizes]:
        raise UnsupportedError(
            f"{folder} has the modules {', '.join(kinds):.200}; an embedder needs Pooling, then any Dense and Normalize"
        )
    for module in steps[1:]:
        for key in ("module_input_name", "module_output_name"):
            module.config(optional=True).require(key, "sentence_embedding")
    settings = _pooling(steps[0].config()) | {"normalize": normalizes}
    for number, module in enumerate(steps[1 : 1 + n_dense], 2):
        settings |= _dense(module, f"dense_{number}", weights)
    return settings


def _verdict_rows(steps: list[Module], tokenizer: Tokenizer, output: Weight) -> Weight:
    """The rows of a language model's output matrix for "yes" and "no"."""
    if steps:
        config = steps[0].config()
        rows = [config._size(key) for key in ("true_token_id", "false_token_id")]
    else:
        rows = [tokenizer.encode(word, add_special=False)[0] for word in ("yes", "no")]
    if max(rows) >= tokenizer.vocab_size:
        raise FormatError(f"the tokens for yes and no, {rows}, are not among the model's {tokenizer.vocab_size}")
    return output.rearranged(operator.itemgetter(rows), (2, *output.shape[1:]))


def _score_activation(config: Settings, options: Settings) -> str:
    """sentence-transformers has kept it in three places."""
    older = Settings(config.get("sentence_transformers", dict, {}), config.source)
    for place in (options, older):
        if "activation_fn" in place:
            return _torch_activation(place, "activation_fn", "sigmoid")
    return _torch_activation(config, "sbert_ce_default_activation_function", "sigmoid")


def _rerank_template(folder: Path, chat_template: str, instruction: str) -> str:
    if "query" in chat_template and "document" in chat_template and "{query}" not in chat_template:
        with delays_fork:
            from ggml_cy.text.chat import render  # which imports Jinja

        messages = [{"role": "system", "content": instruction}] if instruction else []
        messages += [{"role": role, "content": f"{{{role}}}"} for role in ("query", "document")]
        if "{document}" in (text := render(chat_template, messages=messages, add_generation_prompt=False)):
            return text
    if is_named_qwen3_reranker(folder):
        return QWEN3_TEMPLATE
    raise UnsupportedError(f"{folder} is a reranker, but its chat template has no place for a query and a document")


def _prompts(options: Settings) -> dict[str, Any]:
    given = Settings(options.get("prompts", dict, {}), options.source)
    prompts = {name: given.get(name, str, "") for name in given.values}
    settings: dict[str, Any] = {"prompt.names": [*prompts], "prompt.texts": [*prompts.values()]} if prompts else {}
    if name := options.get("default_prompt_name", str, ""):
        settings["prompt.default"] = given.get(name, str)
    return settings


def _max_length(folder: Path, network: Settings) -> dict[str, Any]:
    """A tokenizer with no limit gives a huge number."""
    limit = Settings._read(folder / "tokenizer_config.json", optional=True).get("model_max_length", float, 0.0)
    if "max_seq_length" in network:
        return {"max_length": network.count("max_seq_length")}
    return {"max_length": int(limit)} if 0 < limit < 2**31 else {}


def _steps_after_network(folder: Path, network: Settings) -> list[Module]:
    for key in ("query_length", "document_length", "query_expansion", "tokenizer_name_or_path"):
        network.require(key)
    for key in ("processing_kwargs", "processor_kwargs", "tokenizer_args", "config_kwargs", "config_args"):
        network.require(key, {})
    modules = [module for module in read_modules(folder) if module.kind != "Dropout"]
    if modules and modules[0] != Module("Transformer", folder):
        raise UnsupportedError(f"{folder}: the first module must be its own Transformer, not {modules[0].kind}")
    return modules[1:]


def import_encoder(folder: Path, config: Settings, encoder: type[Encoder]) -> Contents:
    network, options = (Settings._read(folder / name, optional=True) for name in (NETWORK_CONFIG, MODEL_CONFIG))
    options.require("model_type", "SentenceTransformer", "CrossEncoder")
    options.require("truncate_dim")
    steps, tensors = _steps_after_network(folder, network), decoded(config, read_weights(folder))
    name, settings, weights = encoder._import(
        Settings({**encoder._config_defaults, **config.values}, config.source), tensors
    )
    if not (embedding := weights.get("token_embd.weight")) or len(embedding.shape) != 2:
        raise FormatError(f"{folder} has no matrix of token embeddings")

    kinds = [module.kind for module in steps]
    is_classifier = has_classifier(weights) and not steps
    is_generative = not is_classifier and encoder.is_causal and kinds in ([], ["LogitScore"])
    joins_pairs = is_classifier and not encoder.is_causal
    metadata = import_encoder_vocabulary(folder, config, embedding.shape[0], joins_pairs)
    settings |= {"attention.causal": encoder.is_causal} | _prompts(options) | _max_length(folder, network)
    if is_generative:
        output = tensors.get("lm_head.weight", embedding)
        weights["cls.output.weight"] = _verdict_rows(steps, Tokenizer(metadata, folder), output)
    if is_generative or is_classifier:
        settings["pooling_type"] = RANK
        settings["classifier.output_labels"] = ["yes", "no"] if is_generative else ["score"]
        settings["classifier.score_activation"] = _score_activation(config, options)
        if encoder.is_causal:
            chat_template = metadata.get("tokenizer.chat_template", "")
            metadata[TEMPLATE_KEY] = _rerank_template(folder, chat_template, settings.get("prompt.default", ""))
    else:
        settings |= _embedder(folder, steps, encoder, weights)

    if network.get("do_lower_case", bool, False):
        metadata["tokenizer.lowercase_first"] = True
    if token_types := weights.get("token_types.weight"):
        metadata["tokenizer.ggml.token_type_count"] = token_types.shape[0] if token_types.shape else 0
    metadata = {"general.architecture": name, **{f"{name}.{key}": value for key, value in settings.items()}, **metadata}
    Pipeline(metadata, placeholders(weights), folder)
    return metadata, weights
