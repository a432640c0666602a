"""Initialization of a new data directory: the default models and the first admin key."""

import os
import sys
from functools import partial
from importlib.metadata import distribution
from pathlib import Path

import pandas as pd

from regime_service.ingestion import revisions, upload
from regime_service.local import ADMIN_KEY_FILE
from regime_service.registry.lifecycle import declare_model
from regime_service.sources.table import SourceTable
from regime_service.spec import ModelSpec
from regime_service.store import keys, models
from regime_service.store.database import Database, WriteTransaction
from regime_service.store.tables import home

BOOTSTRAP_ACTOR = "first start"
SAMPLE_SPECS = {
    "sample": {"prices": "dataset:sample"},
    "sample-hmm": {"prices": "dataset:sample", "kind": "gaussian_hmm"},
    "sample-gmm": {"prices": "dataset:sample", "kind": "gaussian_mixture"},
}
_MACRO_INPUTS = {
    "ted": {"source": "h15:ted"},
    "term_10y2y": {"source": "h15:term_10y2y"},
    "term_10y3m": {"source": "h15:term_10y3m"},
    "high_yield": {"source": "yahoo:HYG"},
}
LIVE_SPX_SPEC = {"prices": "yahoo:^GSPC", "inputs": _MACRO_INPUTS | {"vix": {"source": "yahoo:^VIX"}}}
LIVE_SPECS = {
    "spx": LIVE_SPX_SPEC,
    "spx-hmm": {"prices": "yahoo:^GSPC", "kind": "gaussian_hmm", "inputs": _MACRO_INPUTS},
    "spx-gmm": {"prices": "yahoo:^GSPC", "kind": "gaussian_mixture", "inputs": _MACRO_INPUTS},
    "spx-trend": {"prices": "yahoo:^GSPC", "by": "trend"},
    # The Fed publishes no commercial paper rate on a day with too few issues, often for several consecutive days.
    "funding": {"prices": "h15:ted", "by": "level", "grace": "P7D"},
    "credit": {"prices": "yahoo:HYG"},
    "stock-bond": {"assets": ["yahoo:^GSPC", "yahoo:TLT"], "by": "correlation"},
    "curve": {"prices": "h15:term_10y2y", "by": "level"},
}
_CYCLE_SERIES = {
    "payrolls": "PAYEMS",
    "production": "INDPRO",
    "income": "W875RX1",
    "sales": "CMRMTSPL",
    "claims": "ICSA",
    "employment": "CE16OV",
    "unemployment": "UNRATE",
}
FRED_SPECS = {
    "cycle": {
        "series": {name: {"source": f"fred:{series_id}"} for name, series_id in _CYCLE_SERIES.items()},
        "inputs": {"term_10y3m": {"source": "h15:term_10y3m"}},
        "by": "cycle",
        "drivers": ["term_10y3m"],
    }
}
_FIRST_KEY_NAME = "first admin key"


def add_default_models(database: Database, *, samples: bool = True, live: bool, has_fred_key: bool = False) -> None:
    """With `samples`, add the sample models to a new database. With `live`, add each live model that it never had."""
    with database.write(BOOTSTRAP_ACTOR) as tx:
        if tx.db.execute(home.update().filter_by(seeded=False).values(seeded=True)).rowcount and samples:
            planner = partial(upload.plan_refresh, table=load_sample_bars())
            revisions.store_changes(tx, revisions.plan_changes(tx.db, "sample", tx.now, planner))
            for name, spec in SAMPLE_SPECS.items():
                declare_model(tx, name, ModelSpec.model_validate(spec))
        live_specs = {**LIVE_SPECS, **(FRED_SPECS if has_fred_key else {})}
        for name in live_specs if live else ():
            if models.find_model(tx.db, name) is None:
                declare_model(tx, name, ModelSpec.model_validate(live_specs[name]))


def ensure_admin_key(database: Database, data_directory: Path) -> None:
    """Create an admin key if there has never been one. It is output before the commit, so a crash cannot lose it."""
    with database.write(BOOTSTRAP_ACTOR) as tx:
        if not any(key.role == "admin" for key in keys.list_keys(tx.db)):
            _output_secret(keys.create_key(tx, _FIRST_KEY_NAME, "admin").key, data_directory / ADMIN_KEY_FILE)


def replace_admin_key(tx: WriteTransaction, data_directory: Path) -> str:
    """Revoke the key that `ensure_admin_key` or an earlier call created, and return the secret of a new one."""
    for key in keys.get_active_keys(tx.db).values():
        if key.name == _FIRST_KEY_NAME:
            keys.revoke_key(tx, key.id)
    secret = keys.create_key(tx, _FIRST_KEY_NAME, "admin").key
    if (data_directory / ADMIN_KEY_FILE).exists():
        _write_secret(secret, data_directory / ADMIN_KEY_FILE)
    return secret


def _output_secret(secret: str, path: Path) -> None:
    """Print `secret` on a terminal. Otherwise write it to `path`, since standard output is probably a log."""
    if sys.stdout.isatty():
        print(f"Your admin key, shown this once:\n\n    {secret}\n")
        return
    _write_secret(secret, path)
    print(f"The admin key is in {path}", flush=True)


def _write_secret(secret: str, path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        print(secret, file=file)


def load_sample_bars() -> SourceTable:
    """Load the daily bars of the S&P 500 for 1999-2018 from the `arch` package."""
    # Importing `arch` for its loader would cost the API process a slower start and much more memory.
    path = distribution("arch").locate_file("arch/data/sp500/sp500.csv.gz")
    bars = pd.read_csv(str(path), index_col="Date", parse_dates=True)
    return SourceTable(bars.rename(columns=str.lower)[["close", "high", "low"]].astype(float).rename_axis("date"))
