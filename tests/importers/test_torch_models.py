"""Whole models, against PyTorch at sizes other than the example's."""

from pathlib import Path

import numpy as np
import pytest
import torch_models
from devices import GPUS, is_emulated
from oracles import hub_model, need
from support import EXAMPLES, nmse, python
from torch_models import torch

import ggml_cy as gg

SMALL = ["llama", "mixtral", "unet"]
REAL = ["vit", "resnet", "minilm", "t5"]


def assert_same(ours, theirs, max_nmse):
    if isinstance(theirs, torch.Tensor):
        ours, theirs = {"": ours}, {"": theirs}
    assert list(ours) == list(theirs)
    for key, expected in theirs.items():
        assert ours[key].shape == expected.shape and nmse(ours[key], expected.numpy()) < max_nmse


@pytest.mark.slow
@pytest.mark.parametrize("name", SMALL + REAL)
def test_a_model_matches_before_and_after_saving(name, tmp_path):
    torch.manual_seed(0)
    model, make_inputs, axes = getattr(torch_models, name)()
    function = gg.from_torch(model.eval(), (), make_inputs(2, 8), dynamic_shapes=axes)
    function.save(tmp_path / "model.gguf")
    for batch, length in (3, 13), (1, 5):
        inputs = make_inputs(batch, length)
        with torch.no_grad():
            expected = model(**inputs)
        arrays = {key: tensor.numpy() for key, tensor in inputs.items()}
        assert_same(function(**arrays), expected, 1e-8)
    for backend in ["cpu", *(gpu for gpu in GPUS if not is_emulated(gpu))]:
        assert_same(gg.Function.load(tmp_path / "model.gguf", backend=backend)(**arrays), expected, 1e-8)

    result = function(**{key: gg.Context().input(array.shape, array.dtype) for key, array in arrays.items()})
    ops = {node.op for node in gg.Graph(*result.values() if isinstance(result, dict) else [result]).nodes}
    assert ("conv_2d" if name == "resnet" else "flash_attn_ext") in ops and "sqr" not in ops
    assert ("soft_max" in ops) == ("mul_mat_id" in ops) == (name == "mixtral")


@pytest.mark.long
@pytest.mark.parametrize("name", ["swin", "dinov2", "wavlm"])
def test_other_families(name):
    torch.manual_seed(0)
    model, make_inputs, axes = getattr(torch_models, name)()
    function, inputs = gg.from_torch(model.eval(), (), make_inputs(2, 8), dynamic_shapes=axes), make_inputs(3, 13)
    with torch.no_grad():
        assert_same(function(**inputs), model(**inputs), 1e-8)


@pytest.mark.long
def test_rt_detr():
    transformers = need("transformers")
    torch.manual_seed(0)
    backbone = transformers.RTDetrResNetConfig(depths=[1] * 4, hidden_sizes=[16, 32, 32, 64], out_indices=[2, 3, 4])
    config = transformers.RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=[32, 32, 64],
        decoder_layers=2,
        num_queries=20,
        initializer_range=0.05,
    )
    model, x = transformers.RTDetrForObjectDetection(config).eval(), torch.randn(2, 3, 128, 96)
    ours = gg.from_torch(model, (torch.randn(2, 3, 128, 96),))(x)
    with torch.no_grad():
        theirs = model(x)
    assert all(nmse(ours[key], theirs[key].numpy()) < 1e-8 for key in ("logits", "pred_boxes"))


@pytest.mark.slow
@pytest.mark.parametrize("name", SMALL)
def test_a_quantized_model_is_close_and_small(name, tmp_path):
    torch.manual_seed(0)
    model, make_inputs, _ = getattr(torch_models, name)()
    inputs = make_inputs(1, 4)
    gg.from_torch(model.eval(), (), inputs, quantize="q8_0").save(path := tmp_path / "model.gguf")
    with torch.no_grad():
        assert_same(gg.Function.load(path)(**inputs), model(**inputs), 2e-3)
    with gg.GGUF(path) as file:
        stored = np.sum([tensor.nbytes for tensor in file.tensors.values()])
    assert stored < (0.75 if name == "unet" else 0.3) * 4 * sum(weight.numel() for weight in model.parameters())


@pytest.mark.slow
def test_the_example(tmp_path):
    hub_model(torch_models.VIT)
    photo = Path(need("matplotlib").get_data_path()) / "sample_data" / "grace_hopper.jpg"
    python(EXAMPLES / "import_pytorch.py", "export", tmp_path / "vit.gguf", check=True)
    assert "uniform" in python(EXAMPLES / "import_pytorch.py", "classify", tmp_path / "vit.gguf", photo).stdout
