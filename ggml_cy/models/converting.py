"""`convert`: from any source that a family can read to a GGUF file."""

import logging
import math
import os
from collections.abc import Mapping
from pathlib import Path

from numpy.typing import ArrayLike

from ggml_cy._checks import checked_flag, checked_mapping, checked_path
from ggml_cy._core import GGUF
from ggml_cy._errors import FileError
from ggml_cy._progress import progress_bar
from ggml_cy._settings import Settings
from ggml_cy.formats.checkpoint import Contents, Weight
from ggml_cy.formats.conversion import choose_types, guess_importance, write_model
from ggml_cy.formats.hub_files import with_file
from ggml_cy.formats.mixes import MIXES, mix_name
from ggml_cy.formats.sources import ADAPTER_CONFIG, HubModel, check_not_input, config_of, files_of, locate, state_of
from ggml_cy.models.registry import FAMILIES, Family, family_named, find_family, output_weight


def family_of_file(path: Path) -> type[Family] | None:
    """For a file that is not GGUF. Whatever no family recognizes is left for the GGUF reader to diagnose."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return None
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"GGUF"):
        return None
    return next((family for family in FAMILIES if family.recognizes(path, start)), None)


def _warn_of_adapter(folder: Path, name: object) -> None:
    if os.path.exists(folder / ADAPTER_CONFIG):
        logging.getLogger("ggml_cy").warning("%s has an adapter too, which is left out; pass it as adapter=", name)


def _fetch(model: HubModel, progress: bool) -> Path:
    if model.file:
        return model.fetch_file(model.file, progress)
    folder = model.config_folder()
    family_named(config_of(folder).get("model_type", str))  # refuses an unknown one before its weights are downloaded
    model.fetch_checkpoint(folder, progress)
    _warn_of_adapter(folder, model)
    return folder


def _read_source(path: Path, name: str) -> Contents:
    if path.is_dir():
        config = config_of(path)
        reader = family_named(config.get("model_type", str), lambda one: one._takes_checkpoint(path, config))
        metadata, weights = reader.read_checkpoint(path, config)
        return metadata | {"general.name": name}, weights
    if family := family_of_file(path):
        return family.read_file(path)
    with GGUF(path) as file:
        return file.typed_metadata(), {key: Weight(t.shape, t.dtype, t.numpy, t.raw) for key, t in file.tensors.items()}


def convert(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    revision: str | None = None,
    quantize: str | None = "f16",
    overrides: Mapping[str, str] | None = None,
    importance: Mapping[str, ArrayLike] | None = None,
    n_threads: int | None = None,
    progress: bool = True,
) -> None:
    """Write a model as one GGUF file, with memory for one tensor at a time. A failure leaves an old `output` intact.

    `source` and `revision` are as in `load`. `quantize` is a weight type or a mix such as "q4_k_m"; None keeps each
    tensor's type. `overrides` maps patterns of tensor names, such as "*.attn_v.weight", to types. `importance`, from
    `LanguageModel.importance`, tells the encoders which columns matter.
    """
    mix = None if quantize is None else mix_name(quantize)
    overrides, importance = checked_mapping(overrides, "overrides"), checked_mapping(importance, "importance")
    place, progress = locate(source, revision), checked_flag(progress, "progress")
    place = with_file(place) if isinstance(place, HubModel) else place
    if isinstance(place, Path):
        _warn_of_adapter(place, place)
    convert_located(place, output, mix, overrides, importance, n_threads, progress)


def convert_located(
    place: Path | HubModel,
    output: str | os.PathLike[str],
    mix: str | None,
    overrides: Mapping[str, str],
    importance: Mapping[str, ArrayLike],
    n_threads: int | None,
    progress: bool,
) -> None:
    path = _fetch(place, progress) if isinstance(place, HubModel) else place
    check_not_input(checked_path(output), path)
    files = files_of(path)
    state = state_of(files)
    metadata, weights = _read_source(path, place.repository if isinstance(place, HubModel) else path.resolve().name)
    architecture = str(metadata.get("general.architecture"))
    # A GGUF file of an architecture that we cannot run is still quantized, by the default rules.
    family = find_family(architecture, lambda one: one._takes_file(metadata, weights)) or Family
    output_name = output_weight(family, weights)
    types = choose_types(weights, mix, overrides, output_name)
    importance = guess_importance(weights, output_name, family.last_norm) | dict(importance)

    if Settings(metadata, place).get("general.alignment", int, 32) != 32:
        del metadata["general.alignment"]
    if mix and family._records_mix:
        metadata |= {"general.file_type": MIXES[mix].file_type, "general.quantization_version": 2}
    total = sum(math.prod(weight.shape) for weight in weights.values())
    with progress_bar(f"converting to {mix or 'GGUF'}", total, progress, unit=" weights", unit_scale=True) as advance:

        def after_tensor(size: float) -> None:
            if state_of(files) != state:
                raise FileError(f"{path} changed while it was being converted; try again")
            advance(size)

        write_model(output, (metadata, weights), types, importance, n_threads, after_tensor)
