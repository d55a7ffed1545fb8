"""Ollama's routes that describe models."""

import datetime
import hashlib
import math
import time
from pathlib import Path
from typing import Any

from starlette.responses import Response

from ggml_cy.models import Model
from ggml_cy.serve.catalog import Catalog, Entry, Served
from ggml_cy.serve.errors import Json
from ggml_cy.serve.exchange import Exchange
from ggml_cy.serve.facts import TEMPLATE_KEY, Abilities, Facts, abilities_of_files, abilities_of_model, facts_of
from ggml_cy.serve.fields import Body, Flag

VERSION = "0.24.0"  # of the Ollama whose API this is; clients choose features by it
FOR_EVER = 200 * 365 * 24 * 3600  # seconds


def timestamp(seconds: float) -> str:
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat()


def _details(facts: Facts) -> Json:
    count = facts.n_parameters
    size = f"{count / 1e9:.1f}B" if count >= 1e9 else f"{count / 1e6:.2f}M"
    return {
        "parent_model": "",
        "format": "gguf",
        "family": facts.architecture,
        "families": [facts.architecture],
        "parameter_size": size if count else "",
        "quantization_level": facts.mix.upper(),
    }


def _listed(name: str, facts: Facts) -> Json:
    tagged = name if ":" in name else f"{name}:latest"
    return {
        "name": tagged,
        "model": tagged,
        "modified_at": timestamp(facts.modified),
        "size": facts.size,
        "digest": hashlib.sha256(ascii((name, facts.version)).encode()).hexdigest(),
        "details": _details(facts),
    }


def tags(catalog: Catalog) -> Json:
    catalog.refresh()
    return {"models": [_listed(name, served.entry.facts) for name, served in catalog.listed().items()]}


def loaded(catalog: Catalog) -> Json:
    models = []
    for entry in catalog.entries():
        if model := entry.model:
            own = {
                "expires_at": timestamp(time.time() + min(entry.seconds_left(), FOR_EVER)),
                "size_vram": 0 if model.backend.name in ("cpu", "blas") else entry.facts.size,
                "context_length": getattr(model, "context_length", 0),
            }
            models.append(_listed(entry.name, entry.facts) | own)
    return {"models": models}


class NameBody(Body):
    name: Any = None  # the older field for the model
    stream: Flag = True


def _is_plain(value: object) -> bool:
    return isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value))


class Show(Exchange):
    """It loads no model, as clients ask this of every one in the list."""

    def _abilities(self, entry: Entry) -> tuple[Abilities, Facts]:
        if model := entry.model:
            return abilities_of_model(model), facts_of(Path(model.path), model.metadata)
        assert entry.offer
        with self.service.catalog.blaming(entry):
            files = entry.offer.files()
            return abilities_of_files(files), facts_of(files.gguf)

    def _shown(self, served: Served) -> Json:
        (metadata, abilities), facts = self._abilities(served.entry)
        keys = (key for key in metadata if not key.startswith(("ggml-cy.", "tokenizer.")))
        return {
            "modified_at": timestamp(facts.modified),
            "template": metadata.get(TEMPLATE_KEY, ""),
            "details": _details(facts),
            "capabilities": abilities,
            "model_info": {key: metadata[key] for key in keys if _is_plain(metadata[key])}
            | {"general.parameter_count": facts.n_parameters},
        }

    async def handle(self) -> None:
        fields = await self.read(NameBody)
        served = await self.find(fields.model or fields.name, Model)
        with self.service.place(served, self.record):
            shown = await self.while_client_waits(served.entry.threads.run(self._shown, served))
        await self.respond_with(lambda: shown)


class Pull(Exchange):
    """A model that is served is here already, and no other can be had."""

    async def handle(self) -> None:
        fields = await self.read(NameBody)
        await self.find(fields.model or fields.name, Model)
        kind = "application/x-ndjson" if fields.stream else "application/json"
        await self.respond(Response('{"status": "success"}\n', media_type=kind))
