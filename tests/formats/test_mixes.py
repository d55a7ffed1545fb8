"""The mixes of few bits, which are llama.cpp's."""

import ctypes
import re

import numpy as np
import pytest
from oracles import llama_cpp_logits, need
from support import nmse
from tiny_models import llama_logits

import ggml_cy as gg
from ggml_cy.formats.conversion.mixes import MIXES

IDS = list(range(3, 60))
# With llama.cpp's numbers for them.
CALIBRATED = {"iq1_s": 24, "iq1_m": 31, "iq2_xxs": 19, "iq2_xs": 20, "iq2_s": 28, "iq2_m": 29}
CALIBRATED |= {"iq3_xxs": 23, "iq3_xs": 22}
FILE_TYPES = CALIBRATED | {"iq3_s": 26, "iq3_m": 27, "q1_0": 40, "q2_0": 41}
SHAPES = [
    {},
    {"n_layers": 7, "heads_per_key": 2, "is_tied": True},
    {"n_layers": 28, "heads_per_key": 4},
    {"n_layers": 80, "heads_per_key": 8},
    {"n_experts": 2},
    {"n_experts": 4},
    {"n_experts": 8, "n_layers": 19, "heads_per_key": 4},
    {"n_experts": 16},
    {"attention": ("qkv", "output"), "heads_per_key": 4},
    {"attention": ("q_a", "q_b", "kv_a_mqa", "kv_b", "output")},
]


def types_in(path):
    return {name: tensor.dtype for name, tensor in gg.GGUF(path).tensors.items()}


