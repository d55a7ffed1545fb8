"""Saving and loading graphs, and drawing them."""

import xml.etree.ElementTree as ElementTree

import gguf
import numpy as np
import pytest
from devices import NAMES
from every_op import FIXTURES, INPUTS, build
from oracles import program
from support import GGML_ONLY_OPS, constant, normal, step_inputs, step_logits, variable

import ggml_cy as gg
from ggml_cy import _core
from ggml_cy.graphs import files

VERSION_1 = FIXTURES / "graph-v1.gguf"


def described(graph):
    return [(t.op, t.name, t.dtype, t.shape) for t in graph.inputs + graph.outputs]


def test_a_round_trip_changes_nothing(tmp_path):
    graph = build()
    graph.save(path := tmp_path / "graph.gguf")
    loaded = gg.Graph.load(path)
    loaded.save(again := tmp_path / "again.gguf")
    gg.Graph.load(again).save(path)  # over the file that `loaded` still reads
    assert described(loaded) == described(graph) and path.read_bytes() == again.read_bytes()
    for _ in range(2):  # the variables change
        for result, expected in zip(loaded.compute(INPUTS), graph.compute(INPUTS), strict=True):
            np.testing.assert_array_equal(result, expected, strict=True)
    assert "w" in {tensor.name.partition(".")[2] for tensor in gguf.GGUFReader(path).tensors}


@pytest.mark.parametrize("backend", NAMES)
def test_a_file_of_version_1_runs_on_every_backend(backend):
    graph, expected = gg.Graph.load(VERSION_1), np.load(FIXTURES / "graph-v1.npz")
    results = graph.compute(INPUTS, backend=backend)
    assert [output.name for output in graph.outputs] == list(expected)
    for output, result in zip(graph.outputs, results, strict=True):
        np.testing.assert_allclose(result, expected[output.name], rtol=1e-3, atol=1e-3, err_msg=output.name)


def test_the_graph_of_every_op_has_every_op():
    only_in_c = {"none", "unary", "glu", "dup", "permute"} | GGML_ONLY_OPS
    never_saved = {"custom", "map_custom1", "map_custom2", "map_custom3"}
    assert set(_core._gradient_rules()) - {node.op for node in build().nodes} <= only_in_c | never_saved


def test_a_language_model_with_its_caches(model, tmp_path):
    gg.Graph(step_logits(model, 1)).save(tmp_path / "step.gguf")
    plan = gg.Graph.load(tmp_path / "step.gguf").plan()
    logits = [plan.compute(step_inputs([token], i))[0][0] for i, token in enumerate([5, 9, 2])]
    np.testing.assert_allclose(logits, model.logits([5, 9, 2]), atol=1e-3)


def test_a_loaded_graph_can_be_trained(tmp_path, ctx):
    w = ctx.variable(normal(3), name="w")
    gg.Graph(((w - ctx.input(3, name="goal")) ** 2).sum()).save(tmp_path / "loss.gguf")
    graph = gg.Graph.load(tmp_path / "loss.gguf")
    (twin,) = (leaf for leaf in graph.leaves if leaf.name == "w")
    gg.optim.LBFGS(graph.outputs[0], [twin]).minimize({"goal": [1, 2, 3]})
    np.testing.assert_allclose(twin.numpy(), [1, 2, 3], atol=1e-5)


def test_leaves_as_outputs_and_the_gaps_of_a_strided_variable(tmp_path):
    secret = np.frombuffer(b"keepSECRkeepSECRkeep", np.float32)
    gg.Graph(variable(secret[::2]), constant(np.zeros((0, 3))), constant(2.5)).save(path := tmp_path / "leaves.gguf")
    kept, empty, number = gg.Graph.load(path).compute()
    assert (kept.tobytes(), empty.shape, number) == (b"keep" * 3, (0, 3), 2.5) and b"SECR" not in path.read_bytes()


def rewritten(path, change):
    """The fixture with other metadata, and a checksum that fits, so that only the core's checks stand in the way."""
    with gg.GGUF(VERSION_1) as file:
        metadata = {
            key: value.copy() if hasattr(value, "copy") else value for key, value in file.typed_metadata().items()
        }
        change(metadata)
        metadata["graph.checksum"] = files.checksum(metadata, file.tensors.values())
        gg.write_gguf(path, file.tensors, metadata)
    return path


