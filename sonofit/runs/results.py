"""metrics.json as titled tables and sentences, which the terminal and the report both show."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sonofit.answers import TASKS
from sonofit.answers.options import SHORTCUTS_FAIL, SHORTCUTS_KEY
from sonofit.metrics.base import bare_name, is_lower_better, name_in_task, scoring_mode, task_of
from sonofit.runs.cohort_tables import cohort_tables, study_table
from sonofit.runs.tables import ResultTable, figure_text, p_text, with_interval
from sonofit.scoring.breakdowns import BASELINES, TRAINED_ANATOMY
from sonofit.scoring.summary import READ_BY
from sonofit.scoring.u2_score import OFFICIAL_WEIGHTS, PARTIAL_U2_SCORE, U2_SCORE

MAIN_SYSTEMS = ("fine_tuned", "scored", "zero_shot")
_MODES = {"generated": "generated answers", "likelihood": "options scored by likelihood"}
_PARSE_GAP = 0.1
_MOST_COLUMNS = 4
_KEY_METRICS = (
    "accuracy", "sensitivity", "specificity", "f1", "auroc", "brier", "mae", "rmse", "parse_rate",
    "kappa", "iou", "distance", "dice", "hd95", "answered_share", "selective_accuracy", "interval_coverage",
)  # fmt: skip


def main_system(names: Sequence[str]) -> str:
    """The system that a run is about."""
    return next((name for name in MAIN_SYSTEMS if name in names), names[0])


def _u2_tables(systems: Mapping[str, Mapping[str, Any]], part: str = "") -> list[ResultTable]:
    """The U2-Score above its terms, if there are several."""
    names = [n for n in (U2_SCORE, PARTIAL_U2_SCORE, *OFFICIAL_WEIGHTS) if any(n in f for f in systems.values())]
    if len(names) < (2 if part else 3) or task_of(names[0]):
        return []
    present = {system: figures for system, figures in systems.items() if any(name in figures for name in names)}
    count = next(figures[names[0]]["n"] for figures in present.values() if names[0] in figures)
    title = "U2-Score" if names[0] == U2_SCORE else f"PARTIAL U2-Score over {len(names) - 1} of the 8 tasks"
    rows = [[name, *(figure_text(figures.get(name)) for figures in present.values())] for name in names]
    return [ResultTable(f"{title}{part}, generated answers, n = {count}", ["", *present], rows)]


def _way(name: str, heads: Mapping[str, Sequence[str]]) -> str:
    by_head = " and ".join(system for system, tasks in heads.items() if task_of(name) in tasks)
    return f"{by_head} by a head and not as generated text" if by_head else _MODES[scoring_mode(name)]


def figure_tables(systems: Mapping[str, Mapping[str, Any]], protocol: Mapping[str, Any]) -> list[ResultTable]:
    """One table for each task and way of scoring, so that no table mixes the two. A classifier has just one way."""
    generates, heads = protocol["generates"], protocol.get("answered_by_head", {})
    names = list(dict.fromkeys(name for figures in systems.values() for name in figures if "/" in name))
    names = [name for name in names if generates or not bare_name(name).startswith(("likelihood_", "parse_rate"))]
    kinds = {name: (task_of(name), f", {_way(name, heads)}" * generates) for name in names}
    tables = _u2_tables(systems)
    for task, mode in dict.fromkeys(kinds.values()):
        shown = [name for name in names if kinds[name] == (task, mode)]
        present = {system: figures for system, figures in systems.items() if not figures.keys().isdisjoint(shown)}
        rows = [[name_in_task(name), *(figure_text(f.get(name)) for f in present.values())] for name in shown]
        count = max(figures[name]["n"] for figures in present.values() for name in shown if name in figures)
        tables.append(ResultTable(f"{task} ({TASKS[task].title}){mode}, n = {count}", ["", *present], rows))
    return tables


def _narrowed(table: ResultTable, protocol: Mapping[str, Any]) -> ResultTable:
    """With many systems, a row for each and the key figures alone."""
    decided = ["likelihood_sensitivity", "likelihood_specificity"] if protocol.get("threshold") else []
    decided += ["likelihood_accuracy"] if any(row[0] == "selective_accuracy" for row in table.rows) else []
    decided += ["within_tolerance"] if protocol.get("tolerance") else []
    rows = [row for row in table.rows if row[0] in (*_KEY_METRICS, *decided, name_in_task(protocol["primary_metric"]))]
    if len(table.header) <= 1 + _MOST_COLUMNS or not rows or table.title.startswith("fields "):
        return table
    header, *by_system = map(list, zip(table.header, *rows, strict=True))
    return ResultTable(table.title, header, by_system)


def judged_by(metrics: Mapping[str, Any]) -> list[str]:
    return list(dict.fromkeys([metrics["protocol"]["primary_metric"], *metrics["protocol"]["task_metrics"]]))


def result_tables(metrics: Mapping[str, Any], brief: bool = False) -> list[ResultTable]:
    """`brief` leaves out each task's further figures where there is an overall score."""
    protocol = metrics["protocol"]
    tables = figure_tables(metrics["systems"], protocol)
    if "study" in metrics:
        tables = [study_table(metrics)]
    elif brief and not task_of(protocol["primary_metric"]):
        tables = [tables[0], *figure_tables(_outside_u2_score(metrics["systems"]), protocol)]
    elif brief:
        tables = [_narrowed(table, protocol) for table in tables]
    for systems in metrics["breakdowns"].get("contamination", {}).values():
        tables += _u2_tables(systems, " WITH THE CONTAMINATED ROWS")
    for value, systems in metrics["breakdowns"].get(TRAINED_ANATOMY, {}).items():
        tables += _u2_tables(systems, f" on {value} anatomy")
    for reader, systems in metrics["breakdowns"].get(READ_BY, {}).items():
        within = figure_tables(systems, protocol)
        tables += [replace(t, title=f"The cases that {reader} read: {t.title}") for t in within if reader in t.header]
    spreads = [
        [system, name, *(f"{spread[name][key]:.3f}" for key in ("min", "max", "sd"))]
        for system, spread in metrics["spread"].items()
        for name in judged_by(metrics)
        if name in spread and not (brief and (system in BASELINES or "study" in metrics))
    ]
    if spreads:
        key = "seed" if "seed" in metrics["breakdowns"] else "repeat"
        title = f"Spread over {len(metrics['breakdowns'][key])} {key}s (the figures above are their mean)"
        tables.append(ResultTable(title, ["", "metric", "lowest", "highest", "sd"], spreads))
    differences = [
        [
            f"{c['system']} - {c['reference']}",
            _subject(c),
            *[c["scoring"]] * protocol["generates"],
            with_interval(c["difference"], c["low"], c["high"], "+"),
            p_text(c["p"]) + (" (primary)" if c["primary"] else " (Holm)"),
        ]
        for c in metrics["comparisons"]
    ]
    if differences:
        header = ["", "metric", *["scoring"] * protocol["generates"], "difference", "p"]
        tables.append(ResultTable("Paired differences", header, differences))
    further = _curve_tables(metrics), _shortcut_tables(metrics), cohort_tables(metrics, brief)
    return [*tables, *(table for found in further for table in found), *_validation_tables(metrics)]


