"""Trees of modules: their names, their copies and how they print."""

import collections
import dataclasses

import numpy as np
import pytest

import ggml_cy as gg
from ggml_cy import nn

RANDOM = np.random.default_rng(0)


def weight(*shape):
    return gg.Context().tensor(RANDOM.normal(size=shape).astype(np.float32))


def computed(tensor):
    return gg.Graph(tensor).plan().compute()[0]


Pair = collections.namedtuple("Pair", "first second")


class PlainLayer:
    """Not a Module, and it refers back to its owner."""

    def __init__(self, owner):
        self.owner, self.inner = owner, nn.Linear(weight(3, 3))

    def __call__(self, x):
        return self.inner(x)


class Net(nn.Module):
    def __init__(self):
        self.embed = nn.Embedding(weight(5, 3))
        self.body = nn.Sequential(nn.Linear(weight(3, 3), weight(3)), gg.relu, PlainLayer(self))
        self.norms = {"pair": Pair(nn.RMSNorm(weight(3)), 7)}
        self.output = nn.Linear(self.embed.weight)

    def __call__(self, ids):
        return self.output(self.norms["pair"].first(self.body(self.embed(ids))))


def test_weights_and_modules_are_named_by_their_paths():
    net = Net()
    assert list(net.parameters()) == [
        "embed.weight",
        "body.layers.0.weight",
        "body.layers.0.bias",
        "body.layers.2.inner.weight",
        "norms.pair.0.weight",
    ]
    assert net.parameters()["body.layers.0.bias"] is net.body.layers[0].bias
    assert list(net.modules()) == ["embed", "body", "body.layers.0", "body.layers.2.inner", "norms.pair.0", "output"]


def test_a_replaced_tree_shares_the_rest_and_leaves_the_original():
    net, ids = Net(), gg.Context().tensor([4, 0, 2])
    before = computed(net(ids))
    table, norm = weight(5, 3), nn.LayerNorm(weight(3))
    other = net.replaced({"embed.weight": table, "norms.pair.0": norm, "body.layers.2.inner": gg.tanh})

    assert other.embed.weight is other.output.weight is table
    assert other.norms["pair"] == Pair(norm, 7)
    assert other.body.layers[2].owner is other
    assert other.body.layers[0] is net.body.layers[0]
    expected = nn.Linear(table)(norm(gg.tanh(gg.relu(net.body.layers[0](gg.get_rows(table, ids))))))
    np.testing.assert_array_equal(computed(other(ids)), computed(expected))
    np.testing.assert_array_equal(computed(net(ids)), before)
    deep = net.replaced({"embed": gg.relu})  # which the plain layer reaches only through its owner
    assert deep.body.layers[2].owner is deep and net.body.layers[2].owner is net
    with pytest.raises(gg.ArgumentError, match=r"Net has no module or parameter 'body\.9'"):
        net.replaced({"body.9": norm})


def test_a_tree_prints_its_shapes_and_folds_equal_layers():
    @dataclasses.dataclass
    class Stack(nn.Module):
        blocks: list
        norm: nn.RMSNorm
        eps: float = 0.5

    blocks = [nn.MLP(nn.Linear(weight(8, 4), weight(8)), nn.Linear(weight(4, 8)), gg.relu) for _ in range(3)]
    assert repr(Stack(blocks, nn.RMSNorm(weight(4), 0.25))).splitlines() == [
        "Stack(",
        "  blocks=[3 x MLP(up=Linear(weight=f32[8, 4], bias=f32[8]), down=Linear(weight=f32[4, 8]), activation=relu)],",
        "  norm=RMSNorm(weight=f32[4], eps=0.25),",
        ")",
    ]


def test_low_rank_layers_equal_their_merged_weights():
    table, bias, down, up, x = weight(5, 3), weight(5), weight(2, 3), weight(5, 2), weight(4, 3)
    merged = table.numpy() + 0.5 * up.numpy() @ down.numpy()
    linear = nn.LoRALinear(nn.Linear(table, bias), down, up, scale=0.5)
    np.testing.assert_allclose(computed(linear(x)), x.numpy() @ merged.T + bias.numpy(), atol=1e-5)
    embedding = nn.LoRAEmbedding(nn.Embedding(table, scale=3), up, gg.Context().tensor(down.numpy().T), scale=0.5)
    np.testing.assert_allclose(computed(embedding(gg.Context().tensor([4, 1]))), 3 * merged[[4, 1]], atol=1e-5)


def test_every_block_is_a_module():
    kinds = [getattr(nn, name) for name in nn.__all__]
    blocks = [kind for kind in kinds if isinstance(kind, type) and "__call__" in vars(kind)]
    assert len(blocks) > 15
    assert all(issubclass(kind, nn.Module) for kind in blocks)
