"""`gpusvm predict`, a replacement for `svm-predict`."""

from argparse import Namespace

import numpy as np

from gpusvm.cli import console
from gpusvm.io.libsvm.data import read_rows
from gpusvm.io.libsvm.model import REGRESSORS, LibsvmModel
from gpusvm.io.libsvm.model_file import read_model
from gpusvm.io.streams import is_archive, write_text


def run(options: Namespace) -> None:
    console.check_outputs([options.output_file], [options.test_file, options.model_file])
    console.check_device(options.device)
    if is_archive(options.model_file):
        # These import scikit-learn, which takes longer than most predictions.
        from gpusvm.cli.raw_files import predict_raw_file
        from gpusvm.io.archive.container import load_with_notes

        predict_raw_file(*load_with_notes(options.model_file), options.output_file, options)
    elif options.target is not None:
        raise ValueError(
            f"{options.model_file} is a LIBSVM model, so --target does not apply. Use `gpusvm auto`."
        )
    else:
        _predict_as_libsvm(read_model(options.model_file), options)


def _predict_as_libsvm(model: LibsvmModel, options: Namespace) -> None:
    if options.probability and not model.calibration:
        raise ValueError(f"{options.model_file} does not support probability estimates. Train it with -b 1.")
    is_regression = model.svm_type in REGRESSORS
    with console.show_progress("predicting", options.quiet):
        rows = read_rows(options.test_file)
        X = rows.X
        if model.model.kernel.is_precomputed:
            X = rows.get_kernel_matrix(int(model.model.support_vectors.max(initial=0)) + 1)
        if options.probability and not is_regression:
            predictions, probabilities = model.predict_with_probabilities(X, options.device)
            header = ["label normal outlier"] if model.labels is None else ["labels", *model.labels.tolist()]
            lines = console.format_probability_lines(header, map("{:.0f}".format, predictions), probabilities)
        else:
            predictions = model.predict(X, options.device)
            lines = (f"{value:.17g}\n" for value in predictions.tolist())
    if not (is_finite := np.isfinite(predictions)).all():
        raise rows.create_error(
            is_finite.argmin(), "the prediction overflows. Is this file scaled as the training file was?"
        )
    with write_text(options.output_file) as file:
        file.writelines(lines)

    if options.quiet:
        return
    if model.calibration and not options.probability:
        print("Model supports probability estimates, but disabled in prediction.")
    if options.probability and is_regression:
        print(console.format_laplace_message(model.calibration["probA"][0]))
    console.print_score(predictions, rows.y, is_regression)
