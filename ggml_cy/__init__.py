"""Tensor graphs and quantized model inference, on our own implementation of ggml's C API."""

import pkgutil

# In a checkout, this folder hides the installed package, which holds the compiled extension.
__path__ = pkgutil.extend_path(__path__, __name__)

from ggml_cy._core import Backend, Buffer, Context, GGUF, Graph, Plan, Tensor, TypeTraits, quantize, dequantize, type_traits, reshape, transpose, swapaxes, expand_dims, squeeze, broadcast_to, cast, flip, concatenate, stack, tile, pad, get_rows, take, assign, set_rows, add, subtract, multiply, divide, power, maximum, minimum, matmul, mul_mat, out_prod, negative, absolute, sign, step, square, relu, floor, ceil, trunc, round, sqrt, log, sin, cos, exp, expm1, tanh, sigmoid, silu, elu, softplus, hardsigmoid, hardswish, gelu, gelu_erf, gelu_quick, leaky_relu, clip, sum, mean, max, min, argmax, cumsum, argsort, top_k, layer_norm, rms_norm, l2_norm, glu, softmax, causal_mask, rope, attention, backends, cpu_isa, default_n_threads, compute
from ggml_cy._dtype import DType
from ggml_cy._errors import AllocationError, ArgumentError, BoundsError, DTypeError, Error, FileError, FormatError, MissingFileError, ShapeError, StateError, UnsupportedError
from ggml_cy._profile import Profile, ProfileStep
from ggml_cy._write import PendingTensor, write_gguf
from ggml_cy.models import Generation, LanguageModel, Tokenizer, convert, load

__version__ = "0.1.0"

__all__ = ['AllocationError', 'ArgumentError', 'Backend', 'BoundsError', 'Buffer', 'Context', 'DType', 'DTypeError', 'Error', 'FileError', 'FormatError', 'GGUF', 'Generation', 'Graph', 'LanguageModel', 'MissingFileError', 'PendingTensor', 'Plan', 'Profile', 'ProfileStep', 'ShapeError', 'StateError', 'Tensor', 'Tokenizer', 'TypeTraits', 'UnsupportedError', 'absolute', 'add', 'argmax', 'argsort', 'assign', 'attention', 'backends', 'broadcast_to', 'cast', 'causal_mask', 'ceil', 'clip', 'compute', 'concatenate', 'convert', 'cos', 'cpu_isa', 'cumsum', 'default_n_threads', 'dequantize', 'divide', 'elu', 'exp', 'expand_dims', 'expm1', 'flip', 'floor', 'gelu', 'gelu_erf', 'gelu_quick', 'get_rows', 'glu', 'hardsigmoid', 'hardswish', 'l2_norm', 'layer_norm', 'leaky_relu', 'load', 'log', 'matmul', 'max', 'maximum', 'mean', 'min', 'minimum', 'mul_mat', 'multiply', 'negative', 'out_prod', 'pad', 'power', 'quantize', 'relu', 'reshape', 'rms_norm', 'rope', 'round', 'set_rows', 'sigmoid', 'sign', 'silu', 'sin', 'softmax', 'softplus', 'sqrt', 'square', 'squeeze', 'stack', 'step', 'subtract', 'sum', 'swapaxes', 'take', 'tanh', 'tile', 'top_k', 'transpose', 'trunc', 'type_traits', 'write_gguf']
