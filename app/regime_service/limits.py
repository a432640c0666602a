"""Resource limits of the service. The file reader, the recipe and the chains define their own."""

from datetime import date
from typing import NamedTuple

MAX_HEADER_BYTES = 64 * 2**10  # a request's URL and headers
MAX_JSON_BODY_BYTES = 8 * 2**20
MAX_BUFFERED_JSON_BYTES = 32 * 2**20  # across all requests, since a parsed body is many times its size
MAX_BUFFERED_FILE_BYTES = 512 * 2**20
MAX_JSON_DEPTH = 200  # fixed by pydantic's parser
SMALL_BODY_BYTES = 16 * 2**10  # always accepted, and parsed on the event loop
MAX_PUSHED_ROWS = 50_000
MAX_SCORED_ROWS = 50_000
MAX_JSON_CELLS = 1_000_000
MAX_INPUTS = 16
MAX_SCENARIO_RETURNS = 1_000_000  # scenarios times assets, in one response
MAX_UNIVERSE_MODELS = 2_000
MAX_COMPARED_MODELS = 20
MAX_TAGS = 32
MAX_WEBHOOKS = 100
MAX_QUEUED_JOBS = 5_000
MAX_OPEN_STREAMS = 1_000
MAX_LISTED_ROWS = 1_000
MIN_DATE, MAX_DATE = date(1678, 1, 1), date(2261, 1, 1)  # within the range of nanosecond timestamps


class ConcurrencyLimit(NamedTuple):
    """Limits on one class of request. A request that finds its caller's queue full gets HTTP 429."""

    running: int
    running_per_caller: int
    queued_per_caller: int


TRADING_READS = ConcurrencyLimit(6, 2, 64)  # short reads, such as forecasts and what-if
ANALYSES = ConcurrencyLimit(3, 2, 64)  # reads of a whole history, which take under a second
RESEARCH_TASKS = ConcurrencyLimit(2, 1, 64)  # these take seconds, so they run in child processes
UPLOADS = ConcurrencyLimit(3, 2, 32)
WRITES = ConcurrencyLimit(4, 3, 256)
INGESTIONS = ConcurrencyLimit(10, 8, 256)
SCRAPES = ConcurrencyLimit(1, 1, 64)
WEBHOOK_TESTS = ConcurrencyLimit(2, 2, 4)
MAX_CALLERS_AT_LIMIT = 16  # bounds the total of the queues
READ_UPDATE_TIMEOUT_SECONDS = 3  # how long a read waits for a model's pending update
REPLAY_TIMEOUT_SECONDS = 20  # how long a read computes a walk-forward history that is not stored yet
WRITE_UPDATE_TIMEOUT_SECONDS = 15  # how long a write waits for its models; the rest update after it returns
UPLOAD_TIMEOUT_SECONDS = 300
IDLE_TIMEOUT_SECONDS = 30  # the longest pause while a request is being received
