"""PyTorch's functions, imported at one size and compared with PyTorch at another."""

import itertools
import math

import numpy as np
import pytest
from oracles import need

import ggml_cy as gg

torch = need("torch")
F, ANY = torch.nn.functional, torch.export.Dim.AUTO
torch.manual_seed(0)
W, FILTERS, VECTOR = torch.randn(7, 6), torch.randn(4, 2, 3, 3), torch.rand(4) + 0.5
UNARY = "abs neg sign floor ceil trunc round exp expm1 exp2 erf erfc sin cos tan sinh cosh tanh atan asinh sigmoid"
POSITIVE = "sqrt rsqrt reciprocal log log1p log2 log10 asin acos atanh"
ACTIVATIONS = "relu relu6 elu selu celu gelu silu mish softplus softsign hardtanh hardswish hardsigmoid leaky_relu"

# Each takes floats of shape (batch, 4, height, 6), and integers from 0 to 3 of the same shape.


def elementwise(x, i):
    yield from (getattr(torch, name)(x) for name in UNARY.split())
    yield from (getattr(torch, name)(x.sigmoid()) for name in POSITIVE.split())
    yield from (getattr(F, name)(x) for name in [*ACTIVATIONS.split(), "logsigmoid", "glu"])
    yield from (F.gelu(x, approximate="tanh"), F.prelu(x, VECTOR), torch.acosh(x.abs() + 1), F.silu(x) * x[:1])
    yield from (torch.add(x, i, alpha=2), 2 - x, i / 3, i // -2, i % -3, torch.fmod(i - 2, 2), x % 0.7, x**3, 2**x)
    yield from (torch.div(i - 2, 2, rounding_mode="trunc"), (i + 20) ** 7, i**i, x.abs() ** 0.3, i << 2, i >> 1)
    yield from (
        x.clamp(-0.5),
        i.clamp(1, 2),
        x.clamp(max=x[:1]),
        torch.maximum(x, i),
        torch.atan2(x, i),
        x.lerp(-x, 0.3),
    )
    yield from ((x > 0) & (i != 1), (x <= i) | ~(i == 2), i ^ 1, torch.logical_xor(i, x > 0), (x / i).isinf())
    yield from (torch.where(x > 0, x, i), x.masked_fill(i == 0, -math.inf), (x / i).nan_to_num(), (x > 0) + (i > 1))
    yield from ((x * 3).int(), x.bool(), i.to(torch.uint8) + 254, torch.hypot(x, x[:1]), x / math.sqrt(6) * x.shape[2])


def shapes(x, i):
    yield from (x.flatten(1), x.mT, x.permute(3, 0, 2, 1).reshape(6, -1), x[:, None, 1:, ::2, -1], x.flip(1, 2))
    yield from (*x.chunk(2, 1), *x.unbind(1), x[:, :1].squeeze(1), x[:, :1].expand(2, -1, 5, -1, -1))
    yield from (torch.cat([x, i], 2), torch.stack([x, x], -1), x.repeat(1, 2, 1, 2), x.repeat(2, 1, 1, 1, 2))
    yield from (x.roll((1, -2), (2, 3)), x.tril(1), x.triu(), x.diagonal(1, 1, 3), x.unfold(3, 3, 2))
    yield from (F.pad(x, (1, -2, 0, 3), value=2), F.pad(x[None], (1, 1)), x.repeat_interleave(2, 1))
    yield from (F.pad(x, (2, 1, 1, 0), mode) for mode in ("reflect", "replicate", "circular"))
    yield from (F.pixel_shuffle(x, 2), torch.ones_like(i), x.new_zeros(x.shape[0], 2), torch.eye(x.shape[2]))
    yield from (torch.arange(1, x.shape[2], 2), torch.linspace(0, 1, 5), torch.full((2,), x.shape[2] // 2))


def indexing(x, i):
    rows = i[:, 0, 0, 0]
    yield from (x[:, rows], x[:, i[0, 0], :, i[0, 1]], x.index_select(1, rows), F.embedding(i, W), F.one_hot(i, 4))
    yield from (x.gather(3, i[:, :2]), x.scatter(1, i[:, :1], 2.0), x.scatter(3, i[..., :1], x), x.scatter_add(1, i, x))
    for rule in ("sum", "mean", "amax", "amin"):
        yield from (x.scatter_reduce(1, i, x * 2, rule, include_self=includes) for includes in (True, False))
    yield x.index_add(1, i[0, :, 0, 0], x)
    for index, value in [(np.s_[:, 1], 1.0), (np.s_[..., 1::2], x[..., :3]), (np.s_[:, rows], 2.0), (x > 0, 0.0)]:
        written = x.clone()
        written[index] = value
        yield written


def reductions(x, i):
    yield from (x.sum(), i.sum((0, 2)), x.mean(-1, True), x.amax((1, 2)), i.min(), *x.max(1), *x.min(-1, True))
    yield from (x.argmax(), x.argmin(2), x.prod(1), (i > 0).all(1), (i > 2).any(), x.logsumexp(2), x.cumsum(2))
    yield from (x.var(2), x.std((1, 3), correction=0), *torch.var_mean(x, 1), i.cumprod(1), x.norm(dim=1), x.norm(1))
    yield from (*x.sort(2, True), *i.sort(stable=True), *x.topk(2, 1), *x.topk(3, largest=False), x.argsort())
    yield from (torch.bucketize(x, torch.tensor([-1.0, 0, 2])), x.histc(5, -1, 1), x.histc(3), F.normalize(x))


def layers(x, i):
    yield from (F.linear(x, W, W[:, 0]), x @ W.T, x @ x.mT, x @ W[0], i @ i.mT, torch.einsum("bchw,ow->bohc", x, W))
    yield from (torch.addmm(W[:, 0], x[0, 0], W.T, beta=2, alpha=3), torch.baddbmm(x[0, :, :, :1], x[0], x[1].mT))
    yield from (F.layer_norm(x, (6,), W[0], W[1]), F.layer_norm(x, x.shape[2:]), F.rms_norm(x, (6,), W[0]))
    yield from (F.group_norm(x, 2, VECTOR, VECTOR), F.batch_norm(x, VECTOR, VECTOR, VECTOR), F.instance_norm(x))
    yield from (x.softmax(1), x.log_softmax(-1), x * torch.rsqrt(x.pow(2).mean(2, keepdim=True) + 0.1))
    attend, keys, mask = F.scaled_dot_product_attention, x[:, :, 1:], i[:, :1, :, :1].mT != 5 * i[:, :1, :, 1:2] - 3
    yield from (attend(x, keys, keys, is_causal=True), attend(x, x, -x, mask, scale=0.2), attend(x[0], x[1], x[1]))
    yield from (attend(x, x[:, :2], x[:, :2], enable_gqa=True), attend(x[None], x[None, :1], x[None, :1]))
    yield ((x @ x.mT / 2).masked_fill(~mask, -math.inf) + x[..., :1].mT).softmax(-1) @ x[..., :3]
    yield (x[0, 0] @ x[0, 1].T).softmax(1) @ x


def images(x, i):
    yield from (F.conv2d(x, FILTERS, VECTOR, 2, 1, groups=2), F.conv2d(x[:, :2], FILTERS, padding="same", dilation=2))
    yield F.conv3d(x[:, :2, None], FILTERS[:, :, None], padding=1)
    yield from (F.conv1d(x[:, :2, 0], FILTERS[:, :, 0]), F.conv_transpose2d(x, FILTERS, None, 2, 1, 1, 2, 2))
    yield from (F.max_pool2d(x, 3, 2, 1, ceil_mode=True), F.avg_pool2d(x, 2, ceil_mode=True), F.max_pool1d(x[0], 2))
    yield from (F.adaptive_avg_pool2d(x, (3, 4)), F.adaptive_max_pool2d(x, 2), F.adaptive_avg_pool2d(x, 1))
    for mode in ("nearest", "bilinear", "bicubic"):
        yield from (F.interpolate(x, (9, 5), mode=mode), F.interpolate(x, scale_factor=1.7, mode=mode))
    yield from (F.interpolate(x, 8, mode="bicubic", align_corners=True), F.interpolate(x[0], 9, mode="linear"))
    yield F.unfold(x, 2)


def sampling(x, i):
    for mode in ("bilinear", "bicubic"):
        yield from (F.interpolate(x, size, mode=mode, antialias=True) for size in ((3, 4), (20, 5)))
    for mode, padding in itertools.product(("nearest", "bilinear", "bicubic"), ("zeros", "border", "reflection")):
        yield F.grid_sample(x, x[..., :2], mode, padding, align_corners=mode == "bilinear")
    yield F.grid_sample(x[:, None], x[:, None, ..., :3], align_corners=False)
    yield from (*F.max_pool2d(x, 2, dilation=2, return_indices=True), *F.max_pool3d(x, 3, 2, 1, return_indices=True))
    yield from (
        F.avg_pool3d(x, 2, 2, 1, True, False),
        F.avg_pool2d(x, 3, divisor_override=2),
        F.local_response_norm(x, 3),
    )
    yield from (F.adaptive_avg_pool3d(x, (3, 2, 4)), F.adaptive_avg_pool2d(x.permute(0, 3, 1, 2), 1))


def others(x, i):
    yield from (x.masked_scatter(i > 1, 2 * x), *x.median(2), x.median(), torch.cdist(x, x[:1], 3), x.copysign(i - 2))
    yield from (torch.searchsorted(W[0].sort().values, x), torch.searchsorted(i.sort().values, i, right=True))
    yield from (F.embedding_bag(i[0, 0], W, mode=mode, padding_idx=1) for mode in ("sum", "mean", "max"))
    yield from (x[0, :, 0].clone().fill_diagonal_(0), (2 * x).as_strided((3, 2), (5, 1), 1))
    spectra = torch.stft(x[0].flatten(1), 16, 5, 12, torch.hann_window(12), normalized=True, return_complex=True)
    yield from (spectra[..., :-1].abs(), torch.view_as_real(spectra))


class Calls(torch.nn.Module):
    def __init__(self, family):
        super().__init__()
        self.family = family

    def forward(self, x, i):
        return list(self.family(x, i))


def operands(batch, height):
    torch.manual_seed(1)
    return torch.randn(batch, 4, height, 6), torch.randint(4, (batch, 4, height, 6))


@pytest.mark.slow
@pytest.mark.parametrize("family", [elementwise, shapes, indexing, reductions, layers, images, sampling, others])
def test_functions(family, tmp_path):
    module, given = Calls(family), operands(5, 11)
    gg.from_torch(module, operands(3, 7), dynamic_shapes=[{0: ANY, 2: ANY}] * 2).save(tmp_path / "calls.gguf")
    results = gg.Function.load(tmp_path / "calls.gguf")(*given)
    for place, (ours, theirs) in enumerate(zip(results, module(*given), strict=True)):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.numpy().dtype), place
        np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=2e-5, err_msg=f"result {place}")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
@pytest.mark.parametrize("options", [{"bias": False}, {"num_layers": 2, "bidirectional": True, "batch_first": True}])
def test_recurrent_layers_at_any_length(kind, options):
    layer = getattr(torch.nn, kind)(6, 5, **options).eval()
    function = gg.from_torch(layer, (torch.randn(3, 4, 6),), dynamic_shapes=[{0: ANY, 1: ANY}])
    for x in torch.randn(1, 2, 6), torch.randn(37, 21, 6):
        with torch.no_grad():
            torch.testing.assert_close(torch.utils._pytree.tree_map(torch.tensor, function(x)), layer(x))


@pytest.mark.filterwarnings("ignore")
def test_a_long_recurrence_has_a_gradient_in_a_callers_graph():
    layer, x = torch.nn.GRU(3, 2).eval(), torch.randn(20, 1, 3, requires_grad=True)
    given = gg.Context().variable(x.detach().numpy())
    (gradient,) = gg.grad(gg.from_torch(layer, (x.detach(),))(given)[0].sum(), [given])
    np.testing.assert_allclose(gradient.numpy(), torch.autograd.grad(layer(x)[0].sum(), x)[0], atol=1e-5)
