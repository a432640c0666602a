"""Baseline routes for the service's reads, on the same server stack."""

import sys

import numpy as np
import pandas as pd
import uvicorn
from fastapi import FastAPI, Response
from hmmlearn.hmm import GaussianHMM

ROW_COUNT = 8000
REGIME_NAMES = np.array(["calm", "elevated", "stress"])


def create_peer_app(constant_body: bytes) -> FastAPI:
    rng = np.random.default_rng(0)
    features = rng.standard_normal((ROW_COUNT, 5)) * np.resize(np.repeat([1, 2, 4], 100), ROW_COUNT)[:, None]
    dates = pd.bdate_range("1990-01-01", periods=ROW_COUNT).strftime("%Y-%m-%d").tolist()
    model = GaussianHMM(3, covariance_type="full", random_state=0).fit(features)
    app = FastAPI()

    @app.get("/constant")
    async def get_constant() -> Response:
        return Response(constant_body, media_type="application/json")

    @app.get("/regime")
    async def get_regime() -> dict[str, float]:
        return dict(zip(REGIME_NAMES.tolist(), model.predict_proba(features)[-1].tolist(), strict=True))

    @app.get("/viterbi")
    async def get_viterbi() -> list[dict[str, str]]:
        path = REGIME_NAMES[model.predict(features)].tolist()
        return [{"date": day, "regime": name} for day, name in zip(dates, path, strict=True)]

    @app.get("/history")
    async def get_history() -> list[dict[str, str | float]]:
        posterior = model.predict_proba(features)
        rows = zip(dates, REGIME_NAMES[posterior.argmax(axis=1)].tolist(), posterior.tolist(), strict=True)
        return [
            {"date": day, "regime": name, "p_calm": calm, "p_elevated": elevated, "p_stress": stress}
            for day, name, (calm, elevated, stress) in rows
        ]

    return app


if __name__ == "__main__":
    uvicorn.run(create_peer_app(b" " * int(sys.argv[2])), port=int(sys.argv[1]), log_level="warning", access_log=False)
