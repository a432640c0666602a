"""Validation and defaults of recipes."""

import subprocess
import sys

import pytest
from pydantic import ValidationError

from regimes import Recipe


def get_recipe_error(**fields):
    """Return the `RegimesError` behind the single validation error of a recipe."""
    with pytest.raises(ValidationError) as raised:
        Recipe(**fields)
    (error,) = raised.value.errors()
    return error["ctx"]["error"]


def test_default_regime_names():
    assert Recipe().criterion.get_regime_names(2) == ["calm", "stress"]
    assert Recipe().criterion.get_regime_names(4) == ["calm", "elevated_1", "elevated_2", "stress"]


@pytest.mark.parametrize(
    ("fields", "expected_type"),
    [
        ({"starts": 0}, "greater_than_equal"),
        ({"colour": 1}, "extra_forbidden"),
        ({"by": ["level"]}, "literal_error"),
        ({"names": ["=1+1", "b"]}, "string_pattern_mismatch"),
    ],
)
def test_invalid_field_is_rejected(fields, expected_type):
    with pytest.raises(ValidationError) as raised:
        Recipe(**fields)
    assert raised.value.errors()[0]["type"] == expected_type


@pytest.mark.parametrize(
    ("fields", "reason", "expected_fields"),
    [
        ({"states": 1}, "invalid_state_count", {"limit": 10}),
        ({"signal": {"lower_at": 0.99}}, "signal_thresholds_reversed", {"lower_at": 0.99}),
        ({"by": "trend", "kind": "volatility_hmm"}, "unsupported_criterion", {"by": "trend"}),
        ({"by": "level", "kind": "jump"}, "unsupported_criterion", {"supported_kinds": ["switching_regression"]}),
        ({"by": "level", "drivers": ["drift"]}, "field_fixed_by_criterion", {"field": "drivers"}),
        ({"names": ["a", "b"], "states": 3}, "name_count_mismatch", {"name_count": 2, "states": 3}),
        ({"names": ["a", "b"], "states": "auto"}, "name_count_mismatch", {"states": "auto"}),
        ({"names": ["up", "Up"]}, "duplicate_regime_names", {}),
        ({"kind": "switching_regression", "states": 4, "order": 4}, "too_many_states", {"hidden_state_count": 1024}),
    ],
)
def test_inconsistent_recipe_has_one_error_with_a_reason(fields, reason, expected_fields):
    error = get_recipe_error(**fields)
    assert error.reason == reason
    assert expected_fields.items() <= error.fields.items()


@pytest.mark.parametrize(
    ("kind", "field", "value"),
    [
        ("student_hmm", "covariance", "diag"),
        ("jump", "covariance", "tied"),
        ("student_hmm", "jump_penalty", 5),
        ("gaussian_hmm", "jump_penalty", 0),
        ("gaussian_mixture", "covariates", ["drift"]),
    ],
)
def test_field_that_the_model_type_does_not_use_is_rejected(kind, field, value):
    error = get_recipe_error(kind=kind, **{field: value})
    assert (error.reason, error.fields["kind"], error.fields["field"]) == ("unsupported_recipe_field", kind, field)


def test_recipes_and_results_do_not_import_numerical_libraries():
    script = (
        "import sys, regimes.results; regimes.Recipe().algorithm_version; "
        "print({'numba', 'pandas', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"
