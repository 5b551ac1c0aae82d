"""The compiled formatter produces the same digits as `printf`."""

import io

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from gpusvm.io.libsvm.row_writer import ROUND_TRIP, write_rows


@pytest.fixture(scope="module")
def numbers():
    """Numbers of every magnitude and length, with ties, powers of ten, and their adjacent floats."""
    random = np.random.default_rng(0)
    powers_of_ten = np.array([float(f"1e{power}") for power in range(-8, 20)])
    ties = (random.integers(10**5, 10**6, (200, 1)) + 0.5) / powers_of_ten[8:18]
    dyadic_fractions = random.integers(1, 2**53, 3000) / 2.0 ** random.integers(0, 60, 3000)
    edge_cases = np.r_[
        powers_of_ten, powers_of_ten * 0.9999995, ties.ravel(), dyadic_fractions, np.arange(2000) / 128
    ]
    random_values = random.standard_normal(5000) * random.choice(powers_of_ten, 5000)
    extremes = [0.0, -0.0, 5e-324, -1.7976931348623157e308]
    return np.r_[
        edge_cases,
        -np.nextafter(edge_cases, 0),
        np.nextafter(edge_cases, np.inf),
        random_values,
        random_values.round(3),
        extremes,
    ]


def format_rows(leading_values, X, *digits):
    file = io.StringIO()
    write_rows(file, leading_values, X, *digits)
    return file.getvalue()


@pytest.mark.parametrize("digits", [6, 15, 17])
def test_digits_are_rounded_as_printf_rounds_them(numbers, digits):
    text = format_rows(numbers[:, None], scipy.sparse.csr_array((len(numbers), 1)), digits)
    assert text.split() == [f"{number:.{digits}g}" for number in numbers]


def test_round_trip_precision_preserves_every_float(numbers):
    text = format_rows(numbers[:, None], scipy.sparse.csr_array((len(numbers), 1)), ROUND_TRIP)
    assert_array_equal(np.array(text.split(), float), numbers)


def test_line_has_leading_values_and_then_entries():
    X = scipy.sparse.csr_array(([0.1, -1e-9], [0, 2**31 - 1], [0, 2, 2]), (2, 2**31))
    assert format_rows(np.array([[1, -2.5], [0, 300]]), X) == "1 -2.5 0:0.1 2147483647:-1e-09 \n0 300 \n"
