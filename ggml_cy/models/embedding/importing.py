"""From a sentence-transformers folder, or a plain checkpoint of an encoder, to GGUF."""

import logging
import operator
from pathlib import Path
from typing import Any

from ggml_cy._base.errors import FormatError, UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Contents, Weight, read_weights
from ggml_cy.formats.conversion.encoder_vocabulary import import_encoder_vocabulary
from ggml_cy.formats.folders import ADAPTER_CONFIG
from ggml_cy.formats.modules import MODEL_CONFIG, Module, read_modules
from ggml_cy.formats.quantized_checkpoints import decoded
from ggml_cy.models.architectures.encoder import Encoder
from ggml_cy.models.checkpoints.encoder import FIRST_TOKEN, LAST_TOKEN, MEAN, RANK
from ggml_cy.models.embedding.adapting import with_own_adapter
from ggml_cy.models.embedding.heads import Pipeline, has_classifier
from ggml_cy.models.embedding.network_module import CLASSIFICATION, FEATURES, GENERATION, NetworkModule
from ggml_cy.models.embedding.qwen3_reranker import QWEN3_TEMPLATE, has_qwen3_reranker_card
from ggml_cy.models.embedding.templates import TEMPLATE_KEY, Template, filled, read_rerank_template
from ggml_cy.models.embedding.tokenizer_options import TokenizerOptions
from ggml_cy.models.weights import placeholders
from ggml_cy.text.tokenizer import Tokenizer

POOLINGS = {"mean": MEAN, "mean_tokens": MEAN, "cls": FIRST_TOKEN, "cls_token": FIRST_TOKEN, "lasttoken": LAST_TOKEN}
TORCH_ACTIVATIONS = ("identity", "tanh", "sigmoid", "relu", "gelu", "silu")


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
    config.require("bias", f"{name}.bias" in weights)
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
    """The rows of a language model's output matrix for "yes" and, unless that logit alone is the score, "no"."""
    if steps:
        config = steps[0].config()
        config.require("module_input_name", "causal_logits")
        rows = [config.size("true_token_id")]
        if "false_token_id" in config:
            rows.append(config.size("false_token_id"))
    else:
        rows = [tokenizer.encode(word, add_special=False)[0] for word in ("yes", "no")]
    if max(rows) >= tokenizer.vocab_size:
        raise FormatError(f"the tokens for yes and no, {rows}, are not among the model's {tokenizer.vocab_size}")
    return output.rearranged(operator.itemgetter(rows), (len(rows), *output.shape[1:]))


def _score_activation(config: Settings, options: Settings) -> str:
    """sentence-transformers has kept it in three places."""
    older = Settings(config.get("sentence_transformers", dict, {}), config.source)
    for place in (options, older):
        if "activation_fn" in place:
            return _torch_activation(place, "activation_fn", "sigmoid")
    return _torch_activation(config, "sbert_ce_default_activation_function", "sigmoid")


def _prompts(options: Settings) -> dict[str, Any]:
    given = Settings(options.get("prompts", dict, {}), options.source)
    prompts = {name: given.get(name, str, "") for name in given.values}
    settings: dict[str, Any] = {"prompt.names": [*prompts], "prompt.texts": [*prompts.values()]} if prompts else {}
    if name := options.get("default_prompt_name", str, ""):
        settings["prompt.default"] = given.get(name, str, "" if name in ("query", "document") else None)
    return settings


def _steps_after_network(folder: Path, modules: list[Module]) -> list[Module]:
    modules = [module for module in modules if module.kind != "Dropout"]
    if modules and modules[0] != Module("Transformer", folder):
        raise UnsupportedError(f"{folder}: the first module must be its own Transformer, not {modules[0].kind}")
    return modules[1:]


def _task(folder: Path, steps: list[Module], encoder: type[Encoder], weights: dict[str, Weight]) -> str:
    if not steps and has_classifier(weights):
        return CLASSIFICATION
    is_scored = [module.kind for module in steps] == ["LogitScore"] if steps else has_qwen3_reranker_card(folder)
    return GENERATION if encoder.is_causal and is_scored else FEATURES


