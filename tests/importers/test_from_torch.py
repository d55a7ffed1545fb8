"""What `from_torch` accepts and refuses, and how its function is called."""

import numpy as np
import pytest
from oracles import need
from support import normal, python

import ggml_cy as gg

torch = need("torch")
Dim = torch.export.Dim


def module_of(forward, **weights):
    module = type("Module", (torch.nn.Module,), {"forward": forward})()
    for name, value in weights.items():
        module.register_buffer(name, value)
    return module.eval()


@pytest.fixture(scope="module")
def nested():
    def forward(self, x, pair, *, gain=1.0):
        return {"sum": x * gain + pair["a"][::2], "rest": (pair["ids"] + 1, [x.shape[0], None])}

    rows = Dim("rows", min=3, max=9)
    example = torch.ones(4, 2), {"a": torch.ones(8, 2), "ids": torch.ones(1, dtype=torch.int64)}
    axes = {"x": {0: rows}, "pair": {"a": {0: 2 * rows}, "ids": None}, "gain": None}
    return gg.from_torch(module_of(forward), example, {"gain": 2.0}, dynamic_shapes=axes)


def test_arguments_and_results_keep_their_structure(nested):
    x, pair = normal(5, 2), {"ids": np.int32([7]), "a": normal(10, 2).astype(float)}
    for result in nested(x, pair), nested(pair=pair, gain=2.0, x=x):
        np.testing.assert_allclose(result["sum"], 2 * x + pair["a"][::2], atol=1e-6)
        assert result["rest"][0].tolist() == [8] and result["rest"][1] == [5, None]


@pytest.mark.parametrize(
    ("rows", "others", "error", "message"),
    [
        (10, {}, gg.ShapeError, r"x.shape\[0\] <= 9"),
        (2, {}, gg.ShapeError, ">= 3"),
        (4, {"x": normal(4, 3)}, gg.ShapeError, "dynamic_shapes"),
        (4, {"x": normal(5, 2)}, gg.ShapeError, "must have shape"),
        (4, {"x": normal(4)}, gg.ShapeError, "2 axes"),
        (4, {"gain": 3.0}, gg.ArgumentError, "gain must be as it was"),
        (4, {"other": 1}, gg.ArgumentError, "x, pair, gain"),
        (4, {"pair": {"a": normal(8, 2), "ids": normal(1)}}, gg.DTypeError, "got floats"),
    ],
)
def test_a_call_that_does_not_fit_the_example_raises(nested, rows, others, error, message):
    with pytest.raises(error, match=message):
        nested(**{"x": normal(rows, 2), "pair": {"a": normal(2 * rows, 2), "ids": np.int64([1])}} | others)


def test_a_function_shows_its_arguments(nested):
    shown = "x: f32[x.shape[0], 2], pair: {'a': f32[(2 * x.shape[0]), 2], 'ids': i64[1]}, gain: 2.0"
    assert repr(nested) == f"<Function({shown})>"


def test_an_exported_program(tmp_path):
    layer = torch.nn.Linear(3, 2)
    torch.export.save(
        torch.export.export(layer, (torch.ones(4, 3),), dynamic_shapes=[{0: Dim.DYNAMIC}]), tmp_path / "a.pt2"
    )
    exported, x = torch.export.load(tmp_path / "a.pt2"), torch.randn(7, 3)
    np.testing.assert_allclose(gg.from_torch(exported)(input=x), layer(x).detach(), atol=1e-6)
    with pytest.raises(gg.ArgumentError, match="give it alone"):
        gg.from_torch(exported, (x,))


def test_a_branch_on_a_size_holds_only_for_its_side():
    module = module_of(lambda self, x: x + 1 if x.shape[0] % 3 != 1 else x - 1)
    function = gg.from_torch(module, (torch.ones(3),), dynamic_shapes=[{0: Dim.AUTO}])
    assert function(np.ones(5)).tolist() == [2] * 5
    with pytest.raises(gg.ShapeError, match="% 3"):
        function(np.ones(4))


