"""Fits and refits in the form that releases before algorithm versions stored them."""

import hashlib

import numpy as np

from regimes.fitting.training import build_training_set


def compute_legacy_key(market, recipe, day, notes):
    """Return the fingerprint and key that release 4e07dbb gave a fit through `day` with these training `notes`."""
    market = market.through(day)
    training = build_training_set(market, recipe, len(market.prices))
    sample = training.sample
    header = (sample.observed_names, sample.covariate_names, training.inputs, training.periods_per_year, tuple(notes))
    digest = hashlib.sha256(repr(header).encode())
    for array in (training.times, sample.observed, sample.covariates):
        digest.update(np.where(np.isnan(array), np.inf, array).tobytes())
    fingerprint = digest.hexdigest()[:32]
    return fingerprint, hashlib.sha256(recipe.to_canonical_json() + fingerprint.encode()).hexdigest()[:32]


def dump_legacy_fit(fit, market):
    """Return the JSON values of `fit` with a legacy fingerprint, and notes in a wording that today's code lacks."""
    training_notes = ["The series' first note, in its former wording.", "A second note."]
    fingerprint, _ = compute_legacy_key(market, fit.recipe, fit.trained_through, training_notes)
    values = fit.model_dump(mode="json", exclude={"algorithm_version", "note_details"})
    return values | {"fingerprint": fingerprint, "notes": [*training_notes, "A warning, which was not hashed."]}


def dump_legacy_refit(refit, market):
    """Return the JSON values of `refit` with a legacy key."""
    fit = dump_legacy_fit(refit.fit, market)
    _, key = compute_legacy_key(market, refit.fit.recipe, refit.day, fit["notes"][:2])
    return refit.model_dump(mode="json", exclude={"note_details"}) | {"key": key, "fit": fit}
