"""A model that is not mapped does without its file. Each case has a process of its own, since a fault would end it."""

import shutil
import textwrap

import numpy as np
import pytest
from darknet import write_random_weights
from devices import GPUS
from speech import write_random_whisper
from support import normal, python
from systems import CAN_MEASURE_MEMORY, IMPORTABLE
from tiny_models import write_lora

import ggml_cy as gg

measures_memory = pytest.mark.skipif(not CAN_MEASURE_MEMORY, reason="needs Linux or Windows")

PRELUDE = """
import gc, os, sys
from pathlib import Path
import numpy as np
import ggml_cy as gg
from systems import is_mapped, memory

def spoil(path):
    '''In place, as `cp` does it.'''
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file():
            os.truncate(file, 0)

paths = list(map(Path, sys.argv[1:]))
"""


def run_script(script, *paths):
    done = python("-c", IMPORTABLE + PRELUDE + textwrap.dedent(script), *paths)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout


def widened(source, path, dtype="f32", hidden=1024):
    """The tiny Llama with weights that are large enough to be packed straight from the file."""
    with gg.GGUF(source) as file:
        tensors, width = dict(file.tensors), file.metadata["llama.embedding_length"]
        shapes = {"ffn_gate": (hidden, width), "ffn_up": (hidden, width), "ffn_down": (width, hidden)}
        for name in tensors:
            if shape := shapes.get(name.split(".")[-2]):
                tensors[name] = gg.asarray(normal(*shape) * 0.01, dtype)
        gg.write_gguf(path, tensors, file.typed_metadata() | {"llama.feed_forward_length": hidden})
    return path


@pytest.mark.parametrize("backend", ["cpu", *GPUS])
def test_language_models(backend, tiny_gguf, tmp_path):
    types = ["f32", "f16", "bf16", "q8_0", "q4_k", "q5_0"] if backend == "cpu" else ["q8_0"]
    paths = [widened(tiny_gguf, tmp_path / f"{dtype}.gguf", dtype) for dtype in types]
    script = f"""
    def use(model):
        results = [model.logits(range(3, 40)), model.next_logits([5]), model.tokenizer.encode("Some words")]
        reply = model.chat([dict(role="user", content="Hi")], max_tokens=3, temperature=0)
        weights = model._network.decoder.blocks[0].mlp.down.weight.raw().copy()
        return [*results, reply.text, repr(dict(model.metadata)), weights]

    for path in paths:
        expected = use(gg.load(path, weights="mapped", n_threads=1, backend={backend!r}))
        model = gg.load(path, n_threads=1, backend={backend!r})
        gc.collect()
        spoil(path)
        np.testing.assert_equal(use(model), expected)
    """
    run_script(script, *paths)


def test_a_draft_and_an_adapter(tiny_gguf, tmp_path):
    write_lora(tmp_path / "lora")
    script = """
    def use(model):
        return model.logits([5, 6, 7]), model.generate("Hello", max_tokens=8, temperature=0).text

    twin, model = (gg.load(paths[0], draft=paths[1], adapter=paths[2], n_threads=1) for _ in range(2))
    expected = use(twin)
    for path in paths:
        spoil(path)
    np.testing.assert_equal(use(model), expected)
    """
    run_script(script, shutil.copy(tiny_gguf, tmp_path), widened(tiny_gguf, tmp_path / "draft.gguf"), tmp_path / "lora")


def test_other_kinds_of_model(embedder_folder, reranker_folder, tmp_path):
    write_random_whisper(tmp_path / "whisper.bin")
    write_random_weights(tmp_path / "yolo.weights")
    sources = [embedder_folder, reranker_folder, tmp_path / "whisper.bin", tmp_path / "yolo.weights"]
    paths = [tmp_path / f"{number}.gguf" for number in range(4)]
    for source, path in zip(sources, paths, strict=True):
        gg.convert(source, path, quantize="f16")
    script = """
    uses = [
        lambda model: model.embed(["One text", "and another " * 30]),
        lambda model: model.rerank("A question", ["One text", "Another"]),
        lambda model: model.transcribe(np.sin(np.arange(16000, dtype=np.float32)), language='en', temperature=0),
        lambda model: list(model.detect(np.full((20, 30, 3), 99, np.uint8), threshold=0.2)),
    ]
    for path, use in zip(paths, uses, strict=True):
        twin, model = gg.load(path, n_threads=1), gg.load(path, n_threads=1)
        expected = use(twin)
        spoil(path)
        np.testing.assert_equal(use(model), expected)
    """
    run_script(script, *paths)


def test_a_loaded_graph(tmp_path):
    x = gg.Context().input(256, name="x")
    gg.Graph(x @ gg.asarray(normal(256, 256)).T + normal(256)).save(tmp_path / "graph.gguf")
    script = """
    inputs = {"x": np.ones(256)}
    expected, graph = gg.Graph.load(paths[0]).compute(inputs), gg.Graph.load(paths[0])
    spoil(paths[0])
    np.testing.assert_equal(graph.compute(inputs), expected)
    """
    run_script(script, tmp_path / "graph.gguf")


@measures_memory
def test_the_weights_are_in_memory_once_and_the_file_is_let_go(tiny_gguf, tmp_path):
    path = widened(tiny_gguf, tmp_path / "wide.gguf", hidden=1 << 14)
    script = """
    gg.load(paths[1], n_threads=1).next_logits([5])  # so that all the libraries are in
    before = memory()
    model = gg.load(paths[0], n_threads=1)
    model.next_logits([5])
    print(memory() - before, memory("peak") - before)
    assert not is_mapped(paths[0])
    """
    added, at_peak = np.array(run_script(script, path, tiny_gguf).split(), float) / path.stat().st_size
    assert 0.9 < added < 1.2 and at_peak < 1.5


@measures_memory
def test_a_tensor_that_is_packed_in_halves_is_in_memory_once(tmp_path):
    """As Phi 3 and GLM 4 keep their gate and up projections."""
    gg.write_gguf(tmp_path / "both.gguf", {"both": normal(8192, 1024)})
    script = """
    x = gg.Context().input(1024)
    before = memory()
    with gg.GGUF(paths[0]) as file:
        file.use_private_tensors()
        both = file.tensors["both"]
        plan = gg.Graph(both[:4096] @ x, both[4096:] @ x).plan(1)
    print(memory() - before)
    expected = gg.GGUF(paths[0]).tensors["both"].numpy().copy()
    spoil(paths[0])
    np.testing.assert_array_equal(both.numpy(), expected)
    """
    assert int(run_script(script, tmp_path / "both.gguf")) < 1.2 * 8192 * 1024 * 4


def test_one_open_file_serves_both_ways(tiny_gguf, tmp_path):
    with gg.GGUF(widened(tiny_gguf, tmp_path / "wide.gguf")) as file:
        models = [gg.LanguageModel(file, weights=how, n_threads=1) for how in ("packed", "mapped", "packed")]
    for model in models[1:]:
        np.testing.assert_array_equal(model.logits([5, 6, 7]), models[0].logits([5, 6, 7]))
