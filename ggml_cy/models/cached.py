"""The conversions that `load` makes once and keeps: what goes into the cache, and whether it is still right."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ggml_cy.formats.conversion.cache import adapter_beside, cached_conversion, keep_adapter, metadata_of
from ggml_cy.formats.folders import ADAPTER_CONFIG, config_of
from ggml_cy.formats.hub.client import HubModel
from ggml_cy.formats.hub.downloads import Unconfirmed
from ggml_cy.formats.mmproj_names import mmproj_beside
from ggml_cy.formats.sources import Place
from ggml_cy.models.converting import (
    ORIGIN,
    Encoding,
    Reading,
    UnfitEncoder,
    family_of_file,
    fetch_known,
    for_text_alone,
    read_source,
    warn_of_doubt,
    write_conversion,
)
from ggml_cy.models.fingerprints import fingerprint


def _names_of(path: Path, metadata: Mapping[str, Any]) -> list[str]:
    """By which a registered class may have taken part in converting this source."""
    names = [str(metadata.get("general.architecture"))]
    if path.is_dir():
        config = config_of(path)
        names.append(config.get("model_type", str))
        if isinstance(text_model := config.values.get("text_config"), dict):
            names.append(str(text_model.get("model_type")))
    elif family := family_of_file(path):
        names.append(family.name)
    return names


def _with_origin(reading: Reading, path: Path, has_adapter: bool) -> Reading:
    """Adds what `_is_current` needs to know, as it may not have the source."""
    metadata, weights = reading.model
    names = _names_of(path, metadata)
    origin = {
        "names": names,
        "code": fingerprint(names),
        "has_adapter": has_adapter,
        "has_mmproj": reading.encoder is not None,
    }
    return reading._replace(model=(metadata | {ORIGIN: json.dumps(origin)}, weights))


def _convert(place: Place, output: Path, encoding: Encoding) -> None:
    """The file stays apart from its adapter, so that a call can do without that."""
    source = fetch_known(place, encoding.progress)
    reading = read_source(source, merges_adapter=False)
    has_adapter = isinstance(place, HubModel) and os.path.exists(source.path / ADAPTER_CONFIG)
    keep_adapter(source.path if has_adapter else None, output)
    try:
        write_conversion(_with_origin(reading, source.path, has_adapter), output, encoding)
    except UnfitEncoder as error:
        reading = reading._replace(model=for_text_alone(reading.model, source, error), encoder=None)
        write_conversion(_with_origin(reading, source.path, has_adapter), output, encoding)


def _is_current(conversion: Path, metadata: Mapping[str, Any]) -> bool:
    """Whether the classes that are registered now made this file, and its adapter and its mmproj are still there."""
    try:
        origin = json.loads(metadata[ORIGIN])
        names, code = origin["names"], origin["code"]
        has_adapter, has_mmproj = origin["has_adapter"], origin["has_mmproj"]
    except (KeyError, TypeError, ValueError):
        return False
    if has_adapter and not (adapter_beside(conversion) / ADAPTER_CONFIG).exists():
        return False
    if has_mmproj and metadata_of(mmproj_beside(conversion)) is None:
        return False
    return fingerprint(names) == code


def converted(place: Place, encoding: Encoding) -> tuple[Path, Path | None]:
    """The GGUF file, and the folder of an adapter that came with its checkpoint."""
    try:
        path = cached_conversion(
            place, encoding.mix or "stored", lambda output: _convert(place, output, encoding), _is_current
        )
    except Unconfirmed as doubt:  # as a local folder, it does not stand in for the Hub's model later
        warn_of_doubt(doubt)
        return converted(doubt.folder, encoding)
    folder = adapter_beside(path) if isinstance(place, HubModel) else place
    return path, folder if os.path.exists(folder / ADAPTER_CONFIG) else None
