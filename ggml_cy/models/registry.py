"""The families of models that `load` and `convert` know."""

from collections.abc import Callable, Container, Mapping
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from ggml_cy._base.errors import ArgumentError, UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Contents
from ggml_cy.models import architectures
from ggml_cy.models.network import Network


class Family:
    """A kind of model: how its files are read, how it is quantized, and what runs it. See `register`.

    `name` is its general.architecture in GGUF, and `model_type` its name in config.json, if that differs. `model` is a
    subclass of `Model`, which gets the open GGUF file and those options of `load` that its `__init__` names.

    In a mix, the first of `output_weights` that exists gets a finer type. The gain of the norm `last_norm` tells the
    encoder which of its columns matter.
    """

    name: ClassVar[str]
    model_type: ClassVar[str | None] = None
    model: ClassVar[type[Any]]
    output_weights: ClassVar[tuple[str, ...]] = ("output.weight", "token_embd.weight")
    last_norm: ClassVar[str] = "output_norm"
    records_mix: ClassVar[bool] = True  # in general.file_type
    harmless_options: ClassVar[tuple[str, ...]] = ()  # of `load`, which cannot change what such a model does
    merges_adapter: ClassVar[bool] = False  # whether read_checkpoint applies an adapter that lies beside the checkpoint

    @classmethod
    def names(cls) -> list[tuple[str, str | None]]:
        """Each `name` and `model_type` that it answers to."""
        return [(cls.name, cls.model_type)]

    @classmethod
    def takes_checkpoint(cls, folder: Path, config: Settings) -> bool:
        """For families that share a name, as a language model and an embedder made from it do."""
        return True

    @classmethod
    def takes_file(cls, metadata: Mapping[str, Any], tensor_names: Container[str]) -> bool:
        """The same for a GGUF file."""
        return True

    @classmethod
    def read_checkpoint(cls, folder: Path, config: Settings) -> Contents:
        """The GGUF metadata and the weights of a transformers checkpoint: two dicts, the second of `Weight`s."""
        raise UnsupportedError(f"{folder}: {cls.name} cannot be read from a transformers checkpoint")

    @classmethod
    def read_encoder(cls, folder: Path, config: Settings) -> Contents | None:
        """The same for its encoder of pictures, which goes into an mmproj file. None if the checkpoint has none."""
        return None

    @classmethod
    def with_adapter(cls, contents: Contents, folder: Path) -> Contents:
        """With an adapter merged into the weights: PEFT's in that folder, or a GGUF file."""
        raise UnsupportedError(f"the adapter in {folder} cannot be applied to a {cls.name} model")

    @classmethod
    def recognizes(cls, path: Path, start: bytes) -> bool:
        """Whether `read_file` is for this file, which is not GGUF. `start` holds its first 64 bytes."""
        return False

    @classmethod
    def read_file(cls, path: Path) -> Contents:
        """As `read_checkpoint`, for a file in the family's own format."""
        raise UnsupportedError(f"{path}: {cls.name} has no reader for this file")


FAMILIES: list[type[Family]] = []  # the latest first

Registered = TypeVar("Registered", bound=type[Network] | type[Family])


def register(network: Registered) -> Registered:
    """A class decorator that makes `load` and `convert` know a `Network`, or a `Family` of any other kind of model.

    It takes over from one of the same name.
    """
    is_named_class = isinstance(network, type) and hasattr(network, "name")
    if is_named_class and issubclass(network, Network):
        architectures.ARCHITECTURES.insert(0, network)
    elif is_named_class and issubclass(network, Family) and hasattr(network, "model"):
        FAMILIES.insert(0, network)
    else:
        raise ArgumentError(
            "register takes a subclass of Network that has a name, or of Family with a name and a model"
        )
    return network


def find_family(name: str, fits: Callable[[type[Family]], bool] = bool) -> type[Family] | None:
    """By its name in GGUF or in config.json."""
    for family in FAMILIES:
        if any(name in names for names in family.names()) and fits(family):
            return family
    return None


def family_named(name: str, fits: Callable[[type[Family]], bool] = bool) -> type[Family]:
    if family := find_family(name, fits):
        return family
    known = ", ".join(sorted({name for family in FAMILIES for name, _ in family.names()}))
    raise UnsupportedError(f"unknown architecture {name!r:.60}; the known ones are {known}")


def output_weight(family: type[Family], names: Container[str]) -> str:
    return next((name for name in family.output_weights if name in names), "")
