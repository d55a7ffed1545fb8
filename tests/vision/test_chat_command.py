"""Pictures in `ggml-cy chat`, and the example that asks about photos."""

import json
import shlex
import sys
from pathlib import Path

import pytest
from PIL import Image
from support import EXAMPLES, python
from tiny_vision import picture, question, write_smolvlm

import ggml_cy as gg
from ggml_cy.cli import main
from ggml_cy.cli.attachments import paths_in
from ggml_cy.cli.chat import run_command
from ggml_cy.cli.conversation import Conversation

A, B = picture(20, 30), picture(30, 20, seed=1)
GREEDY = {"max_tokens": 4, "temperature": 0, "logprobs": 0}
FLAGS = ["-t", "1", "-n", "4", "--temperature", "0", "--logprobs", "0", "--json"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_smolvlm(tmp_path_factory.mktemp("command") / "model")


@pytest.fixture(scope="module")
def model(folder):
    return gg.load(folder, n_threads=1)


@pytest.fixture
def photos(tmp_path):
    paths = tmp_path / "Ann's dog #1.png", tmp_path / "b é.bmp"
    for path, pixels in zip(paths, (A, B), strict=True):
        Image.fromarray(pixels).save(path)
    return paths


def is_answer(line, expected):
    return [one["logprob"] for one in json.loads(line)["logprobs"]] == [one.logprob for one in expected.logprobs]


def test_the_option(folder, model, photos):
    images = ["--image", photos[0], "--image", photos[1], "--max-image-tokens", 4]
    done = python("-m", "ggml_cy", "chat", folder, *images, *FLAGS, input="One\nTwo\n", check=True)
    messages = [question(A, B, "One")]
    for line in done.stdout.splitlines():
        expected = model.chat(messages, max_image_tokens=4, **GREEDY)
        assert is_answer(line, expected)
        messages += [expected.message, question("Two")]
    assert len(messages) == 5


def test_the_option_fails_early_and_by_name(tiny_gguf, photos, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    (notes := tmp_path / "notes.txt").write_text("Mine")
    assert main(["chat", str(tmp_path / "absent.gguf"), "--image", str(notes), "-p", "Hi"]) == 1
    assert "notes.txt is not an image" in capsys.readouterr().err
    assert main(["chat", str(tiny_gguf), "--image", str(photos[0]), "-p", "Hi"]) == 1
    assert "takes no pictures" in capsys.readouterr().err


def test_paths_as_terminals_write_them(photos, tmp_path, monkeypatch):
    first, second = photos
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    texts = [str(first), f'"{first}"', first.as_uri(), f"~/{first.name}"]
    if sys.platform != "win32":
        texts += [shlex.quote(str(first)), str(first).replace(" ", "\\ ").replace("'", "\\'")]
    for text in texts:
        assert paths_in(text) == [first]
    assert paths_in(f'"{first}" {second.as_uri()}') == [first, second]
    assert paths_in("my absent photo.jpg") == [Path("my absent photo.jpg")]


def test_a_saved_chat_keeps_its_pictures(model, photos, tmp_path, capsys):
    conversation, saved = Conversation(model, None, GREEDY, as_json=True), tmp_path / "chat.json"
    run_command(conversation, "image", str(photos[1]))
    run_command(conversation, "clear", None)
    run_command(conversation, "image", str(photos[0]))
    with pytest.raises(gg.FileError, match="absent"):
        run_command(conversation, "image", f'"{photos[1]}" absent')
    with pytest.raises(gg.ArgumentError, match="too long"):
        run_command(conversation, "image", f'"{photos[1]}" ' * 30)
    photos[0].unlink()
    conversation.ask("One")
    for _ in range(2):  # the second replaces the first
        run_command(conversation, "save", str(saved))
    first = model.chat([question(A, "One")], **GREEDY)
    assert is_answer(capsys.readouterr().out, first)
    assert json.loads(saved.read_text("utf-8"))[0]["content"][0]["image_url"]["url"].startswith("data:image/png;")

    later = Conversation(model, None, GREEDY, as_json=True)
    run_command(later, "load", str(saved))
    later.ask("Two")
    assert is_answer(
        capsys.readouterr().out, model.chat([question(A, "One"), first.message, question("Two")], **GREEDY)
    )


def test_old_turns_are_dropped_with_their_pictures(folder, photos, capsys):
    conversation = Conversation(gg.load(folder, n_threads=1, context_length=150), None, GREEDY, as_json=True)
    for _ in range(4):
        run_command(conversation, "image", str(photos[0]))
        conversation.ask("And?")
    assert "no longer sees" in capsys.readouterr().err and len(conversation.messages) == 8


def test_the_example(folder, model, photos, tmp_path):
    (tmp_path / "a broken one.jpg").write_bytes(b"")
    (tmp_path / "notes.txt").write_text("Mine")
    done = python("-X", "utf8", EXAMPLES / "ask_photos.py", folder, tmp_path, "What?", check=True)
    for path, pixels in zip(photos, (A, B), strict=True):
        answer = model.chat([question(pixels, "What?")], max_tokens=100, temperature=0).text.strip()
        assert f"{path.name}: {answer}".splitlines()[0] in done.stdout
    assert "a broken one.jpg is not an image" in done.stderr and "notes" not in done.stdout + done.stderr
