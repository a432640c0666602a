"""Plotly styles and figures that several reports share."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

lazy import numpy as np
lazy import pandas as pd
lazy from plotly.colors import convert_colors_to_same_type, make_colorscale, sample_colorscale
lazy from plotly.subplots import make_subplots

BLUE, AMBER, RED, GREY = "#3f8cc7", "#e0a030", "#b0222e", "#8b929a"
REFERENCE_LINE_STYLE = {"mode": "lines", "line": {"color": GREY, "dash": "dash", "width": 1}, "showlegend": False}
_NARROW_ROW_GAP = 0.35  # as a fraction of a row's height
_NARROW_TITLE_LENGTH = 34  # characters per line


def create_subplots(titles: Sequence[str], column_count: int = 1, **subplot_options: Any) -> Any:
    """Create a figure with one subplot for each of `titles`, in row-major order."""
    row_count = len(titles) // column_count
    figure = make_subplots(
        row_count, column_count, subplot_titles=titles, vertical_spacing=0.3 / row_count, **subplot_options
    )
    figure.update_annotations(font_size=13)
    return figure.update_layout(
        template="plotly_white",
        height=120 + 260 * row_count,
        margin={"l": 50, "r": 20, "t": 40, "b": 40},
        legend={"orientation": "h", "y": -0.2 / row_count},
    )


def build_single_column_layout(figure: Any) -> dict[str, Any]:
    """Return the `Plotly.relayout` update that fits a figure from `create_subplots` to a phone's width."""
    row_count = len(list(figure.select_xaxes()))
    layout: dict[str, Any] = {"height": 150 + 270 * row_count, "margin.t": 60, "margin.l": 40, "margin.r": 10}
    layout["legend.y"] = -0.25 / row_count
    row_height = 1 / (row_count - _NARROW_ROW_GAP)
    for row, title in enumerate(figure.layout.annotations[:row_count]):
        suffix, top = row + 1 if row else "", 1 - row * row_height
        layout |= {
            f"xaxis{suffix}.domain": [0, 1],
            f"yaxis{suffix}.domain": [max(0, top - (1 - _NARROW_ROW_GAP) * row_height), top],
            f"annotations[{row}].x": 0.5,
            f"annotations[{row}].y": top,
            f"annotations[{row}].text": "<br>".join(textwrap.wrap(title.text, _NARROW_TITLE_LENGTH)),
        }
    return layout


def get_regime_colors(states_by_risk: Sequence[str]) -> dict[str, str]:
    """Map each regime to a color, from blue for the first (safest) to red for the last (riskiest)."""
    colorscale = make_colorscale(convert_colors_to_same_type([BLUE, AMBER, RED])[0])
    return dict(zip(states_by_risk, sample_colorscale(colorscale, len(states_by_risk)), strict=True))


def plot_regime_history(
    title: str, rows: pd.DataFrame, colors: Mapping[str, str], *, log_scale: bool, color_next_move: bool = False
) -> Any:
    """Plot the closes colored by regime, above the stacked regime probabilities.

    Parameters
    ----------
    rows : DataFrame
        Indexed by date, with the columns `close`, `regime` and `p_<state>` for each key of `colors`.
    color_next_move : bool
        Color the move after each close rather than the move into it, so that a walk-forward regime is not drawn on
        the return that revealed it.
    """
    figure = create_subplots([title, "Filtered probabilities"], shared_xaxes=True, row_heights=[2, 1])
    for state, color in colors.items():
        in_state = (rows["regime"] == state).to_numpy()
        is_adjacent = np.append(False, in_state[:-1]) if color_next_move else np.append(in_state[1:], False)
        closes = np.where(in_state | is_adjacent, rows["close"], np.nan)
        trace = {"x": rows.index, "name": state, "legendgroup": state, "mode": "lines"}
        figure.add_scatter(y=closes, line={"color": color, "width": 1.3}, **trace, row=1, col=1)
        area_style = {"stackgroup": "probabilities", "fillcolor": color, "line_width": 0, "showlegend": False}
        figure.add_scatter(y=rows[f"p_{state}"], **area_style, **trace, row=2, col=1)
    return figure.update_layout(
        yaxis_type="log" if log_scale else "linear", yaxis2={"range": [0, 1], "tickformat": ".0%"}
    )
