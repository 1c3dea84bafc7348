"""Every example in the README and under docs/ runs.

A page's `python` blocks and `basisfit` commands run in order, in an empty folder with a copy of examples/.

- `<!-- not run: the reason -->` on the line before a block skips it.
- An `output` block holds exactly what the block before it prints.
- A page must write each picture that it shows. `python tests/test_examples.py PAGE...` redraws them.
"""

import contextlib
import io
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import textwrap
import warnings
from pathlib import Path
from typing import NamedTuple

import pytest

import basisfit as bf
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(
    r"(?P<skip><!-- not run\b[^\n]*-->\s*)?^ *```(?P<language>\w*)\n(?P<code>.*?)^ *```", re.M | re.S
)
SHELLS = ("sh", "bash", "shell", "console")
#: A line that runs the command, or that writes a small file for it. Lines that install or test are left alone.
COMMAND = re.compile(r"(^|\| *)(\w+=\S+ +)*(python -m )?basisfit\b|^(printf|echo) ")


class Block(NamedTuple):
    language: str
    code: str
    line: int


def blocks(text):
    skipped = False
    for match in BLOCK.finditer(text):
        skipped = bool(match["skip"]) or (skipped and match["language"] == "output")
        if not skipped:
            yield Block(
                match["language"], textwrap.dedent(match["code"]), text.count("\n", 0, match.start("code"))
            )


def commands(block):
    lines = block.code.replace("\\\n", " ").splitlines()
    if any(line.startswith("$ ") for line in lines):
        lines = [line[2:] for line in lines if line.startswith("$ ")]
    plain = (re.sub(r"\buv run |\.venv/bin/", "", line) for line in lines)
    return [line for line in plain if COMMAND.search(line)]


def run_command(line):
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", line],
        env=os.environ | {"PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, f"{line}\n{done.stderr}"
    return done.stdout


def run_page(page, folder):
    """Returns how many examples ran."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    names, printed, count = {"__name__": "example"}, "", 0
    with contextlib.chdir(folder), warnings.catch_warnings():
        warnings.simplefilter("ignore", bf.BasisfitWarning)  # Some examples are there to show a warning.
        for block in blocks(page.read_text(encoding="utf-8")):
            if block.language == "python":
                with contextlib.redirect_stdout(io.StringIO()) as output:
                    # The blank lines make a traceback give the page's own line numbers.
                    exec(compile("\n" * block.line + block.code, str(page), "exec"), names)
                printed, count = output.getvalue(), count + 1
            elif block.language in SHELLS:
                outputs = list(map(run_command, commands(block)))
                printed, count = "".join(outputs), count + len(outputs)
            elif block.language == "output":
                assert printed.strip("\n") == block.code.strip("\n"), (
                    f"{page.name}, line {block.line}:\n{printed}"
                )
    return count


def pictures(page):
    return re.findall(r"\]\(pictures/([^)]+)\)", page.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs(page, tmp_path):
    count = run_page(page, tmp_path)
    assert count or page.name not in ("README.md", "tutorial.md")
    for name in pictures(page):
        assert (tmp_path / name).exists() and (page.parent / "pictures" / name).exists(), name


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("```python\nx = 1\n```\n```python\nx / 0\n```", ZeroDivisionError),
        ("```python\nprint(1)\n```\n```output\n2\n```", AssertionError),
        ("```console\n$ uv run basisfit fit absent.csv 'y ~ x'\n```", AssertionError),
    ],
)
def test_a_broken_example_fails_unless_it_is_marked(text, error, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(text)
    with pytest.raises(error):
        run_page(page, tmp_path / "unmarked")
    page.write_text(re.sub(r"(```(python|console))", r"<!-- not run: a test -->\n\1", text))
    assert run_page(page, tmp_path / "marked") == 0


def redraw(page):
    """Keep the page's pictures, shrunk and in few colours so that the repository stays small."""
    from PIL import Image

    with tempfile.TemporaryDirectory() as folder:
        run_page(page, Path(folder))
        for name in pictures(page):
            with Image.open(Path(folder) / name) as image:
                small = image.convert("RGB").resize(
                    (image.width * 5 // 8, image.height * 5 // 8), Image.LANCZOS
                )
            small.quantize(256, dither=Image.Dither.NONE).save(page.parent / "pictures" / name, optimize=True)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        redraw(Path(argument).resolve())
