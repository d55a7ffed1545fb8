"""Models in other processes."""

import json
import multiprocessing
import pickle
import pkgutil
import shutil
import socket

import numpy as np
import pytest
from darknet import write_random_weights
from every_op import FIXTURES
from oracles import SMOLLM, WHISPER, need
from PIL import Image
from speech import write_random_whisper
from support import EXAMPLES, constant, nmse, python

import ggml_cy as gg
from ggml_cy.models import architectures, registry

GREEDY = {"temperature": 0, "max_tokens": 16}


class Renamed(architectures.Llama):
    pass


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_random_weights(tmp_path_factory.mktemp("yolo") / "random.weights")


def complete(model):
    return model.generate("Hello", **GREEDY), type(model._network).__name__


def test_a_model_pickles_as_its_source_and_options(checkpoint, tmp_path, monkeypatch):
    shutil.copytree(checkpoint, tmp_path / "here")
    monkeypatch.chdir(tmp_path)
    model = gg.load("here", quantize="q5_1", n_threads=3, context_length=77, kv_type="q8_0", backend=gg.Backend("cpu"))
    data = pickle.dumps(model)
    monkeypatch.chdir(checkpoint)
    monkeypatch.setenv("GGML_CY_CACHE", str(tmp_path / "another machine's cache"))
    copy = pickle.loads(data)
    assert len(data) < 1000 and (copy.n_threads, copy.context_length) == (3, 77) and copy.path != model.path
    np.testing.assert_array_equal(copy.logits([5, 6, 7]), model.logits([5, 6, 7]))
    assert pickle.loads(pickle.dumps(model.tokenizer)).encode("Hello") == model.tokenizer.encode("Hello")
    shutil.rmtree(tmp_path / "here")
    with pytest.raises(gg.MissingFileError, match="here"):
        pickle.loads(data)


def test_speech_and_vision_models_pickle(weights, tmp_path):
    image, sound = np.full((9, 9, 3), 70, np.uint8), np.sin(np.arange(8000.0) ** 1.5)
    detector, whisper = gg.load(weights), gg.load(write_random_whisper(tmp_path / "whisper.bin"), kv_type="f32")
    found, heard, *copies = pickle.loads(
        pickle.dumps([detector.detect(image), whisper.transcribe(sound), detector, whisper])
    )
    assert found and copies[0].detect(image) == found and copies[1].transcribe(sound) == heard


