"""What holds memory of the core either pickles or says what to do."""

import pickle

import pytest

import ggml_cy as gg


def test_a_type_pickles():
    assert pickle.loads(pickle.dumps(gg.type_traits("q4_k"))).block_size == 256


def test_the_rest_say_what_to_do(ctx, model):
    w = ctx.variable([1.0, 2.0])
    optimizers = [kind((w * w).sum(), [w]) for kind in (gg.optim.SGD, gg.optim.AdamW, gg.optim.LBFGS)]
    others = [ctx, gg.Backend().allocate(64), gg.nn.Linear(w[None]), gg.nn.KVCache(1, 4, 8), model.stream("Hello")]
    for value in optimizers + others:
        with pytest.raises(gg.DTypeError, match="cannot be pickled or copied; "):
            pickle.dumps(value)
