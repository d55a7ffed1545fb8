"""The file from which an interrupted run goes on."""

import hashlib
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ggml_cy._base.checks import checked_non_negative, checked_path
from ggml_cy._base.errors import ArgumentError, FileError, FormatError
from ggml_cy.graphs.gguf_writer import check_can_name
from ggml_cy.optim import Optimizer
from ggml_cy.training.examples import Example


def digest_of(examples: Iterable[Example]) -> str:
    digest = hashlib.sha256()
    for example in examples:
        for ids, counts in example:
            digest.update(b"%d," % len(ids) + ids.tobytes() + counts.tobytes())
        digest.update(b";")
    return digest.hexdigest()


class Checkpoint:
    """`run` has all that the result depends on, as JSON. `losses` and `held_out_losses` are stored too."""

    def __init__(self, path: str | os.PathLike[str] | None, seconds: float) -> None:
        self.path = None if path is None else Path(checked_path(path)).absolute()
        self.seconds = checked_non_negative(seconds, "checkpoint_seconds")
        if self.path:
            check_can_name(self.path)
            if not os.path.isdir(self.path.parent):
                raise FileError(f"cannot write {self.path}: expected a file in a folder that exists")
        self.run: dict[str, Any] = {}
        self.losses: list[float] = []
        self.held_out_losses: list[float] = []
        self._last_time = time.monotonic()

    def resume(self, optimizer: Optimizer, run: dict[str, Any]) -> None:
        """If there is a file. One that is for another run is never overwritten."""
        self.run = run
        if not (self.path and os.path.exists(self.path)):
            return
        advice = "delete it, or name another file"
        notes = Optimizer.notes_in(self.path)
        if not (isinstance(notes, dict) and isinstance(notes.get("run"), dict)):
            raise FormatError(f"{self.path} is not a checkpoint of finetune; {advice}")
        if changed := [name for name, value in run.items() if notes["run"].get(name) != value]:
            raise ArgumentError(f"{self.path} is a checkpoint of a run that differs in its {changed[0]}; {advice}")
        optimizer.load(self.path)
        self.losses, self.held_out_losses = notes.get("losses", []), notes.get("held_out_losses", [])
        is_sound = isinstance(self.losses, list) and isinstance(self.held_out_losses, list)
        if not (is_sound and len(self.losses) == optimizer.n_steps):
            raise FormatError(f"{self.path} is damaged; {advice}")

    def save_if_due(self, optimizer: Optimizer, is_last: bool) -> None:
        if self.path and (is_last or time.monotonic() - self._last_time >= self.seconds):
            optimizer.save(self.path, {"run": self.run, "losses": self.losses, "held_out_losses": self.held_out_losses})
            self._last_time = time.monotonic()
