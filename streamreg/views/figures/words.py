"""The words that move a model most, found by asking it about each common word alone."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from streamreg.errors import InputError
from streamreg.views.layout import Panel, Table, TableColumn
from streamreg.views.run import FittedModel, Run

_ASKED, _SHOWN, _CLASSES = 1000, 8, 100


def words(run: Run, fitted: FittedModel) -> Panel | None:
    by_word = dict(_answers(run, fitted))
    if len(by_word) < 2:
        return None
    outputs, names = list(next(iter(by_word.values()))), list(by_word)
    table = np.array([[answer.get(name, 0) for name in outputs] for answer in by_word.values()])
    gains = table - np.median(table, axis=0)
    if not run.has_classes:
        outputs, gains = ["Higher", "Lower"], np.c_[gains, -gains]
    # A word is listed only where it does most, or the few strongest would fill every row.
    listed = defaultdict(list)
    for row in np.argsort(-gains.max(axis=1)).tolist():
        if gains[row].max() > 0:
            listed[outputs[gains[row].argmax()]].append(names[row])
    rows = [[name, ", ".join(listed[name][:_SHOWN])] for name in outputs if name in listed]
    columns = [TableColumn("Class" if run.has_classes else "Prediction"), TableColumn("Words")]
    note = f"Of {len(names):,} common words, each given to the model alone. The strongest first."
    return Panel("Words that matter", note, table=Table(columns, rows[:_CLASSES])) if rows else None


def _answers(run: Run, fitted: FittedModel) -> Iterator[tuple[str, Mapping[str, float]]]:
    if not (model := fitted.model) or not run.reported.examples:
        return
    settings, common = model.settings, run.reported.words.most_common(_ASKED)
    record: dict[str, Any] = {settings.key: fitted.key} if settings.key else {}
    if settings.time:
        record[settings.time] = (run.reported.examples[-1].record or {}).get(settings.time)
    has_several = len({field for (field, _), _ in common}) > 1
    for (field, word), _ in common:
        with suppress(InputError):  # anyone may write to a status topic
            answer = model.predict(record | {field: f"{word} {word}"})  # one word is a category
            value = next(answer[n] for n in ("probabilities", "probability", "mean") if n in answer)
            if not model.target.has_classes:
                value = {"": value[run.targets[0]] if isinstance(value, dict) else value}
            yield f"{word} ({field})" if has_several else word, value
