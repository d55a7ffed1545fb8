"""Whisper's special tokens. Their ids follow from the size of the vocabulary."""

from ggml_cy._base.errors import FormatError

_CODES = (
    "en zh de es ru ko fr ja pt tr pl ca nl ar sv it id hi fi vi he uk el ms cs ro da hu ta no th ur hr bg lt la "
    "mi ml cy sk te fa lv bn sr az sl kn et mk br eu is hy ne mn bs kk sq sw gl mr pa si km sn yo so af oc ka be "
    "tg sd gu am yi lo uz fo ht ps tk nn mt sa lb my bo tl mg as tt haw ln ha ba jw su yue "
)
LANGUAGES = tuple(_CODES.split())  # in the order of their tokens; the last came with large-v3
_NAMES = (
    "english chinese german spanish russian korean french japanese portuguese turkish polish catalan dutch arabic "
    "swedish italian indonesian hindi finnish vietnamese hebrew ukrainian greek malay czech romanian danish hungarian "
    "tamil norwegian thai urdu croatian bulgarian lithuanian latin maori malayalam welsh slovak telugu persian "
    "latvian bengali serbian azerbaijani slovenian kannada estonian macedonian breton basque icelandic armenian "
    "nepali mongolian bosnian kazakh albanian swahili galician marathi punjabi sinhala khmer shona yoruba somali "
    "afrikaans occitan georgian belarusian tajik sindhi gujarati amharic yiddish lao uzbek faroese haitian_creole "
    "pashto turkmen nynorsk maltese sanskrit luxembourgish myanmar tibetan tagalog malagasy assamese tatar hawaiian "
    "lingala hausa bashkir javanese sundanese cantonese "
)
LANGUAGE_NAMES = {code: name.replace("_", " ") for code, name in zip(LANGUAGES, _NAMES.split(), strict=True)}
WITHOUT_SPACES = ("zh", "ja", "th", "lo", "my", "yue")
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
        self.transcribe, _, self.previous, self.no_speech, self.no_timestamps, self.first_timestamp = range(
            self.translate + 1, self.translate + 7
        )
        self.languages = LANGUAGES[: self.translate - self.first_language] if self.is_multilingual else ("en",)
