"""What the commands write: notes, code, JSON and files."""

import io
import math
import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from basisfit.data.table import ReadOptions
from basisfit.errors import BasisfitError
from basisfit.io.files import File
from basisfit.present.tables import printable


def check_outputs(outputs: Mapping[str, str | None], data: str, saved: str | None = None) -> None:
    """Refuse before the work what would fail, or destroy something, after it. The paths are by their flags."""
    if not (paths := {flag: path for flag, path in outputs.items() if path is not None}):
        return
    source = File(data, ReadOptions())
    taken = dict.fromkeys(map(_real, [data] if source.is_stream else source.files()[0]), "the data")
    if saved is not None:
        taken[_real(saved)] = "the saved fit"
    for flag, path in paths.items():
        if (target := _real(path)) in taken:
            raise BasisfitError(f"{flag} {path} would overwrite {taken[target]}. Choose another name.")
        if not os.path.isdir(os.path.dirname(target)):
            raise BasisfitError(f"cannot write {path}: there is no folder {os.path.dirname(path)}.")
        taken[target] = f"the file of {flag}"


def _real(path: str) -> str:
    return os.path.realpath(os.path.expanduser(path))


def tell(note: str) -> None:
    print(f"Note: {printable(note)}", file=sys.stderr)


def print_code(code: str) -> None:
    """In UTF-8, which compilers expect of a file, whatever the system's own encoding."""
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")
    print(code.rstrip("\n"))


def print_json(value: Any) -> None:
    """Strict JSON: a number that is undefined or infinite is null."""
    import json

    print(json.dumps(_plain(value), allow_nan=False))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
