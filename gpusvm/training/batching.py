"""Training many tasks at once: the next batch of each goes into one call of the solver."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from gpusvm.formulations import DualResults, Formulation
from gpusvm.formulations.recovery import SolveContext, SolveSteps
from gpusvm.problems import Problems, Solution
from gpusvm.problems.batch import concatenate_problems
from gpusvm.solver import Solver
from gpusvm.training.classification import train_classifier
from gpusvm.training.one_vs_one import BATCH_VARIABLES
from gpusvm.training.outputs import train_outputs
from gpusvm.training.result import FitResult
from gpusvm.training.task import TrainingTask
from gpusvm.training.warm_start import SolvedBatch
from gpusvm.utils.arrays import Floats, Integers, to_host


def train_batch(solver: Solver, tasks: Iterable[TrainingTask]) -> list[FitResult | Exception]:
    """The result of each task, or the error that ended it. A failed task does not affect the others."""
    outcomes = []
    for group in _start_in_groups(solver, tasks):
        while pending := [run for run in group if run.outcome is None]:
            for form in {run.form for run in pending}:
                _solve_pending(solver, [run for run in pending if run.outcome is None and run.form == form])
        outcomes += [run.outcome for run in group if run.outcome is not None]
    return outcomes


class _TaskRun:
    """A task in progress. Until it has an `outcome`, `problems` is the batch that it waits for."""

    def __init__(self, solver: Solver, task: TrainingTask) -> None:
        self._solver = solver
        self._task = task
        is_classifier = task.spec.kind == "classifier"
        self._steps = train_classifier(task, solver.operator) if is_classifier else train_outputs(task)
        self._first_batch: SolvedBatch | None = None
        self._saved_steps: Floats | float = 0.0
        self._formulation: Formulation
        self._requests: SolveSteps
        self._previous_steps: Integers | int = 0
        """The SMO steps of the earlier solves of `_formulation`."""
        self.outcome: FitResult | Exception | None = None

    @property
    def form(self) -> tuple[bool, bool]:
        """Batches can be concatenated only if this is equal."""
        return self.problems.groups is None, self.problems.relative

    def advance(self, solution: Solution | None) -> None:
        """Take the solution of the pending batch, or None at the start, and formulate the next."""
        try:
            problems = self._begin_requests(self._start()) if solution is None else self._resume(solution)
            self.problems: Problems = replace(problems, rows=self._task.get_solver_rows(problems.rows))
        except StopIteration as stop:
            self.outcome = replace(stop.value, solved_batch=self._first_batch)
        except Exception as error:
            self.outcome = error

    def _begin_requests(self, formulation: Formulation) -> Problems:
        # A bound method of `self` would form a reference cycle, which delays freeing the solver's memory.
        compute_diagonal = partial(_compute_diagonal, self._solver, self._task)
        context = SolveContext(self._solver.progress.find_interrupted, compute_diagonal)
        self._formulation = formulation
        self._requests = formulation.request_solution(context)
        self._previous_steps = 0
        return next(self._requests)

    def _resume(self, solution: Solution) -> Problems:
        """The next problems of this formulation, or else the first of the next one."""
        self._previous_steps = steps = self._previous_steps + solution.steps
        try:
            return self._requests.send(replace(solution, steps=steps))
        except StopIteration as stop:
            solution = stop.value
        return self._begin_requests(self._steps.send(self._read(solution)))

    def _start(self) -> Formulation:
        formulation = next(self._steps)
        if (position := self._task.path_position) is not None:
            rows = self._task.get_solver_rows(formulation.problems.rows)
            formulation, self._saved_steps = position.choose_start(formulation, self._solver, rows)
        return formulation

    def _read(self, solution: Solution) -> DualResults:
        results = self._formulation.read(solution)
        if self._task.path_position is not None and self._first_batch is None:
            steps = solution.steps + self._saved_steps
            self._first_batch = SolvedBatch(self._formulation, solution, results.coefficients, steps)
        if results.attained.all():
            return results
        # An interrupted solve does not show that there is no margin or tube.
        return replace(
            results, attained=results.attained | self._solver.progress.find_interrupted(solution.steps)
        )


def _start_in_groups(solver: Solver, tasks: Iterable[TrainingTask]) -> Iterator[list[_TaskRun]]:
    """Start a few tasks at a time, so that their problems together stay within the memory of a batch."""
    group = []
    variable_count = 0
    for task in tasks:
        run = _TaskRun(solver, task)
        run.advance(None)
        group.append(run)
        variable_count += len(run.problems.rows) if run.outcome is None else 0
        if variable_count >= BATCH_VARIABLES:
            yield group
            group, variable_count = [], 0
    yield group


def _solve_pending(solver: Solver, runs: list[_TaskRun]) -> None:
    """If the joint batch fails, each run is solved alone, to find which of them caused that."""
    problems = concatenate_problems([run.problems for run in runs])
    try:
        solution = solver.solve_problems(problems)
    except Exception as error:
        if len(runs) == 1:
            runs[0].outcome = error
        else:
            for run in runs:
                _solve_pending(solver, [run])
        return
    first = 0
    for run in runs:
        end = first + len(run.problems)
        run.advance(solution.slice_problems(problems, first, end))
        first = end


def _compute_diagonal(solver: Solver, task: TrainingTask, rows: Integers) -> Floats:
    return to_host(solver.operator.compute_diagonal())[task.get_solver_rows(rows)]
