"""The curves take turns with the loop, which fits the amplitudes and all else with the curves held."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from basisfit.basis.lowrank import Curved, FoundCurves, LowRank, lowranks_among
from basisfit.core.arrays import Vector
from basisfit.data.batch import Batch
from basisfit.data.sample import thinned
from basisfit.errors import BasisfitError, held_warnings
from basisfit.loop.curves import FreeCurves
from basisfit.loop.inference import Inference
from basisfit.loop.job import Job
from basisfit.loop.solved import Solved
from basisfit.model.terms import term_text
from basisfit.search.competing import codes_of, competes
from basisfit.search.growth import grown_as
from basisfit.search.lowrank.rank import grown, settled
from basisfit.search.lowrank.rows import inputs_of, problem_of
from basisfit.solve.lowrank.alternation import Products, no_products
from basisfit.solve.lowrank.problem import Problem

#: The curves are fitted to at most this many values of the inputs, and products are added on at most so many rows.
MOST_ENTRIES, GROWTH_ROWS = 6_000_000, 50_000
MOST_ROUNDS = 12
#: The turns end when one moves the curve by this share of the noise.
SETTLED = 0.02
#: The curves may start from one row of each level, if there are so many. A penalty of the second number times
#: the rows' weight holds those levels at 0 meanwhile.
LEAST_LEVELS, SILENCING = 20, 1e6
#: The summary lists this many of the inputs whose curves have fewer degrees of freedom than this.
MOST_LISTED, FLAT_EDF = 8, 0.2


def with_curves(job: Job, search: Callable[[Job], Inference]) -> Inference:
    """`search` chooses whatever else is open. A term that has curves already keeps its rank."""
    _check(job)
    written = {i: basis for i, term in enumerate(job.formula.terms) for basis in lowranks_among(term)}
    alone = not job.formula.intercept and len(written) == len(job.formula.terms)
    terms = [_Term(i, _first(job, basis, alone and i == 0), alone and i == 0) for i, basis in written.items()]
    rows = _rows(job, terms)
    if growing := [term for term in terms if written[term.index].parameters()]:
        _start_between_levels(job, search, terms, rows, growing)
        _take_turns(job, search, terms, thinned(rows, GROWTH_ROWS), growing)
    if not growing or rows.size > GROWTH_ROWS:
        _take_turns(job, search, terms, rows, [])
    for term in growing:
        term.basis = replace(term.basis, rank=term.basis.rank or term.state.rank)
    return _held(terms, search, job, rows)


def _held(
    terms: "list[_Term]", search: Callable[[Job], Inference], job: Job, rows: Batch | None = None
) -> Inference:
    """The fit with these curves, whose errors it allows for. `rows` are the job's that they stand on."""
    rows = _rows(job, terms) if rows is None else rows
    inference, multiple = search(_holding(job, terms)), job.survey.n / rows.size
    solved, design = inference.solved, inference.solved.learned.design
    solved = solved.noting([note for term in terms for note in _notes(term, rows.size, multiple)])
    solved = replace(
        solved, size_doubt=solved.size_doubt + sum(term.state.doubt + term.doubt for term in terms)
    )
    curves = [FreeCurves(t.index, t.found, design, inference.theta, rows, multiple, t.pvalue) for t in terms]
    resume = partial(_held, terms, inference.resume or search)
    return replace(inference, written=job.formula, solved=solved, curves=tuple(curves), resume=resume)


def _check(job: Job) -> None:
    for term in job.formula.terms:
        if len(term) > 1 and lowranks_among(term):
            raise BasisfitError(
                f"{term_text(term)} multiplies a lowrank term, which is a sum of products already. Put the other "
                "columns among its inputs."
            )
    if job.points is not None or job.covariance is not None:
        what = "through=" if job.points is not None else "a covariance matrix for sigma"
        raise BasisfitError(
            f"lowrank cannot take {what}. Leave that out, or use a kernel or a product of splines."
        )


def _rows(job: Job, terms: "list[_Term]") -> Batch:
    survey, most = job.survey, MOST_ENTRIES // max(len(term.found.margins) for term in terms)
    if survey.sample.size == survey.n:
        return survey.sample
    return job.rows.collect() if survey.n <= most else survey.draw(most)


def _first(job: Job, basis: LowRank, constant: bool) -> Curved:
    """With no products, or with the `constant` 1 where the model would have no column."""
    if isinstance(basis, Curved):
        return basis
    margins = basis.margins(job.survey)
    curves = np.zeros((int(constant), len(margins), max(modes.shape[1] for _, modes in margins)))
    curves[:, :, 0] = 1.0
    weight = job.survey.total_weight / job.survey.n * max(map(abs, job.response_range)) ** 2
    found = FoundCurves(
        margins, curves, np.full_like(curves[:, :, 1:], weight or 1.0), np.zeros(curves.shape[:2])
    )
    return Curved(basis.inputs, basis.factors, basis.rank, basis.k, found)


