"""Sparse or non-negative atoms, by finding the codes and the atoms in turn. Curves and atoms are rows."""

import operator
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Matrix, Vector, spans
from basisfit.core.threads import ordered_map
from basisfit.dictionary.codes import Pursuit, curve_blocks

#: The search sees at most this many values of the curves, and the last rounds see all of them.
SAMPLE_ENTRIES = 1 << 22
#: A batch is large enough for each atom to be used this often.
USES = 120
LEAST_BATCH = 2_000
#: Each trial adds this share of atoms, lets all settle for some rounds, and keeps the most useful.
SPARE, TRIAL_ROUNDS = 0.25, 5
MOST_TRIALS, IDLE_TRIALS = 30, 2
#: An atom that explains less than this many whole curves may only be a copy of them.
LEAST_CURVES = 3
#: Rounds stop when one lowers the loss by less than this share. Mixtures creep, so they go further.
SPARSE_TOLERANCE, MIXTURE_TOLERANCE = 2e-3, 1e-6
MOST_ROUNDS, MOST_FULL_ROUNDS = 500, 20


class CodeSums(NamedTuple):
    """CᵀC, CᵀY and ‖Y‖², for curves Y and their codes C, and how many curves use each atom."""

    gram: Matrix
    cross: Matrix
    total: float
    uses: Vector

    def plus(self, other: "CodeSums") -> "CodeSums":
        return CodeSums._make(map(operator.add, self, other))

    def loss(self, atoms: Matrix) -> float:
        """Each residual is orthogonal to its curve's fit."""
        return max(self.total - float(np.vdot(self.cross, atoms)), 0.0)


def code_sums(pursuit: Pursuit, curves: Matrix) -> CodeSums:
    from basisfit.dictionary.loops import add_code_sums

    size, rows = pursuit.atoms.shape

    def summed(span: slice) -> CodeSums:
        block = np.array(curves[span], float, order="C")
        gram, cross = np.zeros((size, size)), np.zeros((size, rows))
        chosen, weights = pursuit(block)
        add_code_sums(block, chosen, weights, gram, cross)
        return CodeSums(
            gram, cross, float(np.vdot(block, block)), np.bincount(chosen[weights != 0], minlength=size)
        )

    # A block must be worth its own sums.
    return reduce(CodeSums.plus, ordered_map(summed, curve_blocks(len(curves), size + rows, 2 * size)))


def mixture(curves: Matrix, principal: Matrix) -> Pursuit:
    """Non-negative atoms, as many as the principal ones. They start as the purest curves."""
    sample = _sample(curves, LEAST_BATCH, np.random.default_rng(0))
    codes = sample @ principal.T
    # Each curve counts by its shape, but a faint one is mostly noise, and is not raised to the others.
    heights = np.abs(codes[:, 0])
    rest, purest = codes / np.maximum(heights, np.median(heights[heights > 0]))[:, None], []
    for _ in principal:  # Successive projection (Araújo and others 2001).
        purest.append(np.vecdot(rest, rest).argmax())
        direction = _unit(rest[purest[-1:]])
        rest -= rest @ direction.T @ direction
    start = Pursuit(_unit(np.maximum(codes[purest] @ principal, 0)), len(principal), True)
    pursuit = _settled(start, sample, MIXTURE_TOLERANCE, MOST_ROUNDS)
    return pursuit if len(sample) == len(curves) else _settled(pursuit, curves, 1e-4, MOST_FULL_ROUNDS)


