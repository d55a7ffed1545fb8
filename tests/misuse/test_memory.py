"""Memory stays flat, however often the same work is done."""

import itertools
import os
import textwrap

import pytest
from support import python
from systems import CAN_MEASURE_MEMORY, IMPORTABLE, IS_WINDOWS

pytestmark = pytest.mark.skipif(not CAN_MEASURE_MEMORY, reason="needs Linux or Windows")

EFFORT = int(os.environ.get("GGML_CY_TEST_EFFORT", "1"))  # 10 gives the figures in docs/safety.md
WORK = {
    "graph builds": (10_000, "gg.compute(gg.gelu(np.ones((3, 64)) @ gg.Context().tensor(np.eye(64), 'q8_0').T + 1))"),
    "slices of a constant": (200, "gg.compute(np.ones((4, 256)) @ table[(start := next(count)) : start + 500].T)"),
    "hundreds of tokens": (10, "model.generate('Hi', max_tokens=100, ignore_eos=True)"),
    "model loads": (20, "gg.load(sys.argv[1]).generate('Hi', max_tokens=2)"),
}


@pytest.mark.parametrize("name", WORK)
def test_memory_is_flat(name, tiny_gguf):
    rounds, work = WORK[name]
    script = f"""
        import numpy as np, ggml_cy as gg, systems
        table, count = gg.asarray(np.ones((5000, 256))), iter(range(4000))
        model = gg.load(sys.argv[1])
        for rounds in {rounds // 2}, {rounds * EFFORT}, {rounds * EFFORT}:
            for _ in range(rounds):
                {work}
            print(systems.memory(), systems.count_handles())
    """
    done = python("-c", IMPORTABLE + textwrap.dedent(script), tiny_gguf, check=True)
    # A leak grows in both runs. The heap may also take one step as it settles.
    readings = [tuple(map(int, line.split())) for line in done.stdout.splitlines()]
    (before, _), (after, _) = min(itertools.pairwise(readings), key=lambda pair: pair[1][0] - pair[0][0])
    handles_before, handles_after = readings[0][1], readings[-1][1]
    print(f"{rounds * EFFORT} {name}: {before / 1e6:.1f} MB, then {after / 1e6:.1f} MB")
    late = 3 if IS_WINDOWS else 0  # there, a lock gets a handle when a thread first has to wait for it
    assert after - before < 1e6 and 0 <= handles_after - handles_before <= late


def test_a_small_constant_does_not_keep_its_neighbours_memory():
    script = """
        import numpy as np, ggml_cy as gg, systems
        kept = []
        for _ in range(8):
            weights = [gg.asarray(np.ones((rows, 256))) for rows in [128] + [4000] * 7]
            gg.compute(*(np.ones((4, 256)) @ w.T for w in weights))
            kept.append(weights[0])
            print(systems.memory())
    """
    sizes = python("-c", IMPORTABLE + textwrap.dedent(script), check=True).stdout.split()
    assert int(sizes[-1]) - int(sizes[1]) < 50e6
