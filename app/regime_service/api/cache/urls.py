"""The cache of GET responses by URL. Routes write to it, and `ResponseCacheMiddleware` reads from it."""

import math
from typing import NamedTuple

from starlette.routing import BaseRoute

from regime_service.api.cache.model_state import ModelStateCache
from regime_service.api.cache.response import CachedResponse
from regime_service.api.cache.results import ResultCache

_MAX_RESPONSE_BYTES = 2**20  # Sending a larger response takes far longer than routing its request.

type StateToken = tuple[int, frozenset[str], int]


class UrlCacheEntry(NamedTuple):
    """A response and the route that produced it. `token` is None for a model's current answer."""

    response: CachedResponse
    route: BaseRoute
    token: StateToken | None

    @property
    def nbytes(self) -> int:
        return self.response.nbytes


class UrlCache:
    """Responses by path and query string, stored within the byte budget of `results`.

    A response depends only on its URL, the database and the clock, and answers become stale just after a whole second.
    So an entry is valid until the next write or the end of the second. A current answer is valid until it changes.
    """

    def __init__(self, state: ModelStateCache, results: ResultCache) -> None:
        self._state, self._results = state, results

    def get_state_token(self) -> StateToken:
        """Return a value that changes whenever any response could."""
        return self._state.serial, self._state.pending_updates, math.ceil(self._state.database.clock().timestamp())

    def find_entry(self, path: str, query_string: bytes) -> UrlCacheEntry | None:
        """Return the entry for a URL, if it is still valid."""
        entry: UrlCacheEntry | None = self._results.peek((path, query_string))
        if entry is None:
            return None
        if entry.token is None:
            return entry if self._state.is_current_answer(entry.response) else None
        return entry if entry.token == self.get_state_token() else None

    def store_response(
        self, path: str, query_string: bytes, response: CachedResponse, route: BaseRoute, token: StateToken
    ) -> None:
        """Cache `response`. `token` is the state token from before it was computed."""
        if response.nbytes <= _MAX_RESPONSE_BYTES:
            entry = UrlCacheEntry(response, route, None if response.answer_of else token)
            self._results.put((path, query_string), entry)
