"""Turning one window of sound into tokens."""

import re
import zlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ggml_cy._core import Context, Graph, Plan
from ggml_cy.generation.engine import Logits, not_finite
from ggml_cy.generation.planner import Planner
from ggml_cy.models.whisper.audio import HOP, RATE, Samples, log_mel
from ggml_cy.models.whisper.network import Whisper
from ggml_cy.models.whisper.tokens import SECONDS_PER_TIMESTAMP, SpecialTokens
from ggml_cy.nn import KVCache, Step
from ggml_cy.text.tokenizer import Tokenizer

# Tokens that subtitles use for speakers, sounds and music. The last two are the first bytes of a note.
_MARKS = r"""["#()*+/:;<=>@\[\\\]^_`{|}~「」『』♩♪♫♬]+|--+|-[(\[]|\('"""
NOT_SPEECH = re.compile(f" ?(?:{_MARKS})| -| '")
NOTE_STARTS = (b"\xe2\x99", b" \xe2\x99")
LATEST_START = round(1 / SECONDS_PER_TIMESTAMP)  # the first timestamp of a window
TEMPERATURES = (0, 0.2, 0.4, 0.6, 0.8, 1)
FASTEST_SPEECH = 30  # bytes of compressible text per second


def log_sum_exp(logits: Logits) -> float:
    largest = float(logits.max())
    return largest if largest == -np.inf else largest + float(np.log(np.exp(logits - largest).sum()))


@dataclass(frozen=True)
class Attempt:
    tokens: list[int]
    log_probability: float  # the mean over the tokens
    loops: bool

    @property
    def is_trusted(self) -> bool:
        return not self.loops and self.log_probability > -1


class WindowDecoder:
    """The network with its caches and plans. `encode` takes a window, which `decode` then reads any number of times."""

    def __init__(
        self,
        network: Whisper,
        tokenizer: Tokenizer,
        special: SpecialTokens,
        kv_type: str,
        planner: Planner,
    ) -> None:
        self.network, self.tokenizer, self.special = network, tokenizer, special
        self.kv_type = kv_type
        self.window = 2 * network.audio_length * HOP  # samples
        cross_caches, self_caches = (
            [KVCache(network.n_heads, length, network.head_size, kv_type) for _ in network.decoder]
            for length in (network.audio_length, network.text_length)
        )
        mel = Context().input((2 * network.audio_length, network.n_mels), name="mel")
        # Outputs are copied out, so these are empty views: they only make the writes run.
        self.encoder: Plan = planner.plan(Graph(*(write[:0] for write in network.encode(mel, cross_caches))))
        self.decoder: Plan = planner.plan(Graph(network.decode(Step.inputs(1, 1), self_caches, cross_caches)))

        pieces = [tokenizer.token_bytes(token) for token in range(special.end)]
        self.blanks = [token for token, piece in enumerate(pieces) if piece == b" "]
        marks = [
            token
            for token, piece in enumerate(pieces)
            if piece in NOTE_STARTS or NOT_SPEECH.fullmatch(piece.decode(errors="replace"))
        ]
        self.banned: NDArray[np.intp] = np.array([*marks, *range(special.start, special.first_timestamp)])

    def logits_after(self, token: int, position: int) -> Logits:
        values = np.array([[token], [position], [position], [0], [0]], np.int32)
        inputs = dict(zip(("tokens", "positions", "slots", "starts", "wanted"), values, strict=True))
        logits = self.decoder.compute(inputs)[0][0]
        if not np.isfinite(logits.max()):
            raise not_finite("logits", self.kv_type)
        return logits

    def encode(self, samples: Samples) -> tuple[str, float]:
        """The likeliest language, and the probability that there is no speech."""
        self.seconds, special = len(samples) / RATE, self.special
        self.encoder.compute({"mel": log_mel(samples, self.network.n_mels, self.window // HOP)})
        self.first_logits = logits = self.logits_after(special.start, 0)
        language = special.languages[logits[special.first_language :][: len(special.languages)].argmax()]
        return language, float(np.exp(logits[special.no_speech] - log_sum_exp(logits)))

    def restrict_timestamps(self, logits: Logits, tokens: list[int]) -> None:
        """Text lies between a start and a later end, and no segment starts before the last one ended."""
        first = self.special.first_timestamp
        stamps = [token for token in tokens if token >= first]
        if not tokens:
            logits[:first] = logits[first + LATEST_START + 1 :] = -np.inf
        elif tokens[-1] < first:
            logits[first : stamps[-1] + 1] = -np.inf
        elif len(stamps) % 2:
            logits[first:] = -np.inf
        else:
            logits[: self.special.end] = logits[first : stamps[-1]] = -np.inf
        # A pause spreads its probability over many timestamps, so they compete with the text as one.
        if log_sum_exp(logits[first:]) > logits[:first].max():
            logits[:first] = -np.inf

    def attempt(self, prompt: list[int], timestamps: bool, temperature: float) -> Attempt:
        special, random, logits = self.special, np.random.default_rng(0), self.first_logits.copy()
        for position, token in enumerate(prompt, 1):
            logits = self.logits_after(token, position)
        tokens, total = list[int](), 0.0
        while len(tokens) < self.network.text_length // 2:
            logits[self.banned] = -np.inf
            if timestamps:
                self.restrict_timestamps(logits, tokens)
            else:
                logits[special.first_timestamp :] = -np.inf
                logits[[] if tokens else [*self.blanks, special.end]] = -np.inf
            token = int((logits + temperature * random.gumbel(size=len(logits)) if temperature else logits).argmax())
            total += float(logits[token]) - log_sum_exp(logits)
            if token == special.end:
                break
            tokens.append(token)
            logits = self.logits_after(token, len(prompt) + len(tokens))
        # People do repeat themselves, so repetition is a loop only when it never ends or is too fast to be spoken.
        text = b"".join(self.tokenizer.token_bytes(token) for token in tokens if token < special.end)
        is_endless = token != special.end or len(text) > FASTEST_SPEECH * self.seconds
        return Attempt(tokens, total / (len(tokens) + 1), is_endless and len(text) > 2.4 * len(zlib.compress(text)))

    def decode(self, language: str, translate: bool, timestamps: bool, retries: bool) -> Attempt:
        """Greedy, and with `retries` at rising temperatures for as long as the result loops or is improbable."""
        special, attempts = self.special, []
        task = special.translate if translate else special.transcribe
        prompt = [special.first_language + special.languages.index(language), task] if special.is_multilingual else []
        for temperature in TEMPERATURES if retries else TEMPERATURES[:1]:
            attempts.append(self.attempt(prompt + [special.no_timestamps] * (not timestamps), timestamps, temperature))
            if attempts[-1].is_trusted:
                break
        return max(attempts, key=lambda attempt: (not attempt.loops, attempt.log_probability))
