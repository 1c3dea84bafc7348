"""Sobol's indices, against the curve on every combination of the inputs' values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import basisfit as bf
from basisfit.result.marginal import Marginal

pytestmark = pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning")


def table(n=300):
    """Each input takes few values, unevenly."""
    rng = np.random.default_rng(0)
    a, b, c = (rng.choice(rng.uniform(1, 3, 9), n, p=rng.dirichlet(np.full(9, 5))) for _ in range(3))
    g = rng.choice(list("pqr"), n, p=[0.5, 0.3, 0.2])
    y = 100 + np.sin(2 * a) * b + c**2 * (1 + 0.3 * (g == "q")) + a * b * c / 5 + rng.normal(0, 0.2, n)
    return {"a": a, "b": b, "c": c, "g": g, "y": y}


def enumerated(fit, data, names, **options):
    values, counts = zip(*(np.unique(data[name], return_counts=True) for name in names), strict=True)
    grids, shares = np.meshgrid(*values, indexing="ij"), np.prod(np.meshgrid(*counts, indexing="ij"), axis=0)
    curve = fit.predict({n: grid.ravel() for n, grid in zip(names, grids, strict=True)}, **options)

    def variance_of_mean(over):
        means = (
            np.average(curve.reshape(shares.shape), over, shares, keepdims=True)
            if over
            else curve.reshape(shares.shape)
        )
        return np.average(
            (means - np.average(curve, weights=shares.ravel())) ** 2 + 0 * shares, weights=shares
        )

    axes, whole = range(len(names)), variance_of_mean(())
    main = [variance_of_mean(tuple(k for k in axes if k != j)) / whole for j in axes]
    return np.array([main, [1 - variance_of_mean((j,)) / whole for j in axes]])


@pytest.mark.parametrize(
    ("model", "exact"),
    [
        ("spline(a, k=5) + log(b) + poly(b, 2) + g", True),
        ("spline(a, k=5) * spline(b, k=4) + c * g + a:b:c", True),
        ("poly(a, b, c, 3) + random(g):c", True),
        ("kernel(a, b, c, width=1.5, penalty=0.1) + fourier(a, 1)", True),
        ('kernel(a, b, g, kind="gaussian") + c', True),
        ("lowrank(a, b, c, g, rank=2)", True),
        ("a + factor(a > 2):b", True),
        ('kernel(a, b, c, kind="matern32", width=1, centers=30, penalty=0.1) + g', False),
        ("I(a * b) + c", False),
    ],
)
def test_against_every_combination(model, exact):
    fit = bf.fit(f"y ~ {model}", data := table())
    found = fit.sensitivity()
    assert found.columns == ("input", "main", "total")
    assert any("quasi-random" in note for note in found.notes) != exact
    assert_allclose(
        [found["main"], found["total"]], enumerated(fit, data, found["input"]), atol=1e-9 if exact else 3e-3
    )


def test_a_family_and_a_left_side_have_both_scales():
    data = table() | {"y": table()["y"].round() - 97}
    for fit, scales in [
        (bf.fit("y ~ a + b + c", data, family="poisson"), [None, "link"]),
        (bf.fit("log(y) ~ a + b + c", data), ["original", None]),
    ]:
        for scale in scales:
            found = fit.sensitivity(scale=scale)
            assert_allclose(
                [found["main"], found["total"]], enumerated(fit, data, "abc", scale=scale), atol=1e-3
            )


@pytest.mark.parametrize("model", ["spline(x1) * spline(x3) + spline(x2)", "lowrank(.)"])
def test_ishigami_from_a_loaded_fit(model, tmp_path):
    rng = np.random.default_rng(1)
    x = rng.uniform(-np.pi, np.pi, (3_000, 3))
    y = np.sin(x[:, 0]) * (1 + 0.1 * x[:, 2] ** 4) + 7 * np.sin(x[:, 1]) ** 2
    fit = bf.fit(model, x, y + rng.normal(0, 0.1, 3_000))
    fit.save(tmp_path / "fit")
    found = bf.load(tmp_path / "fit").sensitivity()
    assert_array_equal(found["total"], fit.sensitivity()["total"])
    order = np.argsort(found["input"])
    assert_allclose(found["main"][order], [0.3139, 0.4424, 0], atol=0.02)
    assert_allclose(found["total"][order], [0.5576, 0.4424, 0.2437], atol=0.02)
    assert not any(value.tobytes() in (tmp_path / "fit").read_bytes() for value in np.sort(x[:, 1])[1:40])


def test_a_hundred_inputs_of_which_one_is_constant():
    rng = np.random.default_rng(2)
    x, slopes = rng.gamma(2, size=(500, 100)), rng.normal(size=100)
    x[:, 7] = 3.0
    found = bf.fit(".", x, 1e6 + x @ slopes).sensitivity()
    expected = slopes**2 * x.var(axis=0)
    assert_allclose([found["main"], found["total"]], [expected / expected.sum()] * 2, atol=1e-9)


@pytest.mark.parametrize("model", ["spline(a) * g", "kernel(a, b)", "I(a * b)"])
def test_a_constant_curve_is_sensitive_to_nothing(model):
    found = bf.fit(f"y ~ {model}", table() | {"y": np.full(300, 0.7)}).sensitivity()
    assert_array_equal([found["main"], found["total"]], 0)
    assert "constant" in found.notes[0]


def test_other_rows_give_other_shares():
    fit = bf.fit("y ~ a + c", table())
    assert_allclose(fit.sensitivity(data={"a": [1.5, 2.5], "c": [2, 2]})["main"], [1, 0], atol=1e-12)


def test_refusals():
    data = table()
    with pytest.raises(bf.BasisfitError, match="no inputs"):
        bf.fit("y ~ 1", data).sensitivity()
    with pytest.raises(bf.BasisfitError, match="undefined at some combinations"):
        bf.fit("y ~ log(d - a)", data | {"d": data["a"] + data["b"] / 9}).sensitivity()


@pytest.mark.parametrize("n", [6, 45, 5_000])
def test_a_marginal_keeps_the_moments(n):
    x = np.random.default_rng(n).lognormal(size=n)
    found = Marginal.of(x, 64)
    assert len(found.values) <= min(n - 1, 256)
    assert_allclose(found.shares @ np.vander(found.values, 8), np.vander(x, 8).mean(axis=0), rtol=1e-9)
