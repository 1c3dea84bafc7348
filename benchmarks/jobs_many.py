"""Many curves on one x, and dictionaries learned from them."""

import time
from functools import partial

import numpy as np
from job import Job, SelfTimed
from jobs_splines import DRAWS

import basisfit as bf

#: The peer's smoother is timed on this many curves, and the curves are compared on them.
SOME = 20


def curves(rows, count, shapes, draw="grid", weighted=False):
    def make(scale):
        rng = np.random.default_rng(0)
        x, weights = DRAWS[draw](rng, (1, rows))[0], rng.uniform(0.5, 2, rows) if weighted else None
        truth = shapes(rng, x[:, None], max(100, int(count * scale)))
        noise = rng.normal(size=truth.shape) * rng.uniform(0.1, 0.3, truth.shape[1])
        Y = truth + (noise if weights is None else noise / np.sqrt(weights)[:, None])
        return {"x": x, "Y": Y, "weights": weights, "truth": truth[:, :SOME].copy()}

    return make


def quintics(rng, x, count):
    return x ** np.arange(6) @ rng.normal(size=(6, count))


def waves(rng, x, count):
    return np.sin(rng.uniform(3, 20, count) * x + rng.uniform(0, 6, count))


def fit_many(model, data):
    fits = bf.fit_many(model, data["x"], data["Y"], weights=data["weights"])
    assert len(fits.stderr if "poly" in model else fits.table()) == data["Y"].shape[1]
    return lambda: fits.predict(data["x"])[:, :SOME]


def polyfit(degree, data):
    roots = None if data["weights"] is None else np.sqrt(data["weights"])
    coef = np.polyfit(data["x"], data["Y"], degree, w=roots, full=True)[0]
    return lambda: np.polyval(coef[:, :SOME], data["x"][:, None])


def smoothing_splines(data):
    from scipy.interpolate import make_smoothing_spline

    x, start = data["x"] * len(data["x"]) / 10, time.perf_counter()  # Its search assumes units like these.
    splines = [make_smoothing_spline(x, y, data["weights"]) for y in data["Y"].T[:SOME]]
    seconds = (time.perf_counter() - start) * data["Y"].shape[1] / SOME
    return SelfTimed(seconds, 0, lambda: np.transpose([spline(x) for spline in splines]))


def near_the_truth(data, ours, peer):
    mine, theirs = (np.sqrt(np.mean((curve - data["truth"]) ** 2)) for curve in (ours, peer))
    return mine <= 1.1 * theirs, f"error {mine:.3g} against {theirs:.3g}"


def sparse_curves(rows, size, sparsity, count, noise, learned=False):
    def make(scale):
        rng, n = np.random.default_rng(0), max(20 * size, int(count * scale))
        atoms, Y = (
            rng.normal(size=(rows, size)),
            rng.normal(0, noise, (n, rows)).T,
        )  # SPAMS needs this layout.
        atoms /= np.linalg.norm(atoms, axis=0)
        for used in rng.random((n, size)).argpartition(sparsity)[:, :sparsity].T:
            Y += atoms[:, used] * rng.normal(size=n)
        basis = bf.learn_basis(None, Y, size, sparsity) if learned else None
        return {"Y": Y, "atoms": atoms, "size": size, "sparsity": sparsity, "basis": basis}

    return make


def learn(data):
    basis = bf.learn_basis(None, data["Y"], data["size"], data["sparsity"])
    return lambda: basis.atoms


def train_dl(data):
    import spams

    # The lasso's codes find more atoms than those of OMP do, and sooner.
    atoms = spams.trainDL(
        data["Y"], K=data["size"], mode=2, lambda1=0.15, iter=500, batchsize=512, verbose=False
    )
    return lambda: atoms


def as_many_atoms(data, ours, peer):
    unit = (atoms / np.linalg.norm(atoms, axis=0) for atoms in (ours, peer))
    mine, theirs = (np.sum(abs(atoms.T @ data["atoms"]).max(axis=0) > 0.99) for atoms in unit)
    return mine >= theirs, f"{mine} atoms of {data['size']} against {theirs}"


def encode(data):
    codes = data["basis"].encode(data["Y"])
    return lambda: codes[:, :2000]


def omp(data):
    import spams

    codes = spams.omp(data["Y"], np.array(data["basis"].atoms, order="F"), L=data["sparsity"])
    return lambda: codes[:, :2000].toarray()


def polynomials(name, title, degree, data):
    ours = partial(fit_many, f"poly(x, {degree})")
    return Job(name, f"Degree {degree}, {title}", "`np.polyfit`", 5, data, ours, partial(polyfit, degree))


def smoothers(name, title, data):
    peer, ours = f"`make_smoothing_spline`, timed on {SOME}", partial(fit_many, "spline(x)")
    return Job(name, f"`spline(x)`, {title}", peer, 2000, data, ours, smoothing_splines, near_the_truth)


def dictionaries(suffix, rows, size, sparsity, count, noise):
    title, problem = (
        f"{count:,} curves of {rows} points, {sparsity} of {size} atoms",
        (rows, size, sparsity, count, noise),
    )
    return [
        Job(
            f"atoms{suffix}",
            f"Learning from {title}",
            "SPAMS `trainDL`",
            2,
            sparse_curves(*problem),
            learn,
            train_dl,
            as_many_atoms,
        ),
        Job(
            f"codes{suffix}",
            f"Encoding {title}",
            "SPAMS `omp`",
            1.5,
            sparse_curves(*problem, learned=True),
            encode,
            omp,
        ),
    ]


JOBS = [
    polynomials("many", "10,000 curves of 1,000 points", 5, curves(1000, 10_000, quintics)),
    polynomials(
        "many-varied",
        "30,000 weighted curves of 400 skewed points",
        8,
        curves(400, 30_000, quintics, "beta", True),
    ),
    smoothers("many-splines", "10,000 curves of 1,000 points", curves(1000, 10_000, waves)),
    smoothers(
        "many-splines-varied",
        "5,000 weighted curves of 600 skewed points",
        curves(600, 5000, waves, "skewed grid", True),
    ),
    *dictionaries("", 64, 128, 5, 50_000, 0.02),
    *dictionaries("-varied", 40, 100, 4, 30_000, 0.04),
]
