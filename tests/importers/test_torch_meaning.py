"""Where PyTorch's meaning is not that of NumPy or of our kernels: promotion, indices, fused patterns and resizing."""

import itertools
import math

import numpy as np
import pytest
from oracles import need

import ggml_cy as gg

torch = need("torch")
F = torch.nn.functional


class Calls(torch.nn.Module):
    def __init__(self, calls):
        super().__init__()
        self.calls = calls

    def forward(self, *tensors):
        return self.calls(*tensors)


def imported(calls, *examples):
    return gg.from_torch(Calls(calls).eval(), examples, n_threads=1)


def assert_same(calls, *tensors, tolerance=2e-5):
    """`calls` gives a dict of tensors. Returns the imported function."""
    function = imported(calls, *tensors)
    results, wrong = function(*tensors), []
    for name, expected in calls(*tensors).items():
        ours, theirs = results[name], expected.numpy()
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            wrong.append(f"{name}: {ours.dtype}{ours.shape} for {theirs.dtype}{theirs.shape}")
            continue
        is_same = np.isclose(ours, theirs, tolerance, tolerance, True) if ours.dtype.kind == "f" else ours == theirs
        if not is_same.all():
            wrong.append(f"{name}: {ours[~is_same][:4]} for {theirs[~is_same][:4]}")
    assert not wrong, "\n".join(wrong)
    return function


def test_types_promote_as_in_pytorch():
    def calls(pixels, flags, small, large, one):
        return {
            "a tensor without axes": (pixels + one) // 2,
            "compared with one": pixels < one,
            "a number that does not fit": pixels * 300 // 7,
            "compared with that": pixels == -1,
            "signed and unsigned": pixels + small,
            "bools and a number": flags * 100 + flags * 100,
            "bools and pixels": flags * pixels + 100,
            "bools alone": (flags + flags) * 5,
            "chosen": torch.where(flags, pixels, one) // 2,
            "clamped": pixels.clamp(max=one),
            "alpha": torch.add(large, small, alpha=100),
            "a square that is a float": small**2.0,
            "a high power": (small % 3 - 1) ** (pixels.long() + 64),
            "a negative power": small.long() ** -(pixels.long() % 4),
            "the least integer": torch.div(small, 3, rounding_mode="trunc"),
            "its remainder": torch.fmod(small, 3),
            "whole numbers": large.floor() + large.round() + large.relu() + large.abs(),
            "bounds that are floats": F.hardtanh(large, -1e9, 1e9),
            "a negative float": (small * 1.5).to(torch.uint8),
            "filled": pixels.masked_fill(flags, -1),
            "a range of fractions": torch.arange(0.5, 4.2, 1.3, dtype=torch.int64),
            "the sign of NaN": (small / small.relu() * 0).sign(),
            "a hash": large * 0x9E3779B97F4A7C15,
            "a product": F.linear(large[None], large[None]),
        }

    pixels, flags = torch.tensor([0, 1, 45, 200, 255], dtype=torch.uint8), torch.tensor([1, 0, 1, 1, 0]).bool()
    small, large = (
        torch.tensor([-128, -1, 1, 20, 127], dtype=torch.int8),
        torch.tensor([2**24 + 1, -3, 0, 7, 2**30 + 1]),
    )
    assert_same(calls, pixels, flags, small, large, torch.tensor(300))


def test_a_range_is_cut_to_the_same_indices():
    def calls(x):
        counts = range(1, 60, 3)
        floats = {f"floats {n}": torch.linspace(0, 999, n).long() for n in counts}
        return floats | {f"integers {n}": torch.linspace(4.3, -45, n, dtype=torch.int64) + x for n in counts}

    assert_same(calls, torch.tensor(0))


def test_erfc_keeps_its_digits():
    assert_same(lambda x: {"logarithm": torch.erfc(x).log()}, torch.linspace(-3, 9, 97))


def test_an_index_raises_where_pytorch_does():
    x, row = torch.arange(20.0).reshape(4, 5), torch.ones(1, 5)
    readers = {
        "embedding": lambda i: F.embedding(i, x),
        "index_select": lambda i: x.index_select(0, i),
        "gather": lambda i: x.gather(0, i[None]),
        "scatter": lambda i: x.scatter(0, i[None], 1.0),
        "scatter_add": lambda i: x.scatter_add(0, i[None], row),
        "scatter_reduce": lambda i: x.scatter_reduce(0, i[None], row, "amax"),
        "index_add": lambda i: x.index_add(0, i, row),
        "index_copy": lambda i: x.index_copy(0, i, row),
        "index_fill": lambda i: x.index_fill(0, i, 1.0),
        "one_hot": lambda i: F.one_hot(i, 4),
        "cross_entropy": lambda i: F.cross_entropy(x.T[:1], i, reduction="sum"),
        "index": lambda i: x[i],
        "two indices": lambda i: x.T[i, i],
        "index_put": lambda i: x.index_put([i], row),
        "take": lambda i: x[:, 0].take(i),
        "take_along_dim": lambda i: x.take_along_dim(i[None], 0),
    }
    function = imported(
        lambda *ids: [read(i) for read, i in zip(readers.values(), ids, strict=True)],
        *[torch.tensor([0])] * len(readers),
    )
    for (place, name), index in itertools.product(enumerate(readers), [-100, -5, -4, -1, 3, 4, 2**32]):
        ids = [np.array([index if i == place else 0]) for i in range(len(readers))]
        try:
            expected = readers[name](torch.tensor([index]))
        except (IndexError, RuntimeError):
            with pytest.raises(gg.BoundsError, match="is negative" if -4 <= index < 0 else "index"):
                function(*ids)
        else:
            np.testing.assert_allclose(function(*ids)[place], expected, atol=1e-5, err_msg=f"{name} {index}")


