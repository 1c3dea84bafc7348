"""Equations and named terms: the optimum with no starting values, and its errors."""

import json
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, signal, special, stats

import basisfit as bf
from basisfit.model.parser import parse_column
from models import quietly
from support import DATA, public

NIST = DATA / "nist-nonlinear" / "certified.json"
CERTIFIED = json.loads(NIST.read_text()) if NIST.exists() else {"Misra1a": None}
DECAY = "y = a * exp(-x / tau) + c"


def rows(curve, noise=0.05, n=200, seed=0):
    random = np.random.default_rng(seed)
    x, g = random.uniform(0, 10, n), random.choice(["p", "q", "r"], n)
    return {"x": x, "g": g, "z": random.uniform(1, 2, n), "y": curve(x) + noise * random.normal(size=n)}


def decay(x, a=3.0, tau=2.0, c=1.0):
    return a * np.exp(-x / tau) + c


def gaussian(x, center, height, fwhm):
    return height * np.exp(-4 * np.log(2) * ((x - center) / fwhm) ** 2)


def reference(curve, data, start, **options):
    """SciPy's optimum from a good start, and its covariance."""
    tight = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14, "jac": "3-point", "method": "trf"}
    return optimize.curve_fit(curve, data["x"], data["y"], start, **tight, **options)


def measured(fit, names):
    return np.transpose([fit.params[name] for name in names.split()])


def nist(name):
    table = np.genfromtxt(public(f"nist-nonlinear/{name}.csv"), delimiter=",", names=True)
    return CERTIFIED[name], {column: table[column] for column in table.dtype.names}


@pytest.mark.parametrize("name", CERTIFIED)
def test_certified_values_from_the_equation_alone(name):
    certified, data = nist(name)
    fit = bf.fit(certified["model"], data, noise="independent")
    # Like components may be in another order. Lanczos1's residuals are below the rounding of its data.
    for column, key, digits in [(0, "value", 9), (1, "stderr", 2 if name == "Lanczos1" else 7)]:
        found = sorted(fit.params[parameter][column] for parameter in certified[key])
        assert_allclose(found, sorted(map(float, certified[key].values())), rtol=10.0**-digits)


@pytest.mark.parametrize("name", ["MGH10", "MGH17", "Eckerle4", "Rat43", "Roszman1", "Lanczos3"])
def test_certified_values_from_a_far_start_and_in_other_units(name):
    certified, data = nist(name)
    fit = bf.fit(certified["model"], data, start=certified["start1"], noise="independent")
    assert 2 * fit.loss == pytest.approx(float(certified["rss"]), rel=1e-9)
    fit = bf.fit(certified["model"], data | {"x": data["x"] * 7e-9})
    assert 2 * fit.loss == pytest.approx(float(certified["rss"]), rel=1e-9)


@pytest.mark.parametrize(
    ("right", "true"),
    [
        ("a * exp(-x / t) * cos(w * x + p) + c", {"a": 2, "t": 6, "w": 11, "p": -2, "c": 1}),
        ("a + (b - a) * x^n / (k^n + x^n)", {"a": 1, "b": 4, "n": 3, "k": 2}),
        ("a / sqrt((w^2 - x^2)^2 + (d * x)^2)", {"a": 9, "w": 6, "d": 0.5}),
        ("a * erf((x - m) / s) + b * (x > 7) + min(x, k)", {"a": 1, "m": 2, "s": 0.6, "b": 2, "k": 5}),
        ("a * log(x - b) + tanh(x / s)", {"a": 1, "b": -0.01, "s": 4}),
        ("a * x^p * z^q", {"a": 2, "p": 0.7, "q": -1.5}),
    ],
)
@pytest.mark.parametrize("n", [90, 1500])
def test_an_equation_ends_below_the_loss_of_the_truth(right, true, n):
    data = rows(np.zeros_like, n=n)
    noise = data["y"].copy()
    data["y"] += parse_column(right).evaluate(data | true)
    fit = bf.fit(f"y = {right}", data)
    assert 2 * fit.loss <= noise @ noise
    assert all(
        abs(fit.params[name].value - value) < 5 * fit.params[name].stderr for name, value in true.items()
    )


