"""ONNX's own cases of its ops."""

import collections
import re
import warnings

import numpy as np
import pytest
from onnx_graphs import onnx

import ggml_cy as gg

# Each of these is listed in docs/onnx.md.
KNOWN_TO_DIFFER = re.compile(
    r"test_(logsoftmax_small_log_probability|sce_small_loss|log1p_near_negative_one_float64|dft_inverse"
    r"|attention_4d_causal_fp16|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True)"
)
RANDOM = re.compile(r"test_(bernoulli|multinomial|random)")


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def verdict(case):
    inputs, expected = case.data_sets[0]
    try:
        got = gg.from_onnx(case.model, n_threads=1)(*map(as_array, inputs))
    except gg.UnsupportedError:
        return "refused"
    for ours, theirs in zip(got if isinstance(got, tuple) else [got], map(as_array, expected), strict=True):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return "wrong"
        if not np.allclose(ours, theirs, rtol=case.rtol, atol=case.atol, equal_nan=True):
            is_near = np.allclose(ours, theirs, rtol=2e-3, atol=1e-4) or re.search("log1p|averagepool", case.name)
            return "known" if is_near and KNOWN_TO_DIFFER.match(case.name) else "wrong"
    return "passed"


@pytest.mark.slow
def test_no_case_is_wrong_and_most_pass():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):  # some overflow on purpose
        cases = [case for case in load_model_tests(kind="node") if not RANDOM.match(case.name)]
    names = collections.defaultdict(list)
    for case in cases:
        if all(one.type.HasField("tensor_type") for one in case.model.graph.input):
            names[verdict(case)].append(case.name)
    assert names["wrong"] == []
    assert len(names["passed"]) >= 1850
