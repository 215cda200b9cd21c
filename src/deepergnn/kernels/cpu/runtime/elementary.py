"""Exponentials and logarithms of vectors, to two units in the last place. NaN gives NaN."""

import math

from deepergnn.kernels.cpu.runtime.compiler import inlined
from deepergnn.kernels.cpu.runtime.vector import (
    Vector,
    at_least,
    from_bits,
    multiply_add,
    splat,
    to_bits,
    to_float,
)

_LN2 = math.log(2)
_LN2_HEAD = 355 / 512  # few enough bits that its multiples are exact
_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
# Adding this rounds to an integer and leaves it, biased, in the low bits.
_ROUNDER = 1.5 * 2**_MANTISSA_BITS + _EXPONENT_BIAS
_BITS_OF_ONE, _BITS_OF_SQRT_HALF = 0x3F800000, 0x3F3504F3


@inlined
def _reduce(x: Vector) -> tuple[Vector, Vector, Vector]:
    """2ⁿ, r and (eʳ − 1) / r, where x = n·ln 2 + r and |r| ≤ ln 2 / 2."""
    x = at_least(x, -88.0)  # where 2ⁿ becomes exactly 0
    rounded = multiply_add(x, 1 / _LN2, _ROUNDER)
    n = rounded - _ROUNDER
    r = multiply_add(n, _LN2_HEAD - _LN2, multiply_add(n, -_LN2_HEAD, x))
    series = multiply_add(r, 1 / 720, 1 / 120)
    series = multiply_add(r, series, 1 / 24)
    series = multiply_add(r, series, 1 / 6)
    series = multiply_add(r, series, 1 / 2)
    return from_bits(to_bits(rounded) << _MANTISSA_BITS), r, multiply_add(r, series, 1.0)


@inlined
def exp(x: Vector) -> Vector:
    """eˣ, for x up to 88."""
    power, r, series = _reduce(x)
    return power * multiply_add(r, series, 1.0)


@inlined
def exp_and_expm1(x: Vector) -> tuple[Vector, Vector]:
    power, r, series = _reduce(x)
    rest = r * series
    return multiply_add(power, rest, power), multiply_add(power, rest, power - 1.0)


@inlined
def log(x: Vector) -> Vector:
    """ln x, for a normal positive x, from x = 2ⁿ·f and ln f = 2·artanh((f − 1) / (f + 1))."""
    biased = (to_bits(x) + (_BITS_OF_ONE - _BITS_OF_SQRT_HALF)) >> _MANTISSA_BITS
    n = biased - _EXPONENT_BIAS
    f = from_bits(to_bits(x) - (n << _MANTISSA_BITS))
    s = (f - 1.0) / multiply_add(x, 0.0, f + 1.0)  # the product carries a NaN over
    square = s * s
    series = multiply_add(square, splat(2 / 9), 2 / 7)
    series = multiply_add(square, series, 2 / 5)
    series = multiply_add(square, series, 2 / 3)
    series = multiply_add(square, series, 2.0)
    return multiply_add(to_float(n), _LN2, s * series)


@inlined
def log1p(x: Vector) -> Vector:
    rounded = x + 1.0
    return log(rounded) + (x - (rounded - 1.0)) / rounded
