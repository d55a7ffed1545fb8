"""Whisper's special tokens. Their ids follow from the size of the vocabulary."""

from ggml_cy._errors import FormatError

_CODES = (
    "en zh de es ru ko fr ja pt tr pl ca nl ar sv it id hi fi vi he uk el ms cs ro da hu ta no th ur hr bg lt la "
    "mi ml cy sk te fa lv bn sr az sl kn et mk br eu is hy ne mn bs kk sq sw gl mr pa si km sn yo so af oc ka be "
    "tg sd gu am yi lo uz fo ht ps tk nn mt sa lb my bo tl mg as tt haw ln ha ba jw su yue "
)
LANGUAGES = tuple(_CODES.split())  # in the order of their tokens; the last came with large-v3
ENGLISH_ONLY_SIZE = 51864
SECONDS_PER_TIMESTAMP = 0.02


class SpecialTokens:
    """They come after the text tokens, in the order below."""

    def __init__(self, vocab_size: int, source: object) -> None:
        if not 0 <= vocab_size - ENGLISH_ONLY_SIZE <= 2:
            raise FormatError(f"{source} has {vocab_size} tokens, but Whisper has 51864 to 51866")
        self.is_multilingual = vocab_size > ENGLISH_ONLY_SIZE
        self.end = 50256 + self.is_multilingual
        self.start = self.end + 1
        self.first_language = self.start + 1
        self.translate = 50357 + vocab_size - ENGLISH_ONLY_SIZE
        self.transcribe, _, _, self.no_speech, self.no_timestamps, self.first_timestamp = range(
            self.translate + 1, self.translate + 7
        )
        self.languages = LANGUAGES[: self.translate - self.first_language] if self.is_multilingual else ("en",)
