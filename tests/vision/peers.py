"""The converters of llama.cpp and Ollama, which write the files that people download."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time

from oracles import llama_cpp_files, program


def their_mmproj(folder, dtype="f32"):
    """Beside the checkpoint's folder. The converter needs the `gguf` package of its own source tree."""
    (converter,) = llama_cpp_files("convert_hf_to_gguf.py")
    path = folder.with_name(f"{folder.name}-theirs.gguf")
    command = [sys.executable, converter, folder, "--mmproj", "--outtype", dtype, "--outfile", path]
    done = subprocess.run(
        command, capture_output=True, env=os.environ | {"PYTHONPATH": str(converter.parent / "gguf-py")}
    )
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-2000:]
    return path


@contextlib.contextmanager
def ollama_converter(home):
    """Runs a server of its own, and gives a function from a checkpoint's folder to Ollama's single file."""
    ollama = program("ollama")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    models = home / "models"
    env = os.environ | {"HOME": str(home), "USERPROFILE": str(home), "OLLAMA_MODELS": str(models)}
    env |= {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}

    def run(*arguments):
        return subprocess.run([ollama, *arguments], env=env, capture_output=True, stdin=subprocess.DEVNULL)

    def convert(folder):
        (home / "Modelfile").write_text(f"FROM {folder}\n")
        done = run("create", "tiny", "-f", home / "Modelfile")
        assert done.returncode == 0, done.stderr.decode(errors="replace")[-2000:]
        (manifest,) = models.glob("manifests/*/*/tiny/latest")
        (layer,) = (one for one in json.loads(manifest.read_text())["layers"] if one["mediaType"].endswith(".model"))
        blob = models / "blobs" / layer["digest"].replace(":", "-")
        return shutil.copy(blob, folder.with_name(f"{folder.name}-ollama.gguf"))

    with subprocess.Popen([ollama, "serve"], env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while run("list").returncode:
                assert server.poll() is None, "Ollama's server has stopped"
                time.sleep(0.2)
            yield convert
        finally:
            server.terminate()
