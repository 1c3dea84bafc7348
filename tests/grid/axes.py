"""The axes of the grid, and the cases drawn from them. A new option is one more table in AXES."""

import random
import zlib
from dataclasses import dataclass
from itertools import combinations, product

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
from scipy.special import expit, ndtr

import basisfit as bf

CUSTOM = {"hump": lambda u: 1 / (1 + u**2), "step": np.tanh}

#: Curves at points that cover every x, in its units. They are cubics, so their atoms are too.
POINTS = np.linspace(-1, 5, 13)
LEARNED = bf.learn_basis(POINTS, np.column_stack([POINTS**2, POINTS**3 - 9 * POINTS]), 2)

#: In units of x.
SEARCHED_RANGE = 2, 7

#: {unit} is the unit of x, and {more} is where a spline takes `by=` and `shape=`.
BASES = {
    "line": "x",
    "poly": "poly(x, 3)",
    "poly_chosen": "poly(x)",
    "fourier": "fourier(x, 2, period=4*{unit})",
    "fourier_searched": "fourier(x, 1, period=({}*{{unit}}, {}*{{unit}}))".format(*SEARCHED_RANGE),
    "spline": "spline(x, k=8, penalty=0.001{more})",
    "spline_chosen": "spline(x{more})",
    "spline_periodic": "spline(x, k=8, period=4*{unit}{more})",
    "spline_unpenalised": "spline(x, k=6, penalty=0{more})",
    "kernel": 'kernel(x, kind="matern52", width={unit}, penalty=0.1)',
    "kernel_centres": "kernel(x, width={unit}, centers=8)",
    "kernel_tuned": "kernel(x)",
    "factor": "factor(h)",
    "random": "random(h)",
    "custom": None,
    "atoms": None,
}

#: Terms with unknown parameters, each with a curve of its kind for test_parameters.py to add to the table.
PARAMETRIC = {
    "decay(x, 1)": lambda x: 20 * np.exp(-x),
    "peaks(x, 1)": lambda x: 20 * np.exp(-((x - 2) ** 2)),
    "sigmoid(x)": lambda x: 20 * np.tanh(x - 2),
    "segments(x, breaks=1)": lambda x: 10 * abs(x - 2.2),
    "rational(x, 1, 1)": lambda x: 40 / (x + 2),
}

#: For test_products.py.
LOW_RANK = ["lowrank(x, z, g, h)", "lowrank(x, z, factor(h), rank=2, k=8)"]

#: What the basis is combined with: as text, and as objects for the bases that have no text.
FORMS = {
    "alone": ("{}", lambda basis: basis),
    "no_intercept": ("{} - 1", lambda basis: basis - 1),
    "sum": ("{} + z + g", lambda basis: basis + "z" + "g"),
    "plus_spline": ("{} + spline(z, k=5)", lambda basis: basis + bf.spline("z", k=5)),
    "times_factor": ("{} * g", lambda basis: basis * "g"),
    "times_number": ("{} * z", lambda basis: basis * "z"),
    "times_spline": ("{} * spline(z, k=4)", lambda basis: basis * bf.spline("z", k=4)),
    "by_factor": ("{}", None),
}

#: These three give keyword options. `Case` moves a shape into the model, and fills in a fixed point.
WEIGHTS = {
    "unweighted": {},
    "weights": {"weights": "w"},
    "sigma": {"sigma": "s"},
    "sigma_x": {"sigma": "s", "sigma_x": {"x": "sx"}},
    "covariance": {"sigma": "s"},  # `Case` makes a matrix of it.
}
LOSSES = {
    "squared": {},
    "huber": {"loss": "huber"},
    "tukey": {"loss": "tukey"},
    "quantile": {"quantile": 0.75},
}
NOISES = {
    "auto": {},
    "independent": {"noise": "independent"},
    "serial": {"noise": "serial(t)"},
    "serial_varying": {"noise": "serial(t, by=g) + varying(z)"},
    "cluster": {"noise": "cluster(id)"},
}
CONSTRAINTS = {
    "free": {},
    "through": {"through": True},
    "increasing": {"shape": "increasing"},
    "concave_through": {"shape": "concave", "through": True},
    "select": {"select": "forward"},
    "ridge": {"ridge": 2.0},
    "ridge_chosen": {"ridge": "auto"},
    "select_ridge": {"select": "forward", "ridge": 2.0},
}

