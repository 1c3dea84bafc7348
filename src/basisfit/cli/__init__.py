"""The `basisfit` command. Results go to standard output, and everything else to standard error."""

import gc
import io
import os
import sys
import warnings
from typing import Annotated, Any

import typer

from basisfit.cli.compare import compare
from basisfit.cli.fit import fit
from basisfit.cli.predict import predict
from basisfit.cli.wording import for_command
from basisfit.core.interrupts import allow_abrupt_end
from basisfit.errors import BasisfitError, BasisfitWarning
from basisfit.present.tables import printable

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(fit)
app.command()(predict)
app.command()(compare)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("basisfit"))
        raise typer.Exit


@app.callback()
def _basisfit(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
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
