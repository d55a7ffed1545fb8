"""`prompt_cache`. Each `load` stands for a new process, and a model without the option is the oracle."""

import errno
import os
import pickle
import stat
import sys

import numpy as np
import pytest
from hybrid import LAYOUTS, Hybrid, write_hybrid
from made_up_pictures import Picture, prompt_of
from support import python
from tiny_models import VOCAB

import ggml_cy as gg
from ggml_cy.cli import main
from ggml_cy.generation import store, stored_cache
from ggml_cy.generation.request import NextLogits


def tokens(length, seed=0):
    return np.random.default_rng(seed).integers(VOCAB, size=length).tolist()


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "prompts" / store.SUBFOLDER


@pytest.fixture
def path(request, tiny_gguf, tmp_path):
    return write_hybrid(tmp_path / "hybrid.gguf", LAYOUTS[getattr(request, "param", "full")], tiny_gguf)


@pytest.fixture
def n_cached(path, folder):
    """How much of a prompt a new model finds. Its logits must be those of a fresh run."""

    def run(prompt, limit=1 << 30, **options):
        fresh, request = NextLogits(prompt), NextLogits(prompt)
        gg.load(path, **options)._scheduler.complete([fresh])
        gg.load(path, prompt_cache=folder.parent, prompt_cache_bytes=limit, **options)._scheduler.complete([request])
        np.testing.assert_array_equal(request.result, fresh.result)
        return request.n_cached

    return run


each_layout = pytest.mark.parametrize("path", LAYOUTS, indirect=True)


@each_layout
@pytest.mark.parametrize("kv_type", ["f16", "q8_0"])
def test_a_prompt_is_found_again(n_cached, kv_type):
    for length, expected in (500, 0), (500, 448), (449, 448), (630, 448):
        assert n_cached(tokens(length), kv_type=kv_type) == expected


def test_pages_serve_any_prompt_that_starts_alike(n_cached):
    assert n_cached(tokens(600)) == 0
    for length in 1, 63, 64, 65, 200:
        assert n_cached(tokens(length) + tokens(100, seed=length)) == length // 64 * 64
    assert n_cached(tokens(128)) == 64  # the last token is always computed


@pytest.mark.parametrize("path", ["windowed", "recurrent", "mixed"], indirect=True)
def test_snapshots_at_branches_and_at_intervals(n_cached, monkeypatch):
    assert [n_cached(tokens(330) + tokens(200, seed)) for seed in (1, 2, 3)] == [0, 0, 320]
    monkeypatch.setattr(stored_cache, "SNAPSHOT_PERIOD", 256)
    assert [n_cached(tokens(330, 9) + tokens(200, seed)) for seed in (1, 2)] == [0, 256]


def test_a_reply_is_kept_too(path, folder, n_cached):
    reply = gg.load(path, prompt_cache=folder.parent).generate(tokens(50), max_tokens=100, ignore_eos=True)
    assert n_cached(tokens(50) + reply.tokens) == 128


def test_memory_and_disk_add_up(path, folder, n_cached):
    model = gg.load(path, prompt_cache=folder.parent)
    model.next_logits(tokens(150))
    n_cached(tokens(400))
    model._scheduler.complete([request := NextLogits(tokens(400))])
    assert request.n_cached == 384
    np.testing.assert_array_equal(request.result, gg.load(path).next_logits(tokens(400)))


@each_layout
def test_pictures(n_cached):
    first, twin = (Picture(seed, (10, 15), is_grid=True, is_two_way=True) for seed in (1, 2))
    assert n_cached(prompt_of(tokens(300), first, tokens(70))) == 0
    first.n_begun = 0
    assert n_cached(prompt_of(tokens(300), first, tokens(70))) == 512
    assert first.n_begun == 1  # for the fresh run alone
    assert n_cached(prompt_of(tokens(300), twin, tokens(70))) <= 256
    # The last end of a page is within the picture, whose tokens are computed together.
    assert [n_cached(prompt_of(tokens(280, 6), first, [7])) for _ in range(2)] == [0, 256]


def test_another_model_finds_nothing(path, tiny_gguf, n_cached, monkeypatch):
    prompt = tokens(200)
    assert [n_cached(prompt), n_cached(prompt, n_threads=1, weights="mapped", parallel=1)] == [0, 192]
    assert n_cached(prompt, kv_type="f32") == n_cached(prompt, context_length=300) == 0
    with monkeypatch.context() as patch:
        forward = Hybrid.__call__
        patch.setattr(Hybrid, "__call__", lambda *arguments: 2 * forward(*arguments))
        assert n_cached(prompt) == 0
    write_hybrid(path, LAYOUTS["full"], tiny_gguf)
    assert n_cached(prompt) == 0


@pytest.mark.skipif(gg.cpu_isa() == "generic", reason="needs two kernel levels")
def test_other_processes_and_kernel_levels(tiny_gguf, folder):
    script = "import sys, ggml_cy as gg; model = gg.load(sys.argv[1], prompt_cache=sys.argv[2])\n"
    script += "print(model.generate([5] * 100, max_tokens=1).n_cached_tokens)"
    envs = {}, {"GGML_CY_ISA": "generic"}, {}
    found = [int(python("-c", script, tiny_gguf, folder.parent, env=env, check=True).stdout) for env in envs]
    assert found == [0, 0, 64]


