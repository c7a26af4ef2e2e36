"""What the clients did and saw, and the model that it must fit.

A counter is a vector of slots, to each of which only one client adds. It has several, and takes them in turn,
so that an add which happened twice is not excused by another that failed and never happened. Each life of a
worker has one counter for the shared clients, and one of the same name for each isolated client. An add that
failed may or may not have happened. So in a value that was read, a slot is at least the adds acknowledged
before the read began, and at most those attempted before it ended, both on that very counter.
"""

import bisect
from collections import defaultdict
from typing import NamedTuple

SHARED = "shared"


class Event(NamedTuple):
    client: int
    action: str
    """add, read, stale (a read of an earlier life's variable), peek (is a new counter empty?), reduce (how
    many elements of each member's sum are wrong?) or other."""
    counter: tuple
    """The worker's incarnation, and SHARED or the number of an isolated client."""
    began: float
    ended: float
    error: str | None = None
    value: tuple | None = None
    slot: int = 0
    waits: int = 1
    """How many waits it makes one after another, each with the context's timeout."""


def violations(events, timeout, grace=0):
    acknowledged, attempted = defaultdict(list), defaultdict(list)
    for event in sorted(events, key=lambda event: event.began):
        if event.action == "add":
            attempted[event.counter, event.slot].append(event.began)
            if event.error is None:
                acknowledged[event.counter, event.slot].append(event.ended)
    for event in events:
        if event.ended - event.began > event.waits * timeout + grace:
            yield f"a call outlasted its deadline: {event}"
        if event.error is not None:
            continue
        if event.action == "stale":
            yield f"a handle outlived its worker: {event}"
        if event.action == "peek" and any(event.value):
            yield f"an isolated client found a counter that it had not made: {event}"
        if event.action == "reduce" and any(event.value):
            yield f"a collective gave a wrong sum: {event}"
        for slot, count in enumerate(event.value if event.action == "read" else ()):
            if count < bisect.bisect(acknowledged[event.counter, slot], event.began):
                yield f"an acknowledged update of slot {slot} is lost: {event}"
            if count > bisect.bisect(attempted[event.counter, slot], event.ended):
                yield f"an update of slot {slot} came twice, or from elsewhere: {event}"
