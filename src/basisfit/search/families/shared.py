"""Noise that rows share under a family, as daily counts or replicates do. It is sought on the working rows."""

from dataclasses import replace

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.loop.job import Job
from basisfit.loop.reweighting.scoring import Round, Scoring
from basisfit.noise.cluster import Cluster
from basisfit.noise.model import AUTO, Noise, NoiseRequest
from basisfit.noise.serial import Serial
from basisfit.search.families.rounds import CLUSTERED
from basisfit.search.growth import growing
from basisfit.search.ladder import with_sizes
from basisfit.search.noise.choose import Search, choose_under_noise
from basisfit.search.noise.screen import time_lines
from basisfit.search.noise.suspects import has_set_points, leaves_signal, suspects

#: A spline of this many degrees of freedom may have grown to follow the noise, and left none in the residuals.
WIGGLY = 10
#: The functions that it has instead while the noise is sought.
STIFF = 8


def shared_noise(scoring: Scoring, last: Round, search: Search) -> NoiseRequest | Noise | None:
    """What to fit again under, or else a noise that is in doubt."""
    survey = scoring.job.survey
    line = next(time_lines(survey.rows.recipe, survey.preview, survey.head), None)
    written_out = last.family.is_binary(survey.sample) and _are_copies(survey.sample.y, last.eta)
    if line is None and (written_out or not has_set_points(scoring.job)):
        return None

    def working(at: Round) -> Job:
        return replace(
            scoring.rows_at(at, "tempered" if line else CLUSTERED).with_rounds(known_scale=False), asked=AUTO
        )

    splines = growing(scoring.job.formula)
    wiggly = bool(line and splines) and last.fitted.solved.smooth_edf() > WIGGLY * len(splines)
    if line and wiggly:  # Its weights would follow the noise too, and make that look like signal.
        formula = with_sizes(scoring.job.formula, dict.fromkeys(splines, STIFF))
        stiff = scoring.advanced(last, lambda rows: search(replace(rows, formula=formula)), "tempered")
        if wiggly := not leaves_signal(working(stiff), stiff.fitted.solved, line):
            last = stiff
    rows = working(last)
    if not wiggly and not suspects(rows, last.fitted.solved).correlations:
        return None
    noise = choose_under_noise(rows, search).noise
    if noise is None or (found := noise.correlation) is None:
        return None
    if isinstance(found, Cluster) and found.edges is not None and written_out:
        return None
    if noise.in_doubt:
        return noise
    return NoiseRequest(correlation=Serial(found.time, found.by) if isinstance(found, Serial) else found)


def _are_copies(y: Vector, eta: Vector) -> bool:
    """Whether rows of 0 and 1 never differ where the curve is the same, as in a table of frequencies written out."""
    return not np.isin(eta[y == 0], eta[y == 1]).any()
