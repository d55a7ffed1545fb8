import json
import socket

import numpy as np
import pytest
from oracles import prose
from support import EXAMPLES, python, run

import ggml_cy as gg


def test_generate(tiny_gguf, model):
    done = run("generate", tiny_gguf, "some text", "--max-tokens", 9, "--seed", 4, "--top-k", 7, check=True)
    expected = model.generate("some text", max_tokens=9, seed=4, top_k=7).text
    assert done.stdout == expected.replace("\r", "\n") + "\n"
    assert "tokens/s" in done.stderr and done.stderr.count("\n") == 1


def test_chat(tiny_gguf, model):
    done = run("chat", tiny_gguf, "--system", "Be brief", "-n", 5, "--temperature", 0, input="\ufeffHi\r\n\nAgain\n")
    messages = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi"}]
    assert done.stdout.startswith(model.chat(messages, max_tokens=5, temperature=0).text + "\n")
    assert done.returncode == 0 and done.stderr.count("finished by") == 2


def test_convert_quantize_inspect_and_perplexity(checkpoint, tmp_path):
    f16, small, text = tmp_path / "f16.gguf", tmp_path / "small.gguf", tmp_path / "text.txt"
    text.write_text(prose()[:4000])
    run("convert", checkpoint, "-o", f16, check=True)
    done = run("quantize", f16, "-o", small, "--type", "q4_k_s", "--calibration", text, "--override", "token_*=q8_0")
    assert "do not fit" in done.stderr and "bits per weight" in done.stderr
    listing = json.loads(run("inspect", small, "--json").stdout)
    assert listing["metadata"]["general.file_type"] == 14
    assert listing["tensors"][0] == {"name": "token_embd.weight", "type": "q8_0", "shape": [400, 256], "bytes": 108800}

    quality = json.loads(run("perplexity", small, text, "--reference", f16, "--json").stdout)
    assert 0 < quality["kl_divergence"] < 0.05 and quality["top1_agreement"] > 0.5
    text.write_text(prose()[:4000], "utf-8-sig", newline="\r\n")
    assert json.loads(run("perplexity", small, text, "--json").stdout)["perplexity"] == quality["perplexity"]
    text.write_text(prose()[:4000], "utf-16")  # as Windows PowerShell's > writes it
    assert json.loads(run("perplexity", small, text, "--json").stdout)["perplexity"] == quality["perplexity"]
    text.write_text(prose()[:4000], "utf-16-le")  # with no mark
    assert "not UTF-8" in run("perplexity", small, text).stderr


def test_inspect_shows_text_as_text(tmp_path):
    gg.write_gguf(tmp_path / "a.gguf", {"\x1b[2J": np.ones(1, np.float32)}, {"a\nb": "\x1b]0;x\a", "x": float("nan")})
    shown = run("inspect", tmp_path / "a.gguf").stdout
    assert "\x1b" not in shown and r"\x1b[2J" in shown and r"a\nb" in shown
    assert json.loads(run("inspect", tmp_path / "a.gguf", "--json").stdout)["metadata"]["x"] == "nan"


def test_info_and_bench(tiny_gguf):
    assert json.loads(run("info", "--json").stdout)["cpu"] == gg.cpu_isa()
    report = json.loads(run("bench", tiny_gguf, "-p", 8, "-n", 4, "-r", 1, "--json").stdout)
    assert report["decode"]["tokens"] == 4 and report["prompt"]["share_of_peak"] > 0
    (row,) = json.loads(run("bench", "quant", "--type", "Q4_K", "--size", 256, "-r", 1, "--json").stdout)
    assert row["type"] == "q4_k" and row["vec_dot"] > 0


def check_one_line(done, message):
    assert done.returncode != 0 and done.stdout == ""
    assert done.stderr.count("\n") == 1 and message in done.stderr, done.stderr


def test_mistakes_get_one_line(tiny_gguf, tmp_path):
    gg.write_gguf(tmp_path / "odd.gguf", metadata={"general.architecture": "abacus"})
    for arguments, message in [
        (["generate", "nothing.gguf", "a"], "no file or folder 'nothing.gguf'"),
        (["generate", tmp_path / "odd.gguf", "a"], "unknown architecture 'abacus'"),
        (["generate", tiny_gguf, "a b " * 900], "the context holds 700"),
        (["generate", tiny_gguf, "a", "--threads", 0], "n_threads"),
        (["generate", tiny_gguf], "PROMPT"),
        (["convert", tiny_gguf, "-o", tmp_path / "a.gguf", "--type", "q9"], "no weight type 'q9'"),
        (["quantize", tiny_gguf, "-o", tiny_gguf], "the source itself"),
        (["inspect", tmp_path], str(tmp_path)),
    ]:
        check_one_line(run(*arguments), message)


@pytest.mark.slow  # the Hub's library tries several times
def test_no_network_gets_one_line(tmp_path):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{unanswered.getsockname()[1]}",
            "HF_HOME": str(tmp_path),
            "no_proxy": "*",
        }
        check_one_line(run("generate", "some/model", "a", env=env), "cannot be downloaded")


def test_importing_needs_only_numpy():
    loaded = python("-c", "import sys, ggml_cy; print(*sys.modules)").stdout.split()
    assert "numpy" in loaded and not {"tokenizers", "huggingface_hub", "jinja2", "tqdm", "safetensors"} & set(loaded)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("plan_and_compute", "matches NumPy: True"),
        ("small_network", "accuracy 100%"),
        ("generate_text", "tokens, finished by"),
    ],
)
def test_examples(name, expected, tiny_gguf):
    assert expected in python("-X", "utf8", EXAMPLES / f"{name}.py", tiny_gguf, check=True).stdout
