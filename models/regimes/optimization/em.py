"""Expectation-maximization (Baum-Welch) for any combination of transitions and emissions.

Parameters are a dict of named arrays. The transition step and the emission step each update their own entries. A step
may keep scratch memory, because every thread gets its own pair.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from regimes.arrays import IntArray, Matrix
from regimes.inference import Smoother

Parameters = dict[str, Matrix]


class ComponentStep(ABC):
    """One component's part of an EM iteration."""

    @abstractmethod
    def run_m_step(self, parameters: Parameters, posterior: Smoother) -> Parameters:
        """Return this component's parameters, improved under `posterior`. May raise `DegenerateStartError`."""

    def compute_log_prior(self, parameters: Parameters) -> float:
        """Return the penalty that `run_m_step` adds to the log-likelihood, up to a constant."""
        return 0.0

    def compute_parameter_scales(self, parameters: Parameters) -> Parameters:
        """Return the typical scale of each parameter, for the SQUAREM step length. The default scale is 1."""
        return {}

    def project_parameters(self, extrapolated: Parameters, previous: Parameters) -> Parameters:
        """Return those of this component's `extrapolated` parameters that need projection onto their bounds."""
        return {}

    def compute_gradient(self, parameters: Parameters, posterior: Smoother) -> Parameters:
        """Return the gradient of the objective, by Fisher's identity. Only standard errors need it."""
        raise NotImplementedError

    def list_free_directions(self, parameters: Parameters) -> list[Parameters]:
        """Return one direction, with a length of typical scale, for each free parameter that is not on a bound."""
        raise NotImplementedError


class TransitionStep(ComponentStep):
    """The EM step of a transition component, which also runs the forward-backward algorithm."""

    order = 0  # the number of earlier states on which emissions depend
    is_time_varying = False

    @abstractmethod
    def run_e_step(self, parameters: Parameters, posterior: Smoother) -> float:
        """Run `posterior` on its `log_emissions`, and return the log-likelihood."""


class EmissionStep(ComponentStep):
    """The EM step of an emission component."""

    @abstractmethod
    def write_log_densities(self, parameters: Parameters, log_densities: Matrix) -> None:
        """Write the tiled `log_densities (H, T)`. May raise `DegenerateStartError`."""


class ExpectationMaximization:
    """One EM iteration, as the thread-safe `step` of `run_multi_start`.

    `make_steps` is called once per thread. `bounds` comes from `compute_sequence_bounds`.
    """

    def __init__(
        self, make_steps: Callable[[], tuple[TransitionStep, EmissionStep]], states: int, bounds: IntArray
    ) -> None:
        self._make_steps, self._states, self._bounds, self._thread_local = make_steps, states, bounds, threading.local()

    def __call__(self, parameters: Parameters) -> tuple[float, Parameters]:
        """Return the objective (log-likelihood plus log prior) at `parameters`, and the next iterate."""
        transitions, emissions, posterior = self._get_workspace()
        emissions.write_log_densities(parameters, posterior.log_emissions)
        objective = transitions.run_e_step(parameters, posterior)
        objective += transitions.compute_log_prior(parameters) + emissions.compute_log_prior(parameters)
        return objective, emissions.run_m_step(parameters, posterior) | transitions.run_m_step(parameters, posterior)

    def compute_log_prior(self, parameters: Parameters) -> float:
        return sum(step.compute_log_prior(parameters) for step in self._get_workspace()[:2])

    def run_e_step(self, parameters: Parameters) -> tuple[float, Smoother]:
        """Return the log-likelihood, and the posterior, which this thread's next step overwrites."""
        transitions, emissions, posterior = self._get_workspace()
        emissions.write_log_densities(parameters, posterior.log_emissions)
        return transitions.run_e_step(parameters, posterior), posterior

    def smooth_states(self, parameters: Parameters) -> Matrix:
        """Return the (H, T) smoothed probabilities."""
        _, posterior = self.run_e_step(parameters)
        return posterior.smoothed[:, : posterior.rows].copy()

    def compute_gradient(self, parameters: Parameters) -> Parameters:
        _, posterior = self.run_e_step(parameters)
        transitions, emissions, _ = self._get_workspace()
        return transitions.compute_gradient(parameters, posterior) | emissions.compute_gradient(parameters, posterior)

    def list_free_directions(self, parameters: Parameters) -> list[Parameters]:
        return [direction for step in self._get_workspace()[:2] for direction in step.list_free_directions(parameters)]

    def extrapolate_squarem(
        self, first: Parameters, second: Parameters, third: Parameters, max_step_length: float
    ) -> Parameters:
        """Extrapolate three successive iterates by SQUAREM (Varadhan and Roland 2008)."""
        transitions, emissions, _ = self._get_workspace()
        scales = transitions.compute_parameter_scales(third) | emissions.compute_parameter_scales(third)
        a, b, c = (np.concatenate([iterate[name] for name in third], axis=None) for iterate in (first, second, third))
        scale = np.concatenate([scales[name] if name in scales else np.ones(third[name].size) for name in third], None)
        velocity, acceleration = b - a, c - 2 * b + a
        scaled_velocity, scaled_acceleration = velocity / scale, acceleration / scale
        step_length = min(
            max(
                float(scaled_velocity @ scaled_velocity / max(scaled_acceleration @ scaled_acceleration, 1e-300))
                ** 0.5,
                1.0,
            ),
            max_step_length,
        )
        flat, extrapolated, end = a + 2 * step_length * velocity + step_length**2 * acceleration, {}, 0
        for name, array in third.items():
            extrapolated[name] = flat[end : (end := end + array.size)].reshape(array.shape)
        return (
            extrapolated
            | transitions.project_parameters(extrapolated, third)
            | emissions.project_parameters(extrapolated, third)
        )

    def _get_workspace(self) -> tuple[TransitionStep, EmissionStep, Smoother]:
        workspace: tuple[TransitionStep, EmissionStep, Smoother] | None = getattr(self._thread_local, "workspace", None)
        if workspace is None:
            transitions, emissions = self._make_steps()
            posterior = Smoother(self._states, self._bounds, transitions.order, transitions.is_time_varying)
            workspace = self._thread_local.workspace = transitions, emissions, posterior
        return workspace


def reorder_states(parameters: Parameters, order: IntArray) -> Parameters:
    """Make state `order[i]` state i. The first axis of every array is by state, or by state and mixture component."""
    permuted = {name: array.reshape(len(order), -1)[order].reshape(array.shape) for name, array in parameters.items()}
    return permuted | {
        name: permuted[name].take(order, axis=1) for name in permuted.keys() & {"transitions", "log_odds"}
    }