def voigt(x, center, area, gaussian_fwhm, lorentzian_fwhm):
    return area * special.voigt_profile(
        x - center, gaussian_fwhm / np.sqrt(8 * np.log(2)), lorentzian_fwhm / 2
    )


#: Each in the parameters that it reports, and then the intercept.
NAMED = {
    "decay(x, 2)": (
        lambda x, a, s, b, t, c: decay(x, a, s, c) + decay(x, b, t, 0),
        "amplitude1 tau1 amplitude2 tau2",
        [3, 0.4, 2, 3, 1],
    ),
    "peaks(x, 2)": (
        lambda x, *p: gaussian(x, *p[:3]) + gaussian(x, *p[3:6]) + p[6],
        "center1 height1 fwhm1 center2 height2 fwhm2",
        [4, 2, 1, 5, -1, 1.5, 1],
    ),
    'peaks(x, 1, kind="lorentzian")': (
        lambda x, m, a, w, c: a * stats.cauchy.pdf(x, m, w / 2) + c,
        "center1 area1 fwhm1",
        [6, 3, 0.8, 1],
    ),
    'peaks(x, 1, kind="voigt")': (
        lambda x, *p: voigt(x, *p[:4]) + p[4],
        "center1 area1 gaussian_fwhm1 lorentzian_fwhm1",
        [5, 9, 1, 0.7, 1],
    ),
    "sigmoid(x)": (
        lambda x, a, r, m, c: a * special.expit(r * (x - m)) + c,
        "rise1 rate1 midpoint1",
        [-2, 1.5, 4, 1],
    ),
    "sigmoid(log10(x))": (
        lambda x, a, r, m, c: a * special.expit(r * (np.log10(x) - m)) + c,
        "rise1 rate1 midpoint1",
        [2, 6, 0.3, 1],
    ),
    "segments(x, breaks=1)": (
        lambda x, b, s, t, c: c + s * np.minimum(x, b) + t * np.maximum(x - b, 0),
        "break1 slope1 slope2",
        [3, 1, -2, 1],
    ),
    "rational(x, 1, 2)": (
        lambda x, a, b, c, d: (a + b * x) / (1 + c * x + d * x**2),
        "p0 p1 q1 q2",
        [1, 2, -0.3, 0.1],
    ),
    "rational(x, 2, 1)": (
        lambda x, a, b, c, d: (a + b * x + c * x**2) / (1 + d * x),
        "p0 p1 p2 q1",
        [4, -2, 0.5, 0.8],
    ),
}


@pytest.mark.parametrize("term", NAMED)
def test_named_terms_against_scipy(term):
    curve, names, true = NAMED[term]
    data = rows(lambda x: curve(x, *true))
    sigma = 0.05 * data["z"]
    fit, count = bf.fit(f"y ~ {term}", data, sigma=sigma), len(names.split())
    values, cov = reference(curve, data, true, sigma=sigma, absolute_sigma=True)
    assert_allclose(measured(fit, names), [values[:count], np.sqrt(cov.diagonal())[:count]], rtol=1e-5)
    order = [fit.params.names.index(name) for name in names.split()]
    assert_allclose(fit.params.cov[np.ix_(order, order)], cov[:count, :count], rtol=1e-3, atol=1e-9)

    # Bands and slopes allow for the searched parameters.
    x, h = np.array([0.7, 4.4, 8.1]), 1e-4
    for answer, function in [
        (fit.predict(x, stderr=True), lambda p: curve(x, *p)),
        (fit.derivative(x, stderr=True), lambda p: (curve(x + h, *p) - curve(x - h, *p)) / (2 * h)),
    ]:
        jacobian = np.transpose(
            [(function(values + s) - function(values - s)) / (2 * h) for s in h * np.eye(len(values))]
        )
        assert_allclose(
            answer, [function(values), np.sqrt(np.vecdot(jacobian @ cov, jacobian))], rtol=1e-3, atol=1e-6
        )


