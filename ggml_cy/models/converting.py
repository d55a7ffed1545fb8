"""`convert`: from any source that a family can read to a GGUF file."""

import contextlib
import logging
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

from numpy.typing import ArrayLike

from ggml_cy._base.checks import checked_flag, checked_mapping, checked_path
from ggml_cy._base.errors import FileError, FormatError, MissingFileError, UnsupportedError
from ggml_cy._base.progress import progress_bar
from ggml_cy._base.settings import Settings
from ggml_cy._base.system import system
from ggml_cy._core import GGUF
from ggml_cy.formats.adapters import fetch_adapter
from ggml_cy.formats.checkpoint import Contents, Weight
from ggml_cy.formats.conversion.mixes import MIXES, mix_name
from ggml_cy.formats.conversion.writing import check_importance_is_given, choose_types, guess_importance, write_model
from ggml_cy.formats.folders import ADAPTER_CONFIG, check_not_input, config_of, files_of, state_of
from ggml_cy.formats.hub.choosing import with_file
from ggml_cy.formats.hub.client import HubModel
from ggml_cy.formats.hub.downloads import Unconfirmed
from ggml_cy.formats.mmproj_names import mmproj_beside
from ggml_cy.formats.peft import check_leaves_encoder
from ggml_cy.formats.sources import Local, Place, fetch, locate
from ggml_cy.graphs.gguf_writer import replacing
from ggml_cy.models.mmproj import NO_ENCODER, OWNER, find_mmproj
from ggml_cy.models.registry import FAMILIES, Family, family_named, find_family, output_weight
from ggml_cy.models.vision import mmproj_types

ORIGIN = "ggml-cy.origin"  # a key that only the files in the cache have

logger = logging.getLogger("ggml_cy")


@dataclass(frozen=True)
class Encoding:
    """How weights are written. See `convert`."""

    mix: str | None
    overrides: Mapping[str, str] = field(default_factory=dict)
    importance: Mapping[str, ArrayLike] = field(default_factory=dict)
    n_threads: int | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        check_importance_is_given(self.mix, self.importance)


class UnfitEncoder(FormatError):
    """Its weights cannot be written, such as for a NaN among them. The text model may still be good."""


class Reading(NamedTuple):
    """What a source holds. Its weights are read when they are written."""

    model: Contents
    encoder: Contents | None  # for its mmproj
    check_unchanged: Callable[[], None]  # raises if the source has been written to since


# ---- Reading