def curve_metric(metrics: Mapping[str, Any]) -> str | None:
    """The first of the figures that the run is judged by which its learning curve has."""
    measured = {name for point in metrics.get("curve", ()) for name in point["systems"]["fine_tuned"]}
    return next((name for name in (*judged_by(metrics), *sorted(measured)) if name in measured), None)


def _curve_tables(metrics: Mapping[str, Any]) -> Iterator[ResultTable]:
    if name := curve_metric(metrics):
        systems = [system for system, figures in metrics["curve"][-1]["systems"].items() if name in figures]
        rows = [
            [f"{point['patients']} + {point['validation_patients']}"]
            + [figure_text(point["systems"].get(system, {}).get(name)) for system in systems]
            for point in metrics["curve"]
        ]
        yield ResultTable(f"Learning curve ({name})", ["training + validation patients", *systems], rows)


def _validation_tables(metrics: Mapping[str, Any]) -> Iterator[ResultTable]:
    name, systems = metrics["protocol"]["primary_metric"], metrics.get("validation", {})
    if rows := [
        [system, figure_text(figures[name]), str(figures[name]["n"])]
        for system, figures in systems.items()
        if name in figures
    ]:
        yield ResultTable("On validation (choose settings by these, and report the test's)", ["", name, "n"], rows)


def _shortcut_tables(metrics: Mapping[str, Any]) -> Iterator[ResultTable]:
    if "audit" in metrics:
        yield audit_table(metrics["audit"])
    systems = metrics["breakdowns"].get(SHORTCUTS_KEY, {}).get(SHORTCUTS_FAIL, {})
    if found := {name: figures["mcq/accuracy"] for name, figures in systems.items() if name not in BASELINES}:
        title = f"DIAGNOSTIC: the questions on which both shortcuts fail, n = {next(iter(found.values()))['n']}"
        yield ResultTable(title, ["", "accuracy"], [[name, figure_text(figure)] for name, figure in found.items()])


def audit_table(audit: Mapping[str, Any]) -> ResultTable:
    rows = [[rule, f"{round(f['value'] * f['n'])}/{f['n']}", figure_text(f)] for rule, f in audit.items()]
    return ResultTable("Rules that see only the options", ["", "right", "accuracy"], rows)


