"""What a sentence-transformers folder says of its first module, the network, and of how texts reach it."""

from pathlib import Path
from typing import Any

from ggml_cy._base.errors import UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy.formats.conversion.chat_templates import import_chat_templates
from ggml_cy.formats.modules import NETWORK_CONFIGS
from ggml_cy.models.embedding.chat_forms import ChatForms

FEATURES, CLASSIFICATION, GENERATION = "feature-extraction", "sequence-classification", "text-generation"
# For each task: the output that is taken from the network, and the name under which the next module gets it.
OUTPUTS = {
    FEATURES: ("last_hidden_state", "token_embeddings"),
    CLASSIFICATION: ("logits", "scores"),
    GENERATION: ("logits", "causal_logits"),
}
LOADING_ARGUMENTS = ("model_args", "model_kwargs", "tokenizer_args", "processor_kwargs", "config_args", "config_kwargs")
HARMLESS_ARGUMENTS = {
    *("trust_remote_code", "local_files_only", "token", "cache_dir", "use_safetensors", "use_cache"),
    *("dtype", "torch_dtype", "attn_implementation", "device_map"),
}


def _inner(settings: Settings, key: str) -> Settings:
    return Settings(settings.get(key, dict, {}), f"{settings.source}, in {key}")


def _refuse_all_but(settings: Settings, harmless: set[str]) -> None:
    for key in settings.values.keys() - harmless:
        settings.require(key, {})


class NetworkModule:
    """As in sentence-transformers, its config counts only in a folder that lists modules."""

    def __init__(self, folder: Path, is_listed: bool) -> None:
        paths = [folder / name for name in NETWORK_CONFIGS if is_listed and (folder / name).exists()]
        self._folder, self._is_listed = folder, is_listed
        self._config = config = Settings.read(paths[0]) if paths else Settings({}, folder)
        self._tokenizer = Settings.read(folder / "tokenizer_config.json", optional=True)
        self.lowercases = config.get("do_lower_case", bool, False)

        for key in ("query_length", "document_length", "query_expansion", "tokenizer_name_or_path"):
            config.require(key)
        for key in LOADING_ARGUMENTS:
            _refuse_all_but(_inner(config, key), HARMLESS_ARGUMENTS)
        _refuse_all_but(processing := _inner(config, "processing_kwargs"), {"chat_template"})
        self._chat_arguments = _inner(processing, "chat_template")
        self._chat_arguments.require("restore_suffix", True)
        for key in ("continue_final_message", "chat_template", "max_length", "truncation"):
            self._chat_arguments.require(key, False)

    def check_task(self, task: str) -> None:
        """`task` is what the weights and the later modules call for."""
        taken, passed_on = OUTPUTS[task]
        self._config.require("transformer_task", task)
        self._config.require("module_output_name", passed_on)
        for modality in ("text", "message"):
            route = _inner(_inner(self._config, "modality_config"), modality)
            route.require("method", "forward")
            route.require("method_output_name", taken, [taken])

    def max_length(self) -> dict[str, Any]:
        if "max_seq_length" in self._config:
            return {"max_length": self._config.count("max_seq_length")}
        limit = self._tokenizer.get("model_max_length", float, self._tokenizer.get("max_len", float, 0.0))
        return {"max_length": int(limit)} if 0 < limit < 2**31 else {}  # a tokenizer with no limit gives a huge one

    def chat_forms(self) -> ChatForms | None:
        """None if texts go in bare. A plain checkpoint's template is used if there is one."""
        modalities = _inner(self._config, "modality_config")
        if self._is_listed and "message" not in modalities:
            return None
        source = import_chat_templates(self._folder, self._tokenizer).get("tokenizer.chat_template")
        if not source:
            if self._is_listed:
                raise UnsupportedError(f"{self._config.source} sends texts as messages, but there is no chat template")
            return None
        layout = _inner(modalities, "message").choice("format", "auto", "flat", "structured")
        return ChatForms(self._folder, source, layout, dict(self._chat_arguments.values))
