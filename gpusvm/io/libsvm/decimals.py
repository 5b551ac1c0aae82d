"""Compiled, correctly rounded conversion between float64 and decimal text. Hard cases fall back to Python."""

import math
from fractions import Fraction

import numpy as np

from gpusvm.utils.jit import compile_inner

ZERO, NINE, POINT, PLUS, MINUS, LOWER_E, UPPER_E = b"09.+-eE"
EXACT_POWERS = 10.0 ** np.arange(23)  # the powers of ten that float64 represents exactly
MAX_EXPONENT = 100
_RATIONAL_POWERS = [Fraction(10) ** exponent for exponent in range(-MAX_EXPONENT, MAX_EXPONENT + 1)]
DOUBLE_DOUBLE_POWERS = np.array(
    [(float(power), float(power - Fraction(float(power)))) for power in _RATIONAL_POWERS]
)
"""Powers of ten, each as the unevaluated sum of a high and a low float64."""
SIGNIFICAND_LIMIT = np.uint64(10**18)


@compile_inner
def parse_decimal(text: np.ndarray, offset: int) -> tuple[float, int]:
    """Return the number at `offset`, or NaN if Python must parse it, and the offset after it.

    The last byte of `text` must be a delimiter, since there are no bounds checks.
    """
    is_negative = text[offset] == MINUS
    offset += is_negative or text[offset] == PLUS
    significand = np.uint64(0)
    exponent = digit_count = 0
    is_fraction = is_truncated = False
    while ZERO <= text[offset] <= NINE or (text[offset] == POINT and not is_fraction):
        if text[offset] == POINT:
            is_fraction = True
        elif significand < SIGNIFICAND_LIMIT:
            significand = significand * np.uint64(10) + np.uint64(text[offset] - ZERO)
            exponent -= is_fraction
            digit_count += 1
        else:
            exponent += not is_fraction
            is_truncated = True
        offset += 1
    if text[offset] == LOWER_E or text[offset] == UPPER_E:
        sign = -1 if text[offset + 1] == MINUS else 1
        has_sign = sign < 0 or text[offset + 1] == PLUS
        power, offset = parse_integer(text, offset + 1 + has_sign)
        if power < 0:
            return math.nan, offset
        exponent += sign * power
    if not digit_count or abs(exponent) > MAX_EXPONENT:
        return math.nan, offset
    magnitude = _scale_significand(significand, exponent, is_truncated)
    return -magnitude if is_negative else magnitude, offset


@compile_inner
def parse_integer(text: np.ndarray, offset: int) -> tuple[int, int]:
    """Return the unsigned integer at `offset`, or −1 if it is absent or at least 2³¹, and the next offset."""
    number = 0
    start = offset
    while ZERO <= text[offset] <= NINE and number < 2**31:
        number = 10 * number + text[offset] - ZERO
        offset += 1
    return number if start < offset and number < 2**31 else -1, offset


@compile_inner
def _scale_significand(significand: np.uint64, exponent: int, is_truncated: bool) -> float:
    """Return significand × 10^exponent, or NaN if it is within the error bound of a rounding tie."""
    high = float(significand)
    if high < 2.0**53 and abs(exponent) < len(EXACT_POWERS):
        return high * EXACT_POWERS[exponent] if exponent > 0 else high / EXACT_POWERS[-exponent]
    low = float(np.int64(significand - np.uint64(high)))
    power = DOUBLE_DOUBLE_POWERS[exponent + MAX_EXPONENT, 0]
    power_low = DOUBLE_DOUBLE_POWERS[exponent + MAX_EXPONENT, 1]
    product = high * power
    residual = _compute_product_error(high, power, product) + (high * power_low + low * power)
    error_bound = product * (2e-18 if is_truncated else 1e-28)
    is_certain = product + (residual - error_bound) == product + (residual + error_bound)
    return product + residual if is_certain else math.nan


@compile_inner
def round_to_digits(magnitude: float, digit_count: int) -> tuple[int, int]:
    """Round to `digit_count` significant digits, and return the significand and its decimal places.

    The decimal places are −1 if `%g` may use exponent notation.
    """
    if magnitude == 0:
        return 0, 0
    if not 1e-4 <= magnitude < EXACT_POWERS[digit_count] / 2:
        return 0, -1
    decimals = digit_count + 3
    while magnitude * EXACT_POWERS[decimals] > EXACT_POWERS[digit_count]:
        decimals -= 1
    product = magnitude * EXACT_POWERS[decimals]
    if (
        product == EXACT_POWERS[digit_count]
        and _compute_product_error(magnitude, EXACT_POWERS[decimals], product) >= 0
    ):
        decimals -= 1
        product = magnitude * EXACT_POWERS[decimals]
    error = _compute_product_error(magnitude, EXACT_POWERS[decimals], product)
    nearest = np.rint(product)
    if abs(product - nearest) == 0.5 and error != 0:  # the tie is an artefact of rounding the product
        return int(product + math.copysign(0.5, error)), decimals
    return int(nearest) + int(np.rint(error)), decimals


@compile_inner
def _compute_product_error(a: float, b: float, product: float) -> float:
    """Return the exact rounding error a × b − product, by Dekker's algorithm."""
    a_scaled, b_scaled = a * (2.0**27 + 1), b * (2.0**27 + 1)
    a_high, b_high = a_scaled - (a_scaled - a), b_scaled - (b_scaled - b)
    a_low, b_low = a - a_high, b - b_high
    return a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


@compile_inner
def write_decimal(text: np.ndarray, offset: int, significand: int, decimals: int) -> int:
    """Write significand / 10^decimals without trailing zeros, and return the offset after it."""
    remaining = np.uint64(significand)
    ten = np.uint64(10)
    while decimals and not remaining % ten:
        remaining //= ten
        decimals -= 1
    digit_count = 1
    quotient = remaining // ten
    while quotient:
        digit_count += 1
        quotient //= ten
    end = offset + max(digit_count, decimals + 1) + (decimals > 0)
    for distance in range(end - offset):
        if decimals and distance == decimals:
            text[end - 1 - distance] = POINT
        else:
            text[end - 1 - distance] = ZERO + np.uint8(remaining % ten)
            remaining //= ten
    return end
