"""A checkpoint's chat templates, from each of the places where transformers has kept them."""

import re
from pathlib import Path
from typing import Any

from ggml_cy._base.errors import FormatError, file_error
from ggml_cy._base.settings import Settings

DEFAULT = "default"
PROCESSOR_FILES = ("chat_template.json", "processor_config.json")


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise FormatError(f"{path} is not UTF-8 text") from None
    except OSError as error:
        raise file_error(error, "read", path) from None


def _in_json(settings: Settings) -> dict[str, str]:
    """`chat_template` is one template, a list of named ones, or a dict of them."""
    given = settings.values.get("chat_template")
    if isinstance(given, list):
        entries = [Settings(entry, settings.source) for entry in settings.list_of("chat_template", dict)]
        return {entry.get("name", str): entry.get("template", str) for entry in entries}
    if isinstance(given, dict):
        return {name: Settings(given, settings.source).get(name, str) for name in given}
    return {DEFAULT: settings.get("chat_template", str, "")}


def _in_jinja_files(folder: Path) -> dict[str, str]:
    # macOS leaves binary files named ._NAME beside those that it copies.
    paths = {path.stem: path for path in sorted(folder.glob("additional_chat_templates/[!.]*.jinja"))}
    if (folder / "chat_template.jinja").exists():
        paths[DEFAULT] = folder / "chat_template.jinja"
    return {name: _read_text(path) for name, path in paths.items()}


def import_chat_templates(folder: Path, options: Settings) -> dict[str, Any]:
    """`options` is tokenizer_config.json. For each name, the template that transformers' tokenizer would use wins."""
    places = [_in_jinja_files(folder), _in_json(options)]
    places += [_in_json(Settings.read(folder / name, optional=True)) for name in PROCESSOR_FILES]
    templates: dict[str, str] = {}
    for place in places:
        for name, source in place.items():
            if source:
                templates.setdefault(re.sub("[^A-Za-z0-9]", "_", name), source)

    metadata: dict[str, Any] = {}
    if DEFAULT in templates:
        metadata["tokenizer.chat_template"] = templates.pop(DEFAULT)
    if templates:
        metadata["tokenizer.chat_templates"] = list(templates)
    return metadata | {f"tokenizer.chat_template.{name}": source for name, source in templates.items()}
