"""A predictor loads its model once, when it first needs it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from sonofit.answers import Prediction, Question, Sample
from sonofit.answers.answer_type import Answered
from sonofit.console import log
from sonofit.data.unlabelled import Unlabelled
from sonofit.errors import InputError, Problems, some
from sonofit.experiment.building import method_of, set_up
from sonofit.experiment.explaining import explained
from sonofit.experiment.predicting.cases import read_cases, samples_among
from sonofit.experiment.predicting.drawings import drawings_folder, write_drawings, write_saliency
from sonofit.experiment.predicting.prose import checked_template
from sonofit.experiment.predicting.records import Records, records_of, with_same_keys, write_records
from sonofit.methods.method import ActivationMap, Model
from sonofit.methods.trainers import check_trainer_options
from sonofit.methods.wrappers import Calibrated, Thresholded
from sonofit.ranks import Ranks
from sonofit.runs.fits import final_fit
from sonofit.runs.folder import RunFolder
from sonofit.settings.jobs import PredictJob, ServeJob
from sonofit.storage import check_new


def predict(job: PredictJob, ranks: Ranks) -> Records:
    return Predictor(job, ranks).predict(job)


class Predictor:
    def __init__(self, job: PredictJob | ServeJob, ranks: Ranks) -> None:
        self.job, self.ranks, self.method = job, ranks, method_of(job, ranks)
        self.fit = ranks.on_first(lambda: final_fit(RunFolder.open(job.run), job.decisions) if job.run else None)
        if self.fit and self.fit.card["synthetic"]:
            log.warning("This run was trained on synthetic data.")
        ranks.on_first(lambda: self.method.faults([]))  # a model that is not there is reported at once

    @cached_property
    def questions(self) -> list[Question]:
        return self.fit.questions if self.fit else []

    @cached_property
    def model(self) -> Model:
        set_up(self.method, None, self.fit.card if self.fit else None)
        model = self.method.load(self.fit.model) if self.fit else self.method.untrained()
        assert model is not None
        return model

    def predict(self, request: PredictJob, scans: Mapping[str, Path] | None = None) -> Records:
        """`request` differs from the predictor's own job in its input, question and output only.

        `scans` are files, folders or tables to take in place of its input, each under a name.
        """
        cases = self.ranks.on_first(lambda: self._checked_cases(request, scans))
        samples = samples_among(cases)
        template = request.template and checked_template(request.template, samples[0].fields)
        # A threshold belongs to the question that it was chosen for.
        is_trained = not request.options and request.prompt in (None, *(q.prompt for q in self.questions))
        for note in self.prepare(samples):
            log.warning(note)
        predictions = self.answers(samples, is_trained)
        if counts := Counter(p.inputs for p in predictions if p.inputs is not None):
            listed = ", ".join(f"{used or 'nothing'} ({count})" for used, count in counts.most_common())
            log.info(f"The answers rest on: {listed}. Other inputs are missing, or have no weight.")
        records = records_of(cases, predictions, template)
        if doubted := [record["id"] for record in records if record.get("doubt")]:
            log.warning(f"{len(doubted)} answers are in doubt ({some(doubted, 3)}). The column `doubt` says why.")
        if request.output and self.ranks.is_first:
            by_id = {sample.id: sample for sample in samples}
            for columns in self._drawn(request, request.output, [(by_id[p.id], p) for p in predictions]):
                records = with_same_keys([record | columns.get(record["id"], {}) for record in records])
            write_records(request.output, records)
        return records

    def prepare(self, samples: Sequence[Sample]) -> list[str]:
        """Before `answers`. It gives what the user should know."""
        self.model  # noqa: B018 (the weights have to be loaded)
        return self.method.prepare(samples, self.job.run or self.job.cache)

    def answers(self, samples: Sequence[Sample], is_trained: bool) -> list[Prediction]:
        """With what was decided for the run's own questions, if these are those."""
        thresholds, calibrations = (self.fit.thresholds, self.fit.calibrations) if self.fit and is_trained else ({}, {})
        return Thresholded(Calibrated(self.model, calibrations), thresholds).predict(samples)

    def maps(self, answered: Answered) -> dict[str, ActivationMap]:
        return explained(self.method, self.fit.model, answered) if self.fit else {}

    def _drawn(self, request: PredictJob, output: Path, answered: Answered) -> Iterator[Mapping[str, dict[str, Any]]]:
        """Writes pictures, and gives the columns that name them, by id."""
        if any(sample.answer_type.is_shape or prediction.shape for sample, prediction in answered):
            yield write_drawings(drawings_folder(output), answered)
            log.info(f"The shapes are in {drawings_folder(output)}.")
        if request.saliency:
            maps, folder = self.maps(answered), drawings_folder(output, "saliency")
            yield write_saliency(folder, maps)
            log.info(f"{len(maps)} of the {len(answered)} answers have a saliency map, in {folder}.")
            if len(maps) < len(answered):
                log.info("Unreadable replies, a head's outlines, and models that are sharded or unlisted get none.")

    def _checked_cases(self, request: PredictJob, scans: Mapping[str, Path] | None) -> Unlabelled:
        if not self.method.follows_prompts and (not request.run or request.prompt or request.options):
            raise InputError(
                "A classifier answers the question that it was trained on. Give run=, and no prompt or options."
            )
        problems = Problems()
        if request.output and request.output.suffix.lower() not in (".csv", ".jsonl"):
            problems.add(f"output={request.output} must end in .csv or .jsonl.")
        with problems.collect():
            check_new(request.output)
            check_new(drawings_folder(request.output, "saliency") if request.output and request.saliency else None)
        if request.saliency and not (request.output and request.run):
            problems.add("saliency=true needs run=, and an output= to write its pictures beside.")
        check_trainer_options(request.trainer, problems)
        with problems.collect():
            cases = read_cases(request, self.fit, scans)
        problems.raise_if_any()
        samples = samples_among(cases)
        if request.output and any(sample.answer_type.is_shape or sample.measure for sample in samples):
            check_new(drawings_folder(request.output))
        by_head = self.fit.card.get("head", ()) if self.fit else ()  # it reads no prompt
        if self.method.follows_prompts and not all(s.prompt or s.task in by_head for s in samples):
            raise InputError("The run's prompt differed from row to row. Give prompt=, or a table as input.")
        cases |= {sample.id: f"{sample.id}: {fault}" for sample, fault in self.method.faults(samples)}
        for message in () if samples_among(cases) else cases.values():
            problems.add(str(message), "No file could be answered.")
        problems.raise_if_any()
        return cases