def _template(folder: Path, network: NetworkModule, task: str, encoder: type[Encoder]) -> Template | None:
    forms = network.chat_forms()
    slots = ["text"] if task == FEATURES else ["query", "document"]
    if forms and (template := forms.template(*slots)):
        return template
    if task != FEATURES and encoder.is_causal and has_qwen3_reranker_card(folder):
        return read_rerank_template(Settings({TEMPLATE_KEY: QWEN3_TEMPLATE}, folder))
    if forms:
        raise UnsupportedError(f"{folder}: its chat template has no place for a {' and a '.join(slots)}")
    return None


def _template_for_llama_cpp(template: Template, prompt: str) -> str:
    values = {"prompt": prompt, "query": "{query}", "document": "{document}"}
    return "".join(filled(template.form_for(prompt), values))


def import_encoder(folder: Path, config: Settings, encoder: type[Encoder]) -> Contents:
    modules = read_modules(folder)
    network, steps = NetworkModule(folder, bool(modules)), _steps_after_network(folder, modules)
    options = Settings.read(folder / MODEL_CONFIG, optional=True) if modules else Settings({}, folder)
    options.require("truncate_dim")
    config = Settings({**encoder.config_defaults, **config.values}, config.source)
    tensors = decoded(config, read_weights(folder))
    if (folder / ADAPTER_CONFIG).exists():
        tensors = with_own_adapter(folder, config, encoder, tensors)
    name, settings, weights = encoder.convert(config, tensors)
    if not (embedding := weights.get("token_embd.weight")) or len(embedding.shape) != 2:
        raise FormatError(f"{folder} has no matrix of token embeddings")

    task = _task(folder, steps, encoder, weights)
    network.check_task(task)
    settings |= _prompts(options) | network.max_length()
    template = _template(folder, network, task, encoder)
    joins_pairs = task != FEATURES and not template
    tokenizer = TokenizerOptions(folder, config)
    metadata = tokenizer.applied_to(import_encoder_vocabulary(folder, config, embedding.shape[0], joins_pairs))

    if task == FEATURES:
        settings |= _embedder(folder, steps, encoder, weights)
    else:
        settings |= {"pooling_type": RANK, "classifier.score_activation": _score_activation(config, options)}
        if task == GENERATION:
            output = tensors.get("lm_head.weight", embedding)
            weights["cls.output.weight"] = _verdict_rows(steps, Tokenizer(metadata, folder), output)
        elif encoder.is_causal and "pad_token_id" in config:
            settings["classifier.padding_token_id"] = config.get("pad_token_id", int)
        is_verdict = task == GENERATION and weights["cls.output.weight"].shape[0] == 2
        settings["classifier.output_labels"] = ["yes", "no"] if is_verdict else ["score"]
        settings["classifier.has_token_types"] = tokenizer.gives_token_types()
    options.require("model_type", "SentenceTransformer" if task == FEATURES else "CrossEncoder")

    if template:
        if not template.prompted:  # sentence-transformers sends it, and the template drops it
            settings.pop("prompt.default", None)
        settings |= {f"template.{key}": form for key, form in template._asdict().items() if form}
        if task != FEATURES:
            metadata[TEMPLATE_KEY] = _template_for_llama_cpp(template, settings.get("prompt.default", ""))
    else:
        metadata.pop(TEMPLATE_KEY, None)  # a named template of the checkpoint, which is in Jinja
    if network.lowercases:
        metadata["tokenizer.lowercase_first"] = True
    if token_types := weights.get("token_types.weight"):
        metadata["tokenizer.ggml.token_type_count"] = token_types.shape[0] if token_types.shape else 0
    metadata = {"general.architecture": name, **{f"{name}.{key}": value for key, value in settings.items()}, **metadata}
    Pipeline(metadata, placeholders(weights), folder)
    return metadata, weights
