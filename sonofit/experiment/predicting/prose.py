"""`predict template=`: a report that is worded from the findings, and so cannot contradict them."""

import re
from collections.abc import Sequence
from pathlib import Path

from sonofit.answers.records import Field
from sonofit.answers.spelling import folded
from sonofit.answers.types.form import Findings, worded
from sonofit.data.tables.text import decoded_text
from sonofit.errors import InputError, some

_PLACE = re.compile(r"\{([^{}]+)\}")


def checked_template(given: str, fields: Sequence[Field]) -> str:
    """It is given as text, or as the path of a text file."""
    if not fields:
        raise InputError("template= words the findings of data.task=fields or labels, and this question has none.")
    template = given if _PLACE.search(given) else decoded_text(Path(given).expanduser()).strip()
    names = {folded(field.name) for field in fields}
    places = _PLACE.findall(template)
    if not places or (unknown := [place for place in places if folded(place) not in names]):
        fault = f"has no field {some(unknown)} to fill in" if places else "names no field"
        raise InputError(f"The template {fault}. Use {some((f'{{{field.name}}}' for field in fields), 30)}.")
    return template


def report_of(template: str, findings: Findings, fields: Sequence[Field]) -> str:
    texts = {folded(f.name): worded(findings[f.name], f) if f.name in findings else "(not answered)" for f in fields}
    units = {folded(field.name): field.unit for field in fields}

    def filled(place: re.Match[str]) -> str:
        text, unit = texts[folded(place[1])], units[folded(place[1])]
        has_its_unit = unit and re.match(rf"\s*{re.escape(unit)}(?!\w)", template[place.end() :])
        return text.removesuffix(f" {unit}") if has_its_unit else text

    return _PLACE.sub(filled, template)
