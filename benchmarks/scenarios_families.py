"""Counts, proportions and positive amounts for benchmarks/calibration.py. Their `truth` is the mean."""

import numpy as np
from scenarios import Scenario, autoregressive, wave
from scipy.special import expit, ndtri
from scipy.stats import norm, poisson


def drawn(n, curve, family, draw, trials):
    def table(rng):
        x, z, w = *rng.uniform(size=(2, n)), trials(rng, n)
        mean = expit(curve(x)) if family == "binomial" else np.exp(curve(x))
        return {"x": x, "z": z, "w": w, "id": np.arange(n) // 10, "truth": mean, "y": draw(rng, mean, w)}

    return table


def events(rng, mean, _):
    return (rng.random(len(mean)) < mean).astype(float)


def counts(rng, mean, _):
    return rng.poisson(mean)


def clumped(shape):
    """Counts whose variance is mean + mean² / shape(mean)."""
    return lambda rng, mean, _: rng.poisson(mean * rng.gamma(shape(mean), 1 / shape(mean), len(mean)))


def shares(spread=None):
    def draw(rng, mean, trials):
        return (
            rng.binomial(trials, mean if spread is None else rng.beta(spread * mean, spread * (1 - mean)))
            / trials
        )

    return draw


def unequal(rng, n):
    """From a few trials to thousands."""
    return np.ceil(rng.lognormal(4, 1.2, n)).astype(int)


def amounts(shape):
    return lambda rng, mean, _: rng.gamma(shape, mean / shape)


def shared_events(rng, mean, _):
    """Ten rows share half of the variance of what decides them."""
    latent = (rng.normal(size=len(mean) // 10).repeat(10) + rng.normal(size=len(mean))) / np.sqrt(2)
    return (latent < ndtri(mean)).astype(float)


def running_counts(rng):
    x, mean = np.arange(400.0), np.exp(1 + np.arange(400) / 400)
    y = poisson.ppf(norm.cdf(autoregressive(rng, 400, 0.7)), mean)
    return {"x": x, "z": autoregressive(rng, 400, 0.9), "truth": mean, "y": y}


def scenario(name, model, n, curve, family, draw, trials=lambda rng, n: rng.integers(5, 30, n), **options):
    idle = 1 if "z" in model else None
    return Scenario(
        name, f"y ~ {model}", drawn(n, curve, family, draw, trials), idle, None, {"family": family} | options
    )


def slope(start, rise):
    return lambda x: start + rise * x


def raised(level, height=1.0, cycles=1.0):
    return lambda x: level + wave(cycles, height)(x)


ADDITIVE = "spline(x) + spline(z)"

FAMILY_SCENARIOS = [
    scenario("binomial, line", "x + z", 100, slope(-1, 2), "binomial", events),
    scenario("binomial, splines", ADDITIVE, 500, raised(0, 2), "binomial", events),
    scenario("binomial, rare", ADDITIVE, 2000, raised(-4), "binomial", events),
    scenario("binomial, degree", "poly(x) + z", 500, raised(0, 2), "binomial", events),
    scenario("binomial, kernel", "kernel(x)", 200, raised(0, 2), "binomial", events),
    scenario("binomial, trials", ADDITIVE, 100, raised(0), "binomial", shares(), weights="w"),
    scenario("binomial, overdispersed", ADDITIVE, 100, raised(0), "binomial", shares(8), weights="w"),
    scenario(
        "binomial, unequal trials", "x + z", 150, slope(-2, 1), "binomial", shares(30), unequal, weights="w"
    ),
    scenario(
        "binomial, clusters", "x + z", 400, slope(-1, 2), "binomial", shared_events, noise="cluster(id)"
    ),
    scenario("Poisson, line", "x + z", 40, slope(1, 1), "poisson", counts),
    scenario("Poisson, splines", ADDITIVE, 300, raised(1, cycles=2), "poisson", counts),
    scenario("Poisson, sparse", ADDITIVE, 1000, raised(-2.5), "poisson", counts),
    scenario("Poisson, no cycle", 'x + fourier(z, 1, period="auto")', 200, slope(-1, 1), "poisson", counts),
    scenario("Poisson, overdispersed", ADDITIVE, 300, raised(1), "poisson", clumped(lambda mean: mean / 2)),
    scenario("Poisson, clumped", ADDITIVE, 300, raised(1.5, 1.5), "poisson", clumped(lambda mean: 2)),
    scenario("Poisson, clumped line", "x + z", 300, slope(0, 3), "poisson", clumped(lambda mean: 2)),
    Scenario(
        "Poisson, serial", "y ~ x + z", running_counts, 1, None, {"family": "poisson", "noise": "serial(x)"}
    ),
    scenario("negbin, line", "x + z", 60, slope(1, 1), "negbin", clumped(lambda mean: 1.5)),
    scenario("negbin, splines", ADDITIVE, 300, raised(1.5, 1.5), "negbin", clumped(lambda mean: 2)),
    scenario("gamma, line", "x + z", 40, slope(0, 2), "gamma", amounts(2)),
    scenario("gamma, splines", ADDITIVE, 300, raised(0), "gamma", amounts(1)),
]