@dataclass(eq=False)
class _Term:
    """One low-rank term on its way."""

    index: int
    basis: Curved
    #: The model has no other kind of term, and no intercept, so this one must keep a product.
    needed: bool
    state: Products = field(init=False)
    pvalue: float = 1.0
    #: What the choice of its rank adds, as `Products.doubt`.
    doubt: float = 0.0

    @property
    def found(self) -> FoundCurves:
        assert self.basis.found is not None
        return self.basis.found

    def improve(self, solved: Solved, problem: Problem, growing: bool, known: dict[Any, Any]) -> None:
        """What is `known` spares a search under a noise model from growing the same products again."""
        state = none = no_products(problem)
        if len(curves := self.found.curves):
            amplitudes = solved.solution.theta[solved.learned.design.span_of(self.index)]
            amplitudes = np.where(amplitudes == 0, math.sqrt(none.noise), amplitudes)
            noise = problem.variance(float(problem.squares(problem.total(curves, amplitudes)).sum()), 0)
            edf = np.ones(curves.shape[:2])
            state = settled(problem, Products(curves, amplitudes, noise / self.found.penalties, noise, edf))
        if growing and state.rank:
            state, self.doubt = grown(problem, state, self.basis.rank)
        elif growing:
            if (key := (str(self.basis), problem.digest())) not in known:
                known[key] = grown(problem, state, self.basis.rank)
            state, self.doubt = known[key]
        # Where a product has become constant, something else in the model is the constant.
        state = state.only(state.varying | (np.arange(state.rank) < self.needed))
        self.state = state = state.only(np.argsort(-np.abs(state.amplitudes) * state.spreads))
        found = replace(
            self.found, curves=state.signed, penalties=state.noise / state.variances, edf=state.edf
        )
        self.basis = replace(self.basis, found=found)
        # The inverse of a Bayes factor is a p-value, by Markov's inequality.
        self.pvalue = math.exp(min(0.0, (state.score - none.score) / 2))


def _holding(job: Job, terms: list[_Term]) -> Job:
    held = {term.index: (term.basis,) for term in terms}
    formula = replace(job.formula, terms=tuple(held.get(*each) for each in enumerate(job.formula.terms)))
    return replace(job, formula=formula)


def _start_between_levels(
    job: Job, search: Callable[[Job], Inference], terms: list[_Term], rows: Batch, growing: list[_Term]
) -> None:
    """A random term that was fitted first would leave no sign of the curves. One row of each level needs none."""
    curves = [term.basis for term in growing]
    rivals = [b for b in job.formula.bases() if b.weight() is None and competes(b, curves, rows)]
    firsts = (np.unique(codes_of(b, rows), return_index=True)[1] for b in rivals)
    if enough := [each for each in firsts if len(each) >= LEAST_LEVELS]:
        weight = SILENCING * job.survey.total_weight
        silent = job.formula.mapped(lambda b: b.weighted(weight) if b in rivals else b)
        _take_turns(replace(job, formula=silent), search, terms, rows[min(enough, key=len)], growing)


def _take_turns(
    job: Job, search: Callable[[Job], Inference], terms: list[_Term], rows: Batch, growing: list[_Term]
) -> None:
    """Until they settle. Beside plain columns alone, which follow the curves exactly, one turn does all."""
    inputs = {term: inputs_of(term.found, rows) for term in terms}
    beside = [b for b in job.formula.bases() if not lowranks_among([b])]
    others = job.options.ridge is None or any(
        b.random or not (b.straight or b.reads == "label") for b in beside
    )
    before: Vector | None = None
    for turn in range(MOST_ROUNDS if job.loss.robust or len(terms) > 1 or others else 1):
        ranks = [len(term.found.curves) for term in terms]
        for term in terms:
            with held_warnings():
                solved = search(_holding(job, terms)).solved
            problem = problem_of(job, solved, term.index, inputs[term], rows)
            term.improve(solved, problem, term in growing, job.survey.optima)
        fitted = solved.fitted(rows)
        moved = math.inf if before is None else np.mean(rows.weighted((fitted - before) ** 2))
        if moved < SETTLED**2 * terms[-1].state.noise:
            break
        before = fitted
        if turn and ranks == [term.state.rank for term in terms]:  # The same starts would fail again.
            growing = []
        if not growing:  # Nor need the splines beside them grow afresh at each turn. The last fit does that.
            job = replace(job, formula=grown_as(job.formula, solved.formula))


def _notes(term: _Term, rows: int, multiple: float) -> list[str]:
    basis, state, label = term.basis, term.state, term.basis.label
    if not state.rank:
        return [f"{label} found no pattern, so it has no products."]
    names, notes = [x.text for x in (*basis.inputs, *basis.factors)], []
    if state.rank < (basis.rank or 0):
        notes.append(f"{label} has {state.rank} of its {basis.rank} products: the rows give no sign of more.")
    if idle := [name for name, edf in zip(names, state.edf.max(axis=0), strict=True) if edf < FLAT_EDF]:
        more = f" and {len(idle) - MOST_LISTED:,} more" if len(idle) > MOST_LISTED else ""
        notes.append(
            f"In {label}, the curves are as good as flat along {', '.join(idle[:MOST_LISTED])}{more}."
        )
    if multiple > 1:
        notes.append(
            f"The curves of {label} were fitted to {rows:,} of the rows, and its coefficients to all."
        )
    return notes