def test_a_voigt_peak_has_its_own_height_width_and_area():
    fit = bf.fit("y ~ peaks(x, 1, kind='voigt') - 1", rows(lambda x: voigt(x, 5, 9, 1, 0.7)))
    center, height, fwhm, area = measured(fit, "center1 height1 fwhm1 area1")[0]
    assert_allclose(fit.predict([center, center + fwhm / 2]), [height, height / 2], rtol=1e-9)
    assert quietly(fit.integral, -1e6, 1e6) == pytest.approx(area, rel=1e-6)


def test_a_dose_of_zero_is_the_limit():
    dose = np.repeat([0, 0.01, 0.1, 0.3, 1, 3, 10, 100], 3)
    y = 10 - 8 * dose**1.3 / (2**1.3 + dose**1.3)
    fit = bf.fit("y ~ sigmoid(log(dose))", {"dose": dose, "y": y})
    assert_allclose(measured(fit, "rise1 rate1 midpoint1")[0], [-8, 1.3, np.log(2)])
    assert fit.n == 24 and fit.predict([0]) == pytest.approx(10)


@pytest.mark.parametrize(
    "term", ["decay(x, 1)", "peaks(x, 1)", "sigmoid(x)", "segments(x, 1)", "rational(x, 2, 2)"]
)
def test_units_origin_and_order_do_not_matter(term):
    data = rows(lambda x: 2 * special.expit(2 * (3 - x)) + gaussian(x, 3, 0.3, 2))
    moved = {"x": 5e-7 * (data["x"][::-1] - 300), "y": 1e12 * data["y"][::-1]}
    fit, again = (quietly(bf.fit, f"y ~ {term}", each, noise="independent") for each in (data, moved))
    assert_allclose(again.predict(moved)[::-1] / 1e12, fit.predict(data), atol=1e-5)


def wave(x):
    return 2 * np.sin(2.3 * x + 0.4)


def logistic(x):
    return 4 * special.expit(x - 4)


@pytest.mark.filterwarnings("ignore:.* for a float")
@pytest.mark.parametrize(
    ("right", "curve", "kept"),
    [
        ("a * sin(w * x + p)", wave, "a w"),
        ("a * sin(2 * pi * (x - m) / period) + c", wave, "period c"),
        ("a * exp(-x / tau) + c", decay, "tau c"),
        ("c + (a - c) * 2^(-x / half)", decay, "half c"),
        ("a[g] * exp(-x / tau[g]) + c", decay, "tau[p] tau[r] c"),
        ("(a + b * x) * exp(k * x)", lambda x: (1 + 2 * x) * np.exp(-x / 2), "k"),
        ("a * exp(-x / tau) * cos(2 * pi * (f * x - p))", lambda x: wave(x) * np.exp(-x / 5), "tau f"),
        ("top / (1 + b * exp(-r * x))", logistic, "top r"),
        ("top / (1 + exp(b - r * x))", logistic, "top r"),
    ],
)
def test_an_equation_is_the_same_at_any_origin(right, curve, kept):
    data = rows(curve, n=120)
    near = bf.fit(f"y = {right}", data)
    for origin in (-3000, 60, 1.7e9):
        moved = data | {"x": data["x"] + origin}
        far = bf.fit(f"y = {right}", moved)
        assert_allclose(measured(far, kept), measured(near, kept), rtol=1e-4, atol=1e-6)
        assert_allclose(far.predict(moved, stderr=True), near.predict(data, stderr=True), atol=1e-4)
        if origin == 60 and "[" not in right:  # The values are those of the equation as it is written.
            values = {name: value for name, (value, _) in far.params.items()}
            assert_allclose(
                parse_column(right).evaluate({"pi": np.pi, **moved, **values}), far.predict(moved)
            )


