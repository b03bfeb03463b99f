"""Reads CSV and TSV tables of any length."""

import math
import re
import tempfile
import warnings
from collections.abc import Generator, Iterator, Sequence
from functools import partial
from itertools import dropwhile, islice
from pathlib import Path

import numpy as np

from .recording import Recording, check_channel_limit
from .table_layout import GAPS, Row, find_layout, open_text, split_rows, to_number

CELLS_A_CHUNK = 2**16
# Other names, such as "t", count as time only if the column's values do.
TIME_NAME = re.compile(
    r"(?:(?:elapsed|unix|date)[ _]?)?"
    r"(?:time(?:[ _]?stamp)?|date|index|sample(?:[ _]?(?:index|number|no\.?|#))?)"
    r"(?:[ _]*(?:[\[(].*[\])]|[ _/](?:[mun]?s|sec|seconds|min)))?",
    re.I,
)
MIN_STEPS_OF_A_CLOCK = 8


class TableRecording(Recording):
    """The text is parsed once, into a temporary file of float64 rows."""

    kind = "table"

    def __init__(self, path: Path, columns: Sequence[str] | None = None) -> None:
        self.paths = [path]
        self._layout = layout = find_layout(path)
        self.column_names = [name or f"column {i + 1}" for i, name in enumerate(layout.names)]
        self.named_by_user = any(layout.names)
        if columns:
            self._parsed = [self._column_called(name) for name in columns]
        else:
            self._parsed = [i for i in layout.numeric if not TIME_NAME.fullmatch(layout.names[i])]
        # Columns that start out empty and later hold text: notes, unless they hold numbers too.
        self._late_text: dict[int, ValueError] = {}
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115 (closed by close)
        try:
            is_clock, is_empty = self._parse()
            is_note = np.isin(self._parsed, list(self._late_text))
            for position in np.flatnonzero(is_note & ~is_empty):
                raise self._late_text[self._parsed[position]]
            unnamed = np.array([not layout.names[i] for i in self._parsed], dtype=bool)
            padding = is_empty & unnamed & ~is_note
            self._kept = np.flatnonzero(~(is_clock | is_note | padding) | bool(columns))
            check_channel_limit(path, len(self._kept), self.n_samples)
        except BaseException:
            self.close()
            raise
        self.channel_columns = [self._parsed[i] for i in self._kept]
        left_out = {*self.channel_columns, *(self._parsed[i] for i in np.flatnonzero(padding))}
        self.carried_columns = [i for i in range(len(layout.names)) if i not in left_out]
        self.channel_names = [self.column_names[i] for i in self.channel_columns]
        self.carried_names = tuple(self.column_names[i] for i in self.carried_columns)

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = np.empty((stop - start, len(self._parsed)))
        self._spool.seek(start * rows.strides[0])
        self._spool.readinto(rows.data)
        return rows.take(self._kept, axis=1)

    def close(self) -> None:
        self._spool.close()

    def carried_rows(self) -> Generator[Row, None, None]:
        """The cells that are not channels, as written, but with a decimal point in numbers."""
        with_comma = self._layout.numeric if self._layout.decimal == "," else []
        for _, row in self._rows():
            yield [
                row[i].strip().replace(",", ".") if i in with_comma else row[i] for i in self.carried_columns
            ]

    def _column_called(self, name: str) -> int:
        if self.column_names.count(name) != 1:
            raise ValueError(
                f"{self.name} has no single column {name!r}. It has: {', '.join(self.column_names)}."
            )
        return self.column_names.index(name)

    def _rows(self) -> Iterator[tuple[int, Row]]:
        """Each sample's line number and cells."""
        layout = self._layout
        rows = self._lines()
        if len(layout.numeric) == len(layout.names) and not any(map(TIME_NAME.fullmatch, layout.names)):
            yield from rows
            return
        # Samples have a time here. Rows at either end that lack even that are blank units, or padding.
        blank: list[tuple[int, Row]] = []
        for line, row in dropwhile(lambda item: GAPS.issuperset(map(str.strip, item[1])), rows):
            if any(row):
                yield from blank
                blank.clear()
                yield line, row
            else:
                blank.append((line, row))

    def _lines(self) -> Iterator[tuple[int, Row]]:
        """The rows below the header, at full width, without blank lines and comments."""
        layout, width = self._layout, len(self._layout.names)
        short_line = None
        with open_text(self.paths[0]) as file:
            rows = enumerate(split_rows(file, layout.separator), start=1)
            for line, row in islice(rows, layout.first_row, None):
                if len(row) < 2 and not "".join(row).strip():
                    continue
                if row[0].startswith("#") and not row[0][1:2].isupper():  # not "#N/A" or "#DIV/0!"
                    continue
                short_line = line if len(row) < width and self._parsed[-1:] >= [len(row)] else None
                if len(row) != width:
                    # With spaces for separators, there is no telling which cell a short row lacks.
                    if "".join(row[width:]).strip() or (len(row) < width and layout.separator == " "):
                        raise ValueError(
                            f"{self.name}, line {line}: {len(row)} cells where other rows have {width}. "
                            "The file is truncated or damaged; repair or delete that line."
                        )
                    row += [""] * (width - len(row))
                yield line, row
        if short_line:
            raise ValueError(
                f"{self.name} looks truncated: its last row, line {short_line}, has too few cells. "
                "Copy the file again, or delete that line."
            )

    def _parse(self) -> tuple[np.ndarray, np.ndarray]:
        """Fills the spool. Says which parsed columns only ever count up or down, and which are empty."""
        width = len(self._parsed)
        rises, falls, latest = np.zeros(width), np.zeros(width), np.full(width, np.nan)
        self.n_samples = 0
        rows = self._rows()
        tail: list[tuple[int, Row]] = []
        while chunk := list(islice(rows, max(1, CELLS_A_CHUNK // len(self.column_names)))):
            values = self._numbers(chunk)
            self._spool.write(values.tobytes())
            self.n_samples += len(values)
            tail = (tail + chunk)[-200:]
            for i in np.flatnonzero((rises == 0) | (falls == 0)):
                known = np.append(latest[i], values[np.isfinite(values[:, i]), i])
                steps, latest[i] = np.diff(known), known[-1]
                rises[i] += (steps > 0).sum()
                falls[i] += (steps < 0).sum()
        self._warn_of_a_cut_number([row for _, row in tail])
        one_way = (rises == 0) | (falls == 0)
        return one_way & (rises + falls >= MIN_STEPS_OF_A_CLOCK), np.isnan(latest)

    def _numbers(self, chunk: list[tuple[int, Row]]) -> np.ndarray:
        values = np.empty((len(chunk), len(self._parsed)))
        plain = float if self._layout.decimal == "." else partial(to_number, decimal=",")
        for position, column in enumerate(self._parsed):
            try:
                values[:, position] = [plain(row[column]) for _, row in chunk]
            except ValueError:
                values[:, position] = [self._number(row[column], line, column) for line, row in chunk]
        return values

    def _number(self, cell: str, line: int, column: int) -> float:
        try:
            return to_number(cell, self._layout.decimal)
        except ValueError:
            error = ValueError(
                f"{self.name}, line {line}: {cell[:40]!r} in {self.column_names[column]} is not a plain "
                "number. Correct it, leave it empty to mark a gap, or name the channels with --columns."
            )
        if column in self._layout.filled:
            raise error
        self._late_text.setdefault(column, error)
        return math.nan

    def _warn_of_a_cut_number(self, tail: list[Row]) -> None:
        """A file cut inside its last cell shows only by a missing line end and an unusually short cell."""
        lengths = [len(row[-1].lstrip("-")) for row in tail]
        if len(lengths) < 2 or lengths[-1] >= min(lengths[:-1]):
            return
        with open(self.paths[0], "rb") as file:
            file.seek(-1, 2)
            if file.read() not in b"\r\n":
                warnings.warn(
                    f"{self.name} may be truncated: it ends in the short value {tail[-1][-1]!r}.",
                    stacklevel=2,
                )
