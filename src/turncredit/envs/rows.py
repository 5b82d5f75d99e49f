"""Reads the rows of JSON Lines, JSON, CSV and Parquet files one at a time, each with the place where it stands."""

import base64
import csv
import gzip
import json
import re
import zlib
from collections.abc import Callable, Iterator
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NoReturn, TextIO

from turncredit.episodes.images import SUFFIXES
from turncredit.episodes.nesting import ShallowDecoder
from turncredit.errors import TurncreditError, one_line

MAX_ROW_CHARACTERS = 256_000_000  # a contest problem's tests can take a hundred million
ABANDONED = "; the rest of that file was not read"
_CHUNK, _BATCH_BYTES = 2**16, 2**24
_SPACE, _UNDECODED = re.compile(r"\s*"), re.compile("[\udc80-\udcff]")
Row = dict[str, Any]
Rows = Iterator[tuple[str, Any]]  # a row that cannot be read, but can be passed over, stands as its error
Reject = Callable[[str], None]


def data_files(path: Path) -> Iterator[Path]:
    """A folder is read file by file, leaving out images, hidden names and markers such as `_SUCCESS`."""
    if not path.is_dir():
        yield path
    for each in sorted(path.glob("[!._]*")):
        if each.suffix.lower() not in SUFFIXES:
            yield from data_files(each)


def refuse(fault: str) -> NoReturn:
    raise TurncreditError(fault) from None


def read_rows(path: Path, reject: Reject = refuse) -> Iterator[tuple[str, Row]]:
    """If `reject` returns, reading goes on: at the next line where there is one to find, and otherwise not at all."""
    try:
        for where, row in _read(path):
            if isinstance(row, dict):
                yield where, row
            else:
                reject(str(row) if isinstance(row, TurncreditError) else f"{where} must be an object, as in {{...}}")
    except TurncreditError as error:
        cut_off = isinstance(error.__context__, EOFError)  # so that it has no rest
        reject(str(error) + ABANDONED * (reject is not refuse and not cut_off))


def _read(path: Path) -> Rows:
    name = path.name.lower()
    kind = Path(name.removesuffix(".gz")).suffix
    if kind in (".parquet", ".pq"):
        yield from _parquet(path)
        return
    read = {".csv": _csv, ".tsv": _csv, ".json": _json}.get(kind, _json_lines)
    opener: Any = gzip.open if name.endswith(".gz") else open
    errors = "surrogateescape" if read is _json_lines else None  # a line that was cut off may end inside a character
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors=errors) as file:
            yield from read(file, path)
    except UnicodeDecodeError:
        raise TurncreditError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise TurncreditError(f"{path} is not a whole gzip file: {error}") from None


def _lines(file: TextIO, path: Path, checked: bool = True) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_ROW_CHARACTERS:
            raise TurncreditError(f"{path}, line {number} is over the limit of {MAX_ROW_CHARACTERS:,} characters")
        if checked and "\0" in line:
            raise _not_text(path, number)
        yield line


def _repeated(names: list[str]) -> str | None:
    return next((first for first, second in pairwise(sorted(names)) if first == second), None)


def _unique(pairs: list[tuple[str, Any]]) -> Row:
    row = dict(pairs)
    if len(row) < len(pairs):
        raise ValueError(f"{_repeated([name for name, _ in pairs])!r} is given twice")
    return row


_DECODER = ShallowDecoder(object_pairs_hook=_unique)


def _not_text(path: Path, line: int) -> TurncreditError:
    return TurncreditError(f"{path} is not UTF-8 text, at line {line}; save it as UTF-8")


def _not_json(where: str, error: Exception) -> TurncreditError:
    return TurncreditError(f"{where} is not a whole JSON object: {getattr(error, 'msg', error)}")


def _json_lines(file: TextIO, path: Path) -> Rows:
    for number, line in enumerate(_lines(file, path, checked=False), 1):
        where = f"{path}, line {number}"
        if "\0" in line or (not line.isascii() and _UNDECODED.search(line)):
            yield where, _not_text(path, number)
        elif line.strip():
            try:
                yield where, _DECODER.decode(line)
            except (ValueError, RecursionError) as error:
                yield where, _not_json(where, error)


