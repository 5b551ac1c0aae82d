"""`gpusvm scale`, the replacement for `svm-scale`."""

import sys
import warnings
from argparse import Namespace
from dataclasses import replace

import numpy as np

from gpusvm.cli import console
from gpusvm.io.libsvm.data import read_rows
from gpusvm.io.libsvm.range_file import read_ranges, write_ranges
from gpusvm.io.libsvm.ranges import Ranges
from gpusvm.io.libsvm.row_writer import write_rows

MAX_LISTED_FEATURES = 5
# The precisions of svm-scale.
LABEL_DIGITS = 17
VALUE_DIGITS = 6


def run(options: Namespace) -> None:
    if options.save and options.restore:
        raise ValueError("-r and -s cannot be used together.")
    console.check_outputs([options.save], [options.data_file])
    saved = read_ranges(options.restore) if options.restore else None
    with console.show_progress("reading", quiet=False):
        rows = read_rows(options.data_file)
    ranges = Ranges.of_indexed(rows.X, rows.y, (options.lower, options.upper), options.target_limits)
    if saved is not None:
        _warn_unseen_features(np.setdiff1d(ranges.indices, saved.indices), options)
        target_fields = {"target_limits": ranges.target_limits, "target_range": ranges.target_range}
        ranges = saved if saved.target_limits else replace(saved, **target_fields)  # type: ignore[arg-type]

    # Standard output cannot be rolled back, so every step that can fail precedes the first write.
    labels = ranges.transform_targets(rows.y)[:, None]
    blocks = ranges.transform_blocks(rows.X)
    if options.save:
        write_ranges(ranges, options.save)
    start = entry_count = 0
    with console.show_progress("scaling", sys.stdout.isatty(), len(labels)) as advance:
        for block in blocks:
            stop = start + block.shape[0]
            write_rows(sys.stdout, labels[start:stop], block, LABEL_DIGITS, VALUE_DIGITS)
            start = stop
            entry_count += block.nnz
            advance(block.shape[0])
    if entry_count > rows.X.nnz and ranges.limits[0] != 0:
        warnings.warn(
            f"Scaling raised the non-zeros from {rows.X.nnz} to {entry_count}. For sparse data that is never "
            "negative, use -l 0.",
            stacklevel=1,
        )


def _warn_unseen_features(indices: np.ndarray, options: Namespace) -> None:
    if len(indices):
        listed = ", ".join(map(str, indices[:MAX_LISTED_FEATURES]))
        if len(indices) > MAX_LISTED_FEATURES:
            listed += ", ..."
        warnings.warn(
            f"{len(indices)} feature(s) of {options.data_file} are not in {options.restore}, and are scaled "
            f"to 0: {listed}",
            stacklevel=1,
        )
