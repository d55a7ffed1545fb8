"""Spans with random rows, for the model in `hybrid`."""

import dataclasses
import math

from hybrid import WIDTH
from support import normal

from ggml_cy.generation.prompt import Prompt, Span

FILLER = 9


class Picture:
    """It counts its slices, and the encodings that have begun."""

    def __init__(self, seed, size, *, is_grid=False, is_two_way=False, n_slices=3):
        self.digest, self.length = b"%d" % seed, math.prod(size)
        self.grid = size if is_grid else None
        self.is_two_way, self.n_slices = is_two_way, n_slices
        self.rows = normal(self.length, 1, WIDTH, seed=seed)
        self.n_begun = self.n_done = 0

    def encode(self):
        self.n_begun += 1
        for _ in range(self.n_slices - 1):
            self.work()
            yield
        self.work()
        return self.rows.copy()

    def work(self):
        self.n_done += 1

    def span(self, start):
        fields = {field.name for field in dataclasses.fields(Span)} - {"start"}
        return Span(start=start, **{name: getattr(self, name) for name in fields})


def prompt_of(*parts, after=None):
    """Each part is a picture, or a list of tokens."""
    tokens, spans = (list(after.tokens), list(after.spans)) if after else ([], [])
    for part in parts:
        if isinstance(part, Picture):
            spans.append(part.span(len(tokens)))
            tokens += [FILLER] * part.length
        else:
            tokens += part
    return Prompt(tokens, spans)
