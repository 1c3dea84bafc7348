"""What the polish needs to know of the parameters, and what the user needs to know afterwards."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from basisfit.basis.parametric import Parametric
from basisfit.basis.protocol import Basis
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


def parameter_doubts(inference: Inference) -> list[str]:
    searched, doubts = inference.searched, []
    bases = fitted_bases(inference)
    if unknown := inference.parameters.undetermined:
        reason = (
            "cannot tell {} apart, so their standard errors are"
            if len(unknown) > 1
            else "do not determine {}, so its standard error is"
        )
        doubts.append(
            f"the data {reason.format(listed(unknown))} NaN: other values fit as well. Put a number in place of one, "
            "or use a smaller model."
        )
    own = [] if searched is None else [each for each in searched.parameters if each.written in bases]
    on_bounds = [(bases[each.written], each.name, each.value) for each in own if not each.free]
    on_bounds += [
        (basis, name, value) for basis in bases.values() for name, value in basis.held if name != REST
    ]
    for basis, name, value in on_bounds:
        given = dict(basis.bounds)
        ends = given.get(name) or given.get(name.partition("[")[0]) or ()
        if value not in ends:
            doubts.append(
                f"the search ended on a bound: {name} = {value:.6g} is as far as {basis} can go on these data, so "
                "it has no standard error. The model may not suit them, or may have too many components."
            )
        elif len(set(ends)) > 1:
            doubts.append(
                f"the search ended on a bound: {name} = {value:.6g}, and the fit would be better beyond it. It has "
                "no standard error, and the others take it as known."
            )
    if searched is not None and own and not any(basis.kinked for basis in bases.values()):
        rounding = 1e-24 * searched.solved.tss
        if searched.distance > FAR**2 * searched.variance + rounding:
            steps = np.abs(searched.root @ (searched.gradient @ searched.root))
            name = searched.parameters[
                int(np.argmax(steps / (np.hypot.reduce(searched.root, axis=1) + 1e-300)))
            ].name
            doubts.append(
                f"the search did not converge: the fit goes on improving as {name} moves, perhaps without end. The "
                "values and their errors are not to be trusted. Use a simpler model, or give bounds= or start=."
            )
    return doubts
