"""Optional oracles. A test that lacks one is skipped, unless GGML_CY_REQUIRE_ORACLES is set, as it is in CI."""

import functools
import importlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
GPT2 = "openai-community/gpt2"
GRANITE = "ibm-granite/granite-4.0-350m"
PYTHIA = "EleutherAI/pythia-70m"
WHISPER = "openai/whisper-tiny"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MARCO = "cross-encoder/ms-marco-MiniLM-L6-v2"
MODERNBERT = "answerdotai/ModernBERT-base"


def missing(what):
    if os.environ.get("GGML_CY_REQUIRE_ORACLES"):
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}", allow_module_level=True)


def need(module):
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        missing(f"the {module} package")


@functools.cache
def _is_served(name):
    from huggingface_hub import errors, hf_hub_download

    try:
        return bool(hf_hub_download(name, "model.safetensors"))
    except errors.HfHubHTTPError as error:
        if error.response.status_code in (403, 404):
            return False
        raise


def hub_model(name):
    """Mirrors of the Hub carry different models, so CI insists only on the most common ones."""
    if name not in (GPT2, WHISPER) and not _is_served(name):
        pytest.skip(f"the Hub does not serve {name}")
    return name


def program(name):
    return shutil.which(name) or missing(f"{name} on the PATH")


def llama_cpp(tool, *arguments):
    """Runs one of llama.cpp's programs, and returns its output and its log."""
    done = subprocess.run(
        [program(f"llama-{tool}"), *map(str, arguments)], capture_output=True, stdin=subprocess.DEVNULL
    )
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-2000:]
    return done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")


def llama_cpp_files(pattern):
    """Data in llama.cpp's source tree: its grammars, and the chat templates and vocabularies of published models."""
    folder = os.environ.get("GGML_CY_TEST_LLAMA_CPP")
    found = sorted(Path(folder).glob(pattern)) if folder else []
    return found or missing(f"{pattern} in GGML_CY_TEST_LLAMA_CPP")


def llama_cpp_tokens(model, text, folder):
    path = Path(folder) / "prompt.txt"
    path.write_bytes(text.encode())
    output, _ = llama_cpp("tokenize", "-m", model, "-f", path, "--ids", "--no-escape", "--log-disable")
    return [int(token) for token in re.findall(r"\d+", output.splitlines()[-1])]


def their_perplexity(path, text, folder):
    (folder / "text.txt").write_text(text)
    arguments = ["-m", path, "-f", folder / "text.txt", "-c", 64, "-b", 64, "--chunks", 2]
    for _ in range(5):  # on a busy machine it sometimes exits before its log is complete
        if found := re.search(r"PPL = ([\d.]+)", output := "".join(llama_cpp("perplexity", *arguments))):
            return float(found[1])
    pytest.fail(f"llama-perplexity gave no result: {output[-2000:]}")


def llama_cpp_logits(path, ids):
    """From llama-cpp-python, with a cache in F32."""
    options = {"logits_all": True, "type_k": 0, "type_v": 0, "n_threads": 1, "n_threads_batch": 1, "verbose": False}
    theirs = need("llama_cpp").Llama(str(path), n_ctx=256, **options)
    theirs.eval(ids)
    return theirs.scores[: len(ids)].copy()


def their_logits(model, ids):
    torch = need("torch")
    with torch.no_grad():
        return model.float().eval()(torch.tensor([ids])).logits[0].numpy()


def data_file(name):
    """These are too large for the repository, so even CI skips what needs them. development.md lists them."""
    folder = os.environ.get("GGML_CY_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data"
    if not (path := Path(folder, name)).exists():
        pytest.skip(f"needs {name} in GGML_CY_TEST_DATA")
    return path


def prose():
    """English that every Python installation has: the topics of the language reference."""
    from pydoc_data.topics import topics

    paragraphs = (" ".join(part.split()) for name in sorted(topics) for part in topics[name].split("\n\n"))
    return "\n\n".join(
        dict.fromkeys(text for text in paragraphs if len(text) > 200 and text.isascii() and "--" not in text)
    )
