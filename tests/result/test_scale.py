"""scale="original": undoing a computed left side."""

import math
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import brentq

import basisfit as bf
from basisfit.model.parser import parse_column
from runners import in_c, in_python

X = np.linspace(1, 2, 30)
Y = 0.2 + 0.3 * X + np.random.default_rng(0).normal(0, 0.01, 30)
LEFT_SIDES = """log(y); log10(2 * y + 1); sqrt(y); exp(-y); 1 / y; 1 / (y + 273.15); -y; 3 - y / 2; y^2; y^3; y^-0.5
    (y - 0.6)^3; (y - 1)^2; 2^y; log(y / (1 - y)); log(-log(y)); (y^0.3 - 1) / 0.3; (1 + y) / (2 - y)
    tanh(y); atan(3 * y); log1p(y); log2(y)"""


@pytest.mark.parametrize("left", LEFT_SIDES.replace("\n", ";").split(";"))
def test_against_a_root_finder(left):
    fit, at = bf.fit(f"I({left}) ~ poly(x, 3)", {"x": X, "y": Y}), [1.1, 1.9]

    def forward(y):
        return parse_column(left).evaluate({"y": y})

    def undone(values):
        return np.array([brentq(lambda y, v=v: forward(y) - v, 0.3, 0.95, xtol=1e-15) for v in values])

    value, stderr = fit.predict(at, stderr=True, scale="original")
    np.testing.assert_allclose(
        [value, fit.predict(at, scale="original")], [undone(fit.predict(at))] * 2, 1e-11
    )
    rates = abs(forward(value + 1e-6) - forward(value - 1e-6)) / 2e-6
    np.testing.assert_allclose(stderr, fit.predict(at, stderr=True)[1] / rates, 1e-6)
    ends = np.sort([undone(end) for end in fit.interval(at, "observation")], axis=0)
    np.testing.assert_allclose(fit.interval(at, "observation", scale="original"), ends, 1e-11)
    np.testing.assert_allclose(fit.inverse(0.75, scale="original"), fit.inverse(forward(0.75)), 1e-11)


@pytest.mark.parametrize(
    ("left", "reason"),
    [
        ("log(y / x)", "several columns"),
        ("abs(y)", "no simple inverse"),
        ("sin(y)", "no simple inverse"),
        ("(y - 0.6)^2", "loses the sign"),
        ("y + log(y)", "no simple inverse"),
        ("y * y + y", "no simple inverse"),
        ("1 / (y - 0.6)", "pole among"),
    ],
)
def test_what_cannot_be_undone_is_refused(left, reason):
    with pytest.raises(bf.BasisfitError, match=f"cannot be undone, since .*{reason}"):
        bf.fit(f"I({left}) ~ x", {"x": X, "y": Y}).predict([1.5], scale="original")


@pytest.mark.parametrize(
    ("left", "end", "limit"), [("sqrt(y)", 0, 0), ("1 / y", 1, math.inf), ("exp(y)", 0, -math.inf)]
)
def test_an_end_that_the_left_side_cannot_reach_is_the_column_s_limit(left, end, limit):
    fit = bf.fit(f"I({left}) ~ x", {"x": [1, 2, 3, 4], "y": [0.1, 3, 0.2, 4]})
    assert fit.interval([2], "observation", scale="original")[end] == limit


def test_a_plain_left_side_is_its_own_original_and_a_loaded_fit_knows_its_branch(tmp_path):
    plain = bf.fit("x", X, Y)
    assert plain.predict([1.5], scale="original") == plain.predict([1.5])
    with pytest.raises(bf.BasisfitError, match='scale must be "original"'):
        plain.predict([1.5], scale="log")
    bf.fit("I(y^2) ~ x", {"x": X, "y": -np.sqrt(X)}).save(tmp_path / "fit")
    assert bf.load(tmp_path / "fit").predict([1.44], scale="original") == pytest.approx(-1.2)
    with pytest.raises(bf.BasisfitError, match="undefined at the reading -1"):
        bf.fit("log(y) ~ x", {"x": X, "y": Y}).inverse([0.6, -1], scale="original")


@pytest.mark.parametrize("left", ["1 / (y + 273.15)", "sqrt(y)", "log(y / (1 - y))", "(y - 0.6)^3", "2^-y"])
def test_exports_are_in_natural_units(left, tmp_path):
    fit, new = bf.fit(f"I({left}) ~ spline(x, k=5)", {"x": X, "y": Y}), {"x": X[::7]}
    natural = SimpleNamespace(**vars(fit), export=partial(fit.export, scale="original"))
    for values in (in_python(natural, new), in_c(natural, new, tmp_path)):
        np.testing.assert_allclose(values, fit.predict(new, scale="original"), rtol=1e-11)
    assert "median of y" in natural.export("c") and natural.export("latex").splitlines()[1].startswith("y &=")


def test_excel_in_natural_units():
    fit = bf.fit("I(1 / (y + 273.15)) ~ x", {"x": X, "y": Y})
    assert fit.export("excel", scale="original") == f"=1/({fit.export('excel')[1:]})-273.15"
