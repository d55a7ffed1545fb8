"""Downloads, from a small stand-in for the Hub on this machine."""

import json
import os
import pickle
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import constants
from mock_hub import SILENCE, cut_off, hub_fixture, reconnect  # noqa: F401
from support import normal
from tiny_models import WIDTH, llama_weights

import ggml_cy as gg
from ggml_cy.cli import main
from ggml_cy.formats.conversion import cache
from ggml_cy.formats.hub.choosing import with_file
from ggml_cy.formats.hub.client import HubModel
from ggml_cy.formats.sources import locate

IDS = [5, 6, 7]


def load(source="some/model", **options):
    return gg.load(source, n_threads=1, progress=False, **options)


def assert_same(model, other):
    np.testing.assert_array_equal(model.logits(IDS), other.logits(IDS))


def write_adapter(folder):
    """Gives the change in the one weight that it adapts."""
    down, up, name = normal(2, WIDTH) / 8, normal(WIDTH, 2) / 8, "base_model.model.model.layers.0.self_attn.q_proj"
    factors = {f"{name}.lora_A.weight": down, f"{name}.lora_B.weight": up}
    safetensors.numpy.save_file(factors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 2, "lora_alpha": 6}))
    return 3 * up @ down


def shard(folder):
    (folder / "model.safetensors").unlink()
    weights = llama_weights()
    places = {name: f"model-{i % 2}.safetensors" for i, name in enumerate(weights)}
    for part in set(places.values()):
        safetensors.numpy.save_file({name: weights[name] for name in weights if places[name] == part}, folder / part)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


@pytest.fixture
def split_file(tiny_gguf, tmp_path):
    parts = {}
    with gg.GGUF(tiny_gguf) as file:
        for i in range(2):
            path = parts[f"Q8/tiny-F32-{i + 1:05}-of-00002.gguf"] = tmp_path / f"part {i}"
            metadata = ({} if i else file.typed_metadata()) | {"split.count": 2, "split.no": i}
            gg.write_gguf(path, dict(list(file.tensors.items())[i::2]), metadata)
    return parts


@pytest.mark.parametrize(("is_mirror", "how"), [(False, "offline"), (True, "offline"), (True, SILENCE), (False, 503)])
def test_a_checkpoint_loads_again_without_the_hub(hub, checkpoint, is_mirror, how, caplog):
    hub.is_mirror = is_mirror
    shard(hub.publish(checkpoint))
    assert_same(load(), load(checkpoint))
    cut_off(hub, how)
    assert_same(load(quantize="f16"), load(checkpoint, quantize="f16"))
    assert not [record for record in caplog.records if record.name == "ggml_cy"]
    shutil.rmtree(constants.HF_HUB_CACHE)
    hub.asked.clear()
    assert_same(load(), load(checkpoint))
    assert not hub.asked


@pytest.mark.parametrize(
    "name",
    [
        "model-1.safetensors",
        "adapter_config.json",
        "adapter_model.safetensors",
        "generation_config.json",
        "chat_template.json",
        "additional_chat_templates/other.jinja",
        "modules.json",
        "tokenizer_config.json",
    ],
)
def test_a_partial_download_is_never_converted(hub, checkpoint, tmp_path, name):
    shard(folder := hub.publish(checkpoint))
    write_adapter(folder)
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/other.jinja").write_text("{{ messages }}")
    hub.faults[name] = (403, {})
    with pytest.raises(gg.FileError, match=f"{name} cannot be downloaded: 403"):
        load()
    cut_off(hub)
    for attempt in (load, lambda: gg.convert("some/model", tmp_path / "out.gguf")):
        with pytest.raises(gg.FileError, match="HF_HUB_OFFLINE"):
            attempt()
    assert not cache.entries()
    reconnect(hub)
    model, expected = load(), load(folder)
    assert_same(model, expected)
    assert model.metadata.keys() == expected.metadata.keys()


