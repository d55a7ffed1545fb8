"""Published ONNX files and PyTorch's exports, against ONNX Runtime."""

import numpy as np
import published_onnx as published
import pytest
from onnx_graphs import by_onnx_runtime, onnx
from oracles import need
from published_onnx import KOKORO, MINILM, PIPER, floats, from_hub, silero
from speech import mistakes
from support import EXAMPLES, nmse, python

import ggml_cy as gg

pytestmark = pytest.mark.slow


def assert_matches(model, all_inputs, max_nmse):
    session = gg.importers.InferenceSession(model)
    for inputs in all_inputs:
        for ours, theirs in zip(session.run(None, inputs), by_onnx_runtime(model, inputs), strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype) and nmse(ours, theirs) < max_nmse


def test_silero():
    assert_matches(silero("silero_vad_16k_sequence.onnx"), map(published.frames, (1, 9, 70)), 1e-9)
    assert_matches(silero("silero_vad.onnx"), map(published.one_frame, (16000, 8000, 16000)), 1e-9)


def test_minilm():
    path = from_hub(MINILM, "onnx/model.onnx")
    assert_matches(path, [published.tokens(3, 17), published.tokens(1, 5)], 1e-10)
    ops = {node.op for node in gg.Graph(gg.from_onnx(path)(*[gg.Context().input((1, 5), "i64")] * 3)).nodes}
    assert {"flash_attn_ext", "norm", "gelu_erf"} <= ops and not {"soft_max", "erf", "sqrt"} & ops


def test_quantized_minilm_is_nearer_the_float_model_than_in_onnx_runtime():
    path, inputs = from_hub(MINILM, "onnx/model_quantized.onnx"), published.tokens(3, 17)
    (exact,), (theirs,) = by_onnx_runtime(from_hub(MINILM, "onnx/model.onnx"), inputs), by_onnx_runtime(path, inputs)
    ours = gg.from_onnx(path)(**inputs)
    print(nmse(ours, theirs), nmse(ours, exact), nmse(theirs, exact))
    assert nmse(ours, exact) < nmse(theirs, exact) and nmse(ours, theirs) < nmse(theirs, exact)


def test_piper():
    assert_matches(from_hub(*PIPER), map(published.phonemes, (9, 20)), 1e-6)


def test_pipers_own_code_needs_only_our_session(monkeypatch):
    piper, paths = need("piper"), [from_hub(PIPER[0], PIPER[1] + end) for end in ("", ".json")]

    def spoken():
        voice, without_noise = piper.PiperVoice.load(*paths), piper.SynthesisConfig(noise_scale=0, noise_w_scale=0)
        (sentence,) = voice.synthesize("The baker opened his shop.", without_noise)
        return type(voice.session), sentence.audio_float_array

    _, theirs = spoken()
    monkeypatch.setattr("onnxruntime.InferenceSession", gg.importers.InferenceSession)
    kind, ours = spoken()
    assert kind is gg.importers.InferenceSession and nmse(ours, theirs) < 1e-6


def test_the_example_speaks(whisper, tmp_path):
    sentence = "The baker opened his shop before the sun came up."
    python(EXAMPLES / "speak.py", sentence, tmp_path / "a.wav", check=True)
    assert len(mistakes(whisper.transcribe(tmp_path / "a.wav").text, sentence)) <= 1


@pytest.mark.long
def test_kokoro():
    """It takes the phase of frequencies that hold only rounding noise. So it is compared before and after that."""
    model, inputs = (
        onnx.shape_inference.infer_shapes(onnx.load(from_hub(KOKORO, "onnx/model.onnx"))),
        published.kokoro_inputs(6),
    )
    made = {node.name.rpartition("generator/")[2]: node.output[0] for node in model.graph.node}
    parts = onnx.utils.Extractor(model)
    assert_matches(parts.extract_model(list(inputs), [made["STFT"]]), [inputs], 1e-4)
    (phases,) = by_onnx_runtime(parts.extract_model(list(inputs), [made["Concat_3"]]), inputs)
    inputs[made["Concat_3"]] = phases
    assert_matches(parts.extract_model(list(inputs), [model.graph.output[0].name]), [inputs], 1e-6)
    assert np.isfinite(gg.from_onnx(model)(**published.kokoro_inputs(6))).all()


@pytest.mark.long
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize("name", ["resnet", "vit", "detr"])
def test_exports(name, dynamo, tmp_path):
    need("onnxscript")
    model, side = published.network(name, is_small=True)
    path = published.export(model, tmp_path / "m.onnx", side, name == "detr", dynamo)
    shapes = [(3, 3, side, side + 40 * (name == "detr")), (1, 3, side, side)]
    assert_matches(path, [{"pixels": floats(*shape)} for shape in shapes], 1e-9)
