"""Batches of several shapes, clipping, accumulation, groups and schedules against PyTorch; and resuming."""

import numpy as np
import pytest
from devices import GPUS
from oracles import need
from support import normal

import ggml_cy as gg
from ggml_cy import nn

torch = need("torch")


def network():
    gg.manual_seed(0)
    return nn.Sequential(nn.Linear.new(5, 9), nn.Dropout(0.2), nn.BatchNorm.new(9), gg.tanh, nn.Linear.new(9, 3))


def batch(step):
    size = (6, 4, 7)[step % 3]
    return normal(size, 5, seed=step), np.arange(size) % 3


@pytest.mark.parametrize("backend", ["cpu", *GPUS])
@pytest.mark.parametrize(("name", "options"), [("AdamW", {}), ("SGD", {"momentum": 0.8})])
@pytest.mark.parametrize("n_batches", [1, 3])
def test_against_pytorch(name, options, n_batches, backend):
    first, second = nn.Linear.new(5, 9), nn.Linear.new(9, 3)
    twins = [
        [torch.tensor(t.numpy(), requires_grad=True) for t in one.parameters().values()] for one in (first, second)
    ]
    own = {"weight_decay": 0.5} if name == "AdamW" else {}
    optimizer = getattr(gg.optim, name)(
        lambda x, y: gg.cross_entropy(second(gg.tanh(first(x))), y),
        [{"params": first, "lr_scale": 0.25, **own}, second],
        lr=gg.optim.cosine(0.05, 8),
        clip=0.3,
        backend=backend,
        **options,
    )
    peer = getattr(torch.optim, name)(
        [{"params": twins[0], "lr": 0.0125, **own}, {"params": twins[1]}], 0.05, **options
    )
    schedule, F = torch.optim.lr_scheduler.CosineAnnealingLR(peer, 8), torch.nn.functional
    for step in range(8):
        peer.zero_grad()
        for i in range(n_batches):
            x, y = batch(step + i)
            loss = F.cross_entropy(F.linear(F.linear(torch.tensor(x), *twins[0]).tanh(), *twins[1]), torch.tensor(y))
            (loss / n_batches).backward()
            ours = optimizer.step if i == n_batches - 1 else optimizer.accumulate
            assert ours(x, y) == pytest.approx(loss.item(), rel=1e-4)
        norm = torch.nn.utils.clip_grad_norm_([*twins[0], *twins[1]], 0.3)
        assert optimizer.gradient_norm == pytest.approx(norm.item(), rel=1e-4)
        peer.step()
        schedule.step()
    for ours, theirs in zip(optimizer.parameters, [*twins[0], *twins[1]], strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.detach(), atol=1e-5)


def test_schedules():
    assert [gg.optim.linear(1, 6, warmup=2, final=0.2)(step) for step in range(8)] == pytest.approx(
        [0.5, 1, 1, 0.8, 0.6, 0.4, 0.2, 0.2]
    )


@pytest.mark.parametrize("file", ["state.gguf", "state.safetensors"])
@pytest.mark.parametrize(("name", "options"), [("AdamW", {}), ("SGD", {"momentum": 0.8})])
@pytest.mark.parametrize("stop", [0, 4, 5])
def test_resuming_is_exact(name, options, stop, file, tmp_path):
    """With dropout and running statistics, between two accumulated batches, and with other threads and seed."""

    def start(**more):
        net = network()
        lr = gg.optim.cosine(0.1, 5)
        return net, getattr(gg.optim, name)(lambda x, y: gg.cross_entropy(net(x), y), net, lr=lr, **options, **more)

    def run(optimizer, steps):
        return [(optimizer.step if step % 2 else optimizer.accumulate)(*batch(step)) for step in steps]

    net, optimizer = start(n_threads=1, seed=1)
    run(optimizer, range(stop))
    optimizer.save(tmp_path / file, {"step": stop})
    expected = run(optimizer, range(stop, 10))

    other_net, other = start(n_threads=3, seed=2)
    run(other, range(3))  # whose state must go
    assert other.load(tmp_path / file) == {"step": stop}
    assert run(other, range(stop, 10)) == expected
    assert all(map(np.array_equal, net.parameters().values(), other_net.parameters().values()))


def test_resuming_with_a_loss_that_is_a_tensor(tmp_path):
    def start(kind):
        x = gg.Context().variable([-1.2, 1.0, 0.3])
        loss = (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()
        return kind(loss if kind is gg.optim.LBFGS else loss * gg.Random(0).uniform(), [x])

    for kind in (gg.optim.LBFGS, gg.optim.AdamW):
        first, second = start(kind), start(kind)
        for _ in range(4):
            first.step()
        first.save(tmp_path / "state")
        second.load(tmp_path / "state")
        assert [first.step() for _ in range(5)] == [second.step() for _ in range(5)]
    with pytest.raises(gg.FormatError, match="saved by 'AdamW'"):
        start(gg.optim.SGD).load(tmp_path / "state")


def test_recomputing_keeps_less_and_gives_the_same_steps():
    def run(recompute):
        gg.manual_seed(0)
        blocks = [
            nn.Block(nn.LayerNorm.new(32), nn.Attention.new(32, 2), nn.LayerNorm.new(32), nn.MLP.new(32, 256))
            for _ in range(10)
        ]
        net = nn.Sequential(nn.Dropout(0.1), *blocks)
        optimizer = gg.optim.SGD(lambda x: gg.square(net(x)).mean(), net, lr=0.1, recompute=recompute)
        return [optimizer.step(normal(2, 100, 32)) for _ in range(3)], optimizer.plan.buffer_size

    (kept, size), (again, smaller) = run(False), run(True)
    assert again == pytest.approx(kept, rel=1e-5) and smaller < size / 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net, loss: gg.optim.SGD(loss, [{"params": net, "eps": 1}]), "cannot set 'eps'"),
        (lambda net, loss: gg.optim.SGD(loss, net, clipping=1), "no option 'clipping'"),
        (lambda net, loss: gg.optim.SGD(loss, net).update(), "accumulate first"),
        (lambda net, loss: gg.optim.SGD(loss, net).step(gg.ones((2, 5))), "arrays, not tensors"),
        (lambda net, loss: gg.optim.SGD(lambda: net.weight.sum(), net).step(), "parameter bias; freeze it"),
        (lambda net, loss: gg.optim.SGD(lambda: 1.0, net).step(), "must return tensors"),
        (lambda net, loss: gg.optim.SGD(loss(gg.ones((2, 5))), net).step(1, 2), "one dict"),
    ],
)
def test_mistakes(call, message):
    net = nn.Linear.new(5, 3)
    with pytest.raises(gg.Error, match=message):
        call(net, lambda x: net(x).sum())
