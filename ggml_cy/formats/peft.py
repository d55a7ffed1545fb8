"""What a PEFT folder changes in its base: LoRA factors, whole tensors, and the rows of single tokens."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.errors import FormatError, MissingFileError, UnsupportedError
from ggml_cy.formats.adapters import WEIGHTS, Factors, paired
from ggml_cy.formats.checkpoint import Weight, read_shard
from ggml_cy.formats.peft_config import PeftConfig

T = TypeVar("T")

FACTOR = re.compile(r"(.+)\.lora_(?:embedding_)?([AB])(?:\.weight)?")
TOKEN_ROWS = re.compile(r"(.+)\.token_adapter\.trainable_tokens_delta")
WHOLE = re.compile(r"(.+?)(?:\.token_adapter)?(\.base_layer|\.original_module|\.modules_to_save)?\.(weight|bias)")
FOR_PICTURES = re.compile(r"(model\.)?(vision_|visual\.|multi_modal_projector|embed_vision|connector\.)")
FOR_TRAINING = re.compile(r".+\.lora_(velora_embed|monteclora_sampler\.\w+)")


class TokenRows(NamedTuple):
    ids: list[int]
    values: NDArray[np.float32]  # (ids, width), in place of the table's own rows


@dataclass
class Changes:
    """By the names of the tensors. A tensor is replaced first, then its rows are, and then it gains the factors."""

    source: Path
    factors: dict[str, Factors] = field(default_factory=dict)
    replacements: dict[str, Weight] = field(default_factory=dict)
    token_rows: dict[str, TokenRows] = field(default_factory=dict)
    # Until `settle` makes replacements of them: tensors that were trained as copies, so that no tie holds for them.
    copies: dict[str, Weight] = field(default_factory=dict)
    keeps_ties: bool = False

    def renamed(self, rename: Callable[[str], str | None]) -> "Changes":
        """A name that becomes None is left out."""

        def moved(entries: dict[str, T]) -> dict[str, T]:
            return {new: entry for old, entry in entries.items() if (new := rename(old))}

        return dataclasses.replace(
            self,
            factors=moved(self.factors),
            replacements=moved(self.replacements),
            token_rows=moved(self.token_rows),
            copies=moved(self.copies),
        )

    def settle(self, embedding: str, head: str, are_tied: bool) -> None:
        """If the base keeps the two in one tensor, what PEFT loads over either one changes both."""
        if are_tied:
            if shared := self.replacements.get(head) or self.replacements.get(embedding):
                self.replacements |= {embedding: shared, head: shared}
            if self.keeps_ties and embedding in self.copies:
                self.copies[head] = self.copies[embedding]
            if embedding in self.token_rows and head not in self.copies:
                self.token_rows.setdefault(head, self.token_rows[embedding])
        self.replacements |= self.copies
        self.copies = {}

    def names(self) -> set[str]:
        return {*self.factors, *self.replacements, *self.token_rows}

    def check_fit(self, name: str, shape: tuple[int, ...], *, is_lookup: bool) -> None:
        """`shape` is that of the base's tensor."""
        if (own := self.replacements.get(name)) and own.shape != shape:
            is_resized = len(shape) == len(own.shape) == 2 and own.shape[1] == shape[1]
            reason = "a resized vocabulary is not supported" if is_resized else "it is for another model"
            raise UnsupportedError(f"{self.source} has its own {name} of {own.shape}, not {shape}: {reason}")
        if name in self.token_rows:
            ids, values = self.token_rows[name]
            if values.shape != (len(ids), *shape[1:]) or not all(0 <= i < shape[0] for i in ids):
                raise FormatError(f"{self.source}: trainable_token_indices does not fit {name}, of {shape}")
        if name in self.factors:
            if len(shape) != 2:
                raise UnsupportedError(f"{self.source} adapts {name}, but the model has no such matrix")
            down, up = self.factors[name]
            n_outputs, n_inputs = shape[::-1] if is_lookup else shape
            if (up.shape, down.shape) != ((n_outputs, len(down)), (len(down), n_inputs)):
                raise FormatError(
                    f"{self.source}: factors of {up.shape} and {down.shape} do not fit {name}, of {shape}"
                )

    def _merged_values(self, name: str, base: Weight, is_lookup: bool) -> NDArray[np.float32]:
        values = np.array(self.replacements.get(name, base).read(), np.float32)
        if rows := self.token_rows.get(name):
            values[rows.ids] = rows.values
        if factors := self.factors.get(name):
            values += factors.down.T @ factors.up.T if is_lookup else factors.up @ factors.down
        return values

    def merged(self, weights: Mapping[str, Weight], is_lookup: Callable[[str], bool]) -> dict[str, Weight]:
        """The weights with these changes, which are computed as each one is read."""
        result = dict(weights)
        for name in sorted(self.names()):
            if not (base := weights.get(name)):
                raise UnsupportedError(f"{self.source} adapts {name}, which the model does not have")
            self.check_fit(name, base.shape, is_lookup=is_lookup(name))
            read = functools.partial(self._merged_values, name, base, is_lookup(name))
            result[name] = Weight(base.shape, "f32", read)
        return result


def _read_tensors(folder: Path) -> dict[str, Weight]:
    if not (folder / WEIGHTS).exists():
        raise MissingFileError(f"{folder} has no {WEIGHTS}; a pickled adapter_model.bin is never opened")
    return {name.removeprefix("base_model.model."): weight for name, weight in read_shard(folder / WEIGHTS).items()}


def check_leaves_encoder(folder: Path) -> None:
    """Raises if the adapter changes an encoder of pictures too, as only its changes to a text model are applied."""
    for name in _read_tensors(folder):
        if FOR_PICTURES.match(name):
            raise UnsupportedError(
                f"the adapter {folder} changes its encoder too ({name}), which is not supported; merge the two with "
                "PEFT's merge_and_unload, and load that checkpoint"
            )


def read_peft(folder: Path) -> Changes:
    """By the names of the tensors in a transformers model."""
    config = PeftConfig(folder)
    tensors = _read_tensors(folder)
    changes = Changes(folder, keeps_ties=config.keeps_ties)
    halves: dict[str, dict[str, NDArray[Any]]] = {}
    for name, weight in tensors.items():
        if match := FACTOR.fullmatch(name):
            halves.setdefault(match[1], {})[match[2].lower()] = weight.read()
        elif match := TOKEN_ROWS.fullmatch(name):
            rows = TokenRows(config.trained_tokens(match[1]), np.array(weight.read(), np.float32))
            changes.token_rows[f"{match[1]}.weight"] = rows
        elif FOR_TRAINING.fullmatch(name):
            continue
        elif (match := WHOLE.fullmatch(name)) and ".lora_" not in name:
            module, wrapper, kind = match.groups()
            is_wrapped = config.copies(module) or f"{module}.modules_to_save.{kind}" in tensors
            is_copy = is_wrapped and wrapper in (None, ".modules_to_save")
            (changes.copies if is_copy else changes.replacements)[f"{module}.{kind}"] = weight
        else:
            raise UnsupportedError(f"{folder} has a tensor {name!r}, which is no LoRA factor")

    for module, both in halves.items():
        if not (config.keeps_ties and module.endswith("lm_head")):  # which then follows the embeddings, unlisted
            config.check_targets(module)
        down, up = paired(module, both, folder)
        changes.factors[f"{module}.weight"] = Factors(down, up * np.float32(config.scale(module, len(down))))
    return changes
