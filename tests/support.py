"""Test data, and the comparison that all op tests share."""

import contextlib
import itertools
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import ggml_cy as gg
from ggml_cy._core import _has_encoder
from ggml_cy.graphs.conformance import operands
from ggml_cy.models.evaluation import evaluate

EXAMPLES = Path(__file__).parent.parent / "examples"
QUANTIZED = [dtype for dtype in operands.QUANTIZED if dtype not in ("q8_1", "q8_k")]  # those two are not for weights
ENCODED = [dtype for dtype in QUANTIZED if _has_encoder(dtype)]
DECODED = [dtype for dtype in QUANTIZED if dtype not in ENCODED]
FLOATS = ["f32", "f16", "bf16"]
SHAPES = [(), (1,), (37,), (3, 1031), (2, 3, 5, 19), (67, 1, 515), (0,), (3, 0, 5), (4, 0)]
LAYOUTS = ["contiguous", "sliced", "transposed"]

AWKWARD_TEXTS = [
    "The capital of France is",
    "  two spaces,   three\tand a tab\n\n\nnew lines \r\n and a trailing run    ",
    "1234567 3.14159 1,000,000 a1b22c333  42 ²³ ٣٤",
    "日本語のテキスト、中文文本。한국어",
    "emoji 🙂👩‍👩‍👧‍👦🇫🇷 and cafe\u0301 café",
    "<|im_start|>user\nHi <|endoftext|> there<|im_end|><|im_",
    "I'm sure they'll say 'TIS don't   DON'T",
    "def f(x):\n\treturn x**2  # <b>&amp;</b>\\n",
]


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def variable(array, layout="contiguous"):
    """A tensor with the array's values, in the given memory layout."""
    array = np.asarray(array)
    if layout == "sliced" and array.ndim:
        spaced = np.full([2 * size + 1 for size in array.shape], 77, array.dtype)[(slice(1, None, 2),) * array.ndim]
        spaced[...] = array
        array = spaced
    elif layout == "transposed":
        array = array.copy(order="F")
    return gg.Context().from_numpy(array)


def constant(array, dtype=None):
    return gg.Context().tensor(array, dtype)


def as_met_by(dtype, x):
    """The activations that float weights of this type meet in a product that is not precise."""
    if (dtype, gg.cpu_isa()) != ("bf16", "avx512_bf16"):
        return x
    fraction, exponent = np.frexp(x)
    return np.ldexp(np.rint(fraction * 256) / 256, exponent)


def weight(*shape, dtype, seed=0):
    """A random constant of any type."""
    if dtype in DECODED:
        return gg.Context().from_bytes(operands.random_bytes(shape, dtype, np.random.default_rng(seed)), dtype)
    return constant(normal(*shape, seed=seed), dtype)


def nmse(actual, expected):
    expected = np.asarray(expected, np.float64)
    return ((actual - expected) ** 2).sum() / max((expected**2).sum(), 1e-300)


def check(tensor, expected, *, tolerance=2e-6, max_nmse=None, inputs=None):
    """The reference kernels, and the fast ones on 1, 2 and 7 threads, must all give `expected`."""
    expected, graph = np.asarray(expected), gg.Graph(tensor)
    plans = [graph.plan(2, reference=True), *map(graph.plan, (1, 2, 7))]
    results = [plan.compute(inputs)[0] for plan in plans]
    for result in results:
        assert result.shape == tensor.shape == expected.shape
        if max_nmse is not None:
            assert nmse(result, expected) <= max_nmse
        elif expected.dtype.kind == "i" or not tolerance:
            np.testing.assert_array_equal(result, expected)
        else:
            np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance)
    for result in results[2:]:
        np.testing.assert_array_equal(result, results[1], "the result depends on the number of threads")


def our_perplexity(path, text):
    model = gg.load(path)
    return evaluate(model.logits, model.tokenizer.encode(text)[:128], window=64).perplexity


def run(*arguments, **options):
    return python("-m", "ggml_cy", *arguments, **options)


def python(*arguments, env=None, input=None, **options):
    """The input keeps its line ends, which a pipe in text mode would change on Windows. The output's become "\\n"."""
    command, data = [sys.executable, *map(str, arguments)], None if input is None else input.encode()
    done = subprocess.run(command, capture_output=True, input=data, env=os.environ | (env or {}), **options)
    done.stdout, done.stderr = (re.sub(r"\r\n?", "\n", text.decode()) for text in (done.stdout, done.stderr))
    return done


@contextlib.contextmanager
def ctrl_c_after(n_events):
    """Python runs signal handlers as a function starts and after a C call returns. So do we, at a chosen one."""
    events = itertools.count()

    def profile(frame, event, _):
        is_ours = "ggml_cy" in frame.f_code.co_filename and frame.f_code.co_name != "<genexpr>"
        if event in ("call", "c_return") and is_ours and next(events) == n_events:
            raise KeyboardInterrupt

    with contextlib.suppress(KeyboardInterrupt):
        sys.setprofile(profile)
        try:
            yield
        finally:
            sys.setprofile(None)


def step_logits(model, n_tokens):
    """A language model's network, over plain caches of its own."""
    network = model._network
    caches = [gg.nn.KVCache(state.n_heads, 64, state.head_size) for state in network.layer_states()]
    return network(gg.nn.Step.inputs(n_tokens, 1), caches)


def step_inputs(tokens, first_position):
    positions = list(range(first_position, first_position + len(tokens)))
    starts, wanted = [0] * len(tokens), [len(tokens) - 1]
    return {"tokens": tokens, "positions": positions, "slots": positions, "starts": starts, "wanted": wanted}


def saying(model, text):
    """Options that make any model write this text and end, as far as a constraint lets it."""
    script, starts = [*model.tokenizer.encode(text, add_special=False), model.tokenizer.eos_id], []

    def follow(tokens, logits):
        starts.append(len(tokens))
        if (index := len(tokens) - starts[0]) < len(script):
            logits[script[index]] += 1000
        return logits

    return {"logits_processors": [follow], "temperature": 0, "max_tokens": len(script) + 20}


def soon(condition):
    """Whether it comes true within half a minute."""
    deadline = time.monotonic() + 30
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


# Ops of ggml's that only its C API makes, or that no node has. tests/drop_in compares them with ggml's own.
GGML_ONLY_OPS = set(
    """
    acc add_rel_pos col2im_1d conv_2d_dw conv_3d count_equal cross_entropy_loss cross_entropy_loss_back diag
    dsv4_hc_comb dsv4_hc_post dsv4_hc_pre fill flash_attn_back gated_linear_attn get_rel_pos get_rows_back im2col_3d
    im2col_back lightning_indexer opt_step_adamw opt_step_sgd pad_circular pad_reflect_1d pool_2d_back
    repeat_back rms_norm_back roll rope_back rwkv_wkv6 rwkv_wkv7 set sigmoid_back silu_back sleep soft_max_back
    timestep_embedding top_k_mask tri win_part win_unpart xielu
    """.split()  # noqa: SIM905
)
