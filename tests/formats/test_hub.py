"""Downloads, from a small stand-in for the Hub on this machine."""

import hashlib
import http.server
import json
import shutil
import threading

import pytest
import safetensors.numpy
from support import run
from tiny_models import llama_weights


@pytest.fixture
def generate(tmp_path):
    """Runs the command against a Hub whose one repository is tmp_path/repository."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = tmp_path / "repository" / self.path.rpartition("/")[2]
            is_found = self.path.startswith("/some/model/resolve/") and path.is_file()
            self.content = path.read_bytes() if is_found else b""
            self.send_response(200 if is_found else 404)
            self.send_header("X-Repo-Commit", "a" * 40)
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
        yield lambda source: run("generate", source, "some text", "-n", 5, "--temperature", 0, env=env)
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


def test_one_file_of_a_repository(generate, tiny_gguf, tmp_path):
    (tmp_path / "repository").mkdir()
    shutil.copy(tiny_gguf, tmp_path / "repository")
    assert generate("some/model:tiny.gguf").stdout == generate(tiny_gguf).stdout != ""
    assert "has no file other.gguf" in generate("some/model:other.gguf").stderr
    assert "add :FILE.gguf" in generate("some/model").stderr
