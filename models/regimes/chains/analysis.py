"""The properties of a chain, collected in one JSON-serializable result."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from regimes.arrays import Vector
from regimes.errors import Note
from regimes.markov.base import BaseChain
from regimes.markov.chain import MarkovChain
from regimes.markov.limits import MAX_DRAWS_IN_ANALYSIS, check_range
from regimes.markov.validation import InitialDistribution, parse_initial_amounts
from regimes.notes import NoteModel

_MAX_TRAJECTORY_STEPS = 120


class ChainResult(BaseModel):
    """Base of the results of `regimes.chains`, which are immutable and contain only finite numbers."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class ClassSummary(ChainResult):
    """A communicating class."""

    states: list[str]
    recurrent: bool = Field(description="Whether the chain never leaves this class")
    period: int | None = Field(description="In steps. None in continuous time, or if the state cannot be revisited")


class Absorption(ChainResult):
    """Where and when the chain leaves its transient states."""

    targets: list[list[str]] = Field(description="The recurrent classes. An absorbing state is a class by itself")
    probabilities: dict[str, list[float]] = Field(
        description="Probability of ending in each target, by transient state"
    )
    expected_time: dict[str, float | None] = Field(description="Mean time to absorption, by transient state")


class StructureAnalysis(ChainResult, NoteModel):
    """The properties of both discrete-time and continuous-time chains. None represents an infinite time."""

    states: list[str]
    stationary: dict[str, float] | None = Field(
        description="Long-run fraction of time. If not unique, the one that `initial` leads to; None without `initial`"
    )
    stationary_unique: bool
    stationary_distributions: list[dict[str, float]] = Field(description="One for each recurrent class")
    distribution: dict[str, float] | None = Field(description="`initial` at the horizon, normalized to sum to 1")
    amounts: dict[str, float] | None = Field(description="`initial` at the horizon, in its original units")
    irreducible: bool
    classes: list[ClassSummary] = Field(description="Communicating classes")
    recurrent: list[str]
    transient: list[str]
    absorbing: list[str]
    absorption: Absorption | None = Field(description="None if no state is transient")
    expected_duration: dict[str, float | None] = Field(description="Mean holding time; None for an absorbing state")
    hitting_probabilities: list[list[float]] = Field(description="Probability of ever reaching the column's state")
    first_passage_times: list[list[float | None]] = Field(
        description="Mean time to first reach the column's state; None unless arrival is certain"
    )
    reversible: bool = Field(description="Whether the stationary distributions satisfy detailed balance")
    notes: list[Note]


class ChainAnalysis(StructureAnalysis):
    """The properties of a transition matrix. Times are in steps, and None represents an infinite time."""

    matrix: list[list[float]] = Field(description="The normalized transition matrix")
    steps: int = Field(description="The horizon")
    n_step_matrix: list[list[float]] = Field(description="Transition probabilities over `steps` steps")
    trajectory: list[list[float]] | None = Field(
        description=f"`amounts` at each step from 0 to `steps`, or to {_MAX_TRAJECTORY_STEPS} if that is smaller"
    )
    period: int = Field(description="Least common multiple of the periods of the recurrent classes; 1 if aperiodic")
    has_limit: bool = Field(description="Whether the distribution converges from every initial distribution")
    return_times: dict[str, float | None] = Field(description="Mean steps between visits; None for a transient state")
    mixing_time: int | None = Field(
        description="Steps until the total variation distance from `stationary` is at most `tolerance`, from any state"
    )
    simulation: list[str] | None = Field(description="A simulated path, if one was requested")


def to_nullable_list(values: Any) -> Any:
    """Convert an array to nested lists, with None for each infinite or NaN entry."""
    return np.where(np.isfinite(values), values, np.array(None)).tolist()


def to_state_dict(states: Sequence[str], values: Vector) -> dict[str, Any]:
    """Map each state to its entry of `values`, with None for each infinite or NaN entry."""
    return dict(zip(states, to_nullable_list(values), strict=True))


