"""Exported code is run, and must give what `predict` gives."""

import itertools
import re
import runpy

import numpy as np
import pandas as pd
import pytest

import basisfit as bf
from basisfit.present.arithmetic.arguments import arguments
from models import MODELS, fitted, quietly, table
from runners import in_c, in_javascript, in_python, in_spreadsheet, python_function
from support import DATA, ROOT, P, public

ODD_NAMES = [
    'a"; exit(1); "',
    "*/ #error /*",
    "line\nbreak \\",
    "</script><!--",
    "=1+1",
    "??/",
    "温度",
    "int",
    "lambda",
    "np",
    "u",
    "2 {x} $%_^",
    "M_PI",
    "coding: rot13",
]


def shared_loops():
    """Products in which one space's loop comes several times."""
    few = "kernel(x, kind='matern52', width=1, penalty=0.1, centers=3)"
    return {
        "matern_times_g": f"y ~ {few} * g",
        "g_times_matern": f"y ~ g * {few}",
        "modes_times_g": "y ~ kernel(x, width=0.4, penalty=0.1, modes=4) * g",
        "product_kernel_times_line": "y ~ n * kernel(x, kind='product', degree=2, width=1, penalty=0.1, centers=3)",
        "loop_in_a_loop": f"y ~ fourier(z, 7, period=30) * {few}",
    }


def hard_cases():
    random = np.random.default_rng(3)
    stray, tail = np.append(random.random(199), 1000), random.lognormal(0, 2, 200)
    noise = random.normal(0, 0.05, 200)
    unit = random.random(200)
    odd = {name: random.random(200) for name in ODD_NAMES}
    odd |= {"g'\n": np.array(ODD_NAMES)[np.arange(200) % len(ODD_NAMES)], "y\n*/": noise}
    return {
        "stray_x": ("y ~ poly(x, 8)", {"x": stray, "y": np.sin(5 * stray) + noise}),
        "long_tail": ("y ~ poly(x, 8)", {"x": tail, "y": np.log(tail) + noise}),
        "narrow": ("y ~ poly(x, 5)", {"x": 1 + 1e-9 * unit, "y": np.sin(5 * unit) + noise}),
        "tiny_spline": ("y ~ spline(x, k=8, degree=5)", {"x": 1e-80 * unit, "y": np.sin(5 * unit) + noise}),
        "rough": ("y ~ poly(x, 50)", {"x": np.cos(np.linspace(0, np.pi, 200)), "y": noise}),
        "one_value": ("y ~ poly(x, 2)", {"x": np.full(200, 7.0), "y": noise}),
        "no_effect": ("y ~ x + g", {"x": unit, "g": np.array(["a", "b"] * 100), "y": np.zeros(200)}),
        "many_levels": ("y ~ g", {"g": np.array([f"g{i % 70}" for i in range(200)]), "y": noise}),
        "functions": (
            "y ~ tan(x) + atan(9 * x) + tanh(4 * x) + erf(5 * x - 2) + log1p(x) + log2(x) + I(0.2 < x <= 0.6)"
            " + max(x, 0.3, 1 - x) + min(x^2, 0.5) + I((x >= 0.9) - (x == 2) + (x != 3))",
            {"x": unit, "y": np.sin(5 * unit) + noise},
        ),
        "voigt": (
            "y ~ peaks(x, 1, kind='voigt')",
            {"x": unit, "y": np.exp(-9 * abs(unit - 0.4) ** 1.5) + noise / 9},
        ),
        "far_decay": (
            "y ~ decay(x, 1) + segments(x, 1)",
            {"x": 1e6 + unit, "y": np.exp(-9 * unit) + abs(unit - 0.7) + noise},
        ),
        "odd_names": ("`y\n*/` ~ .", odd),
    } | {name: (model, table()) for name, model in shared_loops().items()}


HARD = hard_cases()
CASES = [*MODELS, *HARD, "filip", "summer_time"]


def case(name):
    """A fit, rows to try it on, and the error allowed: 1e-9 of the spread of y."""
    if name in MODELS:
        reach = 0 if name == "high_degree" else 0.2
        return fitted(name), table(25, seed=2, reach=reach), 1e-9 * np.ptp(table()["y"])
    if name == "filip":
        data = pd.read_csv(public("nist/Filip.csv"))
        return bf.fit("y ~ poly(x, 10)", data), data, 1e-9 * np.ptp(data["y"])
    if name == "summer_time":
        times = pd.date_range("2024-01-01 05:00", periods=200, freq="43h", tz="Europe/Paris")
        data = pd.DataFrame({"t": times, "y": np.sin(np.arange(200) * 43 / 24 * 2 * np.pi)})
        return bf.fit("y ~ fourier(t, 1, period='1d')", data), {"t": times.tz_localize(None)[::5]}, 2e-9
    model, data = HARD[name]
    fit = quietly(bf.fit, model, data)
    return fit, {key: values[-70:] for key, values in data.items()}, 1e-9 * np.ptp(list(data.values())[-1])


