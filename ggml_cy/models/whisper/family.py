"""Whisper, for the registry."""

from pathlib import Path

from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Contents, read_weights
from ggml_cy.formats.conversion.vocabulary import import_vocabulary
from ggml_cy.models.registry import Family, register
from ggml_cy.models.weights import Weights, placeholders
from ggml_cy.models.whisper import files
from ggml_cy.models.whisper.network import NAME, Whisper
from ggml_cy.models.whisper.rules import import_rules
from ggml_cy.models.whisper.speech_model import SpeechModel
from ggml_cy.models.whisper.tokens import SpecialTokens


@register
class WhisperFamily(Family):
    name = NAME
    model = SpeechModel
    output_weights = ("decoder.token_embedding.weight",)
    last_norm = "decoder.ln"

    @classmethod
    def read_checkpoint(cls, folder: Path, config: Settings) -> Contents:
        metadata, weights = files.import_checkpoint(config, read_weights(folder))
        network = Whisper(Settings(metadata, folder, f"{NAME}."), Weights(placeholders(weights), folder))
        metadata |= import_rules(folder, config, SpecialTokens(network.vocab_size, folder))
        return metadata | import_vocabulary(folder, config, network.vocab_size), weights

    @classmethod
    def recognizes(cls, path: Path, start: bytes) -> bool:
        return files.is_whisper_cpp(start)

    @classmethod
    def read_file(cls, path: Path) -> Contents:
        return files.read_whisper_cpp(path)
