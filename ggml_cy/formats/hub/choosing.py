"""Finding the GGUF file that "owner/repository" or "owner/repository:Q4_K_M" stands for, and its mmproj."""

import dataclasses
import re
from pathlib import PurePosixPath

from ggml_cy._base.errors import ArgumentError, FileError, MissingFileError
from ggml_cy.formats import mmproj_names
from ggml_cy.formats.folders import SPLIT_SUFFIX
from ggml_cy.formats.hub.client import HubModel
from ggml_cy.formats.hub.notes import recall, remember

NO_MODEL = re.compile("mmproj|imatrix[^-_]*$", re.IGNORECASE)  # a vision projector, an importance matrix
_DRAFTER = "(mtp|eagle3|dflash|dspark|draft)"  # heads that guess tokens for the model beside them
DRAFTER = re.compile(rf"(^|/){_DRAFTER}[-_./]", re.IGNORECASE)
# Within a name, such a word may also mark a whole model that includes the head. UD is Unsloth's variant of a mix.
VARIANT = re.compile(rf"[-_.]({_DRAFTER}|UD)[-_.]", re.IGNORECASE)


def _models_among(names: list[str]) -> list[str]:
    """A split model counts once."""
    firsts = {SPLIT_SUFFIX.sub(r"-00001-of-\1.gguf", name) for name in names if name.endswith(".gguf")}
    return sorted(name for name in firsts if not NO_MODEL.search(name))


def _without(pattern: re.Pattern[str], names: list[str]) -> list[str]:
    return [name for name in names if not pattern.search(name)]


def _has_tag(name: str, tag: str) -> bool:
    """A tag ends the name, so Q4_K is not taken for Q4_K_M, nor F16 for BF16."""
    stem = SPLIT_SUFFIX.sub(".gguf", name).removesuffix(".gguf")
    return bool(re.search(rf"(^|[-._/]){re.escape(tag)}$", stem, re.IGNORECASE))


def _chosen(model: HubModel, names: list[str]) -> str | None:
    """None if no file matches, or if the repository is a checkpoint."""
    if model.tag:
        matches = [name for name in _models_among(names) if _has_tag(name, model.tag)]
        matches = _without(VARIANT, matches) or matches
    elif any(name.endswith(".safetensors") for name in names):
        return None
    else:
        matches = _models_among(names)
    if len(matches) > 1:
        raise ArgumentError(f"{model} could be any of these; put one after the colon: {', '.join(matches)}")
    return matches[0] if matches else None


def with_file(model: HubModel) -> HubModel:
    """Unchanged if it names its file already, or may be a checkpoint."""
    if model.file:
        return model
    key = ("choice", model.repository, model.revision, (model.tag or "").lower())
    try:
        names = model.list_files()
    except FileError:
        file = recall(key).get("file") or _chosen(model, _without(DRAFTER, model.downloaded_files()))
        if model.tag and not file:
            raise
    else:
        if others := _without(DRAFTER, _models_among(names)):  # or else it is a repository of drafters
            names = others + [name for name in names if not name.endswith(".gguf")]
        file = _chosen(model, names)
        if model.tag and not file:
            choices = ", ".join(_models_among(names)) or "none"
            raise MissingFileError(f"{model} matches no file; the GGUF files are: {choices}")
        remember(key, {"file": file})
    return dataclasses.replace(model, file=file, tag=None)


def _mmproj_among(model: HubModel, file: str, names: list[str]) -> str | None:
    """It lies in the file's folder or above. The deepest counts."""
    near: list[str] = []
    for folder in PurePosixPath(file).parents:
        in_folder = [path for path in map(PurePosixPath, names) if path.parent == folder]
        if near := [str(path) for path in in_folder if mmproj_names.is_mmproj(path.name)]:
            break
    if not near:
        return None
    if named := [name for name in near if mmproj_names.names_same_model(name, file)]:
        return mmproj_names.preferred(named)

    # What is left must not name another of the repository's models.
    models = _without(DRAFTER, _models_among(names))
    unclaimed = [name for name in near if not any(mmproj_names.names_same_model(name, one) for one in models)]
    fitting = [name for name in unclaimed if mmproj_names.names_no_other_model(name, file)] or unclaimed
    if len(set(map(mmproj_names.model_in, fitting))) != 1:
        raise ArgumentError(f"it is not clear whether its mmproj is one of {', '.join(near)} in {model.repository}")
    return mmproj_names.preferred(fitting)


def mmproj_for(model: HubModel, file: str, commit: str | None) -> str | None:
    """The name of the mmproj for a file of this commit. The Hub is asked only once."""
    key = ("listing", model.repository, commit or model.revision)
    names = recall(key).get("names")
    if names is None:
        try:
            names = [name for name in model.list_files(commit) if name.lower().endswith(".gguf")]
        except FileError:
            if downloaded := _mmproj_among(model, file, model.downloaded_files()):
                return downloaded
            raise
        remember(key, {"names": names})
    return _mmproj_among(model, file, names)
