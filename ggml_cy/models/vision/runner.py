"""Running an encoder in slices of bounded work, so that a picture neither stalls other requests nor fills the memory.

A slice is a few blocks over all the patches or, for a very large picture, a part of one block over some of them.
"""

import dataclasses
from collections.abc import Callable, Generator, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggml_cy._core import Context, Graph, Plan, Tensor
from ggml_cy.generation.planner import Planner
from ggml_cy.graphs.plans import PlanCache
from ggml_cy.nn import Module, NoCache, Step

Array = NDArray[Any]
Rows = NDArray[np.float32]
Work = Generator[None, None, Rows]  # it yields between slices
# `block(x, step, cache)`, as `nn.Block`. It calls `cache.attend` once, and treats each row on its own otherwise.
Block = Any

SLICE_OPERATIONS = 256e9  # a little more than one of SmolVLM's tiles
SLICE_ROWS = 4096  # which bounds a plan's buffer
MAX_PLANS = 8
MAX_INPUT_BYTES = 16 << 20  # of all the plans that are kept, whose buffers are a few times that


@dataclass(frozen=True, eq=False)
class Windows:
    """In the blocks that are `used_by`, patch i sees only the patches from `firsts[i]` to `lasts[i]`."""

    firsts: NDArray[np.int32]
    lasts: NDArray[np.int32]
    used_by: Sequence[Block]


class PlanKey(NamedTuple):
    function: Hashable
    inputs: tuple[Hashable, ...]  # their shapes and types
    n_bytes: int


class _Keys(NoCache):
    """What a block attends with. `bounds` are the first and the last patch that each sees, if not all.

    `seen` is the Q, K and V that the block gave. With `given`, those are used in place of the block's own.
    """

    def __init__(self, bounds: Sequence[Tensor] = (), given: Sequence[Tensor] = ()) -> None:
        starts, ends = bounds or (None, None)
        super().__init__(starts=starts, ends=ends)
        self.given = given
        self.seen: tuple[Any, ...] = ()

    def attend(self, q: Tensor, k: Tensor | None, v: Tensor | None, step: Step | None = None, **options: Any) -> Tensor:
        self.seen = (q, k, v)
        q, k, v = self.given or self.seen
        return super().attend(q, k, v, step, **options)

    def store(self, k: Tensor, v: Tensor, step: Step | None) -> None:
        # Attention reads a head's rows many times. Copied together, they no longer evict each other from the cache.
        super().store(k.copy(), v.copy(), step)


def _step(positions: Tensor) -> Step:
    n_patches = positions.shape[-1]
    return dataclasses.replace(Step.inputs(n_patches, n_patches), positions=positions)


def _operations_per_row(module: Module) -> int:
    return 2 * sum(weight.size for name, weight in module.parameters().items() if _is_multiplied(name, weight))


def _is_multiplied(name: str, weight: Tensor) -> bool:
    return weight.ndim > 1 and name.endswith("weight")


