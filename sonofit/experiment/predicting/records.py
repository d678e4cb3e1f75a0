"""What `predict` gives back: a record for each case, as a list or a file."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sonofit.answers import Prediction, Sample
from sonofit.answers.types.choice import abstains, confidence, likeliest_choice
from sonofit.data.unlabelled import Unlabelled
from sonofit.experiment.predicting.prose import report_of
from sonofit.storage import write_csv, write_jsonl

_COLUMNS = ("file", "answer", "probability", "likelihood_answer", "threshold", "response", "mm_a_pixel", "id", "error")

_TAKEN = (*_COLUMNS, "probabilities", "report", "inputs")

Records = list[dict[str, Any]]


def records_of(cases: Unlabelled, predictions: Sequence[Prediction], template: str | None = None) -> Records:
    """All have the same keys. A case that could not be answered has an `error`, and no answer."""
    by_id, records = {prediction.id: prediction for prediction in predictions}, []
    has_inputs = any(prediction.inputs is not None for prediction in predictions)
    for name, case in cases.items():
        record = dict.fromkeys((*_COLUMNS, "probabilities")) | {"id": name, "file": name}
        if isinstance(case, str):
            record["error"] = case
        else:
            record["file"] = "|".join(str(media.path) for media in case.media) or name
            record |= (
                {"error": f"{name}: {error}"} if (error := by_id[name].error) else _answer(case, by_id[name], template)
            )
        records.append(record | {"inputs": by_id[name].inputs if name in by_id else None} if has_inputs else record)
    return with_same_keys(records)


def with_same_keys(records: Records) -> Records:
    blank = dict.fromkeys(key for record in records for key in record)
    return [blank | record for record in records]


def _answer(sample: Sample, prediction: Prediction, template: str | None) -> dict[str, Any]:
    answer, probabilities = sample.answer_type.exported(sample, prediction), prediction.probabilities
    own: dict[str, Any] = {}
    if sample.answer_type.is_shape or sample.measure:
        own["answered_by"] = prediction.source or "generated text"
        own["doubt"] = _doubt(sample, prediction, answer)
    if sample.measure:
        own["unit"] = sample.value_unit
    if prediction.abstain_below is not None:
        own |= {"confidence": confidence(sample, prediction), "abstains": abstains(sample, prediction)}
    if prediction.margin is not None and answer is not None:
        own |= {"low": round(answer - prediction.margin, 9), "high": round(answer + prediction.margin, 9)}
    if sample.fields:
        findings, beliefs = answer or {}, prediction.field_probabilities or {}
        for field in sample.fields:
            own[f"answer.{field.name}" if field.name in _TAKEN else field.name] = findings.get(field.name)
        own |= {"report": report_of(template, findings, sample.fields)} if template else {}
        by_field = {f"{name}={option}": share for name, belief in beliefs.items() for option, share in belief.items()}
        own["probabilities"] = by_field or None
    return {
        "answer": answer,
        "probability": (probabilities or {}).get(str(answer)),
        "likelihood_answer": likeliest_choice(sample, prediction),
        "threshold": (prediction.threshold or {}).get(sample.positive or ""),
        "probabilities": probabilities,
        "response": prediction.response,
        "mm_a_pixel": sample.media[0].spacing if sample.media else None,
    } | own


def _doubt(sample: Sample, prediction: Prediction, answer: Any) -> str | None:
    """A head that never saw an empty scan finds something in every scan."""
    if prediction.faint:
        return "nothing was seen clearly, and this is only the likeliest place"
    if sample.measure and answer is None:
        return "nothing was found that can be measured"
    if sample.measure and (bounds := sample.value_range) and not bounds[0] <= answer <= bounds[1]:
        return f"outside the run's range of {bounds[0]:g} to {bounds[1]:g}"
    return None


def write_records(path: Path, records: Records) -> None:
    if path.suffix.lower() == ".jsonl":
        write_jsonl(path, records)
        return
    rows = [
        {key: _cell(value) for key, value in record.items() if key != "probabilities"}
        | {"mm_a_pixel": " x ".join(f"{step:g}" for step in record["mm_a_pixel"] or ()) or "unknown"}
        | {f"p({option})": value for option, value in (record["probabilities"] or {}).items()}
        for record in records
    ]
    write_csv(path, list(dict.fromkeys(column for row in rows for column in row)), rows)


def _cell(value: Any) -> Any:
    """Several labels as a table of training data has them."""
    if isinstance(value, list) and all(isinstance(entry, str) for entry in value):
        return "|".join(value) or "none"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
