"""How often the 95% intervals of slopes, differences, areas, maxima and whole curves hold the truth.

python benchmarks/calibration_answers.py [COUNT] [SEED] [PATTERN]. Each row is a model on COUNT tables. Slopes and
differences are averaged over places along the curve. Of the slopes at the two ends, the less often covered is given.
Their excess is the median stated error over the root-mean-square miss, at the end where that is larger.
A maximum is judged where the curve has one smooth top inside the data.
"""

import sys
import warnings

import numpy as np
from scipy import integrate, stats

import basisfit as bf

CURVES = {
    "pulse": lambda x: 2 * np.exp(2 * np.cos(2 * np.pi * x - 2.5) - 2),
    "cubic": lambda x: 9 * x**2 * (1 - x),
    "one wave": lambda x: np.sin(2 * np.pi * x),
    "exponential": lambda x: np.exp(2 * x) / 3,
    "three waves": lambda x: np.sin(6 * np.pi * x),
    "bump": lambda x: x + 2 * np.exp(-(((x - 0.5) / 0.1) ** 2)),
    "logistic": lambda x: 2 / (1 + np.exp(-20 * (x - 0.4))),
    "Runge": lambda x: 2 / (1 + 25 * (2 * x - 1) ** 2),
    "kink": lambda x: 3 * np.abs(x - 0.45),
    "line": lambda x: x,
    "damped wave": lambda x: 2 * np.exp(-2 * x) * np.cos(9 * x),
    "faint bend": lambda x: x + 0.5 * (x - 0.5) ** 2,
    "plateau": lambda x: 6 * np.minimum(x, 0.35),
    "kink on a curve": lambda x: 4 * np.abs(x - 0.62) - 3 * x**2,
    "three kinks": lambda x: np.interp(x, [-1, 0.23, 0.52, 0.81, 2], [-4, 1.5, 0.4, 0.9, -3]),
    "knee": lambda x: 6 * np.hypot(0.03, x - 0.75) + 6 * x,
    "shoulder": lambda x: 2.5 / (1 + ((x - 0.55) / 0.13) ** 2) + 0.7 * np.exp(-(((x - 0.33) / 0.06) ** 2)),
    "wiggles, then flat": lambda x: np.sin(30 * x) * np.exp(-((x / 0.45) ** 4)),
    "saturating": lambda x: 2.5 * np.arctan(14 * x),
    "near a pole": lambda x: 0.25 / (1.08 - x),
    "parabola": lambda x: 5 * x * (1.2 - x),
    "Gaussian peak": lambda x: 1.8 * np.exp(-0.5 * ((x - 0.46) / 0.13) ** 2),
    "wave on a slope": lambda x: np.sin(8 * x) + x / 2 - x**2,
    "decay": lambda x: 2.5 * np.exp(-3 * x),
}
#: No constant was tuned on these, exp(sin) aside.
UNTUNED = {
    "Planck's law": lambda x: 1.4 * (9 * x + 0.3) ** 3 / np.expm1(9 * x + 0.3),
    "Weibull's density": lambda x: 5 * (x / 0.42 + 0.05) ** 1.4 * np.exp(-((x / 0.42 + 0.05) ** 2.4)),
    "substrate inhibition": lambda x: 5 * x / (0.2 + x + 4 * x**2),
    "sinc": lambda x: 1.7 * np.sinc(3.5 * (x - 0.58)),
    "probit": lambda x: 2 * stats.norm.cdf(x, 0.35, 0.16),
    "square root": lambda x: 2.5 * np.sqrt(x + 0.05),
    "catenary": lambda x: 0.6 * np.cosh(3.5 * (x - 0.4)),
    "ramp": lambda x: np.clip(5 * (x - 0.3), 0, 1.8),
    "exp(sin)": lambda x: np.exp(np.sin(2 * np.pi * x + 0.1)),
    "leaning wave": lambda x: 2.5 * np.arctan2(np.sin(2 * np.pi * x), 2.2 - np.cos(2 * np.pi * x)),
}
TOPPED = {
    "pulse",
    "cubic",
    "one wave",
    "bump",
    "Runge",
    "shoulder",
    "parabola",
    "Gaussian peak",
    "wave on a slope",
    *list(UNTUNED)[:4],
    *list(UNTUNED)[-2:],
}
#: The model, the curve, the number of rows and the noise.
ROWS = [
    ("poly(x, 3)", "cubic", 200, 0.2),
    ("fourier(x, 1, period=(0.2, 0.6))", "three waves", 200, 0.2),
    ("sigmoid(x)", "logistic", 200, 0.2),
    *(("spline(x)", name, 200, 0.2) for name in list(CURVES)[2:]),
    *(("spline(x)", name, *size) for name in list(CURVES)[-4:] for size in [(100, 0.3), (2000, 0.2)]),
    *(("poly(x)", name, 200, 0.2) for name in ["one wave", "exponential", *list(CURVES)[-4:]]),
    ("fourier(x, period=1)", "pulse", 200, 0.2),
    *(("spline(x)", name, 150, 0.15) for name in list(UNTUNED)[:8]),
    *(("poly(x)", name, 150, 0.15) for name in list(UNTUNED)[:7]),
    *(("fourier(x, period=1)", name, 150, 0.15) for name in list(UNTUNED)[8:]),
    *(("kernel(x)", name, 100, 0.2) for name in ["bump", "Runge", "Gaussian peak"]),
    *(("kernel(x)", name, 150, 0.15) for name in list(UNTUNED)[:4]),
]
AT, WHOLE, FINE = np.linspace(0.04, 0.96, 24), np.linspace(0, 1, 201), np.linspace(0, 1, 100_001)


