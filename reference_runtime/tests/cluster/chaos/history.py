"""What the clients did and saw, and the model that it must fit.

A counter is a vector with a slot for each client, which only that client adds to. Each life of a worker has
one counter for the shared clients, and one of the same name for each isolated client. An add that failed may
or may not have happened. So in a value that was read, a slot is at least the adds acknowledged before the
read began, and at most those attempted before it ended, both on that very counter.
"""

import bisect
from collections import defaultdict
from typing import NamedTuple

SHARED = "shared"


class Event(NamedTuple):
    client: int
    action: str
    """add, read, stale (a read of an earlier life's variable), peek (is a new counter empty?) or other."""
    counter: tuple
    """The worker's incarnation, and SHARED or the number of an isolated client."""
    began: float
    ended: float
    error: str | None = None
    value: tuple | None = None


def violations(events, longest_call):
    acknowledged, attempted = defaultdict(list), defaultdict(list)
    for event in sorted(events, key=lambda event: event.began):
        if event.action == "add":
            attempted[event.counter, event.client].append(event.began)
            if event.error is None:
                acknowledged[event.counter, event.client].append(event.ended)
    for event in events:
        if event.ended - event.began > longest_call:
            yield f"a call outlasted its deadline: {event}"
        if event.error is not None:
            continue
        if event.action == "stale":
            yield f"a handle outlived its worker: {event}"
        if event.action == "peek" and any(event.value):
            yield f"an isolated client found a counter that it had not made: {event}"
        for slot, count in enumerate(event.value if event.action == "read" else ()):
            if count < bisect.bisect(acknowledged[event.counter, slot], event.began):
                yield f"an acknowledged update of client {slot} is lost: {event}"
            if count > bisect.bisect(attempted[event.counter, slot], event.ended):
                yield f"an update of client {slot} came from elsewhere: {event}"
