"""The report in a real browser, and the notebook view."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest

import basisfit as bf
import models
from basisfit.cli import main
from support import P

AWKWARD = "<b>a</b> $x_$"
LEVELS = ["</script><i>p", 'it\'s  "q"']
QUIET = """--disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync"""


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # Chromium's sandbox cannot start as root, and is kept otherwise.
        yield playwright.chromium.launch(
            executable_path=chromium, args=QUIET.split(), chromium_sandbox=os.geteuid() != 0
        )


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a fit's report at the width of a phone. It must log nothing and fetch nothing."""
    page, complaints, path = (
        browser.new_page(viewport={"width": 360, "height": 740}),
        [],
        tmp_path / "report.html",
    )
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("request", lambda r: r.url.startswith(("data:", path.as_uri())) or complaints.append(r.url))

    def open_report(fit, **options):
        if fit is not None:
            fit.report(path, **options)
        page.goto(path.as_uri())
        return page

    yield open_report
    page.close()
    assert complaints == []


@pytest.fixture(scope="module")
def fit():
    rng = np.random.default_rng(2)
    x, g, day = rng.uniform(1, 10, 120), rng.choice(LEVELS, 120), rng.integers(0, 900, 120)
    y = np.sin(x) + (g == LEVELS[0]) + np.cos(day / 58.13) + rng.normal(0, 0.1, 120)
    y[3] += 5  # So that the checks name a row.
    data = {AWKWARD: x, "g": g, "day": np.datetime64("2021-01-01") + day, "<u>y": y}
    return bf.fit(f'`<u>y` ~ spline(`{AWKWARD}`) + g + fourier(day, 1, period="1y")', data)


def answer(page):
    return float(page.inner_text("output"))


def test_the_page_keeps_names_as_text_fits_a_phone_and_agrees_with_predict(opened, fit):
    page = opened(fit)
    assert page.locator("b, i, u").count() == 0
    for place in ("h1", "form", ".findings", "table >> nth=1"):
        assert AWKWARD in page.inner_text(place)
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth > 500).length") == 8

    for summary in page.locator("summary").all():
        summary.click()
    assert page.locator("code").first.text_content() == fit.export("python")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    number, day = page.locator("input").all()
    for x, level, when in [(2.5, 0, "2021-06-01"), (9.125, 1, "2030-02-03 12:30")]:
        number.fill(str(x))
        page.select_option("select", index=level)
        day.fill(when)
        expected = fit.predict({AWKWARD: [x], "g": [LEVELS[level]], "day": [when]})[0]
        assert answer(page) == pytest.approx(expected, rel=1e-10)
        assert page.inner_text("#caution") == ""
    number.fill("12")
    assert "a guess" in page.inner_text("#caution")
    for field, text in [(day, "2021-02-30"), (number, "1,5")]:
        field.fill(text)
        assert page.inner_text("output") == "–" and "Type a" in page.inner_text("#caution")


def test_an_equation_is_the_title_as_it_was_written(opened):
    x = np.arange(1, 30) / 7
    page = opened(bf.fit("y = a * exp(k * x)", {"x": x, "y": np.exp(x) + np.cos(40 * x)}))
    assert page.inner_text("h1") == "y = a * exp(k * x)"
    page.locator("input").fill("9")
    assert "runs from 0.1428571429 to 4.142857143," in page.inner_text("main")


def test_a_loaded_fit_has_a_report(opened, tmp_path):
    bf.fit("y ~ log(x)", P).save(tmp_path / "fit")
    page = opened(bf.load(tmp_path / "fit"))
    assert "data=" in page.inner_text(".findings")
    page.fill("input", "65")
    assert answer(page) == pytest.approx(np.polyval(np.polyfit(np.log(P["x"]), P["y"], 1), np.log(65)))
    page.fill("input", "-1")
    assert "undefined" in page.inner_text("#caution")


def test_the_calculator_undoes_a_computed_left_side(opened):
    page = opened(fit := bf.fit("I(1 / y) ~ poly(x, 2)", P))
    page.fill("input", "65")
    assert answer(page) == pytest.approx(fit.predict(65))
    assert float(page.inner_text("#natural")) == pytest.approx(fit.predict(65, scale="original"))
    assert "y = " in (line := page.inner_text("p:has(#natural)")) and "median" in line


