"""Example requests and responses for the OpenAPI document. The values are illustrative."""

from typing import Any

from pydantic import ConfigDict


def build_example_config(example: dict[str, Any]) -> ConfigDict:
    """Build a model configuration that shows `example` in the OpenAPI document."""
    return ConfigDict(json_schema_extra={"examples": [example]})


_DATE, _VALID_UNTIL, _NOW = "2024-11-26", "2024-11-28T01:00:00Z", "2024-11-26T21:30:04Z"
_MODEL_VERSION = {"model": "spx", "version": 3}
_STATES = ["calm", "stress"]
_SEGMENTS = {"states": _STATES, "segments": [{"regime": "calm", "start": _DATE, "end": _DATE, "periods": 1}]}

ANSWER = {
    **_MODEL_VERSION,
    "as_of": _DATE,
    "status": "ok",
    "valid_until": _VALID_UNTIL,
    "regime": "calm",
    "probabilities": {"calm": 0.94, "stress": 0.06},
    "regime_since": "2024-11-07",
    "signal": "calm",
    "signal_since": "2024-11-21",
    "signal_previous": "stress",
    "next_volatility": 0.0071,
    "value_at_risk": 0.0193,
    "novelty": {"out_of_range": False, "ratio": 0.2, "limit": 1.25, "feature": "return"},
    "drivers": [
        {"feature": "return", "value": 0.0057, "log_odds": 0.6, "probabilities": {"calm": 0.04, "stress": -0.04}}
    ],
    "values": {"return": 0.0057},
    "observed": {},
    "inputs": {
        "prices": {"source": "dataset:spx", "series": "dataset spx", "lag": 0, "last_date": _DATE, "used": _DATE}
    },
    "uses_future_data": False,
    "origin": "published",
    "revision": 1,
    "published_at": _NOW,
    "cause": "market",
}
VITERBI = {
    **_MODEL_VERSION,
    **_SEGMENTS,
    "uses_future_data": True,
    "rows": [{"date": _DATE, "regime": "calm", "close": 6021.63}],
}
HISTORY = {
    **VITERBI,
    "view": "walk_forward",
    "uses_future_data": False,
    "rows": [{"date": _DATE, "regime": "calm", "signal": "calm", "p_calm": 0.94, "p_stress": 0.06, "close": 6021.63}],
}
STATES = {
    **_MODEL_VERSION,
    "states": [
        {
            "name": name,
            "next_return": 0.07,
            "next_return_error": round((252**2 * variance / (5000 * share)) ** 0.5, 3),
            "next_annual_volatility": round((252 * variance) ** 0.5, 3),
            "next_bars": round(5000 * share),
            "mean": {"return": mean},
            "variance": {"return": variance},
            "covariance": [[variance]],
            "annual_return": round(252 * mean, 3),
            "annual_volatility": round((252 * variance) ** 0.5, 3),
            "occupancy": share,
            "spells": 40,
        }
        for name, mean, variance, share in [("calm", 0.0008, 0.00005, 0.75), ("stress", -0.001, 0.0004, 0.25)]
    ],
    "trained_from": "2004-02-23",
    "trained_through": "2024-01-02",
    "periods_per_year": 252,
}
TRANSITIONS = {
    **_MODEL_VERSION,
    "states": _STATES,
    "steps": 1,
    "matrix": [[0.99, 0.01], [0.03, 0.97]],
    "current_matrix": [[0.98, 0.02], [0.06, 0.94]],
    "long_run_matrix": [[0.99, 0.01], [0.03, 0.97]],
    "stationary": {"calm": 0.75, "stress": 0.25},
    "expected_duration": {"calm": 100, "stress": 33.3},
    "has_memory": True,
    "counted_from_labels": None,
}
_FORECAST_STEP = {
    "horizon": 1,
    "probabilities": {"calm": 0.93, "stress": 0.07},
    "stress_probability": 0.07,
    "expected_return": 0.0007,
    "volatility": 0.0071,
    "value_at_risk": {"1%": 0.019, "5%": 0.011},
    "expected_shortfall": {"1%": 0.026, "5%": 0.016},
    "quantiles": {"1%": -0.019, "50%": 0.0008, "99%": 0.018},
}
FORECAST = {
    **_MODEL_VERSION,
    **_FORECAST_STEP,
    "as_of": _DATE,
    "status": "ok",
    "valid_until": _VALID_UNTIL,
    "simulations": 0,
    "seed": 0,
    "steps": [_FORECAST_STEP],
    "paths": [],
}
JOB = {
    **_MODEL_VERSION,
    "id": "0b1f6c1e-58a4-4c53-9d0a-3f7e2a9c4d11",
    "kind": "retrain",
    "state": "succeeded",
    "promoted": True,
    "progress": 1,
    "attempts": 1,
    "requested_by": "desk (3f7e2a9c)",
    "created_at": _NOW,
    "finished_at": _NOW,
}
MODEL = {"name": "spx", "status": "ok", "version": 3, "answer": ANSWER, "spec": {"prices": "dataset:spx"}, "job": JOB}
VERSION = {
    **_MODEL_VERSION,
    "created_at": _NOW,
    "job": JOB["id"],
    "spec": {"prices": "dataset:spx", "states": 2},
    "data_revisions": {"spx": 12},
    "lineage": "8ab8360ccfa47842",
    "compared_with": None,
    "comparison": None,
    "held": [],
    "current": True,
    "promoted_at": _NOW,
    "states": _STATES,
    "trained_from": "2004-02-23",
    "trained_through": "2024-01-02",
    "fingerprint": "7c9f36599407d85bc8a86b04950bc3e8",
    "diagnostics": {
        "log_likelihood": 16120.4,
        "bic": -32181.2,
        "converged": True,
        "iterations": 21,
        "starts": 16,
        "starts_agreeing": 16,
    },
    "has_intervals": False,
    "notes": [],
}
ROWS = {"rows": [{"date": "2024-11-25", "close": 5987.37}, {"date": _DATE, "close": 6021.63}]}
INGESTION_RESULT = {
    "name": "spx",
    "revision": 12,
    "columns": ["close"],
    "first_date": "1990-01-02",
    "last_date": _DATE,
    "calendar": "XNYS",
    "input_calendar": "XNYS",
    "updated_at": _NOW,
    "changed": True,
    "rows": 2,
    "added": 1,
}
PROBLEM = {
    "title": "Not Found",
    "status": 404,
    "code": "unknown_model",
    "detail": "There is no model `spz`. GET /v1/models lists the models.",
    "cause": "There is no model `spz`.",
    "reason": "unknown_model",
    "fields": {"model": "spz"},
}
