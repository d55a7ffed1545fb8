"""The modules that a sentence-transformers folder lists: the network, and the steps after it."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from ggml_cy._base.errors import FormatError
from ggml_cy._base.settings import Settings, read_json
from ggml_cy._base.system import system

LISTING = "modules.json"
MODEL_CONFIG = "config_sentence_transformers.json"
# The first that exists counts. Early releases named it after the network.
NETWORK_CONFIGS = tuple(
    f"sentence_{kind}_config.json"
    for kind in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
)
MAX_MODULES = 16


class Module(NamedTuple):
    kind: str  # such as "Pooling". A class from outside sentence-transformers keeps its whole name
    folder: Path

    def config(self, *, optional: bool = False) -> Settings:
        return Settings.read(self.folder / "config.json", optional=optional)


def read_modules(folder: Path) -> list[Module]:
    """In the order that they run. A plain checkpoint has none."""
    if not os.path.exists(path := folder / LISTING):
        return []
    entries = Settings({"modules": read_json(path)}, path).list_of("modules", dict)
    if len(entries) > MAX_MODULES:
        raise FormatError(f"{path} lists over {MAX_MODULES} modules")
    modules = []
    for entry in entries:
        kind, name = (Settings(entry, path).get(key, str) for key in ("type", "path"))
        if name and not (re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII) and system.is_valid_name(name)):
            raise FormatError(f"{path} names a module outside its folder")
        modules.append(Module(re.sub(r"^sentence_transformers\..*\.", "", kind), folder / name))
    return modules


def file_names(folder: Path) -> list[str]:
    """What the modules may need besides the network's checkpoint, as paths within the folder."""
    names = [*NETWORK_CONFIGS, MODEL_CONFIG]
    for module in read_modules(folder):
        if module.folder != folder:
            names.append(f"{module.folder.name}/config.json")
        if module.kind == "Dense":
            names.append(f"{module.folder.name}/model.safetensors")
    return names
