"""A pickle names the module of each class and function. These modules of earlier releases have moved since."""

import importlib
import sys
from types import ModuleType
from typing import Any

# Where the names of each are now. A package is listed too if it is gone.
MOVED = {
    # Release 0.1
    "ggml_cy.models.checkpoint": "ggml_cy.models",
    "ggml_cy.models.generation": "ggml_cy.models",
    "ggml_cy.models.language_model": "ggml_cy.models",
    "ggml_cy.models.settings": "ggml_cy.models",
    "ggml_cy.models.tokenizer": "ggml_cy.models",
    # Release 92cdce6
    "ggml_cy._arrays": "ggml_cy",
    "ggml_cy._arrays.creation": "ggml_cy",
    "ggml_cy._arrays.elementwise": "ggml_cy",
    "ggml_cy._arrays.manipulation": "ggml_cy",
    "ggml_cy._arrays.products": "ggml_cy",
    "ggml_cy._arrays.statistics": "ggml_cy",
    "ggml_cy._arrays.volumes": "ggml_cy",
    "ggml_cy._aten": "ggml_cy.importers",
    "ggml_cy._aten.registry": "ggml_cy.importers",
    "ggml_cy._dtype": "ggml_cy",
    "ggml_cy._errors": "ggml_cy._base.errors",
    "ggml_cy._function": "ggml_cy.graphs.function",
    "ggml_cy._profile": "ggml_cy",
    "ggml_cy._settings": "ggml_cy.models",
    "ggml_cy._write": "ggml_cy",
    "ggml_cy.importers._pytorch": "ggml_cy.importers",
    "ggml_cy.optim._descent": "ggml_cy.optim",
    "ggml_cy.optim._lbfgs": "ggml_cy.optim",
    "ggml_cy.optim._optimizer": "ggml_cy.optim",
}


class _Moved(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # such as __file__, for which tools ask every module
            raise AttributeError(name)
        return getattr(importlib.import_module(MOVED[self.__name__]), name)


def install() -> None:
    for name in MOVED:
        sys.modules.setdefault(name, _Moved(name))
