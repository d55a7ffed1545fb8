"""First and second derivatives against PyTorch, on every backend."""

import numpy as np
import pytest
from devices import GPUS
from gradient_cases import CASES, F, torch
from support import GGML_ONLY_OPS, LAYOUTS, QUANTIZED, constant, nmse, normal, variable, weight

import ggml_cy as gg
from ggml_cy import _core

ON_THE_CPU = ("casts", "mul_mat_id", "add_id", "ssm_scan", "gated_delta_net")  # in part


def their_gradients(loss, tensors):
    if not loss.requires_grad:
        return [torch.zeros_like(t) for t in tensors]
    return torch.autograd.grad(loss, tensors, create_graph=True, allow_unused=True, materialize_grads=True)


def derivatives(function, operands, gradients_of, wrap, twice):
    """The value, the gradients of a loss that is not linear in it, and the Hessian times fixed vectors."""
    y = function(*operands).reshape(-1)
    first = gradients_of((y * wrap(normal(len(y), seed=7)) + y * y / 4).sum(), operands)
    along = sum((g.reshape(-1) * wrap(normal(*g.shape, seed=8).reshape(-1))).sum() for g in first)
    return [y, *first, *(gradients_of(along, operands) if twice else [])]


def graph_of(name, layout="contiguous"):
    ours, _, shapes, twice = CASES[name]
    operands = [
        variable(normal(*shape, seed=i), layout if len(shape) < 5 else "contiguous") for i, shape in enumerate(shapes)
    ]
    return gg.Graph(*derivatives(ours, operands, lambda *both: gg.grad(*both, allow_unused=True), constant, twice))


def assert_close(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        assert result.shape == wanted.shape
        np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-4 * max(np.abs(wanted).max(initial=0), 0.1))


@pytest.mark.parametrize("name", CASES)
def test_against_pytorch(name):
    _, theirs, shapes, twice = CASES[name]
    operands = [
        torch.tensor(normal(*shape, seed=i), dtype=torch.float64, requires_grad=True) for i, shape in enumerate(shapes)
    ]
    expected = [t.detach().numpy() for t in derivatives(theirs, operands, their_gradients, torch.tensor, twice)]
    assert_close(graph_of(name).plan(reference=True).compute(), expected)
    for layout in LAYOUTS:
        assert_close(graph_of(name, layout).compute(), expected)


@pytest.mark.parametrize("gpu", GPUS)
def test_on_a_device(gpu):
    for name in list(CASES)[::3]:
        plan = graph_of(name).plan(backend=gpu)
        assert set(plan.placement.values()) == {gpu} or name.startswith(ON_THE_CPU)
        assert_close(plan.compute(), plan.graph.compute())


