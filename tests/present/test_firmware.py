"""Named functions, and C in float32, compiled and run."""

import ctypes
import re
import subprocess

import numpy as np
import pytest

import basisfit as bf
from basisfit.cli import main
from basisfit.data.columns import Times
from basisfit.present.arithmetic.arguments import arguments
from models import MODELS, table
from runners import program, rows
from support import P, public

STRICT = ["-std=c99", "-O2", "-Wall", "-Wextra", "-Wdouble-promotion", "-Wfloat-conversion", "-Werror"]


def compiled(source, name, folder):
    assert not re.search(r"\bdouble\b", source)
    (folder / "curve.c").write_text(source, encoding="utf-8")
    command = [program("cc"), *STRICT, "-shared", "-fPIC", "curve.c", "-o", "curve.so", "-lm"]
    subprocess.run(command, check=True, cwd=folder)
    function = getattr(ctypes.CDLL(str(folder / "curve.so")), name)
    function.restype = ctypes.c_float
    return lambda *row: function(*(v.encode() if isinstance(v, str) else ctypes.c_float(v) for v in row))


def stated(source):
    return float(re.search(r"rounding included: (\S+)", source)[1])


@pytest.mark.parametrize("name", MODELS)
def test_every_model_is_within_the_stated_rounding(name, tmp_path):
    data = table()
    fit, new = bf.fit(MODELS[name], data), {k: v[:60] for k, v in data.items()}
    source, texts = fit.export("c", name="f", dtype="float32"), [each.is_text for each in arguments(fit)]
    function = compiled(source, "f", tmp_path)
    given = rows(fit, new, lambda each, values: each.origin.days(Times(values)))
    values = [function(*(str(v) if text else v for v, text in zip(row, texts, strict=True))) for row in given]
    assert np.abs(values - fit.predict(new)).max() + fit.max_error <= stated(source)


@pytest.mark.parametrize(
    ("f", "domain", "model"),
    [(np.exp, (0, 1), "poly(x)"), (np.sin, (0, 40), "poly(x)"), (np.log, (1, 1000), "spline(x, k=100)")],
)
def test_the_stated_error_of_a_function_is_a_close_bound(f, domain, model, tmp_path):
    source = bf.approximate(f, domain, model).export("c", dtype=np.float32)
    x = np.linspace(*domain, 20_001)
    error = np.abs(list(map(compiled(source, "predict", tmp_path), x)) - f(x)).max()
    assert stated(source) / 12 < error <= stated(source)
    assert f"fitted from {domain[0]} to {domain[1]}" in source


def test_the_error_is_carried_to_the_original_scale(tmp_path):
    x = np.linspace(1, 3, 200)
    fit = bf.fit("log(y) ~ poly(x)", {"x": x, "y": 1000 * x**x}, tol=1e-4, loss="max")
    source = fit.export("c", dtype="float32", scale="original")
    error = np.abs(list(map(compiled(source, "predict", tmp_path), x)) - 1000 * x**x).max()
    assert 0.9 * stated(source) < error <= stated(source)


def test_one_command_takes_type_k_to_firmware(tmp_path, capsys):
    path = public("real/thermocouple_type_k.csv")
    options = "--tol 0.05 --loss max --export c --name type_k --dtype float32".split()
    with pytest.raises(SystemExit):
        main(["fit", str(path), "temp_c ~ spline(emf_mv, degree=1)", *options])
    source, (temp, emf) = capsys.readouterr().out, np.loadtxt(path, delimiter=",", skiprows=1).T
    errors = np.abs(list(map(compiled(source, "type_k", tmp_path), emf)) - temp)
    assert errors[(temp >= 0) & (temp <= 500)].max() <= 0.05 and errors.max() <= stated(source)


def test_a_tolerance_that_rounding_breaks_is_told():
    with pytest.warns(bf.BasisfitWarning, match="above tol=1e-09"):
        bf.approximate(np.exp, (0, 1), tol=1e-9).export("c", dtype="float32")


def test_two_names_do_not_collide(tmp_path):
    fits = {"rising": bf.fit("y ~ x", P), "x": bf.fit("y ~ spline(x)", P)}
    source = "".join(fit.export("c", name=name, dtype="float32") for name, fit in fits.items())
    namespace = {}
    for name, fit in fits.items():
        exec(fit.export("python", name=name), namespace)
        assert compiled(source, name, tmp_path)(55) == pytest.approx(namespace[name](55), rel=1e-6)
        assert fit.export("javascript", name=name).startswith(f"function {name}(")


@pytest.mark.parametrize(
    ("language", "options", "words"),
    [
        ("c", {"name": "a b"}, "letters, digits"),
        ("c", {"name": "f(){};int g"}, "letters, digits"),
        ("c", {"name": "cbrt"}, "has a meaning in C"),
        ("python", {"name": "lambda"}, "has a meaning in Python"),
        ("excel", {"name": "f"}, "defines no function"),
        ("python", {"dtype": "float32"}, "is for C"),
        ("c", {"dtype": "int16"}, "dtype must be"),
    ],
)
def test_refusals(language, options, words):
    with pytest.raises(bf.BasisfitError, match=words):
        bf.fit("y ~ x", P).export(language, **options)


def test_numbers_beyond_a_float_are_refused():
    with pytest.raises(bf.BasisfitError, match="beyond what float32 can hold"):
        bf.fit("poly(x, 2)", P["x"], np.multiply(P["y"], 1e40)).export("c", dtype="float32")
