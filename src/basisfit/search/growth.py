"""Trying ever larger models, for as long as the data ask."""

from collections.abc import Callable
from typing import TypeVar

Trial = TypeVar("Trial")


def grow(
    first: Trial,
    larger: Callable[[Trial, Trial], Trial | None],
    improves: Callable[[Trial, Trial], bool] = lambda latest, best: True,
) -> Trial:
    """The best trial. `larger` gives the next one, or None to stop; both are told the latest and the best so far."""
    best = latest = first
    while (trial := larger(latest, best)) is not None:
        latest = trial
        best = latest if improves(latest, best) else best
    return best