def test_every_op_has_a_rule_or_a_reason_and_every_rule_a_case():
    rules = _core._gradient_rules()
    assert [op for op, rule in rules.items() if not rule] == []
    reached = {
        node.op
        for ours, _, shapes, _ in CASES.values()
        for node in gg.Graph(ours(*(variable(normal(*shape)) for shape in shapes))).nodes
    }
    in_c = {"dup", "scale", "permute"}  # tests/c/test_training.c has these
    of_gradients = {"attention_back", "out_prod_id"}  # which second derivatives go through
    unreached = {op for op, rule in rules.items() if rule is True} - reached - GGML_ONLY_OPS
    assert unreached == {"unary", "glu"} | in_c | of_gradients


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda x: gg.relu(x) + abs(x) + gg.leaky_relu(x), lambda x: x.relu() + x.abs() + F.leaky_relu(x)),
        (lambda x: gg.maximum(x, 1) + gg.clip(x, 0, 2), lambda x: x.maximum(torch.ones(())) + x.clamp(0, 2)),
        (lambda x: gg.clip(x, 0) + 3 * gg.clip(x, None, 2), lambda x: x.clamp(min=0) + 3 * x.clamp(max=2)),
        (lambda x: gg.clip(x, x[1], x[4]), lambda x: x.clamp(x[1], x[4])),
        (lambda x: gg.std(x[:2]) + gg.std(x[3:5], ddof=1), lambda x: x[:2].std(correction=0) + x[3:5].std()),
        (lambda x: gg.hypot(x[:3], x[1:4]), lambda x: torch.stack([x[:3], x[1:4]]).norm(dim=0)),
        (lambda x: gg.l2_norm(x[:2], eps=0.1), lambda x: F.normalize(x[:2], dim=0, eps=0.1)),
        (lambda x: gg.arctan2(x[:3], x[1:4]), lambda x: x[:3].atan2(x[1:4])),
        (lambda x: (x - np.inf).max() + (x + np.inf).min(), lambda x: (x - np.inf).amax() + (x + np.inf).amin()),
        (lambda x: gg.maximum(x - np.inf, -np.inf), lambda x: (x - np.inf).maximum(torch.tensor(-np.inf))),
        (
            lambda x: gg.scatter_nd(x - np.inf, [[4]] * 6, x, reduce="max"),
            lambda x: (x - np.inf).scatter_reduce(0, torch.tensor([4] * 6), x, "amax"),
        ),
        (lambda x: gg.adaptive_max_pool_1d(x[None], 4), lambda x: F.adaptive_max_pool1d(x[None], 4)),
        (
            lambda x: gg.adaptive_max_pool_2d(x[[0, 3, 1, 4, 2, 5]].reshape(1, 2, 3), (1, 2)),
            lambda x: F.adaptive_max_pool2d(x[[0, 3, 1, 4, 2, 5]].reshape(1, 2, 3), (1, 2)),
        ),
        (
            lambda x: gg.swiglu_oai(x, x, alpha=1, limit=2),
            lambda x: F.silu(x.clamp(max=2)) * (x.clamp(-2, 2) + 1),
        ),
        (
            lambda x: gg.interpolate(gg.tile(x, 4)[None, None, 2:16], (1, 46)) * np.arange(46),
            lambda x: F.interpolate(x.tile(4)[None, None, None, 2:16], (1, 46)) * torch.arange(46),
        ),
        (lambda x: x.max() + x.min(), lambda x: x.amax() + x.amin()),
        (lambda x: gg.gelu_erf(x / 1000) * 1000, lambda x: F.gelu(x / 1000) * 1000),
        (lambda x: abs(x) ** (x * x), lambda x: x.abs() ** (x * x)),
        (lambda x: gg.max_pool_1d(x[None], 2, stride=1), lambda x: F.max_pool1d(x[None], 2, 1)),
        (
            lambda x: gg.scatter_nd(x, [[4]] * 6, x, reduce="max"),
            lambda x: x.scatter_reduce(0, torch.tensor([4] * 6), x, "amax"),
        ),
    ],
)
def test_kinks_and_ties(ours, theirs):
    values = np.float32([0, 0, 1, 2, 2, -3])
    x, twin = variable(values), torch.tensor(values, requires_grad=True)
    assert_close(
        gg.compute(*gg.grad(ours(x).sum(), [x])), [their_gradients(theirs(twin).sum(), [twin])[0].detach().numpy()]
    )


@pytest.mark.parametrize("dtype", ["f16", "bf16", *QUANTIZED])
def test_gradients_pass_through_a_weight_of_any_type(dtype):
    w, x, dy = weight(9, 256, dtype=dtype), variable(normal(2, 3, 256)), normal(2, 3, 9)
    assert_close(gg.compute(*gg.grad((x @ w.T * dy).sum(), [x])), [dy @ np.float64(w.numpy())])


@pytest.mark.parametrize("dtype", ["bf16", *QUANTIZED])
@pytest.mark.parametrize("n_outputs", [64, 41])
def test_a_gradient_that_may_round_is_close_and_needs_no_matrix_of_floats(dtype, n_outputs):
    w, x, dy = weight(n_outputs, 512, dtype=dtype), variable(normal(5, 512)), normal(5, n_outputs)
    graph = gg.Graph(*gg.grad((x @ w.T * dy).sum(), [x], precise=False))
    plan, exact = graph.plan(), dy @ np.float64(w.numpy())
    assert nmse(plan.compute()[0], exact) < 2e-4 > nmse(graph.plan(reference=True).compute()[0], exact)
    assert plan.buffer_size < 3 * w.size or dtype == "f8_e4m3"


@pytest.mark.parametrize("dtype", ["f16", "bf16", "q8_0", "q4_k", "mxfp4"])
@pytest.mark.parametrize("precise", [True, False])
def test_gradients_pass_through_experts_of_any_type(dtype, precise):
    w, x, dy = weight(3, 40, 256, dtype=dtype), variable(normal(50, 1, 256)), normal(50, 2, 40)
    ids = np.random.default_rng(0).integers(3, size=(50, 2))
    (result,) = gg.compute(*gg.grad((gg.mul_mat_id(w, x, ids) * dy).sum(), [x], precise=precise))
    assert nmse(result[:, 0], np.einsum("tco,tcoi->ti", dy, w.numpy()[ids])) < (1e-10 if precise else 2e-4)


@pytest.mark.parametrize("shape", [(2, 3, 8, 8), (1, 2, 7, 23), (1, 1, 2, 10)])
def test_halving_an_image_with_many_ties(shape):
    values = np.round(normal(*shape))
    x, twin = variable(values), torch.tensor(values, requires_grad=True)
    y, theirs = gg.max_pool_2d(x, 2), F.max_pool2d(twin, 2)
    dy = normal(*y.shape, seed=1)
    expected = theirs.detach().numpy(), torch.autograd.grad(theirs, twin, torch.tensor(dy))[0].numpy()
    assert all(map(np.array_equal, gg.compute(y, *gg.grad((y * dy).sum(), [x])), expected))