def setting(key, op, value):
    return lambda metadata: metadata[f"graph.{key}"].__setitem__(metadata["graph.ops"].index(op), value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda metadata: metadata.update({"graph.version": 3}), "format version 3"),
        (lambda metadata: metadata.update({"graph.n_effects": 9999}), "cannot be effects"),
        (lambda metadata: metadata.pop("graph.version"), "no saved graph"),
        (lambda metadata: metadata["graph.names"].pop(), "graph.names is missing, or has the wrong"),
        (lambda metadata: metadata["graph.outputs"].fill(-1), "output -1 is no tensor"),
        (lambda metadata: metadata["graph.operands"].fill(9999), "does not come before"),
        (setting("ops", "TANH", "TELEPORT"), "no op 'TELEPORT'"),
        (setting("types", "TANH", "f16"), "its op gives f32"),
        (setting("writes", "MUL_MAT", True), "writes where it may not"),
        (setting("writes", "SET_ROWS", False), "must write"),
        (setting("operand_counts", "MUL_MAT", 3), "2 to 2 operands"),
        (setting("parameter_counts", "MUL_MAT", 3), "1 to 1 parameters"),
        (setting("names", "TANH", "n" * 64), "name is too long"),
    ],
)
def test_a_damaged_structure_names_the_cause(change, message, tmp_path):
    with pytest.raises(gg.FormatError, match=message):
        gg.Graph.load(rewritten(tmp_path / "damaged.gguf", change))


def test_any_change_of_a_number_raises_or_computes(tmp_path):
    random, n_refused = np.random.default_rng(0), 0

    def change(metadata):
        numbers = metadata[f"graph.{random.choice(['sizes', 'operands', 'parameters', 'parameters'])}"]
        place = random.integers(len(numbers))
        numbers[place] = random.choice([numbers[place] + 1, numbers[place] - 1, 0, 1, -1, 7, 2**31 - 1, 2**62])

    for _ in range(400):
        try:
            gg.Graph.load(rewritten(tmp_path / "damaged.gguf", change)).compute(INPUTS)
        except gg.Error:
            n_refused += 1
    assert 200 < n_refused < 400


def test_any_flipped_bit_or_cut_raises_or_is_harmless(tmp_path):
    data, random, path = VERSION_1.read_bytes(), np.random.default_rng(0), tmp_path / "damaged.gguf"
    expected = [result.tobytes() for result in gg.Graph.load(VERSION_1).compute(INPUTS)]
    for place in random.integers(len(data), size=400):
        flipped = bytes([data[place] ^ 1 << random.integers(8)])
        path.unlink(missing_ok=True)
        path.write_bytes(data[:place] + (flipped + data[place + 1 :]) * int(place % 8 > 0))
        try:
            graph = gg.Graph.load(path)
        except gg.FormatError:
            continue
        assert [result.tobytes() for result in graph.compute(INPUTS)] == expected  # it hit padding, or a label


@pytest.mark.parametrize(("path", "error"), [(None, gg.DTypeError), ("no/such/folder.gguf", gg.MissingFileError)])
def test_bad_paths(path, error):
    for use in (gg.Graph(constant(1.0)).save, gg.Graph.load):
        with pytest.raises(error):
            use(path)


def test_a_graph_is_not_a_model(tiny_gguf):
    with pytest.raises(gg.ArgumentError, match=r"Graph\.load"):
        gg.load(VERSION_1)
    with pytest.raises(gg.FormatError, match="no saved graph"):
        gg.Graph.load(tiny_gguf)


def test_a_drawing_keeps_names_as_text(ctx, monkeypatch):
    program("dot")
    name = 'a"] -> b; <b>&amp;\\N\\'
    graph = gg.Graph(ctx.input(2, name=name) + 1)
    assert name in "".join(ElementTree.fromstring(graph._repr_svg_()).itertext()).splitlines()
    monkeypatch.setenv("PATH", "")
    assert graph._repr_svg_() is None
