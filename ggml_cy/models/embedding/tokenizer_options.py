"""The options in tokenizer_config.json with which transformers overrides an encoder's tokenizer.json."""

import json
import re
from pathlib import Path
from typing import Any

from ggml_cy._base.errors import UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy.text.tokenizer import Tokenizer

DESCRIPTION_KEY = "tokenizer.huggingface.json"
USUAL_CLASSES = {"bert": "BertTokenizer", "nomic_bert": "BertTokenizer", "roberta": "RobertaTokenizer"}
GIVES_TOKEN_TYPES = re.compile(r"(Bert|ConvBert|Electra|MobileBert|SqueezeBert)Tokenizer")
BUILDS_NORMALIZER = re.compile(rf"{GIVES_TOKEN_TYPES.pattern}|(DistilBert|MPNet)Tokenizer")


class TokenizerOptions:
    def __init__(self, folder: Path, config: Settings) -> None:
        self._folder = folder
        self._options = options = Settings.read(folder / "tokenizer_config.json", optional=True)
        usual = config.get("tokenizer_class", str, USUAL_CLASSES.get(config.get("model_type", str), ""))
        self._class = options.get("tokenizer_class", str, usual).removesuffix("Fast")

        options.require("split_special_tokens", False)
        saved = Settings.read(folder / "tokenizer.json", optional=True)
        if "truncation_side" not in options:
            Settings(saved.get("truncation", dict, {}), f"{saved.source}, in truncation").require("direction", "Right")
        if self._class == "RobertaTokenizer" and saved.values:
            options.require("add_prefix_space", saved.get("pre_tokenizer", dict, {}).get("add_prefix_space", False))

    def gives_token_types(self) -> bool:
        """Whether the network is told which tokens are of the second text of a pair."""
        if "model_input_names" in self._options:
            return "token_type_ids" in self._options.list_of("model_input_names", str)
        return bool(GIVES_TOKEN_TYPES.fullmatch(self._class))

    def _check_markers(self, tokenizer: Tokenizer) -> None:
        for key, ids in zip(("cls_token", "sep_token"), tokenizer.framing(), strict=True):
            given = self._options.values.get(key)
            name = given.get("content") if isinstance(given, dict) else given
            if isinstance(name, str) and ids != [tokenizer.special_tokens.get(name)]:
                raise UnsupportedError(f"{self._options.source}: {key} is not the marker that its vocabulary uses")

    def applied_to(self, vocabulary: dict[str, Any]) -> dict[str, Any]:
        """BERT's tokenizers take their normalizer from the options, whatever tokenizer.json has."""
        if not (BUILDS_NORMALIZER.fullmatch(self._class) and vocabulary["tokenizer.ggml.model"] == "bert"):
            return vocabulary
        self._check_markers(Tokenizer(vocabulary, self._folder))
        lowercase = self._options.get("do_lower_case", bool, True)
        strip_accents = self._options.get("strip_accents", bool, lowercase)
        description = json.loads(vocabulary[DESCRIPTION_KEY])
        description["normalizer"] = {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": self._options.get("tokenize_chinese_chars", bool, True),
            "strip_accents": strip_accents,
            "lowercase": lowercase,
        }
        return vocabulary | {
            DESCRIPTION_KEY: json.dumps(description, ensure_ascii=False, separators=(",", ":")),
            "tokenizer.ggml.normalizer.lowercase": lowercase,
            "tokenizer.ggml.normalizer.strip_accents": strip_accents,
        }
