"""Many groups, and the search for a period."""

from functools import partial
from pathlib import Path

import numpy as np
from job import Job

import basisfit as bf

STAR = Path(__file__).parents[2] / "shared" / "data" / "real" / "rrlyrae_1013184.csv"
SHORTEST, LONGEST = 0.2, 1.2
#: At its default of 5, astropy's grid misses this star's peak and gives the daily alias, 0.38015.
SAMPLES_PER_PEAK = 10


def sensors(count, rows, varied=False):
    """Makes (group, x, y, weights). Varied groups are unequal, shuffled and weighted."""

    def make(scale):
        rng, groups = np.random.default_rng(0), max(20, int(count * scale))
        g = np.repeat(np.arange(groups), rng.integers(rows // 4, 2 * rows, groups) if varied else rows)
        g = rng.permutation(g) if varied else g
        x = rng.normal(5, 2, len(g)) if varied else rng.uniform(-1, 1, len(g))
        y = np.sin(x + g) + rng.normal(0, 0.1, len(g))
        return g, x, y, rng.uniform(0.5, 2, len(g)) if varied else None

    return make


def our_groups(degree, data):
    g, x, y, weights = data
    table = bf.fit_groups(f"y ~ poly(x, {degree})", {"g": g, "x": x, "y": y}, by="g", weights=weights).table()
    return lambda: table[f"x^{degree}"]


def polyfit_loop(degree, data):
    g, x, y, weights = data
    if weights is None:
        parts = zip(x.reshape(g[-1] + 1, -1), y.reshape(g[-1] + 1, -1), strict=True)
        found = [np.polyfit(*part, degree) for part in parts]
    else:
        order, roots = np.argsort(g, kind="stable"), np.sqrt(weights)
        groups = np.split(order, np.cumsum(np.bincount(g))[:-1])
        found = [np.polyfit(x[rows], y[rows], degree, w=roots[rows]) for rows in groups]
    return lambda: np.array(found)[:, 0]


def light_curve(scale):
    """The g band of an RR Lyrae star. Without the file, a sawtooth seen on as many nights."""
    if STAR.exists():
        rows = np.genfromtxt(STAR, delimiter=",", names=True, dtype=None, encoding="utf-8")
        return rows["mjd"][rows["band"] == "g"], rows["mag"][rows["band"] == "g"]
    rng = np.random.default_rng(0)
    t = 51_000 + rng.choice(3_300, 60, replace=False) + rng.uniform(0.2, 0.5, 60)
    return t, sum(np.sin(2 * np.pi * k * t / 0.61432) / k for k in range(1, 5)) + rng.normal(0, 0.02, 60)


def our_period(data):
    (term,) = bf.fit(bf.fourier("x", 4, period=(SHORTEST, LONGEST)), *data).terms
    return lambda: np.array([term.period])


def lomb_scargle(data):
    from astropy.timeseries import LombScargle

    frequencies, power = LombScargle(*data, nterms=4).autopower(
        minimum_frequency=1 / LONGEST, maximum_frequency=1 / SHORTEST, samples_per_peak=SAMPLES_PER_PEAK
    )
    return lambda: np.array([1 / frequencies[power.argmax()]])


def same_period(data, ours, peer):
    return bool(abs(ours[0] - peer[0]) < 2e-5), f"{ours[0]:.6f} and {peer[0]:.6f} days"


def groups_job(name, title, degree, data):
    return Job(
        name,
        title,
        "a loop of `np.polyfit`",
        5,
        data,
        partial(our_groups, degree),
        partial(polyfit_loop, degree),
    )


JOBS = [
    groups_job("groups", "10,000 cubics of 100 rows, with `.table()`", 3, sensors(10_000, 100)),
    groups_job(
        "groups-varied", "15,000 quartics of unequal, shuffled, weighted groups", 4, sensors(15_000, 60, True)
    ),
    Job(
        "period",
        "the period of an RR Lyrae star, 4 harmonics, 0.2 to 1.2 days",
        "astropy `LombScargle`",
        2,
        light_curve,
        our_period,
        lomb_scargle,
        same_period,
    ),
]
