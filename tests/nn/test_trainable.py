"""Modules that make their own variables, against PyTorch's."""

import numpy as np
import pytest
from oracles import need
from support import nmse, normal

import ggml_cy as gg
from ggml_cy import nn

torch = need("torch")
T = torch.nn

LAYERS = {
    "linear": (lambda: nn.Linear.new(7, 5), lambda: T.Linear(7, 5), (2, 3, 7)),
    "no bias": (lambda: nn.Linear.new(7, 5, bias=False), lambda: T.Linear(7, 5, bias=False), (3, 7)),
    "conv 1": (lambda: nn.Conv1d.new(3, 4, 5, stride=2), lambda: T.Conv1d(3, 4, 5, stride=2), (2, 3, 11)),
    "conv 2": (
        lambda: nn.Conv2d.new(4, 6, (3, 2), padding=1, groups=2),
        lambda: T.Conv2d(4, 6, (3, 2), padding=1, groups=2),
        (2, 4, 5, 7),
    ),
    "layer norm": (lambda: nn.LayerNorm.new(7), lambda: T.LayerNorm(7), (2, 3, 7)),
    "rms norm": (lambda: nn.RMSNorm.new(7), lambda: T.RMSNorm(7, 1e-5), (3, 7)),
    "group norm": (lambda: nn.GroupNorm.new(2, 6), lambda: T.GroupNorm(2, 6), (2, 6, 5)),
    "batch norm 1": (lambda: nn.BatchNorm.new(6), lambda: T.BatchNorm1d(6), (5, 6)),
    "batch norm 2": (lambda: nn.BatchNorm.new(3), lambda: T.BatchNorm2d(3), (2, 3, 5, 4)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_trains_as_pytorchs(name, tmp_path):
    make_ours, make_theirs, shape = LAYERS[name]
    ours, theirs = make_ours(), make_theirs()
    ours.save(tmp_path / "layer.safetensors")
    unused = theirs.load_state_dict(need("safetensors.torch").load_file(tmp_path / "layer.safetensors"), strict=False)
    assert not unused.unexpected_keys and set(unused.missing_keys) <= {"num_batches_tracked"}

    optimizer = gg.optim.SGD(lambda x: gg.sin(ours(x) + 1).mean(), ours, lr=0.3)
    peer = torch.optim.SGD(theirs.parameters(), lr=0.3)
    for step in range(3):
        x = normal(shape[0] + step % 2, *shape[1:], seed=step) * 2 + 1
        peer.zero_grad()
        (expected := (theirs(torch.tensor(x)) + 1).sin().mean()).backward()
        peer.step()
        assert optimizer.step(x) == pytest.approx(expected.item(), rel=1e-4)
    assert nmse(gg.function(ours)(x), theirs.eval()(torch.tensor(x)).detach().numpy()) < 1e-9


@pytest.mark.parametrize("causal", [True, False])
def test_attention_over_a_batch(causal):
    ours, theirs = nn.Attention.new(24, 3, causal=causal), T.MultiheadAttention(24, 3, batch_first=True)
    for name in ("weight", "bias"):
        joined = np.concatenate([getattr(one, name).numpy() for one in ours.projections])
        getattr(theirs, f"in_proj_{name}").data = torch.tensor(joined)
        getattr(theirs.out_proj, name).data = torch.tensor(getattr(ours.out, name).numpy())
    x = torch.tensor(normal(3, 37, 24))
    mask = torch.ones(37, 37, dtype=torch.bool).triu(1) if causal else None
    assert nmse(gg.function(ours)(x.numpy()), theirs(x, x, x, attn_mask=mask)[0].detach().numpy()) < 1e-10


def test_each_sequence_of_a_batch_has_its_own_positions():
    mixer = nn.Attention.new(16, 4, n_kv_heads=2, rotary=nn.Rotary(), window=5)
    block = gg.function(nn.Block(nn.RMSNorm.new(16), mixer, nn.RMSNorm.new(16), nn.GatedMLP.new(16, 20)))
    x = normal(2, 9, 16)
    assert nmse(block(x)[1], block(x[1])) < 1e-10


def test_new_weights_are_drawn_as_in_pytorch():
    pairs = [(nn.Linear.new(300, 200), T.Linear(300, 200)), (nn.Conv2d.new(30, 200, 3), T.Conv2d(30, 200, 3))]
    for ours, theirs in [*pairs, (nn.Embedding.new(300, 200), T.Embedding(300, 200))]:
        ours, theirs = ours.weight.numpy(), theirs.weight.detach().numpy()
        assert ours.shape == theirs.shape and ours.std() == pytest.approx(theirs.std(), rel=0.03)
        assert abs(ours.mean()) < ours.std() / 30
    with pytest.raises(gg.DTypeError, match=r"Linear\.new"):
        nn.Linear(3, 4)


def test_dropout_drops_only_in_training():
    w, dropout = gg.Context().variable(np.ones(20_000)), nn.Dropout(0.25)
    optimizer = gg.optim.SGD(lambda: ((y := dropout(w)).sum(), y), [w], lr=1, seed=0)
    optimizer.step()
    (first,) = optimizer.outputs
    assert set(first) == {0, np.float32(4 / 3)} and (first == 0).mean() == pytest.approx(0.25, abs=0.01)
    np.testing.assert_allclose(w.numpy(), 1 - first, atol=1e-6)  # the gradient has the same mask
    optimizer.step()
    assert 0.3 < ((optimizer.outputs[0] == 0) != (first == 0)).mean() < 0.45
    assert np.array_equal(dropout(w).numpy(), w.numpy())


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm.new(3)])
def test_a_loss_that_was_built_for_inference_is_refused(layer):
    w = gg.Context().variable(normal(4, 3))
    with pytest.raises(gg.StateError, match=r"nn\.training"):
        gg.optim.SGD(layer(w).sum(), [w])
    for is_on in (True, False):
        with nn.training(is_on):
            assert gg.optim.SGD(layer(w).sum(), [w]).n_steps == 0


