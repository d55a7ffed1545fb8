"""Functions, programs of named ops, saved files, and the cache of plans."""

from ggml_cy._core import _use_graph_files
from ggml_cy.graphs import aten, files  # noqa: F401 (a saved program may name ATen's ops)

_use_graph_files(files.save, files.load)
