"""Each case is a function of ours, its twin in PyTorch, and the shapes of their operands."""

import math

import numpy as np
from oracles import need

import ggml_cy as gg

torch = need("torch")
F = torch.nn.functional

CASES = {}
RANKS = [(7,), (3, 5), (2, 3, 5), (2, 3, 1, 5)]
BROADCASTS = [((5,), ()), ((3, 1), (5,)), ((3, 5), (2, 1, 5)), ((2, 3, 4, 5), (3, 1, 1)), ((2, 1, 4, 1), (3, 1, 5))]


def case(name, ours, theirs, *shapes, twice=True):
    """With `twice`, the Hessian is checked too. With `theirs` None, one function serves both."""
    CASES[f"{name}-{shapes}"] = ours, theirs or ours, shapes, twice


def positive(f):
    return lambda x, *rest: f(x * x + 0.5, *rest)


FUNCTIONS = {
    **{name: getattr(torch, name) for name in ("negative", "absolute", "sign", "square", "exp", "expm1", "sin")},
    **{name: getattr(torch, name) for name in ("cos", "tanh", "floor", "ceil", "round", "trunc", "sigmoid", "erf")},
    **{name: getattr(F, name) for name in ("relu", "leaky_relu", "elu", "silu", "softplus", "hardswish")},
    "hardsigmoid": lambda x: (x / 6 + 0.5).clamp(0, 1),
    "step": lambda x: x.sign().relu(),
    "gelu": lambda x: F.gelu(x, approximate="tanh"),
    "gelu_erf": F.gelu,
    "gelu_quick": lambda x: x * torch.sigmoid(1.702 * x),
}
for shape in RANKS:
    for name, theirs in FUNCTIONS.items():
        case(name, lambda x, name=name: getattr(gg, name)(2 * x), lambda x, theirs=theirs: theirs(2 * x), shape)
    for name in ("sqrt", "log", "log1p", "rsqrt"):
        case(name, positive(getattr(gg, name)), positive(getattr(torch, name)), shape)
    case("clip", lambda x: gg.clip(x, -0.5, 0.7), lambda x: x.clamp(-0.5, 0.7), shape)
    case("casts", lambda x: x.astype("f64").astype("f32").copy(), lambda x: x.clone(), shape)
    for axis in (None, 0, -1):
        for name, theirs in {"sum": torch.sum, "mean": torch.mean, "max": torch.amax, "min": torch.amin}.items():
            case(
                f"{name} {axis}",
                lambda x, n=name, a=axis: getattr(gg, n)(x, a),
                lambda x, f=theirs, a=axis: f(x, () if a is None else a),
                shape,
            )
    for axis in (0, -1):
        case(f"cumsum {axis}", lambda x, a=axis: gg.cumsum(x, a), lambda x, a=axis: x.cumsum(a), shape)
        case(
            f"softmax {axis}",
            lambda x, a=axis: gg.softmax(x, a, scale=0.7),
            lambda x, a=axis: (0.7 * x).softmax(a),
            shape,
        )
        case(f"log_softmax {axis}", lambda x, a=axis: gg.log_softmax(x, a), lambda x, a=axis: x.log_softmax(a), shape)
        case(f"flip {axis}", lambda x, a=axis: gg.flip(x, a), lambda x, a=axis: x.flip(a), shape)
        case(
            f"concat {axis}",
            lambda x, y, a=axis: gg.concatenate([x, y, x], a),
            lambda x, y, a=axis: torch.cat([x, y, x], a),
            shape,
            shape,
        )
        picks = [1, -1, 1, 0]
        case(
            f"take {axis}",
            lambda x, a=axis, p=picks: gg.take(x, p, a),
            lambda x, a=axis, p=picks: x[p] if a == 0 else x[..., p],
            shape,
        )
    last = shape[-1:]
    case("layer_norm", gg.layer_norm, lambda x, w, b: F.layer_norm(x, w.shape, w, b), shape, last, last)
    case("rms_norm", gg.rms_norm, lambda x, w: F.rms_norm(x, w.shape, w, 1e-5), shape, last)
    case("l2_norm", lambda x: gg.l2_norm(x, eps=2), lambda x: F.normalize(x, dim=-1, eps=2), shape)
    case("tile", lambda x: gg.tile(x, (2, 3)), lambda x: x.tile((2, 3)), shape)
    case("pad", lambda x: gg.pad(x, (1, 2)), lambda x: F.pad(x, (1, 2) * x.ndim), shape)
    case("reshape", lambda x: x.reshape(-1, 1), None, shape)
    case("stop_gradient", lambda x: x * gg.stop_gradient(x), lambda x: x * x.detach(), shape)

