"""The core as a shared library, from the folder in GGML_CY_TEST_CORE into which CMake has installed it."""

import functools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from unittest import mock

from oracles import missing


def prefix():
    return Path(os.environ.get("GGML_CY_TEST_CORE") or missing("the installed core in GGML_CY_TEST_CORE"))


def library():
    return prefix() / "lib" / "libggml.so"


@functools.cache
def _process():
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with mock.patch.dict(os.environ, LD_PRELOAD=str(library())):
        maps = pool.submit(Path("/proc/self/maps").read_text).result()
    assert str(library().resolve()) in maps
    return pool


def on_our_core(function, *arguments, **options):
    """Calls it in a process that has preloaded our library."""
    try:
        return _process().submit(function, *arguments, **options).result()
    except BrokenProcessPool:
        _process.cache_clear()
        raise
