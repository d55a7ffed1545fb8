"""Where a model's graphs run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ggml_cy._core import Backend, Graph, Plan, Tensor

Layer = tuple[int, ...]  # sorts in the order of the forward pass


@dataclass(frozen=True)
class Planner:
    n_threads: int
    backend: Backend
    on_cpu: tuple[Tensor, ...] = ()

    def plan(self, graph: Graph) -> Plan:
        return graph.plan(self.n_threads, self.backend, keep_on_cpu=self.on_cpu)


def weights_on_cpu(
    tensors: Mapping[str, Tensor], layer_of: Callable[[str], Layer | None], gpu_layers: int
) -> tuple[Tensor, ...]:
    """All but those of the last layers. The others, such as embeddings, move only with the whole model."""
    layers = sorted({layer for name in tensors if (layer := layer_of(name)) is not None}, reverse=True)
    if gpu_layers >= len(layers):
        return ()
    moved = set(layers[:gpu_layers])
    return tuple(tensor for name, tensor in tensors.items() if layer_of(name) not in moved)
