"""Answer a question from the .txt and .md files in a folder: python ask_folder.py docs "What is a plan?"

An embedder finds likely passages, a reranker picks the best of them, and a language model reads those.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import ggml_cy as gg

PASSAGE_WORDS, OVERLAP = 100, 25
N_CANDIDATES, N_PASSAGES = 20, 3


def passages_in(folder: Path) -> Iterator[tuple[str, str]]:
    """Each with the name of its file."""
    for path in sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".txt", ".md")):
        try:
            words = path.read_text(encoding="utf-8-sig").split()
        except (OSError, UnicodeDecodeError) as error:
            print(f"Skipping {path}: {error}", file=sys.stderr)
            continue
        for start in range(0, len(words), PASSAGE_WORDS - OVERLAP):
            yield str(path.relative_to(folder)), " ".join(words[start : start + PASSAGE_WORDS])


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("question")
parser.add_argument("--embedder", default="sentence-transformers/all-MiniLM-L6-v2")
parser.add_argument("--reranker", default="cross-encoder/ms-marco-MiniLM-L6-v2")
parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
options = parser.parse_args()

if not (passages := list(passages_in(options.folder))):
    sys.exit(f"There is no text in {options.folder}")
embedder = gg.load(options.embedder)
vectors = embedder.embed([text for _, text in passages], normalize=True, progress=True)
similarities = vectors @ embedder.embed(options.question, normalize=True)
candidates = [passages[i] for i in (-similarities).argsort()[:N_CANDIDATES]]

ranked = gg.load(options.reranker).rerank(options.question, [text for _, text in candidates], top_k=N_PASSAGES)
names, texts = zip(*(candidates[one.index] for one in ranked), strict=True)
request = "\n\n".join([*texts, f"Answer from the passages above: {options.question}"])
print(gg.load(options.model).chat([{"role": "user", "content": request}], temperature=0).text)
print("Sources:", ", ".join(dict.fromkeys(names)))
