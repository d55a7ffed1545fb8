"""The cache of converted models, and its command."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import python
from systems import KILLED

import ggml_cy as gg
from ggml_cy.cli import main
from ggml_cy.formats.conversion import cache, writing
from ggml_cy.models import cached, converting


@pytest.fixture
def source(checkpoint, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("GGML_CY_CACHE", "~/cache")
    return shutil.copytree(checkpoint, tmp_path / "my model")


def change_a_weight(folder):
    """In place, and with the old size and mtime."""
    path = folder / "model.safetensors"
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(np.float32(9).tobytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("kept", [0, 0.001, 0.5])
def test_a_truncated_entry_is_made_again(source, kept):
    path = Path(gg.load(source).path)
    whole = path.read_bytes()
    assert path.is_relative_to(source.parent / "cache")
    os.truncate(path, int(len(whole) * kept))
    assert Path(gg.load(source).path).read_bytes() == whole


def test_a_change_with_the_same_size_and_mtime_is_noticed(source):
    before = gg.load(source).logits([5])
    change_a_weight(source)
    assert not np.array_equal(gg.load(source).logits([5]), before) and len(cache.entries()) == 1


@pytest.mark.parametrize("name", ["chat_template.json", "additional_chat_templates/tool_use.jinja"])
def test_a_new_template_is_noticed(source, name):
    before = gg.load(source).path
    (source / name).parent.mkdir(exist_ok=True)
    (source / name).write_text('{"chat_template": "Hi"}')
    assert gg.load(source).path != before


def test_a_change_during_conversion_is_an_error(source, monkeypatch):
    encode = writing._encoded
    monkeypatch.setattr(writing, "_encoded", lambda *given: change_a_weight(source) or encode(*given))
    with pytest.raises(gg.FileError, match="changed while it was being converted"):
        gg.load(source)
    assert not cache.entries()


def test_concurrent_loads_convert_once(source, monkeypatch):
    calls = []
    monkeypatch.setattr(cached, "write_conversion", lambda *given: calls.append(converting.write_conversion(*given)))
    with ThreadPoolExecutor(4) as pool:
        assert len({model.path for model in pool.map(gg.load, [source] * 4)}) == len(calls) == 1


def test_what_a_killed_run_left_is_removed_but_not_what_a_live_one_writes(source, checkpoint):
    script = """if True:
        import os, sys, ggml_cy as gg
        gg.formats.conversion.writing._encoded = lambda *_: os.kill(os.getpid(), 9)
        gg.load(sys.argv[1])
    """
    assert python("-c", script, source).returncode == KILLED
    (leftover,) = cache.cache_folder().glob("*/.*.partial")
    with cache._locked(leftover.parent):
        leftover.touch()
        gg.load(checkpoint, quantize="f16")
        assert leftover.exists()
    gg.load(checkpoint)
    assert not leftover.exists()


def test_a_run_that_was_killed_before_it_removed_the_outdated_file(source):
    path = Path(gg.load(source).path)
    shutil.copy(path, path.with_name(f"q8_0.{'0' * 16}.v3.gguf"))
    assert gg.load(source).path == str(path) and len(cache.entries()) == 1


def test_the_command(source, checkpoint, capsys, monkeypatch):
    def listed(*flags):
        capsys.readouterr()
        assert main(["cache", "--json", *flags]) == 0
        return {(row["model"], row["type"]): row["bytes"] for row in json.loads(capsys.readouterr().out)}

    assert listed() == {}
    paths = [gg.load(source).path, gg.load(source, quantize="q4_0").path, gg.load(checkpoint).path]
    old = cache.cache_folder() / f"owner--name-{'0' * 16}" / "q8_0.hub.v1.gguf"  # as release 0.1 left it
    stranger = cache.cache_folder() / "notes" / old.name
    for path in (old, stranger):
        path.parent.mkdir()
        paths.append(shutil.copy(paths[0], path))
    names = [(str(source), "q8_0"), (str(source), "q4_0"), (str(checkpoint), "q8_0"), ("owner/name", "q8_0")]
    assert listed() == dict(zip(names, map(os.path.getsize, paths), strict=False))
    assert main(["cache"]) == 0 and f"1.0 MB  q8_0    {source}\n" in (shown := capsys.readouterr()).out
    assert "own copy" in shown.err

    monkeypatch.chdir(source.parent)
    assert main(["cache", "--remove", "my model", "absent"]) == 1 and len(listed()) == 4
    assert list(listed("--remove", "my model", "--type", "Q4_0")) == names[1:2] and len(listed()) == 3
    assert len(listed("--clear")) == 3 and listed() == {} and stranger.exists()


def test_a_conversion_of_version_1_serves_until_it_can_be_made_again(source, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(cache, "CONVERTER_VERSION", 1)
        old = gg.load(source).path

    def out_of_reach(*_):
        raise gg.FileError("the Hub does not answer")

    with monkeypatch.context() as patch:
        patch.setattr(cached, "fetch_known", out_of_reach)
        assert gg.load(source).path == old and "the Hub does not answer" in caplog.text
    new = gg.load(source).path
    assert new != old and [str(entry.path) for entry in cache.entries()] == [new]
