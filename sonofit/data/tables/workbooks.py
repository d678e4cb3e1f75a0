"""The sheets of an Excel or OpenDocument workbook, as text."""

import zipfile
from pathlib import Path

import pandas as pd
from python_calamine import MergedCellsNotSupported

from sonofit.answers.spelling import folded
from sonofit.data.tables.text import NumberedRows, check_table_bytes, clean_cell
from sonofit.data.tables.workbook_formats import AS_ABOVE, PERCENT, shown_cells
from sonofit.errors import InputError, first_line, some


def read_sheets(path: Path, sheet: str | None) -> list[NumberedRows]:
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                check_table_bytes(path, sum(member.file_size for member in archive.infolist()))
        with path.open("rb") as file, pd.ExcelFile(file, engine="calamine") as workbook:
            names = [name for name in workbook.sheet_names if sheet is None or folded(name) == folded(sheet)]
            if not names:
                raise InputError(
                    f"{path} has no sheet '{sheet}'. Set data.sheet to one of: {some(workbook.sheet_names)}."
                )
            return [_rows(path, workbook, name) for name in names]
    except (InputError, OSError):
        raise
    except Exception as error:  # each library has errors of its own for a damaged file, and lets Python's through
        raise InputError(
            f"{path} is not a readable workbook ({first_line(error)}). Open it, and save it as .xlsx with no password."
        ) from error


def _rows(path: Path, workbook: pd.ExcelFile, name: str) -> NumberedRows:
    cells = pd.read_excel(workbook, name, header=None, dtype=object, na_filter=False).to_numpy(copy=True)
    height, width = cells.shape
    for row, column, shown in sorted(shown_cells(path, name, height)):
        if row >= height or column >= width:
            continue
        if shown == AS_ABOVE:
            cells[row, column] = cells[row - 1, column]
        elif shown != PERCENT:
            cells[row, column] = shown
        elif type(cells[row, column]) in (int, float):
            cells[row, column] = f"{cells[row, column] * 100:.12g}%"
    for (top, left), (bottom, right) in _merged_ranges(workbook, name):
        merged = cells[top : bottom + 1, left : right + 1]
        # A patient's id is often merged down over their scans, and stored in the first cell alone.
        merged.flat[1:] = merged.flat[:1] if left == right else ""
    filled = (cells != "").any(axis=1).nonzero()[0].tolist()
    return [(index + 1, list(map(clean_cell, cells[index]))) for index in filled]


def _merged_ranges(workbook: pd.ExcelFile, name: str) -> list[tuple[tuple[int, int], tuple[int, int]]]:
    try:
        return workbook.book.get_sheet_by_name(name, load_merged_cells=True).merged_cell_ranges
    except MergedCellsNotSupported:  # OpenDocument, whose merged cells come from `shown_cells`
        return []
