"""Opening a model's `prompt_cache`. Its files serve only a model that would compute the very same bits."""

import hashlib
import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path

from ggml_cy._base.errors import UnsupportedError
from ggml_cy._core import Backend, cpu_isa
from ggml_cy.formats.folders import files_in, files_of, state_of
from ggml_cy.generation.engine import Engine
from ggml_cy.generation.store import Store
from ggml_cy.generation.stored_cache import StoredPrompts
from ggml_cy.models.options import LoadOptions

N_PROBED = 4  # tokens


def _state_of(path: Path) -> object:
    """Hashing the weights themselves would take longer than reading a stored prompt does."""
    return state_of(files_in(path) if path.is_dir() else files_of(path))


def _probe(engine: Engine, adapter: str | None, vocab_size: int) -> bytes:
    """The logits of a few tokens stand for the network's code, which may be a user's own."""
    tokens = [vocab_size * i // N_PROBED for i in range(N_PROBED)]
    return engine.run([engine.lone_chunk(tokens)._replace(adapter=adapter)]).tobytes()


def open_stored_prompts(
    options: LoadOptions,
    engine: Engine,
    weights: Sequence[str],
    adapters: Mapping[str, Path],
    context_length: int,
    vocab_size: int,
) -> StoredPrompts | None:
    """`weights` are the files of the model and its parts. The context's length decides how some models rotate."""
    if options.prompt_cache is None:
        return None
    if (backend := engine.planner.backend.name) != "cpu":
        raise UnsupportedError(f"prompt_cache is for the CPU; on {backend}, a cached prefix would change the logits")
    store = Store(Path(options.prompt_cache), options.prompt_cache_bytes)

    files = [_state_of(Path(path)) for path in (*weights, inspect.getfile(Backend))]  # the last is the extension
    roots = {}
    for adapter in None, *adapters:
        of_adapter = None if adapter is None else _state_of(adapters[adapter])
        identity = ascii((files, of_adapter, engine.kv_type, engine.keeps_draft_keys, context_length, cpu_isa()))
        roots[adapter] = hashlib.sha256(identity.encode() + _probe(engine, adapter, vocab_size)).digest()
    return StoredPrompts(store, roots)
