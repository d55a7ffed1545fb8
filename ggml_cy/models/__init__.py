"""Models, written on the public API: loading, converting and running them."""

from ggml_cy.models.conversion import convert
from ggml_cy.models.generation import Generation
from ggml_cy.models.language_model import LanguageModel
from ggml_cy.models.loading import load
from ggml_cy.models.tokenizer import Tokenizer

__all__ = ["Generation", "LanguageModel", "Tokenizer", "convert", "load"]
