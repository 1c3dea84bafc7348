"""What the searches chose on one round's working rows, for later rounds to keep."""

from dataclasses import replace

from basisfit.basis.parametric import parametric_among
from basisfit.basis.protocol import Basis
from basisfit.core.record import record
from basisfit.loop.inference import Inference
from basisfit.loop.job import Job
from basisfit.model.terms import Formula
from basisfit.search.noise.choose import Search


@record
class Choice:
    """What the searches chose, and how to fit other working rows with the same."""

    inference: Inference
    warnings: list[str]
    search: Search

    @property
    def resume(self) -> Search:
        return self.inference.resume or self.search

    @property
    def key(self) -> tuple[Formula, tuple[int, ...] | None]:
        return self.inference.solved.formula.mapped(lambda basis: basis.weighted(None)), self._selected

    @property
    def _selected(self) -> tuple[int, ...] | None:
        subset = self.inference.solved.subset
        return subset and subset.selected

    def smoothed(self, last: Inference, near: bool, job: Job) -> Inference:
        """Unless the `last` fit is near, its weights may lie on a plateau that REML would not leave."""
        smoothing, job = last.solved.smoothing, self.smoothing(job, last)
        return self.resume(job.with_rounds(guess=smoothing.weights) if smoothing and near else job)

    def smoothing(self, job: Job, last: Inference) -> Job:
        """With the penalties still open. Those that were chosen under a noise model would be lost without it."""
        if self.inference.noise is not None:
            return self.fixed(job, self.inference)
        return replace(job.with_rounds(selected=self._selected), formula=_kept(job.formula, last, False))

    def fixed(self, job: Job, last: Inference) -> Job:
        if job.options.ridge is None and last.solved.smoothing is not None:
            job = job.with_options(ridge=last.solved.chosen_ridge)
        return replace(job.with_rounds(selected=self._selected), formula=_kept(job.formula, last, True))


def _kept(written: Formula, last: Inference, penalties: bool) -> Formula:
    """As fitted, but for sizes and parameters, which `Inference.resume` fills in by the bases as written."""

    def kept(basis: Basis, fitted: Basis) -> Basis:
        if basis.parameters() or parametric_among([basis]) or ((how := basis.sizing()) and how.nested):
            return basis
        return fitted if penalties or basis.jointly_smooth else fitted.weighted(basis.weight())

    return written.merged(last.solved.formula, kept)


def is_costly(formula: Formula) -> bool:
    return any(b.parameters() or parametric_among([b]) or b.jointly_smooth for b in formula.bases())
