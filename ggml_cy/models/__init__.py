"""Models, written on the public API: loading, converting and running them, and what a new architecture needs."""

from ggml_cy.models.architectures import register
from ggml_cy.models.checkpoint import Weight
from ggml_cy.models.conversion import convert
from ggml_cy.models.generation import Generation
from ggml_cy.models.language_model import LanguageModel, Stream
from ggml_cy.models.loading import load
from ggml_cy.models.model import Model
from ggml_cy.models.network import Network, Weights
from ggml_cy.models.settings import Settings
from ggml_cy.models.tokenizer import Tokenizer
from ggml_cy.models.whisper.speech_model import SpeechModel
from ggml_cy.models.whisper.transcript import Segment, Transcript
from ggml_cy.models.yolo.detector import Detection, Detector

__all__ = [
    "Detection",
    "Detector",
    "Generation",
    "LanguageModel",
    "Model",
    "Network",
    "Segment",
    "Settings",
    "SpeechModel",
    "Stream",
    "Tokenizer",
    "Transcript",
    "Weight",
    "Weights",
    "convert",
    "load",
    "register",
]
