"""Ask a slow or busy service again, and wait as long as it says."""

from concurrent.futures import CancelledError
from threading import Event
from typing import Any
from urllib.parse import urlsplit

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from truthgap.base.errors import UserError
from truthgap.datasets.access import DataAccess

TIMEOUT = (10, 60)  # seconds to connect, and between bytes
FIRST_WAIT = 1.0  # seconds; it doubles
LONGEST_WAIT = 900
_CONNECTION_RETRIES = 2  # more would only keep a user with no network waiting


class Unavailable(UserError):
    """Data that may be had at another time, or with a network."""

    code = "unavailable"


class RetrySession(requests.Session):
    """Repeats a request after a time-out, a lost connection or a busy answer. It must be safe to repeat.

    urllib3's `Retry` decides before the body is read, so it sees neither a body that breaks off nor the code in the
    body by which OpenML says that it is busy.
    """

    def __init__(self, access: DataAccess, stopping: Event | None = None) -> None:
        super().__init__()
        self._note, self._retries, self._stopping = access.note, access.retries, stopping or Event()

    def is_busy(self, response: requests.Response) -> bool:
        return response.status_code in (408, 429) or response.status_code >= 500

    def request(self, method: Any, url: Any, *arguments: Any, **options: Any) -> requests.Response:
        options["timeout"] = TIMEOUT
        host, attempt = urlsplit(url).hostname, 0
        while True:
            wait = FIRST_WAIT * 2**attempt
            try:
                response = super().request(method, url, *arguments, **options)
            except (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError) as error:
                connected = isinstance(error, requests.ReadTimeout) or not isinstance(error, requests.ConnectionError)
                if attempt >= (self._retries if connected else min(self._retries, _CONNECTION_RETRIES)):
                    raise
                cause = describe_error(error)
            else:
                if attempt >= self._retries or not self.is_busy(response):
                    return response
                response.close()
                cause, wait = f"the server is busy ({response.status_code})", max(wait, _asked_wait(response))
            if wait > LONGEST_WAIT:
                raise Unavailable(f"{host} is busy, and asks to be left alone for {wait / 60:.0f} minutes. Try then.")
            self._note(f"{host}: {cause}. Asking again in {wait:.0f} s.")
            if self._stopping.wait(wait):
                raise CancelledError
            attempt += 1


def describe_error(error: requests.RequestException) -> str:
    if error.response is not None:
        return f"the server answered {error.response.status_code} {error.response.reason}"
    if isinstance(error, requests.Timeout):
        return "the server did not answer in time"
    return "the connection failed"


def is_lasting(error: requests.RequestException) -> bool:
    """Whether the address is wrong or closed, so that asking again is no remedy."""
    return error.response is not None and error.response.status_code in (400, 401, 403, 404, 410)


def _asked_wait(response: requests.Response) -> float:
    try:
        return Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    except InvalidHeader:
        return 0