def analyze_structure(
    chain: BaseChain, periods: Sequence[int | None], initial: InitialDistribution | None, final_amounts: Vector | None
) -> StructureAnalysis:
    """Collect the properties of `chain`. `periods` has one entry per class; `final_amounts` is `initial` propagated."""
    states, class_count, notes = chain.states, len(chain.recurrent_classes), list(chain.notes)
    is_unique = class_count == 1
    stationary = chain.stationary if is_unique else None if initial is None else chain.long_run(initial)
    if not is_unique:
        text = f"The chain has {class_count} recurrent classes, so its stationary distribution is not unique. " + (
            "Specify `initial` to select one."
            if initial is None
            else "`stationary` is the one that `initial` leads to."
        )
        notes.append(Note(text, "stationary_not_unique", recurrent_class_count=class_count))
    transient_indices = [states.index(state) for state in chain.transient]
    absorption = Absorption(
        targets=[list(state_class.states) for state_class in chain.recurrent_classes],
        probabilities=to_state_dict(chain.transient, chain.absorption_probabilities[transient_indices]),
        expected_time=to_state_dict(chain.transient, chain.absorption_times[transient_indices]),
    )
    return StructureAnalysis(
        states=list(states),
        stationary=None if stationary is None else to_state_dict(states, stationary),
        stationary_unique=is_unique,
        stationary_distributions=[to_state_dict(states, row) for row in chain.stationary_distributions],
        distribution=None if final_amounts is None else to_state_dict(states, final_amounts / final_amounts.sum()),
        amounts=None if final_amounts is None else to_state_dict(states, final_amounts),
        irreducible=chain.irreducible,
        classes=[
            ClassSummary(states=list(state_class.states), recurrent=state_class.recurrent, period=period)
            for state_class, period in zip(chain.classes, periods, strict=True)
        ],
        recurrent=list(chain.recurrent),
        transient=list(chain.transient),
        absorbing=list(chain.absorbing),
        absorption=absorption if transient_indices else None,
        expected_duration=to_state_dict(states, chain.expected_durations),
        hitting_probabilities=chain.hitting_probabilities.tolist(),
        first_passage_times=to_nullable_list(chain.first_passage_times),
        reversible=chain.reversible,
        notes=notes,
    )


def analyze(
    chain: MarkovChain,
    initial: InitialDistribution | None = None,
    steps: int = 1,
    *,
    tolerance: float = 0.25,
    simulate: int = 0,
    seed: int = 0,
) -> ChainAnalysis:
    """Compute the stationary distribution, classes, period, absorption, passage times and mixing time of a chain.

    Parameters
    ----------
    chain : MarkovChain
        The chain, with K states.
    initial : str, mapping or (K,) sequence, optional
        A state name, or non-negative amounts by name or in order, such as probabilities or money.
    steps : int
        The horizon of the n-step matrix and of the propagated `initial`, in steps.
    tolerance : float
        The total variation distance that defines the mixing time.
    simulate : int
        The length of a path to simulate, at most 100,000. 0 for no path.
    seed : int
        The random seed of the simulation.

    Returns
    -------
    ChainAnalysis
        Times are in steps. An infinite time is None.
    """
    check_range("simulate", simulate, 0, MAX_DRAWS_IN_ANALYSIS)
    n_step_matrix = chain.power(steps)
    trajectory = [] if initial is None else [parse_initial_amounts(initial, chain.states)]
    while trajectory and len(trajectory) <= min(steps, _MAX_TRAJECTORY_STEPS):
        trajectory.append(trajectory[-1] @ chain.matrix)
    path = chain.simulate(simulate, initial, seed=seed)[0] if simulate else None
    structure = analyze_structure(chain, chain.periods, initial, trajectory[0] @ n_step_matrix if trajectory else None)
    if not chain.has_limit:
        text = (
            f"The chain has period {chain.period} and no limiting distribution. A stationary distribution gives the "
            "fraction of time in each state, not the probability at a particular step."
        )
        structure.notes.append(Note(text, "periodic_chain", period=chain.period))
    mixing_time = chain.mixing_time(tolerance)
    return ChainAnalysis(
        **dict(structure),
        matrix=chain.matrix.tolist(),
        steps=steps,
        n_step_matrix=n_step_matrix.tolist(),
        trajectory=[amounts.tolist() for amounts in trajectory] or None,
        period=chain.period,
        has_limit=chain.has_limit,
        return_times=to_state_dict(chain.states, chain.return_times),
        mixing_time=int(mixing_time) if math.isfinite(mixing_time) else None,
        simulation=None if path is None else [chain.states[state] for state in path],
    )
