"""Forms, shapes and measurements from training to prediction, on phantoms with tiny random models."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import csv_rows, metrics, predictions, run, shell, small, write_lines
from dicoms import dicom, region
from PIL import Image
from pycocotools.coco import COCO
from scans import backbone, dataset, scan, write_table
from tiny_models import BUILDERS
from trainings import Stopped

from sonofit.errors import InputError
from sonofit.methods.shapes.model import ShapeModel
from sonofit.methods.shapes.training import ShapeModule
from sonofit.methods.vlm.features.patch_maps import TowerMaps

FEW = "data.phantom.patients=20", "trainer.max_steps=2", "run_dir=run"


def figure(folder, system, name):
    return metrics(folder)["systems"][system][name]["value"]


def replies(folder):
    return {line["id"]: line["response"] for line in predictions(folder)}


def test_a_form_is_always_valid_and_is_worded_from_a_template(tiny):
    words = "data.task=fields", "data.phantom.patients=20"
    run("train", *small(tiny(wide=True)), "data.task=fields", *FEW)
    assert figure("run", "zero_shot", "fields/parse_rate") == figure("run", "fine_tuned", "fields/parse_rate") == 1
    lines = predictions("run")
    assert all(list(json.loads(line["response"])) == ["probe", "lesion", "signs", "size", "width"] for line in lines)
    assert sum(lines[0]["field_probabilities"]["lesion"].values()) == pytest.approx(1)

    run("predict", "run=run", f"input={scan('new.png', 0)}", "output=new.csv", "template=A {lesion} of {width}.")
    [row] = csv_rows("new.csv")
    assert row["report"] == f"A {row['lesion']} of {float(row['width']):g} mm."

    run("predict", "run=run", "input=new.png", "output=unit.csv", "template=Of {width} mm, or {width}mm.")
    assert csv_rows("unit.csv")[0]["report"] == "Of {0:g} mm, or {0:g}mm.".format(float(row["width"]))

    run("score", write_lines("same.jsonl", lines), *words, "run_dir=scored")
    assert figure("scored", "scored", "fields/score") == figure("run", "fine_tuned", "fields/score")
    lines[0]["field_probabilities"]["lesion"]["cyst"] += 0.5
    with pytest.raises(InputError, match=r"line 1.*not shares of 1"):
        run("score", write_lines("wrong.jsonl", lines), *words, "run_dir=refused")


def test_a_head_learns_an_outline_and_measures_it_in_a_new_file(tiny):
    words = "data.task=cve", "data.measure=circumference", "trainer.max_steps=100", "data.phantom.patients=40"
    run("train", *small(tiny(wide=True)), *words, "run_dir=run")
    assert figure("run", "fine_tuned", "cve/dice") > 0.6
    assert {line["source"] for line in predictions("run")} == {"head"}
    assert "spacing_alone" in metrics("run")["systems"]
    assert "from a head on the frozen tower, not from generated text" in Path("run/report.html").read_text()

    # One scan, with no spacing and with pixels of half a millimetre.
    [media] = dataset(*words).samples[0].media
    Path("new").mkdir()
    Image.open(media.path).save("new/bare.png")
    box = region((0, 0, 255, 255), (0.05, 0.05))
    dicom("new/scaled.dcm", np.array(Image.open(media.path)), SequenceOfUltrasoundRegions=[box])
    run("predict", "run=run", "input=new", "output=new.csv")
    bare, scaled = csv_rows("new.csv")
    assert (bare["unit"], scaled["unit"], scaled["answered_by"]) == ("pixels", "mm", "head")
    assert float(scaled["answer"]) == pytest.approx(float(bare["answer"]) / 2, rel=1e-3)
    coco = COCO("new_shapes/coco.json")
    assert np.array_equal(coco.annToMask(coco.anns[1]) > 0, np.array(Image.open(bare["mask"])) > 0)
    assert Image.open(bare["overlay"]).size == media.size


def marked_table(name, numbers):
    """Each scan has a bar of 20 pixels, each of 0.02 cm, and a blob of another level."""
    mask = np.zeros((48, 64), np.uint8)
    mask[10:14, 8:28], mask[20:46, 30:60] = 1, 2
    Image.fromarray(mask).save("mask.png")
    rows = [
        {"media": scan(f"{n}.png", n), "mask": "mask.png", "pixel": 0.02, "other": 0.2, "Shape": "ab"[n % 2]}
        for n in numbers
    ]
    return write_table(name, rows)


def test_another_table_takes_the_runs_fields_measure_classes_and_units(tiny):
    words = (
        "data.task=[cve,fields]", "data.measure=area", "data.fields.Shape=label", "data.columns.mask=mask",
        "data.classes=1", "data.columns.spacing=pixel", "data.spacing_unit=cm", "data.value_unit=cm2",
        "data.columns.answer=null", "data.range=[0,1]",
    )  # fmt: skip
    run("train", *small(tiny(wide=True)), *marked_table("ours.csv", range(12)), *words, *FEW[1:])

    def truths(folder, *typed):
        run("eval", "run=run", *marked_table("theirs.csv", range(20, 24)), *typed, f"run_dir={folder}")
        gold = list(map(json.loads, Path(folder, "gold.jsonl").read_text().splitlines()))
        assert "fields/Shape/accuracy" in metrics(folder)["systems"]["fine_tuned"]
        return [float(line["answer"]) for line in gold if line["task"] == "cve"]

    area = pytest.approx([80 * 0.02**2] * 4)
    assert truths("bare") == area
    assert truths("retyped", "data.columns.spacing=pixel", "data.fields.Shape=label") == area
    assert truths("in_mm", "data.columns.spacing=other") == area
    assert "With data.spacing_unit=mm, the median scan is 13 mm wide." in metrics("in_mm")["notes"]


def test_a_forced_find_and_a_value_out_of_range_are_doubted(tiny, monkeypatch):
    run("train", *small(tiny(wide=True)), "data.task=cve", "data.measure=area", *FEW)
    low, high = dataset("data.task=cve", "data.measure=area", FEW[0]).questions[0].value_range

    def predicted(peak, area):
        logits = torch.full((64, 64), -9.0)
        logits[16:48, 16:48] = peak
        monkeypatch.setattr(ShapeModel, "_logits", lambda *_: logits)
        step = area**0.5 / 32 / 10
        pixels = np.array(Image.open(scan("new.png", 0)).convert("L").resize((64, 64)))
        dicom("new.dcm", pixels, SequenceOfUltrasoundRegions=[region((0, 0, 63, 63), (step, step))])
        run("predict", "run=run", "input=new.dcm", f"output={peak}-{area:.0f}.csv")
        return csv_rows(f"{peak}-{area:.0f}.csv")[0]["doubt"]

    assert predicted(9, (low + high) / 2) == ""
    assert predicted(-1, (low + high) / 2).startswith("nothing was seen clearly")
    assert predicted(9, 3 * high).startswith("outside the run's range")


def test_a_head_is_stored_beside_the_adapter_and_gives_the_same_answers_again(tiny):
    run("train", *small(tiny(wide=True)), "data.task=[dd,seg,box,points]", *FEW)
    sources = {line["id"].partition("/")[0]: line.get("source") for line in predictions("run")}
    assert sources == {"dd": None, "seg": "head", "box": "head", "points": "head"}
    assert {"head.safetensors", "adapter_model.safetensors"} <= {path.name for path in Path("run/adapter").iterdir()}
    run("eval", "run=run", "run_dir=again")
    assert replies("again") == replies("run")


def test_a_head_gives_the_same_figures_after_a_stop_and_on_two_processes(tiny, monkeypatch):
    words = *small(tiny(wide=True)), "data.task=[seg,box]", *FEW[:2]
    run("train", *words, "run_dir=whole")

    def stop(*_):
        raise Stopped

    with monkeypatch.context() as patches, pytest.raises(Stopped):
        patches.setattr(ShapeModule, "on_train_batch_end", stop)
        run("train", *words, "run_dir=stopped")
    run("train", "resume=stopped")
    assert replies("stopped") == replies("whole")

    shell("train", *words, "trainer.devices=2", "report.formats=[]", "run_dir=two")
    assert figure("whole", "fine_tuned", "seg/dice") > 0
    run("compare", "runs=[whole,two]", "run_dir=compared")
    differences = [own["difference"] for own in metrics("compared")["comparisons"]]
    assert differences and max(map(abs, differences)) < 1e-3


def test_the_unet_is_a_baseline_and_a_head_alone_is_no_adapter(tiny):
    run("train", *small(tiny(wide=True)), "data.task=seg", "data.baselines=[cnn]", *FEW)
    assert set(metrics("run")["systems"]) == {"fine_tuned", "majority", "cnn"}
    with pytest.raises(InputError, match="no LoRA adapter but a head"):
        run("export", "run=run", "output=exported")


def test_without_a_head_the_language_model_writes_boxes(tiny):
    run("train", *small(tiny(wide=True)), "data.task=box", "recipe.head=false", *FEW)
    assert not any("source" in line for line in predictions("run"))
    assert not Path("run/adapter/head.json").exists()


@pytest.mark.parametrize("family", [name for name in BUILDERS if name != "llava"])
def test_a_patchs_map_lies_where_the_patch_does(tiny, family):
    maps = TowerMaps(backbone(f"model={tiny(family)}", "model.image_tokens=64"))
    side = maps.side
    plain = np.random.default_rng(0).integers(90, 110, (side, side, 3), dtype=np.uint8)
    marked = plain.copy()
    marked[: side // 2, side // 2 :] = 255, 0, 0
    before, after = maps([plain, marked])
    change = torch.nn.functional.adaptive_avg_pool2d((after - before).norm(dim=0)[None], 2)[0]
    assert divmod(change.argmax().item(), 2) == (0, 1)
