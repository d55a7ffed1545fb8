import importlib

import numpy as np
import pytest
from oracles import need
from support import LAYOUTS, check, constant, variable

import ggml_cy as gg

TYPES = ["float32", "float16", "int32", "int16", "int8", "uint32", "uint16", "uint8", "int64"]
RULES = {"update": lambda old, new: new, "add": np.add, "sub": np.subtract, "max": np.maximum, "min": np.minimum}
SHAPES = [
    ((10,), (2, 1)),
    ((4, 3, 9), (2, 1)),
    ((2, 2, 3, 4, 35), (4, 4)),
    ((4, 2, 3, 3, 11), (4, 2)),
    ((2, 5, 6), (2, 2, 2)),
    ((2, 3, 2, 2, 3, 7), (2, 3, 2, 2, 3, 5)),
    ((3, 4), (2,)),
    ((3, 5, 301), (40, 1)),
    ((3, 4), (0, 1)),
    ((0, 4), (2, 1)),
    ((3, 0), (2, 1)),
]


def random_case(shape, index_shape, dtype):
    random, k = np.random.default_rng([*shape, *index_shape]), index_shape[-1]

    def values(size):
        if np.dtype(dtype).kind == "f":
            return (10 * random.standard_normal(size)).astype(dtype)
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, size, dtype, endpoint=True)

    sizes = np.array(shape[:k])
    indices = random.integers(-sizes, np.maximum(sizes, 1), index_shape)
    rows = indices.reshape(-1, k)
    if len(rows) > 3:
        rows[1, -1], rows[2] = sizes[-1], rows[0]
    return values(shape), indices, values(index_shape[:-1] + shape[k:])


def expected(data, indices, updates, rule="update", zero_init=False):
    result = np.zeros_like(data) if zero_init else data.copy()
    for at in np.ndindex(indices.shape[:-1]):
        if all(-size <= i < size for i, size in zip(indices[at], data.shape, strict=False)):
            place = tuple(indices[at])
            with np.errstate(over="ignore"):
                result[place] = RULES[rule](result[place], updates[at])
    return result


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_and_rule(dtype, rule):
    for shapes in SHAPES:
        data, indices, updates = random_case(*shapes, dtype)
        for zero_init, index_type in ((False, "i32"), (True, "i64")):
            result = gg.scatter_nd(data, constant(indices, index_type), updates, reduce=rule, zero_init=zero_init)
            assert gg.compute(result)[0].dtype == dtype
            check(result, expected(data, indices, updates, rule, zero_init), tolerance=0)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("zero_init", [False, True])
def test_strides_and_writing_into_a_variable(layout, zero_init):
    arrays = random_case((4, 3, 5, 19), (3, 2, 2), "float32")
    data, indices, updates = (variable(array.copy(), layout) for array in arrays)
    wanted = expected(*arrays, "add", zero_init)
    check(gg.scatter_nd(data, indices, updates, reduce="add", zero_init=zero_init), wanted, tolerance=0)
    np.testing.assert_array_equal(data.numpy(), arrays[0])
    gg.compute(gg.scatter_nd(data, indices, updates, reduce="add", zero_init=zero_init, inplace=True))
    np.testing.assert_array_equal(data.numpy(), wanted)


def test_updates_may_come_from_the_data():
    data = variable(np.arange(4, dtype=np.float32))
    doubled = data * 2
    check(gg.scatter_nd(doubled, [[1], [2], [3], [0]], doubled), [6, 0, 2, 4])
    gg.compute(gg.scatter_nd(data, [[1], [2], [3], [0]], data, inplace=True))
    assert data.numpy().tolist() == [3, 0, 1, 2]


def test_indices_far_out_of_range_are_skipped():
    indices = [[2**32], [-(2**63)], [2**63 - 1], [-4], [3], [-3]]
    check(gg.scatter_nd(constant([0, 0, 0], "u8"), indices, [1, 2, 3, 4, 5, 6]), np.uint8([6, 0, 0]))


def test_onnx_cases():
    cases = need("onnx.backend.test.case.node")
    importlib.import_module("onnx.backend.test.case.node.scatternd")
    rules = []
    for case in cases._NodeTestCases:
        node = case.model.graph.node[0]
        rule = next((attribute.s.decode() for attribute in node.attribute), "update")
        if node.op_type == "ScatterND" and rule in RULES:
            ((inputs, outputs),) = case.data_sets
            check(gg.scatter_nd(*inputs, reduce=rule), outputs[0])
            rules.append(rule)
    assert set(rules) == {"update", "add", "max", "min"}


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"updates": np.zeros((2, 4), np.float16)}, gg.DTypeError, "type f32, got f16"),
        ({"updates": np.zeros((4, 2), np.float32)}, gg.ShapeError, r"need updates of shape \(2, 4\)"),
        ({"indices": np.zeros((2, 1), np.int16)}, gg.DTypeError, "i32 or i64"),
        ({"indices": np.zeros((2, 1))}, gg.DTypeError, "i32 or i64"),
        ({"indices": np.zeros((2, 3), np.int32)}, gg.ShapeError, "k from 1 to 2"),
        ({"indices": 0}, gg.ShapeError, "k from 1 to 2"),
        ({"data": np.zeros((3, 4), np.int8), "updates": [[0.5] * 4] * 2}, gg.DTypeError, "type i8, got f32"),
        ({"data": np.zeros((3, 4), np.uint8), "updates": [[-1] * 4] * 2}, gg.ArgumentError, "uint8 cannot hold"),
        ({"reduce": "mul"}, gg.ArgumentError, "reduce must be one of"),
        ({"inplace": True}, gg.ArgumentError, "only a variable"),
    ],
)
def test_mismatches_raise_when_the_node_is_built(change, error, message):
    with pytest.raises(error, match=message):
        gg.scatter_nd(**{"data": np.zeros((3, 4)), "indices": [[0], [1]], "updates": np.zeros((2, 4))} | change)
