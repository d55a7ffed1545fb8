"""Downloads, from a small stand-in for the Hub on this machine."""

import hashlib
import http.server
import json
import re
import shutil
import threading

import pytest
import safetensors.numpy
from support import run
from tiny_models import llama_weights

import ggml_cy as gg
from ggml_cy.formats.sources import HubModel, locate


@pytest.fixture
def generate(tmp_path):
    """Runs the command against a Hub whose one repository is tmp_path/repository."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            folder = tmp_path / ("older" if re.search("/(v1|b{40})(/|\\?|$)", self.path) else "repository")
            path = folder / self.path.rpartition("/")[2]
            is_found = self.path.startswith("/some/model/resolve/") and path.is_file()
            self.content = path.read_bytes() if is_found else b""
            if self.path.startswith("/api/models/some/model/tree/") and not (tmp_path / "cannot list").exists():
                files = [{"type": "file", "path": file.name, "size": 1, "oid": "0"} for file in folder.iterdir()]
                is_found, self.content = True, json.dumps(files).encode()
            self.send_response(200 if is_found else 404)
            self.send_header("X-Repo-Commit", ("b" if folder.name == "older" else "a") * 40)
            self.send_header("ETag", hashlib.sha1(self.content).hexdigest())
            self.send_header("Content-Length", len(self.content))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.content)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "NO_PROXY": "127.0.0.1", "HF_HUB_OFFLINE": "0"}
        env |= {name: str(tmp_path / name) for name in ("HF_HOME", "HF_HUB_CACHE", "GGML_CY_CACHE")}

        def generate(source, *flags, offline=False):
            options = ["-n", 5, "--temperature", 0, *flags]
            return run("generate", source, "some text", *options, env=env | {"HF_HUB_OFFLINE": str(int(offline))})

        yield generate
        server.shutdown()


def test_a_sharded_checkpoint(generate, checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint, tmp_path / "repository", ignore=shutil.ignore_patterns("*.safetensors"))
    assert "safetensors" in generate("some/model").stderr
    weights = llama_weights()
    places = {name: f"model-{i % 2}.safetensors" for i, name in enumerate(weights)}
    for shard in set(places.values()):
        safetensors.numpy.save_file({name: weights[name] for name in weights if places[name] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    assert generate("some/model").stdout == generate(checkpoint).stdout != ""
    assert (
        generate("some/model", "--quantize", "f16", offline=True).stdout
        == generate(checkpoint, "--quantize", "f16").stdout
    )


def test_one_file_of_a_repository(generate, tiny_gguf, tmp_path):
    (tmp_path / "repository").mkdir()
    shutil.copy(tiny_gguf, tmp_path / "repository")
    assert generate("some/model:tiny.gguf").stdout == generate(tiny_gguf).stdout != ""
    assert "has no file other.gguf" in generate("some/model:other.gguf").stderr
    (tmp_path / "cannot list").touch()
    assert "name one with :FILE.gguf" in generate("some/model:Q4_0").stderr
    assert "add :FILE.gguf" in generate("some/model", "--revision", "v1").stderr


def test_tags_revisions_and_addresses(generate, tiny_gguf, tmp_path):
    (new := tmp_path / "repository").mkdir(), (old := tmp_path / "older").mkdir()
    gg.convert(tiny_gguf, old / "tiny-TQ1_0.gguf", quantize="tq1_0")
    shutil.copy(tiny_gguf, new / "tiny-F16.gguf")
    for name in ("tiny-BF16.gguf", "mmproj-F16.gguf", "config.json"):
        (new / name).write_text("not to be used")
    new_text, old_text = generate(tiny_gguf).stdout, generate(old / "tiny-TQ1_0.gguf").stdout
    assert "" != new_text != old_text
    assert "colon: tiny-BF16.gguf, tiny-F16.gguf\n" in generate("some/model").stderr
    assert "are: tiny-BF16.gguf, tiny-F16.gguf\n" in generate("some/model:Q4_0").stderr
    for offline in (False, True):
        assert generate("some/model:f16", offline=offline).stdout == new_text
        assert generate("some/model", "--revision", "v1", offline=offline).stdout == old_text


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("hf.co/some/model:Q4_K_M", (None, "Q4_K_M", None)),
        ("https://huggingface.co/some/model/", (None, None, None)),
        ("https://huggingface.co/some/model/tree/main", (None, None, None)),
        ("https://huggingface.co/some/model/blob/v1/Q8/a.gguf", ("Q8/a.gguf", None, "v1")),
        ("https://huggingface.co/some/model/resolve/refs%2Fpr%2F2/a.gguf?download=true", ("a.gguf", None, "refs/pr/2")),
    ],
)
def test_addresses(source, expected):
    assert locate(source) == HubModel("some/model", *expected)


def test_a_revision_that_cannot_be_obeyed(tiny_gguf):
    for source, revision in [(tiny_gguf, "v1"), ("hf.co/some/model/tree/v2", "v1"), ("some/model", "../v1")]:
        with pytest.raises(gg.ArgumentError, match="revision"):
            gg.load(source, revision=revision)
