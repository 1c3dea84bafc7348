"""Repeated measures whose truth is known, for benchmarks/calibration.py."""

import numpy as np
from scenarios import Scenario, autoregressive


def subjects(levels, each, sd=1.0, slopes=0.0, bent=False, noise=None, family=None):
    """Half the subjects are `treated`, to no effect. With `each` as a range, they have unequal numbers of rows."""

    def table(rng):
        counts = rng.integers(*each, levels) if isinstance(each, tuple) else np.full(levels, each)
        g = np.repeat(np.arange(levels), counts)
        x = np.concatenate([np.sort(rng.uniform(0, 1, count)) for count in counts])
        truth = (
            (np.sin(5 * x) if bent else x)
            + rng.normal(0, sd, levels)[g]
            + rng.normal(0, slopes, levels)[g] * x
        )
        if family == "poisson":
            y = rng.poisson(truth := np.exp(1 + truth))
        elif family == "binomial":
            y = rng.binomial(1, truth := 1 / (1 + np.exp(-truth)))
        else:
            y = truth + (rng.normal(0, 0.5, len(g)) if noise is None else noise(rng, x, counts))
        return {"g": g, "x": x, "treated": g % 2, "item": rng.integers(0, 8, len(g)), "truth": truth, "y": y}

    return table


def fanning(rng, x, counts):
    return rng.normal(0, 0.1 + 1.5 * x**2)


def drifting(rng, x, counts):
    return 0.5 * np.concatenate([autoregressive(rng, count, 0.7) for count in counts])


LINE, CURVE = "y ~ treated + x + random(g)", "y ~ treated + spline(x) + random(g)"
SLOPES, SLOPE = f"{LINE} + random(g):x", ("x", 1.0)

RANDOM_SCENARIOS = [
    Scenario("random: 6 subjects", LINE, subjects(6, 10), 0),
    Scenario("random: 20 unequal subjects, a curve", CURVE, subjects(20, (2, 15), bent=True), 0),
    Scenario("random: subjects that do not differ", LINE, subjects(15, 6, sd=0), 2),
    Scenario("random: the mean slope of 10 subjects", SLOPES, subjects(10, 12, slopes=1), 0, SLOPE),
    Scenario("random: an idle crossed factor", f"{LINE} + random(item)", subjects(20, 8), 3),
    Scenario("random: 1,000 subjects, a curve", CURVE, subjects(1000, (1, 6), bent=True), 0),
    Scenario("random: the slope under varying noise", LINE, subjects(30, 15, noise=fanning), 0, SLOPE),
    Scenario("random: the slope under serial noise", LINE, subjects(20, 30, noise=drifting), 0, SLOPE),
    Scenario(
        "random: the slope of 500 subjects under serial noise",
        LINE,
        subjects(500, 10, noise=drifting),
        0,
        SLOPE,
    ),
    Scenario(
        "random: counts", LINE, subjects(25, 8, 0.6, family="poisson"), 0, options={"family": "poisson"}
    ),
    Scenario(
        "random: yes or no", LINE, subjects(40, 15, family="binomial"), 0, options={"family": "binomial"}
    ),
    Scenario(
        "random: yes or no, few rows",
        LINE,
        subjects(100, 3, 2, family="binomial"),
        0,
        options={"family": "binomial"},
    ),
]