def test_a_spawned_process_gets_the_model_and_its_architecture(tiny_gguf, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(architectures, "ARCHITECTURES", [Renamed])
        model = gg.LanguageModel(gg.GGUF(tiny_gguf))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(complete, [model]) == (model.generate("Hello", **GREEDY), "Renamed")
        with pytest.raises(gg.MissingFileError, match="absent"):
            pool.apply(gg.GGUF, ["absent.gguf"])


def test_what_cannot_be_pickled_says_what_to_do():
    graph = gg.Graph(constant(1.0) + 1)
    for value in (graph.outputs[0], graph, graph.plan()):
        with pytest.raises(gg.DTypeError, match="cannot be pickled or copied; "):
            pickle.dumps(value)


def test_the_ray_example(embedder_folder, tiny_gguf, model, weights, tmp_path):
    need("ray.data")
    prompts, images = ["One", "Two and", "Three"], [tmp_path / f"{level}.png" for level in (30, 200)]
    for path in images:
        Image.new("RGB", (40, 30), (int(path.stem), 90, 0)).save(path)
    # One machine, on its loopback address, with room for two actors and Ray's own tasks.
    script = """if True:
        import ray, runpy, sys
        ray.init("local", num_cpus=4, include_dashboard=False, object_store_memory=10**8, _node_ip_address="127.0.0.1")
        del sys.argv[0]
        runpy.run_path(sys.argv[0], run_name="__main__")
    """
    arguments = [EXAMPLES / "ray_data.py", tiny_gguf, weights, "--prompts", *prompts, "--images", *images]
    arguments += ["--embedder", embedder_folder]
    done = python("-c", script, *arguments, env={"RAY_USAGE_STATS_ENABLED": "0"}, timeout=300)
    assert done.returncode == 0, done.stderr
    expected = [f"{text!r} -> {model.generate(text, **GREEDY).text!r}" for text in prompts]
    expected += [f"{path}: {' '.join(found.label for found in gg.load(weights).detect(path))}" for path in images]
    expected += [f"{text!r} -> [{gg.load(embedder_folder).embed(text)[0]:.4f}, ...]" for text in prompts]
    assert set(expected) <= set(done.stdout.split("\n"))


def test_pickles_of_release_0_1(checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(checkpoint, SMOLLM)  # a path wins over a Hub id
    (tmp_path / WHISPER).parent.mkdir()
    write_random_whisper(tmp_path / WHISPER)
    old = pickle.loads((FIXTURES / "models-0.1.pickle").read_bytes())
    assert (old["language"].n_threads, old["language"].context_length) == (3, 77)
    np.testing.assert_array_equal(old["language"].logits([5, 6]), gg.load(checkpoint, kv_type="f32").logits([5, 6]))
    assert isinstance(old["speech"], gg.SpeechModel)
    assert len(old["architectures"]) == 7 and set(old["architectures"]) <= set(architectures.ARCHITECTURES)
    assert old["tokenizer"].decode([3, 3]) == "a a" and old["generation"] == gg.Generation("a", [3], "eos", 2)
    assert "my fellow Americans" in old["transcript"].to_srt() and old["detection"].label in ("dog", "car")


@pytest.fixture
def stored(weights, embedder_folder, reranker_folder, tmp_path, monkeypatch):
    """What the code of release 92cdce6 pickled. Its models are Hub ids, over which these paths win."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "some").mkdir()
    shutil.copy(FIXTURES / "converted-92cdce6.gguf", "some/language")
    shutil.copytree(embedder_folder, "some/embedder")
    shutil.copytree(reranker_folder, "some/reranker")
    write_random_whisper(tmp_path / "some/speech")
    gg.convert(weights, "some/detector", quantize=None, progress=False)
    return pickle.loads((FIXTURES / "models-92cdce6.pickle").read_bytes())


def test_models_and_results_of_release_92cdce6(stored):
    model, options = stored["language"], stored["language"].recipe.options
    assert (model.n_threads, model.context_length, model.weights, model.backend.name) == (3, 77, "mapped", "cpu")
    assert (options.kv_type, options.quantize, options.parallel, options.cache_tokens) == ("f32", "q8_0", 2, 200)
    assert options.draft.n_threads == 1 and stored["embedder"].context_length == 16
    assert nmse(model.logits([5, 6, 7]), np.array(stored["logits"])) < 1e-3  # another CPU rounds otherwise
    kinds = [type(stored[name]) for name in ("speech", "detector", "reranker")]
    assert kinds == [gg.SpeechModel, gg.Detector, gg.Reranker] and stored["speech"].recipe.options.kv_type == "f32"
    assert stored["tokenizer"].encode("Hello there") == stored["ids"]

    assert stored["constrained"].parsed == {"a": 7} and len(stored["constrained"].logprobs) == 8
    assert stored["call"].message["tool_calls"][0]["function"] == {"name": "f", "arguments": '{"a": 1}'}
    assert [delta.logprobs[0].token for delta in stored["deltas"]] == [255, 255]
    assert stored["transcript"] == gg.Transcript("Hi", [gg.Segment(0, 1, "Hi", [5], (gg.Word("Hi", 0, 1, 0.5),))], "en")
    assert (stored["detections"].source, stored["detections"][0].label) == ("a.png", "book")
    assert [one.index for one in stored["ranking"]] == [0, 1] and stored["settings"].values == {"a": 1}
    assert isinstance(stored["error"], gg.ShapeError) and stored["dtype"] is gg.DType("q4_k")
    assert stored["traits"].block_size == 256 and stored["states"] == [gg.nn.KVState(2, 16), gg.nn.SharedState(0)]

    # A model's pickle names its architecture or its family, and one that is not registered would take over.
    assert len(stored["architectures"]) == 38
    for name, model_type, network in stored["architectures"]:
        assert network in architectures.ARCHITECTURES and model_type in (None, network.model_type), name
    assert set(stored["families"]) <= set(registry.FAMILIES)
    for name, value in stored["names"].items():
        assert pkgutil.resolve_name(name) is value


def test_the_ray_serve_example(tiny_gguf):
    need("ray.serve")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    script = f"""if True:
        import json, ray, ray.serve, runpy, sys, urllib.request
        ray.init("local", num_cpus=4, include_dashboard=False, object_store_memory=10**8, _node_ip_address="127.0.0.1")
        ray.serve.start(http_options={{"host": "127.0.0.1", "port": {port}}})
        ray.serve.run(runpy.run_path(sys.argv[1])["build"]({{"model": sys.argv[2]}}))
        body = json.dumps({{"prompt": "One", "temperature": 0, "max_tokens": 16}}).encode()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({{}}))
        answer = json.load(opener.open("http://127.0.0.1:{port}/v1/completions", body))
        print("answer", json.dumps(answer["choices"][0]["text"]))
    """
    done = python("-c", script, EXAMPLES / "ray_serve.py", tiny_gguf, env={"RAY_USAGE_STATS_ENABLED": "0"}, timeout=300)
    expected = gg.load(tiny_gguf).generate("One", temperature=0, max_tokens=16).text
    assert f"answer {json.dumps(expected)}" in done.stdout, done.stderr
