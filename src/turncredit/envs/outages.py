"""Tells a service's outage from an error that the model may have caused."""

import socket


class EnvironmentFailure(Exception):
    """The episode cannot go on or be scored, and the model is not to blame."""


class UserFailure(EnvironmentFailure):
    """A simulated user could not reply."""


class Unavailable(Exception):
    """A service did nothing, through no fault of the model. The call is retried, then the episode is left out."""


def is_outage(error: BaseException) -> bool:
    return is_safe_to_retry(error) or _caused_by(error, (ConnectionError, TimeoutError), (502, 504))


def is_safe_to_retry(error: BaseException) -> bool:
    """After a reset or a gateway's timeout, by contrast, a write may have gone through."""
    return _caused_by(error, (Unavailable, ConnectionRefusedError, socket.gaierror), (429, 503))


def _caused_by(error: BaseException | None, kinds: tuple[type, ...], statuses: tuple[int, ...]) -> bool:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        # Where requests and httpx put the HTTP status, then aiohttp and urllib.
        status = getattr(getattr(error, "response", None), "status_code", None) or getattr(error, "status", None)
        if isinstance(error, kinds) or status in statuses:
            return True
        error = error.__cause__ or error.__context__
    return False
