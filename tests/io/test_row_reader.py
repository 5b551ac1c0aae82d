"""The compiled scanner reads every number as Python does, and every row as scikit-learn does."""

import math
import random
from decimal import Decimal

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from gpusvm import io
from gpusvm.io.libsvm import data
from gpusvm.io.libsvm.row_reader import LineSyntaxError, scan_rows


def assert_matches_python_float(tokens):
    rows = scan_rows("".join(f"{token} 7:{token}\n" for token in tokens), 1, 1)
    expected = np.array([float(token) for token in tokens])
    assert rows.leading_values.tobytes() == rows.values.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    "number_format", ["%r", "%.6g", "%.15g", "%.16g", "%.17g", "%.18e", "%.25f", "%+.3E", "%.0f"]
)
def test_printf_formats_parse_exactly(number_format):
    generator = np.random.default_rng(0)
    numbers = generator.normal(size=20_000) * 10.0 ** generator.integers(-130, 130, 20_000)
    assert_matches_python_float(
        [number_format % number for number in [*numbers.tolist(), *generator.random(20_000).tolist()]]
    )


@pytest.mark.parametrize("digits", [16, 17, 18, 19, 20, 21, 60])
def test_numbers_near_a_rounding_tie_parse_exactly(digits):
    generator = random.Random(0)
    numbers = [generator.uniform(1, 10) * 10.0 ** generator.randint(-30, 30) for _ in range(5000)]
    ties = [Decimal(number) + Decimal(math.ulp(number)) / 2 for number in numbers]
    assert_matches_python_float(
        [f"{tie:.{digits - 1}e}" for tie in ties] + [str(2**53 + 1), "0." + "0" * 400 + "1"]
    )


@given(st.lists(st.text("0123456789.eE+-", min_size=1, max_size=6), min_size=40, max_size=40))
def test_token_is_accepted_exactly_when_float_accepts_it(tokens):
    for token in tokens:
        if data.is_float(token):
            assert_matches_python_float([token])
        else:
            with pytest.raises(LineSyntaxError):
                scan_rows(f"1 1:{token}", 1, 1)


def test_chunks_change_neither_rows_nor_line_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(data, "CHUNK_CHARACTERS", 70)
    path = tmp_path / "file"
    X = scipy.sparse.random(200, 9, 0.3, "csr", random_state=0)
    dump_svmlight_file(X, np.arange(200), str(path), zero_based=False, comment="two\nlines")
    X_actual, y_actual = io.read_libsvm(path)
    X_expected, y_expected = load_svmlight_file(path, zero_based=False)
    assert_array_equal(X_actual.toarray(), X_expected.toarray())
    assert_array_equal(y_actual, y_expected)

    line_count = path.read_text().count("\n")
    path.write_text(path.read_text() + "\u00a0\n1 2:x\n" + "y\n" * 100, "utf-8")
    with pytest.raises(ValueError, match=f"line {line_count + 2}: '2:x' has no number"):
        io.read_libsvm(path)
