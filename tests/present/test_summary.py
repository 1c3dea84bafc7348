"""What the summary says, and to how many digits."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

import basisfit as bf
from basisfit.cli.wording import for_command
from basisfit.present.tables import to_error
from models import MODELS, fitted
from support import P


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (10000000.37, 2e-5, "10000000.370000"),
        (-0.48053, 0.058, "-0.481"),
        (5.47991, 0.996, "5.5"),
        (315.33, 211, "320"),
        (-0.001, 3, "0.0"),
        (6.62607e-34, 1.2e-38, "6.62607e-34"),
        (9.99996e20, 1e18, "1.0000e+21"),
        (57.00000000000001, 1e-20, "57"),
    ],
)
def test_digits_follow_the_standard_error(value, error, text):
    assert to_error(value, error) == text


def test_the_figures_are_those_of_statsmodels():
    x = np.arange(30.0)
    y = 10000000.37 + 1e-4 * x + np.random.default_rng(0).normal(0, 1e-4, 30)
    peer, text = sm.OLS(y - 1e7, sm.add_constant(x)).fit(), bf.fit("x", x, y).summary()
    low, high = peer.conf_int()[0] + 1e7
    assert f"{peer.params[0] + 1e7:.6f}" in text and f"{low:.6f} to {high:.6f}" in text
    assert f"adjusted {peer.rsquared_adj:.6g}" in text
    assert f"largest residual {max(peer.resid, key=abs):.3g}" in text
    square = peer.ssr / 1e-8
    expected = f"{square / 28:.3g} per degree of freedom, with probability {stats.chi2.sf(square, 28):.3g}"
    assert expected in bf.fit("x", x, y, sigma=1e-4).summary()


def test_r2_says_what_it_is_measured_from():
    x, y = [1, 2, 4], [6, 7, 9]
    assert "R² 0.899598 about zero" in bf.fit("x - 1", x, y).summary()
    assert "R² -2.57143 about the mean" in bf.fit("x", x, y, through=[(0, 0)]).summary()


def test_doubts_come_first_and_an_undone_transform_is_called_a_median():
    text = bf.fit("log(y) ~ x", P).summary()
    assert text.startswith("Doubt: The residuals still depend on x") and "the median of y" in text


def test_it_stays_within_100_columns():
    name = "a very long name, as some loggers write them, " * 3
    long = bf.fit(f"y ~ poly(`{name}`, 3) + fourier(x, 1, period=35)", P | {name: P["x"]}, ridge=1)
    for fit in [long, *map(fitted, MODELS)]:
        assert max(map(len, fit.summary().splitlines())) <= 100


def test_advice_is_in_the_command_s_words():
    python = 'Use loss="huber", noise="serial(t)" or ridge=0.1. Give weights= or spline(x, penalty=1).'
    command = "Use --loss huber, --noise 'serial(t)' or --ridge 0.1. Give --weights or spline(x, penalty=1)."
    assert for_command(python) == command


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: bf.fit("y ~ x + (1 | id)", P), r"write \+ \w+\(id\)"),
        (lambda: bf.fit("y ~ s(x)", P), r"mean spline\(x\)\?$"),
        (lambda: bf.fit("y ~ C(x)", P), r"mean factor\(g\)\?$"),
        (lambda: bf.fit("y ~ x", P, yerr=1), "Did you mean sigma="),
        (lambda: bf.fit("y ~ spline(x, df=4)", P), "Did you mean k="),
        (lambda: bf.spline("x", df=4), "Did you mean k="),
        (lambda: bf.peaks("x", counts=2), "Did you mean count="),
        (lambda: bf.compare(["y ~ x"], P, wieghts=1), "Did you mean weights="),
    ],
)
def test_what_other_tools_write_gets_the_way_to_write_it_here(call, advice):
    with pytest.raises(bf.BasisfitError, match=advice):
        call()


def test_names_are_only_names_to_the_summary_and_to_repr():
    name, x = "a ~ \x1b[2J", np.linspace(0, 1, 12)
    rows = {name: x, "y": 2 * x + np.resize([0.01, 0.02, -0.03], 12), "g": np.arange(12) % 2}
    fit, groups = bf.fit(f"y = k * `{name}`", rows), bf.fit_groups(f"y ~ `{name}`", rows, by="g")
    assert "Parameters: k." in fit.summary()
    assert "\x1b" not in repr(fit) + repr(groups) + fit.summary()
