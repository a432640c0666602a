"""The coefficient table and the text summary of a fitted switching regression."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from regimes.optimization.em import Parameters


class RegressionSummary(str):
    """A string that a notebook displays without quotes or escapes."""

    def __repr__(self) -> str:
        return str(self)


def build_estimates_table(
    fitted: Parameters, errors: Parameters, regressors: list[str], drivers: list[str]
) -> pd.DataFrame:
    """Return one row per regime and term, with its estimate, standard error, z statistic and p-value."""
    state_count, coefficient_count = fitted["coefficients"].shape
    terms = ["intercept", *regressors, *(f"ar_{lag}" for lag in range(1, coefficient_count - len(regressors)))]
    entries: list[tuple[int, str, str, tuple[int, ...]]] = []
    for k in range(state_count):
        entries += [(k, term, "coefficients", (k, c)) for c, term in enumerate(terms)]
        entries.append((k, "variance", "variances", (k,)))
        if drivers:
            for j, (d, name) in product(range(state_count), enumerate(["constant", *drivers])):
                entries += [(k, f"log odds to {j}: {name}", "log_odds", (k, j, d))] * (j != k)
        else:
            entries += [(k, f"chance to {j}", "transitions", (k, j)) for j in range(state_count)]
    estimate, error = (
        np.array([arrays[name][position] for *_, name, position in entries]) for arrays in (fitted, errors)
    )
    # Zero is on the boundary for a variance or a probability, where the z-test is invalid.
    z = np.where([name in ("coefficients", "log_odds") for *_, name, _ in entries], estimate / error, np.nan)
    return pd.DataFrame(
        {"estimate": estimate, "std_error": error, "z": z, "p_value": 2 * ndtr(-np.abs(z))},
        index=pd.MultiIndex.from_tuples([entry[:2] for entry in entries], names=["regime", "term"]),
    )


def format_summary(model: Any, estimates: pd.DataFrame, series_name: str) -> RegressionSummary:
    lines = [
        f"Switching regression of {series_name}: {model.n_components} regimes, order {model.order}, "
        f"{model.n_observations_:,} rows",
        f"Log-likelihood {model.log_likelihood_:.3f}, AIC {model.aic_:.3f}, BIC {model.bic_:.3f}",
        f"{'Converged' if model.converged_ else 'NOT converged'} after {model.n_iter_} iterations; "
        f"starts that reached this fit: {model.starts_agreeing_}",
    ]
    formats = {"estimate": "{:.5g}", "std_error": "{:.3g}", "z": "{:.2f}", "p_value": "{:.3f}"}
    for regime, (occupancy, duration) in enumerate(
        zip(model.smoothed_.mean(axis=0), model.expected_durations_, strict=True)
    ):
        regime_estimates = pd.DataFrame(estimates.loc[regime]).rename_axis(None)
        table = regime_estimates.to_string(
            na_rep="", col_space=10, formatters={name: template.format for name, template in formats.items()}
        )
        lines += ["", f"Regime {regime}: {occupancy:.1%} of the rows, expected duration {duration:,.1f}", table]
    if estimates["std_error"].isna().any():
        lines += ["", "A standard error is blank if the estimate is on a bound, or the fit is not at a maximum."]
    return RegressionSummary("\n".join(line.rstrip() for line in "\n".join(lines).splitlines()))
