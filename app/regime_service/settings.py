"""Settings, each read from the environment variable `REGIMES_<NAME>`."""

from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict
lazy from sqlalchemy import URL

from regime_service.local import DEFAULT_DATA_DIRECTORY


def _split_on_commas(value: object) -> object:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _strip_secret(value: object) -> object:
    """Remove surrounding whitespace: a secret copied from a file often ends in a newline."""
    return value.strip() or None if isinstance(value, str) else value


CommaList = Annotated[list[str], NoDecode, BeforeValidator(_split_on_commas)]
Secret = Annotated[SecretStr | None, BeforeValidator(_strip_secret)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="REGIMES_", env_ignore_empty=True, hide_input_in_errors=True)

    home: Path = DEFAULT_DATA_DIRECTORY
    database_url: Secret = None
    admin_key: Secret = None
    fred_key: Secret = None

    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    open_reads: bool | None = Field(
        default=None, description="Reads need no key. By default, only on a loopback address."
    )
    allowed_hosts: CommaList = []
    cors_origins: CommaList = []
    samples: bool = Field(default=True, description="Whether a new home starts with the sample models.")
    cache_mb: int = Field(default=64, ge=1)

    workers: int | None = Field(default=None, ge=1, description="The maximum number of workers that `serve` starts.")
    research_processes: bool = Field(default=True, description="Whether long requests run in child processes.")
    concurrent_fits: int = Field(default=1, ge=1, description="Jobs that each worker runs at once.")
    worker_timeout: float = Field(
        default=10, ge=1, le=3600, description="Seconds without a heartbeat before a worker's jobs are recovered."
    )

    @property
    def url(self) -> str:
        """The database's URL, password included."""
        if self.database_url:
            return self.database_url.get_secret_value()
        return URL.create("sqlite", database=str(self.home.expanduser().resolve() / "regimes.db")).render_as_string()
