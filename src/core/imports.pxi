# What all parts of the extension share. A plain name here may be shadowed by an op, such as `sum` or `max`.
cimport cython
cimport ggml as c
cimport ggml_backend as backend_api
cimport ggml_cpu as cpu_api
cimport ggml_ext as ext
cimport gguf as gguf_api
from cpython.buffer cimport (
    PyBUF_READ, PyBUF_SIMPLE, PyBUF_WRITE, PyBuffer_FillInfo, PyBuffer_Release, PyObject_GetBuffer)
from cpython.exc cimport PyErr_CheckSignals
from cpython.memoryview cimport PyMemoryView_FromMemory
from cpython.ref cimport PyObject, Py_INCREF, Py_REFCNT, Py_XDECREF
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport INT32_MAX, INT64_MAX, INT64_MIN, int64_t, uintptr_t
from libc.string cimport memcpy

import builtins
import contextlib
import errno
import logging
import math
import mmap
import operator
import os
import queue
import re
import threading
import weakref
from collections import namedtuple
from collections.abc import Mapping
from types import MappingProxyType

import numpy as np

from ggml_cy._base import checks, errors
from ggml_cy._base.dtypes import DType
from ggml_cy._base.profile import Profile, ProfileStep


cdef extern from "Python.h" nogil:
    bint Py_IsInitialized()
    unsigned long PyThread_get_thread_ident()


cdef object checked_array = checks.checked_array
