"""The likelihood of a model's kernels on any sample of its rows. The other terms are fixed effects there."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from basisfit.basis.kernel import Kernel, columns, extents, kernels_among
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.progress import Advance
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.data.expression import Expression
from basisfit.loop.job import Job
from basisfit.model.learning import learn
from basisfit.model.terms import Formula, Term
from basisfit.noise.model import Noise
from basisfit.noise.serial import Serial
from basisfit.search.kernels import rows
from basisfit.search.kernels.covariances import KernelCovariance
from basisfit.solve.marginal import Evidence, Marginal, orthonormal
from basisfit.solve.triangles import cholesky, inverse_less

Tuning = Marginal[KernelCovariance]


class Stage(NamedTuple):
    """Where a search stands."""

    batch: Batch
    marginal: Tuning
    trial: Evidence

    def own(self, index: int) -> Vector:
        """A copy of one kernel's parameters."""
        return self.marginal.split(self.trial.parameters)[index].copy()

    def changed(self, index: int, covariance: KernelCovariance, own: Vector) -> "Stage":
        """With another covariance and other parameters for one kernel."""
        covariances, parts = list(self.marginal.covariances), self.marginal.split(self.trial.parameters)
        covariances[index], parts[index] = covariance, own
        marginal = replace(self.marginal, covariances=covariances)
        return Stage(self.batch, marginal, marginal.at(np.concatenate(parts)))

    def minimised(self, rival: float = math.inf) -> "Stage":
        return self._replace(trial=self.marginal.minimised(self.trial, rival))

    def uncut(self) -> "Stage":
        """At the optimum for its rows as one block."""
        marginal = replace(self.marginal, blocks=None)
        return Stage(self.batch, marginal, marginal.at(self.trial.parameters)).minimised()


@record
class Problem:
    job: Job
    formula: Formula
    kernels: Sequence[Kernel]
    #: The rows that samples are drawn from.
    pool: Batch
    advance: Advance | None = None
    #: The positions in the pool of a block that every sample has.
    marked: Indices | None = None

    @property
    def has_more(self) -> bool:
        """Whether another sample than the first can tell more."""
        return rows.may_cut(self.job, self.kernels) and self.pool.size > rows.WHOLE_ROWS

    @property
    def time(self) -> Expression | None:
        """That of serial noise."""
        line = self.job.noise and self.job.noise.correlation
        return line.time if isinstance(line, Serial) else None

    def plain(self) -> list[KernelCovariance]:
        """At the first widths, and on no rows yet."""
        survey, covariances = self.job.survey, []
        for kernel in self.kernels:
            free = (extents(survey, kernel.keys) > 0) & (kernel.width is None and not kernel.raw)
            function = kernel.settled(survey).function(survey)
            covariances.append(KernelCovariance(function, np.empty((0, 0)), None, kernel.penalty, free))
        return covariances

    def first(self) -> tuple[Batch, Tuning]:
        """On the first sample, at the first widths."""
        covariances = self.plain()
        nothing = [np.zeros(1 + len(each.free)) for each in covariances]
        return self.on(
            self._sample(covariances, nothing, rows.first_count(self.kernels), rows.BLOCK_ROWS), covariances
        )

    def resampled(self, stage: Stage, size: int = rows.BLOCK_ROWS) -> Stage:
        """On as many rows as tuning takes, in blocks of those that are neighbours by these parameters."""
        covariances, parameters = stage.marginal.covariances, stage.trial.parameters
        sample = self._sample(
            covariances, stage.marginal.split(parameters), max(rows.MOST_ROWS, rows.LEAST_BLOCKS * size), size
        )
        batch, marginal = self.on(sample, covariances)
        return Stage(batch, marginal, marginal.at(parameters))

    def places(self, covariances: Sequence[KernelCovariance], parts: list[Vector]) -> tuple[Matrix, Vector]:
        """The pool as points, by whichever widths are the narrowest, and the most that each input can add to r²."""
        points, caps = [], []
        for kernel, covariance, parameters in zip(self.kernels, covariances, parts, strict=True):
            own, x = covariance.named(parameters), columns(self.pool, kernel.keys, covariance.function)
            stretch = np.exp(-np.minimum(own.widths, own.detail_widths if covariance.detailed else np.inf))
            points.append(replace(covariance, x=x).points(own) * stretch)
            caps.append(covariance.function.caps * stretch**2)
        return np.hstack(points), np.concatenate(caps)

    def _sample(
        self, covariances: Sequence[KernelCovariance], parts: list[Vector], most: int, size: int
    ) -> rows.Sample:
        cut = rows.may_cut(self.job, self.kernels)
        blocks = rows.blocks_of(*self.places(covariances, parts), most, size, cut)
        if self.marked is not None:
            blocks[self.marked] = blocks.max() + 1
        taken = np.flatnonzero(blocks >= 0)
        return rows.Sample(self.pool[taken], blocks[taken])

    def on(self, sample: rows.Sample, like: Sequence[KernelCovariance]) -> tuple[Batch, Tuning]:
        job, batch = self.job, sample.batch
        fixed = self._fixed_effects(batch)
        y = batch.root_weights * (batch.y - (job.survey.mean if self.formula.intercept else 0))
        y -= fixed @ (y @ fixed)
        covariances = [
            replace(each, x=columns(batch, kernel.keys, each.function), sides=self._sides(kernel, batch))
            for kernel, each in zip(self.kernels, like, strict=True)
        ]
        noise = None if job.noise is None else _noise_covariance(job.noise, batch)
        # A weight that repeats a row of 0 or 1 is no proof that its outcome was certain, as for `rows.pool_of`.
        copies = job.observations > job.survey.n and rows.are_distinct(np.hstack([c.x for c in covariances]))
        known = job.known_scale and noise is None and not copies
        repeats = job.observations / job.survey.n if known else 1.0
        return batch, Marginal(covariances, y, fixed, known, noise, sample.blocks, self.advance, repeats)

    def _sides(self, kernel: Kernel, batch: Batch) -> Matrix | None:
        terms = [term for term in self.formula.terms if kernel.bare() in [basis.bare() for basis in term]]
        if batch.weights is None and max(map(len, terms)) == 1:
            return None
        return np.hstack([self._other_side(term, batch) for term in terms]) * batch.root_weights[:, None]

    def _other_side(self, term: Term, batch: Batch) -> Matrix:
        """(rows × functions): what multiplies the kernel, with a mean square of 1 in all."""
        if not (others := tuple(basis for basis in term if not kernels_among([basis]))):
            return np.ones((batch.size, 1))
        side = replace(self.formula, terms=(others,), intercept=False)
        values = learn(side, self.job.survey).design.evaluate(batch).T
        return values / (np.linalg.norm(values) / math.sqrt(batch.size) or 1)

    def _fixed_effects(self, batch: Batch) -> Matrix:
        """An orthonormal basis for the weighted columns of the terms without a kernel."""
        terms = tuple(term for term in self.formula.terms if not kernels_among(term))
        if not terms and not self.formula.intercept:
            return np.empty((batch.size, 0))
        design = learn(replace(self.formula, terms=terms), self.job.survey).design
        return orthonormal(batch.whitened(design.evaluate(batch)).T)


def _noise_covariance(noise: Noise, batch: Batch) -> Matrix:
    """Among these rows, times √w, in units of a usual row's variance."""
    whitening = noise.whitened(batch, np.eye(batch.size)) * math.sqrt(noise.variance)
    return inverse_less(cholesky((whitening @ whitening.T).T), whitening[:, :0])
