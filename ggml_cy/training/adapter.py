"""A trained adapter, and its files for llama.cpp and for PEFT."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ggml_cy._base.checks import checked_path
from ggml_cy._base.errors import FileError, UnsupportedError, file_error
from ggml_cy.formats.adapters import WEIGHTS, Factors
from ggml_cy.formats.folders import ADAPTER_CONFIG
from ggml_cy.graphs.gguf_writer import check_can_name, replacing, write_gguf
from ggml_cy.graphs.variable_files import write_safetensors
from ggml_cy.models.language.peft_layout import PeftLayout


class Base(NamedTuple):
    """What the files say of the model that an adapter is for."""

    architecture: str
    name: str  # a Hub id, if it came from there
    path: str
    peft: PeftLayout


def is_gguf_name(path: str | os.PathLike[str]) -> bool:
    return checked_path(path).lower().endswith(".gguf")


def check_can_save(path: str | os.PathLike[str], base: Base) -> None:
    target = Path(checked_path(path))
    if is_gguf_name(target):
        check_can_name(target)
        if os.path.exists(target) and os.path.exists(base.path) and target.samefile(base.path):
            raise FileError(f"cannot write {target}: it is the model itself")
        return
    if base.peft.problem:
        raise UnsupportedError(f"this adapter can be saved only as a .gguf file: {base.peft.problem}")
    if os.path.exists(target) and not os.path.isdir(target):
        raise FileError(f"cannot write {target}: expected a folder, or a name that ends in .gguf")
    if os.path.exists(target / "config.json"):
        raise FileError(f"cannot write into {target}: it holds a model, which would load with the adapter from then on")


class Adapter:
    """A LoRA adapter, from `finetune`. A matrix gains `alpha / rank * up @ down`.

    `factors` has `(down, up)` for each matrix, by its name in GGUF. `losses` has the loss of each step, and
    `held_out_losses` that of the held-out examples before training and after each epoch.
    """

    def __init__(
        self, factors: dict[str, Factors], alpha: float, base: Base, losses: list[float], held_out_losses: list[float]
    ) -> None:
        self.factors: dict[str, Factors] = factors
        self.rank: int = len(next(iter(factors.values())).down)
        self.alpha: float = alpha
        self.losses: list[float] = losses
        self.held_out_losses: list[float] = held_out_losses
        self._base = base

    def __repr__(self) -> str:
        return f"<Adapter of rank {self.rank} for {len(self.factors)} matrices, after {len(self.losses)} steps>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it for llama.cpp if the name ends in .gguf, and otherwise as a folder for PEFT. `load` takes both."""
        check_can_save(path, self._base)
        if is_gguf_name(path):
            self._save_gguf(path)
        else:
            self._save_folder(Path(checked_path(path)))

    def _save_gguf(self, path: str | os.PathLike[str]) -> None:
        tensors: dict[str, Any] = {}
        for name, (down, up) in self.factors.items():
            tensors |= {f"{name}.lora_a": down, f"{name}.lora_b": up}
        metadata = {"general.architecture": self._base.architecture, "general.type": "adapter", "adapter.type": "lora"}
        write_gguf(path, tensors, metadata | {"adapter.lora.alpha": np.float32(self.alpha)})

    def _save_folder(self, folder: Path) -> None:
        modules = self._base.peft.joined(self.factors)
        tensors: dict[str, Any] = {}
        for module, (down, up) in modules.items():
            tensors |= {
                f"base_model.model.{module}.lora_A.weight": down,
                f"base_model.model.{module}.lora_B.weight": up,
            }
        config = {
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": self._base.name or None,
            "r": self.rank,
            "lora_alpha": int(self.alpha) if self.alpha.is_integer() else self.alpha,
            "lora_dropout": 0.0,
            "bias": "none",
            "fan_in_fan_out": self._base.architecture == "gpt2",
            "target_modules": sorted(modules),  # whole names, so that PEFT raises on a model that lacks them
            "inference_mode": True,
        }
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise file_error(error, "write", folder) from None
        with replacing(folder / ADAPTER_CONFIG) as file:  # the old one stays if the weights cannot be written
            file.write(json.dumps(config, indent=2).encode())
            write_safetensors(folder / WEIGHTS, tensors, {"format": "pt"})
