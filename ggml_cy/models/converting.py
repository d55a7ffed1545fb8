"""`convert`: from any source that a family can read to a GGUF file."""

import json
import logging
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from ggml_cy._base.checks import checked_flag, checked_mapping, checked_path
from ggml_cy._base.errors import FileError
from ggml_cy._base.progress import progress_bar
from ggml_cy._base.settings import Settings
from ggml_cy._core import GGUF
from ggml_cy.formats.checkpoint import Contents, Weight
from ggml_cy.formats.conversion.cache import adapter_beside, keep_adapter
from ggml_cy.formats.conversion.mixes import MIXES, mix_name
from ggml_cy.formats.conversion.writing import check_importance_is_given, choose_types, guess_importance, write_model
from ggml_cy.formats.folders import ADAPTER_CONFIG, check_not_input, config_of, files_of, state_of
from ggml_cy.formats.hub.choosing import with_file
from ggml_cy.formats.hub.client import HubModel
from ggml_cy.formats.hub.downloads import Unconfirmed, fetch_checkpoint, fetch_file
from ggml_cy.formats.sources import locate
from ggml_cy.models.fingerprints import fingerprint
from ggml_cy.models.registry import FAMILIES, Family, family_named, find_family, output_weight

ORIGIN = "ggml-cy.origin"  # a key that only the files in the cache have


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
    logging.getLogger("ggml_cy").warning("using the files of an earlier download, though %s", doubt)


def _fetch(model: HubModel, progress: bool) -> Path:
    if model.file:
        return fetch_file(model, model.file, progress)
    # An unknown architecture is refused before its weights are downloaded.
    return fetch_checkpoint(model, progress, lambda folder: family_named(config_of(folder).get("model_type", str)))


def _read_source(path: Path, name: str, merges_adapter: bool) -> Contents:
    if path.is_dir():
        config = config_of(path)
        reader = family_named(config.get("model_type", str), lambda one: one.takes_checkpoint(path, config))
        metadata, weights = reader.read_checkpoint(path, config)
        if merges_adapter and os.path.exists(path / ADAPTER_CONFIG) and not reader.merges_adapter:
            metadata, weights = reader.with_adapter((metadata, weights), path)
        return metadata | {"general.name": name}, weights
    if family := family_of_file(path):
        return family.read_file(path)
    with GGUF(path) as file:
        metadata = {key: value for key, value in file.typed_metadata().items() if key != ORIGIN}
        return metadata, {key: Weight(t.shape, t.dtype, t.numpy, t.raw) for key, t in file.tensors.items()}


def _origin(path: Path, architecture: str, has_adapter: bool) -> str:
    """What `is_current` needs to know, as it may not have the source."""
    names = [architecture]
    if path.is_dir():
        config = config_of(path)
        text_model = config.values.get("text_config")
        names.append(config.get("model_type", str))
        names += [str(text_model.get("model_type"))] if isinstance(text_model, dict) else []
    elif family := family_of_file(path):
        names.append(family.name)
    return json.dumps({"names": names, "code": fingerprint(names), "has_adapter": has_adapter})


def is_current(conversion: Path, metadata: Mapping[str, Any]) -> bool:
    """Whether the classes that are registered now made this file of the cache, and its adapter is still there."""
    try:
        origin = json.loads(metadata[ORIGIN])
        names, code, has_adapter = origin["names"], origin["code"], origin["has_adapter"]
    except (KeyError, TypeError, ValueError):
        return False
    if has_adapter and not (adapter_beside(conversion) / ADAPTER_CONFIG).exists():
        return False
    return fingerprint(names) == code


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
    `LanguageModel.importance`, tells the encoders which columns matter; the mixes from "iq1_s" to "iq3_xs" are refused
    without it. A PEFT adapter that lies beside a checkpoint is merged into its weights.
    """
    mix = None if quantize is None else mix_name(quantize)
    overrides, importance = checked_mapping(overrides, "overrides"), checked_mapping(importance, "importance")
    place, progress = locate(source, revision), checked_flag(progress, "progress")
    place = with_file(place) if isinstance(place, HubModel) else place
    try:
        convert_located(place, output, mix, overrides, importance, n_threads, progress)
    except Unconfirmed as doubt:
        warn_of_doubt(doubt)
        convert_located(doubt.folder, output, mix, overrides, importance, n_threads, progress)


def convert_located(
    place: Path | HubModel,
    output: str | os.PathLike[str],
    mix: str | None,
    overrides: Mapping[str, str],
    importance: Mapping[str, ArrayLike],
    n_threads: int | None,
    progress: bool,
    is_for_cache: bool = False,
) -> None:
    """A file in the cache stays apart from its adapter, so that a call can do without that."""
    check_importance_is_given(mix, importance)
    path = _fetch(place, progress) if isinstance(place, HubModel) else place
    check_not_input(checked_path(output), path)
    files = files_of(path)
    state = state_of(files)
    name = place.repository if isinstance(place, HubModel) else path.resolve().name
    metadata, weights = _read_source(path, name, merges_adapter=not is_for_cache)
    architecture = str(metadata.get("general.architecture"))
    if is_for_cache:
        has_adapter = isinstance(place, HubModel) and os.path.exists(path / ADAPTER_CONFIG)
        keep_adapter(path if has_adapter else None, Path(output))
        metadata = metadata | {ORIGIN: _origin(path, architecture, has_adapter)}
    # A GGUF file of an architecture that we cannot run is still quantized, by the default rules.
    family = find_family(architecture, lambda one: one.takes_file(metadata, weights)) or Family
    output_name = output_weight(family, weights)
    importance = guess_importance(weights, output_name, family.last_norm) | dict(importance)
    types = choose_types((metadata, weights), mix, overrides, output_name, importance)

    if Settings(metadata, place).get("general.alignment", int, 32) != 32:
        del metadata["general.alignment"]
    if mix and family.records_mix:
        metadata |= {"general.file_type": MIXES[mix].file_type, "general.quantization_version": 2}
    total = sum(math.prod(weight.shape) for weight in weights.values())
    with progress_bar(f"converting to {mix or 'GGUF'}", total, progress, unit=" weights", unit_scale=True) as advance:

        def after_tensor(size: float) -> None:
            if state_of(files) != state:
                raise FileError(f"{path} changed while it was being converted; try again")
            advance(size)

        write_model(output, (metadata, weights), types, importance, n_threads, after_tensor)
