"""PEFT's adapter_config.json: which modules an adapter is for, and how strongly it applies."""

import math
import re
from pathlib import Path

from ggml_cy._base.errors import FormatError, UnsupportedError
from ggml_cy._base.locks import import_dependency
from ggml_cy._base.settings import Settings
from ggml_cy.formats.folders import ADAPTER_CONFIG

KNOWN_VERSION = (0, 22)  # of PEFT, all of whose settings are named here
MATCH_SECONDS = 1
# These change what a layer computes.
VARIANTS = (
    *("use_dora", "use_qalora", "use_bdlora", "lora_bias", "alora_invocation_tokens", "arrow_config", "kasa_config"),
    *("layer_replication", "target_parameters"),
)
# The other ways to start training change the base's weights too.
PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal", "mica", "nora")
# These say how it was trained, or what its tensors show anyway.
HARMLESS = re.compile(
    r"task_type|auto_mapping|base_model_name_or_path|revision|inference_mode|r|rank_pattern|bias|lora_dropout"
    r"|fan_in_fan_out|megatron_core|qalora_group_size|layers_pattern|unsloth_.*"
    r"|(megatron|runtime|eva|loftq|corda|astra|lora_ga|velora|monteclora)_config"
)


class PeftConfig:
    def __init__(self, folder: Path) -> None:
        self._settings = settings = Settings.read(folder / ADAPTER_CONFIG)
        settings.require("peft_type", "LORA")
        settings.require("init_lora_weights", *PLAIN_STARTS)
        for key in VARIANTS:
            settings.require(key, False, {}, [])
        self.keeps_ties = settings.get("ensure_weight_tying", bool, False)
        self._is_stabilized = settings.get("use_rslora", bool, False)
        self._alpha = settings.get("lora_alpha", float, 8.0)
        self._alphas = Settings(settings.get("alpha_pattern", dict, {}), settings.source)
        self._copied = settings.list_of("modules_to_save", str, [])
        self._tokens = settings.raw("trainable_token_indices")
        self._targets, self._excluded = self._selection("target_modules"), self._selection("exclude_modules")
        layers = settings.raw("layers_to_transform")
        self._layers = [layers] if isinstance(layers, int) else settings.list_of("layers_to_transform", int, [])

        # PEFT passes over keys that it does not know, such as trainers' notes. A later PEFT may know more.
        version = tuple(map(int, re.findall(r"\d{1,9}", settings.get("peft_version", str, ""))[:2]))
        if version > KNOWN_VERSION:
            for key in settings.unasked():
                if not HARMLESS.fullmatch(key):
                    settings.require(key, False, {}, [])

    def _selection(self, key: str) -> str | list[str]:
        """A regular expression, or the ends of names."""
        given = self._settings.raw(key)
        return given if isinstance(given, str) else self._settings.list_of(key, str, [])

    def _matches(self, pattern: str, module: str, key: str) -> bool:
        regex = import_dependency("regex")  # which, unlike re, can give up
        try:
            return bool(regex.fullmatch(pattern, module, timeout=MATCH_SECONDS))
        except (regex.error, TimeoutError, RecursionError) as error:
            raise FormatError(f"{self._settings.source}: a pattern in {key} cannot be used: {error}") from None

    def _selects(self, selection: str | list[str], module: str, key: str) -> bool:
        if isinstance(selection, str):
            return self._matches(selection, module, key)
        return any(f".{module}".endswith(f".{ending}") for ending in selection)

    def check_targets(self, module: str) -> None:
        """PEFT would leave out the factors of such a module, though it was trained with them."""
        layer = re.search(r"\.(\d{1,9})\.", module)
        is_listed = isinstance(self._targets, list) and module in self._targets
        takes_all = not self._targets or self._targets == "all-linear"
        if self._excluded and self._selects(self._excluded, module, "exclude_modules"):
            key = "exclude_modules"
        elif not (takes_all or self._selects(self._targets, module, "target_modules")):
            key = "target_modules"
        elif self._layers and layer and int(layer[1]) not in self._layers and not is_listed:
            key = "layers_to_transform"
        else:
            return
        raise UnsupportedError(f"{self._settings.source}: {key} leaves out {module}, which the adapter has factors for")

    def scale(self, module: str, rank: int) -> float:
        """Of the product of a module's factors."""
        alpha = self._alpha
        for key in self._alphas.values:
            if self._matches(rf"(.*\.)?({key})", module, "alpha_pattern"):
                alpha = self._alphas.get(key, float)
                break
        return alpha / (math.sqrt(rank) if self._is_stabilized else rank)

    def copies(self, module: str) -> bool:
        """Whether it was trained whole, as a copy of the base's module."""
        return module.endswith(tuple(self._copied))

    def trained_tokens(self, module: str) -> list[int]:
        """A tied head has the tokens of the embeddings, unless it has its own."""
        ids = self._tokens
        if isinstance(ids, dict):
            own = [listed for name, listed in ids.items() if module.endswith(name)]
            ids = next(iter(own or ids.values()), None)
        key = "trainable_token_indices"
        return Settings({key: ids}, self._settings.source).list_of(key, int)
