"""Attention without a cache, against NumPy."""

import numpy as np
import pytest
from support import constant, nmse, normal

import ggml_cy as gg
from ggml_cy import nn

N = 11
OWN, KEY = np.arange(N)[:, None], np.arange(N)
GROUPS = np.repeat([0, 1, 2], [4, 1, 6])


@pytest.mark.parametrize("window", [None, 1, 4])
@pytest.mark.parametrize("has_groups", [False, True])
@pytest.mark.parametrize("causal", [False, True])
def test_which_keys_a_token_sees(causal, has_groups, window):
    q, k, v = normal(N, 4, 8, seed=1), normal(N, 2, 8, seed=2), normal(N, 2, 8, seed=3)
    is_seen, ranges = (KEY <= OWN) | (not causal), {}
    if has_groups:
        is_seen &= GROUPS[:, None] == GROUPS
        ranges = {"starts": GROUPS.searchsorted(GROUPS), "ends": GROUPS.searchsorted(GROUPS, "right") - 1}
    if window:
        is_seen &= abs(OWN - KEY) <= (window - 1 if causal else window // 2)
    weights = np.exp(np.einsum("ihs,jhs->hij", q, k.repeat(2, 1)) / 8**0.5) * is_seen
    expected = np.einsum("hij,jhs->ihs", weights / weights.sum(-1, keepdims=True), v.repeat(2, 1)).reshape(N, -1)

    cache = nn.NoCache(causal=causal, **{name: gg.Context().tensor(one, "i32") for name, one in ranges.items()})
    whole = cache.attend(constant(q), constant(k), constant(v), window=window)
    wanted = cache.attend(constant(q), None, None, nn.Step.inputs(N, 2), window=window, wanted_only=True)
    whole, wanted = gg.Graph(whole, wanted).plan().compute({"wanted": [9, 2]})
    assert nmse(whole, expected) < 1e-10 and nmse(wanted, expected[[9, 2]]) < 1e-10


def test_mistakes():
    x = constant(normal(3, 2, 8))
    for cache, k, v in [(nn.NoCache(), None, None), (nn.NoCache(), x, None), (nn.KVCache(2, 4, 8), x, x)]:
        with pytest.raises(gg.ArgumentError, match="attend needs"):
            cache.attend(x, k, v)
