"""Multi-start optimization, for any model that provides an EM-like step.

Starts advance in rounds, and all decisions are made between rounds from their objectives alone. So the result does not
depend on the number of threads or on their scheduling.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, Self

from regimes.errors import FieldValue, Note, RegimesError
from regimes.kernels.threads import get_thread_limit

type Step[Iterate] = Callable[[Iterate], tuple[float, Iterate]]
type Extrapolation[Iterate] = Callable[[Iterate, Iterate, Iterate, float], Iterate]

TOLERANCE = 1e-5  # nats per iteration
MAX_ITERATIONS = 2000
AGREEMENT_TOLERANCE = 0.1  # Starts that end within this many nats of the best are taken to have found the same optimum.

_FIRST_ROUND_ITERATIONS = 12
# A start is pruned if _PRUNING_HORIZON more iterations at its current rate would leave it _PRUNING_MARGIN nats behind.
_PRUNING_HORIZON = 200
_PRUNING_MARGIN = 2.0
_MIN_ROWS_FOR_THREADS = 4000  # Below this, a step is shorter than the wait for the GIL.
_MAX_THREADS = 8


class DegenerateStartError(Exception):
    """Raised by a step to discard the start that it is optimizing.

    `message` is a clause that completes "in every start ...". If all starts are discarded, the most frequent `reason`
    and its `fields` become those of a `RegimesError` with code ``degenerate_fit``.
    """

    def __init__(self, message: str, reason: str = "degenerate_fit", **fields: FieldValue) -> None:
        super().__init__(message)
        self.reason, self.fields = reason, fields


@dataclass(frozen=True)
class OptimizationResult[Iterate]:
    """The best start's parameters, with convergence diagnostics."""

    parameters: Iterate
    log_likelihood: float  # of exactly these parameters
    converged: bool  # whether the last iteration changed objective and likelihood by less than the tolerance
    iterations: int
    objective_history: tuple[float, ...]  # the objective before each of the best start's iterations
    likelihood_history: tuple[float, ...]  # the same without the log prior
    starts: int
    starts_agreeing: int  # the best one included
    starts_discarded: int
    notes: tuple[Note, ...] = ()  # any fallback that the fit needed

    def merge_search_counts(self, earlier: OptimizationResult[Any]) -> Self:
        """Return this result, which refines the best start of `earlier`, with the counts of that search."""
        return replace(
            self,
            iterations=earlier.iterations + self.iterations,
            starts=earlier.starts,
            starts_agreeing=earlier.starts_agreeing,
            starts_discarded=earlier.starts_discarded,
        )

    def compute_bic(self, parameter_count: int, row_count: int) -> float:
        return parameter_count * math.log(row_count) - 2 * self.log_likelihood


@dataclass(frozen=True)
class _SearchSettings[Iterate]:
    """The settings that all starts share: see `run_multi_start`."""

    step: Step[Iterate]
    extrapolate: Extrapolation[Iterate] | None
    log_prior: Callable[[Iterate], float] | None
    first_round_iterations: int


@dataclass(eq=False)
class _StartRun[Iterate]:
    """The mutable state of one start."""

    settings: _SearchSettings[Iterate]
    parameters: Iterate
    tolerance: float
    history: list[float] = field(default_factory=list)
    likelihoods: list[float] = field(default_factory=list)
    converged: bool = False
    failure: DegenerateStartError | None = None
    gain_per_iteration: float = math.inf
    max_step_length: float = 4.0

    def run_iterations(self, iteration_limit: int) -> None:
        """Iterate until convergence, failure, or a total of `iteration_limit` iterations."""
        settings, history, recent_iterates = self.settings, self.history, [self.parameters]
        try:
            while len(history) < iteration_limit and not self.converged:
                objective, next_parameters = settings.step(self.parameters)
                if not math.isfinite(objective):
                    raise DegenerateStartError("the likelihood was not finite", "non_finite_likelihood")
                self._record_iteration(objective, self.parameters, next_parameters)
                # Check both: under a prior, the likelihood can pass through a maximum while the objective still
                # increases.
                self.converged = len(history) > 1 and (
                    max(abs(objective - history[-2]), abs(self.likelihoods[-1] - self.likelihoods[-2])) < self.tolerance
                )
                recent_iterates = [*recent_iterates[-2:], next_parameters]
                # The first iterations determine the basin, so only the later, slow convergence is accelerated.
                if (
                    settings.extrapolate
                    and len(recent_iterates) == 3
                    and settings.first_round_iterations <= len(history) < iteration_limit
                    and not self.converged
                ):
                    first, second, third = recent_iterates
                    self._try_extrapolation(settings.extrapolate(first, second, third, self.max_step_length))
                    recent_iterates = [self.parameters]
        except DegenerateStartError as failure:
            self.failure = failure.with_traceback(None)
        self.gain_per_iteration = abs(history[-1] - history[-4]) / 3 if len(history) >= 4 else math.inf

    def _record_iteration(self, objective: float, parameters: Iterate, next_parameters: Iterate) -> None:
        self.history.append(objective)
        self.likelihoods.append(
            objective - self.settings.log_prior(parameters) if self.settings.log_prior else objective
        )
        self.parameters = next_parameters

    def _try_extrapolation(self, extrapolated: Iterate) -> None:
        """Accept `extrapolated` if it increases the objective, and adapt the maximum step length."""
        try:
            objective, next_parameters = self.settings.step(extrapolated)
        except DegenerateStartError:
            objective, next_parameters = -math.inf, extrapolated
        if objective > self.history[-1]:
            self._record_iteration(objective, extrapolated, next_parameters)
            self.max_step_length = min(self.max_step_length * 2, 1e4)
        else:
            self.max_step_length = max(self.max_step_length / 4, 2.0)