def test_parameters_that_hold_at_a_far_origin_have_their_errors_there():
    data = rows(lambda x: wave(x) * np.exp(-x / 20))
    data["x"] += 50
    fit = bf.fit("y = a * exp(-x / tau) * sin(w * x + p)", data, start={"p": 1}, bounds={"a": (0, None)})
    found = measured(fit, "a tau w p")
    values, cov = reference(lambda x, a, tau, w, p: a * np.exp(-x / tau) * np.sin(w * x + p), data, found[0])
    assert_allclose(found, [values, np.sqrt(cov.diagonal())], rtol=1e-5)
    assert abs(fit.params["p"].value) <= np.pi
    with pytest.warns(bf.BasisfitWarning, match="ended on a bound: a = 5,"):
        bf.fit("y = a * exp(-x / tau) * sin(w * x + p)", data, bounds={"a": (0, 5)})


@pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning")
@pytest.mark.parametrize("model", ["y ~ sigmoid(x)", DECAY])
def test_noise_alone_overflows_nothing(model):
    for seed in range(8):
        random = np.random.default_rng(seed)
        x = np.sort(random.uniform(0, 10, 60))
        fit = bf.fit(model, {"x": x, "y": random.normal(size=60)})
        assert np.isfinite([*fit.interval(x), fit.derivative(x)]).all() and fit.summary()


@pytest.mark.parametrize("term", ["peaks(x)", "peaks(x, 2)", 'peaks(x, 2, kind="voigt")'])
def test_a_spike_is_no_peak(term):
    data = rows(lambda x: gaussian(x, 3, 2, 0.5) + gaussian(x, 7, 0.6, 0.4), 0.1, 300)
    data["y"][[10, 20]] += 4, 9
    fit = quietly(bf.fit, f"y ~ {term}", data)
    assert [value for name, (value, _) in fit.params.items() if "center" in name] == pytest.approx(
        [3, 7], abs=0.2
    )


@pytest.mark.parametrize("center", [50, 50.3, 50.5])
def test_a_peak_may_be_as_narrow_as_the_rows_are_apart(center):
    x, noise = np.arange(100.0), np.random.default_rng(0).normal(0, 0.01, 100)
    fit = bf.fit("peaks(x, 1)", x, gaussian(x, center, 10, 1.1) + noise)
    assert measured(fit, "center1 fwhm1")[0] == pytest.approx([center, 1.1], abs=0.05)
    assert quietly(bf.fit, "peaks(x, 1)", x, gaussian(x, center, 10, 0.6) + noise).params["fwhm1"].value >= 1


@pytest.mark.parametrize(("slip", "column"), [("tmp", "temp"), ("rh", "RH"), ("Z", "z"), ("x3", "x2")])
def test_a_short_name_that_looks_like_a_column_is_warned_of(slip, column):
    data = rows(decay)
    data[column] = data.pop("z")
    with pytest.warns(bf.BasisfitWarning, match=f"'{slip}' is no column.* Did you mean '{column}'"):
        fit = bf.fit(f"y = a * exp(-x / tau) + {slip}", data)
    assert "Did you mean" in fit.check()[0].message
    with pytest.warns(bf.BasisfitWarning, match="Did you mean"):
        bf.fit_groups(f"y = a * exp(-x / tau) + {slip}", data, by=np.arange(200) % 8, noise="independent")
    bf.fit(f"y = a * exp(-x / tau) + {slip}", data, start={slip: 1})


