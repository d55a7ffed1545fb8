"""The embedding model that `load` returns."""

from collections.abc import Callable, Iterable

import numpy as np

from ggml_cy._base.checks import checked_count, checked_flag
from ggml_cy._base.errors import ArgumentError, DTypeError
from ggml_cy._core import GGUF, Backend
from ggml_cy.models.embedding.encoder_model import EncoderModel, checked_texts
from ggml_cy.models.embedding.job import Job
from ggml_cy.models.embedding.packing import Text
from ggml_cy.models.embedding.runner import Rows
from ggml_cy.text.tokenizer import Tokenizer


class EmbeddingJob(Job):
    normalizes = False

    def finished(self, rows: Rows) -> Rows:
        rows = rows[:, : self.rows.shape[1]]
        return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12) if self.normalizes else rows


class EmbeddingModel(EncoderModel):
    """A model that turns a text into a vector of `dimensions` numbers.

    `context_length` is the most tokens of a text that it reads; by default, what the model's authors chose. `prompts`
    has the model's own prefixes, by names such as "query".
    """

    _kind = "an embedding model"

    def __init__(
        self,
        file: GGUF,
        *,
        n_threads: int | None = None,
        backend: str | Backend = "auto",
        context_length: int | None = None,
        gpu_layers: int | None = None,
    ) -> None:
        super().__init__(file, n_threads, backend, context_length, gpu_layers)
        self.context_length: int
        self.tokenizer: Tokenizer = self._tokenizer
        self.dimensions: int = self._pipeline.width
        self.prompts: dict[str, str] = dict(self._pipeline.prompts)

    def _prompt(self, prompt: str | None, name: str | None) -> str:
        if name is None:
            if not isinstance(prompt, str | None):
                raise DTypeError(f"prompt must be a string, got {type(prompt).__name__}")
            return self._pipeline.default_prompt if prompt is None else prompt
        if prompt is not None:
            raise ArgumentError("give prompt or prompt_name, not both")
        if not (isinstance(name, str) and name in self.prompts):
            known = ", ".join(self.prompts) or "none"
            raise ArgumentError(f"prompt_name: this model has no prompt {name!r:.40}; it has {known}")
        return self.prompts[name]

    def _framed(self, prefix: str) -> Callable[[str], Text]:
        """For a model with no template, whose tokenizer puts markers around a text."""
        before, after = self.tokenizer.framing()
        room = self.context_length - len(before) - len(after)
        n_prefix = len(self._reader.ids(prefix, parse_special=True))
        if n_prefix >= room:
            raise ArgumentError(f"the prompt leaves no room for a text in {self.context_length} tokens")
        n_skipped = len(before) + n_prefix if prefix and not self._pipeline.pools_prompt else 0

        def prepare(text: str) -> Text:
            ids = self._reader.ids(prefix + text, parse_special=True)
            return Text(before + ids[:room] + after, n_skipped, is_cut=len(ids) > room)

        return prepare

    def job(
        self,
        texts: str | Iterable[str],
        prompt: str | None = None,
        prompt_name: str | None = None,
        dimensions: int | None = None,
        normalize: bool | None = None,
    ) -> Job:
        prefix, template = self._prompt(prompt, prompt_name), self._pipeline.template
        prepare = self._templated(template, "text", {"prompt": prefix}) if template else self._framed(prefix)
        width = self.dimensions if dimensions is None else checked_count(dimensions, "dimensions", 1, self.dimensions)
        listed = [texts] if isinstance(texts, str) else checked_texts(texts, "texts")
        job = EmbeddingJob(self._runners, self.context_length, listed, prepare, width)
        job.normalizes = self._pipeline.normalizes if normalize is None else checked_flag(normalize, "normalize")
        return job

    def embed(
        self,
        texts: str | Iterable[str],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        dimensions: int | None = None,
        normalize: bool | None = None,
        truncate: bool = True,
        progress: bool = False,
    ) -> Rows:
        """The vectors of some texts, as (texts, dimensions) float32. One string gives one vector.

        `prompt`, or the one of `prompts` that `prompt_name` names, goes before each text, or is the system message
        of a model with a chat template. `dimensions` keeps the first so many numbers. `normalize` then scales each
        vector to length 1; by default, if the model does. Texts that are too long are cut, with one warning. Without
        `truncate`, one raises before any is computed.
        """
        rows = self.job(texts, prompt, prompt_name, dimensions, normalize).complete("embedding", truncate, progress)
        return rows[0] if isinstance(texts, str) else rows
