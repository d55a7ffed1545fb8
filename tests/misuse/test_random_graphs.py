"""Random graphs, valid and not, against NumPy. NumPy decides what is valid, and we must raise where it does.

Run as a script with a number, it goes on until it has compared the values of that many operations.
"""

import collections
import sys
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from support import LAYOUTS, constant, normal, variable

import ggml_cy as gg


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return weights / weights.sum(-1, keepdims=True)


def rms_norm(x):
    return x / np.sqrt((x * x).sum(-1, keepdims=True) / max(x.shape[-1], 1) + 1)


FUNCTIONS = {
    "negative": np.negative,
    "absolute": np.abs,
    "tanh": np.tanh,
    "sin": np.sin,
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
}
picks = st.integers(0, 11)  # counted back from the newest value, so that chains form
axes = st.sampled_from([-1, 0, 1, -2, 2, 3, -5, 4])
sizes = st.sampled_from([3, 1, 32, 2, 5, 17, 67, 0])
shapes = st.lists(sizes, max_size=4).map(tuple).filter(lambda shape: np.prod(shape) <= 20_000)
bounds = st.none() | st.integers(-6, 6)
entries = st.integers(-4, 4) | st.builds(slice, bounds, bounds, st.sampled_from([None, 2, -1, -3, 0]))
index_arrays = st.sampled_from([[0, -1], [[0], [1]], [2], [True, False, True]]).map(np.array)
REARRANGEMENTS = [
    lambda xp, x, axis: xp.sort(x, axis),
    lambda xp, x, axis: xp.roll(x, 2, axis),
    lambda xp, x, axis: xp.repeat(x, 2, axis),
    lambda xp, x, axis: xp.moveaxis(x, axis, 0),
    lambda xp, x, axis: xp.pad(x, 1, "reflect"),
    lambda xp, x, axis: xp.einsum("...i->i...", x),
    lambda xp, x, axis: xp.stack([x, -x], axis)[:, None].T,
]
activations = st.sampled_from(sorted(FUNCTIONS))
counts = collections.Counter()


class Value(NamedTuple):
    tensor: gg.Tensor
    array: np.ndarray
    slack: float  # a bound on the error that rounding to f32 has caused so far
    history: frozenset = frozenset()  # the numbers of the operations that led to it

    @property
    def peak(self):
        return np.abs(self.array).max(initial=0)