class _Window:
    """The part of a JSON file that is being read. No library both streams an array and counts its lines."""

    def __init__(self, file: TextIO, path: Path) -> None:
        self._file, self._path, self._text, self._at, self._line = file, path, "", 0, 1

    @property
    def where(self) -> str:
        return f"{self._path}, line {self._line}"

    def peek(self) -> str:
        """The next character that is not blank, or nothing at the end."""
        while True:
            self._advance(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._more():
                return self._text[self._at : self._at + 1]

    def take(self, mark: str) -> bool:
        found = self.peek() == mark
        self._at += found
        return found

    def value(self) -> tuple[str, Any]:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
                break
            except json.JSONDecodeError as error:
                cut = error.pos > len(self._text) - 16 or error.msg.startswith("Unterminated")
                if not (cut and self._more()):
                    self._advance(error.pos)
                    raise _not_json(self.where, error) from None
            except (ValueError, RecursionError) as error:
                raise _not_json(self.where, error) from None
        where = self.where
        self._advance(end)
        return where, value

    def _advance(self, to: int) -> None:
        self._line, self._at = self._line + self._text.count("\n", self._at, to), to

    def _more(self) -> bool:
        left = len(self._text) - self._at
        if left > MAX_ROW_CHARACTERS:
            raise TurncreditError(f"{self.where} is over the limit of {MAX_ROW_CHARACTERS:,} characters")
        if more := self._file.read(max(_CHUNK, left)):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)


def _json(file: TextIO, path: Path) -> Rows:
    """An array of rows, or one row after another."""
    window = _Window(file, path)
    if not window.take("["):
        while window.peek():
            yield window.value()
        return
    number = 0
    while not window.take("]"):
        if number and not window.take(","):
            raise TurncreditError(f"{window.where} needs a comma, or the ] that ends the list")
        number += 1
        where, row = window.value()
        yield f"{where}, row {number}", row
    if window.peek():
        raise TurncreditError(f"{window.where} goes on after the list has ended")


def _csv(file: TextIO, path: Path) -> Rows:
    """Every value is text. The separator is the one that the header has most of."""
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    lines, leading = _lines(file, path), []
    for line in lines:
        leading.append("\n" if re.fullmatch(r"sep=.\s*", line) else line)  # Excel's hint
        if leading[-1].strip():
            break
    unquoted = re.sub(r'"[^"]*"', "", "".join(leading[-1:]))
    separator = max("\t,;|" if ".tsv" in path.name.lower() else ",;\t|", key=unquoted.count)
    spaced = unquoted.count(f"{separator} ") == unquoted.count(separator) > 0
    reader = csv.reader(chain(leading, lines), delimiter=separator, skipinitialspace=spaced, strict=True)
    header, line_number = None, 1
    try:
        for cells in reader:
            where, line_number = f"{path}, line {line_number}", reader.line_num + 1
            if not any(cell.strip() for cell in cells):
                continue
            if separator == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
                raise TurncreditError(f"{where} opens a quotation mark that seems to swallow the rows after it")
            if header is None:
                header = _header(cells, where)
            elif [cell.strip().lstrip("\ufeff") for cell in cells] != header:  # joined files repeat it
                yield where, _cells(header, cells, where)
    except csv.Error as error:
        raise TurncreditError(f"{path}, line {line_number} is not CSV: {error}") from None


def _header(cells: list[str], where: str) -> list[str]:
    header = [cell.strip() for cell in cells]
    if repeated := _repeated([name for name in header if name]):
        raise TurncreditError(f"{where} names the column {repeated!r} twice")
    return header


def _cells(header: list[str], cells: list[str], where: str) -> Row:
    """A first column with no name is the index that pandas writes."""
    named = [place for place, name in enumerate(header) if name]
    unnamed = (place for place in range(len(cells)) if place >= len(header) or not header[place])
    stray = any(cells[place].strip() for place in unnamed if place or not cells[place].isdigit())
    if stray or len(cells) <= named[-1]:
        raise TurncreditError(
            f"{where} does not fit the header ({', '.join(filter(None, header)):.200}); "
            "the first row must name every column, and a value with the separator in it needs quotes"
        )
    return {header[place]: cells[place] for place in named}


def _parquet(path: Path) -> Rows:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            stored = sum(file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups))
            size = min(256, 1 + _BATCH_BYTES * file.metadata.num_rows // max(stored, 1))  # a row may hold an 8K image
            batches = file.iter_batches(size, use_threads=False)
            rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="strict"))
            for number, row in enumerate(rows, 1):
                plain = {name: _plain(value) for name, value in row.items() if not name.startswith("__index_level_")}
                yield f"{path}, row {number}", plain
    except (pyarrow.ArrowException, KeyError, OSError, ValueError, OverflowError) as error:
        raise TurncreditError(f"{path} is not a whole Parquet file: {one_line(error)}") from None


def _plain(value: Any) -> Any:
    """Arrow gives each struct every key that any row's has, as a null. Those are dropped."""
    if isinstance(value, dict):
        return {str(name): _plain(item) for name, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if value is None or isinstance(value, str | int | float):
        return value if value == value else None  # pandas writes a missing number as NaN
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
