"""A compact encoding of a model's signal on every day. It is stored, so that a universe's history needs no filtering.

The encoding is the first day number, then the deflated bytes of `encode_daily_signals`, then the most recent bytes
uncompressed, so that a new bar only appends to it. An intraday model has the signal of each trading day's last bar.
"""

import zlib
from collections.abc import Collection
from contextlib import suppress

import numpy as np

from regime_service.predictions.answers import compute_track, load_version_market
from regime_service.predictions.market_loader import MarketLoader
from regime_service.store import models, versions
from regime_service.store.database import Database
from regimes.data.days import to_day_number
from regimes.data.times import to_time_number
from regimes.errors import RegimesError
from regimes.filtering import Track
from regimes.portfolio.signal_codes import HAS_BAR_FLAG, encode_daily_signals
from regimes.results import Checkpoint

_DAY_NUMBER_BYTES = 4


def encode_signals(track: Track) -> bytes:
    if (clock := track.legs[-1].features.timeline.clock).is_intraday:
        first_day = int(clock.to_trading_days(track.legs[0].times[:1])[0])
        codes = _encode_closing_signals(track, first_day, 0)
        return _pack_codes(first_day, codes)
    first_day = int(track.legs[0].times[0])
    return _pack_codes(first_day, encode_daily_signals(track, first_day - 1))


def _encode_closing_signals(track: Track, first_day: int, first_code: int) -> bytes:
    """Return a code for each day from `first_day`, which keeps `first_code` if it has no bar in `track`."""
    clock, codes = track.legs[-1].features.timeline.clock, bytearray([first_code])
    for segment in track.legs:
        offsets = clock.to_trading_days(segment.times) - first_day
        for offset, signal in dict(zip(offsets.tolist(), segment.signal.tolist(), strict=True)).items():
            codes.extend([codes[-1] & ~HAS_BAR_FLAG] * (offset + 1 - len(codes)))
            codes[offset] = signal + 1 | HAS_BAR_FLAG
    return bytes(codes)


def _pack_codes(first_day: int, codes: bytes) -> bytes:
    return first_day.to_bytes(_DAY_NUMBER_BYTES, signed=True) + zlib.compress(codes[:-1]) + codes[-1:]


def append_signals(encoded: bytes, after: Checkpoint, track: Track) -> bytes:
    """Extend `encoded`, which ends on the day of `after`, with a `track` that resumes from that checkpoint."""
    if (clock := track.legs[-1].features.timeline.clock).is_intraday:
        last_day = int(clock.to_trading_days(np.array([to_time_number(after.day)]))[0])
        return encoded[:-1] + _encode_closing_signals(track, last_day, encoded[-1])
    return encoded + encode_daily_signals(track, to_day_number(after.day), encoded[-1])


def decode_signals(encoded: bytes) -> tuple[int, bytes]:
    """Return the first day number, and one byte for each day from then on."""
    decompressor = zlib.decompressobj()
    codes = decompressor.decompress(encoded[_DAY_NUMBER_BYTES:])
    return int.from_bytes(encoded[:_DAY_NUMBER_BYTES], signed=True), codes + decompressor.unused_data


def backfill_signals(database: Database, names: Collection[str]) -> None:
    """Compute and store the signals of models whose last answer is of the first format, which had none."""
    computed = []
    for name in names:
        with database.read() as db, suppress(RegimesError):  # A model that cannot read its data is already stale.
            model = models.get_model(db, name)
            version = versions.get_version(db, name, model.version or 0)
            market = load_version_market(MarketLoader(db), version).through(model.served_answer.as_of)
            computed.append((model, model.signals or encode_signals(compute_track(db, version, market))))
    if computed:
        with database.write() as tx:
            serials = models.get_serials(tx.db, names)
            unchanged = ((model, signals) for model, signals in computed if serials[model.name] == model.serial)
            models.update_answers(tx, [{"model": model.name, "signals": signals} for model, signals in unchanged])