def _stretches(n_rows: int, operations_per_row: float) -> list[slice]:
    """The fewest that are small enough. All but the last have one length, and so share a plan."""
    longest = max(1, min(SLICE_ROWS, int(SLICE_OPERATIONS / max(operations_per_row, 1))))
    count = -(-n_rows // longest)
    length = -(-n_rows // count)
    return [slice(start, start + length) for start in range(0, n_rows, length)]


class Runner:
    """Computes modules on arrays. Its methods are generators, for `yield from`, that yield before each slice."""

    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self.plans = PlanCache[PlanKey, Plan](MAX_PLANS, cost=lambda key: key.n_bytes, max_cost=MAX_INPUT_BYTES)

    def rows(self, module: Any, *arrays: Array) -> Work:
        """`module(*arrays)`, for a module that treats each step of their first axis on its own."""
        parts: list[Array] = []
        for rows in _stretches(len(arrays[0]), _operations_per_row(module)):
            parts += yield from self._compute(module, module, [array[rows] for array in arrays])
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def blocks(
        self, blocks: Sequence[Block], x: Rows, positions: Array | None = None, windows: Windows | None = None
    ) -> Work:
        """Takes `x`, of shape (patches, width), through the blocks.

        They find `positions` in `step.positions`. Its last axis counts the patches, as `rope` wants.
        """
        n_patches, width = x.shape
        if positions is None:
            positions = np.zeros(n_patches, np.int32)
        group: list[Block] = []
        group_operations = 0
        for block in blocks:
            n_seen = n_patches
            if windows and block in windows.used_by:
                n_seen = int((windows.lasts - windows.firsts).max()) + 1
            per_row = _operations_per_row(block) + 4 * width * n_seen
            stretches = _stretches(n_patches, per_row)

            if group and (len(stretches) > 1 or group_operations + per_row * n_patches > SLICE_OPERATIONS):
                x = yield from self._whole_blocks(group, x, positions, windows)
                group, group_operations = [], 0
            if len(stretches) > 1:
                x = yield from self._block_in_parts(block, x, positions, windows, stretches)
            else:
                group.append(block)
                group_operations += per_row * n_patches
        if group:
            x = yield from self._whole_blocks(group, x, positions, windows)
        return x

    def _whole_blocks(self, blocks: list[Block], x: Rows, positions: Array, windows: Windows | None) -> Work:
        def forward(x: Tensor, positions: Tensor, *bounds: Tensor) -> Tensor:
            step = _step(positions)
            for block in blocks:
                is_windowed = windows is not None and block in windows.used_by
                x = block(x, step, _Keys(bounds if is_windowed else ()))
            return x

        bounds = [windows.firsts, windows.lasts] if windows else []
        (x,) = yield from self._compute(tuple(blocks), forward, [x, positions, *bounds])
        return x

    def _block_in_parts(
        self, block: Block, x: Rows, positions: Array, windows: Windows | None, stretches: list[slice]
    ) -> Work:
        """First Q, K and V of all the patches, and then the rest. A graph has only what its outputs depend on."""

        def project(x: Tensor, positions: Tensor) -> tuple[Tensor, ...]:
            cache = _Keys()
            block(x, _step(positions), cache)
            return cache.seen

        def finish(x: Tensor, positions: Tensor, q: Tensor, k: Tensor, v: Tensor, *bounds: Tensor) -> Tensor:
            return block(x, _step(positions), _Keys(bounds, given=(q, k, v)))

        whole: list[Array] = []
        for rows in _stretches(len(x), _operations_per_row(block)):
            parts = yield from self._compute((block, "project"), project, [x[rows], positions[..., rows]])
            whole = whole or [np.empty((len(x), *part.shape[1:]), part.dtype) for part in parts]
            for heads, part in zip(whole, parts, strict=True):
                heads[rows] = part

        q, k, v = whole
        result = np.empty_like(x)
        for rows in stretches:
            seen, bounds = slice(None), []
            if windows and block in windows.used_by:
                firsts, lasts = windows.firsts[rows], windows.lasts[rows]
                seen = slice(firsts.min(), lasts.max() + 1)
                bounds = [firsts - seen.start, lasts - seen.start]
            inputs = [x[rows], positions[..., rows], q[rows], k[seen], v[seen], *bounds]
            (result[rows],) = yield from self._compute((block, "finish"), finish, inputs)
        return result

    def _compute(
        self, name: Hashable, function: Callable[..., Any], arrays: Sequence[Array]
    ) -> Generator[None, None, tuple[Array, ...]]:
        """One slice. `name` stands for the function in the cache of plans."""
        yield

        def build() -> Plan:
            ctx = Context()
            inputs = [ctx.input(array.shape, array.dtype, name=str(number)) for number, array in enumerate(arrays)]
            outputs = function(*inputs)
            return self.planner.plan(Graph(*outputs) if isinstance(outputs, tuple) else Graph(outputs))

        layouts = tuple((array.shape, array.dtype) for array in arrays)
        plan = self.plans.get(PlanKey(name, layouts, sum(array.nbytes for array in arrays)), build)
        return plan.compute({leaf: arrays[int(leaf.name)] for leaf in plan.graph.inputs})
