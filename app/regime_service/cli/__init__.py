"""The `regimes` command. Heavy dependencies are imported lazily, so that `--help` starts quickly."""

import atexit
import gc
import io
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import typer

from regime_service.cli import (
    backtesting,
    baskets,
    chain,
    configuration,
    datasets,
    forecasting,
    keys,
    models,
    monitoring,
    read,
    research,
    run,
    similar_periods,
    status,
    universes,
    webhooks,
)
from regime_service.cli.errors import EXIT_CODES, ExitCode, format_cli_error
from regime_service.cli.option_groups import expand_option_groups
from regime_service.cli.terminal import print_lines
from regimes.errors import RegimesError

_FILE_PANEL, _SERVICE_PANEL, _MONITOR_PANEL = "Analyze a file, with no server", "Run the service", "Monitor the service"
_COMMANDS_BY_PANEL: dict[str, dict[str, Any]] = {
    _FILE_PANEL: {
        "read": read.print_file,
        "fit": research.fit_file,
        "history": research.print_history,
        "evaluate": research.evaluate_file,
        "compare": research.compare_recipes,
        "backtest": backtesting.run_backtest,
        "similar": similar_periods.print_similar_periods,
    },
    "Analyze a file of several assets": {
        "covariance": baskets.print_covariance,
        "portfolio": baskets.print_portfolio_risk,
        "moments": baskets.print_moments,
    },
    _SERVICE_PANEL: {"serve": run.serve, "worker": run.worker},
    _MONITOR_PANEL: {
        "status": status.print_status,
        "forecast": forecasting.print_forecast,
        "what-if": forecasting.print_what_if,
        "monitor": monitoring.print_monitoring,
        "versions": status.list_versions,
        "jobs": status.list_jobs,
        "events": status.stream_events,
        "audit": status.list_audit_entries,
    },
    "Compare models": {
        "rank": monitoring.rank_models,
        "screen": universes.screen_models,
        "breadth": universes.print_breadth,
    },
    "Ingest data": {
        "upload": datasets.upload_dataset,
        "push": datasets.push_rows,
        "settle": datasets.resolve_anomaly,
        "revisions": datasets.list_revisions,
        "revert": datasets.revert_dataset,
        "datasets": datasets.list_datasets,
        "refresh": models.refresh_model,
    },
    "Manage models": {
        "add": models.add_model,
        "apply": configuration.apply_files,
        "export": configuration.export_configuration,
        "register": models.register_fit,
        "retrain": models.retrain_model,
        "wait": models.wait_for_job,
        "cancel": models.cancel_job,
        "promote": models.promote_version,
        "rollback": models.roll_back_version,
        "discard": models.discard_pending_changes,
        "retire": models.retire_model,
    },
}
_KEY_COMMANDS: dict[str, Callable[..., None]] = {
    "list": keys.list_keys,
    "create": keys.create_key,
    "revoke": keys.revoke_key,
    "recover": run.recover,
}
_WEBHOOK_COMMANDS: dict[str, Callable[..., None]] = {
    "set": webhooks.set_webhook,
    "list": webhooks.list_webhooks,
    "test": webhooks.send_test_event,
    "deliveries": webhooks.list_deliveries,
    "delete": webhooks.delete_webhook,
}


def _register_commands(
    group: typer.Typer, commands: dict[str, Callable[..., None]], panel: str | None = None
) -> typer.Typer:
    for name, command in commands.items():
        group.command(name, rich_help_panel=panel)(expand_option_groups(command))
    return group


def _create_app() -> typer.Typer:
    root = typer.Typer(
        help="Estimate which regime a market is in.", no_args_is_help=True, pretty_exceptions_enable=False
    )
    for panel, commands in _COMMANDS_BY_PANEL.items():
        _register_commands(root, commands, panel)
    key_group = typer.Typer(help="List, create and revoke keys, or recover the admin key.", no_args_is_help=True)
    webhook_group = typer.Typer(help="Deliver events to your own systems, or to Slack.", no_args_is_help=True)
    root.add_typer(chain.app, name="chain", rich_help_panel=_FILE_PANEL)
    root.add_typer(_register_commands(key_group, _KEY_COMMANDS), name="keys", rich_help_panel=_SERVICE_PANEL)
    root.add_typer(
        _register_commands(webhook_group, _WEBHOOK_COMMANDS), name="webhooks", rich_help_panel=_MONITOR_PANEL
    )
    return root


app = _create_app()


def main() -> None:
    """Configure the process and run the command in `sys.argv`."""
    if not {"serve", "worker"} & set(sys.argv[1:2]):
        # A short command would spend a fifth of its time in garbage collection, during imports and at exit.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    run_command()


def run_command() -> None:
    """Run the command in `sys.argv`, and convert an expected error to a message and an exit code."""
    try:
        app()
    except RegimesError as error:
        print_lines(f"Error: {format_cli_error(error)}", err=True)
        raise SystemExit(EXIT_CODES.get(error.code, ExitCode.ERROR)) from None
    except OSError as error:
        print_lines(f"Error: {error}.", err=True)
        # If writing the output failed, as on a full disk, Python would retry the flush at exit.
        with suppress(OSError):
            sys.stdout.close()
        raise SystemExit(ExitCode.ERROR) from None
