"""A kind of model that a user adds."""

import json
import pickle

import numpy as np
import pytest
from support import nmse, normal

import ggml_cy as gg
from ggml_cy.models import Family, Weight, register, registry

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