def test_each_adapter_has_its_own(tiny_gguf, folder, tmp_path):
    with gg.GGUF(tiny_gguf) as file:
        n_outputs, n_inputs = file.tensors["blk.0.attn_v.weight"].shape
    metadata = {"general.architecture": "llama", "general.type": "adapter", "adapter.type": "lora"}
    for name, value in ("a", 0.1), ("b", 0.2):
        factors = {"lora_a": np.full((2, n_inputs), value, "f4"), "lora_b": np.full((n_outputs, 2), value, "f4")}
        tensors = {f"blk.0.attn_v.weight.{part}": values for part, values in factors.items()}
        gg.write_gguf(tmp_path / f"{name}.gguf", tensors, metadata | {"adapter.lora.alpha": 2.0})

    def found(file, is_used):
        model = gg.load(tiny_gguf, prompt_cache=folder.parent, adapter={"one": tmp_path / f"{file}.gguf"})
        return model.generate([5] * 100, max_tokens=1, adapter=is_used and "one").n_cached_tokens

    assert [found("a", True), found("b", True), found("a", False)] == [0, 0, 0]
    assert [found("a", True), found("b", True), found("b", False)] == [64, 64, 64]


@each_layout
@pytest.mark.parametrize("damage", ["flipped", "cut", "longer", "empty", "another's", "missing"])
def test_any_damaged_file_is_computed_again(damage, folder, n_cached):
    prompt = tokens(270)
    n_cached(prompt)
    files = sorted(folder.iterdir())
    for file, other in zip(files[::2], files[1::2], strict=False):
        data = bytearray(file.read_bytes())
        if damage == "flipped":
            data[len(data) // 2] ^= 1
        changed = {"cut": data[:-1], "longer": data + b"x", "empty": b"", "another's": other.read_bytes()}
        file.write_bytes(changed.get(damage, data))
        if damage == "missing":
            file.unlink()
        assert n_cached(prompt) < 256
    assert n_cached(prompt) == 256


def test_the_limit_drops_the_ends_of_old_prompts(folder, n_cached):
    n_cached(tokens(400))
    page_bytes = next(folder.iterdir()).stat().st_size
    (folder / "notes.txt").write_text("not ours")
    for seed in 1, 2:
        n_cached(tokens(150, seed), limit=9 * page_bytes)
    assert sum(file.stat().st_size for file in folder.iterdir()) <= 9 * page_bytes + len("not ours")
    assert [n_cached(tokens(150, seed)) for seed in (1, 2)] == [128, 128]
    assert 192 <= n_cached(tokens(400)) < 384
    n_cached(tokens(400), limit=1)
    assert [file.name for file in folder.iterdir()] == ["notes.txt"]


@pytest.mark.skipif(sys.platform == "win32", reason="there are no modes or user ids")
def test_only_the_owner_can_read(path, folder, n_cached, monkeypatch):
    folder.mkdir(parents=True)
    for one in folder, folder.parent:
        one.chmod(0o777)
    n_cached(tokens(100))
    modes = [stat.S_IMODE(one.stat().st_mode) for one in (folder.parent, folder, *folder.iterdir())]
    assert modes == [0o777, 0o700, 0o600]
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    with pytest.raises(gg.FileError, match="another user"):
        gg.load(path, prompt_cache=folder.parent)


def test_a_full_disk_fails_no_request(path, folder, n_cached, monkeypatch, caplog):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    model = gg.load(path, prompt_cache=folder.parent)
    with monkeypatch.context() as patch:
        patch.setattr(store, "_checksum", full)
        results = [model.next_logits(tokens(200, seed)) for seed in range(2)]
    np.testing.assert_array_equal(results[1], gg.load(path).next_logits(tokens(200, 1)))
    assert caplog.text.count("No space left") == 1 and not list(folder.iterdir())

    folder.rmdir()  # as a user does to forget the prompts
    model.next_logits(tokens(250))
    assert n_cached(tokens(250)) == 192


def test_what_is_refused(path, tmp_path, embedder_folder):
    with pytest.raises(gg.FileError, match="cannot use"):
        gg.load(path, prompt_cache=path)
    with pytest.raises(gg.ArgumentError, match="prompt_cache"):
        gg.load(path, prompt_cache="")
    with pytest.raises(gg.ArgumentError, match="prompt_cache is for language models"):
        gg.load(embedder_folder, prompt_cache=tmp_path)


def test_a_pickle_and_a_command_share_the_folder(tiny_gguf, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, text = pickle.dumps(gg.load(tiny_gguf, prompt_cache="prompts")), "z " * 40
    assert main(["generate", str(tiny_gguf), text, "-n", "1", "--prompt-cache", "prompts"]) == 0
    monkeypatch.chdir(folder)
    assert pickle.loads(data).generate(text, max_tokens=1).n_cached_tokens == 64