def sparse(curves: Matrix, size: int | None, sparsity: int, positive: bool, most: int) -> Pursuit:
    """`size` atoms, or else those of at most `most` that explain more than noise would.

    Alternation alone sticks where one atom does the work of two. Spare atoms, drawn from what is still not
    explained, find what is missing, and then the least useful go.
    """
    rng, rows = np.random.default_rng(0), curves.shape[1]
    count = size or max(sparsity, min(2 * rows, most))
    batch = max(LEAST_BATCH, USES * count // sparsity)
    sample = _sample(curves, batch, rng)
    batches = cycle([sample[span] for span in spans(len(sample), min(len(sample), batch * 3 // 2))])
    pursuit, idle = Pursuit(np.empty((0, rows)), sparsity, positive), 0
    for _ in range(MOST_TRIALS):
        old = pursuit.atoms
        spare = _unexplained(pursuit, next(batches), max(count - len(old), 0) + 2 + int(SPARE * count), rng)
        pursuit, sums = _trained(
            replace(pursuit, atoms=np.vstack([old, spare])), islice(batches, TRIAL_ROUNDS)
        )
        kept = _most_useful(pursuit, sums, size or most, against_noise=size is None)
        pursuit, count = replace(pursuit, atoms=pursuit.atoms[kept]), len(kept)
        novelty = 1 - np.abs(pursuit.atoms @ old.T).max(axis=1, initial=0)
        idle = idle + 1 if novelty.max() < 0.05 else 0
        if idle == IDLE_TRIALS:
            break
    return _settled(pursuit, curves, SPARSE_TOLERANCE, MOST_FULL_ROUNDS)


def _sample(curves: Matrix, least: int, rng: np.random.Generator) -> Matrix:
    """In random order, since curves often come sorted by kind."""
    count = min(len(curves), max(least, SAMPLE_ENTRIES // curves.shape[1]), 8 * least)
    chosen = np.sort(rng.choice(len(curves), count, replace=False))
    return np.asarray(curves[chosen], float)[rng.permutation(count)]


def _unit(atoms: Matrix) -> Matrix:
    """Each with length 1. One of zeros becomes a constant."""
    atoms = np.where(atoms.any(axis=1, keepdims=True), atoms, 1.0)
    return atoms / np.linalg.norm(atoms, axis=1, keepdims=True)


def _improved(pursuit: Pursuit, sums: CodeSums) -> Pursuit:
    from basisfit.dictionary.loops import improve_atoms

    atoms = np.array(pursuit.atoms, order="C")
    improve_atoms(sums.gram, sums.cross, atoms, pursuit.positive, 2 if pursuit.sparsity < len(atoms) else 20)
    return replace(pursuit, atoms=_unit(atoms))


def _trained(pursuit: Pursuit, batches: Iterator[Matrix]) -> tuple[Pursuit, CodeSums]:
    """After a round on each batch, with the sums of the last."""
    sums = code_sums(pursuit, next(batches))
    for batch in batches:
        pursuit = _improved(pursuit, sums)
        sums = code_sums(pursuit, batch)
    return pursuit, sums


def _settled(pursuit: Pursuit, curves: Matrix, tolerance: float, rounds: int) -> Pursuit:
    """Rounds on the same curves, each going on past its answer for as long as that helps (Ang and Gillis 2019)."""
    best, last, least, run = pursuit, pursuit, np.inf, 0
    for _ in range(rounds):
        sums = code_sums(pursuit, curves)
        loss = sums.loss(pursuit.atoms)
        if loss >= least and pursuit is not last:
            pursuit, run = last, 0
            continue
        if loss >= least:
            break
        best, new = pursuit, _improved(pursuit, sums)
        if least - loss <= tolerance * loss + 1e-15 * sums.total:
            return new
        ahead = new.atoms + run / (run + 3) * (new.atoms - last.atoms)
        pursuit = replace(new, atoms=_unit(np.maximum(ahead, 0) if new.positive else ahead)) if run else new
        last, least, run = new, loss, run + 1
    return best


def _unexplained(pursuit: Pursuit, curves: Matrix, count: int, rng: np.random.Generator) -> Matrix:
    """New atoms from the residuals of some curves, the larger the likelier."""
    curves = curves[: max(LEAST_BATCH // 2, 4 * count)]
    residuals = curves - pursuit.codes(curves) @ pursuit.atoms if len(pursuit.atoms) else curves
    if pursuit.positive:
        residuals = np.maximum(residuals, 0)
    squares = np.vecdot(residuals, residuals)
    keys = squares * (squares if len(pursuit.atoms) else 1) / rng.exponential(size=len(squares))
    return _unit(residuals[np.argsort(-keys)[:count]])


def _most_useful(pursuit: Pursuit, sums: CodeSums, size: int, against_noise: bool) -> Vector:
    """Drop atoms one at a time. To lose one costs what it explains and its nearest neighbour could not."""
    atoms, energy, uses = pursuit.atoms, sums.gram.diagonal().copy(), sums.uses.astype(float)
    overlaps = np.square(np.maximum(pursuit.gram, 0) if pursuit.positive else pursuit.gram)
    np.fill_diagonal(overlaps, 0)
    # The best of many atoms explains about 2 log(size) variances of pure noise.
    rows, count = atoms.shape[1], uses.sum() / pursuit.sparsity
    noise = max(sums.loss(atoms), 1e-12 * sums.total) / max(count * (rows - pursuit.sparsity), 1)
    kept, nearest = np.ones(len(atoms), bool), overlaps.argmax(axis=1)
    for left in range(len(atoms), 1, -1):
        worth = energy * (1 - overlaps[np.arange(len(atoms)), nearest])
        if against_noise:
            worth -= 2 * noise * np.log(len(atoms)) * uses + LEAST_CURVES * sums.total / count
        worst = np.where(kept, worth, np.inf).argmin()
        if left <= size and not (against_noise and worth[worst] < 0):
            break
        heir, share = nearest[worst], overlaps[worst, nearest[worst]]
        energy[heir] += share * energy[worst]
        kept[worst], overlaps[:, worst] = False, -1
        orphans = nearest == worst
        nearest[orphans] = overlaps[orphans].argmax(axis=1)
    return np.flatnonzero(kept)
