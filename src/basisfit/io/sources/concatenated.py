"""Text files or workbooks one after another, as one source."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from basisfit.data.table import folded
from basisfit.io.cells.shapes import SAMPLE_CELLS
from basisfit.io.sources.delimited import Delimited
from basisfit.io.sources.source import Block, Source


class Concatenated(Source):
    """The first file names the columns. The others are matched by name or, without a header, by position."""

    def __init__(self, parts: Sequence[Delimited]) -> None:
        self.parts, first = parts, parts[0]
        self.names, self.separator, self.notes = first.names, first.separator, [*first.notes]
        if skipping := sum(bool(part.outline.skipped) for part in parts[1:]):
            self.notes.append(f"skipped what is above the data in {skipping} more files")
        spellings = Counter(map(folded, self.names))
        unique = [name for name in self.names if spellings[folded(name)] == 1]
        for part in parts:
            if part.outline.header is None and len(part.names) == len(self.names):
                part.positions = dict(zip(self.names, part.positions.values(), strict=True))
            elif len(spelt := {folded(name): at for name, at in part.positions.items()}) == len(part.names):
                part.positions |= {name: spelt[folded(name)] for name in unique if folded(name) in spelt}
        self.decimal = next((part.decimal for part in parts if part.decimal), None)
        # Files from different programs may differ in their decimal marks. Semicolons then go with the comma.
        is_mixed = len({part.separator for part in parts}) > 1
        marks = [part.decimal or (is_mixed and ("," if part.separator == ";" else ".")) for part in parts]
        if "." in marks and "," in marks:
            self.decimal, self.separator = ".", ""
            for part, mark in zip(parts, marks, strict=True):
                part.swaps_marks = mark == ","
            self.notes.append(f"read decimal commas in {marks.count(',')} of the files, and points elsewhere")

    def head(self, name: str) -> list[str]:
        cells = (cell for part in self.parts if name in part.positions for cell in part.head(name))
        return list(islice(cells, 2 * SAMPLE_CELLS))

    def blocks(self, names: Sequence[str], numbers: Collection[str] = ()) -> Iterator[Block]:
        return (block for part in self.parts for block in part.blocks(names, numbers))

    def split(self) -> Sequence[Source]:
        return [piece for part in self.parts for piece in part.split()]
