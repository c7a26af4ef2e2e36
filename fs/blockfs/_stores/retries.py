"""Which failures are worth another try, and when."""

from __future__ import annotations

import asyncio
import errno
import logging
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

import aiohttp

from blockfs._base import deadline
from blockfs._base.errors import BadReply

T = TypeVar("T")
logger = logging.getLogger("blockfs")

FIRST_DELAY = 0.1
_LONGEST_DELAY = 8.0
_BAD_REPLY_RETRIES = 2  # A server that keeps sending the wrong bytes will not be cured by waiting.
_jitter = random.SystemRandom()  # Forked workers must not retry in step, nor draw on the user's seed.


class Transient(OSError):
    """A failure that another try may not meet."""

    retry_after = 0.0


@dataclass
class Tries:
    """What the tries of one request, and its caller, need to know of the earlier tries."""

    repeatable: bool = True  # Whether it may be sent again when it may have been carried out already.
    unanswered: int = 0  # Tries that may have been carried out, though nothing said so.
    refused: int = 0  # Tries whose credentials were refused.


async def with_retries(attempt: Callable[[], Awaitable[T]], what: str, retries: int) -> T:
    """Tries again while the current deadline leaves time for it. Success renews that."""
    limit = deadline.current.get()
    failures = bad_replies = 0
    while True:
        try:
            result = await attempt()
        except (aiohttp.ClientSSLError, aiohttp.InvalidURL, aiohttp.TooManyRedirects) as error:
            raise OSError(errno.EIO, f"{what} failed: {_summary(error)}") from error
        except (Transient, BadReply, aiohttp.ClientError, TimeoutError) as error:
            delay = min(FIRST_DELAY * 2 ** min(failures, 16), _LONGEST_DELAY) * _jitter.uniform(0.5, 1)
            delay = max(delay, getattr(error, "retry_after", 0))
            failures += 1
            bad_replies += isinstance(error, BadReply)
            # Half of the time left stays for the next try, so that the caller gets this error and no timeout.
            if failures > retries or bad_replies > _BAD_REPLY_RETRIES or delay > limit.left() / 2:
                tries = "1 try" if failures == 1 else f"{failures} tries"
                raise OSError(errno.EIO, f"{what} failed after {tries}: {_summary(error)}") from error
            logger.info("Retrying %s in %.2f s after: %s", what, delay, _summary(error))
            await asyncio.sleep(delay)
        else:
            if limit.left():
                limit.renew()
            return result


def _summary(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientResponseError | aiohttp.InvalidURL):
        return type(error).__name__  # Their text has the URL, which may be signed.
    return str(error) or type(error).__name__