def test_an_expert_with_many_tokens_gets_the_gradient_of_all():
    w, x, dy = variable(normal(3, 5, 7)), normal(700, 2, 7), normal(700, 2, 5)
    ids = np.random.default_rng(0).choice(3, size=(700, 2), p=[0.9, 0.09, 0.01])
    (result,) = gg.compute(*gg.grad((gg.mul_mat_id(w, x, ids) * dy).sum(), [w]))
    assert nmse(result, np.einsum("tce,tco,tci->eoi", np.eye(3)[ids], dy, x)) < 1e-10


@pytest.mark.parametrize("backend", ["cpu", *GPUS])
@pytest.mark.parametrize("kind", ["causal", "window", "mask"])
def test_attention_over_many_tiles(kind, backend):
    n, own = 203, np.arange(203)
    shapes = (2, 6, n, 40), (1, 2, n, 40), (1, 2, n, 23)
    is_seen = (own <= own[:, None]) & ((own > own[:, None] - 70) | (kind == "causal"))
    options = {"causal": True} if kind == "causal" else {"starts": np.maximum(own - 69, 0), "positions": own}
    if kind == "mask":
        options = {"mask": np.where(is_seen, 0, -np.inf)}
    ours, dy = [variable(normal(*shape, seed=i)) for i, shape in enumerate(shapes)], normal(2, 6, n, 23, seed=5)
    q, k, v = theirs = [torch.tensor(one.numpy(), dtype=torch.float64, requires_grad=True) for one in ours]
    k, v = (one.repeat_interleave(3, 1).expand(2, -1, -1, -1) for one in (k, v))
    loss = (F.scaled_dot_product_attention(q, k, v, torch.tensor(is_seen)) * torch.tensor(dy)).sum()

    graph = gg.Graph(*gg.grad((gg.attention(*ours, **options) * dy).sum(), ours))
    results = graph.plan(1, backend).compute()
    assert_close(results, [one.numpy() for one in torch.autograd.grad(loss, theirs)])
    assert all(map(np.array_equal, results, graph.plan(3, backend).compute()))


def test_the_gradient_of_attention_takes_linear_memory():
    def size(n):
        qkv = [gg.Context().input((4, n, 32)) for _ in range(3)]
        plan = gg.Graph(*gg.grad(gg.square(gg.attention(*qkv, causal=True)).sum(), qkv)).plan(2)
        return plan.buffer_size + plan.work_size

    assert size(8192) < 4.1 * size(2048) < 4 * 8192**2


@pytest.mark.parametrize("name", list(CASES)[::5])
def test_recomputing_changes_no_result(name):
    ours, _, shapes, _ = CASES[name]
    operands = [variable(normal(*shape, seed=i)) for i, shape in enumerate(shapes)]
    loss = gg.sin(ours(*(one * 1.5 for one in operands))).sum()
    plain, again = (gg.grad(loss, operands, allow_unused=True, recompute=flag) for flag in (False, True))
    assert_close(gg.compute(loss, *again), gg.compute(loss, *plain))


def test_half_precision_operands_get_f32_gradients():
    values = np.float16(normal(3, 8))
    x, twin = variable(values), torch.tensor(values, dtype=torch.float64, requires_grad=True)
    (result,) = gg.compute(*gg.grad(gg.tanh(gg.rms_norm(x) * x).sum(), [x]))
    (expected,) = their_gradients((F.rms_norm(twin, (8,), eps=1e-5) * twin).tanh().sum(), [twin])
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, expected.detach(), atol=5e-3)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9}),
        ("AdamW", {}),
        ("AdamW", {"betas": (0.5, 0.9), "eps": 0.1, "weight_decay": 0.3}),
    ],
)
@pytest.mark.parametrize("backend", ["cpu", *GPUS])
def test_optimizers_take_pytorchs_steps(name, options, backend, ctx):
    values, x = [normal(3, 1031) / 30, normal(3), normal()], ctx.input((4, 1031))
    ours, theirs = (
        [ctx.variable(values[0]), variable(values[1].copy(), "sliced"), ctx.variable(values[2])],
        [torch.tensor(v, requires_grad=True) for v in values],
    )

    def loss(x, w, b, gain):
        return ((x @ w.T * gain + b - 1) ** 2).mean()

    optimizer = getattr(gg.optim, name)(loss(x, *ours), ours, backend=backend, **options)
    peer = getattr(torch.optim, name)(theirs, **options)
    for step in range(12):
        optimizer.lr = peer.param_groups[0]["lr"] = 0.002 / (1 + step)
        peer.zero_grad()
        (expected := loss(torch.tensor(normal(4, 1031, seed=step)), *theirs)).backward()
        peer.step()
        assert optimizer.step({x: normal(4, 1031, seed=step)}) == pytest.approx(expected.item(), rel=1e-4)
    for own, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(own.numpy(), other.detach(), atol=2e-6)