def covered(model, name, rows, noise, random):
    curve, x = (CURVES | UNTUNED)[name], np.append([0, 1], random.random(rows - 2))
    fit = bf.fit(model, x, curve(x) + random.normal(0, noise, rows))
    reach, (lower, upper) = stats.t.ppf(0.975, fit.n - fit.edf), fit.interval(WHOLE, simultaneous=True)
    answers = [
        *(
            (fit.derivative(at, stderr=True), (curve(at + 1e-6) - curve(at - 1e-6)) / 2e-6)
            for at in (0, 1, AT)
        ),
        (fit.difference(AT[1:], AT[:-1]), np.diff(curve(AT))),
        (fit.difference(AT[8:], AT[:-8]), curve(AT[8:]) - curve(AT[:-8])),
        (fit.integral(0.1, 0.7, stderr=True), integrate.quad(curve, 0.1, 0.7)[0]),
    ]
    if name in TOPPED:
        top, at = fit.maximum(), FINE[curve(FINE).argmax()]
        answers += [((top.at["x"], top.at_stderr["x"]), at), ((top.value, top.stderr), curve(at))]
    whole = ((lower < curve(WHOLE)) & (curve(WHOLE) < upper)).all()
    held = [np.mean(np.abs(value - true) < reach * error) for (value, error), true in answers]
    return [whole, *held], [(value - true, error) for (value, error), true in answers[:2]]


if __name__ == "__main__":
    warnings.simplefilter("ignore", bf.BasisfitWarning)
    count, seed, pattern = [*sys.argv[1:], *["200", "0", ""][len(sys.argv) - 1 :]]
    print(
        "| Model | Curve | Rows, noise | Whole curve | End slope | End's excess | Slopes | Near differences "
        "| Far differences | Area | Top's position | Top's height |\n" + "|---" * 12 + "|"
    )
    for number, row in enumerate(ROWS):
        if pattern in (label := "| `{}` | {} | {:,}, {} |".format(*row)):
            runs = [covered(*row, np.random.default_rng([int(seed), number, i])) for i in range(int(count))]
            shares, ends = zip(*runs, strict=True)
            (whole, first, last, *rest), (misses, errors) = np.mean(shares, axis=0), np.squeeze(ends).T
            excess = np.max(np.median(errors, axis=1) / np.sqrt(np.mean(misses**2, axis=1)))
            cells = [f"{share:.1%} |" for share in [whole, min(first, last), *rest]]
            print(label, *cells[:2], f"{excess:.1f} |", *cells[2:], *"|" * (8 - len(cells)), flush=True)
