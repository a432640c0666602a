"""The regimes service: data sources, registry, jobs, HTTP API, dashboard, command line and client."""

from regime_service import pickles
from regimes.pickle_importer import register_former_names

register_former_names(__name__, pickles.FORMER_NAMES)
