"""The names of element types."""

import enum


class DType(enum.StrEnum):
    """An element type. Each member equals its lower-case name: ``DType.Q4_K == "q4_k"``."""

    F32 = enum.auto()
    F16 = enum.auto()
    BF16 = enum.auto()
    F64 = enum.auto()
    I8 = enum.auto()
    I16 = enum.auto()
    I32 = enum.auto()
    I64 = enum.auto()
    U8 = enum.auto()
    U16 = enum.auto()
    U32 = enum.auto()
    Q4_0 = enum.auto()
    Q4_1 = enum.auto()
    Q5_0 = enum.auto()
    Q5_1 = enum.auto()
    Q8_0 = enum.auto()
    Q8_1 = enum.auto()
    Q2_K = enum.auto()
    Q3_K = enum.auto()
    Q4_K = enum.auto()
    Q5_K = enum.auto()
    Q6_K = enum.auto()
    Q8_K = enum.auto()
    IQ4_NL = enum.auto()
    IQ4_XS = enum.auto()
    MXFP4 = enum.auto()
    TQ1_0 = enum.auto()
    TQ2_0 = enum.auto()
    # Known by size only: these can be opened, listed and copied.
    IQ1_S = enum.auto()
    IQ1_M = enum.auto()
    IQ2_XXS = enum.auto()
    IQ2_XS = enum.auto()
    IQ2_S = enum.auto()
    IQ3_XXS = enum.auto()
    IQ3_S = enum.auto()
    NVFP4 = enum.auto()
    Q1_0 = enum.auto()
    Q2_0 = enum.auto()
