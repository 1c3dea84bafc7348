"""Simulated tables whose truth is known, for benchmarks/calibration.py."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy import stats
from scipy.signal import lfilter


@dataclass(frozen=True)
class Scenario:
    name: str
    model: str
    #: From a generator to a table with the columns `y` and `truth`.
    table: Callable
    #: The position of a term that is truly zero.
    idle: int | None = None
    #: A coefficient and its true value, whose interval is judged in place of the band.
    coefficient: tuple[str, float] | None = None
    options: dict = field(default_factory=dict)
    #: mgcv's formula, and the call of it that is told the truth about the noise.
    peer: str | None = None
    told: str | None = None


def autoregressive(rng, n, *coefficients, innovations=None):
    """Of variance 1, and stationary from its first row."""
    shocks = rng.normal(size=n + 1000) if innovations is None else innovations(n + 1000)
    impulse = lfilter([1], [1, *(-c for c in coefficients)], np.eye(1, 2000)[0])
    return lfilter([1], [1, *(-c for c in coefficients)], shocks)[1000:] / np.linalg.norm(impulse)


def long_memory(rng, n, d):
    """Fractionally integrated noise, whose spectrum is a power of the frequency."""
    steps = np.arange(1, 4 * n)
    weights = np.cumprod(np.append(1, (steps - 1 + d) / steps))
    return np.convolve(rng.normal(size=5 * n - 1), weights, "valid") / np.linalg.norm(weights)


def series(n, truth, noise, uneven=False):
    def table(rng):
        t = np.sort(rng.uniform(0, n, n)) if uneven else np.arange(float(n))
        return {"t": t, "truth": truth(t / n), "y": truth(t / n) + noise(rng, t), "z": rng.normal(size=n)}

    return table


def ar(*coefficients, white=0.0):
    return lambda rng, t: autoregressive(rng, len(t), *coefficients) + rng.normal(0, white, len(t))


def white(sd=1.0):
    return lambda rng, t: rng.normal(0, sd, len(t))


def continuous(memory):
    def noise(rng, t):
        links, out = np.exp(-np.diff(t, prepend=-np.inf) / memory), np.zeros(len(t) + 1)
        for i, shock in enumerate(rng.normal(size=len(t)) * np.sqrt(1 - links**2)):
            out[i + 1] = links[i] * out[i] + shock
        return out[1:] + rng.normal(0, 0.5, len(t))

    return noise


def lasting(d):
    return lambda rng, t: long_memory(rng, len(t), d)


def on_a_drift(rng, t):
    return autoregressive(rng, len(t), 0.7) + 0.6 * autoregressive(rng, len(t), 0.99)


def walk(rng, t):
    return 0.3 * rng.normal(size=len(t)).cumsum()


def on_a_walk(rng, t):
    return autoregressive(rng, len(t), 0.7) + walk(rng, t) / 4


def lagged_walk(rng, t):
    return 0.3 * ar(0.5)(rng, t).cumsum()


def heavy(rng, t):
    return autoregressive(rng, len(t), 0.8, innovations=lambda size: rng.standard_t(3, size) / 3**0.5)


def scattered(n, truth, level):
    def table(rng):
        x, z = rng.uniform(size=(2, n))
        return {"x": x, "z": z, "truth": truth(x), "y": truth(x) + rng.normal(0, level(x))}

    return table


def two_groups(rng):
    x, g = rng.uniform(size=200), np.where(np.arange(200) < 150, "a", "b")
    return {"x": x, "g": g, "truth": x, "y": x + rng.normal(0, np.where(g == "a", 0.05, 0.5))}


def panel(count, rows, shared):
    """Each id is in one of two groups, which do not differ."""

    def table(rng):
        t, ids = np.tile(np.arange(float(rows)), count), np.repeat(np.arange(count), rows)
        noise = np.concatenate([shared(rng, rows) for _ in range(count)]) + rng.normal(0, 0.5, len(t))
        group = np.where(ids % 2, "p", "q")
        return {"t": t, "id": ids, "g": group, "truth": np.sqrt(t), "y": np.sqrt(t) + noise}

    return table


def stacked(count, rows, shared):
    """Runs one after another, with no column that tells them apart."""

    def table(rng):
        return {
            name: values
            for name, values in panel(count, rows, shared)(rng).items()
            if name not in ("id", "g")
        }

    return table


def dated(rng):
    """A log whose idle input drifts as its noise does."""
    days = np.datetime64("2021-05-01") + np.arange(500)
    return {
        "day": days,
        "x": autoregressive(rng, 500, 0.9),
        "truth": np.zeros(500),
        "y": autoregressive(rng, 500, 0.8),
    }


def logged(n, memory, white=0.0, sensors=1):
    """Likewise with no time at all. Several sensors take turns."""

    def table(rng):
        x, y = (np.ravel([autoregressive(rng, n, memory) for _ in range(sensors)], "F") for _ in "xy")
        names = np.tile([f"s{k}" for k in range(sensors)], n)
        return {"g": names, "x": x, "truth": 0 * x, "y": y + rng.normal(0, white, len(y))}

    return table


def hourly(rng):
    """The hour starts again each day, and the drift goes on."""
    return {"x": np.arange(720) % 24, "truth": np.zeros(720), "y": autoregressive(rng, 720, 0.98)}


def reordered(table, key):
    def ordered(rng):
        columns = table(rng)
        rows = np.argsort(key(rng, columns))
        return {name: values[rows] for name, values in columns.items()}

    return ordered


def set_points(count, truth, own):
    """Eight readings at each, which share an error of this size."""

    def table(rng):
        x = np.linspace(0, 1, count).repeat(8)
        return {
            "x": x,
            "truth": truth(x),
            "y": truth(x) + rng.normal(0, own, count).repeat(8) + rng.normal(0, 0.1, len(x)),
        }

    return table


def spectrum(rng):
    x, places = np.linspace(0, 1, 200), np.linspace(0.08, 0.92, 7) + rng.uniform(-0.04, 0.04, 7)
    truth = rng.uniform(1, 5, 7) @ (1 / (1 + ((x - places[:, None]) / 0.012) ** 2))
    return {"x": x, "truth": truth, "y": truth + rng.normal(0, 0.2, 200)}


def line(u):
    return 2 * u


def wave(cycles, height=1.0):
    return lambda u: height * np.sin(2 * np.pi * cycles * u)


def season(u):
    return np.sin(2 * np.pi * 20 * u)


def known(rho):
    return f"bam({{}}, data = d, rho = {rho})"


SEASONAL, WAVES = "y ~ spline(t) + fourier(t, 1, period=12)", "y ~ s(t) + sin(pi * t / 6) + cos(pi * t / 6)"
GAULSS = "gam(list({}, ~ s(x)), family = gaulss(), data = d)"
CLUSTERS, BY_ID = {"noise": "cluster(id)"}, {"noise": "serial(t, by=id)"}

SCENARIOS = [
    Scenario("white, line", "y ~ t + z", series(200, line, white()), 1, peer="y ~ t + z"),
    Scenario("white, 30 rows", "y ~ t + z", series(30, line, white()), 1, peer="y ~ t + z"),
    Scenario("white, degree", "y ~ poly(t)", series(200, wave(1.5), white(0.3))),
    Scenario("white, spline", "y ~ spline(t)", series(300, wave(2), white(0.5)), peer="y ~ s(t, k = 40)"),
    Scenario("white, 25 cycles", "y ~ spline(t)", series(1000, wave(25), white(0.5))),
    Scenario(
        "white, bump", "y ~ spline(t)", series(300, lambda u: 1 / (1 + 200 * (u - 0.4) ** 2), white(0.1))
    ),
    Scenario(
        "white, heavy tails", "y ~ t + z", series(300, line, lambda rng, t: rng.standard_t(3, len(t))), 1
    ),
    Scenario(
        "white, additive", "y ~ spline(x) + spline(z)", scattered(400, wave(1), lambda x: 0.3 + 0 * x), 1
    ),
    Scenario(
        "AR 0.9, slope", "y ~ t", series(1000, line, ar(0.9)), None, ("t", 0.002), {}, "y ~ t", known(0.9)
    ),
    Scenario("AR 0.9, degree", "y ~ poly(t)", series(1000, line, ar(0.9))),
    Scenario(
        "AR 0.9, spline", "y ~ spline(t)", series(1000, line, ar(0.9)), peer="y ~ s(t)", told=known(0.9)
    ),
    Scenario(
        "AR 0.7, wave",
        "y ~ spline(t)",
        series(600, wave(2, 2), ar(0.7)),
        peer="y ~ s(t, k = 20)",
        told=known(0.7),
    ),
    Scenario(
        "AR 0.5, 60 rows",
        "y ~ t + z",
        series(60, line, ar(0.5)),
        1,
        ("t", 2 / 60),
        {},
        "y ~ t + z",
        known(0.5),
    ),
    Scenario(
        "drift and white", "y ~ t", series(500, line, ar(0.98, white=1)), None, ("t", 0.004), {}, "y ~ t"
    ),
    Scenario(
        "AR 0.8, no cycle", 'y ~ fourier(t, 1, period="auto")', series(300, lambda u: 0 * u, ar(0.8)), 0
    ),
    *(
        Scenario(f"season, AR {rho}", SEASONAL, series(240, season, ar(rho)), 0, peer=WAVES, told=known(rho))
        for rho in (0.3, 0.6, 0.9)
    ),
    Scenario(
        "uneven times", "y ~ spline(t)", series(500, wave(1, 2), continuous(8), uneven=True), peer="y ~ s(t)"
    ),
    Scenario("AR(2), spline", "y ~ spline(t)", series(800, line, ar(1.4, -0.48)), peer="y ~ s(t)"),
    Scenario(
        "long memory",
        "y ~ t",
        series(1000, line, lasting(0.3)),
        None,
        ("t", 0.002),
        {},
        "y ~ t",
    ),
    Scenario("long memory, spline", "y ~ spline(t)", series(600, wave(1, 2), lasting(0.4)), peer="y ~ s(t)"),
    Scenario("AR on a drift", "y ~ t", series(1500, line, on_a_drift), None, ("t", 2 / 1500), {}, "y ~ t"),
    Scenario("AR, heavy tails", "y ~ spline(t)", series(500, line, heavy), peer="y ~ s(t)", told=known(0.8)),
    Scenario("the same, Huber", "y ~ t", series(500, line, heavy), None, ("t", 0.004), {"loss": "huber"}),
    Scenario(
        "AR and varying",
        "y ~ t",
        series(800, line, lambda r, t: ar(0.7)(r, t) * np.exp(2 * t / len(t))),
        None,
        ("t", 0.0025),
        {},
        "y ~ t",
    ),
    Scenario(
        "varying, spline",
        "y ~ spline(x)",
        scattered(500, wave(1), lambda x: 0.05 + x**2),
        peer="y ~ s(x)",
        told=GAULSS,
    ),
    Scenario(
        "varying, idle input",
        "y ~ x + x:z",
        scattered(300, line, lambda x: 0.05 + x**3),
        1,
        peer="y ~ x + x:z",
    ),
    Scenario("two levels", "y ~ g * x", two_groups, 2, ("g[b]:x", 0), peer="y ~ g * x"),
    Scenario("the same, Huber", "y ~ g * x", two_groups, 2, ("g[b]:x", 0), {"loss": "huber"}),
    Scenario(
        "clusters",
        "y ~ g + spline(t)",
        panel(20, 10, lambda r, n: r.normal() * np.ones(n)),
        0,
        None,
        CLUSTERS,
    ),
    Scenario(
        "clusters with slopes",
        "y ~ g * spline(t)",
        panel(40, 10, lambda r, n: r.normal() * np.arange(n) / 3),
        2,
        None,
        CLUSTERS,
    ),
    Scenario(
        "a series for each id",
        "y ~ g + spline(t)",
        panel(12, 40, lambda r, n: autoregressive(r, n, 0.85)),
        0,
        None,
        BY_ID,
    ),
    Scenario("stacked runs", "y ~ spline(t)", stacked(5, 80, lambda r, n: autoregressive(r, n, 0.85))),
    Scenario("stacked levels", "y ~ spline(t)", stacked(10, 25, lambda r, n: r.normal() * np.ones(n))),
    Scenario("stacked slopes", "y ~ spline(t)", stacked(12, 15, lambda r, n: r.normal() * np.arange(n) / 5)),
    Scenario("an unused date", "y ~ x", dated, 0),
    Scenario("a shuffled date", "y ~ x", reordered(dated, lambda rng, _: rng.random(500)), 0),
    Scenario("a log with no time", "y ~ x", logged(300, 0.9), 0),
    Scenario("a log with no time, spline", "y ~ spline(x)", logged(400, 0.95, 0.7), 0),
    Scenario("a log of three sensors", "y ~ g + x", logged(120, 0.85, sensors=3), 1),
    Scenario("a log by the hour", "y ~ x", hourly, 0),
    Scenario("white, sorted by y", "y ~ x", reordered(logged(200, 0), lambda _, rows: rows["y"]), 0),
    Scenario(
        "6 set points, white", "y ~ spline(x)", set_points(6, lambda u: 3 / (1 + np.exp(5 - 12 * u)), 0)
    ),
    Scenario("6 set points", "y ~ spline(x)", set_points(6, lambda u: 15 * u, 0.25)),
    Scenario("9 set points, bent", "y ~ poly(x)", set_points(9, lambda u: 12 * np.exp(u), 0.25)),
    Scenario("AR 0.8, a step", "y ~ spline(t)", series(500, lambda u: u + 6 * (u > 0.6), ar(0.8))),
    Scenario("AR on a drift, spline", "y ~ spline(t)", series(800, line, on_a_drift)),
    Scenario("AR on a drift, wave", "y ~ spline(t)", series(800, wave(1, 2), on_a_drift)),
    Scenario("a walk, slope", "y ~ t", series(200, line, walk), None, ("t", 0.01)),
    Scenario("a lagged walk, slope", "y ~ t", series(400, line, lagged_walk), None, ("t", 0.005)),
    Scenario("a walk, 30,000 rows", "y ~ t", series(30_000, line, walk), None, ("t", 2 / 30_000)),
    Scenario("AR on a walk", "y ~ t", series(2000, line, on_a_walk), None, ("t", 0.001)),
    Scenario("a walk, 60 rows", "y ~ spline(t)", series(60, line, walk)),
    Scenario("AR 0.85, 60 rows", "y ~ spline(t)", series(60, line, ar(0.85))),
    Scenario("AR 0.85, 30 rows", "y ~ spline(t)", series(30, line, ar(0.85))),
    Scenario("white, a wave in 40 rows", "y ~ spline(t)", series(40, wave(1.5), white(0.3))),
    Scenario("white, seven peaks", "y ~ spline(x)", spectrum),
]


def at_quantile(name, model, tau, n, mean, sd=np.ones_like, noise=stats.norm, correlation=0.0):
    """The noise is `sd` times any distribution, and follows a normal autoregression. z is idle."""

    def table(rng):
        x = np.arange(n) / n if correlation else rng.uniform(0, 1, n)
        draws = noise.ppf(stats.norm.cdf(autoregressive(rng, n, correlation)))
        truth = mean(x) + sd(x) * noise.ppf(tau)
        return {"x": x, "z": rng.normal(size=n), "y": mean(x) + sd(x) * draws, "truth": truth}

    return Scenario(f"quantile {tau}, {name}", f"y ~ {model} + z", table, 1, options={"quantile": tau})


SCENARIOS += [
    at_quantile("60 rows", "x", 0.5, 60, lambda x: 2 * x),
    at_quantile("a fan", "x", 0.9, 400, lambda x: x, lambda x: 0.2 + 2 * x),
    at_quantile("a skewed fan", "x", 0.1, 400, lambda x: x, lambda x: 2 - 1.5 * x, stats.lognorm(0.7)),
    at_quantile("heavy tails", "poly(x)", 0.75, 500, lambda x: 20 * x * (1 - x), noise=stats.t(1.5)),
    at_quantile("a smooth curve", "spline(x)", 0.8, 400, lambda x: 4 * np.cos(7 * x) * x),
    at_quantile(
        "a wavy level", "spline(x)", 0.95, 1500, np.exp, lambda x: 1 + 0.7 * np.cos(8 * x), stats.gumbel_r
    ),
    at_quantile("serial", "x", 0.7, 600, lambda x: x, correlation=0.8),
    at_quantile("a serial curve", "spline(x)", 0.7, 600, lambda x: 3 * np.sin(5 * x), correlation=0.6),
]