class Graphs(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.values, self.inputs, self.compared = [], {}, set()

    def value(self, pick):
        return self.values[-1 - pick % len(self.values)]

    def apply(self, ours, theirs, *operands, gain=1.0):
        """`gain` is how much the op can magnify the errors of its operands."""
        counts["operations"] += 1
        try:
            array = np.asarray(theirs(*(operand.array for operand in operands)))
        except (ValueError, IndexError, TypeError):
            array = None
        if array is None or array.ndim > 8:
            counts["refused"] += 1
            with pytest.raises(gg.Error):
                self.run(2, ours(*(operand.tensor for operand in operands)))
            return None
        slack = gain * sum(operand.slack + 3e-7 * operand.peak for operand in operands) + 1e-6
        history = frozenset([counts["operations"]]).union(*(operand.history for operand in operands))
        value = Value(ours(*(operand.tensor for operand in operands)), array, slack, history)
        assert value.tensor.shape == array.shape
        if array.ndim > 4:  # layers do not take these, so it is checked now and goes no further
            self.compare(2, value)
        elif array.size <= 50_000 and slack < 0.01 and value.peak < 100:
            self.values.append(value)
        return value

    def run(self, n_threads, *tensors):
        graph = gg.Graph(*tensors)
        return graph.plan(n_threads).compute({leaf: self.inputs[leaf] for leaf in graph.inputs})

    def leaf(self, shape, kind, scale=1.0):
        array = np.asarray(normal(*shape, seed=len(self.values)) * np.float32(scale))
        if kind == "input":
            self.inputs[tensor := gg.Context().input(shape)] = array
        else:
            tensor = constant(array) if kind == "constant" else variable(array, kind)
        return Value(tensor, array.astype(np.float64), 0.0)

    kinds = st.sampled_from(["constant", "input", *LAYOUTS])

    @initialize(shape=shapes, kind=kinds)
    def start(self, shape, kind):
        self.add_leaf(shape, kind)

    @rule(shape=shapes, kind=kinds)
    def add_leaf(self, shape, kind):
        self.values.append(self.leaf(shape, kind))

    @rule(pick=picks, name=activations)
    def function(self, pick, name):
        self.apply(getattr(gg, name), FUNCTIONS[name], self.value(pick), gain=1.2)

    @rule(a=picks, b=picks, name=st.sampled_from(["add", "subtract", "multiply", "maximum", "minimum"]))
    def arithmetic(self, a, b, name):
        a, b = self.value(a), self.value(b)
        if np.prod([max(pair) for pair in zip(*(((1,) * 4 + x.array.shape)[-4:] for x in (a, b)), strict=True)]) < 1e6:
            self.apply(getattr(gg, name), getattr(np, name), a, b, gain=max(1, a.peak, b.peak))

    @rule(a=picks, b=picks)
    def product(self, a, b):
        if self.value(a).array.size * self.value(b).array.size < 1e7:
            self.multiply(self.value(a), self.value(b))

    def multiply(self, a, b):
        depth = a.array.shape[-1] if a.array.ndim else 1
        return self.apply(gg.matmul, np.matmul, a, b, gain=max(depth, 1) ** 0.5 * 2 * max(a.peak, b.peak))

    @rule(pick=picks, width=sizes, kind=kinds, name=activations, parts=st.integers(0, 31))
    def layer(self, pick, width, kind, name, parts):
        """What plans fuse: a norm and its weight, and a product with a bias, an activation, a gate and a residual."""
        x = h = self.value(pick)
        if not x.array.ndim or x.array.size * width > 1e6:
            return
        depth = x.array.shape[-1]

        def project():
            w = self.leaf((width, depth), kind, max(depth, 1) ** -0.5)
            return self.multiply(h, Value(w.tensor.T, w.array.T, 0.0))

        def times(a, b):
            return self.apply(gg.multiply, np.multiply, a, b, gain=max(1, a.peak, b.peak))

        if parts & 1:
            h = times(self.apply(lambda t: gg.rms_norm(t, eps=1), rms_norm, x, gain=2), self.leaf((depth,), kind))
        y = project()
        y = self.apply(gg.add, np.add, y, self.leaf((width,), kind)) if parts & 2 else y
        y = self.apply(getattr(gg, name), FUNCTIONS[name], y, gain=1.2) if parts & 4 else y
        y = times(y, project()) if parts & 8 else y
        y = self.apply(gg.add, np.add, y, x if width == depth else self.leaf(y.array.shape, kind)) if parts & 16 else y
        self.compare(2, y)

    @rule(pick=picks)
    def normalise(self, pick):
        if self.value(pick).array.ndim:
            self.apply(gg.softmax, softmax, self.value(pick), gain=2)

    @rule(pick=picks, name=st.sampled_from(["sum", "max", "min"]), axis=st.none() | axes, keepdims=st.booleans())
    def reduce(self, pick, name, axis, keepdims):
        if (x := self.value(pick)).array.ndim:  # NumPy lets a scalar have an axis here, and nowhere else
            self.method(x, lambda a: getattr(a, name)(axis, keepdims=keepdims), x.array.size if name == "sum" else 1)

    def method(self, x, call, gain=1):
        self.apply(call, call, x, gain=gain)

    @rule(pick=picks, shape=st.lists(st.just(-1) | sizes, max_size=4))
    def reshape(self, pick, shape):
        self.method(self.value(pick), lambda a: a.reshape(shape))

    @rule(pick=picks, a=axes, b=axes)
    def swap(self, pick, a, b):
        self.method(self.value(pick), lambda x: x.swapaxes(a, b))

    @rule(pick=picks, index=st.lists(entries | st.sampled_from([None, ...]), max_size=4).map(tuple))
    def index(self, pick, index):
        self.method(self.value(pick), lambda a: a[index])

    @rule(pick=picks, index=st.lists(entries | index_arrays | st.sampled_from([None, ...]), max_size=4).map(tuple))
    def index_by_arrays(self, pick, index):
        if (x := self.value(pick)).array.size:  # NumPy does not check the indices of an empty result
            self.method(x, lambda a: a[index])

    @rule(a=picks, b=picks, shape=shapes, kind=kinds)
    def choose(self, a, b, shape, kind):
        both, flags = (self.value(a), self.value(b)), self.leaf(shape, kind)
        if flags.array.size * both[0].array.size * both[1].array.size < 1e8:
            self.apply(lambda c, x, y: gg.where(c > 0, x, y), lambda c, x, y: np.where(c > 0, x, y), flags, *both)

    @rule(pick=picks, axis=axes, call=st.sampled_from(REARRANGEMENTS))
    def rearrange(self, pick, axis, call):
        if (x := self.value(pick)).array.ndim and x.array.size:
            self.apply(lambda t: call(gg, t, axis), lambda a: call(np, a, axis), x)

    @rule(pick=picks, n_keys=st.sampled_from([1, 5, 70]), kind=kinds)
    def attend(self, pick, n_keys, kind):
        def attention(q, k, v):
            return softmax(q @ k.T / q.shape[-1] ** 0.5) @ v

        if (q := self.value(pick)).array.ndim > 1 and q.array.size:
            k, v = self.leaf((n_keys, q.array.shape[-1]), kind), self.leaf((n_keys, 17), kind)
            self.apply(gg.attention, attention, q, k, v, gain=30 * max(q.peak, 1))

    @rule(pick=picks, dtype=st.sampled_from(["q8_0", "q4_0"]))
    def quantized_product(self, pick, dtype):
        if (x := self.value(pick)).array.shape[-1:] == (32,):
            w = constant(normal(19, 32) / 6, dtype)
            rounded = x._replace(slack=x.slack + x.peak / 60_000)  # to about 16 bits
            self.apply(lambda t: gg.mul_mat(w, t, precise=True), lambda a: a @ w.numpy().T, rounded, gain=8)

    @rule(pick=picks, shape=shapes)
    def broadcast(self, pick, shape):
        self.apply(lambda t: gg.broadcast_to(t, shape), lambda a: np.broadcast_to(a, shape), self.value(pick))

    @rule(a=picks, b=picks, axis=axes)
    def join(self, a, b, axis):
        both = self.value(a), self.value(b)
        self.apply(lambda *parts: gg.concatenate(parts, axis), lambda *parts: np.concatenate(parts, axis), *both)

    @rule(pick=picks, rows=st.lists(st.integers(-4, 4) | st.just(2**40), min_size=1, max_size=4), axis=axes)
    def take(self, pick, rows, axis):
        if (x := self.value(pick)).array.ndim and x.array.size:
            self.apply(lambda t: gg.take(t, variable(np.int64(rows)), axis), lambda a: a.take(rows, axis), x)

    @rule(pick=picks, rows=st.lists(st.integers(-6, 6), min_size=1, max_size=3))
    def write(self, pick, rows):
        def written(a):
            table = np.zeros((5, a.shape[1]))
            table[rows] = a[: len(rows)]
            return table

        if (x := self.value(pick)).array.ndim == 2 and len(x.array) >= len(rows) and x.array.size:
            self.apply(lambda t: gg.set_rows(gg.Context().zeros((5, t.shape[1])), rows, t[: len(rows)]), written, x)

    @rule(chosen=st.lists(picks, min_size=1, max_size=3), n_threads=st.sampled_from([1, 2, 3, 7]))
    def compute(self, chosen, n_threads):
        self.compare(n_threads, *map(self.value, chosen))

    def compare(self, n_threads, *values):
        counts["computes"] += 1
        for value, result in zip(values, self.run(n_threads, *(value.tensor for value in values)), strict=True):
            assert result.shape == value.array.shape
            assert np.abs(result - value.array).max(initial=0) <= value.slack + 1e-6 * value.peak
            self.compared |= value.history

    def teardown(self):
        if self.values:
            self.compare(2, *self.values[-4:])
        counts["compared"] += len(self.compared)


def explore(number, n_graphs):
    options = {"max_examples": n_graphs, "stateful_step_count": 60, "deadline": None, "database": None}
    run_state_machine_as_test(
        seed(number)(Graphs), settings=settings(suppress_health_check=list(HealthCheck), **options)
    )


def test_random_graphs():
    explore(0, 100)
    assert counts["computes"] > 200 and 0.05 < counts["refused"] / counts["operations"] < 0.6


if __name__ == "__main__":
    for number in range(1, 10**9):
        if counts["compared"] >= int(sys.argv[1]):
            break
        explore(number, 200)
        print(dict(counts), flush=True)
