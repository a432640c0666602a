"""Commands that connect to the database directly: `serve`, `worker` and `keys recover`."""

from typing import Annotated, Any

import typer
lazy from pydantic import ValidationError

from regimes.errors import RegimesError
lazy from regime_service import processes
lazy from regime_service.registry.bootstrap import replace_admin_key
lazy from regime_service.settings import Settings


def serve(
    host: Annotated[str | None, typer.Option(help="Address to listen on. 127.0.0.1 by default.")] = None,
    port: Annotated[int | None, typer.Option(help="8000 by default.")] = None,
    live: Annotated[bool, typer.Option("--live", help="Add models kept current from Yahoo and the Fed.")] = False,
    samples: Annotated[
        bool | None, typer.Option(help="Start a new home with the sample models. On by default.")
    ] = None,
    worker: Annotated[bool, typer.Option(help="Run a worker too.")] = True,
) -> None:
    """Serve the API and the dashboard, with a worker."""
    processes.serve(_load_settings(host=host, port=port, samples=samples), live=live, with_worker=worker)


def worker() -> None:
    """Run a worker alone: it refreshes data and fits models."""
    processes.run_worker(_load_settings())


def recover() -> None:
    """Replace a lost admin key, and print the new one. Run it with the service's own settings."""
    settings = _load_settings()
    home = settings.home.expanduser()
    if not settings.database_url and not (home / "regimes.db").exists():
        raise RegimesError(f"There is no database in {home}. Set REGIMES_HOME to the service's.", "invalid_setting")
    with processes.open_database(settings).write("command line") as tx:
        secret = replace_admin_key(tx, home)
    typer.echo(secret)


def _load_settings(**options: Any) -> Settings:
    """Read the settings from the environment. Each of `options` that is not None overrides its variable."""
    try:
        return Settings(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        causes = [f"REGIMES_{str(cause['loc'][0]).upper()}: {cause['msg']}." for cause in error.errors()]
        raise RegimesError(" ".join(causes), "invalid_setting") from None
