"""A kind of model that a user adds."""

import json
import os
import pickle
import sys
import types

import numpy as np
import pytest
from support import nmse, normal, python

import ggml_cy as gg
from ggml_cy.models import Family, Weight, architectures, register, registry

MATRIX = normal(8, 64)


class Projector(gg.Model):
    def __init__(self, file, *, n_threads=None):
        super().__init__(file, n_threads)
        self.weight = file.tensors["projection.weight"]

    def __call__(self, x):
        return gg.compute(x @ self.weight.T)[0]


class Projection(Family):
    name, model_type, model = "projection", "my_projection", Projector

    @classmethod
    def recognizes(cls, path, start):
        return start.startswith(b"\x93NUMPY")

    @classmethod
    def read_file(cls, path):
        values = np.load(path)
        return {"general.architecture": cls.name}, {"projection.weight": Weight(values.shape, "f32", lambda: values)}

    @classmethod
    def read_checkpoint(cls, folder, config):
        return cls.read_file(folder / config.get("file", str))


@pytest.fixture
def source(tmp_path):
    np.save(tmp_path / "matrix.npy", MATRIX)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "my_projection", "file": "matrix.npy"}))
    yield tmp_path
    while Projection in registry.FAMILIES:
        registry.FAMILIES.remove(Projection)


def test_a_registered_family_is_loaded_converted_and_pickled(source):
    with pytest.raises(gg.UnsupportedError, match="my_projection"):
        gg.load(source)
    register(Projection)
    gg.convert(source / "matrix.npy", source / "small.gguf", quantize="q8_0")
    models = [gg.load(source / name, n_threads=1) for name in ("matrix.npy", ".", "small.gguf")]
    assert [model.weight.dtype for model in models] == ["f32", "q8_0", "q8_0"]
    with pytest.raises(gg.ArgumentError, match="context_length"):
        gg.load(source, context_length=5)

    data = pickle.dumps(models)
    registry.FAMILIES.remove(Projection)  # as in another process
    x = normal(3, 64)
    for model in pickle.loads(data):
        assert model.n_threads == 1 and nmse(model(x), x @ MATRIX.T) < 1e-3


# As a notebook's cell, which has no source file.
CELL = """
import functools
from ggml_cy.models import register
from ggml_cy.models.architectures.llama import Llama

FACTORS = {"context": 1, "unused": {"a", "b", "c"}}

@functools.cache
def shortened(length, by=100):
    return length - by

class Base(Llama):
    spare = 0

@register
class Mine(Base):
    @classmethod
    def import_checkpoint(cls, config, weights):
        settings = super().import_checkpoint(config, weights)
        length = shortened(settings["context_length"]) // FACTORS["context"] - cls.spare
        return settings | {"context_length": length + 0}

    def __call__(self, step, caches):
        return super().__call__(step, caches) * 1
"""


@pytest.fixture
def run_cell(monkeypatch, tmp_path):
    monkeypatch.setenv("GGML_CY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setitem(sys.modules, "notebook", notebook := types.ModuleType("notebook"))
    known = list(architectures.ARCHITECTURES)
    yield lambda code: exec(code, vars(notebook))
    architectures.ARCHITECTURES[:] = known


def converted(source):
    model = gg.load(source, n_threads=1)
    return model.context_length, os.stat(model.path).st_ctime_ns


def test_a_conversion_follows_the_code_of_its_class(run_cell, checkpoint):
    assert converted(checkpoint)[0] == 700
    changes = [("", ""), ("+ 0", "+ 1"), ("by=100", "by=200"), ('t": 1', 't": 2'), ("e = 0", "e = 7"), ("- by", "+ by")]
    code, lengths = CELL, []
    for old, new in changes:
        run_cell(code := code.replace(old, new))
        lengths.append(converted(checkpoint)[0])
    assert lengths == [600, 601, 501, 251, 244, 444]
    del architectures.ARCHITECTURES[: len(changes)]
    assert converted(checkpoint)[0] == 700


def test_other_changes_do_not_convert_again(run_cell, checkpoint):
    run_cell(CELL)
    first = converted(checkpoint)
    for code in (f"# A comment\n{CELL}", CELL.replace("* 1", "* 2"), CELL.replace("spare = 0", 'name = "unrelated"')):
        run_cell(code)
        assert converted(checkpoint) == first
        run_cell(CELL)
    script = f"{CELL}\nimport sys, ggml_cy; ggml_cy.load(sys.argv[1])"
    python("-c", script, checkpoint, check=True)
    assert converted(checkpoint) == first


def test_a_conversion_follows_the_code_of_its_family(source):
    class Doubled(Projection):
        @classmethod
        def read_file(cls, path):
            metadata, weights = super().read_file(path)
            return metadata, {name: one.rearranged(lambda x: 2 * x, one.shape) for name, one in weights.items()}

    for family, factor in [(Projection, 1), (Doubled, 2)]:
        register(family)
        for name in ("matrix.npy", "."):
            np.testing.assert_array_equal(gg.load(source / name, quantize="f32").weight.numpy(), factor * MATRIX)
    registry.FAMILIES.remove(Doubled)


def test_an_adapter_that_a_family_cannot_apply_is_refused(source):
    register(Projection)
    (source / "adapter_config.json").write_text("{}")
    for attempt in (lambda: gg.load(source), lambda: gg.convert(source, source / "out.gguf")):
        with pytest.raises(gg.UnsupportedError, match=r"adapter.* cannot be applied to a projection model"):
            attempt()
