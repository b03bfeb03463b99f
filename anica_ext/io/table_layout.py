"""Works out from its first lines how a table is written: separator, decimal mark, header and columns."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

from .recording import MAX_CHANNELS, check_channel_limit

SPARE_COLUMNS = 8
HEAD_LINES = 2000
HEAD_CHARACTERS = 2**20
SEPARATORS = ("\t", ";", "|", ",", " ")
GAPS = frozenset(["", "-", "--", "\u2013", "\u2014", "nan", "na", "n/a", "#n/a", "null", "none"])

# Generous, so that a column of "(1.5)" or "1.5 mV" is refused by name and not carried along as text.
NUMBER = re.compile(
    r"\(?[-+\u2212]?(?:\d[\d.,' \xa0\u202f]*|[.,]\d+)(?:e[-+\u2212]?\d+)?[-)%]?"
    r"|[-+]?\d+[.,]\d+ ?[a-z\u00b5]{1,3}|[-+]?inf(?:inity)?",
    re.I,
)
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(?:(?:,\d{3})+\.\d+|(?:[' \xa0\u202f]\d{3})+(?:\.\d+)?)")
SWAP_MARKS = str.maketrans(".,", ",.")
DATE = re.compile(r"\d+\.\d+\.\d+.*")
UNIT = re.compile(r"[\[(].*[\])]|[numk\u00b5\u03bc]?(?:V|A|s|m|g|T|Pa|Hz)|sec(?:onds)?|counts?|a\.?u\.?|-?")

Row = list[str]


@dataclass(frozen=True)
class Layout:
    separator: str
    decimal: str
    first_row: int  # how many rows stand above the data
    names: list[str]  # empty where a column has none
    numeric: list[int]  # the columns that hold numbers, or nothing at all
    filled: list[int]  # those of them that hold numbers in the first lines


def open_text(path: Path) -> TextIO:
    # A stray byte can then only spoil a label: in a number, it is refused like any other text.
    return open(path, encoding="utf-8-sig", errors="replace", newline="")


def split_rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """One row a line, so that a stray quote cannot swallow the lines below it."""
    for line in lines:
        if '"' in line:
            text = line.strip() if separator == " " else line
            yield next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
        else:
            yield line.split() if separator == " " else line.rstrip("\r\n").split(separator)


def find_layout(path: Path) -> Layout:
    with open_text(path) as file:
        lines = list(islice(file.readlines(HEAD_CHARACTERS), HEAD_LINES))
    if any("\0" in line for line in lines):
        raise ValueError(f"{path} is not UTF-8 text. Export it as 'CSV UTF-8'.")
    separator = max(SEPARATORS, key=lambda candidate: _share_of_numbers(lines[-50:], candidate))
    rows = [[cell.strip() for cell in row] for row in split_rows(lines, separator)]
    body = [row for row in rows if any(map(_is_number, row))]
    if not body:
        raise ValueError(f"{path} has no rows of numbers. Give one row a sample and one column a channel.")
    body = body[len(body) // 2 :]
    width = Counter(map(len, body)).most_common(1)[0][0]
    columns = list(zip(*(row for row in body if len(row) == width), strict=True))
    numeric = [
        i for i, cells in enumerate(columns) if sum(map(_is_text, cells)) <= sum(map(_is_number, cells))
    ]
    filled = [i for i in numeric if any(map(_is_number, columns[i]))]
    # Some columns may turn out to be times, so a table near the limit is checked once it is read.
    if len(filled) > MAX_CHANNELS + SPARE_COLUMNS:
        estimated_rows = round(len(lines) * path.stat().st_size / sum(map(len, lines)))
        check_channel_limit(path, len(filled), estimated_rows)
    rows = [row + [""] * (width - len(row)) for row in rows]
    first_row = _first_data_row(rows, filled)
    names = _names(rows[:first_row], filled, width, separator)
    cells = [row[i] for row in rows[first_row:] for i in filled]
    return Layout(separator, _decimal_mark(path, cells), first_row, names, numeric, filled)


def to_number(cell: str, decimal: str) -> float:
    """NaN for a gap. Raises ValueError for text, and for a number that could be read in two ways."""
    text = cell.strip().lower().replace("\u2212", "-")
    if text in GAPS:
        return math.nan
    if decimal == ",":
        text = text.translate(SWAP_MARKS)
    return float(re.sub(r"[^-+.\d]", "", text) if THOUSANDS.fullmatch(text) else text)


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell)) and not DATE.fullmatch(cell)


def _is_text(cell: str) -> bool:
    return cell.lower() not in GAPS and not _is_number(cell)


def _share_of_numbers(lines: list[str], separator: str) -> float:
    """How well `separator` explains the lines. Lines that it does not split count against it."""
    plain = re.compile(r"[-+\u2212]?\d*[.,]?\d+(?:e[-+]?\d+)?", re.I)
    rows = [row for row in split_rows(lines, separator) if len(row) > 1]
    shares = (
        sum(bool(plain.fullmatch(c.strip())) or c.strip().lower() in GAPS for c in r) / len(r) for r in rows
    )
    # A comma also splits decimals, and a space dates, so they must do clearly better than the others.
    return sum(shares) * {",": 0.3, " ": 0.1}.get(separator, 1)


def _first_data_row(rows: list[Row], filled: list[int]) -> int:
    """The row after the last label that stands above the first complete row of numbers."""
    counts = [
        -1 if any(_is_text(row[i]) for i in filled) else sum(_is_number(row[i]) for i in filled)
        for row in rows
    ]
    typical = sorted(counts[len(counts) // 2 :])[len(counts) // 4]
    complete = next((index for index, count in enumerate(counts) if count >= max(1, typical)), len(rows) // 2)
    if _counts_the_columns(rows[complete], filled) and not _has_header(rows[:complete], filled):
        return complete + 1
    first = complete
    while first and (counts[first - 1] >= 0 or _is_spoilt_data(rows, first - 1, filled)):
        first -= 1
    if not _has_header(rows[:first], filled):
        # With no header to mark the start, what precedes the first number is a title or padding.
        first = next(index for index in range(first, complete + 1) if counts[index] or index == complete)
    return first


def _counts_the_columns(row: Row, filled: list[int]) -> bool:
    """Whether this is the header "0,1,2" that pandas gives to unnamed columns, or "1,2,3"."""
    cells = [row[i] for i in filled]
    return any(cells == [str(start + i) for i in range(len(cells))] for start in (0, 1))


def _has_header(rows: list[Row], filled: list[int]) -> bool:
    return any(all(row[i] for i in filled[1:]) and any(map(_is_text, row)) for row in rows)


def _is_spoilt_data(rows: list[Row], index: int, filled: list[int]) -> bool:
    """Whether a row with text in it is a sample with a bad value, which must not pass for a header."""
    numbers = sum(_is_number(rows[index][i]) for i in filled)
    labelled = any(all(_is_text(row[i]) for i in filled[1:]) for row in rows[:index])
    return labelled and 2 * numbers >= len(filled) and all(rows[index][i] for i in filled)


def _names(above: list[Row], filled: list[int], width: int, separator: str) -> list[str]:
    """The lowest row that labels every column, passing over rows of units."""
    above = [row[1:] if row[0] == "#" and separator == " " else row for row in above]
    labels = [row for row in above if len(row) >= width and all(row[i] for i in filled[1:]) and any(row)]
    if separator == " ":
        labels = [row for row in labels if len(row) == width]

    def is_units(row: Row) -> bool:
        cells = [row[i].strip("'") for i in filled]
        return 2 * sum(bool(UNIT.fullmatch(cell)) for cell in cells) > len(cells) or len(set(cells)) == 1

    chosen = next(
        (row for row in reversed(labels) if not is_units(row)), labels[0] if labels else [""] * width
    )
    return [chosen[0].removeprefix("# ").strip("'"), *(name.strip("'") for name in chosen[1:width])]


def _decimal_mark(path: Path, cells: list[str]) -> str:
    with_comma = [cell for cell in cells if cell.rfind(",") > cell.rfind(".")]
    if len(with_comma) <= sum(cell.rfind(".") > cell.rfind(",") for cell in cells):
        return "."
    grouped = all(re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+", cell) for cell in with_comma)
    if grouped and any(cell.lstrip("-+").isdecimal() for cell in cells):
        raise ValueError(
            f"{path}: the comma in {with_comma[0]!r} could mark decimals or thousands. "
            "Export numbers without thousands separators, with a decimal point."
        )
    return ","
