"""Kernels that multiply each other are tuned as one kernel of all their inputs.

For the Gaussian kind that is their product, and for the others nearly so. Tuned as a sum, they would see only what
each one's inputs do alone.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from basisfit.basis.kernel import Kernel, kernels_among
from basisfit.basis.kernel.function import STATIONARY
from basisfit.basis.protocol import Basis
from basisfit.loop.job import Job
from basisfit.loop.solved import Allowance
from basisfit.model.terms import Formula
from basisfit.result.kernel_gaps import Gap
from basisfit.search.kernels.tuning import Prospect, Tuned, tuned


def tuned_jointly(job: Job, formula: Formula, prospect: Prospect) -> Tuned:
    """As `tuned`. Alone, each gets the penalty of the joint kernel. REML chooses that of their product."""
    joint = _joints(formula)
    if not joint:
        return tuned(job, formula, prospect)
    images = [tuple(dict.fromkeys(joint.get(b.bare(), b) for b in term)) for term in formula.terms]
    terms = list(dict.fromkeys(images))
    found, allowed, silent = tuned(job, replace(formula, terms=tuple(terms)), prospect)

    def filled(written: Basis, index: int) -> Basis:
        image, bare = images[index], written.bare()
        chosen = found.terms[terms.index(image)][image.index(joint.get(bare, written))]
        if bare not in joint:
            return chosen
        share = _share(*kernels_among([written, chosen]))
        return (
            share.weighted(chosen.weight())
            if len(formula.terms[index]) == 1 and written.weight() is None
            else share
        )

    allowances: dict[int, Allowance] = {}
    for place, allowance in allowed.items():
        *others, last = (index for index, image in enumerate(images) if image == terms[place])
        allowances |= dict.fromkeys(others, allowance._replace(gaps=tuple))
        allowances[last] = allowance._replace(gaps=partial(_moved, allowance, last))
    own = tuple(tuple(filled(basis, index) for basis in term) for index, term in enumerate(formula.terms))
    return Tuned(replace(formula, terms=own), allowances, silent)


def _joints(formula: Formula) -> dict[Basis, Kernel]:
    """What stands for each kernel of a product, if they are of one kind and share no input. The largest go first."""
    joints: dict[Basis, Kernel] = {}
    for kernels in sorted(map(kernels_among, formula.terms), key=len, reverse=True):
        if _can_join(kernels) and not any(kernel.bare() in joints for kernel in kernels):
            inputs, factors = (
                sum(each, ()) for each in zip(*((k.inputs, k.factors) for k in kernels), strict=True)
            )
            joints |= {k.bare(): Kernel(inputs, kernels[0].kind, factors=factors) for k in kernels}
    return joints


def _can_join(kernels: Sequence[Kernel]) -> bool:
    keys, kinds = [key for kernel in kernels for key in kernel.keys], {kernel.kind for kernel in kernels}
    is_open = (
        all(kernel.width is None for kernel in kernels) and len(kinds) == 1 and kinds <= {None, *STATIONARY}
    )
    return len(kernels) > 1 and is_open and len(set(keys)) == len(keys)


def _share(written: Kernel, joint: Kernel) -> Kernel:
    """With the kind of the joint kernel, and its widths and warps of these inputs."""
    places = [joint.keys.index(key) for key in written.keys]
    widths = np.array(joint.width)[places].tolist()
    warp = joint.warp and tuple(joint.warp[k] for k in places[: len(written.inputs)])
    width = widths[0] if len(widths) == 1 else tuple(widths)
    return replace(written, kind=joint.kind, width=width, warp=warp if np.any(warp) else None)


def _moved(allowance: Allowance, term: int) -> tuple[Gap, ...]:
    return tuple(replace(gap, term=term) for gap in allowance.gaps())