@pytest.mark.parametrize(
    ("model", "curve", "chosen"),
    [
        ("decay(x)", lambda x: decay(x) + decay(x, 4, 0.2), "decay(x, 2)"),
        (
            "peaks(x)",
            lambda x: gaussian(x, 3, 2, 1) + gaussian(x, 4, 1, 1) + gaussian(x, 8, 1, 0.3),
            "peaks(x, 3)",
        ),
        ("peaks(x) + poly(x)", lambda x: gaussian(x, 3, 2, 0.5) + x * x / 20, "peaks(x, 1) + poly(x, 2)"),
        ("segments(x)", lambda x: abs(x - 3) - abs(x - 7), "segments(x, breaks=2)"),
        ("rational(x)", lambda x: (1 + x * x) / (1 + (x - 4) ** 2), "rational(x, 2, 2)"),
    ],
)
def test_a_count_that_is_left_out_is_chosen(model, curve, chosen):
    assert bf.fit(f"y ~ {model}", rows(curve)).formula == f"y ~ {chosen}"


def test_serial_noise_widens_the_errors_and_adds_no_component():
    x = np.linspace(0, 10, 300)
    y = decay(x) + 0.01 * signal.lfilter([1], [1, -0.85], np.random.default_rng(0).normal(size=300))
    fit, textbook = bf.fit("decay(x)", x, y), bf.fit("decay(x, 1)", x, y, noise="independent")
    assert (fit.formula, fit.noise) == (textbook.formula, "serial(x)")
    assert fit.params["tau1"].value == pytest.approx(textbook.params["tau1"].value, rel=1e-6)
    assert 2.2 < fit.params["tau1"].stderr / textbook.params["tau1"].stderr < 5


@pytest.mark.parametrize("term", ["peaks(x)", "segments(x)"])
def test_a_random_walk_is_not_taken_for_components(term):
    y = np.random.default_rng(0).normal(size=300).cumsum()
    fit = bf.fit(f"y ~ {term}", {"x": np.arange(300.0), "y": y})
    assert "serial" in fit.noise
    assert fit.edf <= 7


def test_the_noise_of_counts_adds_no_peak():
    x = np.linspace(0, 10, 500)
    mean = 5 + sum(gaussian(x, center, 900, 0.15) for center in np.arange(1, 10, 1.2))
    assert quietly(bf.fit, "peaks(x)", x, np.random.default_rng(3).poisson(mean)).formula == "y ~ peaks(x, 8)"


def test_peaks_without_noise_are_counted():
    x = np.linspace(0, 10, 200)
    fit = bf.fit("peaks(x)", x, gaussian(x, 3, 2, 1) + gaussian(x, 3.9, 1, 1) + gaussian(x, 8, 1e-3, 0.4))
    assert measured(fit, "center1 center2 center3")[0] == pytest.approx([3, 3.9, 8]) and len(fit.params) == 12


def test_peaks_on_a_smooth_background():
    data = rows(lambda x: gaussian(x, 3, 2, 0.4) + gaussian(x, 3.6, 1, 0.4) + 2 * np.sin(x / 2), n=300)
    values, errors = measured(bf.fit("y ~ peaks(x, 2) + spline(x)", data), "center1 height1 center2 height2")
    assert (abs(values - [3, 2, 3.6, 1]) < 3 * errors).all() and (errors < 0.1).all()


def test_a_jump_is_found_to_the_row():
    data = rows(lambda x: 0.1 * x + (x > 6.3), n=3000)
    with pytest.warns(bf.BasisfitWarning, match="do not determine k"):
        k = bf.fit("y = a * x + b * (x > k)", data).params["k"].value
    assert np.array_equal(data["x"] > k, data["x"] > 6.3)


def test_each_peak_is_drawn_and_a_dose_on_a_logarithmic_axis():
    fit = bf.fit("y ~ peaks(x, 2)", rows(lambda x: gaussian(x, 4, 2, 1) + gaussian(x, 5, 1, 1)))
    tops = [line.get_xdata()[np.argmax(line.get_ydata())] for line in fit.plot().axes[0].lines]
    assert all(np.isclose(tops, fit.params[f"center{i}"].value, atol=1e-9).any() for i in (1, 2))
    assert bf.fit("y ~ sigmoid(log(x))", rows(lambda x: x / (2 + x))).plot().axes[0].get_xscale() == "log"


