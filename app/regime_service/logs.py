"""Logging: one JSON object per line, or plain text on a terminal. Secrets are redacted."""

import json
import logging
import re
import sys
import threading
from collections.abc import Iterable
from contextvars import ContextVar
from datetime import UTC, datetime

from cachetools import TTLCache

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)
job_id: ContextVar[str | None] = ContextVar("job_id", default=None)

# Redacting a secret as short as a common word would garble the log, and the redactions would reveal the secret.
_MIN_REDACTED_LENGTH = 8
_DUPLICATE_WINDOW_SECONDS = 30


class RedactingFormatter(logging.Formatter):
    """Redacts API keys and `secrets`. JSON lines include the request or job id, and `extra={"fields": {...}}`."""

    def __init__(self, secrets: Iterable[str], *, as_json: bool) -> None:
        super().__init__("%(asctime)s %(message)s", "%X")
        patterns = [re.escape(secret) for secret in secrets if len(secret) >= _MIN_REDACTED_LENGTH]
        # Nothing logs a secret on purpose, but a caller may put one in a path, and a library may quote a URL.
        self._secret_pattern, self._as_json = re.compile("|".join([r"rg_[\w-]{43}", *patterns])), as_json

    def format(self, record: logging.LogRecord) -> str:
        if not self._as_json:
            return self._secret_pattern.sub("[secret]", super().format(record))
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            "request_id": request_id.get(),
            "job_id": job_id.get(),
            "exception": self.formatException(record.exc_info) if record.exc_info else None,
            **getattr(record, "fields", {}),
        }
        return json.dumps({name: self._redact(value) for name, value in line.items() if value is not None}, default=str)

    def _redact(self, value: object) -> object:
        return self._secret_pattern.sub("[secret]", value) if isinstance(value, str) else value


class _DuplicateWarningFilter(logging.Filter):
    """Drops repeated background warnings: while the database is unavailable, every poll logs the same one."""

    def __init__(self) -> None:
        super().__init__()
        self._recent_messages: TTLCache[str, bool] = TTLCache(256, _DUPLICATE_WINDOW_SECONDS)
        self._lock = threading.Lock()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno != logging.WARNING or request_id.get() or job_id.get():
            return True
        message = record.getMessage()
        with self._lock:
            is_new = message not in self._recent_messages
            self._recent_messages.setdefault(message, True)
        return is_new


def configure_logging(secrets: Iterable[str] = ()) -> None:
    """Send all log records to standard error, with `secrets` redacted."""
    handler = logging.StreamHandler()
    handler.setFormatter(RedactingFormatter(secrets, as_json=not sys.stderr.isatty()))
    handler.addFilter(_DuplicateWarningFilter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in ("regimes", "regime_service"):
        logging.getLogger(name).setLevel(logging.INFO)
    # DBOS installs a plain-text handler of its own unless it finds one.
    logging.getLogger("dbos").handlers = [handler]
    logging.getLogger("dbos").propagate = False
