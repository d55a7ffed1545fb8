"""Merging the PEFT adapter that lies beside an embedder's or a reranker's checkpoint, as transformers would load it."""

import re
from pathlib import Path

from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.formats.peft import read_peft
from ggml_cy.models.architectures.encoder import Encoder

HEAD = "lm_head.weight"
LOOKUP = re.compile(r"(_embeddings|embed_tokens)\.weight$")


def with_own_adapter(
    folder: Path, config: Settings, encoder: type[Encoder], tensors: dict[str, Weight]
) -> dict[str, Weight]:
    def bare(name: str) -> str:
        """The two may differ in whether they were saved with a head."""
        name = re.sub(rf"^(?:model\.|{encoder.prefixes})", "", name)
        return name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")

    saved_as = {bare(name): name for name in tensors}
    changes = read_peft(folder).renamed(lambda name: saved_as.get(bare(name), name))
    embedding = saved_as.get("embed_tokens.weight", "")  # only a language model's head is ever read
    are_tied = bool(embedding) and (HEAD not in tensors or config.get("tie_word_embeddings", bool, False))
    changes.settle(embedding, HEAD, are_tied)
    if are_tied:
        tensors = {HEAD: tensors[embedding], **tensors}
    return changes.merged(tensors, is_lookup=lambda name: bool(LOOKUP.search(name)))
