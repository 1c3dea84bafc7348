"""Whether chosen knots, sizes and columns are honest: python benchmarks/calibration_choices.py [PATTERN ...].

For each scenario: how much of the true curve the 95% bands cover, how often they cover one marked place, how often an
idle effect has p < 0.05, and the curve's root mean square and greatest error over the range, in units of the noise.
"""

import argparse
import fnmatch
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

import basisfit as bf


def uniform(rng, n):
    return rng.uniform(size=n)


def skewed(rng, n):
    x = rng.lognormal(0, 1.2, n)
    return x / x.max()


def clustered(rng, n):
    return np.linspace(0.02, 1, 6)[np.arange(n) % 6] + rng.normal(0, 0.004, n)


def normal(rng, n):
    return rng.normal(size=n)


def spoilt(rng, n):
    return rng.normal(size=n) + 50 * rng.choice([-1, 0, 1], n, p=[0.03, 0.94, 0.03])


@dataclass
class Scenario:
    model: str
    truth: Callable
    n: int
    sd: float
    marked: float | None = None
    #: Gives the p-values of a fit's idle effects.
    idle: Callable | None = None
    draw: Callable = uniform
    noise: Callable = normal
    options: dict = field(default_factory=dict)

    def run(self, rng):
        x = self.draw(rng, self.n)
        table = {"x": x, "z": uniform(rng, self.n), "y": self.truth(x) + self.sd * self.noise(rng, self.n)}
        fit = bf.fit(f"y ~ {self.model}", table, **self.options)
        grid = np.append(np.linspace(x.min(), x.max(), 4000), self.marked or x[0])
        lower, upper = fit.interval({"x": grid, "z": rng.permutation(np.resize(table["z"], len(grid)))})
        errors = np.abs((lower + upper) / 2 - self.truth(grid))
        covered = errors <= (upper - lower) / 2
        return (
            covered.mean(),
            covered[-1] if self.marked else np.nan,
            np.mean(np.less(self.idle(fit), 0.05)) if self.idle else np.nan,
            np.sqrt(np.mean(errors**2)) / self.sd,
            errors.max() / self.sd,
            fit.edf,
        )


def peak(height, centre, width):
    return lambda x: height * np.exp(-0.5 * ((x - centre) / width) ** 2)


def peaks(x):
    return peak(10, 0.2, 0.002)(x) + peak(5, 0.5, 0.02)(x) - peak(8, 0.8, 0.004)(x) + 3 * x**2


def doppler(x):
    return np.sqrt(x * (1 - x)) * np.sin(2.1 * np.pi / (x + 0.05))


def parabola(x):
    return 1 + x - 2 * x**2


def last_term(fit):
    return fit.terms[-1].pvalue


def high_powers(fit):
    return fit.pvalues[3:]


FORWARD, TUKEY = {"select": "forward"}, {"loss": "tukey"}
SCENARIOS = {
    "peak": Scenario("spline(x)", peak(20, 0.4, 0.003), 2000, 1, 0.4),
    "peak-needle": Scenario("spline(x)", peak(3, 0.37, 0.0005 / 2**0.5), 50_000, 0.1, 0.37),
    "peak-faint": Scenario("spline(x)", peak(4, 0.3, 0.01), 1000, 1, 0.3),
    "peak-outliers": Scenario("spline(x)", peak(20, 0.6, 0.005), 1000, 1, 0.6, noise=spoilt, options=TUKEY),
    "peak-idle-term": Scenario("spline(x) + spline(z)", peak(15, 0.7, 0.01), 500, 1, 0.7, last_term),
    "peak-three": Scenario("spline(x)", peaks, 3000, 0.5, 0.2),
    "step": Scenario("spline(x)", lambda x: (x > 0.4) + np.sin(4 * x), 500, 0.1),
    "kink": Scenario("spline(x)", lambda x: np.abs(x - 0.4), 500, 0.01, 0.4),
    "doppler": Scenario("spline(x)", doppler, 2000, 0.05),
    "smooth-wave": Scenario("spline(x)", lambda x: np.sin(9 * x), 500, 0.2),
    "smooth-growth": Scenario("spline(x)", lambda x: np.exp(5 * x), 500, 0.5),
    "degree-parabola": Scenario("poly(x)", parabola, 100, 0.1),
    "degree-root": Scenario("poly(x)", np.sqrt, 400, 0.05),
    "degree-few-rows": Scenario("poly(x)", lambda x: np.sin(6 * x), 15, 0.3),
    "degree-skewed": Scenario("poly(x)", np.sqrt, 150, 0.01, draw=skewed),
    "degree-clustered": Scenario("poly(x)", np.sqrt, 90, 0.01, draw=clustered),
    "degree-idle": Scenario("x + poly(z)", lambda x: x, 50, 1, idle=last_term),
    "harmonics": Scenario("fourier(x, period=1)", lambda x: np.exp(np.sin(2 * np.pi * x)), 200, 0.2),
    "harmonics-idle": Scenario("x + fourier(z, period=1)", lambda x: x, 50, 1, idle=last_term),
    "select-clear": Scenario("poly(x, 5)", parabola, 100, 0.03, idle=high_powers, options=FORWARD),
    "select-unclear": Scenario("poly(x, 5)", parabola, 100, 0.3, idle=high_powers, options=FORWARD),
    "select-idle": Scenario("poly(x, 5) + poly(z, 3)", parabola, 60, 0.1, idle=last_term, options=FORWARD),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1000)
    given = parser.parse_args()
    warnings.simplefilter("ignore", bf.BasisfitWarning)
    print(
        "| Scenario | Covered | At the mark | False positives | Error | Greatest | edf |\n" + "|---" * 7 + "|"
    )
    for name, scenario in SCENARIOS.items():
        if any(fnmatch.fnmatch(name, pattern) for pattern in given.patterns):
            means = np.mean(
                [scenario.run(np.random.default_rng(given.seed + i)) for i in range(given.runs)], axis=0
            )
            shares = ["" if np.isnan(share) else f"{share:.1%}" for share in means[:3]]
            print("|", " | ".join([name, *shares, *(f"{mean:.3g}" for mean in means[3:])]), "|", flush=True)


if __name__ == "__main__":
    main()
