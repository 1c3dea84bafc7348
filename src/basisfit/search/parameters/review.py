"""What the polish needs to know of the parameters, and what the user needs to know afterwards."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from basisfit.basis.parametric import Parametric
from basisfit.basis.parametric.template import without_level
from basisfit.basis.protocol import Basis
from basisfit.core.arrays import EPSILON
from basisfit.core.tails import tail
from basisfit.data.algebra import REST
from basisfit.data.table import listed
from basisfit.loop.inference import Inference
from basisfit.loop.job import Job
from basisfit.loop.reported import own_columns
from basisfit.search.found import Found
from basisfit.search.parameters.setup import outline_in
from basisfit.search.polish import Unknown

#: A search has failed if the optimum still lies this many standard errors away.
FAR = 0.1
#: A lone component is in doubt if noise would give one as strong more often than this.
MOST_FALSE_ALARM = 0.05


def unknown_parameters(job: Job, found: Found) -> list[Unknown]:
    unknowns = []
    for written, basis in found.fitted.items():
        outline = basis.outline(job.survey, True)
        names = [slot.name for slot in outline.template.parameters]
        ends = basis.limits(outline, names).T.tolist()
        for i, (name, value, (low, high)) in enumerate(zip(names, basis.values or (), ends, strict=True)):
            false_alarm = partial(_false_alarm, basis.looks(job.survey.n) if i == 0 else 1.0)
            unknowns.append(
                Unknown(written, name, value, low, high, partial(_between, low, high), false_alarm)
            )
    return unknowns


def _between(low: float, high: float, value: float) -> bool:
    return low < value < high


def _false_alarm(looks: float, pvalue: float) -> float:
    """Šidák's correction."""
    return pvalue if looks == 1 else -math.expm1(looks * math.log1p(-min(pvalue, 1 - 1e-16)))


def fitted_bases(inference: Inference) -> dict[Basis, Parametric]:
    """By the bases as they were written."""
    terms = zip(inference.written.terms, inference.solved.learned.formula.terms, strict=True)
    return {
        w: basis for pair in terms for w, basis in zip(*pair, strict=True) if isinstance(basis, Parametric)
    }


def within_bounds(inference: Inference, found: Found) -> Found | None:
    """With the coefficients held that the real fit has taken past their bounds, if there are any."""
    learned, fitted, moved = inference.solved.learned, {}, False
    for written, basis in fitted_bases(inference).items():
        fitted[written] = basis
        if basis.bounds and (columns := own_columns(learned, basis)) is not None:
            outline, coef = outline_in(learned, basis), inference.coef[columns]
            names = [slot.name for slot in outline.template.coefficients]
            inside = coef.clip(*basis.limits(outline, names))
            if past := {names[j]: float(inside[j]) for j in np.flatnonzero(inside != coef)}:
                fitted[written], moved = replace(basis, held=tuple((dict(basis.held) | past).items())), True
    return found._replace(fitted=fitted) if moved else None


def parameter_doubts(job: Job, inference: Inference) -> list[str]:
    bases = fitted_bases(inference)
    written = any(basis.arbitrary for basis in bases.values())
    failures = [*_undetermined(inference, written), *_unconverged(inference, bases)]
    spans = {
        x: job.survey.ranges[x.text] for basis in bases.values() if basis.arbitrary for x in basis.inputs
    }
    for x, (low, high) in spans.items():
        if failures and min(abs(low), abs(high)) > 100 * (high - low) > 0:
            failures[0] += (
                f" If the curve is one of the distance from the first row, write ({x} - {low:.15g}) for {x}."
            )
    return [
        *(message for basis in bases.values() for message in basis.slips),
        *failures,
        *_on_bounds(inference, bases),
        *(_out_of_range(job, inference, bases) if not failures else []),
        *(_unneeded(inference, bases) if not failures or len(inference.written.terms) == 1 else []),
    ]


