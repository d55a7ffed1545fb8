"""Runners for what applications do: structured output, and a server under load."""

import contextlib
import dataclasses
import http.client
import itertools
import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from runners import THREADS, timed

import ggml_cy as gg

N_CLIENTS, N_TOKENS = 16, 64
FILLING_ROUNDS = 17  # after which conversations have touched every page of the default cache
NAMES = ["Maria", "Chen", "Olu", "Ingrid", "Pablo", "Aiko", "Samir", "Ruth", "Dmitri", "Nell"]
CITIES = ["Lisbon", "Osaka", "Nairobi", "Bergen", "Quito"]


@dataclasses.dataclass
class Person:
    name: str
    age: int
    city: str


def extraction(path, rounds):
    """For 50 texts, the tokens per second with a schema and without: (rounds, 2). Every record must be valid.

    The prompts are in the cache, so that reading them does not hide the cost of the constraint.
    """
    model = gg.load(path, n_threads=THREADS, parallel=50)
    texts = [
        f"{name}, who is {20 + i}, lives in {city}." for i, (name, city) in enumerate(itertools.product(NAMES, CITIES))
    ]
    chats = [[{"role": "user", "content": f"Give the name, age and city as JSON: {text}"}] for text in texts]
    plain = {"temperature": 0, "speculate": False}
    records = model.chat(chats, schema=Person, **plain)
    assert all(isinstance(record.parsed, Person) for record in records)
    length = round(np.mean([len(record.tokens) for record in records]))

    def speed(**options):
        start = time.perf_counter()
        results = model.chat(chats, **plain, **options)
        return sum(len(result.tokens) for result in results) / (time.perf_counter() - start)

    return np.array([(speed(schema=Person), speed(max_tokens=length, ignore_eos=True)) for _ in range(rounds)])


@contextlib.contextmanager
def server(engine, path, folder=None):
    """Gives its port. It runs in `folder`, and so takes the package that is installed there."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    if engine == "llama.cpp":
        command = ["llama_cpp.server", "--model", path, "--n_threads", THREADS, "--n_threads_batch", THREADS]
        command += ["--flash_attn", True, "--interrupt_requests", False, "--logits_all", False, "--verbose", False]
    else:
        command = ["ggml_cy", "serve", path, "--threads", THREADS]
    command = [sys.executable, "-m", *map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, cwd=folder) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(ConnectionRefusedError):
                    streamed_tokens(port, 0)
                    break
                time.sleep(0.2)
            yield port
        finally:
            process.terminate()


def streamed_tokens(port, seed):
    messages = [{"role": "user", "content": f"Write a long story about {NAMES[seed % 10]} in the year {1700 + seed}."}]
    body = json.dumps({"messages": messages, "max_tokens": N_TOKENS, "temperature": 0.8, "seed": seed, "stream": True})
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/v1/chat/completions", body, {"Content-Type": "application/json"})
        chunks = [json.loads(line[6:]) for line in connection.getresponse() if line.startswith(b"data: {")]
    return sum(bool(chunk["choices"][0]["delta"].get("content")) for chunk in chunks)


def serving(path, rounds, release=None, fills_caches=False):
    """Tokens per second of our server with 16 clients and with one, and of another with 16: (rounds, 3).

    The other is llama-cpp-python's, or ours as it is installed in the folder `release`.
    """
    seeds = itertools.count(1)

    def speed(port, n_clients):
        counts, own_seeds = [], [next(seeds) for _ in range(max(n_clients, 4))]
        time.sleep(0.2)
        with ThreadPoolExecutor(n_clients) as pool:
            seconds = timed(lambda: counts.extend(pool.map(streamed_tokens, itertools.repeat(port), own_seeds)))
        return sum(counts) / seconds

    with server("ggml-cy", path) as ours, server("ggml-cy" if release else "llama.cpp", path, release) as theirs:
        for port in [ours, theirs] * FILLING_ROUNDS * fills_caches:
            speed(port, N_CLIENTS)
        return np.array([(speed(ours, N_CLIENTS), speed(ours, 1), speed(theirs, N_CLIENTS)) for _ in range(rounds)])
