"""The models that are tried, from the simplest."""

from collections.abc import Sequence
from typing import NamedTuple

from basisfit.fitting.suggest.columns import Input

MOST_SMOOTHS, MOST_JOINT_INPUTS, MOST_KERNEL_INPUTS = 30, 12, 80
#: With fewer rows, a low-rank term or a kernel beside splines takes long to find little.
LEAST_FLEXIBLE_ROWS = 200
#: In more inputs, the degree of one polynomial takes longer to choose than a kernel does to beat it.
MOST_GROWN_INPUTS = 3
#: A factor with more levels does not get a curve for each, and beside counts or outcomes is a random one.
FEW_LEVELS = 12
LONGEST_NAME = 56


class Candidate(NamedTuple):
    #: The right side of the model, in full and for the ranking, where `.` stands for the inputs.
    side: str
    name: str
    #: The pairs of inputs that act together are to be added, as the rows that it is fitted to show them.
    paired: bool = False
    #: The sides of earlier candidates of which it is the sum. It is worth a try only if they do about as well.
    parts: tuple[str, ...] = ()


def is_wide(inputs: Sequence[Input], rows: int) -> bool:
    return len(inputs) >= max(5, rows / 3)


def candidates(inputs: Sequence[Input], rows: int, raced: bool, discrete: bool) -> list[Candidate]:
    """Only a race can afford them all. A `discrete` response is of counts or outcomes."""
    curved, factors = [x for x in inputs if x.curved], [x.text for x in inputs if x.is_factor]
    plain, texts = [_alone(x, discrete) for x in inputs if not x.curved], [x.text for x in curved]
    numbers, everything = [x.text for x in inputs if not x.is_factor], ", ".join(x.text for x in inputs)

    def beside(*terms: str) -> str:
        return " + ".join([*terms, *plain])

    def named(side: str, short: str | None = None) -> Candidate:
        if short is None or len(side) <= LONGEST_NAME:
            short = side if len(side) <= LONGEST_NAME else side[: LONGEST_NAME - 1] + "…"
        return Candidate(side, short)

    found, splines = [named("1")], named(beside(*(f"spline({x})" for x in texts)), "spline(.)")
    if len(inputs) < rows - 1:
        found.append(named(beside(*texts), "."))
    if is_wide(inputs, rows) and len(numbers) > 1:  # This is ridge regression.
        ridge = 'kind="polynomial", degree=1'
        found.append(
            named(" + ".join([f"kernel({', '.join(numbers)}, {ridge})", *factors]), f"kernel(., {ridge})")
        )
    if len(inputs) == 1 and not factors and inputs[0].distinct > 2:
        found.append(named(f"poly({inputs[0].text})"))
    if additive := 0 < len(curved) <= MOST_SMOOTHS and rows >= 3 * len(inputs):
        found += [named(beside(*(f"poly({x})" for x in texts)), "a poly of each"), splines]
    if len(curved) == 1:
        few = all(x.distinct <= FEW_LEVELS for x in inputs if x.is_factor)
        found += [named(beside(*terms)) for terms in _of_one_curve(curved[0], factors if few else [])]
    elif 1 < len(curved) <= MOST_JOINT_INPUTS and rows >= 5 * len(inputs):
        degree = ", 2" if raced and len(curved) > MOST_GROWN_INPUTS else ""
        found.append(named(beside(f"poly({', '.join(texts)}{degree})"), f"poly(.{degree})"))
        found += [named(beside(f"kernel({', '.join(texts)})"), "kernel(.)")] * (not raced)
    if not raced:
        return list(dict.fromkeys(found))

    base = splines if additive else named(beside(*texts), ".")
    if rows >= 3 * len(inputs):
        found.append(Candidate(base.side, f"{base.name} + pairs", paired=True))
    if rows >= LEAST_FLEXIBLE_ROWS or is_wide(inputs, rows):
        found.append(named(f"lowrank({everything})", "lowrank(.)"))
    if rows >= 3 * len(inputs) and len(inputs) <= MOST_KERNEL_INPUTS:
        found.append(kernel := named(f"kernel({everything})", "kernel(.)"))
        if additive and rows >= LEAST_FLEXIBLE_ROWS:
            both = named(f"{kernel.side} + {splines.side}", "kernel(.) + spline(.)")
            found.append(both._replace(parts=(kernel.side, splines.side)))
    return list(dict.fromkeys(found))


def _alone(x: Input, discrete: bool) -> str:
    """Among many levels some will have no events, and as fixed ones their coefficients would be infinite."""
    if not (discrete and x.is_factor and x.distinct > FEW_LEVELS):
        return x.text
    return x.text.replace("factor(", "random(", 1) if x.text.startswith("factor(") else f"random({x.text})"


def _of_one_curve(x: Input, factors: list[str]) -> list[list[str]]:
    found = [[f"log({x.text})"], [f"poly(log({x.text}))"]] * x.positive
    if x.distinct >= 15:
        cycle = f'fourier({x.text}, period="auto")'
        found += [[cycle], [f"spline({x.text})", cycle]]
    if len(factors) == 1:
        found += [[f"{factors[0]} * poly({x.text})"], [f"spline({x.text}, by={factors[0]})"]]
    return found
