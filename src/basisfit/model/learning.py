"""Learning a design from a survey. Nothing afterwards depends on which rows it sees."""

import math
from dataclasses import replace
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from basisfit.basis.polynomial import Poly
from basisfit.basis.protocol import Basis, Coding, Setting, Space, Weight
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.double import Double
from basisfit.core.record import record
from basisfit.core.threads import blas_for
from basisfit.data.survey import Survey
from basisfit.errors import BasisfitError
from basisfit.model.design import INTERCEPT, Design, Piece, strands_among
from basisfit.model.layout import TermLayout, lay_out
from basisfit.model.terms import MOST_COEFFICIENTS, Formula, refuse_size
from basisfit.model.textbook import Textbook

#: Times a function's roughness, it stays within the range of a float.
MOST_PENALTY = 1e280
MOST_LEVEL_COEFFICIENTS = 5_000_000

_lay_out = lru_cache(maxsize=64)(lay_out)


class Penalty(NamedTuple):
    """weight · Σ diagonalⱼ θⱼ², which belongs to the basis at `position` in a term."""

    term: int
    position: int
    diagonal: Vector
    #: None is to be chosen.
    weight: float | None


@record
class Learned:
    """A formula with its design, its textbook form and its penalties."""

    formula: Formula
    design: Design
    textbook: Textbook
    penalties: tuple[Penalty, ...]
    #: It was learned with `Setting.careful`.
    careful: bool

    @cached_property
    def known(self) -> dict[int, float]:
        """The textbook coefficients that are not fitted, by position."""
        found: dict[int, float] = {}
        for span, codings in zip(self.design.spans, self.textbook.codings, strict=True):
            if len(codings) == 1 and (known := codings[0].known) is not None:
                found |= {
                    span.start + j: value for j, value in enumerate(known.tolist()) if not math.isnan(value)
                }
        return found

    @cached_property
    def random_penalties(self) -> list[int]:
        """The positions among the `penalties` of those of random terms."""
        return [
            i for i, each in enumerate(self.penalties) if self.formula.terms[each.term][each.position].random
        ]

    def margin(self, basis: Basis) -> int:
        """The position in the design of a basis's space."""
        return self._margins[basis.bare()]

    @cached_property
    def _margins(self) -> dict[Basis, int]:
        return {basis: position for position, basis in enumerate(self.textbook.layout.bases)}

    def plain_columns(self) -> Vector:
        """Which columns belong to terms without a penalty."""
        plain = np.zeros(self.design.size, bool)
        for piece, span in self.design.placed():
            plain[span] = piece.term != INTERCEPT and not self.is_penalised(piece.term)
        plain[list(self.known)] = False
        return plain

    def diagonals(self) -> Matrix:
        """(penalties × size)."""
        return np.array([penalty.diagonal for penalty in self.penalties]).reshape(
            len(self.penalties), self.design.size
        )

    def weighted(self, weights: Vector) -> Formula:
        """The formula, with these weights of its penalties filled in."""
        found: dict[tuple[int, int], list[float]] = {}
        for penalty, weight in zip(self.penalties, weights.tolist(), strict=False):
            found.setdefault(penalty[:2], []).append(weight)

        def filled(term: int, position: int, basis: Basis) -> Basis:
            chosen = found.get((term, position))
            if chosen is None or basis.weight() == 0:  # As a list of zeros it would get another coding.
                return basis
            return basis.weighted(chosen[0] if len(chosen) == 1 else tuple(chosen))

        if not found:
            return self.formula
        terms = [
            tuple(filled(i, *each) for each in enumerate(term)) for i, term in enumerate(self.formula.terms)
        ]
        return replace(self.formula, terms=tuple(terms))

    def is_penalised(self, term: int) -> bool:
        return any(penalty.term == term and penalty.weight != 0 for penalty in self.penalties)


def _sizes(formula: Formula, survey: Survey) -> list[int]:
    """Of each piece, found without building anything."""
    layout = _lay_out(formula)
    counts = [basis.count(survey) for basis in layout.bases]
    return [math.prod([counts[m] + w for m, w in zip(s.margins, s.whole, strict=True)]) for s in layout.plans]


def _strands(formula: Formula, survey: Survey) -> dict[int, int]:
    """The size of each piece that will be among `Design.strands`."""
    layout = _lay_out(formula)
    counts = {
        i: basis.count(survey)
        for i, basis in enumerate(layout.bases)
        if basis.reads == "label" or (isinstance(basis, Poly) and basis.degree == len(basis.inputs) == 1)
    }
    sizes = {
        i: math.prod([counts[m] + w for m, w in zip(plan.margins, plan.whole, strict=True)])
        for i, plan in enumerate(layout.plans)
        if counts.keys() >= set(plan.margins)
    }
    return {index: sizes[index] for index in strands_among(sizes)}


def count_coefficients(formula: Formula, survey: Survey) -> int:
    """The width of Φ."""
    return sum(_sizes(formula, survey))


def count_levels(formula: Formula, survey: Survey) -> int:
    """How many of the coefficients are in strands."""
    return sum(_strands(formula, survey).values())


def count_dense(formula: Formula, survey: Survey) -> int:
    """The coefficients that limit a search for sizes: not those of strands, nor random ones."""
    if not survey.levels:
        return count_coefficients(formula, survey)
    layout, strands = _lay_out(formula), _strands(formula, survey)
    pieces = enumerate(zip(layout.plans, _sizes(formula, survey), strict=True))
    return sum(
        size
        for i, (plan, size) in pieces
        if i not in strands and not any(layout.bases[m].random for m in plan.margins)
    )


