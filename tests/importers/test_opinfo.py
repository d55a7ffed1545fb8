"""A few of PyTorch's own samples of its ops. Run opinfo.py for all of them."""

import pytest
from oracles import need

import ggml_cy as gg
from ggml_cy.graphs.registry import CONVERTERS

need("torch")
need("expecttest")
opinfo = need("opinfo")

OPS = """
    add div.trunc_rounding fmod pow clamp where byte linspace sum any cumsum sort topk gather scatter_add index_fill
    index_put softmax native_batch_norm nn.functional.conv1d nn.functional.interpolate.bicubic
"""


@pytest.mark.filterwarnings("ignore")
def test_samples_give_pytorchs_values():
    samples = [one for name in OPS.split() for dtype in opinfo.DTYPES for one in opinfo.samples_of(name, dtype, 1)]
    outcomes = {str(sample): (outcome, details) for sample, outcome, details in opinfo.judged(samples)}
    assert len(outcomes) > 60
    assert not {name: found for name, found in outcomes.items() if found[0] not in ("same", "ties")}


def test_a_wrong_converter_is_noticed(monkeypatch):
    monkeypatch.setitem(CONVERTERS, "aten.sin.default", gg.cos)
    monkeypatch.setitem(CONVERTERS, "aten.cos.default", lambda x: x.missing)
    samples = [one for name in ("sin", "cos", "lgamma") for one in opinfo.samples_of(name, "float32", 1)]
    assert [outcome for _, outcome, _ in opinfo.judged(samples)] == ["differs", "raw error", "refused"]
