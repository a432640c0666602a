"""Multi-start optimization: selection, pruning, failures and threads."""

import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from regimes.optimization.gaussian_fit import fit_gaussian
from regimes.optimization.multi_start import DegenerateStartError, run_multi_start
from tests.errors import raises_error
from tests.regimes.estimators.simulation import make_true_parameters, simulate_hmm


def run_toy_step(parameters):
    """Converge geometrically. `parameters` is (optimum, distance, convergence rate, steps until it degenerates)."""
    optimum, distance, rate, remaining_steps = parameters
    if remaining_steps == 0:
        raise DegenerateStartError("it collapsed", "collapsed", optimum=optimum)
    return optimum - distance, (optimum, distance * rate, rate, remaining_steps - 1)


def test_best_valid_start_is_selected_and_agreeing_starts_are_counted():
    result = run_multi_start(
        run_toy_step, [(5, 9, 0.5, -1), (9, 9, 0.5, -1), (99, 9, 0.5, 3), (9, 50, 0.9, -1)], row_count=1
    )
    assert result.log_likelihood == pytest.approx(9, abs=1e-4)
    assert (result.converged, result.starts, result.starts_agreeing, result.starts_discarded) == (True, 4, 2, 1)


def test_pruning_drops_a_distant_start_and_keeps_a_slow_best_start():
    visited_optima = []

    def step(parameters):
        visited_optima.append(parameters[0])
        return run_toy_step(parameters)

    result = run_multi_start(step, [(0, 1, 0.1, -1), (-500, 1, 0.99, -1), (3, 40, 0.98, -1)], row_count=1)
    assert result.parameters[0] == 3
    assert visited_optima.count(-500) < 20


def test_pruned_start_resumes_when_the_best_start_degenerates():
    result = run_multi_start(run_toy_step, [(900, 1, 0.99, 40), (0, 1, 0.9, -1)], row_count=1)
    assert result.converged and result.log_likelihood == pytest.approx(0, abs=1e-3)


def test_error_reports_the_most_frequent_failure_when_all_starts_degenerate():
    with raises_error("collapsed", start_count=3, optimum=0) as raised:
        run_multi_start(run_toy_step, [(np.nan, 1, 0.9, 5), *[(0, 1, 0.9, 5)] * 2], row_count=1)
    assert raised.value.code == "degenerate_fit"


@pytest.mark.parametrize(("distance", "rate"), [(1, 0.99), (1, 1.01)], ids=["still rising", "falling"])
def test_reaching_max_iterations_is_not_convergence(distance, rate):
    result = run_multi_start(run_toy_step, [(0, distance, rate, -1)], row_count=1, max_iterations=30)
    assert (result.converged, result.iterations) == (False, 30)


def test_result_does_not_depend_on_the_thread_count():
    values, _ = simulate_hmm(make_true_parameters(3, 2), 1500, gaps=0.05)
    serial, parallel = (fit_gaussian(values, 3, threads=threads) for threads in (1, 5))
    assert (serial.objective_history, serial.starts_agreeing) == (parallel.objective_history, parallel.starts_agreeing)
    assert all(map(np.array_equal, serial.parameters.values(), parallel.parameters.values(), strict=True))


def test_thread_limits_are_respected(monkeypatch):
    def collect_thread_ids():
        thread_ids = set()
        run_multi_start(
            lambda start: thread_ids.add(threading.get_ident()) or run_toy_step(start),
            [(0, 1, 0.5, -1)] * 4,
            row_count=10**6,
        )
        return thread_ids

    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(4), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with threadpool_limits(1):
        assert collect_thread_ids() == {threading.get_ident()}
    with threadpool_limits(2):
        assert collect_thread_ids() != {threading.get_ident()}
        monkeypatch.setenv("OMP_NUM_THREADS", "1")
        assert collect_thread_ids() == {threading.get_ident()}