def run_multi_start[Iterate](
    step: Step[Iterate],
    starts: Sequence[Iterate],
    *,
    row_count: int,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
    extrapolate: Extrapolation[Iterate] | None = None,
    log_prior: Callable[[Iterate], float] | None = None,
    first_round_iterations: int = _FIRST_ROUND_ITERATIONS,
    rough_tolerance: float = -math.inf,
    threads: int | None = None,
) -> OptimizationResult[Iterate]:
    """Optimize from each of `starts`, and return the best result that is not degenerate.

    Parameters
    ----------
    step
        Maps parameters to their objective and the next parameters, or raises `DegenerateStartError`. Must be
        thread-safe.
    row_count
        The length of the data, which determines whether threads are worthwhile.
    tolerance
        The change in objective, in nats, below which a start has converged.
    max_iterations
        The limit per start. With 0, the result is the initial value that leads to the best optimum.
    extrapolate
        Maps three successive iterates and a maximum step length to a proposal, which is accepted if it improves.
    log_prior
        The part of the objective that is not log-likelihood.
    first_round_iterations
        No start is extrapolated or pruned before this many iterations.
    rough_tolerance
        All starts run to this tolerance, and only the best continues to `tolerance`.
    """
    settings = _SearchSettings(step, extrapolate, log_prior, first_round_iterations)
    tolerance = tolerance if max_iterations else TOLERANCE
    runs = [_StartRun(settings, start, max(tolerance, rough_tolerance)) for start in starts]
    iteration_limit = max_iterations or (MAX_ITERATIONS if len(runs) > 1 else 0)
    threads = threads or (min(get_thread_limit(), _MAX_THREADS) if row_count >= _MIN_ROWS_FOR_THREADS else 1)

    def run_iterations(run: _StartRun[Iterate]) -> None:
        run.run_iterations(min(len(run.history) + max(first_round_iterations, len(run.history) // 2), iteration_limit))

    with ThreadPoolExecutor(threads, thread_name_prefix="regimes-em") as pool:
        while True:
            while active_runs := _select_active_runs(runs, iteration_limit):
                map_runs = pool.map if threads > 1 and len(active_runs) > 1 else map
                list(map_runs(run_iterations, active_runs))
            valid_runs = [run for run in runs if run.failure is None]
            if not valid_runs:
                raise _summarize_failures([run.failure for run in runs if run.failure])
            best_objective = max(map(_get_objective, valid_runs))
            # Take the first of the tied runs, so that rounding, as from a change of units, cannot alter the choice.
            tied_runs = [run for run in valid_runs if _get_objective(run) >= best_objective - 1e-4]
            best = next((run for run in tied_runs if run.converged), tied_runs[0])
            if best.tolerance > tolerance:
                best.tolerance, best.converged = tolerance, False
                continue
            chosen = best if max_iterations else _StartRun(settings, starts[runs.index(best)], tolerance)
            try:
                objective, _ = step(chosen.parameters)
                break
            except DegenerateStartError as failure:
                best.failure = failure.with_traceback(None)
    return OptimizationResult(
        parameters=chosen.parameters,
        log_likelihood=objective - log_prior(chosen.parameters) if log_prior else objective,
        converged=chosen.converged,
        iterations=len(chosen.history),
        objective_history=tuple(chosen.history),
        likelihood_history=tuple(chosen.likelihoods),
        starts=len(runs),
        starts_agreeing=sum(_get_objective(run) >= best_objective - AGREEMENT_TOLERANCE for run in valid_runs),
        starts_discarded=len(runs) - len(valid_runs),
    )


def select_best_fit[Result](
    state_counts: Sequence[int], fit: Callable[[int], Result], criterion: Callable[[Result], Any]
) -> Result:
    """Return the fit with the lowest `criterion`, such as BIC, among the `state_counts` that can be fitted."""
    fits, failures = [], []
    for count in state_counts:
        try:
            fits.append(fit(count))
        except RegimesError as error:
            failures.append(error)
    if not fits:
        raise failures[0]
    return min(fits, key=criterion)


def make_fit_error(states: int, failure: RegimesError) -> RegimesError:
    """Complete the message of an error from `run_multi_start`, keeping its reason and fields."""
    return RegimesError(
        f"Cannot fit {states} regimes: {failure.cause}. Use fewer regimes or more rows.",
        failure.code,
        failure.remedies,
        reason=failure.reason,
        **(failure.fields | {"states": states}),
    )


def _summarize_failures(failures: Sequence[DegenerateStartError]) -> RegimesError:
    """Report the most frequent reason for which the starts were discarded."""
    reason, count = Counter(failure.reason for failure in failures).most_common(1)[0]
    example = next(failure for failure in failures if failure.reason == reason)
    scope = "every start" if count == len(failures) else f"{count} of {len(failures)} starts (the rest failed too)"
    return RegimesError(
        f"in {scope} {example}", "degenerate_fit", (), reason=reason, start_count=len(failures), **example.fields
    )


def _get_objective[Iterate](run: _StartRun[Iterate]) -> float:
    return run.history[-1] if run.history else -math.inf


def _select_active_runs[Iterate](runs: list[_StartRun[Iterate]], max_iterations: int) -> list[_StartRun[Iterate]]:
    """Return the unfinished runs that could still win. A pruned run resumes if the best run becomes degenerate."""
    valid_runs = [run for run in runs if run.failure is None]
    threshold = max(map(_get_objective, valid_runs), default=-math.inf) - _PRUNING_MARGIN
    unfinished = [run for run in valid_runs if not run.converged and len(run.history) < max_iterations]
    return [
        run
        for run in unfinished
        if not run.history or _get_objective(run) + _PRUNING_HORIZON * run.gain_per_iteration >= threshold
    ]
