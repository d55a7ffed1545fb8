"""Programs that were built for ggml. Each function runs both in the test's process and in one that has our core."""

import ctypes

import numpy as np

IDS = list(range(3, 200))
F32_CACHE = {"type_k": 0, "type_v": 0}


def llama(path, **options):
    from llama_cpp import Llama

    return Llama(str(path), **{"n_ctx": 256, "n_threads": 1, "n_threads_batch": 1, "verbose": False} | options)


def logits(path, **options):
    """Of a prompt, and then of single tokens."""
    model = llama(path, logits_all=True, **options)
    model.eval(IDS[:-5])
    for token in IDS[-5:]:
        model.eval([token])
    return model.scores[: len(IDS)].copy()


def embeddings(path, texts):
    return np.array(llama(path, embedding=True, n_ctx=512).embed(texts, normalize=True))


def quantize(source, target, mix):
    import llama_cpp

    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype, settings.nthread = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{mix}"), 2
    return llama_cpp.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(settings))


def saved_state(path):
    model = llama(path, logits_all=True)
    model.eval(IDS[:50])
    return model.save_state()


def logits_after(path, state):
    model = llama(path, logits_all=True)
    model.load_state(state)
    model.eval(IDS[50:-5])
    return model.scores[50 : len(IDS) - 5].copy()


def transcribe(path, samples, n_beams, n_threads=1):
    from pywhispercpp.model import Model

    search = {"beam_search": {"beam_size": n_beams, "patience": -1}}
    options = {"n_threads": n_threads, "language": "en", "print_progress": False} | search
    model = Model(str(path), params_sampling_strategy=int(n_beams > 1), redirect_whispercpp_logs_to=None, **options)
    return [(segment.t0, segment.t1, segment.text) for segment in model.transcribe(samples)]