def learn(
    formula: Formula,
    survey: Survey,
    careful: bool = False,
    most: float = MOST_COEFFICIENTS,
    as_written: tuple[Basis, Space] | None = None,
    absorbing: bool = False,
) -> Learned:
    """`as_written` is a basis that is learned already, and whose inner columns are to be its textbook ones.

    A system that is `absorbing` eliminates the strands, which then have a limit of their own.
    """
    survey = survey.unmoved or survey
    formula = formula.mapped(lambda basis: basis.settled(survey))
    layout, strands = _lay_out(formula), _strands(formula, survey) if absorbing else {}
    if (levels := sum(strands.values())) > MOST_LEVEL_COEFFICIENTS:
        raise BasisfitError(
            f"the model's factors have {levels:,} coefficients, and the limit is {MOST_LEVEL_COEFFICIENTS:,}. A "
            "product of factors has one for each pair of levels: for nested ones, give the inner factor a level for "
            "each pair that occurs, and add the terms."
        )
    if (count := count_coefficients(formula, survey) - levels) > most:
        refuse_size(count + levels, list(formula.bases()))
    if strands:  # A slope that held a constant would tie each level's textbook coefficients together.
        tied = {margin for index in strands for margin in layout.plans[index].margins}
        layout = replace(
            layout, shiftable=tuple([free and i not in tied for i, free in enumerate(layout.shiftable)])
        )
    with blas_for(count):
        return _learn(formula, layout, survey, careful, dict([as_written] if as_written else []))


def _learn(
    formula: Formula, layout: TermLayout, survey: Survey, careful: bool, given: dict[Basis, Space]
) -> Learned:
    spaces = tuple(
        [
            given.get(basis) or basis.learn(survey, Setting(shiftable, careful))
            for basis, shiftable in zip(layout.bases, layout.shiftable, strict=True)
        ]
    )
    uses = [list(zip(plan.margins, plan.whole, strict=True)) for plan in layout.plans]
    unpenalised = _unpenalised(formula)

    def coded(margin: int, whole: bool) -> Coding:
        basis, space = layout.bases[margin], spaces[margin]
        if basis in given:
            return space.textbook_coding()
        if basis.is_offset:
            return replace(space.coding(), names=(str(basis),), known=np.ones(1))
        return space.unpenalised_coding(whole) if basis in unpenalised else space.coding(whole)

    coding_of = {use: coded(*use) for use in {use for plan in uses for use in plan}}
    codings = tuple([tuple([coding_of[use] for use in plan]) for plan in uses])
    pieces = [
        Piece(plan.term, plan.margins, tuple([coding.free for coding in its_codings]))
        for plan, its_codings in zip(layout.plans, codings, strict=True)
    ]
    design = Design(spaces, tuple(pieces))
    if design.size == 0:
        raise BasisfitError(f"{formula} has no columns on these data. Add a term, or keep the intercept.")

    penalties = []
    for piece, span, its_codings in zip(pieces, design.spans, codings, strict=True):
        if piece.term == INTERCEPT or all(coding.penalty is None for coding in its_codings):
            continue
        axes = {layout.bases[margin]: axis for axis, margin in enumerate(piece.margins)}
        term = formula.terms[piece.term]
        # A product of random factors has one variance, which the first of them holds.
        drawn = [position for position, basis in enumerate(term) if basis.random][:1]
        for position, basis in [(i, term[i]) for i in drawn] or enumerate(term):
            for local, weight in _penalties_of(basis, axes, its_codings):
                diagonal = np.zeros(design.size)
                diagonal[span] = local
                penalties.append(Penalty(piece.term, position, diagonal, weight))
    return Learned(formula, design, Textbook(design, layout, codings), tuple(penalties), careful)


def _unpenalised(formula: Formula) -> set[Basis]:
    """The bare bases that have the weight 0 wherever they are written."""
    written = [basis for term in formula.terms for basis in term]
    zero = {basis.bare() for basis in written if basis.weight() == 0}
    return zero and zero - {basis.bare() for basis in written if basis.weight() != 0}


def _penalties_of(
    basis: Basis, axes: dict[Basis, int], codings: tuple[Coding, ...]
) -> list[tuple[Vector, float | None]]:
    """A margin's penalty, summed over the other margins' functions; with `by`, one for each level."""
    axis = axes[basis.bare()]
    if (own := codings[axis].penalty) is None or not own.any() or not all(each.names for each in codings):
        return []  # A factor of one level leaves its products no columns.
    factors = [own if i == axis else np.ones(len(coding.names)) for i, coding in enumerate(codings)]
    if basis.random:  # Its penalty is on the textbook coefficients.
        scales = [Double.of(each.textbook).high.item() for each in codings if each.textbook is not None]
        factors[axis] = own * math.prod(scales) ** 2
    parts = [factors]
    if (companion := basis.companion()) is not None:
        by = axes[companion.bare()]
        parts = [[*factors[:by], level, *factors[by + 1 :]] for level in np.eye(len(factors[by]))]
    weights = _each(basis.weight(), len(parts), basis)
    return [(reduce(np.kron, part), weight) for part, weight in zip(parts, weights, strict=True)]


def _each(weight: Weight, count: int, basis: Basis) -> list[float | None]:
    if weight is not None and np.max(weight) > MOST_PENALTY:
        raise BasisfitError(
            f"the penalty of {basis} is above {MOST_PENALTY:g}, which is the limit. Lower it."
        )
    if not isinstance(weight, tuple):
        return [weight] * count
    if len(weight) != count:
        raise BasisfitError(
            f"{basis} lists {len(weight)} penalties, but has {count}. A list gives one for each level of by=; "
            "in a product, give each margin its own penalty=."
        )
    return list(weight)
