"""Serial noise under a family, as in daily counts. It is sought on the working rows, as under least squares."""

from dataclasses import replace

from basisfit.loop.job import Job
from basisfit.loop.reweighting.scoring import Round, Scoring
from basisfit.noise.cluster import Cluster
from basisfit.noise.correlation import Correlation
from basisfit.noise.model import AUTO, NoiseRequest
from basisfit.noise.serial import Serial
from basisfit.search.growth import growing
from basisfit.search.ladder import with_sizes
from basisfit.search.noise.choose import Search, choose_under_noise
from basisfit.search.noise.screen import time_lines
from basisfit.search.noise.suspects import leaves_signal, suspects

#: A spline of this many degrees of freedom may have grown to follow the noise, and left none in the residuals.
WIGGLY = 10
#: The functions that it has instead while the noise is sought.
STIFF = 8


def serial_noise(scoring: Scoring, last: Round, search: Search) -> NoiseRequest | None:
    survey = scoring.job.survey
    if (line := next(time_lines(survey.rows.recipe, survey.preview, survey.head), None)) is None:
        return None

    def working(at: Round) -> Job:
        return replace(scoring.rows_at(at, "tempered").with_rounds(known_scale=False), asked=AUTO)

    splines = growing(scoring.job.formula)
    wiggly = bool(splines) and last.fitted.solved.smooth_edf() > WIGGLY * len(splines)
    if wiggly:  # Its weights would follow the noise too, and make that look like signal.
        formula = with_sizes(scoring.job.formula, dict.fromkeys(splines, STIFF))
        stiff = scoring.advanced(last, lambda rows: search(replace(rows, formula=formula)), "tempered")
        if wiggly := not leaves_signal(working(stiff), stiff.fitted.solved, line):
            last = stiff
    rows = working(last)
    if not wiggly and not any(map(_is_of_series, suspects(rows, last.fitted.solved).correlations)):
        return None
    noise = choose_under_noise(rows, search).noise
    if noise is None or (found := noise.correlation) is None or not _is_of_series(found):
        return None
    return NoiseRequest(correlation=Serial(found.time, found.by) if isinstance(found, Serial) else found)


def _is_of_series(correlation: Correlation) -> bool:
    """Runs with levels of their own are, and set points are not."""
    return not isinstance(correlation, Cluster) or correlation.edges is None
