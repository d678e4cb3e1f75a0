"""What a table's rows mark on their scan, and the answer that follows from it."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image

from sonofit.answers import Media, Sample
from sonofit.answers.geometry import PIXELS, measured, spacing_in
from sonofit.answers.marks import Marks, marks_text
from sonofit.answers.regions import centre
from sonofit.answers.spelling import label_key
from sonofit.answers.types.shapes import Shape
from sonofit.data.matching.file_finder import FileFinder
from sonofit.data.shapes.annotations import Annotations
from sonofit.data.tables.cells import is_blank
from sonofit.data.tables.regions import box_format, boxes_in, check_inside, mask_paths, points_in, x_first
from sonofit.data.tables.table import Row
from sonofit.errors import InputError, some
from sonofit.media.masks import filled_outline, read_mask
from sonofit.settings.formats import TableSettings

_SAME_SHAPE = 0.01  # by which two aspect ratios may differ
_SAME_VALUE = 0.1


class RowMarks:
    def __init__(self, settings: TableSettings, files: FileFinder, key: str, number: Callable[[str], float]) -> None:
        """`key` is the one under data.columns to read, unless there are annotations."""
        self.settings, self.files, self._key, self._number = settings, files, key, number
        self._annotations = None
        if settings.annotations:
            self._annotations = Annotations((settings.root or files.root) / settings.annotations)
            files.found |= self._annotations.files
        self._wanted = set(map(label_key, settings.classes))
        self._classes: set[str] = set()
        self._counts = Counter[str]()
        self._ratios: list[float] = []  # of the table's value to the measured one

    def answered(self, draft: Sample, rows: Sequence[Row]) -> Sample:
        """A draft that has an answer already keeps it."""
        if len(draft.media) != 1 or draft.media[0].is_video:
            raise InputError("an outline, a box or a point belongs to one image, not to a clip or several images")
        media, answer_type = draft.media[0], self.settings.answer_type
        parts = [marks for row in (rows[:1] if self._annotations else rows) for marks in self._marks(row, media)]
        marks = Marks.joined(parts)
        for point in (*marks.points, *map(centre, marks.boxes)):
            check_inside(point, media.size)
        is_measured = draft.measure not in ("", "length")
        if (is_measured or not answer_type.is_written) and any(p.boxes and p.mask is None for p in parts):
            raise InputError("it marks a box where an outline is needed; use data.task=box, or pick data.classes")
        if not isinstance(answer_type, Shape):
            return self._measured(draft, replace(marks, points=()) if is_measured else marks)
        shape = marks_text(answer_type.learnt_marks(marks), media.size)
        return replace(draft, answer=answer_type.from_marks(marks, media.size), shape=shape)

    def _measured(self, draft: Sample, marks: Marks) -> Sample:
        quantity, media = draft.measure, draft.media[0]
        value = measured(marks, quantity, spacing_in(draft.value_unit, quantity, media.spacing))
        if not value:
            needed = f"two points, and it marks {len(marks.points)}" if quantity == "length" else "an outline"
            needed += " that an ellipse fits" * (quantity == "circumference")
            raise InputError(f"data.measure={quantity} needs {needed}")
        self._counts["several"] += len(marks.boxes) > 1 and quantity != "length"
        self._counts["in pixels"] += draft.value_unit == PIXELS
        if draft.answer:
            self._ratios.append(float(draft.answer) / value)
        return replace(draft, answer=draft.answer or f"{value:.6g}", shape=marks_text(marks, media.size))

    def _marks(self, row: Row, media: Media) -> list[Marks]:
        if self._annotations:
            return [marks for label, marks in self._annotations.objects(media) if self._is_wanted(label)]
        if self._key == "mask":
            return [self._mask(path, media.size) for path in mask_paths(row, self.settings, self.files)]
        cells = [row[column] for column in x_first(getattr(self.settings.columns, self._key))]
        if all(map(is_blank, cells)) or cells == ["[]"]:
            return []
        if self._key == "box":
            return [Marks(boxes=tuple(boxes_in(cells, box_format(self.settings), self._number)))]
        return [Marks(points=tuple(points_in(cells, self._number)))]

    def _is_wanted(self, label: str) -> bool:
        self._classes.add(label)
        return not self._wanted or label_key(label) in self._wanted

    def _mask(self, path: Path, size: tuple[int, int]) -> Marks:
        levels = read_mask(path)
        mask = np.isin(levels, [level for level in np.unique(levels) if level and self._is_wanted(str(level))])
        if (filled := filled_outline(mask)) is not None:
            mask, self._counts["filled"] = filled, self._counts["filled"] + 1
        if (own := mask.shape[::-1]) != size:
            if abs(own[0] * size[1] / (own[1] * size[0]) - 1) > _SAME_SHAPE:
                raise InputError(f"the mask {path} is {own[0]}x{own[1]}, and its scan {size[0]}x{size[1]}")
            mask = np.asarray(Image.fromarray(mask.astype(np.float32)).resize(size, Image.Resampling.BILINEAR)) > 0.5
            self._counts["resized"] += 1
        return Marks.of_mask(mask)

    def notes(self) -> Iterator[str]:
        """For when every row has been read."""
        found = some(sorted(self._classes), 12)
        if unknown := self._wanted - set(map(label_key, self._classes)):
            raise InputError(f"data.classes: nothing is marked as {some(sorted(unknown))}, but as {found}.")
        if len(self._classes) > 1 and not self._wanted:
            yield f"The classes {found} all count as one. Choose among them with data.classes."
        yield from self._annotations.notes if self._annotations else ()
        wordings = {
            "filled": "masks are outlines, and were filled",
            "resized": "masks were resized to their scans",
            "several": "scans mark several objects, of which the largest is measured",
        }
        yield from (f"{self._counts[key]} {wording}." for key, wording in wordings.items() if self._counts[key])
        if self._ratios and abs((ratio := median(self._ratios)) - 1) > _SAME_VALUE:
            raise InputError(
                f"The table's values are about {ratio:.3g} times the {self.settings.measure} of what is marked. "
                + self._remedy(ratio)
            )
        if self.settings.measured:
            yield "The true value is " + ("the table's." if self._ratios else "measured on what is marked.")

    def _remedy(self, ratio: float) -> str:
        if self._counts["in pixels"]:
            return "That was measured in pixels, so give the size of a pixel as data.columns.spacing."
        if abs(ratio / 10 ** round(math.log10(max(ratio, 1e-9))) - 1) <= _SAME_VALUE:
            return "A unit is wrong: set data.value_unit to the values', and data.spacing_unit to the spacing's."
        return "Check data.measure, data.value_unit and data.spacing_unit, or set data.columns.answer=null."
