"""Simulated economic series, and a file of them in the layout of FRED-MD."""

import numpy as np
import pandas as pd

CODES = {"PAYEMS": 5, "INDPRO": 5, "CMRMTSPLx": 5, "UNRATE": 2, "CPIAUCSL": 6, "S&P: indust": 5}


def make_macro_frame(end="2020-12-01"):
    """Simulate monthly levels from 2008, dated on the 1st, with a recession in 9 of every 40 months."""
    months = pd.date_range("2008-01-01", "2021-12-01", freq="MS", name="date")
    in_recession = (np.arange(len(months)) + 20) % 40 < 9
    noise = np.random.default_rng(0).standard_normal((len(months), len(CODES)))
    growth = pd.DataFrame(0.003 * (1 + 0.6 * noise - 3 * in_recession[:, None]), months, list(CODES))
    levels = 100 * np.exp(growth.cumsum())
    levels["UNRATE"] = 8 - 50 * (growth["UNRATE"] - 0.001).cumsum()
    levels["CPIAUCSL"] = 100 * np.exp((0.002 + 0.001 * noise[:, 4]).cumsum())
    return levels.round(4)[:end]


def format_fred_md(frame):
    """Return a FRED-MD file, in which sales are a month behind the other series."""
    frame = frame.copy()
    frame.loc[frame.index[-1], "CMRMTSPLx"] = np.nan
    header, rows = frame.to_csv(index_label="sasdate", date_format="%m/%d/%Y").split("\n", 1)
    return "\n".join([header, ",".join(["Transform:", *(str(CODES[name]) for name in frame)]), rows])