def test_a_ratio_has_no_pole_among_the_data():
    fit = quietly(bf.fit, "y ~ rational(x, 1, 2)", rows(lambda x: (1 / (x - 5)).clip(-5, 5)))
    roots = np.roots([fit.params["q2"].value, fit.params["q1"].value, 1])
    assert not ((roots.imag == 0) & (roots.real > 0.1) & (roots.real < 9.9)).any()


@pytest.mark.parametrize("loss", ["huber", "tukey"])
def test_outliers_are_discounted(loss):
    data = rows(lambda x: gaussian(x, 6, 1, 1))
    data["y"][::12] += 8
    values, errors = measured(bf.fit("y ~ peaks(x, 1)", data, loss=loss), "center1 height1 fwhm1")
    assert (abs(values - [6, 1, 1]) < 3 * errors).all() and (errors < 0.04).all()


def test_a_point_that_the_curve_passes_through():
    fit = bf.fit(DECAY, data := rows(decay), through=[(0, 4.3)], noise="independent")
    values, cov = reference(lambda x, a, tau: decay(x, a, tau, 4.3 - a), data, [3, 2])
    assert_allclose(measured(fit, "a tau"), [values, np.sqrt(cov.diagonal())], rtol=1e-5)


def test_parameters_that_are_shared_or_differ_by_level():
    data = rows(np.zeros_like)
    level = np.searchsorted(["p", "q", "r"], data["g"])
    data["y"] += decay(data["x"], 3, np.array([0.5, 2, 4])[level], level)
    values, cov = reference(
        lambda x, a, *p: decay(x, a, np.take(p[:3], level), np.take(p[3:], level)),
        data,
        [3, 0.5, 2, 4, 0, 1, 2],
    )
    fit = bf.fit("y = a * exp(-x / tau[g]) + c[g]", data)
    assert_allclose(
        measured(fit, "a tau[p] tau[q] tau[r] c[p] c[q] c[r]"), [values, np.sqrt(cov.diagonal())], rtol=1e-5
    )
    apart, together = (
        bf.fit_groups("y ~ decay(x, 1)", data, by="g"),
        bf.fit(bf.decay("x", 1, by="g"), data, "y"),
    )
    for name in "pqr":
        assert together.params[f"tau1[{name}]"].value == pytest.approx(apart[name].params["tau1"].value)
    shared = bf.fit("y = a[g] * exp(-x / tau) + c[g]", data, noise="independent")
    assert_allclose(
        bf.fit("y ~ decay(x, 1) * g", data, noise="independent").params["tau1"], shared.params["tau"]
    )


@pytest.mark.parametrize(
    "model", ["y ~ decay(x, 2)", "y = a * exp(-x / tau1) + b * exp(-x / tau2) + c + d * z"]
)
def test_many_rows_reach_the_optimum_of_them_all(model):
    data = rows(lambda x: decay(x) + decay(x, 2, 0.3), n=60_000)
    fit, z = bf.fit(model, data), [data["z"]] * ("z" in model)

    def curve(x, s, t, a, b, c, *d):
        return decay(x, a, s, c) + decay(x, b, t, 0) + np.dot(d, z)

    values, cov = reference(curve, data, [0.3, 2, 2, 3, 2] + [0] * len(z))
    found, errors = measured(fit, "tau1 tau2")
    assert (abs(found - values[:2]) < 0.01 * errors).all()
    assert_allclose(errors, np.sqrt(cov.diagonal()[:2]), rtol=1e-4)


def test_a_peak_too_narrow_for_a_sample():
    fit = bf.fit("y ~ peaks(x, 1)", rows(lambda x: gaussian(x, 3.7, 1, 0.002), noise=0.1, n=200_000))
    assert_allclose(measured(fit, "center1 height1 fwhm1")[0], [3.7, 1, 0.002], rtol=0.1)


