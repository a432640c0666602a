"""The key that identifies a fit: a hash of its recipe and training data, with the algorithm version.

Fits that were stored before algorithm versions existed have a legacy key, which also hashed the text of their training
notes. They keep that key, because stored checkpoints refer to it. To check one against current data, the legacy hash is
recomputed from the notes that are stored in the fit, so the current wording of notes has no effect.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from regimes.fitting.training import TrainingSet
from regimes.recipe import Recipe

_HASH_LENGTH = 32  # hexadecimal digits
_LEGACY_ALGORITHM_VERSION = 1  # of every model type, when legacy keys were last written


def compute_fingerprint(training: TrainingSet) -> str:
    """Hash the dates, values and column definitions of a training set."""
    header = {
        "features": training.sample.observed_names,
        "covariates": training.sample.covariate_names,
        "inputs": {name: [use.transform, use.lag] for name, use in training.inputs.items()},
        "periods_per_year": float(training.periods_per_year),
    }
    return _hash_training_data(json.dumps(header), training)


@lru_cache(maxsize=2500)  # The filter reads the key for every new bar.
def compute_fit_key(recipe: Recipe, fingerprint: str, algorithm_version: int | None) -> str:
    """Return the key of a fit, or its legacy key if `algorithm_version` is None."""
    digest = hashlib.sha256(recipe.to_canonical_json() + fingerprint.encode()).hexdigest()[:_HASH_LENGTH]
    return digest if algorithm_version is None else f"v{algorithm_version}-{digest}"


def is_legacy_key(key: str) -> bool:
    """Return whether `key` was written before keys had an algorithm version."""
    return "-" not in key


def matches_legacy_key(key: str, recipe: Recipe, training: TrainingSet, stored_notes: Sequence[str]) -> bool:
    """Return whether the legacy `key` identifies the fit that `recipe` and `training` would give now.

    `stored_notes` are the notes of the fit that was stored under `key`.
    """
    if not is_legacy_key(key) or recipe.algorithm_version != _LEGACY_ALGORITHM_VERSION:
        return False
    fingerprints = generate_legacy_fingerprints(training, stored_notes)
    return any(compute_fit_key(recipe, fingerprint, None) == key for fingerprint in fingerprints)


def generate_legacy_fingerprints(training: TrainingSet, stored_notes: Sequence[str]) -> Iterator[str]:
    """Yield each fingerprint that `training` can have had in a legacy fit with `stored_notes`.

    The hashed notes are a prefix of `stored_notes` whose length was not stored, so every prefix is tried.
    """
    sample = training.sample
    # The header is the `repr` that those releases hashed. It must not follow changes to `InputUse`.
    inputs = ", ".join(
        f"{name!r}: InputUse(transform={use.transform!r}, lag={use.lag})" for name, use in training.inputs.items()
    )
    columns = f"{sample.observed_names!r}, {sample.covariate_names!r}, {{{inputs}}}, {training.periods_per_year!r}"
    for note_count in range(len(stored_notes) + 1):
        yield _hash_training_data(f"({columns}, {tuple(map(str, stored_notes[:note_count]))!r})", training)


def _hash_training_data(header: str, training: TrainingSet) -> str:
    digest = hashlib.sha256(header.encode())
    for array in (training.times, training.sample.observed, training.sample.covariates):
        digest.update(np.where(np.isnan(array), np.inf, array).tobytes())  # NaN has many bit patterns.
    return digest.hexdigest()[:_HASH_LENGTH]
