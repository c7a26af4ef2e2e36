"""Seeded runs of random operations, on the cache and on a plain dictionary that says what it should do."""

import random

import pytest

from blockfs import BlockCache

KEYS = "abc"
STEPS = 300


class Model:
    """`blocks` maps (key, index) to (bytes, time of fetch), least recently used first."""

    def __init__(self, files, block_size, max_bytes, max_staleness):
        self.files, self.block_size = files, block_size
        self.max_bytes, self.max_staleness = max_bytes, max_staleness
        self.blocks, self.signatures = {}, {}
        self.now = self.hits = self.fetches = self.evictions = 0

    def size(self):
        return sum(len(data) for data, _ in self.blocks.values())

    def remove(self, key):
        self.blocks = {place: block for place, block in self.blocks.items() if place[0] != key}

    def validate(self, key, signature):
        same = self.signatures.get(key, signature) == signature
        self.signatures[key] = signature
        if not same:
            self.remove(key)
        return same

    def expire(self):
        for (key, _), (_, fetched) in list(self.blocks.items()):
            if self.max_staleness is not None and self.now - fetched > self.max_staleness:
                self.remove(key)

    def read_block(self, key, index, failing):
        """The block's bytes, or None if it had to be fetched and that failed."""
        if (key, index) in self.blocks:
            self.hits += 1
            self.blocks[key, index] = self.blocks.pop((key, index))
            return self.blocks[key, index][0]
        self.fetches += 1
        data = self.files[key][index * self.block_size :][: self.block_size]
        while self.size() + len(data) > self.max_bytes:
            del self.blocks[next(iter(self.blocks))]
            self.evictions += 1
        if failing:
            return None
        self.blocks[key, index] = data, self.now
        return data


@pytest.mark.parametrize("seed", range(20))
def test_reads_of_one_block_match_the_model_in_bytes_and_counts(source, seed):
    """Files change unannounced, so the bytes show exactly which blocks the cache has kept."""
    rng = random.Random(seed)
    block_size = rng.choice([1, 4, 7])
    settings = {
        "block_size": block_size,
        "max_bytes": rng.randint(block_size, 6 * block_size),
        "max_staleness": rng.choice([None, 3, 10]),
    }
    source.files = {key: rng.randbytes(rng.randint(1, 5 * block_size)) for key in KEYS}
    model = Model(source.files, **settings)
    with BlockCache(source, clock=lambda: model.now, **settings) as cache:
        for step in range(STEPS):
            key = rng.choice(KEYS)
            length = len(source.files[key])
            actions = {"read": 30, "fail": 4, "change": 4, "tick": 4, "validate": 3, "remove": 1, "flush": 1}
            (action,) = rng.choices(list(actions), list(actions.values()))
            if action in ("read", "fail"):
                index, start = divmod(offset := rng.randrange(length), block_size)
                size = rng.randint(1, block_size - start)
                block = model.read_block(key, index, failing=action == "fail")
                if block is None:
                    source.failures = [ConnectionError()]
                    with pytest.raises(ConnectionError):
                        cache.read(key, offset, size, file_size=length)
                else:
                    assert cache.read(key, offset, size, file_size=length) == block[start:][:size], step
            elif action == "change":
                source.files[key] = rng.randbytes(length)
            elif action == "tick":
                model.now += rng.randint(1, 3)
                model.expire()
                cache._prune()  # What its own thread would do, within the next second of real time.
            elif action == "validate":
                signature = rng.randrange(2)
                assert cache.validate(key, signature) == model.validate(key, signature), step
            elif action == "remove":
                cache.remove(key)
                model.remove(key)
            else:
                cache.flush()
                model.blocks.clear()
            stats = cache.stats()
            counts = stats.hits, stats.fetches, stats.evictions, stats.bytes_cached, stats.bytes_in_flight
            assert counts == (model.hits, model.fetches, model.evictions, model.size(), 0), (step, action)


@pytest.mark.parametrize("seed", range(12))
def test_any_read_gives_the_dictionarys_slice_within_the_budget(source, seed):
    """Fetches overlap here, so their order is free. Every change is announced, and every failure allowed."""
    rng = random.Random(seed)
    block_size = rng.choice([0, 1, 5, 16])
    max_bytes = rng.randint(block_size, 6 * block_size)
    source.files = {key: rng.randbytes(rng.randrange(60)) for key in KEYS}
    sized, answered = seed % 2, 0
    with BlockCache(source, block_size=block_size, max_bytes=max_bytes) as cache:
        for step in range(STEPS):
            key, offset, size = rng.choice(KEYS), rng.randrange(70), rng.randrange(40)
            file_size = len(source.files[key]) if sized else None
            action = rng.choices(["read", "prefetch", "change", "fail"], [12, 2, 2, 1])[0]
            if action == "change":
                source.files[key] = rng.randbytes(rng.randrange(60))
                cache.remove(key)
            elif action == "prefetch":
                cache.prefetch(key, offset, size, file_size=file_size)
            elif action == "fail":
                source.failures.append(ConnectionError())
            else:
                try:
                    data = cache.read(key, offset, size, file_size=file_size)
                except ConnectionError:
                    continue
                assert data == source.files[key][offset : offset + size], step
                answered += 1
            stats = cache.stats()
            assert stats.bytes_cached + stats.bytes_in_flight <= max_bytes, step
    assert answered > STEPS / 2
