"""What `predict` is asked: new cases, shown as in training, each with its question."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from sonofit.answers import Question, Sample
from sonofit.answers.geometry import PIXELS
from sonofit.answers.types.choice import Label
from sonofit.console import log
from sonofit.data.formats import reader_for
from sonofit.data.presentation import presented
from sonofit.data.tables.reader import TableReader
from sonofit.data.unlabelled import Unlabelled, unlabelled_files
from sonofit.errors import InputError, some
from sonofit.runs.fits import FitFolder
from sonofit.runs.folder import RunFolder
from sonofit.settings.data import DataSettings
from sonofit.settings.formats import AnyData
from sonofit.settings.jobs import PredictJob


def read_cases(job: PredictJob, fit: FitFolder | None, scans: Mapping[str, Path] | None) -> Unlabelled:
    data, question = data_settings(job.run) if job.run else None, _question(job, fit)

    def read(source: Path) -> Unlabelled:
        if not data or job.prompt is not None:
            return unlabelled_files(source, job.cache)
        # A user's own DataModule is not needed for this, so its code is not run.
        reader = TableReader().configure(data, job.cache) if data.model_extra else reader_for(data, job.cache)
        return reader.read_unlabelled(source, question, job.root)

    cases = read(job.input) if scans is None else _named(scans, read)
    samples, notes = as_in_training(samples_among(cases), question, data, job.cache)
    for note in notes:
        log.warning(note)
    return cases | {sample.id: sample for sample in samples}


def data_settings(run: Path) -> DataSettings:
    return TypeAdapter(AnyData).validate_python(RunFolder(run).config["data"])


def as_in_training(
    cases: Sequence[Sample], question: Question, data: DataSettings | None, cache_dir: Path
) -> tuple[list[Sample], list[str]]:
    """Each with the question, and shown as the run's scans were. The notes say what could not be done."""
    samples = [_asked(case, question) for case in cases]
    samples, notes = presented(samples, data, cache_dir) if data else (samples, [])
    if question.value_unit != PIXELS and (count := sum(s.value_unit == PIXELS for s in samples)):
        notes.append(
            f"{count} scans have no spacing, so their answers are IN PIXELS. "
            "As input=, give a table with the run's columns for the scan and its spacing."
        )
    return samples, notes


def samples_among(cases: Unlabelled) -> list[Sample]:
    return [case for case in cases.values() if isinstance(case, Sample)]


def _named(scans: Mapping[str, Path], read: Callable[[Path], Unlabelled]) -> Unlabelled:
    """In order. A scan that cannot be read is one case with an error, like a bad file in a folder."""
    cases = Unlabelled()
    for name, path in scans.items():
        try:
            found = read(path)
        except InputError as error:
            found = {str(path): str(error)}
        for key, case in found.items():
            key = name if key == str(path) else f"{name}: {key}" if key in cases else key
            cases[key] = replace(case, id=key) if isinstance(case, Sample) else case
    return cases


def _asked(case: Sample, question: Question) -> Sample:
    case = replace(
        case, options=case.options or question.options, positive=question.positive, value_unit=question.value_unit
    )
    case = replace(
        case, task=question.task, scenario=question.scenario, measure=question.measure, fields=question.fields
    )
    if question.measure and not (case.media and case.media[0].spacing):
        case = replace(case, value_unit=PIXELS)
    if question.measure and case.value_unit == question.value_unit:
        case = replace(case, value_range=question.value_range)
    return replace(case, prompt=case.prompt or question.prompt or "")


def _question(job: PredictJob, fit: FitFolder | None) -> Question:
    trained = [
        q for q in (fit.questions if fit else []) if job.task in (None, q.task, q.scenario, f"{q.task}/{q.scenario}")
    ]
    if job.prompt is not None:
        same = [question for question in trained if question.prompt == job.prompt]
        if same and not job.options:
            return same[0]
        options = tuple(job.options)
        return Question(
            "dd" if options else "free", "", Label().prompt(job.prompt, options) if options else job.prompt, options
        )
    if fit is None or job.options:
        raise InputError(
            "Say what to ask, with prompt=<a question>." + ("" if job.options else " Or give run=<a run folder>.")
        )
    if len(trained) != 1:
        names = [f"{question.task}/{question.scenario}" for question in fit.questions]
        raise InputError(f"Pick one of the run's questions with task=, from: {some(names, 60)}.")
    return trained[0]
