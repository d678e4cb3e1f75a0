"""Outlines, boxes and points as tools save them, and what is measured on them."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import csv_rows, run
from dicoms import dicom, region
from PIL import Image, ImageDraw
from scans import dataset, scan, write_table
from scipy.special import ellipe

from sonofit.answers.geometry import measured
from sonofit.answers.marks import Marks, marks_in, run_lengths
from sonofit.errors import InputError
from sonofit.methods.shapes.decoding import found_mask, found_points
from sonofit.methods.shapes.views import Views

SIZE = 64, 48
CORNERS = [(8, 12), (40, 12), (40, 36), (8, 36)]
RECTANGLE = np.zeros(SIZE[::-1], bool)
RECTANGLE[12:36, 8:40] = True


def marks(sample):
    return marks_in(sample.shape, sample.media[0].size)


def table(*rows, task="seg"):
    for number, name in enumerate(("a.png", "b.png")):
        scan(name, number)
    return [*write_table("labels.csv", list(rows)), f"data.task={task}"]


def written(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content if isinstance(content, str) else json.dumps(content))


def coco(**annotation):
    images = [{"id": n, "file_name": f"{name}.png", "width": 64, "height": 48} for n, name in enumerate("ab")]
    own = {"id": 1, "image_id": 0, "category_id": 7} | annotation
    written("marks/all.json", {"images": images, "annotations": [own], "categories": [{"id": 7, "name": "cyst"}]})


def labelme(kind, points):
    for name, shapes in (("a", [{"label": "cyst", "shape_type": kind, "points": points}]), ("b", [])):
        written(
            f"marks/{name}.json", {"shapes": shapes, "imagePath": f"{name}.png", "imageWidth": 64, "imageHeight": 48}
        )


def cvat(element):
    size = 'width="64" height="48"'
    images = f'<image id="0" name="a.png" {size}>{element}</image><image id="1" name="b.png" {size}/>'
    written("marks/annotations.xml", f"<annotations>{images}</annotations>")


def yolo(*pixels):
    written("marks/a.txt", "0 " + " ".join(map(str, (np.array(pixels) / SIZE).ravel())))


OUTLINES = {
    "COCO polygon": lambda: coco(segmentation=[np.ravel(CORNERS).tolist()]),
    "COCO run lengths": lambda: coco(segmentation=run_lengths(RECTANGLE)),
    "labelme": lambda: labelme("polygon", CORNERS),
    "CVAT polygon": lambda: cvat('<polygon label="cyst" points="8,12;40,12;40,36;8,36"/>'),
    "CVAT mask": lambda: cvat('<mask label="cyst" rle="0, 768" left="8" top="12" width="32" height="24"/>'),
    "YOLO polygon": lambda: yolo(*CORNERS),
}
BOXES = {
    "COCO": lambda: coco(bbox=[8, 12, 32, 24]),
    "labelme, drawn upwards": lambda: labelme("rectangle", [(40, 36), (8, 12)]),
    "CVAT": lambda: cvat('<box label="cyst" xtl="8" ytl="12" xbr="40" ybr="36"/>'),
    "YOLO": lambda: yolo((24, 24), (32, 24)),
}
BOTH_SCANS = {"media": "a.png"}, {"media": "b.png"}


@pytest.mark.quick
@pytest.mark.parametrize("tool", OUTLINES)
def test_every_tools_outline_is_the_same_mask(tool):
    OUTLINES[tool]()
    marked, empty = dataset(*table(*BOTH_SCANS), "data.annotations=marks").samples
    assert np.array_equal(marks(marked).mask, RECTANGLE)
    assert not marks(empty).mask.any()


@pytest.mark.parametrize("tool", BOXES)
def test_every_tools_box_is_the_same_box_and_is_no_outline(tool):
    BOXES[tool]()
    marked, empty = dataset(*table(*BOTH_SCANS, task="box"), "data.annotations=marks").samples
    assert (marked.answer_type.exported(marked, marked.gold), empty.answer) == ([[8, 12, 40, 36]], "none")
    with pytest.raises(InputError, match=r"a box where an outline is needed; use data\.task=box"):
        dataset(*table(*BOTH_SCANS), "data.annotations=marks")


def test_a_scan_that_nobody_annotated_is_not_taken_to_be_empty():
    labelme("polygon", CORNERS)
    Path("marks/b.json").unlink()
    with pytest.raises(InputError, match=r"says nothing of .*b\.png"):
        dataset(*table(*BOTH_SCANS), "data.annotations=marks")


def test_annotations_of_another_size_or_class_are_refused():
    OUTLINES["labelme"]()
    words = *table(*BOTH_SCANS), "data.annotations=marks"
    with pytest.raises(InputError, match="nothing is marked as mass, but as cyst"):
        dataset(*words, "data.classes=mass")
    scan("a.png", 0, (128, 96))
    with pytest.raises(InputError, match=r"at \(64, 48\), but the scan is \(128, 96\)"):
        dataset(*words)


def test_rows_of_one_scan_are_its_objects():
    boxes = ("a.png", "[30, 20, 50, 40]"), ("a.png", "[1, 2, 9, 8]"), ("b.png", "")
    words = table(*({"media": name, "box": box} for name, box in boxes), task="box")
    samples = dataset(*words, "data.columns.box=box", "data.box_format=xyxy").samples
    assert [s.answer_type.exported(s, s.gold) for s in samples] == [[[1, 2, 9, 8], [30, 20, 50, 40]], []]


def test_an_outline_is_filled_and_check_draws_it():
    outline = Image.new("L", SIZE)
    ImageDraw.Draw(outline).rectangle((8, 12, 39, 35), outline=255)
    outline.save("outline.png")
    words = *table({"media": "a.png", "mask": "outline.png"}, {"media": "b.png", "mask": ""}), "data.columns.mask=mask"
    loaded = dataset(*words)
    filled = marks(loaded.samples[0]).mask
    assert filled[13:35, 9:39].all()
    assert filled.sum() == pytest.approx(31 * 23, abs=2)  # up to the middle of the line
    assert "1 masks are outlines, and were filled." in loaded.notes
    with pytest.raises(InputError):  # two scans are too few to train on
        run("prepare", "job=check", *words, "output=checked")
    assert [row["answer"] for row in csv_rows("checked/files.csv")] == [f"1 object, {filled.sum()} pixels", "none"]
    red, _, blue = np.moveaxis(np.array(Image.open("checked/contact_sheet.png"), int), -1, 0)
    assert (blue - red > 100).sum() > 100  # the scans are grey


SPACING, HALF_AXES = (0.2, 0.3), (30, 18)  # in mm
CIRCUMFERENCE = 4 * HALF_AXES[0] * ellipe(1 - (HALF_AXES[1] / HALF_AXES[0]) ** 2)


def tilted_ellipse(middle=(340, 210)):
    rows, columns = np.indices((400, 640)) + 0.5
    x, y = (columns - middle[0]) * SPACING[0], (rows - middle[1]) * SPACING[1]
    along, across = x * math.cos(0.5) + y * math.sin(0.5), y * math.cos(0.5) - x * math.sin(0.5)
    return (along / HALF_AXES[0]) ** 2 + (across / HALF_AXES[1]) ** 2 < 1


def dicom_phantom(*words):
    mask, pixels = tilted_ellipse(), np.zeros((400, 640), np.uint8)
    pixels[60:360, 130:570] = np.random.default_rng(0).integers(40, 120, (300, 440))
    dicom("a.dcm", pixels + mask * np.uint8(100), SequenceOfUltrasoundRegions=[region((130, 60, 569, 359))])
    Image.fromarray(mask).save("head.png")
    rows = [{"media": "a.dcm", "mask": "head.png", "calipers": "[200, 100, 400, 300]"}]
    return dataset(*write_table("labels.csv", rows), "data.columns.answer=null", *words).samples[0]


@pytest.mark.quick
def test_a_circumference_survives_unequal_spacing_cropping_and_resizing(tmp_path):
    words = "data.task=cve", "data.measure=circumference", "data.columns.mask=mask", "data.range=[1,400]"
    sample = dicom_phantom(*words, "data.crop=true")
    [media] = sample.media
    assert (media.spacing, sample.value_unit) == (pytest.approx(SPACING), "mm")
    assert media.shown_size[0] < 500
    assert float(sample.answer) == pytest.approx(CIRCUMFERENCE, rel=0.002)

    # What a faultless head would give: its own target, in a square of 128 pixels.
    target = torch.tensor(Views(tmp_path, 128).target(marks(sample), media)) / 255
    found = found_mask(8 * (target - 0.5), media, (1, 1))
    assert measured(found, "circumference", media.spacing) == pytest.approx(CIRCUMFERENCE, rel=0.01)
    assert (found.mask != tilted_ellipse()).sum() < 0.01 * found.mask.sum()


def test_calipers_come_back_in_the_files_pixels(tmp_path):
    words = "data.task=cve", "data.measure=length", "data.columns.points=calipers", "data.range=[1,400]"
    sample = dicom_phantom(*words, "data.crop=true")
    assert float(sample.answer) == pytest.approx(math.hypot(40, 60))
    target = torch.tensor(Views(tmp_path, 128).target(marks(sample), sample.media[0])) / 255
    found = found_points(target.logit(1e-3), sample.media[0], (2, 2))
    np.testing.assert_allclose(sorted(found.points), [(200, 100), (400, 300)], atol=0.5)


def test_area_and_longest_axis_count_both_spacings_and_a_cut_off_ellipse_goes_on():
    whole = Marks.of_mask(tilted_ellipse())
    assert measured(whole, "area", SPACING) == pytest.approx(math.pi * math.prod(HALF_AXES), rel=0.005)
    assert measured(whole, "longest_axis", SPACING) == pytest.approx(2 * HALF_AXES[0], rel=0.01)
    cut_off = Marks.of_mask(tilted_ellipse((90, 210)))
    assert measured(cut_off, "circumference", SPACING) == pytest.approx(CIRCUMFERENCE, rel=0.005)


@pytest.mark.parametrize("place", [np.s_[0, 13:22], np.s_[100:110, :]])
def test_a_sliver_at_the_border_or_a_band_across_the_image_has_no_circumference(place):
    """The best ellipse through such an edge is metres long."""
    mask = np.zeros((256, 256), bool)
    mask[place] = True
    assert measured(Marks.of_mask(mask), "circumference", SPACING) is None


def test_a_spacing_comes_from_a_column_or_the_value_stays_in_pixels():
    Image.fromarray(RECTANGLE).save("mask.png")
    rows = [{"media": name, "mask": "mask.png", "pixel": "0,05"} for name in ("a.png", "b.png")]
    words = *table(*rows, task="cve"), "data.measure=area", "data.columns.mask=mask", "data.range=[1,900]"
    plain = dataset(*words)
    assert (plain.samples[0].answer, plain.samples[0].value_unit) == ("768", "pixels")
    assert any("IN PIXELS" in note for note in plain.notes)
    scaled = dataset(*words, "data.columns.spacing=pixel", "data.spacing_unit=cm").samples[0]
    assert (scaled.answer, scaled.value_unit) == ("192", "mm²")


def test_a_target_moves_with_its_picture(tmp_path):
    Image.fromarray(RECTANGLE.astype(np.uint8) * 200).save("lit.png")
    Image.fromarray(RECTANGLE).save("mask.png")
    [sample] = dataset(*table({"media": "lit.png", "mask": "mask.png"}), "data.columns.mask=mask").samples
    views, seen = Views(tmp_path, 64), set()
    for number in range(6):
        picture, target = views.changed((sample.media[0], number), views.target(marks(sample), sample.media[0]))
        assert ((picture[0] > 0.35) != (target[0] > 0.5)).sum() < 0.08 * target.sum()
        seen.add(target.numpy().tobytes())
    assert len(seen) == 6


@pytest.mark.parametrize(
    ("value", "spacing", "remedy"),
    [(31, "null", "as data.columns.spacing"), (307, "pixel", "A unit is wrong"), (90, "pixel", "answer=null")],
)
def test_values_that_do_not_fit_the_marks_get_the_remedy_for_their_cause(value, spacing, remedy):
    Image.fromarray(RECTANGLE).save("mask.png")
    rows = [{"media": name, "mask": "mask.png", "pixel": 0.2, "answer": value} for name in ("a.png", "b.png")]
    words = "data.measure=area", "data.columns.mask=mask", f"data.columns.spacing={spacing}", "data.range=[1,900]"
    with pytest.raises(InputError, match=remedy):
        dataset(*table(*rows, task="cve"), *words)
