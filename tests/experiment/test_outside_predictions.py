"""`score` and `compare` on predictions that were made elsewhere."""

import pytest
from commands import run, write_lines
from scans import cohort, scan, write_table

from sonofit.errors import InputError
from sonofit.runs.report.wording import conclusions
from sonofit.runs.results import findings


def replies(rows, **fields):
    """Right, and sure of it."""
    sure = {"benign": {"benign": 0.6, "malignant": 0.4}, "malignant": {"benign": 0.1, "malignant": 0.9}}
    return [
        {"id": f"dd/{index}", "response": row["answer"], "probabilities": sure[row["answer"]], **fields}
        for index, row in enumerate(rows)
    ]


def test_probabilities_on_some_lines_give_no_likelihood_figures():
    table, lines = write_table("t.csv", rows := cohort()), replies(rows)
    assert run("score", write_lines("p.jsonl", lines), *table).metrics["systems"]["scored"]["auroc"]["value"] == 1
    for line in lines[:10]:
        del line["probabilities"]
    scored = run("score", write_lines("p.jsonl", lines), *table).metrics
    assert "auroc" not in scored["systems"]["scored"]
    assert scored["systems"]["scored"]["accuracy"]["value"] == 1
    assert "10 answers of scored lack probabilities, so it has no likelihood figures for dd." in scored["notes"]


def test_a_threshold_names_its_option_as_labels_do():
    table = [*write_table("t.csv", rows := cohort()), "data.positive=malignant"]
    figures = run("score", write_lines("p.jsonl", replies(rows, threshold={"Malignant ": 0.3})), *table).metrics
    assert figures["systems"]["scored"]["likelihood_specificity"]["value"] == 0


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"threshold": {"cancer": 0.3}}, "the threshold is for cancer, which is not among benign, malignant"),
        ({"threshold": {"malignant": 30}}, "the threshold is no probability"),
        ({"threshold": {"malignant": 0.3}, "probabilities": None}, "no probabilities to apply it to"),
    ],
)
def test_a_threshold_that_cannot_apply_is_refused(fields, message):
    table = write_table("t.csv", rows := cohort())
    with pytest.raises(InputError, match=f"line 1: .*{message}"):
        run("score", write_lines("p.jsonl", replies(rows, **fields)), *table)


def test_score_chooses_no_threshold_on_the_test_set():
    table = write_table("t.csv", rows := cohort())
    with pytest.raises(InputError, match="are chosen on validation patients"):
        run("score", write_lines("p.jsonl", replies(rows)), *table, "data.positive=benign", "data.threshold=youden")


def test_ids_that_were_replaced_for_naming_patients_are_explained():
    rows = [row | {"name": f"{row['patient']}_{index % 2}"} for index, row in enumerate(cohort())]
    lines = write_lines("p.jsonl", [{"id": row["name"], "response": "benign"} for row in rows])
    with pytest.raises(InputError, match=r"named by row, since the id column holds the patient's id.*Use those names"):
        run("score", lines, *write_table("t.csv", rows), "data.columns.id=name")


def test_runs_with_one_and_two_images_an_exam_are_compared_with_a_note():
    rows = [row | {"second": scan(f"b{index}.png", 500 + index).name} for index, row in enumerate(cohort())]
    table, lines = write_table("t.csv", rows), write_lines("p.jsonl", replies(rows))
    run("score", lines, *table, "run_dir=one")
    run("score", lines, *table, "data.columns.media=[media,second]", "run_dir=two")
    compared = run("compare", "runs=[one,two]").metrics
    assert compared["comparisons"][0]["difference"] == 0
    assert any("The inputs differ: two and one saw other scans of 24 samples" in note for note in compared["notes"])

    run("score", lines, *write_table("unrelated.csv", cohort(first=100)), "run_dir=unrelated")
    with pytest.raises(InputError, match="24 and 24 samples, with 0 in common"):
        run("compare", "runs=[one,unrelated]")


def test_an_interval_beside_an_adjusted_p_is_explained():
    comparison = {"system": "a", "reference": "b", "metric": "dd/auroc", "scoring": "likelihood", "primary": False}
    comparison |= {"difference": -0.175, "low": -0.333, "high": -0.047, "p": 0.12, "p_unadjusted": 0.02}
    metrics = {"protocol": {"primary_metric": "dd/auroc", "task_metrics": []}, "comparisons": [comparison]}
    metrics["systems"] = {}
    [sentence], [conclusion] = findings(metrics), conclusions(metrics)
    assert "cannot be told apart" in sentence
    for text in (sentence, conclusion["evidence"]):
        assert "The interval excludes zero, but p is 0.120 once adjusted for the number of comparisons." in text
    comparison["p_unadjusted"] = 0.06
    assert "the permutation test's p is 0.060, even unadjusted" in findings(metrics)[0]


def test_an_error_that_was_capped_at_the_range_is_noted():
    rows = [{"media": scan(f"{n}.png", n), "answer": 10 + n} for n in range(4)]

    def notes(value):
        lines = [{"id": f"cve/{n}", "response": str(value)} for n in range(4)]
        return " ".join(
            run("score", write_lines("p.jsonl", lines), *write_table("t.csv", rows), "data.task=cve").metrics["notes"]
        )

    assert "more than the whole range" in notes(50) and "more than the whole range" not in notes(12)
