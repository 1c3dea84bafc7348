"""What fastexcel leaves out of an .xlsx or .ods file: its size, merged cells, errors and empty formulas."""

import io
import re
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree

from basisfit.errors import BasisfitError
from basisfit.io.cells.shapes import UNCALCULATED

#: A cell that is merged down: its column, its first row and the row after its last, all counted from 0.
Merge = tuple[int, int, int]

MOST_UNPACKED_BYTES = 256 << 20
#: The reader holds every cell from A1 to the furthest one in use, empty or not.
MOST_CELLS = 20_000_000

_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_NO_VALUE = rb'<c (r="\w+")(?![^<>]*t="str")[^<>]*><f[^<>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
_ODS_TIME = rb'"time" office:time-value="(-?)PT(\d+)H(\d\d)M([\d.]+)S"'
#: Cells that fastexcel would give as empty, each after a quick test for them, and the same as text.
_AS_TEXT = [
    (b't="e"', rb' t="e"(?=[^<>]*>)', b' t="str"'),
    (b"<f", _NO_VALUE, rb'<c \1 t="str"><v>%b</v></c>' % UNCALCULATED.encode()),
    (b"office:time-value", _ODS_TIME, rb'"string" office:string-value="\1\2:\3:\4"'),
]


def unpacked(content: bytes, label: str) -> tuple[bytes, dict[str, list[Merge]]]:
    """The workbook with such cells as text, and by sheet the cells that are merged down."""
    if not content.startswith(b"PK"):
        return content, {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if not any(name.startswith(("xl/", "content.xml")) for name in archive.namelist()):
            raise BasisfitError(f"{label} is a zip archive, not a workbook. Unpack it first.")
        if (size := sum(member.file_size for member in archive.infolist())) > MOST_UNPACKED_BYTES:
            raise BasisfitError(
                f"{label} unpacks to {size >> 20:,} MB, and the limit is {MOST_UNPACKED_BYTES >> 20} MB. "
                "Save the sheet as CSV."
            )
        # A false size fails the checksum.
        parts = {each.filename: archive.open(each).read(each.file_size + 1) for each in archive.infolist()}
    with zipfile.ZipFile(copy := io.BytesIO(), "w") as archive:
        for name, xml in parts.items():
            if b"sheetData" in xml or name == "content.xml":
                _check_extent(xml, label)
                for sign, cell, text in _AS_TEXT:
                    xml = re.sub(cell, text, xml) if sign in xml else xml
            archive.writestr(name, xml)
    merges = _ods_merges(parts["content.xml"]) if "content.xml" in parts else _merges(parts)
    return copy.getvalue(), dict(merges)


def _check_extent(xml: bytes, label: str) -> None:
    letters = max(set(re.findall(rb""" r=["']([A-Z]{1,9})""", xml)), key=_column, default=b"A")
    height = max(map(int, set(re.findall(rb""" r=["'][A-Z]*(\d{1,12})""", xml))), default=1)
    if height * (_column(letters) + 1) > MOST_CELLS:
        raise BasisfitError(
            f"a sheet of {label} reaches row {height:,} and column {letters.decode()}, beyond the "
            f"limit of {MOST_CELLS:,} cells. Delete stray cells, or save it as CSV."
        )


def _column(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters))) - 1


def _merges(parts: dict[str, bytes]) -> Iterator[tuple[str, list[Merge]]]:
    book = ElementTree.fromstring(parts.get("xl/workbook.xml", b"<a/>"))
    links = ElementTree.fromstring(parts.get("xl/_rels/workbook.xml.rels", b"<a/>"))
    targets = {link.get("Id"): link.get("Target", "").lstrip("/").removeprefix("xl/") for link in links}
    for sheet in book.iterfind(".//{*}sheet"):
        target = next((targets.get(value) for key, value in sheet.items() if key.endswith("}id")), "")
        xml = parts.get(f"xl/{target}", b"")
        ranges = re.findall(rb'mergeCell ref="([A-Z]{1,3})(\d{1,7}):[A-Z]+(\d{1,7})"', xml)
        yield sheet.get("name", ""), [(_column(c), int(top) - 1, int(end)) for c, top, end in ranges]


def _ods_merges(xml: bytes) -> Iterator[tuple[str, list[Merge]]]:
    for sheet in ElementTree.fromstring(xml).iter(f"{_ODS}table") if b"rows-spanned" in xml else ():
        merges, top = [], 0
        for row in sheet.iter(f"{_ODS}table-row"):
            column = 0
            for cell in row:
                if span := cell.get(f"{_ODS}number-rows-spanned"):
                    merges.append((column, top, top + int(span)))
                column += int(cell.get(f"{_ODS}number-columns-repeated", 1))
            top += int(row.get(f"{_ODS}number-rows-repeated", 1))
        yield sheet.get(f"{_ODS}name", ""), merges
