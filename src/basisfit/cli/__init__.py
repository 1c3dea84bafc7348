"""The `basisfit` command. Results go to standard output, and everything else to standard error."""

import gc
import io
import os
import sys
import warnings
from importlib import import_module
from typing import Any

import click

from basisfit.cli.wording import for_command
from basisfit.core.interrupts import allow_abrupt_end
from basisfit.errors import BasisfitError, BasisfitWarning
from basisfit.present.tables import printable


class _Commands(click.Group):
    """Each is the function of that name in the module of that name, which is imported only if it is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return ["fit", "predict", "compare"]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        is_known = cmd_name in self.list_commands(ctx)
        return getattr(import_module(f"basisfit.cli.{cmd_name}"), cmd_name) if is_known else None


@click.group(cls=_Commands, context_settings={"max_content_width": 110})
@click.version_option(package_name="basisfit", message="%(version)s", help="Show the version.")
def app() -> None:
    """Fit curves and surfaces by least squares on polynomials, Fourier series, splines and kernels."""


def _show_warning(message: Warning | str, *_: Any) -> None:
    print(f"Warning: {printable(for_command(message))}", file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A console without Unicode still gets the result, and a closed pipe is met here rather than at exit.
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    with warnings.catch_warnings():
        warnings.simplefilter("default", BasisfitWarning)
        warnings.showwarning = _show_warning  # type: ignore[assignment]
        try:
            app(arguments, prog_name="basisfit", windows_expand_args=False)  # A glob is ours to expand.
        except BasisfitError as error:
            print(f"Error: {printable(str(error))}", file=sys.stderr)
            sys.exit(2)


def run() -> None:
    """`main`, in a process of its own."""
    allow_abrupt_end()
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # The caller closed it, as a service may.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    # Searching freshly imported modules for garbage, during the run and at exit, takes a sixth of a small job.
    gc.set_threshold(200_000)
    try:
        main()
    except OSError as error:  # Such as a full disk behind standard output.
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.stdout = io.StringIO()  # Exit would try the write again.
        sys.exit(2)
    finally:
        gc.freeze()
