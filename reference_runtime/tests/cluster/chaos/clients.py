"""A client that counts on every worker, and follows the cluster as it changes."""

import itertools
import random
import threading
import time
from contextlib import suppress

import numpy as np
from history import SHARED, Event

import reference_runtime as rr

CLIENTS = 4
SLOTS_EACH = 16
SLOTS = CLIENTS * SLOTS_EACH
NAME = "counter"

# Anything else is a fault of the runtime. The last three are for a worker that has just been replaced.
EXPECTED = (
    rr.UnavailableError,
    rr.DeadlineExceededError,
    rr.FailedPreconditionError,
    rr.NotFoundError,
    rr.InvalidArgumentError,
)


class Client(threading.Thread):
    """The four are shared or isolated, crossed with synchronous or not."""

    def __init__(self, number, cluster, settings, progress):
        super().__init__(name=f"client-{number}")
        self.number, self.cluster, self.progress = number, cluster, progress
        self.isolated, self.asynchronous = number >= 2, number % 2 == 1
        self.chance = random.Random(f"{settings.seed}/{number}")
        self.ctx = rr.Context(
            gpus=0,
            isolate_session_state=self.isolated,
            asynchronous=self.asynchronous,
            timeout=settings.timeout,
        )
        self.ctx.set_cluster(cluster, timeout=60)
        self.team = self.ctx.parallel_device([cluster.device(number) for number in cluster.numbers()])
        self.timeout, self.slots = settings.timeout, itertools.cycle(range(number, SLOTS, CLIENTS))
        self.events, self.counters, self.stale = [], {}, []
        self.steps = self.deadlines = 0
        self.stopping, self.crash = False, None

    def run(self):
        try:
            while not self.stopping:
                (action,) = self.chance.choices([self.add, self.read, self.copy, self.reduce], [10, 7, 2, 1])
                self.step(self.chance.choice(self.cluster.numbers()), action)
                with self.progress:
                    self.steps += 1
                    self.progress.notify_all()
        except BaseException as error:
            self.crash = error
            raise

    def step(self, worker, action):
        """Whether it worked. If not, the client does what a user would: clear the error, and update."""
        try:
            action(*self.counter_on(worker))
            return True
        except EXPECTED:
            self.recover()
            return False

    def recover(self):
        with suppress(*EXPECTED):
            self.record("other", (), self.ctx.sync)
        with suppress(*EXPECTED):
            spec = self.cluster.spec()
            self.record("other", (), lambda: self.ctx.update_cluster(spec))

    def counter_on(self, worker):
        device = self.cluster.device(worker)
        key = self.ctx.incarnation(device), self.number if self.isolated else SHARED
        old_key, variable, made = self.counters.get(worker, (None, None, False))
        if key != old_key:
            old, variable, made = variable, self.ctx.variable_handle(NAME, "int64", [SLOTS], device), False
            self.record("other", key, self.ctx.sync)
            if self.isolated:
                self.record("peek", key, lambda: [variable.is_initialized()])
            self.counters[worker] = key, variable, made
            if old is not None:
                with suppress(*EXPECTED):
                    self.record("stale", old_key, old.numpy)
        if self.isolated and not made:
            self.record("other", key, lambda: (variable.assign(np.zeros(SLOTS, "int64")), self.settle())[1])
            self.counters[worker] = key, variable, True
        return key, variable

    def add(self, key, variable):
        slot = next(self.slots)
        one = (np.arange(SLOTS) == slot).astype("int64")
        self.record("add", key, lambda: (variable.assign_add(one), self.settle())[1], slot=slot)

    def read(self, key, variable):
        self.record("read", key, variable.numpy)

    def copy(self, key, variable):
        """A read by way of another worker: three waits for the copy, and one to fetch it."""
        way = self.cluster.device(self.chance.choice(self.cluster.numbers()))
        self.record("read", key, lambda: variable.read().to(way).numpy(), waits=4)

    def reduce(self, key, variable):
        """Each time with other values, so that none of a failed collective can go unseen in a later one."""
        numbers, size = [self.chance.randrange(1 << 40) for _ in range(3)], self.chance.choice([5, 30_000])
        group = {"group_size": 3, "group_key": 1, "instance_key": 1, "timeout_seconds": self.timeout}

        def call(op, *inputs, **attrs):
            return self.record(
                "other", (), lambda: self.ctx.execute(op, inputs, attrs, self.team.name), waits=2
            )[0]

        parts = call("Fill", self.team.replicate([size]), self.team.pack(numbers))
        total = call("CollectiveReduce", parts, merge_op="Add", final_op="Id", **group)
        wrong = call("Sum", call("Cast", call("NotEqual", total, sum(numbers)), DstT="int64"), 0)
        self.record("reduce", (), lambda: [part.numpy() for part in self.team.unpack(wrong)], waits=3)

    def settle(self):
        if self.asynchronous:
            self.ctx.sync()

    def record(self, action, key, call, **details):
        began, error, value = time.monotonic(), None, None
        try:
            return (value := call())
        except EXPECTED as failure:
            error = failure.code.name
            self.deadlines += isinstance(failure, rr.DeadlineExceededError)
            raise
        finally:
            value = None if value is None or action == "other" else tuple(np.array(value, int).tolist())
            self.events.append(
                Event(self.number, action, key, began, time.monotonic(), error, value, **details)
            )