def _outside_u2_score(systems: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    inside = {"", *map(task_of, OFFICIAL_WEIGHTS)}
    return {
        system: {n: f for n, f in figures.items() if task_of(n) not in inside} for system, figures in systems.items()
    }


def _subject(comparison: Mapping[str, Any]) -> str:
    return comparison["metric"] + (f" ({comparison['subset']})" if "subset" in comparison else "")


def describe_test_set(metrics: Mapping[str, Any]) -> str:
    protocol = metrics["protocol"]
    units = f", pooled into {protocol['units']} units," if protocol["units"] else ""
    name = protocol["data"] + (" (SYNTHETIC)" if protocol["synthetic"] else "")
    classes = f" ({protocol['classes']})" if protocol["classes"] else ""
    quantized = f" in {protocol['quantization']}" if protocol.get("quantization") else ""
    return (
        f"data={name}: {protocol['samples']} test samples{classes}{units} in {protocol['clusters']} groups. "
        + (f"Model: {protocol['model']}{quantized}. " if "model" in protocol else "")
        + (f"Positive label: {protocol['positive']}. " if protocol["positive"] else "")
        + (f"Tolerance: {protocol['tolerance']}. " if protocol.get("tolerance") else "")
        + (f"Judge: {protocol['judge']}. " if protocol["judge"] else "")
        + f"Primary metric: {protocol['primary_metric']}. "
        + ("Brackets hold 95% intervals." if protocol["clusters"] > 1 else "One group allows no interval.")
        + ("" if protocol["scorer"] == "strict" else f" Scored as by {protocol['scorer']}, faults included.")
    )


def deciding_comparisons(metrics: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [c for c in metrics["comparisons"] if c["metric"] in judged_by(metrics) or "subset" in c]


def verdict(comparison: Mapping[str, Any]) -> str:
    """What a paired test supports, and no more."""
    low, high = comparison["low"], comparison["high"]
    if not (low is None or low > 0 or high < 0) or comparison["p"] >= 0.05:
        return "cannot be told apart from"
    is_better = (comparison["difference"] > 0) != is_lower_better(comparison["metric"])
    return "is better than" if is_better else "is worse than"


def p_caveat(c: Mapping[str, Any]) -> str:
    """Where the interval alone would suggest a difference."""
    if c["low"] is None or c["low"] <= 0 <= c["high"] or c["p"] < 0.05:
        return ""
    if c["p_unadjusted"] < 0.05:
        return f" The interval excludes zero, but p is {p_text(c['p'])} once adjusted for the number of comparisons."
    return f" The interval excludes zero, but the permutation test's p is {p_text(c['p_unadjusted'])}, even unadjusted."


def format_caveat(c: Mapping[str, Any], metrics: Mapping[str, Any]) -> str:
    if c["scoring"] != "generated" or not task_of(c["metric"]) or "subset" in c:
        return ""
    rate = f"{task_of(c['metric'])}/parse_rate"
    if rate not in metrics["systems"][c["system"]]:
        return ""
    ours, theirs = (metrics["systems"][c[side]][rate]["value"] for side in ("system", "reference"))
    if not ours and not theirs:
        return " No reply of either could be read."
    gap = f" Their parse rates are {ours:.0%} and {theirs:.0%}, so some of the gap may be answer format."
    return gap if abs(ours - theirs) >= _PARSE_GAP else ""


def best_systems(metrics: Mapping[str, Any]) -> list[str]:
    """Those with the best primary figure, where there are several to compare. It may be theirs by chance."""
    name = metrics["protocol"]["primary_metric"]
    sign = -1 if is_lower_better(name) else 1
    values = {system: figures.get(name, {}).get("value") for system, figures in metrics["systems"].items()}
    merits = {system: round(sign * value, 9) for system, value in values.items() if value is not None}
    return [system for system, merit in merits.items() if merit == max(merits.values())] if len(merits) > 1 else []


def findings(metrics: Mapping[str, Any]) -> list[str]:
    best = " and ".join(best_systems(metrics))
    return [f"The best {metrics['protocol']['primary_metric']} is that of {best}."] * bool(best) + [
        f"{c['system']} {verdict(c)} {c['reference']} on {_subject(c)}.{p_caveat(c)}{format_caveat(c, metrics)}"
        for c in deciding_comparisons(metrics)
    ]


def as_text(metrics: Mapping[str, Any]) -> str:
    blocks = [describe_test_set(metrics)]
    blocks += [table.as_text() for table in result_tables(metrics, brief=True)]
    blocks += ["\n".join(findings(metrics)), "\n".join(f"Note: {note}" for note in metrics["notes"])]
    return "\n\n".join(filter(None, blocks))
