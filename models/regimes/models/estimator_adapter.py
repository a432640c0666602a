"""An hmmlearn-style interface to any fitted model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from regimes.arrays import IntArray, Matrix, wrap_with_index
from regimes.data import Sample
from regimes.errors import RegimesError
from regimes.models.base import RegimeModel


@dataclass
class EstimatorAdapter:
    """A fitted model with the prediction methods of an estimator.

    Each method takes the rows of `feature_frame`: the `features`, then the `covariates` at the previous close.
    """

    model: RegimeModel
    features: tuple[str, ...]
    covariates: tuple[str, ...]

    def filter_proba(self, X: ArrayLike) -> Any:
        """Return the (T, K) regime probabilities, each row given the rows up to it. A frame keeps its index."""
        return wrap_with_index(X, self.model.filter(self._to_sample(X)))

    def predict_proba(self, X: ArrayLike) -> Matrix:
        """Return the (T, K) regime probabilities given all rows. They use future data."""
        return self.model.smooth(self._to_sample(X))

    def predict(self, X: ArrayLike) -> IntArray:
        """Return the (T,) most probable path of regimes. It uses future data."""
        return self.model.decode(self._to_sample(X))

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Release 0.1 pickled only the model, which always stored its column names.
        names = {name: getattr(state["model"], name) for name in ("features", "covariates") if name not in state}
        vars(self).update(state | names)

    def _to_sample(self, X: ArrayLike) -> Sample:
        matrix, names = np.asarray(X, np.float64), self.features + self.covariates
        if matrix.ndim != 2 or not len(matrix) or matrix.shape[1] != len(names):
            raise RegimesError(
                f"X has shape {matrix.shape}, but the model reads rows of {', '.join(names)}. "
                "Build it with `feature_frame`.",
                "wrong_shape",
                shape=matrix.shape,
                columns=names,
            )
        observed, lagged = np.hsplit(matrix, [len(self.features)])
        return Sample(observed, lagged, self.features, self.covariates)
