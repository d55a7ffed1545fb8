"""Memory stays flat, however often the same work is done."""

import os
import textwrap

import pytest
from support import python

EFFORT = int(os.environ.get("GGML_CY_TEST_EFFORT", "1"))  # 10 gives the figures in docs/safety.md
WORK = {
    "graph builds": (10_000, "gg.compute(gg.gelu(np.ones((3, 64)) @ gg.Context().tensor(np.eye(64), 'q8_0').T + 1))"),
    "hundreds of tokens": (10, "model.generate('Hi', max_tokens=100, ignore_eos=True)"),
    "model loads": (20, "gg.load(sys.argv[1]).generate('Hi', max_tokens=2)"),
}


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="needs Linux")
@pytest.mark.parametrize("name", WORK)
def test_memory_is_flat(name, tiny_gguf):
    rounds, work = WORK[name]
    script = f"""
        import os, sys, numpy as np, ggml_cy as gg
        model = gg.load(sys.argv[1])
        for rounds in {rounds // 2}, {rounds * EFFORT}:
            for _ in range(rounds):
                {work}
            resident = int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
            print(resident, len(os.listdir("/proc/self/fd")) + len(os.listdir("/proc/self/task")))
    """
    done = python("-c", textwrap.dedent(script), tiny_gguf, check=True)
    before, handles_before, after, handles_after = map(int, done.stdout.split())
    print(f"{rounds * EFFORT} {name}: {before / 1e6:.1f} MB, then {after / 1e6:.1f} MB")
    assert after - before < 1e6 and handles_after == handles_before
