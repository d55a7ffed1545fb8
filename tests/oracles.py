"""Optional oracles. A test that lacks one is skipped, unless GGML_CY_REQUIRE_ORACLES is set, as it is in CI."""

import importlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"


def missing(what):
    (pytest.fail if os.environ.get("GGML_CY_REQUIRE_ORACLES") else pytest.skip)(f"needs {what}")


def need(module):
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        missing(f"the {module} package")


def program(name):
    return shutil.which(name) or missing(f"{name} on the PATH")


def llama_cpp(tool, *arguments):
    """Runs one of llama.cpp's programs, and returns its output and its log."""
    done = subprocess.run(
        [program(f"llama-{tool}"), *map(str, arguments)], capture_output=True, stdin=subprocess.DEVNULL
    )
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-2000:]
    return done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")


def llama_cpp_tokens(model, text, folder):
    path = Path(folder) / "prompt.txt"
    path.write_bytes(text.encode())
    output, _ = llama_cpp("tokenize", "-m", model, "-f", path, "--ids", "--no-escape", "--log-disable")
    return [int(token) for token in re.findall(r"\d+", output.splitlines()[-1])]


def prose():
    """English that every Python installation has: the topics of the language reference."""
    from pydoc_data.topics import topics

    paragraphs = (" ".join(part.split()) for name in sorted(topics) for part in topics[name].split("\n\n"))
    return "\n\n".join(
        dict.fromkeys(text for text in paragraphs if len(text) > 200 and text.isascii() and "--" not in text)
    )
