"""Whether a model stays on the GPU that `backend="auto"` has found."""

import logging
from collections.abc import Iterable

from ggml_cy._core import Backend, type_traits
from ggml_cy.models.options import LoadOptions
from ggml_cy.nn.states import KVState, State

# For activations, decoded weights and an encoder of pictures: a third of the free memory, up to this much.
MOST_HEADROOM = 3 << 30


def cache_bytes(states: Iterable[State], n_tokens: int, kv_type: str) -> int:
    """Of one sequence's keys and values."""
    n_elements = 0
    for state in states:
        if isinstance(state, KVState):
            n_rows = min(n_tokens, state.window or n_tokens) * (1 if state.latent_size else 2)
            n_elements += n_rows * state.n_heads * state.head_size
    traits = type_traits(kv_type)
    return n_elements * traits.type_size // traits.block_size


def is_better_on_cpu(backend: Backend, options: LoadOptions, n_bytes: int) -> bool:
    """Only if the caller has asked for no GPU, by its name or by `gpu_layers`."""
    is_auto = isinstance(options.backend, str) and options.backend.lower() == "auto"
    if not (is_auto and backend.is_gpu and options.gpu_layers is None):
        return False
    if options.prompt_cache is not None:  # which only the CPU takes
        return True
    free, _ = backend.memory
    n_needed = n_bytes + min(free // 3, MOST_HEADROOM)
    if n_needed > free:
        logging.getLogger("ggml_cy").warning(
            "the model needs %d MB and %s has %d MB free, so it runs on the CPU; gpu_layers puts a part on the GPU",
            n_needed // 10**6,
            backend.name,
            free // 10**6,
        )
    return n_needed > free
