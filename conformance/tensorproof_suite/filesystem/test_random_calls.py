"""Calls of every area together, in an order that nobody chose."""

from tensorproof import Clause
from tensorproof.search import expect_agreement_with_model

FSS_48 = Clause(
    "FSS-48",
    """In any sequence of everyday calls that write, read, list, copy, move and remove files, each answer is
    what a plain model of a filesystem gives, and so is the whole tree after each call.""",
)


@FSS_48
def test_random_calls_agree_with_a_model(proof_scratch):
    expect_agreement_with_model(proof_scratch, seed=2, sequences=3)
