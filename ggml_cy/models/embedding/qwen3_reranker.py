"""Qwen3's first rerankers, whose checkpoints and chat template are those of a language model."""

import re
from pathlib import Path

from ggml_cy._base.errors import file_error

# The prompt format that they were trained on.
QWEN3_TEMPLATE = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n'
    "<Instruct>: Given a web search query, retrieve relevant passages that answer the query\n"
    "<Query>: {query}\n<Document>: {document}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
)
CARD_BYTES = 1 << 16
FRONT_MATTER = re.compile(r"\s*---\n(.*?\n)---", re.DOTALL)
BASE_MODELS = re.compile(r"^base_model:.*(\n *-.*)*", re.MULTILINE)
TITLE = re.compile(r"^# .*", re.MULTILINE)


def has_qwen3_reranker_card(folder: Path) -> bool:
    """Only the model card tells: by its title or, for one that was tuned further, by its base model."""
    if not (path := folder / "README.md").is_file():
        return False
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            card = file.read(CARD_BYTES)
    except OSError as error:
        raise file_error(error, "read", path) from None
    front = FRONT_MATTER.match(card)
    bases = BASE_MODELS.search(front[1]) if front else None
    title = TITLE.search(card, front.end() if front else 0)
    return any("qwen3-reranker" in found[0].lower() for found in (bases, title) if found)
