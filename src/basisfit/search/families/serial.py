"""Serial noise under a family, as in daily counts. It is sought on the working rows, as under least squares."""

from dataclasses import replace

from basisfit.loop.reweighting.scoring import Round, Scoring
from basisfit.noise.model import AUTO, NoiseRequest
from basisfit.noise.serial import Serial
from basisfit.search.growth import growing
from basisfit.search.ladder import with_sizes
from basisfit.search.noise.choose import Search, choose_under_noise
from basisfit.search.noise.screen import time_lines
from basisfit.search.noise.suspects import suspects

#: A spline of this many degrees of freedom may have grown to follow the noise, and left none in the residuals.
WIGGLY = 10
#: The functions that it has instead while the noise is sought.
STIFF = 8


def serial_noise(scoring: Scoring, last: Round, search: Search) -> NoiseRequest | None:
    survey = scoring.job.survey
    if not any(time_lines(survey.rows.recipe, survey.preview, survey.head)):
        return None
    splines = growing(scoring.job.formula)
    wiggly = bool(splines) and last.fitted.solved.smooth_edf() > WIGGLY * len(splines)
    if wiggly:  # Its weights would follow the noise too, and make that look like signal.
        stiff = with_sizes(scoring.job.formula, dict.fromkeys(splines, STIFF))
        last = scoring.advanced(last, lambda rows: search(replace(rows, formula=stiff)), "tempered")
    rows = replace(scoring.rows_at(last, "tempered").with_rounds(known_scale=False), asked=AUTO)
    if not wiggly and not any(isinstance(c, Serial) for c in suspects(rows, last.fitted.solved).correlations):
        return None
    noise = choose_under_noise(rows, search).noise
    if noise is None or not isinstance(line := noise.correlation, Serial):
        return None
    return NoiseRequest(correlation=Serial(line.time, line.by))
