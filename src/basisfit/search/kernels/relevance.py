"""Which of a kernel's inputs count, for the summary."""

from collections.abc import Collection
from itertools import compress

import numpy as np

from basisfit.accumulate.passes import engine_for
from basisfit.basis.kernel import kernels_among
from basisfit.basis.kernel.neighbours import has_say
from basisfit.basis.kernel.waves import kernel_label
from basisfit.core.arrays import spans
from basisfit.data.batch import Batch
from basisfit.data.sample import thinned
from basisfit.data.survey import Survey
from basisfit.loop.solved import Solved

ROWS, MOST_LISTED = 128, 12
#: This many shuffles go in one call, since each call warps every input.
TOGETHER = 16
#: An input with less than this share is idle.
IDLE = 0.002


def relevance_notes(solved: Solved, survey: Survey, silent: Collection[tuple[str, ...]]) -> list[str]:
    """Each input's share of how much the curve moves when that input alone is shuffled among the rows."""
    few, design, notes = thinned(survey.sample, ROWS), solved.learned.design, []
    order = np.random.default_rng(0).permutation(few.size)
    kernels = {
        solved.learned.margin(kernel): kernel for kernel in kernels_among(solved.learned.formula.bases())
    }
    for margin, kernel in sorted(kernels.items()):
        if (space := design.spaces[margin]).inputs in silent:
            notes.append(f"Tuning found no more in {kernel_label(space.inputs)} than it would in noise.")
        if len(space.inputs) < 2 or space.inputs in silent:
            continue
        used = [i for i, piece in enumerate(design.pieces) if margin in piece.margins]
        own = design.restricted([design.pieces[i] for i in used])
        curve = engine_for(own, few.size * len(space.inputs)).curve(
            np.concatenate([solved.solution.theta[design.spans[i]] for i in used])
        )
        moves, counting = np.zeros(len(space.inputs)), has_say(kernel, survey)
        shuffled = [{key: few.values[key][order]} for key in compress(space.inputs, counting)]
        batches = [Batch({**few.values, **changed}, few.size) for changed in [{}, *shuffled]]
        joined = (Batch.join(batches[part]) for part in spans(len(batches), TOGETHER))
        values = np.concatenate([curve(batch) for batch in joined]).reshape(len(batches), -1)
        moves[counting] = np.sum((values[1:] - values[0]) ** 2, axis=1)
        if moves.sum() > 0:
            notes.append(_sentence(space.inputs, moves / moves.sum()))
    return notes


def _sentence(inputs: tuple[str, ...], shares: np.ndarray) -> str:
    ranked = np.argsort(-shares, kind="stable")
    counting = [
        f"{inputs[k]} {shares[k]:.{0 if shares[k] >= 0.01 else 1}%}" for k in ranked if shares[k] >= IDLE
    ]
    idle = [name for name, share in zip(inputs, shares, strict=True) if share < IDLE]
    ending = f" Idle: {_listed(idle)}." if idle else ""
    return f"Inputs that count in {kernel_label(inputs)}: {_listed(counting)}.{ending}"


def _listed(names: list[str]) -> str:
    more = len(names) - MOST_LISTED
    return ", ".join(names[:MOST_LISTED]) + (f" and {more} more" if more > 0 else "")
