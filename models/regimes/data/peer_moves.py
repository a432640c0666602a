"""The evidence that related series give about one series' jump: a split affects one column, and a crash most."""

import numpy as np
import pandas as pd

from regimes.arrays import Matrix
from regimes.data.jump_odds import MIN_JUMP

_MIN_PEERS = 2  # a single other column may be another share class, which splits on the same day
_MIN_PEER_MOVE = 0.03
_MAX_PEER_MOVE = 0.38  # a larger common move is a change of units


def compute_peer_moves(closes: Matrix) -> Matrix:
    """Return, for each jump in the (T, N) `closes`, the median log return of the other columns on that row.

    The result is NaN elsewhere, and where the others did not move materially in the same direction. Of two middle
    values it is the smaller in that direction. A move is measured from the column's previous value.
    """
    log_closes = np.log(np.where((closes > 0) & (closes < np.inf), closes, np.nan))
    moves = log_closes - pd.DataFrame(log_closes).ffill().shift().to_numpy()
    peer_moves = np.full(closes.shape, np.nan)
    for sign in (-1, 1):
        is_jump = sign * moves > MIN_JUMP
        for row in np.flatnonzero(is_jump.any(axis=1)).tolist():
            ordered = np.sort(sign * moves[row, ~np.isnan(moves[row])])
            if len(ordered) > _MIN_PEERS:
                # Leaving a column out shifts the median up by one position if that column is not above it.
                middle, columns = (len(ordered) - 2) // 2, np.flatnonzero(is_jump[row])
                medians = ordered[middle + (sign * moves[row, columns] <= ordered[middle])]
                is_material = (medians >= _MIN_PEER_MOVE) & (medians <= _MAX_PEER_MOVE)
                peer_moves[row, columns] = np.where(is_material, sign * medians, np.nan)
    return peer_moves
