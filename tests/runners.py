"""Running exported code in its own language."""

import ctypes
import json
import shutil
import subprocess

import numpy as np
import openpyxl
import pytest

from basisfit.data.columns import Times
from basisfit.present.arithmetic.arguments import arguments


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def columns(fit, new, dates=lambda argument, values: values):
    """One array for each argument."""
    given = [(each, np.asarray(new[each.name])) for each in arguments(fit)]
    return [dates(each, values) if each.kind == "date" else values for each, values in given]


def rows(fit, new, dates):
    found = columns(fit, new, dates)
    return list(zip(*(values.tolist() for values in found), strict=True)) if found else [()]


def python_function(source):
    namespace = {}
    exec(compile(source.encode(), "exported.py", "exec"), namespace)
    return namespace["predict"]


def in_python(fit, new):
    return python_function(fit.export("python"))(*columns(fit, new))


def in_c(fit, new, folder):
    source, library = folder / "curve.c", folder / "curve.so"
    source.write_text(fit.export("c"), encoding="utf-8")
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Werror"]
    subprocess.run([program("cc"), *strict, "-shared", "-fPIC", source, "-o", library, "-lm"], check=True)
    function = ctypes.CDLL(str(library)).predict
    function.restype = ctypes.c_double
    texts = [each.is_text for each in arguments(fit)]
    return np.array(
        [
            function(
                *(str(v).encode() if text else ctypes.c_double(v) for v, text in zip(row, texts, strict=True))
            )
            for row in rows(fit, new, lambda each, values: each.origin.days(Times(values)))
        ]
    )


def in_javascript(cases):
    """The values for each (fit, new), from one run of Node."""
    lines = []
    for fit, new in cases:
        given = rows(fit, new, lambda _, values: values.astype(str))
        given = [[str(v) if isinstance(v, bool) else v for v in row] for row in given]
        call = f"{json.dumps(given)}.map(row => predict(...row))"
        lines.append(f"{{{fit.export('javascript')}\nconsole.log(JSON.stringify({call}));}}")
    script = "'use strict';\n" + "\n".join(lines)
    done = subprocess.run([program("node")], input=script, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return [np.array(json.loads(line), float) for line in done.stdout.splitlines()]


def in_spreadsheet(cases, folder):
    """The values for each (fit, new), from one run of LibreOffice. An error is NaN."""
    from openpyxl.formula.translate import Translator

    book = openpyxl.Workbook()
    book.remove(book.active)
    for fit, new in cases:
        sheet, formula = book.create_sheet(), Translator(fit.export("excel"), "Z2")
        for number, row in enumerate(rows(fit, new, lambda _, values: values.astype("M8[us]")), start=2):
            for position, value in enumerate(row, start=1):
                cell = sheet.cell(number, position, value)
                if isinstance(value, str):
                    cell.data_type = "s"
                elif isinstance(value, float):  # openpyxl would write 16 digits.
                    cell.value, cell.data_type = repr(value), "n"
            sheet[f"Z{number}"] = formula.translate_formula(f"Z{number}")
            sheet[f"Z{number}"].number_format = "0.00"
    book.save(folder / "book.xlsx")
    profile = f"-env:UserInstallation={(folder / 'profile').as_uri()}"
    command = [program("soffice"), profile, "--headless", "--convert-to", "xlsx", "--outdir", folder / "out"]
    subprocess.run([*command, folder / "book.xlsx"], check=True, capture_output=True, timeout=240)
    sheets = openpyxl.load_workbook(folder / "out" / "book.xlsx", data_only=True)
    return [
        np.array([np.nan if cell.data_type == "e" else cell.value for cell in sheet["Z"][1:]], float)
        for sheet in sheets
    ]
