"""The former names under which pickles of earlier releases refer to the responses that the client returns."""

from regimes.pickle_importer import FormerNames
lazy from regime_service.schemas import admin, baskets, datasets, views

FORMER_NAMES: FormerNames = {
    "schemas.baskets": lambda: {"Moments": baskets.SeriesMoments, "RegimeMoments": baskets.SeriesRegimeMoments},
    "schemas.data": lambda: {
        "Arrival": datasets.ValueRevision,
        "Dataset": datasets.Dataset,
        "Effect": datasets.CorrectionEffect,
        "Ingested": datasets.IngestionResult,
    },
    "schemas.operating": lambda: {
        "AuditEntry": admin.AuditEntry,
        "Declared": admin.DeclaredModel,
        "Held": admin.HeldVersion,
        "Job": admin.Job,
        "Key": admin.Key,
        "ModelState": admin.ModelState,
        "Models": admin.Models,
        "NewKey": admin.NewKey,
        "VersionSummary": admin.VersionSummary,
        "Versions": admin.Versions,
    },
    "schemas.views": lambda: {"Scored": views.ScoreResponse},
}
