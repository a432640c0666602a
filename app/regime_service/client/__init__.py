"""The Python client. It uses the service's own schemas, and imports pandas only when a DataFrame is needed."""

from regime_service.client.access import AccessClient
from regime_service.client.configuration import ConfigurationClient
from regime_service.client.datasets import DatasetClient
from regime_service.client.errors import JobFailedError, JobTimeoutError, ServiceError, StaleError, UnreachableError
from regime_service.client.events import Event, EventStream
from regime_service.client.monitoring import MonitoringClient
from regime_service.client.portfolios import PortfolioClient
from regime_service.client.predictions import PredictionClient
from regime_service.client.registry import RegistryClient

__all__ = [
    "Client",
    "Event",
    "EventStream",
    "JobFailedError",
    "JobTimeoutError",
    "ServiceError",
    "StaleError",
    "UnreachableError",
]


class Client(
    PredictionClient,
    MonitoringClient,
    PortfolioClient,
    DatasetClient,
    RegistryClient,
    ConfigurationClient,
    AccessClient,
):
    """A synchronous, thread-safe client of the service. It can be used as a context manager.

    Every method raises `ServiceError` if the service rejects the request, and `UnreachableError` if no reply arrives.

    Parameters
    ----------
    url : str, optional
        The service's address. Defaults to ``REGIMES_URL``, or else ``http://127.0.0.1:8000``.
    key : str, optional
        An API key. Defaults to ``REGIMES_KEY``, then ``REGIMES_ADMIN_KEY``. Without one, and only for a loopback
        address, the file ``admin.key`` in the local data directory is used for requests that need a key.
    timeout : float
        The time, in seconds, to wait for a connection or for more data.
    """
