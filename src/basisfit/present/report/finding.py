"""What one check of the residuals found."""

from dataclasses import dataclass
from typing import Literal

#: A check raises its flag on about this share of fits that have nothing wrong.
FALSE_ALARMS = 0.01


@dataclass(frozen=True)
class Finding:
    topic: str
    verdict: Literal["fine", "look", "unchecked"]
    text: str