#: For test_families.py: the options, the mean at η, its variance given θ, and a draw about it.
FAMILIES = {
    "logit": ({"family": "binomial"}, expit, lambda m, _: m * (1 - m), lambda r, m: r.binomial(1, m)),
    "probit": (
        {"family": "binomial", "link": "probit"},
        ndtr,
        lambda m, _: m * (1 - m),
        lambda r, m: r.binomial(1, m),
    ),
    "poisson": ({"family": "poisson"}, np.exp, lambda m, _: m, lambda r, m: r.poisson(m)),
    "negbin": (
        {"family": "negbin"},
        np.exp,
        lambda m, t: m + m * m / t,
        lambda r, m: r.poisson(r.gamma(3, m / 3)),
    ),
    "gamma": ({"family": "gamma"}, np.exp, lambda m, _: m * m, lambda r, m: r.gamma(3, m / 3)),
}


def written(write, path):
    write(path)
    return path


SOURCES = {
    "dict": lambda table, folder: table,
    "arrays": lambda table, folder: {name: table[name] for name in [*"xzght", "id"]},
    "pandas": lambda table, folder: pd.DataFrame(table),
    "polars": lambda table, folder: pl.DataFrame(table),
    "csv": lambda table, folder: written(pl.DataFrame(table).write_csv, folder / "rows.csv"),
    "parquet": lambda table, folder: written(pl.DataFrame(table).write_parquet, folder / "rows.parquet"),
    "dask": lambda table, folder: dd.from_pandas(pd.DataFrame(table), npartitions=3),
}

#: The last is past the sample's size, and large enough for the compiled loops.
SIZES = {"hundreds": 150, "dozen": 12, "three": 3, "thousands": 12_000}

#: Changes to an ordinary table, and then the units of x and y.
DATA = {
    "ordinary": (lambda t: {}, 1.0, 1.0),
    "constant_y": (lambda t: {"y": np.full_like(t["y"], 2.5)}, 1.0, 1.0),
    "one_level": (lambda t: {"g": np.full_like(t["g"], "a")}, 1.0, 1.0),
    "tied_x": (lambda t: {"x": t["x"].round()}, 1.0, 1.0),
    "huge": (lambda t: {}, 1e9, 1e40),
    "tiny": (lambda t: {}, 1e-9, 1e-40),
}

#: No two values, on any axes, share a name.
AXES = {
    "basis": BASES,
    "form": FORMS,
    "weights": WEIGHTS,
    "loss": LOSSES,
    "noise": NOISES,
    "constraint": CONSTRAINTS,
    "source": SOURCES,
    "size": SIZES,
    "data": DATA,
}
OPTION_AXES = "weights", "loss", "noise", "constraint"

#: Pairs of values that the model language cannot write, that are always refused, or that no memory holds.
SPLINES = {name for name in BASES if name.startswith("spline")}
UNWRITABLE = {
    ("random", "times_spline"),
    *product(BASES.keys() - SPLINES, ["by_factor"]),
    *product(BASES.keys() - (SPLINES - {"spline_periodic"}), ["increasing", "concave_through"]),
    *product(["factor", "random"], ["sigma_x"]),
    ("sigma_x", "quantile"),
    ("sigma_x", "serial_varying"),
    ("sigma_x", "tied_x"),  # A curve may wind through each tied x in many ways, so there is no one optimum.
    *product(
        ["covariance"], ["huber", "tukey", "quantile", "serial", "serial_varying", "cluster", "thousands"]
    ),
}
#: Pairs that take seconds each, which the quick slice leaves to the longer runs.
SLOW = {*product(["kernel", "kernel_tuned"], ["thousands", "times_spline"]), ("kernel_centres", "thousands")}

#: Where no new pair is at stake, the slice takes these: they are quick, and cannot hide behind a refusal.
PREFERRED = {"auto", "squared", "dict", "hundreds", "ordinary"}


