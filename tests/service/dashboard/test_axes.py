"""Every axis has a few round labels at the correct positions, at any scale."""

import numpy as np
import pandas as pd
import pytest

from regime_service.dashboard.assets import bundle_script

SUFFIXES = {"K": "e3", "M": "e6", "B": "e9", "T": "e12", ",": "", "\u2212": "-"}


def compute_ticks(page, axis, cases):
    call = f'(cases) => cases.map((args) => modules["charts/axes.js"].{axis}(...args).ticks)'
    return page.evaluate(f"(cases) => {{ {bundle_script('charts/axes.js')}; return ({call})(cases) }}", cases)


def test_time_axis_labels_spans_from_days_to_centuries(page):
    random = np.random.default_rng(0)
    firsts = pd.Timestamp("1850-01-01") + pd.to_timedelta(random.integers(0, 60_000, 200), "D")
    lasts = firsts + pd.to_timedelta(np.geomspace(10, 70_000, 200).round(), "D")
    cases = [[f"{first:%F}", f"{last:%F}"] for first, last in zip(firsts, lasts, strict=True)]
    for first, last, ticks in zip(firsts, lasts, compute_ticks(page, "timeAxis", cases), strict=True):
        assert 2 <= len(ticks) <= 9
        for position, text in ticks:
            assert 0 <= position == pytest.approx((pd.Timestamp(text) - first) / (last - first))


@pytest.mark.parametrize(("axis", "scale", "shift"), [("priceAxis", np.log, 0), ("levelAxis", np.array, 1.5)])
def test_value_axis_labels_ranges_from_tiny_to_huge(page, axis, scale, shift):
    cases = [
        [[low * (1 - shift), low * (ratio - shift)]]
        for low in (3.1e-8, 0.0042, 0.7, 7.75, 1234.5, 2.6e6)
        for ratio in (1.001, 1.02, 1.9, 7, 9, 300, 1e5)
    ]
    for [ends], ticks in zip(cases, compute_ticks(page, axis, cases), strict=True):
        positions, texts = zip(*ticks, strict=True)
        assert 2 <= len(set(texts)) == len(texts) <= 14, ends
        values = scale([float(text.translate(str.maketrans(SUFFIXES))) for text in texts])
        low, high = scale(ends)
        assert positions == pytest.approx((0.05 + (values - low) / (high - low)) / 1.1, abs=1e-6), ends
