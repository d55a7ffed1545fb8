"""Writing a file harms no input, pipe or mode."""

import json
import os
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import constant, python
from systems import IS_WINDOWS, KILLED, make_link, read_while_replaced

import ggml_cy as gg
from ggml_cy.cli import main
from ggml_cy.graphs.gguf_writer import replacing


@pytest.fixture
def folder(checkpoint, tiny_gguf, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(checkpoint, "checkpoint")
    shutil.copy(tiny_gguf, "model.gguf")
    make_link("model.gguf", "link.gguf"), os.link("model.gguf", "hard.gguf")
    (tmp_path / "text.txt").write_text("hello " * 40)
    for number in range(2):
        split = {"split.count": 2, "split.no": number}
        gg.write_gguf(f"part-{number + 1:05}-of-00002.gguf", {f"w{number}": constant([1.0])}, split)
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("source", "output"),
    [
        *[("model.gguf", output) for output in ("model.gguf", "link.gguf", "hard.gguf", "checkpoint/../model.gguf")],
        *[("checkpoint", f"checkpoint/{name}") for name in ("model.safetensors", "config.json", "tokenizer.json")],
        ("checkpoint/model.safetensors", "checkpoint/tokenizer_config.json"),
        ("part-00001-of-00002.gguf", "part-00002-of-00002.gguf"),
    ],
)
def test_an_input_is_never_the_output(folder, source, output):
    if output == "link.gguf" and not os.path.islink(output):
        pytest.skip("needs symbolic links")
    before = contents(folder)
    with pytest.raises(gg.ArgumentError, match="source itself"):
        gg.convert(source, output)
    assert main(["quantize", source, "-o", output]) == 1
    assert contents(folder) == before


def test_nor_is_the_calibration_text_but_an_output_may_lie_beside_its_checkpoint(folder):
    assert main(["quantize", "model.gguf", "-o", "text.txt", "--calibration", "text.txt"]) == 1
    assert (folder / "text.txt").read_text().startswith("hello")
    for quantize in ("f16", "q8_0"):
        gg.convert("checkpoint", "checkpoint/model.gguf", quantize=quantize)
    assert gg.GGUF("checkpoint/model.gguf").tensors["token_embd.weight"].dtype == "q8_0"


WRITERS = [lambda path: gg.write_gguf(path, metadata={"a": 1}), gg.Graph(constant(1.0) + 1).save]


@pytest.mark.skipif(IS_WINDOWS, reason="Windows has no modes; test_windows.py checks its access lists")
@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444])
def test_a_replaced_file_keeps_its_mode(write, mode, tmp_path):
    (path := tmp_path / "out.gguf").touch()
    path.chmod(mode)
    write(path)
    assert stat.S_IMODE(path.stat().st_mode) == mode and path.read_bytes().startswith(b"GGUF")


@pytest.mark.skipif(IS_WINDOWS, reason="Windows has no pipes in folders; test_windows.py checks its named pipes")
@pytest.mark.parametrize("write", WRITERS)
def test_a_pipe_is_written_to(write, tmp_path):
    write(tmp_path / "file")
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(pipe.read_bytes)
        write(pipe)
        assert pipe.is_fifo() and received.result() == (tmp_path / "file").read_bytes()


def test_a_rerun_clears_what_killed_writers_left_but_not_what_a_live_one_writes(tmp_path):
    script = """if True:
        import os, sys
        from ggml_cy.graphs.gguf_writer import replacing
        with replacing(sys.argv[1]), replacing(sys.argv[1]), replacing(sys.argv[1]):
            os.kill(os.getpid(), 9)
    """
    (path := tmp_path / "out").write_text("old")
    if not IS_WINDOWS:  # which does not replace such a file
        path.chmod(0o444)
    with replacing(path) as live:
        assert python("-c", script, path).returncode == KILLED
        assert len(os.listdir(tmp_path)) == 5 and path.read_text() == "old"
        gg.Graph(constant(1.0) + 1).save(path)
        assert len(os.listdir(tmp_path)) == 2
        live.write(b"new")
    assert os.listdir(tmp_path) == ["out"] and path.read_text() == "new"


def test_many_writers_of_one_path(tmp_path):
    def write(number):
        with replacing(tmp_path / "out") as file:
            file.write(bytes([number]) * 10_000)
        data = read_while_replaced(tmp_path / "out")
        return len(set(data)), len(data)

    with ThreadPoolExecutor(20) as pool:
        assert set(pool.map(write, range(200))) == {(1, 10_000)}
    assert os.listdir(tmp_path) == ["out"]


@pytest.mark.skipif(IS_WINDOWS, reason="Windows has no /dev/stdout")
def test_converting_to_the_standard_output(folder):
    gg.convert("model.gguf", "expected.gguf")
    command = [sys.executable, "-m", "ggml_cy", "convert", "model.gguf", "-o", "/dev/stdout"]
    assert subprocess.run(command, capture_output=True, check=True).stdout == (folder / "expected.gguf").read_bytes()


@pytest.mark.parametrize(("arguments", "closed"), [("chat model.gguf", 0), ("generate model.gguf Hi", 1), ("info", 1)])
def test_a_closed_stream_gets_one_line(folder, arguments, closed):
    command = ["sh", "-c", f'"$0" -m ggml_cy {arguments} {closed}>&-', sys.executable]
    if IS_WINDOWS:  # no shell there closes a stream, but pythonw.exe starts Python like this
        script = f"import sys, ggml_cy.cli; sys.std{['in', 'out'][closed]} = None; sys.exit(ggml_cy.cli.main())"
        command = [sys.executable, "-c", script, *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "is closed" in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "value", [10**400, 2**31 - 1, -1, 0, 1e300, float("inf"), float("nan")], ids=lambda v: str(v)[:9]
)
def test_an_absurd_number_in_a_config_works_or_raises(folder, value):
    config = json.loads((path := folder / "checkpoint" / "config.json").read_text())
    numbers = ["rope_theta", "head_dim", "vocab_size", "bos_token_id", "eos_token_id"]
    changes = [{key: value} for key in [*numbers, *(key for key in config if key != "model_type")]]
    scaling = {"factor": 2, "original_max_position_embeddings": 64, "low_freq_factor": 1, "high_freq_factor": 4}
    for kind in ("linear", "yarn", "llama3"):
        changes += [{"rope_scaling": scaling | {"rope_type": kind, key: value}} for key in scaling]
        changes += [{"rope_scaling": scaling | {"rope_type": kind}, key: value} for key in ("rope_theta", "head_dim")]
    n_refused = 0
    for change in changes:
        path.write_text(json.dumps(config | change))
        try:
            gg.load(folder / "checkpoint", quantize="f32", progress=False).logits([5])
        except gg.Error as error:
            n_refused += 1
            assert len(str(error)) < 400
    assert n_refused >= 5
