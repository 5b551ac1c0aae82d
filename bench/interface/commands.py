"""Each command as a whole process, against Debian's build of LIBSVM's tools if that is installed."""

import shutil
from collections.abc import Iterator
from functools import partial

from bench.commands import run_command
from bench.interface.inputs import Inputs, Job
from gpusvm.io import write_libsvm

GRID_OPTIONS = f"-log2c -1,5,2 -log2g -7,-3,2 -gnuplot null -out null -svmtrain {shutil.which('svm-train')}"
COMMAND_LINES = {
    "scale": "scale rows",
    "train": "train -q rows {tool}.model",
    "train -v 5": "train -q -v 5 rows",
    "predict": "predict rows model {tool}.out",
    "grid": f"grid {GRID_OPTIONS} part",
}


def generate_jobs(inputs: Inputs) -> Iterator[Job]:
    def bind_command(tool: str, line: str) -> partial:
        return partial(run_command, tool, line, inputs.directory, inputs.device)

    for name, rows in ("rows", slice(None)), ("part", inputs.slice_rows(0.15)):
        write_libsvm(inputs.X[rows].round(6), inputs.y[rows], inputs.directory / name)
    bind_command("gpusvm", "train -q rows model")()
    for name, line in COMMAND_LINES.items():
        peer = f"svm-{line.split()[0]}"
        peers = {peer: bind_command("libsvm", line)} if shutil.which(peer) else {}
        yield Job(f"gpusvm {name}", bind_command("gpusvm", line), peers)
    yield Job("gpusvm auto", bind_command("gpusvm", "auto -q rows rows"))
    yield Job("gpusvm info", bind_command("gpusvm", "info"))
