"""Every snippet in the docs runs, a page at a time, with tiny stand-ins under the names of the files and models."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from darknet import write_random_weights
from encoders import write_bert
from oracles import GPT2, GRANITE, MARCO, MINILM, SMOLLM, SMOLVLM, WHISPER, need, prose
from PIL import Image
from speech import write_random_whisper, write_sound
from tiny_models import TOOL_TEMPLATE, write_llama
from tiny_vision import write_smolvlm

import ggml_cy as gg
from ggml_cy.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "vendor" / "ggml" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Commands that build or time things. `.ci/run` does the same work, apart from the benchmarks.
TOO_LONG = re.compile(
    r"pip install|python -m pytest|cmake |LD_PRELOAD=|python (tests/benchmarks|tools)/|CMAKE_ARGS=.* pip install"
)
PRINTS_GENERATED_TEXT = '    print(piece, end="")\n'  # the tutorial's stream, whose stand-in writes nonsense
NOT_IN_THE_SDIST = ("../.github/workflows/wheels.yml", "../.github/workflows/metal.yml")

on_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory, checkpoint, tiny_gguf):
    folder = tmp_path_factory.mktemp("docs")
    for name in (SMOLLM, GPT2):  # a path wins over a Hub id
        shutil.copytree(checkpoint, folder / name)
    write_smolvlm(folder / SMOLVLM, context_length=400)
    (folder / GRANITE).parent.mkdir()
    write_llama(folder / GRANITE, TOOL_TEMPLATE.replace("<think>", ""), context_length=2000)
    (folder / WHISPER).parent.mkdir()
    write_random_whisper(folder / WHISPER)
    write_bert(folder / MINILM)
    write_bert(folder / MARCO, is_reranker=True)
    write_random_weights(folder / "yolov3-tiny.weights")
    write_sound(folder / "talk.mp3", np.sin(np.arange(8000, dtype=np.float32) ** 1.5), "mp3", 16000, "mono")
    Image.new("RGB", (40, 30)).save(folder / "dog.jpg")
    shutil.copy(tiny_gguf, folder / "model.gguf")
    for name in ("some.txt", "other.txt"):
        (folder / name).write_text(prose()[:3000], "utf-8")
    chat = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
    (folder / "chats.jsonl").write_text(f"{json.dumps({'messages': chat})}\n" * 3, "utf-8")
    return folder


@on_each_page
def test_snippets(page, folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    monkeypatch.setattr("sys.stdin", None)  # `chat -p` would read it
    if page.name == "pytorch.md":
        need("torch")
    if page.name == "onnx.md":
        onnx = need("onnx")
        graph = '<ir_version: 10, opset_import: ["": 21]> model (float[n, 64] x) => (float[n, 64] y) { y = Relu(x) }'
        onnx.save(onnx.parser.parse_model(graph), "model.onnx")
    names = {} if page.name in ("README.md", "tutorial.md") else {"np": np, "gg": gg, "__name__": "__main__"}
    for language, snippet in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(snippet, names)
            printed = capsys.readouterr().out.split("\n")
            if page.name in ("tutorial.md", "migrating.md"):  # where a comment on `print` is its output
                if snippet.endswith(PRINTS_GENERATED_TEXT):
                    assert any(printed)
                    continue
                assert re.findall(r"print\(.*\)  # (.*)", snippet) == printed[:-1]
            continue
        if language == "text":  # a diagram, or a command that does not end
            continue
        assert language == "sh"
        for command in snippet.replace("\\\n", "").splitlines():
            program, *arguments = shlex.split(command)
            assert TOO_LONG.match(command) or (program == "ggml-cy" and main(arguments) == 0)


@on_each_page
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        if name in NOT_IN_THE_SDIST and (ROOT / "PKG-INFO").exists():
            continue
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in titles]
