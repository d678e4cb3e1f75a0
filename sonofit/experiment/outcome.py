"""The end of every run: predictions become figures, files and a report."""

import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sonofit.answers import Prediction, Sample, Systems
from sonofit.answers.records import REFUSED
from sonofit.data.dataset import Dataset
from sonofit.data.labels import class_counts
from sonofit.errors import some
from sonofit.experiment.building import rules_of
from sonofit.experiment.judging import judge_of, with_judgements
from sonofit.methods.language.loading import language_model
from sonofit.runs.fits import FitFolder
from sonofit.runs.folder import RunFolder
from sonofit.runs.report.material import Explainer, Material
from sonofit.runs.report.page import write_report
from sonofit.runs.report.wording import system_name
from sonofit.runs.results import MAIN_SYSTEMS, main_system
from sonofit.runs.tables import figure_text
from sonofit.runs.tracking import Tracker
from sonofit.scoring.audit import audit
from sonofit.scoring.breakdowns import ACQUISITION_BASELINES, BASELINES, seed_spread
from sonofit.scoring.rules import Scoring
from sonofit.scoring.scorer import lacks_probabilities
from sonofit.scoring.summary import readings, summarise
from sonofit.scoring.u2_score import PARTIAL_U2_SCORE
from sonofit.settings.data import DataSettings
from sonofit.settings.jobs import ScoredJob
from sonofit.storage import FORMAT_VERSION

_DISPLAY_ORDER = ("zero_shot", "fine_tuned", "scored", "without_video", "fine_tuned_blind", "blind", *BASELINES)


@dataclass(frozen=True)
class Outcome:
    folder: RunFolder
    metrics: dict[str, Any]


def in_display_order(systems: Systems) -> Systems:
    names = sorted((name for name in systems if systems[name]), key=lambda name: (*_DISPLAY_ORDER, name).index(name))
    return {name: systems[name] for name in names}


def _tolerance(amount: str | None, samples: Sequence[Sample]) -> str | None:
    units = dict.fromkeys(sample.value_unit for sample in samples if sample.value_unit)
    return amount if amount is None or "%" in amount else f"{amount} {' or '.join(units)}".strip()


def data_protocol(
    settings: DataSettings, dataset: Dataset, samples: Sequence[Sample], model: Mapping[str, Any]
) -> dict[str, Any]:
    has_video = any(media.is_video for sample in samples for media in sample.media)
    return {
        "data": settings.name,
        "synthetic": dataset.synthetic,
        "whole_benchmark": dataset.is_whole_benchmark
        and len(samples) == len(dataset.samples)
        and not dataset.contaminated,
        "classes": class_counts(samples),
        "positive": some(dict.fromkeys(sample.positive for sample in samples if sample.positive)),
        "blind": settings.blind,
        "tolerance": _tolerance(settings.tolerance, samples),
        **model,
        "frames": model.get("frames") if has_video else None,
    }


def measure(
    samples: Sequence[Sample],
    systems: Systems,
    pairs: Sequence[tuple[str, str]],
    scoring: Scoring,
    protocol: Mapping[str, Any],
    notes: Sequence[str],
    has_primary: bool = True,
) -> dict[str, Any]:
    summary = summarise(samples, systems, pairs, scoring, has_primary)
    summary["protocol"] = dict(protocol) | summary["protocol"]
    return {"format_version": FORMAT_VERSION, **summary, "spread": seed_spread(summary), "notes": list(notes)}


def conclude(
    folder: RunFolder,
    dataset: Dataset,
    samples: Sequence[Sample],
    systems: Systems,
    job: ScoredJob,
    protocol: Mapping[str, Any],
    tracker: Tracker | None = None,
    fits: Sequence[FitFolder] = (),
    explain: Explainer | None = None,
    origin: RunFolder | None = None,
) -> Outcome:
    """Compare the main system with each of the others, and store everything."""
    position = {sample.id: index for index, sample in enumerate(samples)}
    systems = {
        **systems,
        **{name: answers for name, answers in readings(samples).items() if len(answers) == len(samples)},
    }
    names = list(in_display_order(systems))
    ordered: Systems = {name: sorted(systems[name], key=lambda p: position[p.id]) for name in names}
    if job.judge.id:
        folder.write_predictions(ordered)  # in case the judge is down
        ordered = with_judgements(language_model(job.judge, "judge", job.cache), samples, ordered)
    scoring = replace(rules_of(job), judge=judge_of(ordered, samples, dataset))
    main = main_system(names)
    notes = [*dataset.notes, *(note for name in names for note in _caveats(name, ordered[name], samples))]
    if "deep_probe" in job.data.baselines and "deep_probe" not in names:
        notes.append("There is no deep_probe, which needs a local VLM and training scans with labels or numbers.")
    notes += _benchmark_caveats(samples, scoring, protocol)
    metrics = measure(samples, ordered, [(main, name) for name in names if name != main], scoring, protocol, notes)
    metrics["notes"] += [*_shortcut_warnings(metrics), *_capped_errors(metrics)]
    if flat := [key for key in job.report.by if not {key, f"column {key}"} & {"task", *metrics["breakdowns"]}]:
        metrics["notes"].append(f"There is no breakdown by {some(flat)}, in which the test samples do not differ.")
    metrics |= dataset.figures | {
        key: found for key, found in {"audit": audit(samples), "tokens": _tokens(ordered)}.items() if found
    }
    folder.write_predictions(ordered)
    if tracker:
        tracker.log_results(metrics, samples, ordered)
    cards = {fit.name: fit.card for fit in fits}
    return publish(folder, metrics, Material(samples, ordered, job.report, cards, explain, origin))


