"""The network's caches and plans. `encode` takes a window, which the decoders then read any number of times."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy._core import Context, Graph, Plan, Tensor, attention, set_rows, softmax, sqrt, square
from ggml_cy._core import sum as sum_of
from ggml_cy.generation.engine import Logits, not_finite
from ggml_cy.generation.planner import Planner
from ggml_cy.media.audio import Samples
from ggml_cy.models.whisper.features import HOP, log_mel
from ggml_cy.models.whisper.network import Whisper
from ggml_cy.nn import KVCache, Step

ROUNDED_TOKENS = 32  # a long run of tokens is padded to a multiple of this, so that its plan can be used again


def _run_inputs(tokens: Sequence[int], size: int) -> dict[str, Any]:
    """For tokens from position 0 on."""
    positions = np.arange(size, dtype=np.int32)
    padded = np.pad(np.array(tokens, np.int32), (0, size - len(tokens)))
    return {"tokens": padded, "positions": positions, "slots": positions, "starts": 0 * positions}


class _MaskedCache:
    def __init__(self, cache: KVCache, mask: Tensor) -> None:
        self.cache, self.mask = cache, mask

    def attend(self, q: Tensor, k: Tensor, v: Tensor, step: Step) -> Tensor:
        keys = set_rows(self.cache.keys, step.slots, k.swapaxes(0, 1))
        values = set_rows(self.cache.values, step.slots, v.swapaxes(0, 1))
        mixed = attention(q.swapaxes(0, 1), keys, values, mask=self.mask, starts=step.starts, positions=step.slots)
        return mixed.swapaxes(0, 1).reshape(len(q), -1)


class TextDecoder:
    """Several beams that go on from one prompt.

    Each step appends a row for each beam to one cache, and a mask shows a beam the rows of its own ancestors. So no
    keys are copied when beams branch or end.
    """

    def __init__(self, engine: "SpeechEngine", n_beams: int) -> None:
        self.network, self.cross_caches = engine.network, engine.cross_caches
        self.kv_type, self.planner, self.n_beams = engine.kv_type, engine.planner, n_beams
        self.capacity = self.network.text_length + (n_beams - 1) * (self.network.text_length // 2)
        self.caches = engine.new_caches(self.capacity)
        self.prompt_plans: dict[int, Plan] = {}
        mask = Context().input((n_beams, self.capacity), name="mask")
        caches = self.caches if n_beams == 1 else [_MaskedCache(cache, mask) for cache in self.caches]
        self.plan = self._plan(Step.inputs(n_beams, n_beams), caches)

    def _plan(self, step: Step, caches: Sequence[Any]) -> Plan:
        return self.planner.plan(Graph(self.network.decode(step, caches, self.cross_caches)))

    def _compute(self, plan: Plan, inputs: dict[str, Any]) -> Logits:
        (logits,) = plan.compute(inputs)
        if not np.isfinite(logits.max()):
            raise not_finite("logits", self.kv_type)
        return logits

    def start(self, prompt: Sequence[int]) -> Logits:
        """The logits after the prompt, as one row."""
        size = padded_length(len(prompt), self.network.text_length)
        if size not in self.prompt_plans:
            self.prompt_plans[size] = self._plan(Step.inputs(size, 1), self.caches)
        self.position = self.n_rows = len(prompt)
        self.mask = np.full((self.n_beams, self.capacity), -np.inf, np.float32)
        self.mask[:, : len(prompt)] = 0
        return self._compute(self.prompt_plans[size], _run_inputs(prompt, size) | {"wanted": [len(prompt) - 1]})

    def step(self, tokens: Sequence[int], parents: Sequence[int]) -> Logits:
        """Beam i becomes beam `parents[i]` with `tokens[i]` added. There is a row of logits for each."""
        beams, spare = np.arange(self.n_beams, dtype=np.int32), self.n_beams - len(tokens)
        inputs = {
            "tokens": np.array([*tokens, *[0] * spare], np.int32),
            "positions": np.full_like(beams, self.position),
            "slots": self.n_rows + beams,
            "starts": 0 * beams,
            "wanted": beams,
        }
        if self.n_beams > 1:
            self.mask = self.mask[[*parents, *[0] * spare]]
            self.mask[beams, self.n_rows + beams] = 0
        self.position, self.n_rows = self.position + 1, self.n_rows + self.n_beams
        return self._compute(self.plan, inputs | ({"mask": self.mask} if self.n_beams > 1 else {}))[: len(tokens)]


def padded_length(n_tokens: int, most: int) -> int:
    return n_tokens if n_tokens <= 4 else min(-(-n_tokens // ROUNDED_TOKENS) * ROUNDED_TOKENS, most)


class SpeechEngine:
    def __init__(self, network: Whisper, kv_type: str, planner: Planner) -> None:
        self.network, self.kv_type, self.planner = network, kv_type, planner
        self.window = 2 * network.audio_length * HOP  # samples
        self.cross_caches = self.new_caches(network.audio_length)
        mel = Context().input((2 * network.audio_length, network.n_mels), name="mel")
        # Outputs are copied out, so these are empty views: they only make the writes run.
        self.encoder: Plan = planner.plan(Graph(*(write[:0] for write in network.encode(mel, self.cross_caches))))
        self.single = self._beams = TextDecoder(self, 1)
        self._alignment_plans: dict[int, Plan] = {}

    def new_caches(self, capacity: int) -> list[KVCache]:
        network = self.network
        return [KVCache(network.n_heads, capacity, network.head_size, self.kv_type) for _ in network.decoder]

    def decoder(self, n_beams: int) -> TextDecoder:
        if n_beams not in (1, self._beams.n_beams):
            self._beams = TextDecoder(self, n_beams)
        return self.single if n_beams == 1 else self._beams

    def encode(self, samples: Samples) -> None:
        self.encoder.compute({"mel": log_mel(samples, self.network.n_mels, self.window // HOP)})

    def _alignment_plan(self, size: int, heads: list[tuple[int, int]]) -> Plan:
        ctx = Context()
        frame_mask = ctx.input(self.network.audio_length, name="frame_mask")
        shares = ctx.input((size, 1), name="shares")  # 1 / tokens, and 0 for padding

        def standardized(scores: Tensor) -> Tensor:
            weights = softmax(scores + frame_mask)
            centred = weights - sum_of(weights * shares, 0)
            return centred / sqrt(sum_of(square(centred) * shares, 0) + 1e-30)

        scores = self.network.cross_scores(Step.inputs(size, 1), self.single.caches, self.cross_caches, heads)
        return self.planner.plan(Graph(functools.reduce(operator.add, map(standardized, scores))))

    def attention_to_frames(self, tokens: Sequence[int], n_frames: int, heads: list[tuple[int, int]]) -> NDArray[Any]:
        """(tokens, frames): how much more than the other tokens each one attends to a frame, summed over the heads."""
        size = padded_length(len(tokens), self.network.text_length)
        if size not in self._alignment_plans:
            self._alignment_plans[size] = self._alignment_plan(size, heads)
        inputs = _run_inputs(tokens, size)
        inputs["frame_mask"] = np.where(np.arange(self.network.audio_length) < n_frames, 0, -np.inf)
        inputs["shares"] = (np.arange(size)[:, None] < len(tokens)) / len(tokens)
        return self._alignment_plans[size].compute(inputs)[0][: len(tokens), :n_frames]
