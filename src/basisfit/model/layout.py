"""Who holds the constant: which factors keep every level, and which bases may be shifted.

A set of bases, each without its constant, is an *atom*. A basis that keeps its constant makes its term
span the atoms both with and without it. The model spans the union of its terms' atoms.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

from basisfit.basis.protocol import Basis
from basisfit.core.record import record
from basisfit.errors import BasisfitError
from basisfit.model.design import INTERCEPT
from basisfit.model.terms import Formula, Term, term_text

Atom = frozenset[int]
MOST_WHOLE_FACTORS = 13


@dataclass(frozen=True)
class PiecePlan:
    """A piece before its bases are learned."""

    term: int
    margins: tuple[int, ...]
    #: Which margins keep their constant.
    whole: tuple[bool, ...]

    def atoms(self) -> Iterator[Atom]:
        optional = [margin for margin, whole in zip(self.margins, self.whole, strict=True) if whole]
        for count in range(len(optional) + 1):
            for absent in combinations(optional, count):
                yield frozenset(self.margins).difference(absent)


@record
class TermLayout:
    """`bases` are distinct and bare. `owners` gives the first plan that spans each atom."""

    bases: tuple[Basis, ...]
    plans: tuple[PiecePlan, ...]
    owners: dict[Atom, int]
    #: For each basis: the model spans each of its atoms without it too, so it can hold constants.
    shiftable: tuple[bool, ...]


def lay_out(formula: Formula) -> TermLayout:
    numbering: dict[Basis, int] = {}
    products = _products(formula, numbering)
    bases = tuple(numbering)
    written = {frozenset(margins) for _, margins in products}
    absorbing = [
        i for i, (_, margins) in enumerate(products) if len(margins) == 1 and bases[margins[0]].absorbs
    ]
    heir = absorbing[0] if absorbing and not formula.intercept else None
    if heir is not None:
        written.add(frozenset())

    plans: list[PiecePlan] = []
    owners: dict[Atom, int] = {}
    anchored: set[int] = set()
    for index, (term, margins) in enumerate(products):
        rests = [frozenset(margins) - {margin} for margin in margins]
        whole = [
            index == heir or (bases[margin].reads == "label" and rest not in written and rest not in owners)
            for margin, rest in zip(margins, rests, strict=True)
        ]
        if any(bases[margin].random for margin in margins):
            _check_random(formula.terms[term])
            # Each cell has a coefficient, and a slope is about 0: any other origin would be another model.
            whole = [bases[margin].reads == "label" and not bases[margin].random for margin in margins]
            anchored.update(margins)
        if sum(whole) > MOST_WHOLE_FACTORS:
            raise BasisfitError(
                f"{term_text(formula.terms[term])} multiplies too many factors. Add them instead."
            )
        plans.append(PiecePlan(term, margins, tuple(whole)))
        for atom in plans[-1].atoms():
            owners.setdefault(atom, index)

    anchored |= {margin for atom in owners for margin in atom if atom - {margin} not in owners}
    return TermLayout(bases, tuple(plans), owners, tuple([i not in anchored for i in range(len(bases))]))


def _check_random(term: Term) -> None:
    if curved := [basis for basis in term if not basis.straight and basis.reads != "label"]:
        random, x = next(basis.bare() for basis in term if basis.random), curved[0].inputs[0]
        raise BasisfitError(
            f"in {term_text(term)}, a random term multiplies {curved[0]}, but it takes only columns and factors. "
            f"Give each column a term, as in {random}:{x} + {random}:I({x}^2)."
        )


def _products(formula: Formula, numbering: dict[Basis, int]) -> list[tuple[int, tuple[int, ...]]]:
    """Each piece as (term, margins), numbering the bare bases on the way."""

    def margins(bases: list[Basis]) -> tuple[int, ...]:
        return tuple(dict.fromkeys([numbering.setdefault(basis.bare(), len(numbering)) for basis in bases]))

    companions = [[other for basis in term if (other := basis.companion())] for term in formula.terms]
    mains = [margins([*others, *term]) for others, term in zip(companions, formula.terms, strict=True)]
    present = set(map(frozenset, mains))
    products: list[tuple[int, tuple[int, ...]]] = [(INTERCEPT, ())] if formula.intercept else []
    for index, (term, others, main) in enumerate(zip(formula.terms, companions, mains, strict=True)):
        # A curve for each group is centred, so unless the groups are a term too it brings their levels itself.
        if others and len(term) == 1 and frozenset(levels := margins(others)) not in present:
            present.add(frozenset(levels))
            products.append((index, levels))
        products.append((index, main))
    return products