def test_a_profile_interval_ends_where_the_loss_has_risen_enough():
    data = rows(lambda x: x / (15 + x), n=100)
    fit = bf.fit("y = v * x / (k + x)", data)
    for name in "vk":
        for end in fit.params.interval(name, 0.9):
            held = bf.fit("y = v * x / (k + x)", data, bounds={name: (end, end)})
            assert np.sqrt(2 * (held.loss - fit.loss)) / fit.residual_sd == pytest.approx(
                stats.t.ppf(0.95, 98), rel=0.02
            )
    assert re.search(r"^k .* profile$", fit.summary(), re.M) and "correlated" in fit.summary()
    assert "profile" not in bf.fit(DECAY, rows(decay)).summary()


@pytest.mark.parametrize(("model", "name"), [(DECAY, "a"), ("y ~ decay(x, 1)", "amplitude1")])
def test_the_interval_of_an_amplitude_at_a_far_origin_is_lopsided(model, name):
    data = rows(decay)
    data["x"] += 100
    fit = bf.fit(model, data)
    for end in fit.params.interval(name):
        assert end > 0

        def held(x, tau, c, end=end):
            return np.exp(np.log(end) - x / tau) + c

        values, _ = reference(held, data, [100 / np.log(end / 3), 1])
        rise = np.sum((data["y"] - held(data["x"], *values)) ** 2) - 2 * fit.loss
        assert np.sqrt(rise) / fit.residual_sd == pytest.approx(1.972, rel=0.05)


def test_an_interval_may_have_no_end():
    fit = bf.fit("y = v * x / (k + x)", rows(lambda x: x / (60 + x), noise=0.03, n=60, seed=3))
    assert 0 < fit.params.interval("k")[0] < fit.params["k"].value and fit.params.interval("k")[1] == np.inf


@pytest.mark.parametrize(("name", "ends"), [("tau", (0, 1.5)), ("a", (None, 2.5)), ("c", (1.2, None))])
def test_a_bound_that_binds_is_said_to(name, ends):
    with pytest.warns(bf.BasisfitWarning, match=f"ended on a bound: {name} ="):
        fit = bf.fit(DECAY, data := rows(decay), bounds={name: ends}, noise="independent")
    low, high = np.transpose([ends if each == name else (None, None) for each in ("a", "tau", "c")]).astype(
        float
    )
    values, _ = reference(
        decay,
        data,
        [2.4, 1.4, 1.3],
        bounds=(np.nan_to_num(low, nan=-np.inf), np.nan_to_num(high, nan=np.inf)),
    )
    assert_allclose(fit.params.estimates, values, rtol=1e-6)
    assert [each for each in fit.params if np.isnan(fit.params[each].stderr)] == [name]


def test_a_bound_chooses_among_optima_and_a_start_among_equals():
    data = rows(lambda x: gaussian(x, 2, 3, 1) + gaussian(x, 7, 1, 1))
    assert bf.fit("y ~ peaks(x, 1) - 1", data, bounds={"center1": (5, 9), "fwhm1": (0, 3)}).params[
        "center1"
    ].value == pytest.approx(7, abs=0.1)
    model = "y = a * exp(-((x - m) / s)^2) + b * exp(-((x - k) / t)^2)"
    assert bf.fit(model, data).params["m"].value == pytest.approx(2, abs=0.1)
    assert bf.fit(model, data, start={"m": 6.5}).params["m"].value == pytest.approx(7, abs=0.1)