def test_a_branch_on_a_size_of_one_holds_only_for_its_side():
    def forward(self, a, b, c, free):
        return a.sum() * (2 if a.shape[0] == 1 else 1) + (b if b.shape[0] > 1 else -b).sum() + free.sum(), (
            c if c.shape[0] - 1 else -c
        ) + 1

    example, sizes = torch.ones(3), torch.export.ShapesCollection()
    sizes[example] = {0: Dim.DYNAMIC}
    function = gg.from_torch(module_of(forward), (example,) * 4, dynamic_shapes=sizes)
    assert function(*map(np.ones, (2, 4, 5, 1)))[0] == 7
    for lengths in (1, 2, 2, 2), (2, 1, 2, 2), (2, 2, 1, 2):
        with pytest.raises(gg.ShapeError, match="exported for sizes"):
            function(*map(np.ones, lengths))


def test_all_unsupported_ops_are_in_one_error():
    module = module_of(lambda self, x: (x.lgamma(), x.digamma(), x.nonzero(), x * x.sum().item()))
    with pytest.raises(gg.UnsupportedError, match=r"_local_scalar_dense.*digamma.*lgamma.*nonzero.*register"):
        gg.from_torch(module, (torch.ones(3),))


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (torch.nn.Dropout(), "eval"),
        (torch.nn.BatchNorm1d(3), "writes to running_mean.*eval"),
        (module_of(lambda self, x: x if x.sum() > 0 else -x), "cannot trace"),
        (module_of(lambda self, x: x.to(torch.complex64)), "complex64"),
        (torch.nn.AdaptiveMaxPool1d(2, return_indices=True), "only the values"),
        (module_of(lambda self, x: x.flatten().stft(4, return_complex=True).exp().abs()), "cannot take complex"),
    ],
)
def test_what_cannot_be_obeyed_is_refused(module, message):
    with pytest.raises(gg.UnsupportedError, match=message):
        gg.from_torch(module, (torch.ones(2, 3),))


@pytest.mark.parametrize(
    "options", [{"module": 1}, {"args": torch.ones(1)}, {"kwargs": 1}, {"quantize": "i8"}, {"n_threads": "2"}]
)
def test_an_argument_of_the_wrong_type_raises(options):
    with pytest.raises(gg.DTypeError):
        gg.from_torch(**{"module": torch.nn.ReLU(), "args": (torch.ones(1),)} | options)


def test_a_registered_op_is_needed_again_after_saving(tmp_path):
    @torch.library.custom_op("ours::swish", mutates_args=())
    def swish(x: torch.Tensor, beta: float = 2.0) -> torch.Tensor:
        return x * (beta * x).sigmoid()

    swish.register_fake(lambda x, beta=2.0: torch.empty_like(x))
    gg.importers.register("ours.swish")(lambda x, beta: x * gg.sigmoid(beta * x))
    function = gg.from_torch(module_of(lambda self, x: swish(x)), (x := torch.randn(5),))
    np.testing.assert_allclose(function(x), swish(x), atol=1e-6)
    function.save(path := tmp_path / "swish.gguf")
    assert "no converter: ours.swish" in python("-c", f"import ggml_cy; ggml_cy.Function.load({str(path)!r})").stderr


def test_constants_of_every_kind_load_without_pytorch(tmp_path):
    weights = {"flags": torch.rand(2, 1, 3, 1, 2) > 0.5, "pixels": torch.tensor([200, 3], dtype=torch.uint8)}
    weights |= {"half": torch.tensor(1.5, dtype=torch.bfloat16), "none": torch.ones(0, 2)}
    weights = {f"w_{name}": value for name, value in weights.items()}
    module = module_of(lambda m, x: torch.cat([x, m.w_none]) * m.w_flags * m.w_half + m.w_pixels, **weights)
    gg.from_torch(module, (torch.ones(1, 2),)).save(path := tmp_path / "f.gguf")
    script = f"import sys, numpy, ggml_cy; print(ggml_cy.Function.load({str(path)!r})(numpy.ones((1, 2))).sum())"
    done = python("-c", f"{script}; assert 'torch' not in sys.modules", check=True)
    assert float(done.stdout) == module(torch.ones(1, 2)).sum()
