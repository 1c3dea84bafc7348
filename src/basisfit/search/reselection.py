"""A formula records every choice but the selected columns, so those must be the ones that fitting it selects."""

from dataclasses import replace

from basisfit.errors import held_warnings
from basisfit.loop.inference import Inference, infer, under_noise
from basisfit.loop.job import Job
from basisfit.loop.linearised import linearise
from basisfit.loop.solved import Solved
from basisfit.noise.model import INDEPENDENT
from basisfit.search.noise.choose import Search, choose_under_noise, with_smooths_of


def reselected(job: Job, found: Inference, search: Search) -> Inference:
    """The noise was judged beside the first choices. Beside those that it led to, it may favour other columns."""
    for may_polish in True, False:
        if found.noise is None or found.solved.formula == job.formula:
            break
        with held_warnings():
            again = choose_under_noise(replace(job, formula=found.solved.formula), search)
            if _selected(again.solved) == _selected(found.solved):
                break
            if not (may_polish and found.searched and found.resume and again.noise):
                return _in_place_of(job, found, again)
            held = job.with_rounds(selected=_selected(again.solved))
            formula = with_smooths_of(job.formula, found.solved.formula, penalties=True)
            polished = found.resume(replace(held, formula=formula, noise=again.noise, asked=INDEPENDENT))
        found = under_noise(job, replace(polished, written=job.formula), again.noise)
    return found


def _selected(solved: Solved) -> tuple[int, ...] | None:
    return solved.subset and solved.subset.selected


def _in_place_of(job: Job, found: Inference, again: Inference) -> Inference:
    """With what must be allowed for the searches that `found` made."""
    first = found.solved
    solved = replace(
        again.solved, size_doubt=first.size_doubt, allowances=first.allowances, notes=first.notes
    )
    inference = infer(job, solved, found.searched and linearise(job, solved, found.searched.parameters))
    return inference if again.noise is None else under_noise(job, inference, again.noise)
