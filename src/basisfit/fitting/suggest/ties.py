"""Which held-out errors cannot be told apart."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from basisfit.fitting.compare import Entry

Tried = TypeVar("Tried", bound=Entry)


class HeldOut(NamedTuple):
    """How many rows the errors are of, and how many each fit had."""

    rows: float
    fitted: float


def behind(entry: Entry, leader: Entry, held: HeldOut) -> float:
    """By how many standard errors of their difference.

    That of two sums of squared errors is 2σ times the distance between the two sets of predictions, which follows
    from the difference itself and from the noise that the larger model has fitted.
    """
    assert entry.fit is not None
    assert leader.fit is not None
    if not leader.loo < entry.loo < 1e100 * leader.loo:
        return 0.0 if entry.loo <= leader.loo else math.inf
    excess = held.rows * ((entry.loo / leader.loo) ** 2 - 1)
    noise = 2 * abs(leader.fit.edf - entry.fit.edf) * held.rows / held.fitted
    return excess / (2 * math.sqrt(excess + noise))


def simplest_first(entries: Sequence[Tried], held: HeldOut) -> list[Tried]:
    """Given best first. The first becomes the simplest that is within one standard error of the best."""
    tied = [entry for entry in entries if behind(entry, entries[0], held) <= 1]
    chosen = min(tied, key=complexity)
    return [chosen, *(entry for entry in entries if entry is not chosen)]


def complexity(entry: Entry) -> tuple[int, bool]:
    """Of two with as many degrees of freedom, one that left nothing open is the simpler."""
    assert entry.fit is not None
    return round(entry.fit.edf), entry.fit.term_names != tuple(term.formula for term in entry.fit.terms)
