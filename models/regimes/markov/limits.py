"""Size limits of Markov chains, and range checks for the arguments of chain functions."""

from numbers import Integral

from regimes.errors import RegimesError

MAX_STATES = 500
MAX_NAME_LENGTH = 100
MAX_STEPS = 1_000_000_000
MAX_DRAWS = 10_000_000
MAX_DRAWS_IN_ANALYSIS = 100_000
MIN_TOLERANCE = 1e-12  # A smaller total variation distance is indistinguishable from rounding error.


def check_range(parameter: str, value: int, minimum: int, maximum: int) -> None:
    """Raise `RegimesError` unless `value` is an integer from `minimum` to `maximum`, inclusive."""
    if not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        raise RegimesError(
            f"`{parameter}` is {value}. Use an integer from {minimum:,} to {maximum:,}.",
            "out_of_range",
            reason="integer_out_of_range",
            parameter=parameter,
            value=value,
            minimum=minimum,
            maximum=maximum,
        )


def check_fraction(parameter: str, value: float) -> None:
    """Raise `RegimesError` unless `value` is strictly between 0 and 1."""
    if not 0 < value < 1:
        raise RegimesError(
            f"`{parameter}` is {value}. Use a number greater than 0 and less than 1.",
            "out_of_range",
            reason="fraction_out_of_range",
            parameter=parameter,
            value=value,
        )


def check_state_count(state_count: int) -> None:
    if state_count > MAX_STATES:
        raise RegimesError(
            f"There are {state_count:,} states and the limit is {MAX_STATES}. Merge them into fewer states.",
            "too_many_states",
            state_count=state_count,
            maximum=MAX_STATES,
        )
