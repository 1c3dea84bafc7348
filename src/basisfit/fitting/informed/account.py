"""What the options did to a fit: as values for `Facts.options`, and as sentences for the summary."""

from typing import Any

from basisfit.fitting.informed.through import Points
from basisfit.fitting.job import Job
from basisfit.fitting.linear import Discounting, Solved


def account(job: Job, solved: Solved, points: Points | None) -> tuple[dict[str, Any], list[str]]:
    options: dict[str, Any] = {}
    notes = []
    if solved.smoothing and len(solved.smoothing.weights) > len(solved.learned.penalties):
        options["ridge"] = float(solved.smoothing.weights[-1])
    if (found := solved.discounting) is not None:
        options |= {"loss": job.options.loss, "scale": found.scale}
        options |= {"discounted": found.discounted, "ignored": found.ignored}
        notes.append(_discounting_note(job, found))
    if points is not None:
        options["through"] = points.given
        notes.append(f"The curve passes exactly through {points.text()}.")
    if solved.bound:
        notes.append(
            "The shape binds: without it the curve would differ. Standard errors, intervals and p-values take "
            "no credit for it."
        )
    if (subset := solved.subset) is not None:
        chosen, candidates = int((subset.kept & subset.candidates).sum()), int(subset.candidates.sum())
        options |= {"select": job.options.select, "selected": chosen, "candidates": candidates}
        notes.append(
            f"Forward selection kept {chosen:,} of {candidates:,} columns, by extended BIC. The p-values and "
            "standard errors ignore the selection, so they are too small."
        )
    return options, notes


def _discounting_note(job: Job, found: Discounting) -> str:
    loss, n = job.options.loss.capitalize(), job.survey.n
    if not found.discounted:
        return f"{loss} loss discounted no row to under half its weight."
    ignored = f", {found.ignored:,} of them to none" if found.ignored else ""
    return (
        f"{loss} loss discounted {found.discounted:,} of {n:,} rows to under half their weight{ignored}. "
        "The residual sd is from the median residual; R², loss, AIC and BIC count every row in full."
    )
