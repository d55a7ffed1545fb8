"""Finding the GGUF file that "owner/repository" or "owner/repository:Q4_K_M" stands for."""

import dataclasses
import re

from ggml_cy._errors import ArgumentError, FileError, MissingFileError
from ggml_cy._locks import delays_fork
from ggml_cy.formats.sources import SPLIT_SUFFIX, HubModel


def _files_on_hub(model: HubModel) -> list[str] | None:
    """None if the Hub answers but does not list them, as some mirrors do."""
    with delays_fork:
        from huggingface_hub import errors, list_repo_files

    try:
        return list_repo_files(model.repository, revision=model.revision)
    except (errors.HfHubHTTPError, errors.HFValidationError):
        return None
    except Exception as error:  # the library lets through the errors of whichever HTTP client it uses
        raise model.not_downloadable(error) from error


def _downloaded_files(model: HubModel) -> list[str]:
    with delays_fork:
        from huggingface_hub import errors, scan_cache_dir

    try:
        repositories = scan_cache_dir().repos
    except errors.CacheNotFound:
        return []
    return [
        file.file_path.relative_to(snapshot.snapshot_path).as_posix()
        for repository in repositories
        if (repository.repo_type, repository.repo_id) == ("model", model.repository)
        for snapshot in repository.revisions
        if (model.revision or "main") in (*snapshot.refs, snapshot.commit_hash)
        for file in snapshot.files
    ]


def _models_among(names: list[str]) -> list[str]:
    """A split model counts once. A vision projector and an importance matrix are no models."""
    firsts = {SPLIT_SUFFIX.sub(r"-00001-of-\1.gguf", name) for name in names if name.endswith(".gguf")}
    return sorted(name for name in firsts if not re.search("mmproj|imatrix[^-_]*$", name, re.IGNORECASE))


def _has_tag(name: str, tag: str) -> bool:
    """A tag ends the name, so Q4_K is not taken for Q4_K_M, nor F16 for BF16."""
    stem = SPLIT_SUFFIX.sub(".gguf", name).removesuffix(".gguf")
    return bool(re.search(rf"(^|[-._/]){re.escape(tag)}$", stem, re.IGNORECASE))


def with_file(model: HubModel) -> HubModel:
    """Unchanged if it names its file already, or may be a checkpoint."""
    if model.file:
        return model
    try:
        listed = _files_on_hub(model)
    except FileError:  # offline
        if not _downloaded_files(model):
            raise
        listed = None
    names = _downloaded_files(model) if listed is None else listed
    choices = _models_among(names)
    if not model.tag and (not choices or any(name.endswith(".safetensors") for name in names)):
        return model

    matches = [name for name in choices if not model.tag or _has_tag(name, model.tag)]
    if not matches and listed is None:
        raise FileError(f"the files of {model.repository} cannot be listed, so name one with :FILE.gguf")
    if not matches:
        raise MissingFileError(f"{model} matches no file; the GGUF files are: {', '.join(choices) or 'none'}")
    if len(matches) > 1:
        raise ArgumentError(f"{model} could be any of these; put one after the colon: {', '.join(matches)}")
    return dataclasses.replace(model, file=matches[0], tag=None)
