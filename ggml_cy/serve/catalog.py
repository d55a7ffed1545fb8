"""The models that requests can name. Some are loaded at their first request, and closed when they are idle."""

import contextlib
import fnmatch
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ggml_cy._base.errors import AllocationError, ArgumentError, Error
from ggml_cy._core import Backend
from ggml_cy.media.extras import import_extra
from ggml_cy.models import LanguageModel, Model, SpeechModel
from ggml_cy.models.loading import Files
from ggml_cy.serve.errors import Refusal
from ggml_cy.serve.facts import Facts, facts_of
from ggml_cy.serve.records import logger
from ggml_cy.serve.threads import Threads

KEEP_ALIVE = 300.0  # seconds
MEMORY_PER_BYTE = 1.25  # of a model's file: its weights, and some for caches and plans
LEAST_FREE_SHARE = 0.05  # of all memory; below that, it is short
SECONDS_BETWEEN_LOOKS = 1  # at the idle models, and at least between two at the disk
THREADS_PER_MODEL = 16  # Whisper's recordings share a step only if each has a thread


def free_memory() -> tuple[int, int]:
    """The bytes that are available, and all of them."""
    return Backend("cpu").memory


class Offer(NamedTuple):
    """A model on disk. Neither function downloads anything."""

    facts: Facts
    files: Callable[[], Files]  # which converts it if need be
    build: Callable[[Files], Model]


class Entry:
    """One with no offer was given to the server as a model, and is never closed."""

    def __init__(self, name: str, facts: Facts, model: Model | None = None, offer: Offer | None = None) -> None:
        self.name, self.facts, self.model, self.offer = name, facts, model, offer
        self.threads = Threads(THREADS_PER_MODEL)
        self.loading = threading.Lock()
        self.n_requests = 0  # that run or wait, with each choice counted
        self.keep_alive = math.inf
        self.last_used = 0.0

    @property
    def kind(self) -> type[Model] | None:
        """A checkpoint's is not known until it has been converted."""
        return type(self.model) if self.model else self.facts.kind

    def seconds_left(self) -> float:
        return self.keep_alive - (0 if self.n_requests else time.monotonic() - self.last_used)


class Served(NamedTuple):
    name: str
    entry: Entry
    adapter: str | None = None


def check_kind(name: str, kind: type[Model] | None, needed: type[Model]) -> None:
    if kind and not issubclass(kind, needed):
        raise Refusal(400, f"{name} is {kind.kind_in_words()}, but this route needs {needed.kind_in_words()}", "model")