def _out_of_range(job: Job, inference: Inference, bases: Mapping[Basis, Parametric]) -> Iterator[str]:
    far = [b for b in bases.values() if any(b.origin(*job.survey.ranges[x.text]) for x in b.inputs)]
    free = {name for basis in far for name in basis.names_used() - dict(basis.held).keys()}
    values = {name: value for name, (value, _) in inference.parameters.items()}
    huge = [name for name, value in values.items() if not math.isfinite(value)]
    tiny = [name for name, value in values.items() if value == 0 and without_level(name) in free]
    for names, size in ((huge, "large"), (tiny, "small")):
        if names:
            yield (
                f"{listed(names)} is too {size} for a float, since it holds at an input of 0, far from the data. The "
                "curve and the other parameters are not affected. For a usable value, count the input from its "
                "first row."
            )


def _undetermined(inference: Inference, written: bool) -> Iterator[str]:
    if names := inference.parameters.undetermined:
        fault = f"do not determine {names[0]}, so its standard error is"
        if len(names) > 1:
            fault = f"cannot tell {listed(names)} apart, so their standard errors are"
        yield (
            f"the data {fault} NaN: other values fit as well. Put a number in place of one, or use a smaller model."
            + " If one was meant to be a column, give its exact name." * written
        )


def _unconverged(inference: Inference, bases: Mapping[Basis, Parametric]) -> Iterator[str]:
    searched = inference.searched
    if searched is None or any(basis.kinked for basis in bases.values()):
        return
    rounding = (30 * EPSILON) ** 2 * (searched.solved.tss + inference.n * searched.solved.centre**2)
    if searched.distance > FAR**2 * searched.variance + rounding:
        steps = np.abs(searched.root @ (searched.gradient @ searched.root))
        name = searched.parameters[
            int(np.argmax(steps / (np.hypot.reduce(searched.root, axis=1) + 1e-300)))
        ].name
        yield (
            f"the search did not converge: the fit goes on improving as {name} moves, perhaps without end. The "
            "values and their errors are not to be trusted. Use a simpler model, or give bounds= or start=."
        )


def _on_bounds(inference: Inference, bases: Mapping[Basis, Parametric]) -> Iterator[str]:
    searched = () if inference.searched is None else inference.searched.parameters
    found = [(bases[p.written], p.name, p.value) for p in searched if p.written in bases and not p.free]
    found += [(basis, name, value) for basis in bases.values() for name, value in basis.held if name != REST]
    for basis, name, value in found:
        given = dict(basis.bounds)
        ends = set(given.get(name) or given.get(without_level(name)) or ())
        if value not in ends:
            yield (
                f"the search ended on a bound: {name} = {value:.6g} is as far as {basis} can go on these data, so "
                "it has no standard error. The model may not suit them, or may have too many components."
            )
        elif len(ends) > 1:
            yield (
                f"the search ended on a bound: {name} = {value:.6g}, and the fit would be better beyond it. It has "
                "no standard error, and the others take it as known."
            )


def _unneeded(inference: Inference, bases: Mapping[Basis, Parametric]) -> Iterator[str]:
    """A chosen count is at least 1, even where the data ask for none. And noise always holds some peak."""
    for written, basis in bases.items():
        columns = own_columns(inference.solved.learned, basis)
        if (
            not (written.sizing() or basis.narrow)
            or columns is None
            or basis.by
            or len(basis.lessened()) != 1
        ):
            continue
        posterior, last = inference.posterior, columns[-1]
        variance = posterior.variance * np.sum(inference.inverse.root[last] ** 2)
        pvalue = tail(inference.theta[last] ** 2 / variance, 1, posterior.dof) if variance > 0 else 0.0
        if (
            inference.parameters.undetermined
        ):  # Its variance then means nothing, but the fall in the loss does.
            gained = max(inference.solved.tss - inference.solved.solution.rss, 0)
            pvalue = tail(gained / posterior.variance, 1, posterior.dof) if posterior.variance > 0 else 0.0
        if (pvalue := _false_alarm(basis.looks(inference.n), pvalue)) > MOST_FALSE_ALARM:
            yield f"the data do not call for {written}: what it found could be noise (p = {pvalue:.2g}). Leave it out."
