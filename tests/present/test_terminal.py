"""The text plot and the progress bar."""

import io
import os
import subprocess
import sys

import numpy as np
import pytest

import basisfit as bf
from basisfit.cli.terminal import text_plot
from basisfit.core.progress import Progress
from support import ROOT, P


def test_rows_are_drawn_where_they_lie():
    name, *body, rule, under = text_plot(bf.fit("y ~ x", P), width=60).splitlines()
    assert (name, under.split()) == ("y", ["40", "x", "90"])
    assert body[0].split()[0] == "507" and body[-1].split()[0] == "216" and len(rule) == 60
    left = rule.index("└") + 1
    marks = sorted((j - left, i) for i, line in enumerate(body) for j, c in enumerate(line) if c == "•")
    across, down = np.transpose(marks)
    np.testing.assert_allclose(40 + 50 * across / (59 - left), P["x"], atol=0.5)
    np.testing.assert_allclose(507 - 291 * down / 13, P["y"], atol=291 / 26)


def test_only_a_fit_of_one_number_has_a_text_plot():
    data = P | {"z": [1, 0, 3, 1, 2, 2], "g": list("ababab")}
    assert [text_plot(bf.fit(model, data, "y")) for model in ("1", "g", "x + z")] == [None] * 3
    assert "log scale" in text_plot(bf.fit("y ~ log(x)", data), width=60)


def test_a_plain_terminal_gets_ascii_and_names_cannot_drive_it(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    text = text_plot(bf.fit(bf.poly("\x1b[2J", 2), {"\x1b[2J": P["x"]}, P["y"]), width=60)
    assert text.isascii() and "\x1b" not in text and text.count("o") == 6


def test_the_command_draws_in_a_terminal_and_not_in_a_pipe():
    pty = pytest.importorskip("pty")
    command = [sys.executable, "-m", "basisfit", "fit", ROOT / "examples/points.csv", "y ~ x"]
    assert "┤" not in subprocess.check_output(command, encoding="utf-8")
    screen, terminal = pty.openpty()
    subprocess.run(
        command, stdout=terminal, check=True, env=os.environ | {"PYTHONUTF8": "1", "COLUMNS": "60"}
    )
    shown = os.read(screen, 1 << 16)
    os.close(screen), os.close(terminal)
    assert "┤".encode() in shown


class Screen(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "seconds", "option", "shown"),
    [
        (Screen, 5, None, True),
        (Screen, 0, None, False),
        (io.StringIO, 5, None, False),
        (Screen, 5, False, False),
    ],
)
def test_the_bar_is_for_long_work_in_a_terminal(stream, seconds, option, shown, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream())
    with Progress(option, Progress.start().started - seconds).stage("Fitting", 10) as advance:
        advance(4)
        advance(3)
    assert ("70%" in sys.stderr.getvalue()) == shown == bool(sys.stderr.getvalue())