for shapes in BROADCASTS:
    for name in ("add", "subtract", "multiply", "maximum", "minimum"):
        case(name, getattr(gg, name), getattr(torch, name), *shapes)
    case("divide", lambda x, y: x / (y * y + 0.5), None, *shapes)
    case("power", positive(gg.power), positive(torch.pow), *shapes)
    case("where", lambda x, y: gg.where(x > y, x * y, y), lambda x, y: torch.where(x > y, x * y, y), *shapes)
    case("remainder", lambda x, y: (3 * x) % (y * y + 0.5), None, *shapes)
    case(
        "floor_divide",
        lambda x, y: x // (y * y + 0.5) * x * y,
        lambda x, y: (x / (y * y + 0.5)).floor() * x * y,
        *shapes,
    )
    for name in ("arctan2", "hypot", "logaddexp"):
        case(name, getattr(gg, name), getattr(torch, name), *shapes)
for name in ("tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "arcsinh", "arctanh"):
    case(name, lambda x, n=name: getattr(gg, n)(x / 4), lambda x, n=name: getattr(torch, n)(x / 4), (3, 5))
for name in ("prod", "cumprod", "logsumexp"):
    case(name, lambda x, n=name: getattr(gg, n)(x, 1), lambda x, n=name: getattr(torch, n)(x, 1), (3, 5))
case("std", lambda x: gg.std(x, 0, ddof=1), lambda x: x.std(0), (3, 5))
case("sort", gg.sort, lambda x: x.sort().values, (3, 5))
case(
    "einsum",
    lambda x, y: gg.einsum("aib,bb->ia", x, y),
    lambda x, y: torch.einsum("aib,bb->ia", x, y),
    (2, 3, 5),
    (5, 5),
)
case("wide", lambda x, y: (x.reshape(2, 3, 1, 2, 2).swapaxes(0, 3)[..., 1:] * y).sum(1), None, (24,), (2, 1, 5))
case("numbers", lambda x: 2**x - 3 / (x**2 + 1) + x**3 + (1 - x) * x**0, None, (3, 5))
case("empty", lambda x: (x[:0].sum() + x.sum()) * x[1:1].sum(0), None, (3, 5))

VIEWS = {
    "slice": lambda x: x[1:, ::2, 1:5],
    "columns": lambda x: x[..., 2:4] * x[..., 4:],
    "integer": lambda x: x[1, :, 3],
    "transposed": lambda x: x.swapaxes(0, 2),
    "slice of transposed": lambda x: x.swapaxes(0, 2)[1::2, 1][:, None],
    "reshape of transposed": lambda x: x.swapaxes(0, 1).reshape(2, 2, 3, 6),
    "copy of transposed": lambda x: x.swapaxes(1, 2).reshape(-1),
    "slice of slice": lambda x: x[:, 1:][1:, ::2, ::5].reshape(-1, 2),
    "six axes": lambda x: x.reshape(3, 2, 2, 1, 2, 3).reshape(8, 9),
}
for name, view in VIEWS.items():
    case(name, view, None, (3, 4, 6))
case("reversed", lambda x: x[::-1, 3:0:-2], lambda x: x.flip(0)[:, [3, 1]], (3, 4))
case(
    "slice of broadcast",
    lambda x: gg.broadcast_to(x, (4, 3, 5))[1:, ::2, 2:].T,
    lambda x: x.expand(4, 3, 5)[1:, ::2, 2:].permute(2, 1, 0),
    (3, 1),
)

for shapes in [
    ((5,), (5,)),
    ((3, 5), (5,)),
    ((5,), (5, 4)),
    ((3, 5), (5, 4)),
    ((2, 3, 5), (5, 4)),
    ((3, 5), (2, 5, 4)),
    ((2, 1, 3, 5), (3, 5, 4)),
    ((40, 37), (37, 35)),
]:
    case("matmul", lambda x, y: x @ y, None, *shapes)
case(
    "shared weights",
    gg.mul_mat,
    lambda w, x: x @ w.repeat_interleave(2, 0).repeat_interleave(3, 1).mT,
    (2, 2, 4, 5),
    (4, 6, 3, 5),
)
case("out_prod", gg.out_prod, lambda a, b: b.mT @ a, (5, 3), (2, 5, 4))
for name in ("silu", "relu", "gelu", "gelu_erf", "gelu_quick"):
    case(
        f"glu {name}",
        lambda g, u, n=name: gg.glu(g, u, activation=n),
        lambda g, u, n=name: FUNCTIONS[n](g) * u,
        (3, 4),
        (3, 4),
    )
case(
    "swiglu_oai",
    lambda g, u: gg.swiglu_oai(g, u, alpha=1.5, limit=0.8),
    lambda g, u: g.clamp(max=0.8) * (1.5 * g.clamp(max=0.8)).sigmoid() * (u.clamp(-0.8, 0.8) + 1),
    (3, 7),
    (3, 7),
)
case("glu halves", gg.glu, lambda x: F.silu(x[..., :3]) * x[..., 3:], (2, 3, 6))
case(
    "causal_mask",
    lambda x: gg.softmax(gg.causal_mask(x, 1)),
    lambda x: (x + torch.full((3, 5), -math.inf).triu(2)).softmax(-1),
    (2, 3, 5),
)

# ---- Attention

SLOPES = 2.0 ** -torch.tensor([2, 4, 6, 8, 1, 3], dtype=torch.float64)[:, None, None]  # of six heads, at a bias of 8
case(
    "masked softmax",
    lambda x, m: gg.softmax(x, mask=m, max_bias=8),
    lambda x, m: (x + SLOPES * m).softmax(-1),
    (2, 6, 3, 5),
    (3, 5),
)


def attend(q, k, v, bias=0, cap=0):
    k, v = (t.repeat_interleave(q.shape[-3] // t.shape[-3], -3) for t in (k, v))
    scores = q @ k.mT / 2
    scores = (cap * (scores / cap).tanh() if cap else scores) + bias
    return scores.clamp(min=-1e30).softmax(-1) * scores.isfinite().any(-1, keepdim=True) @ v


def hidden(starts, ends):
    keys = torch.arange(5)
    return torch.where((keys >= torch.tensor(starts)[:, None]) & (keys <= torch.tensor(ends)[:, None]), 0, -math.inf)


QKV = (2, 6, 3, 4), (2, 2, 5, 4), (2, 2, 5, 7)
CAUSAL, DISTANCES = hidden([0, 0, 0], [2, 3, 4]), torch.arange(5) - torch.arange(2, 5)[:, None]
case("attention", gg.attention, F.scaled_dot_product_attention, (3, 4), (5, 4), (5, 7))
case("attention", gg.attention, attend, (2, 6, 3, 4), (3, 5, 4), (3, 5, 7))
case("causal", lambda *t: gg.attention(*t, causal=True), lambda *t: attend(*t, CAUSAL), *QKV)


def with_sinks(scores, sinks):
    return torch.cat([scores, sinks[:, None, None].expand(*scores.shape[:-1], 1)], -1).softmax(-1)[..., :-1]


case("softmax with sinks", lambda x, s: gg.softmax(x, sinks=s), with_sinks, (2, 3, 4, 5), (3,))
case(
    "attention with sinks",
    lambda q, k, v, s: gg.attention(q, k, v, sinks=s),
    lambda q, k, v, s: with_sinks(q @ k.mT / 2, s) @ v,
    *[(2, 3, 4), (2, 5, 4), (2, 5, 7), (2,)],
)
case("softcap", lambda *t: gg.attention(*t, softcap=1.5), lambda *t: attend(*t, cap=1.5), *QKV)
case(
    "alibi",
    lambda *t: gg.attention(*t, causal=True, max_bias=8),
    lambda *t: attend(*t, CAUSAL + SLOPES * DISTANCES),
    *QKV,
)
case(
    "mask",
    lambda *t: gg.attention(*t[:3], mask=t[3], max_bias=8),
    lambda *t: attend(*t[:3], SLOPES * t[3]),
    *QKV,
    (3, 5),
)
case(
    "ranges",
    lambda *t: gg.attention(*t, starts=[1, 3, 0], positions=[3, 1, 4]),
    lambda *t: attend(*t, hidden([1, 3, 0], [3, 1, 4])),
    *QKV,
)


def rotated(x, pairs):
    angles = torch.tensor([0, 3, 7])[:, None, None] * 0.5 * 10000.0 ** -(torch.arange(2) / 2)
    result, (a, b) = x.clone(), (x[..., places] for places in pairs)
    result[..., pairs[0]], result[..., pairs[1]] = (
        a * angles.cos() - b * angles.sin(),
        b * angles.cos() + a * angles.sin(),
    )
    return result


for pairing, pairs in {"adjacent": ([0, 2], [1, 3]), "halves": ([0, 1], [2, 3])}.items():
    case(
        pairing,
        lambda x, p=pairing: gg.rope(x, np.uint8([0, 3, 7]), pairing=p, n_dims=4, freq_scale=0.5),
        lambda x, p=pairs: rotated(x, p),
        (2, 3, 2, 6),
    )

# ---- Images

for options in [
    {},
    {"padding": 1},
    {"stride": 2, "padding": 3},
    {"stride": 3},
    {"stride": 2, "dilation": 2, "padding": 1},
    {"groups": 2, "stride": 3, "padding": 4},
]:
    for n, sizes in ((1, (8,)), (2, (8, 7))):
        ours, theirs, taps = getattr(gg, f"conv_{n}d"), getattr(F, f"conv{n}d"), (3, 2)[:n]
        case(
            f"conv {options}",
            lambda *t, f=ours, o=options: f(*t, **o),
            lambda *t, f=theirs, o=options: f(*t, **o),
            (2, 4, *sizes),
            (6, 4 // options.get("groups", 1), *taps),
            (6,),
        )
    if "groups" not in options:
        case(
            f"im2col {options}",
            lambda x, o=options: gg.im2col(x, (3, 2), **o).reshape(2, -1, 18),
            lambda x, o=options: F.unfold(x, (3, 2), **o).mT,
            (2, 3, 8, 7),
        )
case("im2col", lambda x: gg.im2col(x, 3, stride=2), lambda x: x.unfold(-1, 3, 2).transpose(1, 2).flatten(2), (2, 3, 8))
case(
    "depthwise", lambda x, w: gg.conv_2d(x, w, groups=3), lambda x, w: F.conv2d(x, w, groups=3), (3, 5, 5), (3, 1, 3, 3)
)
case(
    "many filters",
    lambda x, w: gg.conv_2d(x, w, groups=2),
    lambda x, w: F.conv2d(x, w, groups=2),
    (3, 4, 3, 4),
    (18, 2, 3, 3),
)
for options in [{}, {"stride": 2, "padding": 1}, {"stride": 3, "output_padding": 2}]:
    for n in (1, 2):
        ours, theirs = getattr(gg, f"conv_transpose_{n}d"), getattr(F, f"conv_transpose{n}d")
        case(
            f"transposed {options}",
            lambda *t, f=ours, o=options: f(*t, **o),
            lambda *t, f=theirs, o=options: f(*t, **o),
            (2, 3, *(4, 5)[:n]),
            (3, 2, *(3, 2)[:n]),
        )
for options in [{}, {"stride": 1}, {"stride": 2, "padding": 1}]:
    for name in ("max_pool_1d", "max_pool_2d", "avg_pool_1d", "avg_pool_2d"):
        ours, theirs = getattr(gg, name), getattr(F, name.replace("l_", "l"))
        case(
            f"{name} {options}",
            lambda x, f=ours, o=options: f(x, 3, **o),
            lambda x, f=theirs, o=options: f(x, 3, **o),
            (2, 3, 7, 8)[name.endswith("1d") :],
            twice=False,
        )
case(
    "uncounted padding",
    lambda x: gg.avg_pool_2d(x, 3, padding=1, count_padding=False),
    lambda x: F.avg_pool2d(x, 3, padding=1, count_include_pad=False),
    (2, 7, 8),
    twice=False,
)
for mode, corners in (("nearest", None), ("bilinear", False), ("bilinear", True)):
    case(
        f"{mode} {corners}",
        lambda x, m=mode, c=corners: gg.interpolate(x, (7, 3), mode=m, align_corners=bool(c)),
        lambda x, m=mode, c=corners: F.interpolate(x, (7, 3), mode=m, align_corners=c),
        (2, 3, 4, 5),
    )
case(
    "group_norm",
    lambda x, w, b: gg.group_norm(x, 2, w, b),
    lambda x, w, b: F.group_norm(x, 2, w, b),
    (2, 4, 3, 5),
    (4,),
    (4,),
)

# ---- Indices and losses

# ---- Experts and recurrences

CHOICES = np.array([[0, 2], [2, -1], [3, 2], [2, 2], [0, 3]])  # no token chooses expert 1


def chosen(table):
    return table[CHOICES] * torch.tensor(CHOICES >= 0).reshape(5, 2, *[1] * (table.ndim - 1))


for n_inputs in (1, 2):
    case(
        "mul_mat_id",
        lambda w, x: gg.mul_mat_id(w, x, CHOICES),
        lambda w, x: (chosen(w) @ x[..., None])[..., 0],
        (4, 3, 7),
        (5, n_inputs, 7),
    )
case("add_id", lambda x, b: gg.add_id(x, b, CHOICES), lambda x, b: x + chosen(b), (5, 2, 3), (4, 3))
for taps in (1, 4):
    case(
        "ssm_conv",
        gg.ssm_conv,
        lambda x, w: F.conv1d(x.mT, w[:, None], groups=len(w)).mT,
        (2, 9, 5),
        (5, taps),
    )


def mamba(state, x, dt, rates, b, c):
    per_group, ys = x.shape[2] // b.shape[2], []
    b, c, steps = b.repeat_interleave(per_group, 2), c.repeat_interleave(per_group, 2), F.softplus(dt)[..., None, None]
    for t in range(x.shape[1]):
        decays = (steps[:, t] * rates.reshape(len(rates), 1, -1)).exp()
        state = state * decays + steps[:, t] * x[:, t, ..., None] * b[:, t, :, None]
        ys.append((state @ c[:, t, ..., None])[..., 0])
    return torch.stack(ys, 1), state


def delta_rule(state, q, k, v, g, beta):
    per_group, ys = v.shape[2] // k.shape[2], []
    q, k = q.repeat(1, 1, per_group, 1), k.repeat(1, 1, per_group, 1)
    for t in range(v.shape[1]):
        state = state * g[:, t].reshape(*state.shape[:2], 1, -1).exp()
        error = v[:, t, ..., None] - state @ k[:, t, ..., None]
        state = state + beta[:, t, :, None, None] * error * k[:, t, :, None]
        ys.append((state @ q[:, t, ..., None])[..., 0] / v.shape[-1] ** 0.5)
    return torch.stack(ys, 1), state


def of_mamba(scan, join):
    return lambda state, x, dt, a, b, c: join([one.reshape(-1) for one in scan(state, x, dt, -a * a, b / 2, c / 2)])


def of_delta_rule(scan, join):
    return lambda s, q, k, v, g, beta: join([one.reshape(-1) for one in scan(s, q, k / 5, v, -g * g / 4, beta / 3)])


# The longer ones have several stretches of tokens, and several groups of rows.
for n, length, size, along_key in [(2, 3, 5, False), (2, 3, 5, True), (1, 70, 19, False), (1, 33, 19, True)]:
    tokens, key = (n, length), (size,) * along_key
    shapes = (n, 4, size + 2, size), (*tokens, 4, size + 2), (*tokens, 4), (4, *key), *[(*tokens, 2, size)] * 2
    case("ssm_scan", of_mamba(gg.ssm_scan, gg.concatenate), of_mamba(mamba, torch.cat), *shapes, twice=False)
    shapes = (n, 4, size, size), *[(*tokens, 2, size)] * 2, (*tokens, 4, size), (*tokens, 4, *key), (*tokens, 4)
    ours, theirs = of_delta_rule(gg.gated_delta_net, gg.concatenate), of_delta_rule(delta_rule, torch.cat)
    case("gated_delta_net", ours, theirs, *shapes, twice=False)

# ---- Indices

ROWS = [[2, 0], [2, -1]]
case("get_rows", lambda x: gg.get_rows(x, ROWS), lambda x: x[torch.tensor(ROWS)], (4, 5))
case("top_k", lambda x: x[gg.top_k(x, 3)], lambda x: x.topk(3).values, (9,))


def scattered(data, updates, indices, rule, zero_init=False):
    """One update at a time, as the rule says."""
    result, combine = (
        data * (not zero_init),
        {"add": torch.add, "sub": torch.sub, "max": torch.maximum, "min": torch.minimum},
    )
    for index, update in zip(indices, updates, strict=True):
        if all(-size <= i < size for i, size in zip(index, data.shape, strict=False)):
            old, result = result[tuple(index)], result.clone()
            result[tuple(index)] = update if rule == "update" else combine[rule](old, update)
    return result


PLACES = [[1, 2], [-2, -2], [0, 4], [2, 0], [-4, 0], [1, 2], [2**40, 0]]
for rule in ("update", "add", "sub", "max", "min"):
    for zero_init, shape in ((False, (3, 4)), (False, (3, 4, 2, 1, 3)), (True, (3, 4, 5))):
        case(
            f"scatter {rule}",
            lambda x, u, r=rule, z=zero_init: gg.scatter_nd(x, PLACES, u, reduce=r, zero_init=z),
            lambda x, u, r=rule, z=zero_init: scattered(x, u, PLACES, r, z),
            shape,
            (7, *shape[2:]),
        )
case(
    "set_rows",
    lambda x, rows: gg.set_rows(gg.assign(gg.Context().zeros(x.shape), x), [1, -1, 1], rows),
    lambda x, rows: scattered(x.swapaxes(0, 1), rows.swapaxes(0, 1), [[1], [-1], [1]], "update").swapaxes(0, 1),
    (2, 4, 5),
    (2, 3, 5),
)

for shape in RANKS:
    labels = np.arange(math.prod(shape[:-1])).reshape(shape[:-1]) % 5
    labels = np.where(labels == 2, -100, labels)
    for reduction in ("mean", "sum", "none"):

        def theirs(x, y, reduction=reduction):
            losses = F.cross_entropy(
                x.reshape(-1, x.shape[-1]), y.reshape(-1, *y.shape[x.ndim - 1 :]), reduction=reduction
            )
            return losses.reshape(x.shape[:-1]) if reduction == "none" else losses

        case(
            f"labels {reduction}",
            lambda x, y=labels, r=reduction: gg.cross_entropy(x, y, reduction=r),
            lambda x, y=labels, f=theirs: f(x, torch.tensor(y)),
            shape,
        )
        case(
            f"probabilities {reduction}",
            lambda x, y, r=reduction: gg.cross_entropy(x, gg.softmax(y), reduction=r),
            lambda x, y, f=theirs: f(x, y.softmax(-1)),
            shape,
            shape,
        )
