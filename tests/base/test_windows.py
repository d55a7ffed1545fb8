"""Windows' own rules for names, open files, consoles and shells."""

import ctypes
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from darknet import write_random_weights
from PIL import Image
from speech import write_random_whisper, write_sound
from support import python, run
from systems import IS_WINDOWS, checked
from tiny_models import write_llama

import ggml_cy as gg
from ggml_cy.cli import main
from ggml_cy.formats.checkpoint import shards_of
from ggml_cy.formats.hub.client import HubModel, _is_safe_name
from ggml_cy.formats.sources import locate
from ggml_cy.graphs.gguf_writer import replacing

pytestmark = pytest.mark.skipif(not IS_WINDOWS, reason="needs Windows")


def write(path, number=1):
    gg.write_gguf(path, metadata={"number": number})


def number_in(path):
    return gg.GGUF(path).metadata["number"]


# ---- Names


@pytest.mark.parametrize("name", ["model:q4.gguf", "why?.gguf", "a|b", "a*", 'a"b', "model.", "model "])
def test_a_name_that_means_something_else_is_refused_before_any_work(name, tmp_path, capsys):
    with pytest.raises(gg.FileError, match="no file named"), replacing(tmp_path / name):
        pytest.fail("it was opened")
    assert main(["convert", "not/downloaded", "-o", str(tmp_path / name)]) == 1
    assert "no file named" in capsys.readouterr().err and not os.listdir(tmp_path)


@pytest.mark.parametrize("name", ["C:a.gguf", "a.gguf:stream", "CON", "nul.gguf", "COM1 .gguf", "a.gguf."])
def test_a_stranger_cannot_name_a_drive_a_stream_or_a_device(name, tmp_path):
    (index := tmp_path / "index.json").write_text(json.dumps({"weight_map": {"w": name}}))
    with pytest.raises(gg.FormatError, match="outside its folder"):
        shards_of(index)
    assert not _is_safe_name(name) and not _is_safe_name(f"Q4/{name}") and _is_safe_name("Q4/console.gguf")


def test_a_colon_after_a_drive_or_after_a_repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("a.gguf")
    assert locate(f"{tmp_path.drive}a.gguf").samefile("a.gguf")
    with pytest.raises(gg.MissingFileError, match="no file or folder"):
        locate(f"{tmp_path.drive}b.gguf")
    assert locate("some/model:Q4_K_M") == HubModel("some/model", None, "Q4_K_M")
    assert locate("gpt2:a.gguf") == HubModel("gpt2", "a.gguf")


def test_a_long_path(checkpoint, model, tmp_path):
    """With this prefix it works whether or not long paths are switched on."""
    (folder := Path(rf"\\?\{tmp_path}", *["long" * 25] * 3)).mkdir(parents=True)
    gg.convert(checkpoint, folder / "a.gguf", quantize="f32")
    np.testing.assert_array_equal(gg.load(folder / "a.gguf").logits([5]), model.logits([5]))


def test_devices_and_named_pipes(tmp_path):
    import _winapi
    import msvcrt

    write(tmp_path / "file"), write("NUL")
    name = rf"\\.\pipe\ggml-cy-test-{os.getpid()}"
    handle = _winapi.CreateNamedPipe(name, _winapi.PIPE_ACCESS_INBOUND, 0, 1, 1 << 16, 1 << 16, 0, 0)
    with open(msvcrt.open_osfhandle(handle, os.O_RDONLY), "rb") as pipe:
        with pytest.raises(gg.FileError, match="cannot map"):
            gg.GGUF(name)
        write(name)  # which works only if nothing has connected to the pipe before
        assert pipe.read() == (tmp_path / "file").read_bytes()


def test_a_backend_is_looked_for_in_a_folder_outside_ascii(tmp_path):
    (folder := tmp_path / "模块 Ж").mkdir()
    (folder / "libggml-cy-opencl.so").write_text("no library")
    script = "import ggml_cy as gg; gg.Backend('opencl')"
    done = python("-X", "utf8", "-c", script, env={"GGML_CY_BACKEND_PATH": f"{tmp_path};{folder}"})
    assert folder.name in done.stderr and "does not load" in done.stderr


# ---- Files that are open or protected


def test_a_file_that_another_program_keeps_open_stays_as_it_was(tmp_path):
    write(path := tmp_path / "a.gguf")
    with path.open("r+b"):
        with pytest.raises(gg.FileError, match="another program may have it open"):
            write(path, 2)
        assert number_in(path) == 1 and os.listdir(tmp_path) == ["a.gguf"]


def test_a_file_that_is_open_for_a_moment_is_waited_for(tmp_path):
    write(path := tmp_path / "a.gguf")
    with replacing(path) as file:
        file.write(b"new")
        threading.Timer(0.2, path.open("rb").close).start()
    assert path.read_bytes() == b"new"