@dataclass
class Case:
    """One value of each axis, and the table, model and options that they stand for."""

    values: tuple[str, ...]
    seed: int

    def __post_init__(self):
        self.choice = dict(zip(AXES, self.values, strict=True))
        self.change, self.x_unit, self.y_unit = DATA[self.choice["data"]]
        self.options = {k: v for axis in OPTION_AXES for k, v in AXES[axis][self.choice[axis]].items()}
        self.shape = self.options.pop("shape", None)
        self.is_custom = self.choice["basis"] == "custom"
        self.point = {"x": self.x_unit, "z": 0.25, "g": "a", "h": "q", "y": 1.5 * self.y_unit}
        if self.choice["weights"] == "covariance":
            sd, rows = self.table()["s"], np.arange(SIZES[self.choice["size"]])
            self.options["sigma"] = np.outer(sd, sd) * 0.4 ** abs(rows[:, None] - rows)
        if "through" in self.options:
            self.options["through"] = [{name: self.point[name] for name in [*self.inputs(), "y"]}]

    def __str__(self):
        return "-".join(self.values)

    def inputs(self):
        others = FORMS[self.choice["form"]][0] + "g" * (self.choice["form"] == "by_factor")
        return [
            "h" if self.choice["basis"] in ("factor", "random") else "x",
            *(n for n in "zg" if n in others),
        ]

    def table(self):
        rng, n = (
            np.random.default_rng([self.seed, zlib.crc32(str(self).encode())]),
            SIZES[self.choice["size"]],
        )
        x, z, sd = rng.uniform(-1, 5, n), rng.uniform(-1, 2, n), rng.uniform(0.1, 0.3, n)
        g, h = (rng.permutation(np.resize(list(levels), n)) for levels in ["abac", "qpqrs"])
        y = np.sin(np.pi * x / 2) + 0.4 * x + z * (1 + 0.1 * x) + (g == "b") - (h == "r") + rng.normal(0, sd)
        y[5::25] += 6 * ("loss" in self.options)
        table = {"x": x, "z": z, "g": g, "h": h, "y": y, "w": (np.arange(n) % 7 != 4) * 0.04 / sd**2}
        table |= {"t": np.arange(float(n)), "id": np.arange(n) // 2 % 25}
        table |= self.change(table) | {"sx": sd / 10 * self.x_unit}
        return table | {"x": table["x"] * self.x_unit, "y": table["y"] * self.y_unit, "s": sd * self.y_unit}

    def model(self):
        form, combined = FORMS[self.choice["form"]]
        if self.choice["basis"] == "atoms":
            return combined(
                bf.learn_basis(POINTS * self.x_unit, LEARNED.atoms * [2, 1], 2).term("x", penalty=0)
            )
        if self.is_custom:
            basis = bf.custom("x", {name: lambda x, f=f: f(x / self.x_unit) for name, f in CUSTOM.items()})
            return combined(basis)
        more = ", by=g" * (self.choice["form"] == "by_factor") + f', shape="{self.shape}"' * bool(self.shape)
        return form.format(BASES[self.choice["basis"]].format(unit=self.x_unit, more=more))

    def fit(self, folder):
        table, options = self.table(), {"y": "y"} | self.options
        if self.choice["source"] == "arrays":
            named = [name for name in ("y", "weights", "sigma") if isinstance(options.get(name), str)]
            options |= {name: table[options[name]] for name in named}
            options |= {"sigma_x": {"x": table["sx"]}} if "sigma_x" in options else {}
        return bf.fit(self.model(), SOURCES[self.choice["source"]](table, folder), **options)

    def must_fit(self):
        """Whether there are rows enough, and no refusal that the manual lists can apply."""
        all_penalised = self.choice["basis"].startswith(("random", "spline", "kernel"))
        return (
            SIZES[self.choice["size"]] >= 100
            and self.choice["data"] != "constant_y"
            and not ("select" in self.options and all_penalised)
        )


def pairs(values):
    return set(combinations(values, 2))


def covering_cases(seed):
    """Few cases that between them hold every pair of values, found greedily."""
    rng, axes, barred = random.Random(seed), [list(axis) for axis in AXES.values()], UNWRITABLE | SLOW
    position = {value: i for i, axis in enumerate(axes) for value in axis}
    left = {pair for a, b in combinations(axes, 2) for pair in product(a, b)} - barred
    while left:
        chosen = rng.choice(sorted(left))
        for axis in [axis for axis in axes if not set(axis) & set(chosen)]:
            trials = [tuple(sorted([*chosen, value], key=position.get)) for value in axis]
            chosen = max(
                (trial for trial in trials if not pairs(trial) & barred),
                key=lambda trial: (len(pairs(trial) & left), len(PREFERRED & set(trial)), rng.random()),
            )
        left -= pairs(chosen)
        yield Case(chosen, seed)


def random_cases(seed, count):
    """Half of them on ordinary data."""
    rng = random.Random(seed)
    while count:
        choice = {name: rng.choice(list(axis)) for name, axis in AXES.items()}
        values = tuple((choice | ({"data": "ordinary"} if count % 2 else {})).values())
        if not pairs(values) & UNWRITABLE:
            count -= 1
            yield Case(values, seed)