def test_every_doubt_is_at_the_top_in_the_command_s_words(opened, tmp_path):
    x = np.arange(40.0)
    y, w = np.where(x == 20, 60, x + np.sin(x * x)), 1 + x % 3
    pd.DataFrame({"x": x, "x2": 2 * x, "y": y, "trust": w}).to_csv(tmp_path / "bench.csv", index=False)
    arguments = ["fit", str(tmp_path / "bench.csv"), "y ~ x + x2", "--weights", "trust"]
    with pytest.raises(SystemExit):
        main([*arguments, "--report", str(tmp_path / "report.html")])
    page = opened(None)
    top = page.inner_text("header")
    assert top.index("minimum-norm") < top.index("--loss huber") < top.index("R²")
    assert "bench.csv" in top and str(tmp_path) not in page.content()
    assert "Weights: trust" in page.inner_text("footer")
    assert "x in A2, x2 in B2" in page.text_content("details >> nth=2")


def test_the_calculator_after_back_with_a_short_hour_and_in_an_empty_cell(opened):
    rng = np.random.default_rng(0)
    g, h = np.tile(["a", "a", "b"], 10), np.tile(["p", "q", "p"], 10)
    data = {"g": g, "h": h, "t": np.datetime64("2010-05-20") + np.arange(30), "y": rng.normal(size=30)}
    fit = models.quietly(bf.fit, "y ~ g * h + t", data)
    page = opened(fit)

    def predicted():
        levels = [each.input_value() for each in page.locator("select").all()]
        return models.quietly(
            fit.predict, {"g": levels[:1], "h": levels[1:], "t": [page.input_value("input")]}
        )[0]

    page.select_option("select >> nth=0", "b")
    page.goto("about:blank")
    page.go_back()
    page.wait_for_timeout(100)
    assert answer(page) == pytest.approx(predicted(), rel=1e-10)
    page.fill("input", "2010-06-01 9:00")
    for first, second in ["ap", "aq", "bp", "bq"]:
        page.select_option("select >> nth=0", first)
        page.select_option("select >> nth=1", second)
        assert answer(page) == pytest.approx(predicted(), rel=1e-10)
        assert ("do not determine" in page.inner_text("#caution")) == (first + second == "bq")


def test_in_print_the_code_is_whole(opened, fit):
    page = opened(fit)
    page.emulate_media(media="print")
    for code in page.locator("pre").all():
        assert code.evaluate("e => e.checkVisibility() && e.scrollWidth <= e.clientWidth")
        assert code.evaluate("e => e.scrollHeight <= e.clientHeight")


def test_a_refused_export_shows_its_reason(opened):
    custom = bf.fit(bf.custom("x", {"root": np.sqrt}), P, "y")
    with pytest.raises(bf.BasisfitError) as refusal:
        custom.export("c")
    page = opened(custom, data=P)
    assert str(refusal.value)[1:] in page.text_content("details >> nth=1")
    assert page.locator("form").count() == 0


def test_a_failed_report_leaves_the_old_file(tmp_path):
    (path := tmp_path / "report.html").write_text("old")
    with pytest.raises(bf.BasisfitError, match="no column 'y'"):
        bf.fit("y ~ x", P).report(path, data={"x": [1, 2]})
    assert path.read_text() == "old"


def test_notebook_views_hold_the_numbers_and_escape_names():
    data = pd.DataFrame({AWKWARD: P["x"], "y": P["y"]})
    view = bf.fit(f"y ~ poly(`{AWKWARD}`, 2)", data)._repr_html_()
    assert all(f">{value}<" in view for value in (-1376, 57, -0.43))
    compared = bf.compare([f"y ~ `{AWKWARD}`", "y ~ 1"], data)._repr_html_()
    for html in (view, compared):
        assert "<table" in html and "&lt;b&gt;a&lt;/b&gt; $x_$" in html and "<b>a" not in html
        assert "mathjax_ignore" in html


def test_a_product_shows_the_error_of_the_one_period_that_was_searched_for():
    fit = bf.fit("y ~ fourier(far, 1, period=(300, 600)) * fourier(x, 1, period=2)", models.table())
    assert f" ± {fit.terms[2].period_stderr[0]:.2g}, 2)" in fit._repr_html_()
