"""Tensor graphs and quantized model inference, on our own implementation of ggml's C API."""

# isort: skip_file
import pkgutil as _pkgutil
import types as _types
import typing as _typing

# In a checkout, this folder hides the installed package, which holds the compiled extension.
__path__ = _pkgutil.extend_path(__path__, __name__)

from ggml_cy import importers as importers, nn as nn, optim as optim
from ggml_cy._base.dtypes import DType as DType
from ggml_cy._base.errors import (
    AllocationError as AllocationError,
    ArgumentError as ArgumentError,
    BoundsError as BoundsError,
    DTypeError as DTypeError,
    Error as Error,
    FileError as FileError,
    FormatError as FormatError,
    MissingFileError as MissingFileError,
    ShapeError as ShapeError,
    StateError as StateError,
    UnsupportedError as UnsupportedError,
)
from ggml_cy._base.profile import Profile as Profile, ProfileStep as ProfileStep
from ggml_cy._core import *  # noqa: F403 (its classes and ops)
from ggml_cy.arrays.creation import (
    arange as arange,
    asarray as asarray,
    eye as eye,
    full as full,
    full_like as full_like,
    linspace as linspace,
    meshgrid as meshgrid,
    ones as ones,
    ones_like as ones_like,
    tril as tril,
    triu as triu,
    zeros as zeros,
    zeros_like as zeros_like,
)
from ggml_cy.arrays.elementwise import (
    arccos as arccos,
    arccosh as arccosh,
    arcsin as arcsin,
    arcsinh as arcsinh,
    arctan as arctan,
    arctanh as arctanh,
    copysign as copysign,
    cosh as cosh,
    hypot as hypot,
    isfinite as isfinite,
    isinf as isinf,
    isnan as isnan,
    log2 as log2,
    log10 as log10,
    logaddexp as logaddexp,
    logical_and as logical_and,
    logical_not as logical_not,
    logical_or as logical_or,
    logical_xor as logical_xor,
    reciprocal as reciprocal,
    rsqrt as rsqrt,
    signbit as signbit,
    sinh as sinh,
    tan as tan,
)
from ggml_cy.arrays.manipulation import (
    broadcast_arrays as broadcast_arrays,
    diag as diag,
    diagonal as diagonal,
    diff as diff,
    moveaxis as moveaxis,
    repeat as repeat,
    roll as roll,
    split as split,
    take_along_axis as take_along_axis,
    unstack as unstack,
)
from ggml_cy.arrays.products import einsum as einsum, tensordot as tensordot, vecdot as vecdot
from ggml_cy.arrays.random import Random as Random, manual_seed as manual_seed
from ggml_cy.arrays.statistics import (
    all as all,
    any as any,
    argmin as argmin,
    count_nonzero as count_nonzero,
    cumprod as cumprod,
    logsumexp as logsumexp,
    prod as prod,
    searchsorted as searchsorted,
    sort as sort,
    std as std,
    var as var,
)
from ggml_cy.arrays.volumes import conv_3d as conv_3d
from ggml_cy.graphs.function import Function as Function, function as function
from ggml_cy.graphs.gguf_writer import PendingTensor as PendingTensor, write_gguf as write_gguf
from ggml_cy.importers import from_onnx as from_onnx, from_torch as from_torch
from ggml_cy.models import (
    AsyncStream as AsyncStream,
    Delta as Delta,
    Detection as Detection,
    Detections as Detections,
    Detector as Detector,
    EmbeddingModel as EmbeddingModel,
    Generation as Generation,
    LanguageModel as LanguageModel,
    Model as Model,
    RankedDocument as RankedDocument,
    Reranker as Reranker,
    LiveSegment as LiveSegment,
    Segment as Segment,
    SpeechModel as SpeechModel,
    Stream as Stream,
    Tokenizer as Tokenizer,
    TokenLogprob as TokenLogprob,
    ToolCall as ToolCall,
    Transcript as Transcript,
    Word as Word,
    convert as convert,
    load as load,
)
from ggml_cy.training import Adapter as Adapter, finetune as finetune

__version__ = "0.1.0"

if not _typing.TYPE_CHECKING:  # type checkers take the names above, as each is imported with `as`
    __all__ = [name for name in dir() if name[0] != "_" and not isinstance(globals()[name], _types.ModuleType)]
    __all__ += ["importers", "nn", "optim"]
