"""Text, HTML, tables and plots of results."""

import subprocess
import sys

import numpy as np
import pytest

import regimes
from regimes import Market, Recipe
from regimes.reporting.text import format_table
from tests.regimes.markets import make_price_frame

MARKET = Market(make_price_frame(900))
RECIPES = {
    "volatility": Recipe(kind="gaussian_hmm", states=2, starts=2),
    "level": Recipe(by="level", states=2, order=1, starts=2),
}


@pytest.fixture(scope="module")
def results():
    refit_list = regimes.refits(MARKET, RECIPES["volatility"], start="2004-01-02")
    return {
        "fit": regimes.adopted(refit_list)[-1],
        "level": regimes.fit(MARKET, RECIPES["level"]),
        "evaluation": regimes.evaluate(refit_list, MARKET),
        "backtest": regimes.backtest(refit_list, MARKET, [1, 0]),
    }


@pytest.mark.parametrize("name", ["fit", "level", "evaluation", "backtest"])
def test_text_and_html_show_the_same_cells(results, name):
    result = results[name]
    assert repr(result) == str(result) and len(str(result).splitlines()) < 80
    for table in result.build_report().main_tables:
        cells = [cell for row in table.format_rows() for cell in row]
        assert cells and all(cell in str(result) and f">{cell}</td>" in result._repr_html_() for cell in cells)
    assert result.plot().data and list(result.tables) == [table.name for table in result.build_report().tables]


def test_tables_hold_unformatted_values(results):
    fit, evaluation = results["fit"], results["evaluation"]
    np.testing.assert_array_equal(fit.tables["transitions"], fit.transitions().matrix)
    tail = evaluation.validation.horizons[1].tails["5%"]
    assert evaluation.tables["value_at_risk"].loc[(10, "5%"), "kupiec"] == tail.kupiec.p_value
    assert evaluation.tables["gains"].loc["har", "qlike_gain_low"] == evaluation.baselines["har"].qlike_gain.low


def test_fit_plot_colors_each_close_by_regime(results):
    regime = regimes.in_sample(results["fit"], MARKET).regime
    for trace in results["fit"].plot(MARKET).data[::2]:
        in_state = (regime == trace.name).to_numpy()
        np.testing.assert_allclose(trace.y[in_state], MARKET.prices.close[in_state])


def test_printing_imports_neither_plotly_nor_numba(results):
    script = (
        "import sys; from regimes.results import Evaluation; str(Evaluation.model_validate_json(sys.stdin.read()));"
        "assert not {'plotly', 'numba', 'pandas'} & set(sys.modules);"
        "import regimes.fitting.fit_report; assert 'plotly' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], input=results["evaluation"].model_dump_json(), text=True, check=True)


def test_format_table_aligns_pads_and_escapes_cells():
    lines = format_table(["name", "value"], [["日本", "1.5"], ["a\x1b", "10"], ["short"]])
    assert lines == ["name    value", "日本      1.5", "a\\x1b      10", "short"]


def test_evaluation_report_lists_each_finding(results):
    evaluation = results["evaluation"]
    assert [note.code for note in evaluation.comparisons] == ["baseline_comparison"] * 3 + ["strategy_comparison"]
    assert evaluation.validation.findings[0].code == evaluation.validation.outcome
    assert " ".join(evaluation.build_report().conclusions) == f"Verdict: {evaluation.verdict}"
    stored = type(evaluation).model_validate(evaluation.model_dump(exclude={"comparisons", "note_details"}))
    assert evaluation.verdict in str(stored)
