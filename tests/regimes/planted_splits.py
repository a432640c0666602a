"""Splits that are planted in real prices, on top of each day's real return."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from regimes import Market
from regimes.data.checks import check_series
from regimes.data.peer_moves import compute_peer_moves

RATIOS = {
    "5-for-4": 5 / 4,
    "4-for-3": 4 / 3,
    "3-for-2": 3 / 2,
    "5-for-3": 5 / 3,
    "2-for-1": 2,
    "5-for-2": 5 / 2,
    "3-for-1": 3,
    "10-for-1": 10,
    "4-for-5": 4 / 5,
    "2-for-3": 2 / 3,
    "1-for-2": 1 / 2,
    "1-for-10": 1 / 10,
}
STOCK_BARS = ("prices/GE.csv", "user_files/nasdaq_com_TSLA.csv", "more_user_files/netease_gbk.csv")


def detect_planted_splits(
    prices: pd.DataFrame | pd.Series, stride: int, peers: pd.DataFrame | None = None
) -> Iterator[list[bool]]:
    """Yield, for every `stride`-th bar, whether it is anomalous after division by each of `RATIOS`."""
    market, checkpoint, start = Market(prices), None, 0
    days, close, high, low = market.bars
    peer_closes = None if peers is None else peers.loc[market.get_index_labels(days)].to_numpy()
    for bar in range(20, len(days), stride):
        rows, start = slice(start, bar), bar
        checkpoint = check_series(
            "close", days[rows], close[rows], high=high[rows], low=low[rows], checkpoint=checkpoint
        ).memory
        detections, row = [], slice(bar, bar + 1)
        for ratio in RATIOS.values():
            peer_moves = None
            if peer_closes is not None:
                closes = np.column_stack([close[bar - 1 : bar + 1] / [1, ratio], peer_closes[bar - 1 : bar + 1]])
                peer_moves = compute_peer_moves(closes)[1:, 0]
            ranges = {"high": high[row] / ratio, "low": low[row] / ratio}
            checked = check_series(
                "close", days[row], close[row] / ratio, **ranges, checkpoint=checkpoint, peer_moves=peer_moves
            )
            detections.append(bool(np.isnan(checked.values[0])))
        yield detections
