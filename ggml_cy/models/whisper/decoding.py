"""Whisper on the scheduler. The encoder writes a window to a page, which all of that window's requests then read.

The encoder and the timing of words are single passes. They run between two steps, on the thread that wants them.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy import nn
from ggml_cy._core import Context, Graph, Plan, Tensor, softmax, sqrt, square
from ggml_cy._core import sum as sum_of
from ggml_cy.generation.engine import Engine, Logits, closed_error
from ggml_cy.generation.planner import Planner
from ggml_cy.generation.pools import PAGE_ROWS, pages_for
from ggml_cy.generation.scheduler import Scheduler
from ggml_cy.graphs.plans import PlanCache
from ggml_cy.media.audio import Samples
from ggml_cy.models.whisper.features import HOP, log_mel
from ggml_cy.models.whisper.network import Whisper
from ggml_cy.models.whisper.search import BeamSearch, Goal, Hypothesis, Probe, Sample
from ggml_cy.models.whisper.sharing import Turn, WindowQueue, Work

MAX_BEAMS = 16
MOST_WINDOWS, MOST_WINDOW_BYTES = 64, 1 << 30  # that are encoded at a time; four of Whisper large's fit
ROUNDED_TOKENS = 32  # the tokens to align are padded to a multiple of this, so that their plan can be used again
MAX_PLANS = 12  # the encoder's, and those that align

Heads = Sequence[tuple[int, int]]  # (layer, head)


class Passes:
    """The graphs that are not steps. Use it only while the scheduler is paused."""

    def __init__(self, network: Whisper, engine: Engine, alignment_heads: Heads) -> None:
        self.network, self.engine, self.alignment_heads = network, engine, alignment_heads
        self.plans: PlanCache[int | str, Plan] = PlanCache(MAX_PLANS)
        # Aligning rounds the text's keys as decoding does. Its plans share these.
        attention = network.decoder.blocks[0].attention
        shape = attention.n_heads, network.text_length, attention.head_size
        self.text_caches = [nn.KVCache(*shape, engine.kv_type) for _ in network.decoder.blocks]

    def make_room(self, n_pages: int) -> None:
        if self.engine.cross.n_pages < n_pages:
            self.plans.clear()  # which hold the old variables
            self.engine.grow(self.engine.cross, n_pages)

    def _rows_input(self) -> Tensor:
        return Context().input(self.network.audio_length, "i32", name="rows")

    def _rows_of(self, page: int) -> NDArray[np.int32]:
        rows = self.engine.cross.rows_of(page)
        return np.arange(rows.start, rows.stop, dtype=np.int32)

    # ---- Encoding

    def _encoder_graph(self) -> Graph:
        network, rows = self.network, self._rows_input()
        sound = network.encoder(Context().input((2 * network.audio_length, network.n_mels), name="mel"))
        caches = self.engine.cross.caches(1).values()
        writes: list[Tensor] = []
        for block, cache in zip(network.decoder.blocks, caches, strict=True):
            writes += block.cross.remember(sound, cache, rows)
        return Graph(effects=writes)

    def encoder_plan(self) -> Plan:
        return self.plans.get("encoder", lambda: self.engine.planner.plan(self._encoder_graph()))

    def encode(self, mel: NDArray[np.float32], page: int) -> None:
        self.encoder_plan().compute({"mel": mel, "rows": self._rows_of(page)})

    # ---- Aligning

    def _alignment_graph(self, size: int) -> Graph:
        ctx = Context()
        frame_mask = ctx.input(self.network.audio_length, name="frame_mask")
        shares = ctx.input((size, 1), name="shares")  # 1 / tokens, and 0 for padding

        def standardized(scores: Tensor) -> Tensor:
            weights = softmax(scores + frame_mask)
            centred = weights - sum_of(weights * shares, 0)
            return centred / sqrt(sum_of(square(centred) * shares, 0) + 1e-30)

        sound_caches = self.engine.cross.caches(size).values()
        caches = [cache for pair in zip(self.text_caches, sound_caches, strict=True) for cache in pair]
        step = nn.Step.inputs(size, 1)
        scores = self.network.decoder.cross_scores(step, caches, self._rows_input(), self.alignment_heads)
        return Graph(functools.reduce(operator.add, map(standardized, scores)))

    def attention_to_frames(self, tokens: Sequence[int], n_frames: int, page: int) -> NDArray[Any]:
        n_tokens = len(tokens)
        size = min(-(-n_tokens // ROUNDED_TOKENS) * ROUNDED_TOKENS, self.network.text_length)
        plan = self.plans.get(size, lambda: self.engine.planner.plan(self._alignment_graph(size)))
        positions = np.arange(size, dtype=np.int32)
        inputs = {
            "tokens": np.pad(np.array(tokens, np.int32), (0, size - n_tokens)),
            "positions": positions,
            "slots": positions,
            "starts": np.zeros_like(positions),
            "cross_pages": np.full_like(positions, page),
            "rows": self._rows_of(page),
            "frame_mask": np.where(np.arange(self.network.audio_length) < n_frames, 0, -np.inf),
            "shares": (positions[:, None] < n_tokens) / n_tokens,
        }
        # If only heads of the first layer align, no cross-attention is computed.
        (attention,) = plan.compute({leaf.name: inputs[leaf.name] for leaf in plan.graph.inputs})
        return attention[:n_tokens, :n_frames]


class SharedDecoder:
    """All that the calls of one model share. It decodes up to `parallel` windows at a time."""

    def __init__(self, network: Whisper, alignment_heads: Heads, kv_type: str, planner: Planner, parallel: int) -> None:
        self.n_mels, self.text_length = network.n_mels, network.text_length
        self.window_length = 2 * network.audio_length * HOP  # samples
        engine = Engine(network.decoder, kv_type, planner)
        engine.cross.restart(1)
        window_bytes = sum(variable.nbytes for variable in engine.cross.variables.values())
        parallel = min(parallel, MOST_WINDOWS, max(MOST_WINDOW_BYTES // window_bytes, 1))
        # There is room for every beam of every window, so none ever waits or is computed twice.
        n_requests = parallel * MAX_BEAMS
        self.scheduler = Scheduler(engine, n_requests, n_requests * pages_for(self.text_length) * PAGE_ROWS)
        self.queue = WindowQueue(self.scheduler, parallel)
        self._passes: Passes | None = Passes(network, engine, alignment_heads)

    @property
    def passes(self) -> Passes:
        if self._passes is None:
            raise closed_error()
        return self._passes

    def main_plans(self) -> list[Plan]:
        with self.scheduler.paused():
            engine = self.passes.engine
            return [self.passes.encoder_plan(), engine.plan(engine.shape_of_one(1)).plan]

    def check_open(self) -> None:
        _ = self.passes

    def close(self) -> None:
        """Streams that nobody reads still refer to this, so it lets go of the weights itself."""
        self.scheduler.close()
        self._passes = None

    def open(self, samples: Samples) -> Work["Window"]:
        """Waits for a turn, and encodes the samples."""
        mel = log_mel(samples, self.n_mels, self.window_length // HOP)
        turn = yield from self.queue.take()
        try:
            with self.scheduler.paused():
                page = turn.page = self.queue.free_page()
                self.passes.make_room(page + 1)
                self.passes.encode(mel, page)
        except BaseException:
            self.queue.end(turn)
            raise
        return Window(self, turn, page, samples)


class Window:
    """Encoded sound, which can be decoded any number of times until it is closed."""

    def __init__(self, decoder: SharedDecoder, turn: Turn, page: int, samples: Samples) -> None:
        self.decoder, self.turn, self.page, self.samples = decoder, turn, page, samples

    def close(self) -> None:
        self.decoder.queue.end(self.turn)

    def logits_after(self, tokens: Sequence[int]) -> Work[Logits]:
        probe = Probe(self.turn, tokens)
        yield from self.decoder.queue.search(self.turn, probe)
        return probe.result

    def sample(self, goal: Goal, temperature: float) -> Work[Hypothesis]:
        sample = Sample(self.turn, goal, temperature)
        yield from self.decoder.queue.search(self.turn, sample)
        return sample.result

    def search_beams(self, goal: Goal, n_beams: int) -> Work[Hypothesis]:
        search = BeamSearch(self.turn, goal, n_beams, self.decoder.scheduler.submit)
        yield from self.decoder.queue.search(self.turn, search)
        return search.result

    def attention_to_frames(self, tokens: Sequence[int], n_frames: int) -> NDArray[Any]:
        """(tokens, frames): how much more than the other tokens each one attends to a frame, summed over the heads."""
        with self.decoder.scheduler.paused():
            return self.decoder.passes.attention_to_frames(tokens, n_frames, self.page)
