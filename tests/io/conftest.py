import openpyxl
import pytest


@pytest.fixture
def saved(tmp_path):
    """Writes text or bytes to a file, and gives its path."""

    def save(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def workbook(tmp_path):
    """Writes sheets of rows, lets `change` alter the book, and gives its path."""

    def save(change=None, name="book.xlsx", **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        if change:
            change(book)
        book.save(tmp_path / name)
        return tmp_path / name

    return save


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a file of some kilobytes behave as a large one."""
    monkeypatch.setattr("basisfit.io.sources.textfile.HEAD_BYTES", 1000)
    monkeypatch.setattr("basisfit.io.sources.textfile.BLOCK_BYTES", 4096)
    monkeypatch.setattr("basisfit.io.sources.delimited.PART_BYTES", 20_000)
    monkeypatch.setattr("basisfit.io.sources.lazy.CHUNK_ROWS", 700)
    monkeypatch.setattr("basisfit.io.sources.lazy.PART_ROWS", 1500)
    monkeypatch.setattr("basisfit.io.sources.source.Source.worth_keeping", 1000)
    monkeypatch.setattr("basisfit.io.sources.lazy.LazySource.worth_keeping", 1000)
    monkeypatch.setattr("basisfit.io.sources.lazy.Parquet.worth_keeping", 25_000)
