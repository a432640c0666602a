"""An input's `end`, and the successor that continues it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from regimes import Input, RegimesError
from regimes.data.days import index_to_days
from regimes.data.inputs import TRANSFORMS, compute_input_feature

DATES = pd.bdate_range("2021-01-04", periods=120)
DAYS = index_to_days(DATES, "the bars")
SERIES = pd.Series(5 + np.random.default_rng(0).normal(0, 0.02, len(DATES)).cumsum(), DATES)
END = DATES[60]


def compute_feature(source, days=DAYS):
    return compute_input_feature("x", source, days, None)[0]


def make_spliced_input(transform, lag=2, successor_lag=2, first_row=0):
    """Split `SERIES` into two sources in different units, each with wrong values beyond its part."""
    successor = SERIES + 40 if TRANSFORMS[transform].nature == "rate" else SERIES * 40
    successor = successor.where(DATES >= END, successor + 1).iloc[first_row:]
    values = SERIES.where(DATES <= END, 99.0)
    return Input(values, transform, lag, end=END, continued_by=Input(successor, transform, successor_lag))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_splice_reproduces_the_unbroken_series(transform):
    feature, _, anomalies = compute_input_feature("x", make_spliced_input(transform), DAYS, None)
    np.testing.assert_allclose(feature, compute_feature(Input(SERIES, transform, 2)), atol=1e-9)
    assert anomalies == []


def test_splice_without_an_overlap_is_no_move():
    expected = compute_feature(Input(SERIES, "change", 2))
    expected[63] = 0
    np.testing.assert_allclose(compute_feature(make_spliced_input("change", first_row=61)), expected, atol=1e-9)


def test_rows_after_the_end_are_ignored():
    feature = compute_feature(Input(SERIES, "change", 2, end=str(END.date())))
    np.testing.assert_array_equal(feature, compute_feature(Input(SERIES[:END], "change", 2)))
    assert Input(SERIES[:END], "change", 2, continued_by=SERIES).end == END.date()


@pytest.mark.parametrize(("lag", "successor_lag"), [(6, 2), (1, 4)])
@pytest.mark.parametrize("transform", ["level", "log_return"])
def test_each_bar_uses_only_published_values_and_resumes_from_new_rows(transform, lag, successor_lag):
    source = make_spliced_input(transform, lag, successor_lag)
    expected, state = compute_feature(source), None
    for bar in range(50, 80):
        successor = source.continued_by.through(DATES[bar - successor_lag])
        published = replace(source.through(DATES[bar - lag]), continued_by=successor)
        if state and state.day > source.end:
            new_rows = successor.values[successor.values.index > str(state.day)]
            published = replace(published, values=SERIES[:0], continued_by=replace(successor, values=new_rows))
        feature, state, _ = compute_input_feature("x", published, DAYS[: bar + 1], state)
        assert feature[-1] == pytest.approx(expected[bar], nan_ok=True)


def test_successor_with_another_transform_is_rejected():
    with pytest.raises(RegimesError) as error:
        Input(SERIES, "change", 1, continued_by=Input(SERIES, "level", 1))
    assert error.value.reason == "invalid_successor"
