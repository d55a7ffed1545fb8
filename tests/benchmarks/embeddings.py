"""Runners for embedding. Each gives texts per second, tokenizing included."""

import numpy as np
from oracles import MINILM, prose
from runners import THREADS, timed

N_TEXTS, BATCH = 2000, 32


def texts():
    """Runs of 3 to 200 words, with many more short ones than long ones."""
    words, random = prose().split(), np.random.default_rng(0)
    lengths = np.exp(random.uniform(np.log(3), np.log(200), N_TEXTS)).astype(int)
    starts = random.integers(len(words) - 200, size=N_TEXTS)
    return [" ".join(words[start : start + length]) for start, length in zip(starts, lengths, strict=True)]


def texts_per_second(embed):
    given = texts()
    embed(given[:64])
    return lambda seed: [len(given) / timed(lambda: embed(given))]


def embed():
    import logging

    import ggml_cy as gg

    logging.getLogger("ggml_cy").setLevel(logging.ERROR)
    return texts_per_second(gg.load(MINILM, n_threads=THREADS, progress=False).embed)


def sentence_transformers():
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(THREADS)
    return texts_per_second(SentenceTransformer(MINILM, device="cpu").encode)


def onnx_runtime():
    """Int8, in batches that are sorted by their tokens."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    session, tokenizer = onnxruntime.InferenceSession(path, options), Tokenizer.from_pretrained(MINILM)
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)

    def run(given):
        encoded = [one.ids for one in tokenizer.encode_batch_fast(given)]
        order, vectors = np.argsort([len(ids) for ids in encoded]), np.empty((len(given), 384), np.float32)
        for start in range(0, len(given), BATCH):
            batch = order[start : start + BATCH]
            ids = np.zeros((len(batch), len(encoded[batch[-1]])), np.int64)
            for row, index in zip(ids, batch, strict=True):
                row[: len(encoded[index])] = encoded[index]
            mask = (ids > 0).astype(np.int64)
            (states,) = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
            vectors[batch] = np.einsum("btw,bt->bw", states, mask.astype(np.float32))
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return texts_per_second(run)
