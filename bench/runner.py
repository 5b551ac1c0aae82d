"""Runs one trial in a subprocess, which is killed when a stage exceeds its timeout."""

import contextlib
import multiprocessing
import time
import traceback
import warnings
from dataclasses import replace
from multiprocessing.connection import Connection

import psutil

from bench.implementations import uses_gpu
from bench.memory import MemoryMonitor
from bench.results import Result
from bench.tasks import Settings, Trial

SAMPLING_INTERVAL_SECONDS = 0.02
UNTIMED_STAGE_TIMEOUT = 1_800
"""For loading, which may download, and for certifying."""
TIMED_STAGES = ("fit", "plain fit", "predict", "repeat", "process", "serve")


def run_trial(
    case: str, implementation: str, settings: Settings, timeout: float, fit_timeout: float
) -> Result:
    """`fit_timeout` is for the first fit, and `timeout` for every other timed stage."""
    timeouts = dict.fromkeys(TIMED_STAGES, timeout) | {"fit": fit_timeout}
    context = multiprocessing.get_context("spawn")
    connection, child_connection = context.Pipe()
    process = context.Process(
        target=_run_trial_process, args=(case, implementation, settings, child_connection)
    )
    process.start()
    child_connection.close()
    assert process.pid is not None
    try:
        result, has_finished = _monitor_trial(
            Result(case, implementation), connection, process.pid, settings, timeouts
        )
    finally:
        kill_process_tree(process.pid)
        process.join()
    return result if has_finished else replace(result, error=f"the process died with code {process.exitcode}")


def kill_process_tree(pid: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def _monitor_trial(
    result: Result, connection: Connection, pid: int, settings: Settings, timeouts: dict[str, float]
) -> tuple[Result, bool]:
    """Collect the trial's messages. The flag is False if its process exited without the final None."""
    stage = "load"
    stage_start = time.monotonic()
    memory_monitor = None
    while True:
        has_message = connection.poll(SAMPLING_INTERVAL_SECONDS)
        if memory_monitor is not None:
            memory_monitor.sample_usage()
        if not has_message:
            timeout = timeouts.get(stage, UNTIMED_STAGE_TIMEOUT)
            if time.monotonic() - stage_start > timeout:
                return replace(result, timed_out_stage=stage, timeout=timeout), True
            continue
        try:
            message = connection.recv()
        except EOFError:
            return result, False
        if message is None:
            return result, True
        if isinstance(message, dict):
            result = replace(result, **message)
            continue
        if memory_monitor is not None:
            result = replace(result, **memory_monitor.get_peaks())
        memory_monitor = MemoryMonitor(pid, uses_gpu(settings.device)) if message == "fit" else None
        stage = message
        stage_start = time.monotonic()
        connection.send("go")


def _run_trial_process(case: str, implementation: str, settings: Settings, connection: Connection) -> None:
    warnings.simplefilter("ignore", FutureWarning)  # scikit-learn is dropping `probability`
    try:
        Trial(case, implementation, settings, connection).run()
    except Exception as error:
        traceback.print_exc()
        connection.send({"error": f"{type(error).__name__}: {error}".splitlines()[0]})
    connection.send(None)
