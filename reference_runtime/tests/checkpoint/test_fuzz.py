import random

import fuzz
import pytest

NOTABLE = [b"\0", b"\x01", b"\x7f", b"\x80", b"\xff" * 4 + b"\x0f", b"\xff" * 9 + b"\x01", b"\\", b'"']


@pytest.mark.parametrize("seed", range(len(fuzz.SEEDS)))
def test_mutations_give_a_value_or_a_refusal(seed):
    original, dice = fuzz.SEEDS[seed], random.Random(seed)
    whole, refusals = fuzz.check(original), 0
    for _ in range(500):
        case = bytearray(original)
        for _ in range(dice.choice([1, 1, 2, 5])):
            at = dice.randrange(1, len(case))
            case[at : at + dice.choice([0, 1, 1, 1, 4])] = dice.choice([*NOTABLE, *[dice.randbytes(1)] * 8])
        refusals += fuzz.check(bytes(case)) < whole

    assert whole
    assert refusals
