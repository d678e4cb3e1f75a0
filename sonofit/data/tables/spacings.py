"""`data.columns.spacing`: the size of a pixel, where the file does not state it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

from sonofit.answers import Media
from sonofit.answers.geometry import MILLIMETRES
from sonofit.data.tables.cells import is_blank, number_reader
from sonofit.data.tables.regions import x_first
from sonofit.data.tables.table import Row, Table
from sonofit.errors import InputError
from sonofit.settings.formats import TableSettings

_LIKELY_MM = 0.002, 5.0


class SpacingReader:
    def __init__(self, settings: TableSettings, table: Table) -> None:
        self._columns, self._unit = x_first(list(filter(table.has, settings.columns.spacing))), settings.spacing_unit
        cells = (row[column] for row in table.rows for column in self._columns)
        self._number = number_reader(cells, settings.decimal, table)
        self.has_any = not all(is_blank(row[column]) for row in table.rows for column in self._columns)
        self._widths: list[float] = []

    def scaled(self, media: Sequence[Media], row: Row) -> tuple[Media, ...]:
        """An empty cell leaves the file's own spacing."""
        cells = [row[column] for column in self._columns]
        if all(map(is_blank, cells)):
            return tuple(media)
        sides = [self._number(cell) * MILLIMETRES[self._unit] for cell in cells]
        if not all(_LIKELY_MM[0] <= side <= _LIKELY_MM[1] for side in sides):
            raise InputError(f"a pixel of {' by '.join(cells)} {self._unit} is no scan's; check data.spacing_unit")
        self._widths += [entry.size[0] * sides[0] for entry in media]
        return tuple(replace(entry, spacing=(sides[0], sides[-1])) for entry in media)

    def notes(self) -> Iterator[str]:
        """A wrong unit can give pixels of a likely size, but hardly scans of one."""
        if self._widths:
            yield f"With data.spacing_unit={self._unit}, the median scan is {median(self._widths):.0f} mm wide."