def network():
    return nn.Sequential(nn.Linear.new(4, 6), nn.BatchNorm.new(6), gg.tanh, nn.Linear.new(6, 2))


def values_of(module):
    return {name: tensor.tolist() for name, tensor in module.parameters().items()}


def test_freezing_holds_before_and_after_an_optimizer_is_made():
    net = network()
    net.layers[0].freeze()
    optimizer = gg.optim.AdamW(lambda x: gg.square(net(x) - 1).mean(), net.parameters())

    def changed():
        before = values_of(net)
        optimizer.step(normal(5, 4))
        return {name.split(".")[1] for name, values in values_of(net).items() if values != before[name]}

    assert changed() == {"1", "3"}
    net.unfreeze().layers[1].freeze()
    assert changed() == {"0", "3"}  # a frozen batch norm keeps its statistics too
    assert len(optimizer.parameters) == 4 and not net.unfreeze().layers[1].running_mean.trainable
    net.freeze()
    with pytest.raises(gg.StateError, match="frozen"):
        changed()


@pytest.mark.parametrize("name", ["net.gguf", "net.safetensors", "net"])
def test_saving_and_loading(name, tmp_path):
    first, second, x = network(), network(), normal(3, 4)
    run = gg.function(second)
    assert not np.array_equal(run(x), gg.function(first)(x))
    first.save(path := tmp_path / name)
    assert values_of(second.load(path)) == values_of(first) and np.array_equal(run(x), gg.function(first)(x))

    wider = nn.Sequential(*network().layers[:3], nn.Linear.new(6, 3))
    before = values_of(wider)
    with pytest.raises(gg.FormatError, match=r"layers\.3\.weight of shape \(2, 6\)"):
        wider.load(path)
    assert values_of(wider) == before
    with pytest.raises(gg.FormatError, match="no variable of the module"):
        nn.Sequential(first.layers[0]).load(path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(gg.FormatError):
        second.load(path)


class Network(T.Module):
    def __init__(self, is_tied):
        super().__init__()
        self.conv, self.norm, self.square = T.Conv2d(2, 4, 3), T.BatchNorm2d(4), T.Parameter(torch.randn(36, 36) / 6)
        self.layer = T.TransformerEncoderLayer(36, 3, 20, batch_first=True)
        self.rows = self.square if is_tied else T.Parameter(torch.randn(5, 36))

    def forward(self, x):
        x = self.norm(self.conv(x)).relu().flatten(1) @ self.square
        return self.layer(x[:, None] + self.rows[:5])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("importer", ["torch", "onnx"])
def test_an_imported_function_trains(importer, tmp_path):
    torch.manual_seed(0)
    theirs, x = Network(is_tied=importer == "torch").eval(), torch.tensor(normal(3, 2, 5, 5))
    for tensor in theirs.parameters():  # the exporter to ONNX makes one tensor of equal ones
        tensor.data += torch.randn_like(tensor) / 50
    if importer == "torch":
        function = gg.from_torch(theirs, (x,))
    else:
        need("onnxscript")
        torch.onnx.export(theirs, (x,), tmp_path / "net.onnx", optimize=False, verbose=False)
        function = gg.from_onnx(tmp_path / "net.onnx")
    net, before = nn.Imported(function), function(x.numpy())
    optimizer = gg.optim.SGD(lambda x: gg.sin(net(x) + 1).mean(), net, lr=0.5)
    peer = torch.optim.SGD(theirs.parameters(), lr=0.5)
    for _ in range(3):
        peer.zero_grad()
        (expected := (theirs(x) + 1).sin().mean()).backward()
        peer.step()
        assert optimizer.step(x.numpy()) == pytest.approx(expected.item(), rel=1e-4)

    net.function().save(tmp_path / "trained.gguf")
    after = gg.Function.load(tmp_path / "trained.gguf")(x.numpy())
    assert nmse(after, theirs(x).detach().numpy()) < 1e-8 < 1e-4 < nmse(after, before)
    assert np.array_equal(function(x.numpy()), before)
