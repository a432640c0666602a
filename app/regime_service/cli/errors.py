"""Exit codes, and the CLI's wording of errors and notes, in which options are spelled as flags."""

from enum import IntEnum

from regime_service.errors import FieldError
from regime_service.sources.files.options import ReadOptions
from regimes.errors import Note, RegimesError, Remedy, format_message


class ExitCode(IntEnum):
    OK = 0
    ERROR = 1
    USAGE = 2
    STALE = 3
    HELD = 4
    UNREACHABLE = 5
    DENIED = 6
    FAILED = 7
    PENDING = 8


_CODES_BY_EXIT_CODE = {
    ExitCode.STALE: ["stale", "behind"],
    ExitCode.HELD: ["held"],
    ExitCode.UNREACHABLE: ["unreachable", "database_unavailable", "too_busy", "unexpected_reply"],
    ExitCode.DENIED: ["missing_key", "wrong_key", "forbidden", "unknown_host"],
    ExitCode.FAILED: ["job_failed", "fit_failed", "corrupt_version", "failed", "corrupt"],
    ExitCode.PENDING: ["job_unfinished", "not_ready", "fitting"],
}
# Keyed by an error's code or a model's status.
EXIT_CODES = {code: exit_code for exit_code, codes in _CODES_BY_EXIT_CODE.items() for code in codes}

_HINTS_BY_CODE = {
    "wrong_key": "Check REGIMES_KEY or --key.",
    "unknown_model": "`regimes status` lists the models.",
    "unknown_version": "`regimes versions MODEL` lists the versions.",
    "unknown_dataset": "`regimes datasets` lists the datasets, and `regimes upload` creates one.",
    "unknown_job": "`regimes jobs` lists the latest jobs.",
    "unknown_key": "`regimes keys list` lists the key ids.",
    "shrinking_dataset": "To add rows, use `regimes push`.",
}
# Replacements for messages that name a Python parameter. They are formatted with the error's fields.
_TEMPLATES_BY_REASON = {
    "start_after_last_price": "--start {start} is after the last price, on {last_date}.",
    "invalid_backtest_option": "{parameter} is {value}, but must be {requirement}.",
}
# Replacements for remedies whose option has another name in the CLI.
_REMEDIES_BY_REASON = {"backtest_needs_prices": [Remedy("of", "To trade other assets by its regimes", "FILE")]}
# Validated fields that are set by a flag of the same name.
_FLAG_FIELDS = {
    *("by", "names", "kind", "states", "refit", "window", "starts", "seed"),
    *("horizon", "limit", "sort"),
    *ReadOptions.model_fields,
}
_MAX_FIELD_ERRORS = 5


def format_cli_error(error: RegimesError) -> str:
    """Format the cause, the remedies and any hint about other commands."""
    remedies = _REMEDIES_BY_REASON.get(error.reason, error.remedies)
    message = format_message(_format_cause(error), remedies, format_flag)
    return f"{message} {_HINTS_BY_CODE.get(error.code, '')}".rstrip()


def format_note(note: str) -> str:
    """Format a `Note` with its remedies as flags. Any other string is returned unchanged."""
    return format_message(note.cause, note.remedies, format_flag) if isinstance(note, Note) else note


def format_flag(remedy: Remedy) -> str:
    return f"{_to_flag(remedy.option)} {remedy.value or ''}".rstrip()


def _to_flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def _format_cause(error: RegimesError) -> str:
    if field_errors := getattr(error, "field_errors", None):
        return " ".join(map(_format_field_error, field_errors[:_MAX_FIELD_ERRORS]))
    if template := _TEMPLATES_BY_REASON.get(error.reason):
        return template.format_map({**error.fields, "parameter": _to_flag(str(error.fields.get("parameter")))})
    return error.cause


def _format_field_error(error: FieldError) -> str:
    name = _to_flag(error.field) if error.field in _FLAG_FIELDS else f"`{error.field}`"
    value = "" if error.value is None else f" (got {error.value!r:.60})"
    return f"{name}: {error.message}{value}."