def _capped_errors(metrics: Mapping[str, Any]) -> Iterator[str]:
    def has_any(figures: Mapping[str, Any]) -> bool:
        uncapped = (name for name in figures if name.endswith("/uncapped_rmse"))
        return any(figures[name]["value"] > figures[name.replace("uncapped_", "")]["value"] for name in uncapped)

    if systems := [system for system, figures in metrics["systems"].items() if has_any(figures)]:
        yield (
            f"Some values of {some(systems)} are off by more than the whole range, and count as off by that much, "
            "also in mae_in_units. uncapped_rmse counts them in full."
        )


def _shortcut_warnings(metrics: Mapping[str, Any]) -> Iterator[str]:
    for system in ACQUISITION_BASELINES:
        for name, figure in metrics["systems"].get(system, {}).items():
            if name.endswith("/auroc") and (figure["low"] or 0) > 0.5:
                yield (
                    f"SHORTCUT: {system_name(system)} ({system}) beats chance, with {name} {figure_text(figure)}. "
                    "A model can score without reading the anatomy. Look at the scans with job=check."
                )


def _tokens(systems: Systems) -> dict[str, dict[str, int]]:
    counts = {
        name: sum((Counter(p.tokens) for p in predictions), Counter[str]()) for name, predictions in systems.items()
    }
    return {name: dict(count) for name, count in counts.items() if count}


def _caveats(system: str, predictions: Sequence[Prediction], samples: Sequence[Sample]) -> Iterator[str]:
    if cut := sum(bool(prediction.truncated) for prediction in predictions):
        yield f"{cut} of {len(predictions)} replies of {system} were cut at model.max_new_tokens, and read as they are."
    cuts = [(option, cut) for p in predictions for option, cut in (p.threshold or {}).items()]
    if cuts and system in MAIN_SYSTEMS:
        span = " to ".join(dict.fromkeys(f"{pick(cut for _, cut in cuts):.3g}" for pick in (min, max)))
        yield f"By probability, {system} says {cuts[0][0]} from a threshold of {span}, chosen without the test set."
    if refused := sum(prediction.error == REFUSED for prediction in predictions):
        yield f"{system} refused to answer {refused} of {len(predictions)} samples, which count as wrong."
    if failed := {p.id: p.error for p in predictions if p.error not in (None, "", REFUSED)}:
        yield f"{system} failed on {len(failed)} samples, which still count: {some(dict.fromkeys(failed.values()), 2)}."
    by_id = {sample.id: sample for sample in samples}
    if by_head := dict.fromkeys(by_id[p.id].task for p in predictions if p.source):
        yield f"{system}'s answers to {some(by_head)} come from a head on the frozen tower, not from generated text."
    scored = {by_id[p.id].task for p in predictions if p.probabilities}
    unscored = (by_id[p.id].task for p in predictions if lacks_probabilities(by_id[p.id], p))
    for task, count in Counter(task for task in unscored if task in scored).items():
        yield f"{count} answers of {system} lack probabilities, so it has no likelihood figures for {task}."
    answered = {prediction.id for prediction in predictions}
    partly = {s.task for s in samples if s.id in answered} & {s.task for s in samples if s.id not in answered}
    if partly and system in BASELINES:
        yield f"{system} has no figure for {some(sorted(partly))}, since it could not be fitted for every scenario."


def _benchmark_caveats(samples: Sequence[Sample], scoring: Scoring, protocol: Mapping[str, Any]) -> Iterator[str]:
    if not scoring.u2_weights:
        return
    if scoring.u2_score([sample for sample in samples if not sample.contaminated]).name == PARTIAL_U2_SCORE:
        yield "There is no U2-Score, since tasks are missing. The partial one shares their weight among the others."
    if not protocol["whole_benchmark"]:
        yield "NOT COMPARABLE with U2-BENCH's leaderboard: the test set is not the whole published benchmark."
    elif scoring.u2_weights != "official":
        yield "NOT COMPARABLE with U2-BENCH's leaderboard: tasks are weighted by their share of the samples."
    if scoring.scorer != "strict":
        yield (
            f"scoring={scoring.scorer} drops some unreadable answers (see report.html), and gives full marks "
            "to an RMSE with none left. Report scoring=strict beside it."
        )


def publish(folder: RunFolder, metrics: dict[str, Any], material: Material) -> Outcome:
    write_report(folder, metrics, material)
    folder.write_metrics(metrics)  # last, since it marks the run as finished
    shutil.rmtree(folder.progress, ignore_errors=True)
    return Outcome(folder, metrics)
