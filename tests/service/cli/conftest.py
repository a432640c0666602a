"""A fixture that runs the CLI in the test process."""

import sys
from typing import NamedTuple

import pytest

from regime_service import cli


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def regimes(monkeypatch, capsys):
    """Return a function that runs `regimes` with the given arguments. An unhandled exception fails the test."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["regimes", *map(str, arguments)])
        with pytest.raises(SystemExit) as raised:
            cli.run_command()
        return CommandResult(raised.value.code, *capsys.readouterr())

    return run_command
