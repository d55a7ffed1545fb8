"""Fine-tuning a language model with a low-rank adapter."""

from ggml_cy.training.adapter import Adapter
from ggml_cy.training.finetuning import finetune

__all__ = ["Adapter", "finetune"]
