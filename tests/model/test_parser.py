"""Model text: what it means, and how it is refused."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import basisfit as bf
from basisfit.fitting.request import request
from basisfit.model.parser import parse_column

NAMES = ["y", "a", "b", "w", "Sepal.Length", "温度", "µ", "wind speed (m/s)", "odd`name", "log"]
TABLE = dict(zip(NAMES, np.random.default_rng(0).uniform(1, 2, (len(NAMES), 30)), strict=True)) | {
    "g": list("pq") * 15
}
FEW = {name: TABLE[name] for name in "yabwg"}


def expanded(model, table=TABLE, **options):
    return str(request(model, table, **options).formula)


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("y~a*b", "y ~ a + b + a:b"),
        ("y ~ (a + b):w + a + w:a", "y ~ a:w + b:w + a"),
        ("y ~ a * b - a:b", "y ~ a + b"),
        ("y ~ -1 + a", "y ~ a - 1"),
        ("y ~ a + 0", "y ~ a - 1"),
        ("y ~ 1 + a", "y ~ a"),
        ("y ~ poly(a, 0)", "y ~ 1"),
        ("y ~ a + a**2 + b^3", "y ~ a + I(a^2) + I(b^3)"),
        ("1/y ~ poly(1 / a, degree=2)", "I(1 / y) ~ poly(I(1 / a), 2)"),
        ("log(y) ~ fourier(a, 2, period=2*pi/4)", "log(y) ~ fourier(a, 2, period=1.5707963267948966)"),
        ("y ~ fourier(a, period=(2.5, 10)) + fourier(b, 1, period='auto')", None),
        (
            "y ~ spline(a, knots=[1.5, 1.2], by=g, shape='convex')",
            'y ~ spline(a, knots=[1.2, 1.5], by=g, shape="convex")',
        ),
        ("y ~ Sepal.Length + 温度 + µ + log + log(log)", "y ~ Sepal.Length + 温度 + µ + log + log(log)"),
        ("y ~ `wind speed (m/s)` + `odd``name`", "y ~ `wind speed (m/s)` + `odd``name`"),
        ("Y ~ A\n  + b", "y ~ a + b"),
    ],
)
def test_meaning_and_round_trip(text, meaning):
    assert meaning in (None, expanded(text))
    assert expanded(expanded(text)) == expanded(text)


def test_dot_is_every_column_not_otherwise_used():
    assert expanded("log(y) ~ .", FEW, weights="w") == "log(y) ~ a + b + g"
    assert expanded("y ~ . - b - w", FEW) == "y ~ a + g"
    assert expanded("y ~ spline(., by=g)", FEW, sigma="w") == "y ~ spline(a, by=g) + spline(b, by=g)"
    assert expanded("poly(., 2)", np.ones((3, 2)), y=[1, 2, 3]) == "y ~ poly(x1, x2, 2)"


def test_python_terms_mean_the_same():
    model = bf.poly("a", 2) * bf.fourier("log(b)", 1) + (bf.factor("g") & "wind speed (m/s)") - 1
    text = "y ~ poly(a, 2) * fourier(log(b), 1) + factor(g):`wind speed (m/s)` - 1"
    assert expanded(model, y="y") == expanded(text)
    assert expanded(sum(bf.spline(name) for name in "ab"), y="y") == "y ~ spline(a) + spline(b)"


def test_one_column_answers_to_x_and_x1():
    x, y = np.arange(4.0)[:, None], [1, 3, 4, 8]
    for name in ("x", "x1"):
        fit = bf.fit(name, x, y)
        assert fit.names[1] == name
        assert_allclose([fit.predict(new) for new in ([2], [[2]], {"x": [2]}, {"x1": [2]})], 5.1)
        assert_allclose(bf.fit(fit.formula, x, y).coef, fit.coef)


@pytest.mark.parametrize(
    "text", ["-a^2", "(-a)^2", "a - (b - 1)", "a / b / 2 * a", "2^-a^b", "(a^b)^2", "a / (2 * b)"]
)
def test_arithmetic_has_the_usual_precedence_and_prints_back(text):
    expression = parse_column(text)
    expected = eval(text.replace("^", "**"), {"a": 1.5, "b": 0.25})
    assert expression.evaluate({"a": 1.5, "b": 0.25}) == pytest.approx(expected)
    assert parse_column(expression.text) == expression


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "a column or a term should come here"),
        ("a + b", "no response"),
        ("y ~ a = b", "joined once"),
        ("y ~ a +", "at its end"),
        ("y ~ poly(a, 2", r"'\)' should come here"),
        ("y ~ tmp", "no column 'tmp'"),
        ("y ~ wind speed", "backticks"),
        ("y ~ a / b", r"I\(a / b\)"),
        ("y ~ 2 * a", "the fit finds its coefficient"),
        ("y ~ a * a", "multiplied by itself"),
        ("y ~ a - b", "removes a term that the model does not have"),
        ("y ~ (a + b)^2", "power of a sum"),
        ("y ~ y + a", "both sides"),
        ("y ~ 0", "no terms and no intercept"),
        ("y ~ s(a)", "Did you mean spline"),
        ("y ~ poly(a, 2.5)", "whole number"),
        ("y ~ poly(a, -1)", "whole number"),
        ("y ~ poly(2)", "names of its columns"),
        ("y ~ poly(a, deg=2)", "no option deg=.*degree"),
        ("y ~ poly(g, 2)", "g"),
        ("y ~ spline(a, 10)", r"spline\(a, k=10\)"),
        ("y ~ spline(a, b)", r"spline\(a\) \* spline\(b\)"),
        ("y ~ spline(a, knots=[7])", "strictly inside"),
        ("y ~ spline(a, penalty=[1, 2])", "lists 2 penalties, but has 1"),
        ("y ~ fourier(a, 1, period='7d')", "not a date column"),
        ("y ~ log(a - a)", r"log\(a - a\) is undefined in row 0"),
        ("y ~ __import__('os').system('true')", "no function '__import__'"),
        ("y ~ I(a.__class__)", "no column 'a.__class__'"),
        ("y ~ " + "(" * 10_000, "nested more than 50"),
        ("y ~ I(" + "-" * 10_000 + "a)", "nested more than 50"),
        ("y ~ " + "a + " * 10**6, "limit is 200,000"),
        ("y ~ poly(a, b, w, 200)", "1,373,701 coefficients"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals_name_the_way_out(text, message):
    with pytest.raises(bf.BasisfitError, match=message):
        bf.fit(text, TABLE)


def test_the_curse_of_dimensionality_is_refused_with_the_ways_out():
    x = np.ones((3, 100))
    with pytest.raises(
        bf.BasisfitError, match=f"2\\^100 = {2**100:,} coefficients.*additive.*interactions=.*kernel"
    ):
        bf.fit(" * ".join(f"x{i + 1}" for i in range(100)), x, [1, 2, 3])


def test_long_sums_do_not_overflow_the_stack():
    assert len(request("y ~ " + " + ".join(f"I(a + {i})" for i in range(3000)), TABLE).formula.terms) == 3000
    assert_allclose(
        bf.design_matrix("I(" + " + ".join("a" * 3000) + ") - 1", TABLE).matrix[:, 0], 3000 * TABLE["a"]
    )


ARGUMENTS = "a|b|g|.|2|0|-1|1e999|[]|[1, 2]|[a]|(1, 3)|'auto'|'1y'|a/0|factor(g)|poly(a, 2)|None|y".split("|")
OPTIONS = ["", *(f"{name}=" for name in "degree powers interactions period k knots by penalty shape".split())]
CALLS = st.builds(
    lambda name, first, rest: f"{name}({', '.join([first, *map(''.join, rest)])})",
    st.sampled_from(["poly", "fourier", "spline", "factor", "log", "I"]),
    st.sampled_from(ARGUMENTS[:5]),
    st.lists(st.tuples(st.sampled_from(OPTIONS), st.sampled_from(ARGUMENTS)), max_size=2),
)
PIECES = st.one_of(CALLS, st.sampled_from([*ARGUMENTS, *"()`'~,^\\\0"]), st.text(max_size=2))


@pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning")
@settings(max_examples=1500, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from([" + ", " + ", " * ", ":", " - ", ""]), PIECES), max_size=2), CALLS)
def test_any_text_is_fitted_or_refused(rest, first):
    try:
        fit = bf.fit("y ~ " + first + "".join(map("".join, rest)), FEW)
    except bf.BasisfitError as error:
        assert str(error)
    else:
        assert np.isfinite(fit.predict(FEW)).all()
        assert fit.summary()