def test_a_file_that_is_listed_but_not_served_or_is_deleted_later(hub, checkpoint):
    (hub.publish(checkpoint) / "generation_config.json").write_text("{}")
    hub.faults["generation_config.json"] = (404, {})
    with pytest.raises(gg.FileError, match=r"lists generation_config\.json"):
        load()
    reconnect(hub)
    load()
    os.remove(HubModel("some/model", None).cached("generation_config.json"))
    cut_off(hub)
    with pytest.raises(gg.FileError, match=r"generation_config\.json cannot be downloaded"):
        load(quantize="f16")


def test_what_another_program_downloaded(hub, checkpoint, caplog):
    folder = hub.publish(checkpoint)
    (folder / "generation_config.json").write_text("{}")
    for name in ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"):
        cut_off(hub)
        with pytest.raises(gg.FileError, match="HF_HUB_OFFLINE"):
            load()
        reconnect(hub)
        huggingface_hub.hf_hub_download("some/model", name)
    cut_off(hub)
    doubtful = load()
    assert "cannot be asked whether some/model also has" in caplog.text and "generation_config.json" in caplog.text
    assert_same(doubtful, load(checkpoint))
    reconnect(hub)
    assert load().path != doubtful.path and "generation_config.json" in hub.asked


def test_a_whole_repository_that_the_library_downloaded(hub, checkpoint, caplog):
    hub.publish(checkpoint)
    huggingface_hub.snapshot_download("some/model", revision=hub.branches["main"])
    cut_off(hub)
    assert_same(load(revision=hub.branches["main"]), load(checkpoint))
    assert "cannot be asked" not in caplog.text


def test_a_newer_commit_that_is_only_partly_here_does_not_hide_the_last_whole_one(hub, checkpoint, tiny_gguf):
    for _ in range(2):
        shutil.copy(tiny_gguf, hub.publish(checkpoint) / "tiny-F32.gguf")
        if len(hub.commits) == 1:
            load(), load("some/model:F32")
    huggingface_hub.hf_hub_download("some/model", "config.json")  # which moves "main"
    cut_off(hub)
    for source in ("some/model", "some/model:F32", "some/model:tiny-F32.gguf"):
        assert_same(load(source, quantize="f32" if source == "some/model" else None), load(tiny_gguf))


@pytest.mark.parametrize("how", ["offline", SILENCE, 429])
def test_files_tags_revisions_and_adapters_load_again_without_the_hub(hub, tiny_gguf, split_file, tmp_path, how):
    gg.convert(tiny_gguf, older := tmp_path / "older.gguf", quantize="q4_0")
    hub.publish({"tiny-Q4_0.gguf": older}, "refs/pr/2")
    write_adapter(folder := hub.publish(split_file | {"tiny-BF32.gguf": None, "config.json": None}))
    (folder / "adapter_model.safetensors").rename(tmp_path / "aside")
    with pytest.raises(gg.ArgumentError, match=r"colon: Q8/tiny-F32-00001-of-00002\.gguf, tiny-BF32\.gguf$"):
        load()
    (tmp_path / "aside").rename(folder / "adapter_model.safetensors")
    plain, small, adapted = load(tiny_gguf), load(older), load(tiny_gguf, adapter=folder)
    for _ in range(2):
        assert_same(load("some/model:f32"), plain)
        assert_same(load("some/model:Q8/tiny-F32-00002-of-00002.gguf"), plain)
        assert_same(load("some/model:f32", quantize="q4_0"), small)
        assert_same(load(revision="refs/pr/2"), small)
        assert_same(load("some/model:Q4_0", revision=hub.branches["refs/pr/2"]), small)
        assert_same(load(tiny_gguf, adapter="some/model"), adapted)
        cut_off(hub, how)


def test_a_split_file_that_lacks_a_part(hub, split_file):
    hub.publish(split_file)
    hub.faults[max(split_file)] = (500, {})
    with pytest.raises(gg.FileError, match=r"00002-of-00002\.gguf cannot be downloaded: .*500"):
        load("some/model:F32")
    cut_off(hub)
    with pytest.raises(gg.FileError, match=r"00002-of-00002\.gguf cannot be downloaded: HF_HUB_OFFLINE"):
        load("some/model:F32")


