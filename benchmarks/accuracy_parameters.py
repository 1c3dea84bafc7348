"""How well unknown parameters are found: python benchmarks/accuracy_parameters.py search|coverage [COUNT] [SEED].

`search` fits random problems in random units with no starting values, and counts those that end at or below the
loss of the true parameters. SciPy's `curve_fit` is beside it, from its default start and from one within 30%.
`coverage` counts how often value ± t · stderr holds the truth, for each parameter of the named terms.
"""

import sys
import time
import warnings
from collections import defaultdict

import numpy as np
from scipy import optimize, special, stats

import basisfit as bf
from basisfit.model.parser import parse_column


def spread(random, low, high):
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def damped_wave(r, span, size):
    true = {"a": size, "tau": span * spread(r, 0.15, 2), "w": 2 * np.pi * spread(r, 1.5, 25) / span}
    return "a*exp(-x/tau)*cos(w*x + phi) + c", true | {"phi": r.uniform(-3, 3), "c": size * r.normal()}


def hill(r, span, size):
    true = {"bottom": size * r.normal(), "top": size * r.uniform(2, 4), "K": span * spread(r, 0.02, 0.6)}
    return "bottom + (top - bottom)*x^n/(K^n + x^n)", true | {"n": spread(r, 0.6, 6)}


def gompertz(r, span, size):
    return "a*exp(-b*exp(-c*x))", {"a": size, "b": spread(r, 1.5, 200), "c": spread(r, 5, 25) / span}


def resonance(r, span, size):
    w0 = span * r.uniform(0.15, 0.85)
    g = w0 * spread(r, 0.03, 0.5)
    return "A/sqrt((w0^2 - x^2)^2 + (g*x)^2)", {"A": size * g * w0, "w0": w0, "g": g}


def overlapping_peaks(r, span, size):
    count, width, true = r.integers(2, 4), span * spread(r, 0.015, 0.07), {"c": size * r.normal()}
    centres = span * r.uniform(0.2, 0.5) + np.cumsum(width * r.uniform(1.2, 3, count))
    for i, centre in enumerate(centres):
        true |= {f"a{i}": size * r.uniform(0.3, 1), f"m{i}": centre, f"s{i}": width * r.uniform(0.6, 1.4)}
    shape = r.choice(["a{0}*exp(-(x - m{0})^2/(2*s{0}^2))", "a{0}*s{0}^2/((x - m{0})^2 + s{0}^2)"])
    return " + ".join(["c", *map(shape.format, range(count))]), true


def stretched(r, span, size):
    true = {"a": size, "tau": span * spread(r, 0.03, 0.6), "b": r.uniform(0.4, 3), "c": size * r.normal()}
    return "a*exp(-(x/tau)^b) + c", true


def fano(r, span, size):
    true = {
        "a": size / 5,
        "q": 2 * r.normal(),
        "m": span * r.uniform(0.2, 0.8),
        "g": span * spread(r, 0.01, 0.1),
    }
    return "a*(q + (x - m)/g)^2/(1 + ((x - m)/g)^2) + c*x", true | {"c": size * r.normal() / span}


def beats(r, span, size):
    true = {"a": size, "b": size * r.uniform(0.3, 1), "p": r.uniform(-3, 3), "q": r.uniform(-3, 3)}
    return "a*sin(2*pi*f*x + p) + b*sin(2*pi*h*x + q)", true | {k: spread(r, 2, 25) / span for k in "fh"}


def plateau(r, span, size):
    true = {"a": size, "u": span * r.uniform(0.1, 0.4), "v": span * r.uniform(0.55, 0.9)}
    return "a*(tanh((x - u)/s) - erf((x - v)/t))", true | {k: span * spread(r, 0.02, 0.15) for k in "st"}


def absorption(r, span, size):
    true = {"D": 2 * size, "ka": spread(r, 10, 60) / span, "ke": spread(r, 1, 8) / span}
    return "D*ka/(ka - ke)*(exp(-ke*x) - exp(-ka*x))", true


FAMILIES = (
    damped_wave,
    hill,
    gompertz,
    resonance,
    overlapping_peaks,
    stretched,
    fano,
    beats,
    plateau,
    absorption,
)


def problem(family, random):
    span, size, n = spread(random, 1e-6, 1e6), spread(random, 1e-4, 1e4), int(spread(random, 80, 1500))
    right, true = family(random, span, size)
    x = span * (np.linspace(0, 1, n) if random.random() < 0.5 else random.random(n))
    expression = parse_column(right)

    def curve(x, *values):
        return expression.evaluate({"x": x, "pi": np.pi, **dict(zip(true, values, strict=True))})

    clean = curve(x, *true.values())
    y = clean + np.ptp(clean) * spread(random, 0.003, 0.08) * random.normal(size=n)
    return f"y = {right}", x, y, curve, np.array(list(true.values()))


