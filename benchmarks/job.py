"""What a benchmark is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

#: One side of a job. It is timed, and returns a function that is not, which gives its curve at some points.
Side = Callable[[Any], Any]


class SelfTimed(NamedTuple):
    """What a side returns if it runs in another process and measures itself."""

    seconds: float
    megabytes: float
    curve: Callable[[], np.ndarray]


def agree_to(tolerance: float) -> Callable[[Any, np.ndarray, np.ndarray], tuple[bool, str]]:
    """The two curves differ by no more than this share of their spread."""

    def check(data: Any, ours: np.ndarray, peer: np.ndarray) -> tuple[bool, str]:
        gap = float(np.abs(ours - peer).max() / np.ptp(peer))
        return gap <= tolerance, f"differ by {gap:.0e}"

    return check


@dataclass(frozen=True)
class Job:
    name: str
    title: str
    peer_name: str
    #: How many times faster than the peer we mean to be.
    target: float
    #: Makes the input, the same each time, with its rows multiplied by a scale.
    data: Callable[[float], Any]
    ours: Side
    peer: Side
    #: From the data, our curve and the peer's: whether they agree, and how well.
    check: Callable[[Any, np.ndarray, np.ndarray], tuple[bool, str]] = agree_to(1e-7)  # noqa: RUF009
