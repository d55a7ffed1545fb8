"""A model finds its own encoder of pictures, and never another's."""

import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from mock_hub import cut_off, hub_fixture, reconnect  # noqa: F401
from seeing import write_seeing

import ggml_cy as gg
from ggml_cy.cli import main
from ggml_cy.formats import mmproj_names
from ggml_cy.formats.conversion import cache, writing
from ggml_cy.formats.hub.client import HubModel

PICTURE = np.arange(20 * 30 * 3, dtype=np.uint8).reshape(20, 30, 3)
QUESTION = [{"role": "user", "content": [{"type": "image", "image": PICTURE}, {"type": "text", "text": "What?"}]}]


def load(source, **options):
    return gg.load(source, n_threads=1, progress=False, **options)


def sight(model):
    """A number that depends on the encoder."""
    return model.score(QUESTION, ["a"])[0]


def assert_blind(model, why):
    assert not model.takes_pictures and model.generate("Hello", max_tokens=1, ignore_eos=True).tokens
    with pytest.raises(gg.UnsupportedError, match=why):
        sight(model)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GGML_CY_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Two models that differ only in their encoders: the checkpoints own and other, and their GGUF files."""
    folder = tmp_path_factory.mktemp("seeing")
    for seed, name in enumerate(["own", "other"]):
        gg.convert(write_seeing(folder / name, seed), folder / f"{name}.gguf", quantize="q8_0", progress=False)
    return folder


@pytest.fixture(scope="module")
def expected(made):
    own, other = (sight(load(made / "own.gguf", mmproj=made / f"mmproj-{name}.gguf")) for name in ("own", "other"))
    assert own != other
    return own


def rewrite(source, target, changes):
    """A key whose value is None is removed."""
    with gg.GGUF(source) as file:
        metadata = {key: value for key, value in (file.typed_metadata() | changes).items() if value is not None}
        target.parent.mkdir(parents=True, exist_ok=True)
        gg.write_gguf(target, file.tensors, metadata)
    return target


def lay_out(made, folder, files):
    """As other programs write them. Each file is "own" or "other", and after a colon comes its general.name."""
    for name, content in files.items():
        which, _, called = content.partition(":")
        source = made / f"{'mmproj-' if 'mmproj' in name else ''}{which}.gguf"
        rewrite(source, folder / name, {"general.name": called or None, "ggml-cy.text_model": None})
    return {name: folder / name for name in files}


# ---- Checkpoints


def test_a_checkpoint_is_converted_with_its_encoder(made, expected, capsys):
    model = load(made / "own")
    mmproj = mmproj_names.mmproj_beside(Path(model.path))
    assert model.takes_pictures and sight(model) == sight(pickle.loads(pickle.dumps(model))) == expected
    assert_blind(load(made / "own", mmproj=False), "mmproj=False")
    assert sight(load(made / "other", mmproj=made / "mmproj-own.gguf")) == expected

    capsys.readouterr()
    assert main(["cache", "--json", "--remove", str(made / "other")]) == 0
    assert json.loads(capsys.readouterr().out)[0]["bytes"] > os.path.getsize(model.path) + mmproj.stat().st_size - 200
    assert list(cache.cache_folder().rglob("mmproj*")) == [mmproj]


@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 5000)])
def test_a_lost_mmproj_is_made_again(made, expected, damage):
    with load(made / "own") as model:
        path = Path(model.path)
    damage(mmproj_names.mmproj_beside(path))
    assert sight(load(made / "own")) == expected


def test_a_conversion_of_an_earlier_release_gains_its_encoder(hub, made, expected, caplog):
    hub.publish(made / "own")
    with load("some/model") as model:
        path = Path(model.path)
    # As release 92cdce6 left it, which neither downloaded the processor's settings nor kept notes.
    rewrite(path, path.with_name("q8_0.hub.v3.gguf"), {"ggml-cy.origin": None})
    cache.remove(path)
    os.remove(HubModel("some/model", None).cached("preprocessor_config.json"))
    shutil.rmtree(cache.cache_folder() / "downloads")

    cut_off(hub)
    with load("some/model") as model:
        assert_blind(model, "its mmproj is missing")
    assert "using an earlier conversion" in caplog.text
    reconnect(hub)
    assert sight(load("some/model")) == expected
    assert [entry.path for entry in cache.entries()] == [path]
    hub.asked.clear()
    assert load("some/model").takes_pictures and not hub.asked


def test_a_checkpoint_whose_encoder_cannot_be_used_serves_for_text(made, checkpoint, tmp_path, caplog):
    folder = shutil.copytree(made / "own", tmp_path / "odd")
    (folder / "preprocessor_config.json").write_text('{"do_center_crop": true}')
    gg.convert(folder, tmp_path / "odd.gguf", progress=False)
    assert "only its text model is used" in caplog.text and not list(tmp_path.glob("mmproj*"))
    for source in (folder, folder, tmp_path / "odd.gguf"):
        assert_blind(load(source), "do_center_crop")
    assert_blind(load(checkpoint), "its checkpoint has no encoder")


def test_an_encoder_with_unfit_weights_is_left_out_by_load_and_refused_by_convert(made, tmp_path):
    path = shutil.copytree(made / "own", tmp_path / "nan") / "model.safetensors"
    weights = safetensors.numpy.load_file(path)
    safetensors.numpy.save_file(weights | {"model.vision_model.post_layernorm.bias": np.full(32, np.nan, "f4")}, path)
    assert_blind(load(path.parent), r"v\.post_ln\.bias.*NaN")
    with pytest.raises(gg.FormatError, match="NaN"):
        gg.convert(path.parent, tmp_path / "out.gguf", progress=False)


@pytest.mark.parametrize("adapts_encoder", [False, True])
def test_an_adapter_that_changes_the_encoder_is_not_half_applied_to_pictures(made, tmp_path, adapts_encoder):
    folder = shutil.copytree(made / "own", tmp_path / "tuned")
    widths = {"model.layers.0.self_attn.q_proj": 256}
    if adapts_encoder:
        widths["model.vision_model.encoder.layers.0.self_attn.q_proj"] = 32
    factors = {}
    for name, width in widths.items():
        factors[f"base_model.model.{name}.lora_A.weight"] = np.full((1, width), 0.1, "f4")
        factors[f"base_model.model.{name}.lora_B.weight"] = np.full((width, 1), 0.1, "f4")
    safetensors.numpy.save_file(factors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    gg.convert(folder, tmp_path / "merged.gguf", progress=False)
    for model in (load(folder), load(made / "own.gguf", adapter=folder), load(tmp_path / "merged.gguf")):
        if adapts_encoder:
            assert_blind(model, "changes its encoder too")
        else:
            assert np.isfinite(sight(model))


# ---- Folders


@pytest.mark.parametrize(
    "files",
    [
        {"Eye-4B-Q8_0.gguf": "own", "mmproj-F16.gguf": "own"},
        {"Eye-4B-UD-Q4_K_XL.gguf": "own:Eye", "mmproj-BF16.gguf": "other:Eye", "mmproj-F16.gguf": "own:Eye"},
        {"Eye-4B.i1-IQ4_XS.gguf": "own", "Eye-4B.mmproj-Q8_0.gguf": "own", "Eye-4B-Tuned.mmproj-f16.gguf": "other"},
        {"eye-4b-it-q4_0.gguf": "own", "mmproj-model-f16-4B.gguf": "own", "eye-4b-it-q8_0.gguf": "own"},
        {"renamed.gguf": "own:Eye 4B", "mmproj-Eye-f16.gguf": "own:owner/eye-4b", "mmproj-F16.gguf": "other:Tuned"},
        {"Q4_K_M/Eye-Q4_K_M.gguf": "own", "mmproj-F16.gguf": "own"},
        {"[1] глаз.gguf": "own", "mmproj-[1] глаз.gguf": "own", "mmproj-[1] ухо.gguf": "other"},
    ],
)
def test_the_mmproj_in_a_folder(made, expected, tmp_path, files):
    path, *_ = lay_out(made, tmp_path / "models", files).values()
    (tmp_path / "models" / "._mmproj-F16.gguf").write_bytes(b"what macOS leaves")
    assert sight(load(path)) == expected


@pytest.mark.parametrize(
    ("files", "why"),
    [
        ({"Eye.gguf": "own"}, "its mmproj is missing"),
        ({"eye/Eye.gguf": "own", "mmproj-F16.gguf": "other"}, "its mmproj is missing"),
        ({"Eye.gguf": "own", "mmproj-Eye-Tuned-f16.gguf": "other"}, "named after another model"),
        ({"Eye.gguf": "own:Eye", "mmproj-F16.gguf": "other:Tuned"}, "is for 'Tuned', and this model is 'Eye'"),
        ({"Eye.gguf": "own", "Tuned.gguf": "other", "mmproj-F16.gguf": "other"}, r"this model or for Tuned\.gguf"),
        ({"Eye.gguf": "own", "mmproj-F16.gguf": "own:A", "mmproj-F32.gguf": "other:B"}, r"any of mmproj-F16\.gguf, m"),
    ],
)
def test_an_mmproj_in_doubt_is_not_used(made, tmp_path, files, why):
    path, *_ = lay_out(made, tmp_path / "models", files).values()
    assert_blind(load(path), why)


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"clip.vision.projection_dim": 64}, "rows of 64 numbers, and this model takes 256"),
        ({"clip.projector_type": "gemma3"}, "its projector is gemma3, and this model is llama"),
        ({"clip.projector_type": "future"}, "projector of the type 'future'"),
        ({"clip.vision.block_count": 2}, r"no tensor v\.blk\.1"),
        ({"general.architecture": "llama"}, "not an mmproj file"),
    ],
)
def test_an_mmproj_that_does_not_fit_raises_only_if_it_was_named(made, tmp_path, changes, why):
    path = shutil.copy(made / "own.gguf", tmp_path)
    mmproj = rewrite(made / "mmproj-own.gguf", tmp_path / "mmproj-own.gguf", changes)
    assert_blind(load(path), why)
    with pytest.raises(gg.Error, match=why):
        load(path, mmproj=mmproj)


def test_mistakes_in_naming_an_mmproj(made, tiny_gguf, embedder_folder):
    mmproj = made / "mmproj-own.gguf"
    for source, named, why in [
        (tiny_gguf, mmproj, "vocabulary has no <image>"),
        (tiny_gguf, made, "must name one file"),
        (tiny_gguf, "absent.gguf", "no file or folder"),
        (tiny_gguf, True, "mmproj must be a path"),
        (embedder_folder, mmproj, "mmproj is for language models"),
        (mmproj, None, "with this as mmproj="),
    ]:
        with pytest.raises(gg.Error, match=why):
            load(source, mmproj=named)


def test_a_named_mmproj_in_a_constructor_a_pickle_and_a_command(made, expected, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(made)
    with gg.GGUF("other.gguf") as file:
        models = [gg.LanguageModel(file, mmproj="mmproj-own.gguf"), load("other.gguf", mmproj="mmproj-own.gguf")]
    assert main(["generate", "other.gguf", "Hi", "--mmproj", "own.gguf"]) == 1
    assert "own.gguf is not an mmproj file" in capsys.readouterr().err
    monkeypatch.chdir(tmp_path)
    assert [sight(model) for model in pickle.loads(pickle.dumps(models))] == [expected] * 2


def test_an_mmproj_that_changes_before_the_first_picture(made, expected, tmp_path):
    path, mmproj = (Path(shutil.copy(made / name, tmp_path)) for name in ("own.gguf", "mmproj-own.gguf"))
    model = load(path)
    rewrite(made / "mmproj-other.gguf", mmproj, {})
    assert sight(model) == expected
    if os.name != "nt":  # where a mapped file can neither be removed nor shortened
        model = load(path, mmproj=shutil.copy(made / "mmproj-own.gguf", mmproj))
        mmproj.unlink()
        assert sight(model) == expected
        model = load(path, mmproj=shutil.copy(made / "mmproj-own.gguf", mmproj))
        os.truncate(mmproj, 0)
        with pytest.raises(gg.FileError, match="has changed since the model was loaded"):
            sight(model)


# ---- Converting


def test_a_quantized_file_keeps_its_encoder(made, tmp_path, capsys):
    files = lay_out(made, tmp_path / "models", {"Eye-Q8_0.gguf": "own", "mmproj-F16.gguf": "own"})
    expected = sight(load(files["Eye-Q8_0.gguf"], quantize="q4_0"))
    for output in (tmp_path / "models" / "Eye-Q4_0.gguf", tmp_path / "small.gguf"):
        assert main(["quantize", str(files["Eye-Q8_0.gguf"]), "-o", str(output), "--type", "q4_0"]) == 0
        assert sight(load(output)) == expected
    assert sorted(path.name for path in tmp_path.rglob("mmproj*")) == ["mmproj-F16.gguf", "mmproj-small.gguf"]
    assert capsys.readouterr().err.count("the encoder of pictures") == 1


def test_a_failed_conversion_leaves_both_old_files(made, expected, tmp_path, monkeypatch):
    output = tmp_path / "out" / "out.gguf"
    output.parent.mkdir()
    gg.convert(made / "own", output, quantize="q8_0", progress=False)

    def fail_in_the_text_model(weight, dtype, *others, encode=writing._encoded):
        if dtype == "q8_0":
            raise gg.FormatError("a fault")
        return encode(weight, dtype, *others)

    monkeypatch.setattr(writing, "_encoded", fail_in_the_text_model)
    with pytest.raises(gg.FormatError, match="a fault"):
        gg.convert(made / "other", output, quantize="q8_0", progress=False)
    assert sight(load(output)) == expected and len(list(output.parent.iterdir())) == 2


def test_an_mmproj_that_is_left_from_the_outputs_last_model_is_not_used(made, tmp_path):
    gg.convert(made / "other", tmp_path / "out.gguf", progress=False)
    shutil.copy(made / "own.gguf", tmp_path / "out.gguf")
    assert_blind(load(tmp_path / "out.gguf"), "is for 'other', and this model is 'own'")


# ---- The Hub


@pytest.mark.parametrize(
    "files",
    [
        {"Eye-Q8_0.gguf": "own:Eye", "mmproj-F32.gguf": "other", "mmproj-F16.gguf": "own:vit-large"},
        {"Q8_0/Eye-Q8_0.gguf": "own", "mmproj-Sight-f16.gguf": "own", "old/mmproj-F16.gguf": "other"},
        {"Eye-Q8_0.gguf": "own", "Big-F16.gguf": "other", "mmproj-Big-f16.gguf": "other", "mmproj-Eye-f32.gguf": "own"},
    ],
)
def test_the_mmproj_in_a_repository(hub, made, expected, tmp_path, files):
    hub.publish(lay_out(made, tmp_path / "models", files))
    assert sight(load("some/model:Q8_0")) == expected
    assert len({name for name in hub.asked if "mmproj" in name}) == 1
    hub.asked.clear()
    assert sight(load(f"some/model:{next(iter(files))}")) == expected and not hub.asked
    cut_off(hub)
    assert sight(load("some/model:Q8_0")) == expected
    assert all(load("some/model:Q8_0", quantize="q4_0").takes_pictures for _ in range(2))


def test_a_repository_that_gives_no_mmproj(hub, made, expected, tiny_gguf, tmp_path):
    files = {"Eye-Q8_0.gguf": "own", "Big-F16.gguf": "other", "mmproj-Big-f16.gguf": "other", "x/mmproj.gguf": "own"}
    hub.publish(lay_out(made, tmp_path / "models", files) | {"text.gguf": tiny_gguf})
    assert not load("some/model:text.gguf").takes_pictures and "listing" not in hub.asked
    hub.is_mirror = True
    assert_blind(load("some/model:Eye-Q8_0.gguf"), "the list of its files cannot be downloaded")
    hub.is_mirror = False
    assert_blind(load("some/model:Q8_0"), r"not clear whether its mmproj is one of mmproj-Big-f16\.gguf")
    assert sight(load("some/model:Q8_0", mmproj="some/model:x/mmproj.gguf")) == expected


def test_an_mmproj_that_could_not_be_downloaded_comes_later_from_the_same_commit(hub, made, expected, tmp_path):
    hub.publish(lay_out(made, tmp_path / "old", {"Eye.gguf": "own", "mmproj-F16.gguf": "own"}))
    assert not load("some/model:Eye.gguf", mmproj=False).takes_pictures and "mmproj-F16.gguf" not in hub.asked
    hub.faults["mmproj-F16.gguf"] = (503, {})
    assert_blind(load("some/model:Eye.gguf"), r"mmproj-F16\.gguf cannot be downloaded")
    reconnect(hub)
    hub.publish(lay_out(made, tmp_path / "new", {"Eye.gguf": "other", "mmproj-F16.gguf": "other"}))
    assert sight(load("some/model:Eye.gguf")) == expected