def peer_loss(curve, x, y, start):
    try:
        return np.sum((y - curve(x, *optimize.curve_fit(curve, x, y, start)[0])) ** 2)
    except (RuntimeError, ValueError):
        return np.inf


def search(count, seed):
    print(
        f"{'family':18} {'problems':>8} {'basisfit':>9} {'curve_fit':>10} {'within 30%':>11} {'slowest':>8}"
    )
    for number, family in enumerate(FAMILIES):
        wins, slowest = np.zeros(3, int), 0.0
        for i in range(count):
            random = np.random.default_rng([seed, number, i])
            model, x, y, curve, true = problem(family, random)
            began = time.process_time()
            ours = 2 * bf.fit(model, {"x": x, "y": y}).loss
            slowest = max(slowest, time.process_time() - began)
            starts = np.ones(len(true)), true * random.uniform(0.7, 1.3, len(true))
            losses = np.array([ours, *(peer_loss(curve, x, y, start) for start in starts)])
            wins += losses <= np.sum((y - curve(x, *true)) ** 2) * (1 + 1e-9)
        print(
            f"{family.__name__:18} {count:8} {wins[0]:9} {wins[1]:10} {wins[2]:11} {slowest:7.2f}s",
            flush=True,
        )


def gaussian(x, centre, fwhm):
    return np.exp(-4 * np.log(2) * ((x - centre) / fwhm) ** 2)


#: Each model with its curve, its noise and its true parameters.
NAMED = {
    "decay(x, 2)": (
        lambda x: 1 + 3 * np.exp(-x / 0.4) + 2 * np.exp(-x / 3),
        0.03,
        {"amplitude1": 3, "tau1": 0.4, "amplitude2": 2, "tau2": 3},
    ),
    "peaks(x, 2) + spline(x)": (
        lambda x: np.sin(x / 3) + 2 * gaussian(x, 4, 0.6) + gaussian(x, 4.8, 0.8),
        0.08,
        {"center1": 4, "height1": 2, "fwhm1": 0.6, "center2": 4.8, "area2": 0.8 * 1.0644670194312262},
    ),
    'peaks(x, 1, kind="lorentzian")': (
        lambda x: 2 / (1 + 4 * ((x - 6) / 0.7) ** 2),
        0.1,
        {"center1": 6, "height1": 2, "fwhm1": 0.7, "area1": 0.7 * np.pi},
    ),
    'peaks(x, 1, kind="voigt")': (
        lambda x: 3 * special.voigt_profile(x - 5, 0.4, 0.3),
        0.03,
        {
            "center1": 5,
            "area1": 3,
            "lorentzian_fwhm1": 0.6,
            "height1": 3 * special.voigt_profile(0, 0.4, 0.3),
        },
    ),
    "sigmoid(x)": (
        lambda x: 1 - 2 * special.expit(1.5 * (x - 4)),
        0.15,
        {"rise1": -2, "rate1": 1.5, "midpoint1": 4},
    ),
    "segments(x, breaks=2)": (
        lambda x: x - 2 * np.maximum(x - 3, 0) + 1.5 * np.maximum(x - 7, 0),
        0.2,
        {"break1": 3, "break2": 7, "slope1": 1, "slope2": -1, "slope3": 0.5},
    ),
    "rational(x, 1, 2)": (
        lambda x: (1 + 2 * x) / (1 - 0.3 * x + 0.1 * x**2),
        0.2,
        {"p0": 1, "p1": 2, "q1": -0.3, "q2": 0.1},
    ),
}


def coverage(count, seed):
    for number, (model, (curve, noise, true)) in enumerate(NAMED.items()):
        covered = defaultdict(int)
        for i in range(count):
            random = np.random.default_rng([seed, number, i])
            x = np.sort(random.uniform(0, 10, 200))
            fit = bf.fit(model, x, curve(x) + noise * random.normal(size=len(x)))
            reach = stats.t.ppf(0.975, fit.params.dof)
            for name, value in true.items():
                covered[name] += abs(fit.params[name].value - value) <= reach * fit.params[name].stderr
        print(
            f"{model:32}",
            ", ".join(f"{name} {hits / count:.1%}" for name, hits in covered.items()),
            flush=True,
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    task, count, seed = [*sys.argv[1:], *["search", "40", "0"][len(sys.argv) - 1 :]]
    {"search": search, "coverage": coverage}[task](int(count), int(seed))
