"""Encoders of pictures. Each kind has a file here, and registers itself when it is imported."""

from ggml_cy.models.vision import gemma3, gemma4, gemma4_unified, idefics3, lfm2, pixtral, qwen3vl, qwen25vl  # noqa: F401
from ggml_cy.models.vision.encoder import Layout, Piece, VisionEncoder
from ggml_cy.models.vision.files import (
    encoder_in_mmproj,
    encoder_in_model,
    has_encoder,
    mmproj_types,
    read_checkpoint,
)
from ggml_cy.models.vision.importing import PROCESSOR_FILES

__all__ = [
    "PROCESSOR_FILES",
    "Layout",
    "Piece",
    "VisionEncoder",
    "encoder_in_mmproj",
    "encoder_in_model",
    "has_encoder",
    "mmproj_types",
    "read_checkpoint",
]
