"""Finding the mmproj that belongs to a model. The encoder of another model would run, and describe things wrongly."""

import enum
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ggml_cy._base.errors import ArgumentError, Error, MissingFileError
from ggml_cy._core import GGUF
from ggml_cy.formats import mmproj_names as names
from ggml_cy.formats.conversion.cache import metadata_of
from ggml_cy.formats.hub.client import HubModel
from ggml_cy.formats.hub.downloads import fetch_mmproj
from ggml_cy.formats.sources import Place
from ggml_cy.models.encoders import Search, check_fits, has_own_encoder, may_take_pictures

# Keys of our own. The first says why a multimodal checkpoint gave no mmproj, and the second whose an mmproj is.
NO_ENCODER, OWNER = "ggml-cy.no_encoder", "ggml-cy.text_model"
FROM_MULTIMODAL = "The text model of a multimodal "  # how the description of such a conversion starts

Metadata = Mapping[str, Any]


class Evidence(enum.IntEnum):
    """That an mmproj which fits a model is that model's own. The strongest comes first."""

    NAMED_AFTER_THE_FILE = enum.auto()  # as `convert` names it
    SAME_MODEL_IN_FILE_NAMES = enum.auto()
    SAME_MODEL_IN_METADATA = enum.auto()
    NOTHING_AGAINST_IT = enum.auto()


class Candidate(NamedTuple):
    path: Path
    evidence: Evidence
    model: tuple[str, str]  # as its file name and its metadata have it


def _name_in(metadata: Metadata) -> str:
    return str(metadata.get("general.name", ""))


def _evidence(mmproj: Path, metadata: Metadata, model: Path, model_name: str) -> Evidence:
    """It raises if the mmproj seems to be another model's."""
    is_named = bool(names.model_in(_name_in(metadata)) and names.model_in(model_name))
    names_differ = is_named and not names.names_same_model(_name_in(metadata), model_name)
    # Other converters may name the two halves of a model differently. We never do, so ours is left from an older one.
    if not (names_differ and OWNER in metadata):
        if mmproj.name == names.mmproj_beside(model).name:
            return Evidence.NAMED_AFTER_THE_FILE
        if names.names_same_model(mmproj.name, model.name):
            return Evidence.SAME_MODEL_IN_FILE_NAMES
    if names_differ:
        raise ArgumentError(f"{mmproj} is for {_name_in(metadata)!r:.80}, and this model is {model_name!r:.80}")
    if is_named:
        return Evidence.SAME_MODEL_IN_METADATA
    if not names.names_no_other_model(mmproj.name, model.name):
        raise ArgumentError(f"{mmproj} is named after another model")
    return Evidence.NOTHING_AGAINST_IT


def _rival(file: GGUF, model: Path) -> Path | None:
    """Another model in the folder with the same architecture and width, such as a fine-tune."""
    architecture = file.metadata["general.architecture"]
    keys = ("general.architecture", f"{architecture}.embedding_length")
    for other in sorted(model.parent.glob("*.gguf")):
        if names.is_mmproj(other.name) or names.model_in(other.name) == names.model_in(model.name):
            continue
        theirs = metadata_of(other) or {}
        is_same_model = names.names_same_model(_name_in(theirs), _name_in(file.metadata))
        if not is_same_model and all(theirs.get(key) == file.metadata.get(key) for key in keys):
            return other
    return None


def _mmprojs_near(model: Path) -> list[Path]:
    """Those in its folder. A repository may keep each type in a folder such as Q4_K_M, and the mmproj above them."""
    folders = [model.parent]
    if not names.model_in(model.parent.name) and model.parent.name.lower() in model.name.lower():
        folders.append(model.parent.parent)
    for folder in folders:
        if found := sorted(path for path in folder.glob("*") if names.is_mmproj(path.name) and path.name != model.name):
            return found
    return []


def _in_folder(file: GGUF, model: Path) -> Path | None:
    """None if there is none at all. It raises if none is clearly this model's."""
    candidates, objections = [], []
    for path in _mmprojs_near(model):
        try:
            with GGUF(path) as mmproj:
                evidence = _evidence(path, mmproj.metadata, model, _name_in(file.metadata))
                check_fits(mmproj, file)
                named = names.model_in(path.name), names.model_in(_name_in(mmproj.metadata))
        except Error as error:
            objections.append(str(error))
        else:
            candidates.append(Candidate(path, evidence, named))
    if not candidates:
        if objections:
            raise MissingFileError(f"no mmproj beside it serves: {'; '.join(objections[:4])}")
        return None

    strongest = min(candidate.evidence for candidate in candidates)
    best = {one.path.name: one for one in candidates if one.evidence == strongest}
    if len({one.model for one in best.values()}) > 1:
        raise ArgumentError(f"its mmproj could be any of {', '.join(best)}")
    chosen = best[names.preferred(list(best))].path
    if strongest == Evidence.NOTHING_AGAINST_IT and (rival := _rival(file, model)):
        raise ArgumentError(f"{chosen} does not say whether it is for this model or for {rival.name}")
    return chosen


def _in_repository(file: GGUF, model: HubModel, progress: bool) -> Path | None:
    if not (model.file and may_take_pictures(file.metadata)):  # a model for text needs no answer from the Hub
        return None
    if path := fetch_mmproj(model, model.file, progress):
        with GGUF(path) as mmproj:
            check_fits(mmproj, file)
    return path


def _in_cache(file: GGUF) -> Path | None:
    path = names.mmproj_beside(Path(file.path))
    return path if path.exists() and NO_ENCODER not in file.metadata else None


def _why_none(metadata: Metadata, is_checkpoint: bool) -> str:
    if NO_ENCODER in metadata:
        return str(metadata[NO_ENCODER])
    if str(metadata.get("general.description")).startswith(FROM_MULTIMODAL):
        return "its mmproj is missing; convert its checkpoint again, or load it with mmproj="
    if is_checkpoint:
        return "its checkpoint has no encoder of pictures"
    return "no mmproj file was found for it; if it has one, load it with mmproj="


def find_mmproj(file: GGUF, place: Place, progress: bool) -> Search:
    """For the model in `file`, which comes from `place`. It does not raise, as the model is still good for text."""
    if has_own_encoder(file):
        return Search(None)
    is_checkpoint = not place.file if isinstance(place, HubModel) else place.is_dir()
    try:
        if is_checkpoint:
            found = _in_cache(file)
        elif isinstance(place, HubModel):
            found = _in_repository(file, place, progress)
        else:
            found = _in_folder(file, place.absolute())
    except (Error, OSError) as error:
        return Search(None, f"{error}. To choose a file yourself, load the model with mmproj=")
    return Search(found, "" if found else _why_none(file.metadata, is_checkpoint))