def test_values_that_pytorch_refuses_raise():
    def calls(a, b):
        torch._assert_async(a.min() >= 0, "negative")
        return a // b, a % b

    function = imported(calls, torch.tensor([7, 9], dtype=torch.int8), torch.tensor([2, 4], dtype=torch.int8))
    assert np.array_equal(function(np.array([7, 127]), np.array([-2, 4])), [[-4, 31], [-1, 3]])
    for a, b, message in ([1, 2], [1, 0], "by zero"), ([1, -2], [1, 1], "asserts"), ([1, 257], [1, 1], "cannot hold"):
        with pytest.raises(gg.ArgumentError, match=message):
            function(np.array(a), np.array(b))


def test_integers_are_convolved_and_pooled_exactly_or_refused():
    def calls(a, b, c):
        return {
            "conv": F.conv2d(a, weight),
            "mean": F.avg_pool2d(b[..., :1].expand_as(b), 7),
            "max": F.max_pool2d(c, 2),
        }

    torch.manual_seed(0)
    weight, x = torch.randint(-3, 4, (16, 16, 3, 3)), torch.randint(-99, 99, (1, 16, 14, 14))
    function = assert_same(calls, x, x, x)
    large = x + 2**24
    for tensors in (large, x, x), (x, large, x), (x, x, large):
        with pytest.raises(gg.UnsupportedError, match="too large"):
            function(*tensors)


def test_one_example_for_two_arguments_leaves_them_two():
    example = torch.ones(2)
    function = imported(lambda a, b, c: a - 2 * b + 10 * c, example, example, example[:])
    assert function(np.float32([5, 7]), np.float32([1, 2]), np.float32([3, 4])).tolist() == [33, 43]


def test_attention_is_fused_with_its_meaning():
    least = torch.finfo(torch.float32).min

    def calls(q, k, flags, counts):
        scores, blind = q @ k.mT, torch.arange(5)[:, None] == 2
        changed = {
            "a bool bias": scores + flags,
            "two of them": scores + flags + flags.mT,
            "an integer bias": scores + counts,
            "a sum that uint8 cannot hold": scores + (counts + 200) + (flags * 100).to(torch.uint8),
            "a bool bias and a mask": (scores + flags).masked_fill(flags.mT, -math.inf),
            "a row of the least float": scores + blind * least,
            "a large bias": scores + flags * 70000.0 + flags.mT * -70000.0,
            "a negative scale": (scores / -3).masked_fill(flags, -math.inf),
            "more heads in the bias": q[:, :1] @ k[:, :1].mT + q[..., :5],
        }
        return {name: one.softmax(-1) @ k for name, one in changed.items()}

    torch.manual_seed(0)
    flags, counts = torch.ones(5, 5).triu(1).bool(), torch.randint(4, (5, 5), dtype=torch.uint8)
    tensors = torch.randn(2, 3, 5, 8), torch.randn(2, 3, 5, 8), flags, counts
    results = assert_same(calls, *tensors, tolerance=5e-3)(*map(gg.asarray, tensors))
    assert all("flash_attn_ext" in {node.op for node in gg.Graph(one).nodes} for one in results.values())


def test_what_only_looks_like_a_pattern_keeps_its_meaning():
    torch.manual_seed(0)
    weight = torch.randn(6, 6)

    def calls(x, pixels):
        scores, squares = x @ x.mT, x.pow(2)
        return {
            "integer scores": (pixels @ pixels.mT / 64).softmax(-1) @ x,
            "a scaled bias": torch.add(scores, x[..., :6], alpha=2).softmax(-1) @ x,
            "a scale after the bias": ((scores + x) * 0.5).softmax(-1) @ x,
            "a scale of zero": (scores * 0).softmax(-1) @ x,
            "a floored scale": torch.div(scores, 2, rounding_mode="floor").softmax(-1) @ x,
            "a finite fill": scores.masked_fill(pixels > 9, -1.0).softmax(-1) @ x,
            "a vector of values": scores.softmax(-1) @ x[0, 0],
            "a mean that drops its axis": x[0] * torch.rsqrt(squares[0].mean(-1) + 0.1),
            "a norm of something else": (x + 1) * torch.rsqrt(squares.mean(-1, keepdim=True) + 0.1),
            "a negative epsilon": x * torch.rsqrt(squares.mean(-1, keepdim=True) + -0.01),
            "a gate on integers": F.silu(x) * pixels,
            "a gate on bools": F.silu(x) * (pixels > 9),
            "a scaled product": torch.addmm(x[0, 0], x[0], weight, alpha=2),
            "a stack of weights": x @ weight.expand(2, 6, 6),
        }

    assert_same(calls, torch.randn(2, 6, 6), torch.randint(20, (2, 6, 6), dtype=torch.uint8))


def test_resizing_picks_and_rounds_as_pytorch_does():
    sizes = [{"size": (45, 13)}, {"size": (26, 101)}, {"scale_factor": (1.7, 0.6)}, {"scale_factor": (2.03, 1.02)}]

    def calls(pixels):
        results = {}
        for x, size in itertools.product([pixels, pixels / 255], sizes):
            for mode, corners in ("nearest", None), ("bilinear", False), ("bicubic", False), ("bicubic", True):
                results[f"{x.dtype} {size} {mode} {corners}"] = F.interpolate(
                    x, **size, mode=mode, align_corners=corners
                )
        return results

    torch.manual_seed(0)
    assert_same(calls, torch.randint(256, (1, 3, 26, 33), dtype=torch.uint8))