@pytest.mark.parametrize(
    ("right", "lost"),
    [
        ("a * b * exp(-x / tau) + c", "a, b"),
        ("a * exp(-(x - m) / tau) + c", "a, m"),
        ("3 * exp(-x / u / v) + c", "u, v"),
    ],
)
def test_parameters_that_cannot_be_told_apart(right, lost):
    with pytest.warns(bf.BasisfitWarning, match=f"cannot tell {lost} apart"):
        fit = bf.fit(f"y = {right}", rows(decay))
    assert [name for name in fit.params if np.isnan(fit.params[name].stderr)] == lost.split(", ")
    if "tau" in fit.params:
        plain = bf.fit(DECAY, rows(decay))
        assert_allclose([*fit.params["tau"], fit.edf], [*plain.params["tau"], 3], rtol=1e-5)
        assert_allclose(fit.interval([1, 5]), plain.interval([1, 5]), rtol=1e-6)


@pytest.mark.parametrize(
    ("model", "curve", "said"),
    [
        ("y ~ sigmoid(x)", lambda x: 1 / (0.5 + x), "did not converge|cannot tell"),
        ("y ~ decay(x, 1)", lambda x: x * x, "ended on a bound: tau1"),
        ("y ~ segments(x)", lambda x: x, "could be noise"),
        ("y ~ decay(I(x + 1e6), 1)", decay, "amplitude1 is too large"),
        ("y ~ decay(I(x - 1e6), 1)", decay, "amplitude1 is too small"),
    ],
)
def test_a_search_that_fails_says_so(model, curve, said):
    with pytest.warns(bf.BasisfitWarning, match=said):
        bf.fit(model, rows(curve), noise="independent")


@pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning")
def test_a_peak_that_hides_between_rows_of_noise_is_doubted():
    """The test's level is 5%, so about one table in twenty passes for a peak."""
    noises = [np.random.default_rng(seed).normal(0, 0.03, 120) for seed in range(1, 11)]
    fits = [bf.fit("peaks(x)", np.linspace(0, 10, 120), y) for y in noises]
    assert sum(any("could be noise" in each.message for each in fit.check()) for fit in fits) >= 9


def test_a_run_of_outliers_gets_no_breaks_of_its_own():
    rng, x = np.random.default_rng(3), np.linspace(0, 1, 300)
    y = 4 * abs(x - 0.4) + rng.normal(0, 0.05, 300)
    y[220:224] += [3.1, 5.2, 2.4, 4.0]
    fit = bf.fit("segments(x)", x, y, loss="tukey")
    assert_allclose(fit.predict(x), 4 * abs(x - 0.4), atol=0.03)


def test_robust_peaks_without_noise_are_searched_for_once_and_not_polished_away(monkeypatch):
    from basisfit.search.parameters import find

    afresh, search = [], find.find_parameters
    monkeypatch.setattr(find, "find_parameters", lambda *args: afresh.append(not args[3]) or search(*args))
    x = np.arange(821) / 821
    fit = quietly(bf.fit, "peaks(x)", x, np.exp(-3 * x), loss="tukey", noise="independent")
    assert_allclose(fit.predict(x), np.exp(-3 * x), atol=1e-4)
    assert afresh[0] and not any(afresh[1:])


def test_a_valley_too_crooked_to_follow_has_no_profile():
    x = np.arange(300) / 300
    fit = quietly(bf.fit, "peaks(x, 5)", x, np.exp(-3 * x))
    assert "profile" not in str(fit.summary())


@pytest.mark.parametrize("term", ["segments(x)", "decay(x)", "peaks(x)", "rational(x)"])
def test_an_open_count_is_chosen_at_set_points(term):
    rng = np.random.default_rng(0)
    x = np.repeat(np.linspace(0, 9, 12), 8) + rng.normal(0, 0.01, 96)
    y = 3 * np.exp(-x / 2) + rng.normal(0, 0.1, 12).repeat(8) + rng.normal(0, 0.01, 96)
    fit = quietly(bf.fit, term, x, y)
    assert fit.noise == "cluster(x)" and np.std(fit.predict(x) - 3 * np.exp(-x / 2)) < 0.15