def assert_matches(values, name):
    fit, new, error = case(name)
    expected = quietly(fit.predict, new)
    np.testing.assert_allclose(
        np.broadcast_to(values, expected.shape), expected, rtol=0, atol=error, err_msg=name
    )


@pytest.mark.parametrize("name", CASES)
def test_python(name):
    fit, new, _ = case(name)
    assert_matches(in_python(fit, new), name)


@pytest.mark.parametrize("name", CASES)
def test_c(name, tmp_path):
    fit, new, _ = case(name)
    assert_matches(in_c(fit, new, tmp_path), name)


PRIVATE = [name for name in CASES if name != "filip"]


def test_javascript():
    for name, values in zip(PRIVATE, in_javascript([case(name)[:2] for name in PRIVATE]), strict=True):
        assert_matches(values, name)


CUBIC = {"x": np.arange(1000, 1006), "y": [1, 1.7, 3.1, 4.2, 4.9, 5.1]}


def test_excel(tmp_path):
    names = CASES if (DATA / "nist/Filip.csv").exists() else PRIVATE
    extra = [(bf.fit("y ~ poly(x, 3)", CUBIC), {"x": [1002.5]}), (fitted("factor"), {"g": ["Q", "*"]})]
    *found, cubic, unknown = in_spreadsheet([case(name)[:2] for name in names] + extra, tmp_path)
    for name, values in zip(names, found, strict=True):
        assert_matches(values, name)
    assert cubic == pytest.approx([3.609375], abs=1e-12)
    assert np.isnan(unknown).all()


@pytest.mark.parametrize("name", PRIVATE)
def test_excel_keeps_to_its_limits(name):
    formula = case(name)[0].export("excel")
    assert len(formula) <= 8192 and "\n" not in formula
    numbers = re.findall(r"(?<![A-Z])[\d.]+", "".join(formula.split('"')[::2]))
    assert all(len(number.replace(".", "").strip("0")) <= 15 for number in numbers)


@pytest.mark.parametrize("more", [[], ["poly(z, 2)"]])
def test_a_kernel_times_a_factor_in_any_order(more, tmp_path):
    data, new = table(40), table(25, seed=2, reach=-0.2)
    factors = ['kernel(x, kind="matern52", width=1, penalty=0.1)', "g", *more]
    for number, order in enumerate(itertools.permutations(factors)):
        fit = bf.fit("y ~ " + " * ".join(order), data)
        (folder := tmp_path / str(number)).mkdir()
        for values in (in_python(fit, new), in_c(fit, new, folder), *in_javascript([(fit, new)])):
            np.testing.assert_allclose(values, fit.predict(new), rtol=0, atol=1e-9 * np.ptp(data["y"]))


def test_a_cubic_far_from_zero(tmp_path):
    fit = bf.fit("y ~ poly(x, 3)", CUBIC)
    assert in_python(fit, {"x": 1002.5}) == pytest.approx(3.609375, abs=1e-12)
    assert in_c(fit, {"x": [1002.5]}, tmp_path) == pytest.approx([3.609375], abs=1e-12)
    assert fit.export("latex").startswith(r"y = 3.609375 + 1.186012\,\left(x - 1002.5\right)")


def test_python_takes_scalars_lists_and_grids():
    fit = fitted("spline_by")
    function = python_function(fit.export("python"))
    expected = fit.predict({"g": ["p", "p", "q", "q"], "x": [1.5, 2, 1.5, 2]})
    assert isinstance(function("p", 1.5), float)
    assert function(x=2, g="q") == pytest.approx(expected[3])
    np.testing.assert_allclose(function([["p"], ["q"]], [1.5, 2]), expected.reshape(2, 2))
    assert np.isnan(function("p", np.nan))
    with pytest.raises(ValueError, match="'r'"):
        function("r", 2)


def test_python_takes_dates_in_any_form():
    fit = fitted("dates")
    function, origin = python_function(fit.export("python")), np.datetime64(fit.recipe.origins["t"].day)
    day = origin + 100
    for given in (day, str(day), day.item(), pd.Timestamp(day), 100):
        assert function(given) == pytest.approx(fit.predict([day])[0], abs=1e-12)