class Catalog:
    """`find_offers` gives the models on disk, by name. An alias may have the wildcards of file names."""

    def __init__(
        self,
        models: Mapping[str, Model],
        aliases: Mapping[str, str],
        find_offers: Callable[[], dict[str, Offer]] = dict,
        keep_alive: float = KEEP_ALIVE,
    ) -> None:
        self.aliases, self.keep_alive, self._find_offers = dict(aliases), keep_alive, find_offers
        self.served: dict[str, Served] = {}
        for name, model in models.items():
            if isinstance(model, SpeechModel):
                import_extra("av", "audio")
            entry = Entry(name, facts_of(Path(model.path), model.metadata), model)
            self.served[name] = Served(name, entry)
            for adapter in model.adapters_to_choose() if isinstance(model, LanguageModel) else ():
                self.served[f"{name}:{adapter}"] = Served(f"{name}:{adapter}", entry, adapter)
        self._lock = threading.Lock()  # for counts of requests, and never held for long
        self._looking, self._building = threading.Lock(), threading.Lock()
        self._looked_at, self._is_watching = -math.inf, False
        self.refresh()
        for alias, name in self.aliases.items():
            if not self._named(name):
                raise ArgumentError(f"the alias {alias} is for {name}, which is not among the models")

    # ---- Names

    def entries(self) -> list[Entry]:
        return [one.entry for one in self.served.values() if one.adapter is None]

    def listed(self) -> dict[str, Served]:
        """With the aliases that are plain names."""
        aliased = {alias: self._named(name) for alias, name in self.aliases.items() if not set(alias) & set("*?[")}
        return {alias: one for alias, one in aliased.items() if one} | self.served

    def refresh(self) -> None:
        """It reads the disk. A model that is in use or loaded stays, even if its file has gone."""
        with self._looking:
            if time.monotonic() < self._looked_at + SECONDS_BETWEEN_LOOKS:
                return
            offers = self._find_offers()
            served = {
                name: one
                for name, one in self.served.items()
                if name in offers or one.entry.model or one.entry.n_requests
            }
            for name, offer in offers.items():
                entry = served.setdefault(name, Served(name, Entry(name, offer.facts, offer=offer))).entry
                if entry.offer:
                    entry.offer, entry.facts = offer, offer.facts
            self.served, self._looked_at = served, time.monotonic()

    def _named(self, name: str) -> Served | None:
        return self.served.get(name) or self.served.get(name.removesuffix(":latest"))

    def _look_up(self, name: object, kind: type[Model]) -> Served | None:
        if name is None:
            fitting = [entry for entry in self.entries() if issubclass(entry.kind or kind, kind)]
            return self._named(fitting[0].name) if len(fitting) == 1 else None
        if not isinstance(name, str) or len(name) > 1000:
            return None
        plain = name.removesuffix(":latest")
        meant = (own for alias, own in self.aliases.items() if alias == name or fnmatch.fnmatchcase(plain, alias))
        return self._named(name) or self._named(self.aliases.get(plain) or next(meant, ""))

    def find(self, name: object, kind: type[Model] = Model) -> Served:
        """A name is only ever looked up in the list. None stands for the only one of its kind. It may read the disk."""
        if not (served := self._look_up(name, kind)):
            self.refresh()
            served = self._look_up(name, kind)
        if not served:
            problem = "model is missing" if name is None else f"there is no model {name!r:.100}"
            raise Refusal(404, f"{problem}; the models are {', '.join(self.served):.1000}", "model", "model_not_found")
        check_kind(served.name, served.entry.kind, kind)
        return served

    # ---- Loading and closing

    @contextlib.contextmanager
    def holding(self, entry: Entry, count: int, keep_alive: float | None) -> Iterator[None]:
        """Meanwhile its model is not closed."""
        with self._lock:
            entry.n_requests += count
            if entry.offer and (keep_alive is not None or entry.model is None):  # or else an earlier one holds
                entry.keep_alive = self.keep_alive if keep_alive is None else keep_alive
        try:
            yield
        finally:
            with self._lock:
                entry.n_requests -= count
                entry.last_used = time.monotonic()

    def load(self, entry: Entry) -> Any:
        """For one that is held."""
        with entry.loading:
            if entry.model is None:
                assert entry.offer
                with self.blaming(entry):
                    entry.model = self._built(entry.offer)
                logger.info("loaded %r", entry.name)
                self._watch()
            return entry.model

    @staticmethod
    @contextlib.contextmanager
    def blaming(entry: Entry) -> Iterator[None]:
        """The cause goes to the log alone, as it names the server's files."""
        try:
            yield
        except (AllocationError, MemoryError):
            raise Refusal(503, f"there is not enough memory to load {entry.name}") from None
        except (Error, OSError) as error:
            logger.error("%r cannot be loaded: %s", entry.name, error)
            raise Refusal(422, f"{entry.name} cannot be loaded; the server's log says why", "model") from None

    def _built(self, offer: Offer) -> Model:
        files = offer.files()
        needed = MEMORY_PER_BYTE * facts_of(files.gguf).size
        with self._building:  # or two models would count on the same memory
            while free_memory()[0] < needed and self._close_oldest():
                pass
            return offer.build(files)

    def close_if_idle(self, entry: Entry, has_expired: bool = False) -> bool:
        with self._lock:
            model = entry.model
            if not (model and entry.offer) or entry.n_requests or (has_expired and entry.seconds_left() > 0):
                return False
            entry.model = None
        model.close()
        logger.info("closed %r", entry.name)
        return True

    def _close_oldest(self) -> bool:
        return any(map(self.close_if_idle, sorted(self.entries(), key=lambda entry: entry.last_used)))

    def _watch(self) -> None:
        with self._lock:
            if not self._is_watching:
                threading.Thread(target=self._close_when_due, daemon=True).start()
            self._is_watching = True

    def _close_when_due(self) -> None:
        while True:
            time.sleep(SECONDS_BETWEEN_LOOKS)
            for entry in self.entries():
                self.close_if_idle(entry, has_expired=True)
            available, total = free_memory()
            if available < LEAST_FREE_SHARE * total:
                self._close_oldest()
            with self._lock:
                if not any(entry.model and entry.offer for entry in self.entries()):
                    self._is_watching = False
                    return