def test_a_file_that_is_marked_read_only_is_refused_before_any_work(tmp_path):
    write(path := tmp_path / "a.gguf")
    path.chmod(0o444)
    with pytest.raises(gg.FileError, match="read-only"), replacing(path):
        pytest.fail("it was opened")
    assert number_in(path) == 1


@pytest.mark.parametrize("others", ["", "(A;;FR;;;WD)"], ids=["private", "everyone reads"])
def test_a_replaced_file_keeps_its_access_list(others, tmp_path):
    advapi32, dacl = ctypes.WinDLL("advapi32", use_last_error=True), 4

    def access_list():
        stored, text = ctypes.create_string_buffer(4096), ctypes.c_wchar_p()
        checked(advapi32.GetFileSecurityW(str(path), dacl, stored, len(stored), ctypes.byref(ctypes.c_ulong())))
        checked(
            advapi32.ConvertSecurityDescriptorToStringSecurityDescriptorW(stored, 1, dacl, ctypes.byref(text), None)
        )
        return text.value[text.value.index("(") :]

    write(path := tmp_path / "a.gguf")
    owners = "".join(entry + ")" for entry in access_list().split(")")[:-1] if not entry.endswith(";WD"))
    wanted = ctypes.c_void_p()
    checked(
        advapi32.ConvertStringSecurityDescriptorToSecurityDescriptorW(
            f"D:P{owners.replace('ID;', ';')}{others}", 1, ctypes.byref(wanted), None
        )
    )
    checked(advapi32.SetFileSecurityW(str(path), dacl, wanted))
    before = access_list()
    write(path, 2)
    assert access_list() == before and (";WD)" in before) == bool(others) and number_in(path) == 2


# ---- Shells and consoles


def test_wildcards_are_expanded(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_random_weights(tmp_path / "yolo.weights"), write_random_whisper(tmp_path / "whisper.bin")
    os.mkdir("day [1]")
    for name in "ba":
        Image.new("RGB", (40, 30)).save(f"day [1]/{name}.png")
        write_sound(tmp_path / f"{name}.mp3", np.zeros(8000, np.float32), "mp3", 16000, "mono")
    assert main(["detect", "yolo.weights", "day [1]/*.png", "--json", "-o", "drawn.1/"]) == 0
    assert [found["image"] for found in json.loads(capsys.readouterr().out)] == [r"day [1]\a.png", r"day [1]\b.png"]
    assert main(["transcribe", "whisper.bin", "?.mp3", "-o", "texts", "--language", "en"]) == 0
    assert sorted(os.listdir("texts") + os.listdir("drawn.1")) == ["a.png", "a.txt", "b.png", "b.txt"]
    assert main(["detect", "yolo.weights", "*.jpg"]) == 1 and "*.jpg" in capsys.readouterr().err


def test_nul_is_no_terminal(tiny_gguf):
    done = run("chat", tiny_gguf, stdin=subprocess.DEVNULL, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def on_a_console(arguments, steps, stdout=None):
    """The exit status and the screen."""
    job = {"command": [sys.executable, "-m", "ggml_cy", *arguments], "steps": steps, "stdout": stdout}
    script = Path(__file__).with_name("windows_console.py")
    helpers = {"PYTHONPATH": str(script.parents[1])}
    done = python(script, input=json.dumps(job, default=str), env=helpers, creationflags=subprocess.CREATE_NO_WINDOW)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("is_redirected", [False, True])
def test_a_chat_on_a_console(is_redirected, tiny_gguf, tmp_path):
    answer, saved, answers = "Ответ é", tmp_path / "chat.json", tmp_path / "answers.txt"
    steps = [
        ("", ">"),
        ("Привет\x1b\rñ\r", "finished by eos >"),
        (f"/save {saved}\r", "Saved 2 messages. >"),
        ("\x04", ""),
    ]
    status, screen = on_a_console(["chat", tiny_gguf, "--regex", answer], steps, answers if is_redirected else None)
    assert status == 0 and "> Привет" in screen and (answer in screen) != is_redirected
    assert [message["content"] for message in json.loads(saved.read_bytes())] == ["Привет\nñ", answer]
    assert not is_redirected or answers.read_bytes() == f"{answer}\n".encode()


def test_ctrl_c_on_a_console_stops_only_the_answer(model, tmp_path):
    (z,) = model.tokenizer.encode("z", add_special=False)
    folder = write_llama(tmp_path / "long", context_length=30_000)
    steps = [("", ">"), ("Hi\r", "zzz"), ("\x03", "Stopped. >"), ("\x04", "")]
    assert on_a_console(["chat", folder, "--logit-bias", f"{z}=1000", "--no-speculate"], steps)[0] == 0


def test_ctrl_c_on_a_console_stops_the_server(tiny_gguf):
    status, screen = on_a_console(["serve", tiny_gguf, "--port", "0"], [("", "Serving"), ("\x03", "")])
    assert status == 130 and "Traceback" not in screen