def test_c_gives_nan_for_an_unknown_level_or_a_missing_number(tmp_path):
    assert np.isnan(in_c(fitted("spline_by"), {"g": ["r", "p"], "x": [2.0, np.nan]}, tmp_path)).all()


def test_arguments_follow_the_array_or_else_the_model():
    assert [(each.name, each.kind) for each in arguments(bf.fit("y ~ g + t + log(x)", table()))] == [
        ("g", "label"),
        ("t", "date"),
        ("x", "number"),
    ]
    points = np.random.default_rng(0).random((20, 3))
    assert "def predict(x1, x3):" in bf.fit("x3 + x1", points, points[:, 1]).export("python")


def test_hundreds_of_terms_compile():
    random = np.random.default_rng(0)
    points = random.random((500, 25))
    fit = bf.fit("poly(., 2)", points, points[:, 0] * points[:, 7] + random.normal(0, 0.1, 500))
    np.testing.assert_allclose(
        python_function(fit.export("python"))(*points.T), fit.predict(points), atol=1e-10
    )


def test_javascript_cannot_close_its_script_element():
    source = case("odd_names")[0].export("javascript")
    assert source.isascii() and "</" not in source and "<!" not in source


@pytest.mark.parametrize("name", PRIVATE)
def test_latex_is_balanced_and_uses_only_known_commands(name):
    source = case(name)[0].export("latex")
    known = """begin end text left right frac sin cos exp ln log sqrt sum times cdot quad pi le bmod max min mathrm
        ldots textbackslash textasciicircum textasciitilde textless textgreater textbar
        tan tanh arctan operatorname ge ne"""
    assert set(re.findall(r"\\([A-Za-z]+)", source.replace("\\\\", ""))) <= set(known.split())
    bare = re.sub(r"\\[^A-Za-z]", "", source)
    assert bare.count("{") == bare.count("}") and not set(bare) & set("$%#")
    assert source.count(r"\left") == source.count(r"\right")


def test_latex():
    assert bf.fit("y ~ poly(x, 2)", P).export("latex") == r"y = -1376 + 57\,x - 0.43\,x^{2}"
    tent = bf.fit("spline(x, degree=1, knots=[2], penalty=0) - 1", [0, 1, 2, 3, 4], [1, 2, 3, 1, -1]).export(
        "latex"
    )
    assert r"3 - 2\,\left(x - 2\right) & 2 \le x < 4" in tent


def test_what_is_too_long_is_refused():
    fit = bf.fit("y ~ spline(x, k=12) * spline(z, k=12)", table(600))
    with pytest.raises(bf.BasisfitError, match="8,192 characters"):
        fit.export("excel")
    with pytest.raises(bf.BasisfitError, match="too many to typeset"):
        fit.export("latex")
    deep = "abs(" * 48 + "x" + ")" * 48
    with pytest.raises(bf.BasisfitError, match="64 levels"):
        bf.fit(f"y ~ factor(g):{deep}", table() | {"g": np.arange(150) % 20}).export("excel")


def test_the_highest_degree(tmp_path):
    x = np.cos(np.linspace(0, np.pi, 300))
    fit = bf.fit("poly(x, 200)", x, np.random.default_rng(0).normal(size=300))
    for values in (in_python(fit, {"x": x}), in_c(fit, {"x": x}, tmp_path)):
        np.testing.assert_allclose(values, fit.predict(x), rtol=0, atol=1e-9)


def test_refusals():
    with pytest.raises(bf.BasisfitError, match="python, c, excel, latex"):
        fitted("line").export("fortran")
    with pytest.raises(bf.BasisfitError, match="custom basis"):
        bf.fit(bf.custom("x", {"root": np.sqrt}), P, "y").export("c")


def test_a_basis_of_ones_own_is_neither_exported_nor_saved(tmp_path):
    bumps = runpy.run_path(str(ROOT / "examples" / "bumps.py"))["bumps"]
    fit = bf.fit(bumps("x", 5) * "g", table(), "y")
    for language in ("python", "c", "javascript", "excel", "latex"):
        with pytest.raises(bf.BasisfitError, match=r"custom basis .* cannot be exported"):
            fit.export(language)
    with pytest.raises(bf.BasisfitError, match="a saved fit holds no code"):
        fit.save(tmp_path / "bumps.fit")
    assert not list(tmp_path.iterdir()) and fit.equation().endswith("f1(x) + f2(x, g)")