def write_outline(
    path, n_layers=9, heads_per_key=1, n_experts=0, is_tied=False, attention=("q", "k", "v", "output"), width=256
):
    """A model's names and settings, with two rows for each matrix. Returns an importance for it."""
    settings = {"block_count": n_layers, "context_length": 64, "embedding_length": width, "feed_forward_length": width}
    settings |= {"attention.head_count": 8, "attention.head_count_kv": 8 // heads_per_key, "vocab_size": 2}
    settings |= {"attention.layer_norm_rms_epsilon": 1e-5}
    settings |= {"expert_count": n_experts, "expert_used_count": 2} if n_experts else {}
    shapes = dict.fromkeys(["token_embd"] if is_tied else ["token_embd", "output"], (2, width))
    for layer in range(n_layers):
        shapes |= {f"blk.{layer}.attn_{kind}": (2, width) for kind in attention}
        for kind in ("gate", "up", "down"):
            if n_experts:
                shapes[f"blk.{layer}.ffn_{kind}_exps"] = (n_experts, 2, width)
            else:
                shapes[f"blk.{layer}.ffn_{kind}"] = (2, width)
    tensors = {f"{name}.weight": np.ones(shape, np.float32) for name, shape in shapes.items()}
    metadata = {"general.architecture": "llama"} | {f"llama.{key}": value for key, value in settings.items()}
    gg.write_gguf(path, tensors, metadata)
    return {name: np.ones(width) for name in tensors if name.startswith("blk.")}


class Importance(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("values", ctypes.c_void_p), ("size", ctypes.c_size_t))


def dry_run(path, mix, is_calibrated=True):
    """The log of llama.cpp's quantizer, which tells the types that it would choose."""
    llama_cpp, log, one = need("llama_cpp"), [], np.ones(1, np.float32)
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype, options.dry_run, options.nthread = FILE_TYPES[mix], True, 1
    matrix = (Importance * 2)(Importance(b"any", one.ctypes.data, 1))
    if is_calibrated:
        options.imatrix = ctypes.cast(matrix, dict(options._fields_)["imatrix"])
    callback = llama_cpp.llama_log_callback(lambda level, text, data: log.append(text.decode()))
    llama_cpp.llama_log_set(callback, None)
    try:
        assert llama_cpp.llama_model_quantize(bytes(path), bytes(path.with_name("unused")), ctypes.byref(options)) == 0
    finally:
        llama_cpp.llama_log_set(llama_cpp._logger.llama_log_callback, None)
    return "".join(log)


def their_types(path, mix):
    return {name: dtype.lower() for name, dtype in re.findall(r"\] (\S+\.weight) .*\((\w+)\)", dry_run(path, mix))}


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_each_tensor_gets_the_type_that_llama_cpp_gives_it(shape, tmp_path):
    source, output = tmp_path / "a.gguf", tmp_path / "b.gguf"
    importance = write_outline(source, **shape)
    for mix, file_type in FILE_TYPES.items():
        gg.convert(source, output, quantize=mix, importance=importance, n_threads=1, progress=False)
        assert types_in(output) == their_types(source, mix), mix
        assert gg.GGUF(output).metadata["general.file_type"] == file_type


@pytest.mark.parametrize("width", [320, 288, 264])
def test_rows_that_fit_no_block_take_as_many_bits_as_in_llama_cpp(width, tmp_path):
    source, output = tmp_path / "a.gguf", tmp_path / "b.gguf"
    importance = write_outline(source, width=width)
    for mix in FILE_TYPES.keys() - {"q1_0"}:  # for which it fails
        gg.convert(source, output, quantize=mix, importance=importance, n_threads=1, progress=False)
        ours, theirs = (
            {name: dtype.replace("q4_0", "iq4_nl") for name, dtype in types.items()}
            for types in (types_in(output), their_types(source, mix))
        )
        assert ours == theirs, mix


def test_the_mixes_that_need_importance_are_llama_cpps(tmp_path):
    write_outline(tmp_path / "a.gguf")
    theirs = {mix for mix in FILE_TYPES if "require an imatrix" in dry_run(tmp_path / "a.gguf", mix, False)}
    assert {name for name, mix in MIXES.items() if mix.needs_importance} == theirs


@pytest.mark.parametrize("mix", CALIBRATED)
def test_they_are_refused_without_it(checkpoint, mix, tmp_path):
    with pytest.raises(gg.ArgumentError, match=f"{mix} ruins.*--calibration"):
        gg.convert(checkpoint, tmp_path / "a.gguf", quantize=mix)
    with pytest.raises(gg.ArgumentError, match="importance"):
        gg.load(checkpoint, quantize=mix)
    assert not list(tmp_path.iterdir())


def test_a_tensor_without_importance_is_spared_unless_it_is_overridden(tmp_path, caplog):
    source, output = tmp_path / "a.gguf", tmp_path / "b.gguf"
    importance = write_outline(source)
    del importance["blk.3.ffn_up.weight"]
    gg.convert(source, output, quantize="iq2_xs", importance=importance, overrides={"token_embd.*": "iq2_xxs"})
    types = types_in(output)
    assert [types[f"{name}.weight"] for name in ("blk.2.ffn_up", "blk.3.ffn_up", "token_embd")] == [
        "iq2_xs",
        "iq3_s",
        "iq2_xxs",
    ]
    assert "get iq3_s; the first is blk.3.ffn_up.weight" in caplog.text
    assert "overridden tensor(s) have no importance" in caplog.text

    caplog.clear()
    gg.convert(output, source, quantize=None)  # a copy needs none
    assert types_in(source) == types and not caplog.text


@pytest.mark.parametrize("mix", [*FILE_TYPES, "nvfp4", "f8_e4m3"])
def test_llama_cpp_runs_the_files_as_we_do(model, tiny_gguf, mix, tmp_path):
    gg.convert(tiny_gguf, tmp_path / "a.gguf", quantize=mix, importance=model.importance(IDS), progress=False)
    logits = gg.load(tmp_path / "a.gguf").logits(IDS)
    assert nmse(logits, llama_logits(IDS)) < {"iq1": 1, "iq2": 0.7, "q1_": 2, "q2_": 1}.get(mix[:3], 0.3)
    assert nmse(logits, llama_cpp_logits(tmp_path / "a.gguf", IDS)) < 2e-3