def family_of_file(path: Path) -> type[Family] | None:
    """For a file that is not GGUF. Whatever no family recognizes is left for the GGUF reader to diagnose."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return None
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"GGUF"):
        return None
    return next((family for family in FAMILIES if family.recognizes(path, start)), None)


def warn_of_doubt(doubt: Unconfirmed) -> None:
    logger.warning("using the files of an earlier download, though %s", doubt)


def fetch_known(place: Place, progress: bool) -> Local:
    """An unknown architecture is refused before its weights are downloaded."""
    return fetch(place, progress, lambda folder: family_named(config_of(folder).get("model_type", str)))


def _read_gguf(path: Path) -> Contents:
    with GGUF(path) as file:
        metadata = {key: value for key, value in file.typed_metadata().items() if key != ORIGIN}
        return metadata, {name: Weight(t.shape, t.dtype, t.numpy, t.raw) for name, t in file.tensors.items()}


def for_text_alone(model: Contents, source: Local, cause: Exception) -> Contents:
    """The file keeps the cause, for when a picture comes."""
    logger.warning("%s is multimodal, but only its text model is used: %s", source.name, cause)
    metadata, weights = model
    return metadata | {NO_ENCODER: str(cause).replace(str(source.path), source.name)}, weights


def _read_checkpoint(source: Local, merges_adapter: bool) -> tuple[Contents, Contents | None]:
    folder, config = source.path, config_of(source.path)
    family = family_named(config.get("model_type", str), lambda one: one.takes_checkpoint(folder, config))
    metadata, weights = family.read_checkpoint(folder, config)
    is_merged = merges_adapter and os.path.exists(folder / ADAPTER_CONFIG) and not family.merges_adapter
    if is_merged:
        metadata, weights = family.with_adapter((metadata, weights), folder)
    metadata = metadata | {"general.name": source.name}
    try:
        encoder = family.read_encoder(folder, config)
        if encoder and is_merged:
            check_leaves_encoder(folder)
    except (UnsupportedError, FormatError, MissingFileError) as error:
        return for_text_alone((metadata, weights), source, error), None
    if encoder:
        encoder = encoder[0] | {"general.name": source.name, OWNER: source.name}, encoder[1]
    return (metadata, weights), encoder


def read_source(source: Local, merges_adapter: bool) -> Reading:
    files = files_of(source.path)
    state = state_of(files)

    def check_unchanged() -> None:
        if state_of(files) != state:
            raise FileError(f"{source.path} changed while it was being converted; try again")

    if source.path.is_dir():
        return Reading(*_read_checkpoint(source, merges_adapter), check_unchanged)
    if family := family_of_file(source.path):
        return Reading(family.read_file(source.path), None, check_unchanged)
    return Reading(_read_gguf(source.path), None, check_unchanged)


# ---- Writing


def _write(file: BinaryIO, contents: Contents, types: Mapping[str, str], encoding: Encoding, title: str) -> None:
    total = sum(math.prod(weight.shape) for weight in contents[1].values())
    with progress_bar(title, total, encoding.progress, unit=" weights", unit_scale=True) as advance:
        write_model(file, contents, types, encoding.importance, encoding.n_threads, advance)


def _model_writer(contents: Contents, encoding: Encoding) -> Callable[[BinaryIO], None]:
    """It chooses the types now, so that a wrong override raises before anything is written."""
    metadata, weights = dict(contents[0]), contents[1]
    architecture = str(metadata.get("general.architecture"))
    # A GGUF file of an architecture that we cannot run is still quantized, by the default rules.
    family = find_family(architecture, lambda one: one.takes_file(metadata, weights)) or Family
    output_name = output_weight(family, weights)
    importance = guess_importance(weights, output_name, family.last_norm) | dict(encoding.importance)
    # The mixes are rules for text models, so an encoder in the same file, as in Ollama's, stays as it is.
    kept = {name for name in weights if name.startswith(("v.", "mm.")) and architecture != "clip"}
    types = choose_types(contents, encoding.mix, encoding.overrides, output_name, importance, kept)

    if Settings(metadata, "the model").get("general.alignment", int, 32) != 32:
        del metadata["general.alignment"]
    if encoding.mix and family.records_mix:
        metadata |= {"general.file_type": MIXES[encoding.mix].file_type, "general.quantization_version": 2}
    title = f"converting to {encoding.mix or 'GGUF'}"
    return lambda file: _write(file, (metadata, weights), types, replace(encoding, importance=importance), title)


def _write_encoder(file: BinaryIO, contents: Contents, encoding: Encoding) -> None:
    metadata, weights = dict(contents[0]), contents[1]
    metadata.pop("general.alignment", None)
    if all(weight.raw for weight in weights.values()):  # an mmproj file already, which is copied as it is
        types = {name: weight.dtype for name, weight in weights.items()}
    else:
        types = mmproj_types(weights, encoding.mix)
        narrowest = next(dtype for dtype in ("q8_0", "f16", "bf16", "f32") if dtype in types.values())
        metadata |= {"general.file_type": MIXES[narrowest].file_type, "general.quantization_version": 2}
    try:
        _write(file, (metadata, weights), types, replace(encoding, mix=None, importance={}), "writing the mmproj")
    except (FormatError, UnsupportedError) as error:
        raise UnfitEncoder(f"the encoder of pictures cannot be converted: {error}") from None


def write_conversion(reading: Reading, output: Path, encoding: Encoding) -> None:
    """Neither the model nor its mmproj takes the place of an old file until both are written."""
    write_model_to = _model_writer(reading.model, encoding)
    with contextlib.ExitStack() as unfinished:
        try:
            if reading.encoder:
                _write_encoder(unfinished.enter_context(replacing(mmproj_beside(output))), reading.encoder, encoding)
            write_model_to(unfinished.enter_context(replacing(output)))
        finally:
            reading.check_unchanged()  # also after another error, of which that would be the cause


def convert(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    revision: str | None = None,
    quantize: str | None = "f16",
    overrides: Mapping[str, str] | None = None,
    importance: Mapping[str, ArrayLike] | None = None,
    adapter: str | os.PathLike[str] | None = None,
    n_threads: int | None = None,
    progress: bool = True,
) -> None:
    """Write a model as one GGUF file, with memory for one tensor at a time. A failure leaves an old `output` intact.

    `source` and `revision` are as in `load`. `quantize` is a weight type or a mix such as "q4_k_m"; None keeps each
    tensor's type. `overrides` maps patterns of tensor names, such as "*.attn_v.weight", to types. `importance`, from
    `LanguageModel.importance`, tells the encoders which columns matter; the mixes from "iq1_s" to "iq3_xs" are refused
    without it.

    `adapter` is a LoRA adapter to merge into a language model, as in `load`. A PEFT adapter that lies beside a
    checkpoint is always merged. With `quantize=None`, the matrices that change are written in f32.

    The encoder of a model that sees pictures goes into a second file: mmproj-NAME.gguf, beside the output NAME.gguf.
    """
    encoding = Encoding(
        None if quantize is None else mix_name(quantize),
        checked_mapping(overrides, "overrides"),
        checked_mapping(importance, "importance"),
        n_threads,
        checked_flag(progress, "progress"),
    )
    target, place = Path(checked_path(output)), locate(source, revision)
    if isinstance(place, HubModel):
        place = with_file(place)
    try:
        local = fetch_known(place, encoding.progress)
    except Unconfirmed as doubt:
        warn_of_doubt(doubt)
        local = fetch_known(doubt.folder, encoding.progress)
    check_not_input(target, local.path)

    reading = read_source(local, merges_adapter=True)
    if local.path.is_file() and not family_of_file(local.path):
        reading = reading._replace(encoder=_encoder_to_copy(local.path, place, target, encoding.progress))
    if adapter is not None:
        reading = _merged(reading, fetch_adapter(adapter, encoding.progress), target)
    if reading.encoder and system.is_pipe_or_device(target):
        logger.warning("%s is not a file, so the model's encoder of pictures is not written", target)
        reading = reading._replace(encoder=None)
    write_conversion(reading, target, encoding)


def _merged(reading: Reading, adapter: Path, target: Path) -> Reading:
    check_not_input(target, adapter)
    metadata, weights = reading.model
    family = family_named(str(metadata.get("general.architecture")), lambda one: one.takes_file(metadata, weights))
    if reading.encoder and adapter.is_dir():
        check_leaves_encoder(adapter)
    return reading._replace(model=family.with_adapter(reading.model, adapter))


def _encoder_to_copy(path: Path, place: Place, target: Path, progress: bool) -> Contents | None:
    """The mmproj of a GGUF file, unless the output will find that very file."""
    with GGUF(path) as file:
        if not (mmproj := find_mmproj(file, place, progress).found):
            return None
        check_not_input(target, mmproj)
        found = find_mmproj(file, target, progress).found
    if found and found.samefile(mmproj):
        return None
    return _read_gguf(mmproj)