@pytest.mark.parametrize("source", ["some/model", "some/model:Q4_K_M", "some/model:a.gguf", "adapter"])
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ((401, {"X-Error-Code": "GatedRepo"}), "is gated"),
        ((401, {"X-Error-Code": "RepoNotFound"}), "not a file, a folder or a model on the Hub"),
        ((404, {"X-Error-Code": "RevisionNotFound"}), "has no revision"),
        ((401, {"X-Error-Message": "Invalid credentials in Authorization header"}), "Invalid credentials"),
        ((403, {"X-Error-Message": "This token cannot read"}), "This token cannot read"),
        ((429, {"Retry-After": "86400"}), "429"),
        ((503, {}), "503"),
        (SILENCE, "timed out"),
    ],
)
def test_an_error_keeps_its_reason(hub, tiny_gguf, source, fault, reason):
    hub.faults["*"] = fault
    if fault == SILENCE:
        cut_off(hub, SILENCE)
    with pytest.raises(gg.FileError, match=reason):
        load(tiny_gguf, adapter="some/model") if source == "adapter" else load(source)


def test_a_passing_fault_is_tried_again_and_a_lasting_one_is_named(hub, tiny_gguf):
    hub.publish({"tiny-F32.gguf": tiny_gguf})
    hub.faults["listing"] = (429, {})
    with pytest.raises(gg.FileError, match="429"):
        load()
    hub.faults = {name: [(502, {}), (429, {})] for name in ("listing", "tiny-F32.gguf")}
    assert_same(load(), load(tiny_gguf))


def test_what_a_repository_lacks(hub, checkpoint, tiny_gguf):
    hub.publish({"tiny-F32.gguf": tiny_gguf, "mmproj-F16.gguf": None})
    hub.publish({"config.json": checkpoint / "config.json", "pytorch_model.bin": None}, "pickled")
    hub.publish({"adapter_config.json": None}, "lora")
    for source, revision, message in [
        ("some/model:other.gguf", None, r"has no file other\.gguf"),
        ("some/model:F16", None, r"are: tiny-F32\.gguf$"),
        ("some/model", "pickled", "never opened"),
        ("some/model", "lora", "only an adapter"),
    ]:
        with pytest.raises(gg.MissingFileError, match=message):
            load(source, revision=revision)
    hub.is_mirror = True
    for source in ("some/model", "some/model:F32"):
        with pytest.raises(gg.FileError, match=r":FILE\.gguf"):
            load(source)


DRAFTERS = ["mtp-a-Q8_0", "eagle3-a-Q8_0", "dflash-a-Q8_0", "dspark-a-Q8_0", "MTP/a-Q8_0", "mmproj-a-Q8_0"]


@pytest.mark.parametrize(
    ("tag", "expected", "others"),
    [
        ("Q8_0", "a-Q8_0", [*DRAFTERS, "a-DFlash-Q8_0", "a.mmproj-Q8_0"]),
        (None, "a-Q8_0", [*DRAFTERS, "imatrix"]),
        ("Q8_0", "a-MTP-Q8_0", DRAFTERS),
        ("Q8_0", "eagle3-a-Q8_0", ["eagle3-a-F16"]),
        ("Q8_0", "Eagle-7B-Q8_0", DRAFTERS),
        ("Q4_K_M", "a-Q4_K_M", ["a-UD-Q4_K_M"]),
        ("UD-Q4_K_M", "a-UD-Q4_K_M", ["a-Q4_K_M"]),
        ("Q8_0", None, ["a-F16", *DRAFTERS]),
    ],
)
def test_the_file_that_a_tag_picks(hub, tag, expected, others):
    hub.publish({f"{name}.gguf": None for name in filter(None, [expected, *others])})
    if expected:
        assert with_file(HubModel("some/model", None, tag)).file == f"{expected}.gguf"
    else:
        with pytest.raises(gg.MissingFileError, match=r"are: a-F16\.gguf$"):
            with_file(HubModel("some/model", None, tag))


