"""`deep_probe` and `cnn`, and the verdict that names the best system. All scans are synthetic."""

from pathlib import Path

import pytest
from commands import metrics, predictions, run, small
from scans import cohort, write_table

from sonofit.runs.results import best_systems


def test_both_answer_the_same_test_and_the_verdict_names_them_when_they_win(tiny, seeing, capsys):
    backbone = seeing("timm")[0].removeprefix("model.")
    own = [f"baselines.small.{word}" for word in ("_target_=sonofit.extend.Cnn", backbone, "image_size=32", "lr=0.01")]
    table = write_table("t.csv", cohort(patients=16))
    run("train", *table, *small(tiny()), *own, "baselines.small.epochs=20", "trainer.max_steps=1", "run_dir=run")
    systems = metrics("run")["systems"]
    assert systems["deep_probe"]["accuracy"]["value"] == systems["small"]["accuracy"]["value"] == 1
    [verdict] = [line for line in capsys.readouterr().out.splitlines() if line.startswith("The best dd/accuracy")]
    assert "deep_probe" in verdict
    assert "fine_tuned" not in verdict
    assert "The best figure here" in Path("run/report.html").read_text()
    assert any("data.baselines=[cnn]" in note for note in metrics("run")["notes"])

    run("eval", "run=run", "run_dir=again")
    assert predictions("again", "deep_probe") == predictions("run", "deep_probe")


def test_the_usual_cnn_estimates_a_number(tiny, monkeypatch):
    monkeypatch.setattr("sonofit.methods.baselines.cnn.Cnn.__init__.__defaults__", ("resnet18", 32, 25, 5e-4))
    rows = [row | {"answer": 100 + 50 * (row["answer"] == "malignant")} for row in cohort(patients=20)]
    settings = ["data.task=cve", "data.range=[0,200]", "data.baselines=[cnn,deep_probe]", "trainer.max_steps=1"]
    run("train", *write_table("t.csv", rows), *small(tiny()), *settings, "run_dir=run")
    errors = {system: figures["mae"]["value"] for system, figures in metrics("run")["systems"].items()}
    assert max(errors["cnn"], errors["deep_probe"]) < 0.7 * errors["majority"]
    assert not any("data.baselines=[cnn]" in note for note in metrics("run")["notes"])


def test_a_deep_probe_without_a_vlm_is_said_to_be_missing(seeing):
    run(
        "train", *write_table("t.csv", cohort()), "model=video", *seeing(), "data.baselines=[deep_probe]", "run_dir=run"
    )
    assert any(note.startswith("There is no deep_probe") for note in metrics("run")["notes"])


@pytest.mark.quick
@pytest.mark.parametrize(("name", "best"), [("dd/accuracy", ["b", "c"]), ("cve/rmse", ["a"])])
def test_the_best_system_is_the_lowest_where_lower_is_better(name, best):
    systems = {system: {name: {"value": value}} for system, value in zip("abcd", [0.1, 0.9, 0.9, None], strict=True)}
    assert best_systems({"protocol": {"primary_metric": name}, "systems": systems | {"e": {}}}) == best


def test_the_cnn_follows_the_trainers_precision_and_still_learns(seeing):
    backbone = seeing("timm")[0].removeprefix("model.")
    words = ("_target_=sonofit.extend.Cnn", backbone, "image_size=32", "lr=0.01", "epochs=20")
    job = [
        *write_table("t.csv", cohort(patients=16)),
        "model=video",
        *seeing(),
        *(f"baselines.small.{w}" for w in words),
    ]
    for precision in ("32-true", "bf16-mixed"):
        run("train", *job, f"trainer.precision={precision}", f"run_dir={precision}")
        assert metrics(precision)["systems"]["small"]["accuracy"]["value"] == 1
    assert predictions("32-true", "small") != predictions("bf16-mixed", "small")
