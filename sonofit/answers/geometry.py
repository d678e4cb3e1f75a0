"""Measures a shape as the machine does: in pixels, times their spacing across and down."""

import math
from typing import Literal

import numpy as np

from sonofit.answers.marks import Marks, objects_in
from sonofit.answers.spelling import folded
from sonofit.errors import InputError

Quantity = Literal["circumference", "area", "longest_axis", "length"]
PIXELS = "pixels"
MILLIMETRES = {"mm": 1.0, "cm": 10.0, "um": 0.001}
_FEWEST_EDGE_POINTS = 8
_LONGEST_ELLIPSE = 2  # times the object's own longest axis; beyond that, most of it is a guess


def power_of(quantity: str) -> int:
    return 2 if quantity == "area" else 1


def usual_unit(quantity: str) -> str:
    return "mm²" if quantity == "area" else "mm"


def spacing_in(unit: str, quantity: str, spacing: tuple[float, float] | None) -> tuple[float, float]:
    """A pixel's sides, in the length that goes with the unit."""
    if unit == PIXELS:
        return 1.0, 1.0
    length = folded(unit).removesuffix("2").removesuffix("^")
    if length not in MILLIMETRES or (length != folded(unit)) != (quantity == "area"):
        choices = "mm2, cm2" if quantity == "area" else "mm, cm"
        raise InputError(f"data.value_unit={unit} does not suit data.measure={quantity}. Use {choices} or {PIXELS}")
    if spacing is None:
        raise InputError(f"its scan has no spacing, so it cannot be measured in {unit}; see data.columns.spacing")
    return spacing[0] / MILLIMETRES[length], spacing[1] / MILLIMETRES[length]


def measured(marks: Marks, quantity: str, spacing: tuple[float, float]) -> float | None:
    """Of the two points, or of the largest object. None where there is nothing of that kind."""
    if quantity == "length":
        return math.dist(*np.multiply(marks.points, spacing)) if len(marks.points) == 2 else None
    objects = [] if marks.mask is None else objects_in(marks.mask)
    if not objects:
        return None
    if quantity == "area":
        return float(objects[0].sum() * math.prod(spacing))
    return (_circumference if quantity == "circumference" else _longest_axis)(objects[0], spacing)


def edges(mask: np.ndarray, closed: bool = True) -> list[np.ndarray]:
    """Each as (points, 2) of x and y. Those that are not `closed` stop at the image's border."""
    from skimage.measure import find_contours

    margin = int(closed)
    return [line[:, ::-1] + 0.5 - margin for line in find_contours(np.pad(mask, margin), 0.5)]


def _longest_axis(mask: np.ndarray, spacing: tuple[float, float]) -> float:
    from scipy.spatial import ConvexHull
    from scipy.spatial.distance import pdist

    points = np.concatenate(edges(mask)) * spacing
    return float(pdist(points[ConvexHull(points).vertices]).max())


def _circumference(mask: np.ndarray, spacing: tuple[float, float]) -> float | None:
    """Of the ellipse that fits its edge best. Where the image cuts it off, the ellipse goes on."""
    from scipy.ndimage import binary_fill_holes
    from scipy.special import ellipe
    from skimage.measure import EllipseModel

    points = np.concatenate([np.zeros((0, 2)), *edges(binary_fill_holes(mask), closed=False)]) * spacing
    ellipse = EllipseModel.from_estimate(points) if len(points) >= _FEWEST_EDGE_POINTS else None
    if not ellipse:
        return None
    short, long = sorted(ellipse.axis_lengths)
    if 2 * long > _LONGEST_ELLIPSE * _longest_axis(mask, spacing):
        return None
    return float(4 * long * ellipe(1 - (short / long) ** 2))