def test_a_repositorys_adapter_is_applied(hub, checkpoint, tmp_path):
    weights, merged = llama_weights(), shutil.copytree(checkpoint, tmp_path / "merged")
    weights["model.layers.0.self_attn.q_proj.weight"] += write_adapter(hub.publish(checkpoint))
    safetensors.numpy.save_file(weights, merged / "model.safetensors")
    exact = {"quantize": "f32", "kv_type": "f32"}
    expected, base = (load(folder, **exact).logits(IDS) for folder in (merged, checkpoint))
    assert np.abs(expected - base).max() > 0.1

    first = load(**exact)
    np.testing.assert_array_equal(first.logits(IDS, adapter=False), base)
    np.testing.assert_array_equal(load(**exact, adapter={}).logits(IDS), base)
    assert str(tmp_path).encode() not in pickle.dumps(first)
    shutil.rmtree(cache.adapter_beside(Path(first.path)))
    mended = load(**exact)
    gg.convert("some/model", tmp_path / "out.gguf", quantize="f32")
    shutil.rmtree(constants.HF_HUB_CACHE)
    cut_off(hub)
    for model in (first, mended, pickle.loads(pickle.dumps(first)), load(tmp_path / "out.gguf", kv_type="f32")):
        np.testing.assert_allclose(model.logits(IDS), expected, atol=1e-4)
    assert main(["cache", "--clear"]) == 0 and not list(cache.cache_folder().rglob("*.safetensors"))


def test_an_earlier_releases_conversion_serves_while_the_hub_does_not(hub, checkpoint, tiny_gguf, caplog):
    hub.publish(checkpoint)
    old = cache.cache_folder() / "some--model-415dabbf94df2b95" / "q8_0.hub.v3.gguf"
    old.parent.mkdir(parents=True)
    shutil.copy(tiny_gguf, old)
    cut_off(hub)
    assert load().path == str(old) and "HF_HUB_OFFLINE" in caplog.text
    reconnect(hub)
    assert load().path != str(old) and not old.exists()


def test_what_a_killed_download_left_is_removed(hub, tiny_gguf):
    hub.publish({"a.gguf": tiny_gguf})
    etag = huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url("some/model", "a.gguf")).etag
    (blobs := Path(constants.HF_HUB_CACHE, "models--some--model", "blobs")).mkdir(parents=True)
    for name in (f"{etag}.1234abcd.incomplete", "another.1234abcd.incomplete"):
        (blobs / name).touch()
    load("some/model:a.gguf")
    assert [path.name for path in blobs.glob("*.incomplete")] == ["another.1234abcd.incomplete"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("hf.co/some/model:Q4_K_M", (None, "Q4_K_M", None)),
        ("https://huggingface.co/some/model/", (None, None, None)),
        ("https://huggingface.co/some/model/tree/main", (None, None, None)),
        ("https://huggingface.co/some/model/blob/v1/Q8/a.gguf", ("Q8/a.gguf", None, "v1")),
        ("https://huggingface.co/some/model/resolve/refs%2Fpr%2F2/a.gguf?download=true", ("a.gguf", None, "refs/pr/2")),
    ],
)
def test_addresses(source, expected):
    assert locate(source) == HubModel("some/model", *expected)


@pytest.mark.parametrize("source", ["x" * 100, "some/a--b", "some/a..b:a.gguf"])
def test_a_name_that_no_repository_can_have(hub, source, tmp_path):
    with pytest.raises(gg.MissingFileError, match="not a file, a folder or a model"):
        gg.convert(source, tmp_path / "a.gguf")


def test_a_revision_that_cannot_be_obeyed(tiny_gguf):
    for source, revision in [(tiny_gguf, "v1"), ("hf.co/some/model/tree/v2", "v1"), ("some/model", "../v1")]:
        with pytest.raises(gg.ArgumentError, match="revision"):
            gg.load(source, revision=revision)
