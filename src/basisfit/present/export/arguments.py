"""The arguments of an exported function, and names that are safe in any code."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from basisfit.basis.structure import Indicators
from basisfit.data.columns import level_text
from basisfit.data.dates import Origin
from basisfit.data.rows import label_key
from basisfit.result.estimate import Estimate


@dataclass(frozen=True)
class Argument:
    """One input column of a fit."""

    name: str
    kind: Literal["number", "label", "date"]
    levels: tuple[str, ...] = ()
    origin: Origin | None = None

    @property
    def is_text(self) -> bool:
        """A label whose levels are all numbers is passed as a number."""
        return self.kind == "label" and not all(map(_is_number, self.levels))


def arguments(estimate: Estimate) -> tuple[Argument, ...]:
    """The columns that the curve reads: in the order of the array that was fitted, or else of the model."""
    recipe = estimate.recipe
    levels = {
        space.inputs[0]: structure.levels
        for space in estimate.design.spaces
        if isinstance(structure := space.structure(), Indicators)
    }
    computed = [label for label in recipe.labels if label.operation != "column"]
    found = [
        Argument(name, "date" if name in recipe.origins else "number", origin=recipe.origins.get(name))
        for name in dict.fromkeys(name for x in [*recipe.numbers, *computed] for name in x.columns)
    ]
    for x in recipe.labels:
        if x.operation == "column":
            label = Argument(x.name, "label", levels[label_key(x)])
            if label.is_text or Argument(x.name, "number") not in found:
                found.append(label)
    order = {name: position for position, name in enumerate(estimate.columns)}
    return tuple(sorted(found, key=lambda argument: order.get(argument.name, 0)))


def _is_number(level: str) -> bool:
    try:
        return level_text(float(level)) == level and abs(float(level)) < 2**53
    except ValueError:
        return False


class Names:
    """Hands out identifiers that are distinct, plain ASCII and not reserved."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = set(reserved)

    def new(self, wanted: str, otherwise: str = "x") -> str:
        plain = unicodedata.normalize("NFKD", wanted).encode("ascii", "ignore").decode()
        stem = "_".join(re.findall("[A-Za-z0-9]+", plain))[:28].rstrip("_") or otherwise
        if stem[0].isdigit():
            stem = f"x{stem}"
        if re.match("(M|FP|HUGE|MATH)_", stem):  # The macros of math.h.
            stem = stem.lower()
        name, number = stem, 1
        while name in self._taken:
            name = f"{stem}_{(number := number + 1)}"
        self._taken.add(name)
        return name
