"""Models, written on the public API: loading, converting and running them, and what a new one needs."""

# Importing a family registers it.
import ggml_cy.models.language.family
import ggml_cy.models.whisper.family
import ggml_cy.models.yolo.family

# isort: split
# The latest is asked first. This one takes some files of Qwen3 and Gemma 3 from the language models.
import ggml_cy.models.embedding.family  # noqa: F401
from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.generation.results import Delta, Generation, TokenLogprob
from ggml_cy.generation.scheduler import Stats
from ggml_cy.generation.stream import AsyncStream, Stream
from ggml_cy.models import old_names
from ggml_cy.models.architectures import build_network
from ggml_cy.models.architectures.common import Transformer
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.converting import convert
from ggml_cy.models.embedding.embedder import EmbeddingModel
from ggml_cy.models.embedding.reranker import RankedDocument, Reranker
from ggml_cy.models.language.model import LanguageModel
from ggml_cy.models.loading import load
from ggml_cy.models.model import Model
from ggml_cy.models.network import Network
from ggml_cy.models.registry import Family, register
from ggml_cy.models.weights import Weights
from ggml_cy.models.whisper.segments import LiveSegment, Segment, Word
from ggml_cy.models.whisper.speech_model import SpeechModel
from ggml_cy.models.whisper.transcript import Transcript
from ggml_cy.models.yolo.detection import Detection, Detections
from ggml_cy.models.yolo.detector import Detector
from ggml_cy.text.tokenizer import Tokenizer
from ggml_cy.text.tools import ToolCall

old_names.install()

__all__ = [
    "AsyncStream",
    "Delta",
    "Detection",
    "Detections",
    "Detector",
    "EmbeddingModel",
    "Family",
    "Generation",
    "LanguageModel",
    "Model",
    "Network",
    "Parts",
    "RankedDocument",
    "Reranker",
    "LiveSegment",
    "Segment",
    "Settings",
    "SpeechModel",
    "Stats",
    "Stream",
    "TokenLogprob",
    "Tokenizer",
    "ToolCall",
    "Transcript",
    "Transformer",
    "Weight",
    "Weights",
    "Word",
    "build_network",
    "convert",
    "load",
    "register",
]
