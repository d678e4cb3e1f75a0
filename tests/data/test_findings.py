"""Several findings a scan, from columns or from JSON answers."""

import json

import pytest
from scans import dataset, scan, write_table

from sonofit.errors import InputError
from sonofit.runs.report.wording import is_warning

FORM = (
    "data.task=fields",
    *(f"data.fields.{own}" for own in ("Shape=label", "Margin=labels", "BIRADS=grade", "Size=number")),
)
CELLS = [
    {"Shape": "oval", "Margin": "angular|indistinct", "BIRADS": "4a", "Size": "12.5"},
    {"Shape": "Oval ", "Margin": "Indistinct & angular", "BIRADS": "2", "Size": ""},
    {"Shape": "round", "Margin": "none", "BIRADS": "10", "Size": "7"},
    {"Shape": "not applicable", "Margin": "", "BIRADS": "4b", "Size": "9"},
]
FINDINGS = [
    {"Shape": "oval", "Margin": ["angular", "indistinct"], "BIRADS": "4a", "Size": 12.5},
    {"Shape": "oval", "Margin": ["angular", "indistinct"], "BIRADS": "2"},
    {"Shape": "round", "Margin": [], "BIRADS": "10", "Size": 7},
    {"BIRADS": "4b", "Size": 9},
]


def table(rows):
    return write_table("labels.csv", [{"media": scan(f"{n}.png", n).name} | row for n, row in enumerate(rows)])


@pytest.mark.quick
@pytest.mark.parametrize("rows", [CELLS, [{"answer": f"```json\n{json.dumps(own)}\n```"} for own in FINDINGS]])
def test_columns_and_json_answers_give_the_same_form(rows):
    samples = dataset(*table(rows), *FORM).samples
    assert [json.loads(sample.answer.lower()) for sample in samples] == json.loads(json.dumps(FINDINGS).lower())
    assert samples[0].fields[2].options == ("2", "4a", "4b", "10")


def test_the_order_of_grades_is_noted_and_a_name_in_capitals_makes_no_warning_of_it():
    [note] = [note for note in dataset(*table(CELLS), *FORM).notes if "2 < 4a < 4b < 10" in note]
    assert "BIRADS" in note
    assert not is_warning(note)


def test_several_labels_are_a_task_of_their_own():
    loaded = dataset(*table(CELLS[:3]), "data.task=labels", "data.columns.answer=Margin")
    assert [json.loads(sample.answer.lower()) for sample in loaded.samples] == [own["Margin"] for own in FINDINGS[:3]]


def test_grades_in_words_need_their_order():
    words = *table([{"answer": grade} for grade in ("mild", "severe", "moderate")]), "data.task=grade"
    with pytest.raises(InputError, match=r"order of .* is unclear.*data\.options"):
        dataset(*words)
    assert dataset(*words, "data.options=[mild,moderate,severe]").samples[0].options == ("mild", "moderate", "severe")


def test_a_bad_cell_is_named_by_row_and_field():
    with pytest.raises(InputError, match=r"row 3.*Size"):
        dataset(*table([CELLS[0], CELLS[1] | {"Size": "large"}, CELLS[2]]), *FORM)
