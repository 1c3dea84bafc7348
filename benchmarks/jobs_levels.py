"""Factors of very many levels: random ones beside lme4, and fixed ones beside pyfixest."""

import warnings
from functools import partial

import numpy as np
from job import Job, agree_to

import basisfit as bf

PROBE = 2_000


def panel(rows, levels, others, skewed=False):
    def make(scale):
        rng, n = np.random.default_rng(0), max(20_000, int(rows * scale))
        many = max(2_000, int(levels * scale))
        # Where they are skewed, a few levels have most of the rows.
        g = (many * rng.random(n) ** (2 if skewed else 1)).astype(np.int64)
        h, x = rng.integers(0, others, n), rng.beta(1, 3 if skewed else 1, n)
        w = rng.uniform(0.5, 2, n) if skewed else np.ones(n)
        y = np.sin(6 * x) + rng.normal(0, 0.7, many)[g] + rng.normal(0, 0.5, others)[h] * (others > 1)
        return {"x": x, "g": g, "h": h, "w": w, "y": y + rng.normal(0, w**-0.5)}

    return make


def probe(data):
    return {name: values[:PROBE] for name, values in data.items()}


def our_side(model, weights, data):
    fit = bf.fit(f"y ~ {model}", data, weights=weights)
    assert len(fit.stderr) == len(fit.coef)
    return lambda: fit.predict(probe(data))


def by_lmer(model, data):
    import mgcv

    call = f"lme4::lmer(y ~ {model}, train, weights = w, control = lme4::lmerControl(calc.derivs = FALSE))"
    return mgcv.run(call, data, probe(data))


def by_pyfixest(degree, weights, data):
    import pandas as pd
    import pyfixest

    powers = {f"x{k}": (2 * data["x"] - 1) ** k for k in range(1, degree + 1)}
    with warnings.catch_warnings(action="ignore"):
        fit = pyfixest.feols(
            f"y ~ {' + '.join(powers)} | g + h",
            pd.DataFrame(data | powers, copy=False),
            weights=weights,
            vcov="iid",
            fixef_rm="none",
            copy_data=False,
            store_data=False,
        )
    assert len(fit.se()) == degree
    return lambda: (data["y"] - fit.resid())[:PROBE]


def mixed(name, title, data, ours, theirs, weights=None):
    """lmer has no penalised splines, so it gets as many functions with no penalty."""
    sides = partial(our_side, ours, weights), partial(by_lmer, theirs)
    return Job(name, f"`{ours}`, {title}", "lme4 `lmer`", 30, data, *sides, agree_to(0.02))


def fixed(name, title, data, degree, weights=None):
    ours = partial(our_side, f"poly(x, {degree}) + factor(g) + factor(h)", weights)
    title = f"`poly(x, {degree})` and two factors, {title}"
    return Job(name, title, "pyfixest", 3, data, ours, partial(by_pyfixest, degree, weights), agree_to(1e-5))


JOBS = [
    mixed(
        "random",
        "1e6 rows, 1e5 levels",
        panel(1e6, 1e5, 1),
        "spline(x, k=20) + random(g)",
        "splines::bs(x, df = 19) + (1 | g)",
    ),
    mixed(
        "random-varied",
        "5e5 skewed and weighted rows, 3e4 and 200 levels",
        panel(5e5, 3e4, 200, skewed=True),
        "poly(x, 6) + random(g) + random(h)",
        "poly(x, 6) + (1 | g) + (1 | h)",
        "w",
    ),
    fixed("levels", "1e6 rows, 1e5 and 1e3 levels", panel(1e6, 1e5, 1000), 5),
    fixed(
        "levels-varied",
        "2e6 skewed and weighted rows, 5e4 and 300 levels",
        panel(2e6, 5e4, 300, skewed=True),
        3,
        "w",
    ),
]
