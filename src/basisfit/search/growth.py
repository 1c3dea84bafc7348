"""Trying ever larger models, for as long as the data ask."""

from collections.abc import Callable
from typing import TypeVar

Candidate = TypeVar("Candidate")


def grow(
    first: Candidate,
    larger: Callable[[Candidate, Candidate], Candidate | None],
    improves: Callable[[Candidate, Candidate], bool] = lambda latest, best: True,
) -> Candidate:
    """The best trial. `larger` gives the next one, or None to stop; both are told the latest and the best so far."""
    best = latest = first
    while (trial := larger(latest, best)) is not None:
        latest = trial
        best = latest if improves(latest, best) else best
    return best
