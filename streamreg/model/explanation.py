"""Each field's contribution to a prediction.

The fields are given to the model one by one, and each is credited with the change that it makes.
The mean over several orders estimates its Shapley value, and in every order the changes add up.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from streamreg.compiled import Floats, Ints
from streamreg.features.block import KIND, STRANGER, Block, Cells, field_code
from streamreg.learners.base import PREDICT
from streamreg.model import span
from streamreg.model.samples import Samples

if TYPE_CHECKING:
    from streamreg.model.model import Model

BASE = "(base)"  # what is predicted when no field is known
_MOST_PAIRS, _FIELDS_GIVEN = 8, 256  # of an order and its reverse; fewer where fields are many


def explain(model: "Model", record: Block) -> dict[str, Any]:
    """By field, the largest first; and if there are several targets, by target before that."""
    settings, target, (_, codes, numbers) = model.settings, model.target, record.cells()
    present = set((codes & ~KIND).tolist())
    fields = [name for name in model.vocabulary.fields if field_code(name) in present]
    names = list(dict.fromkeys([*fields, *filter(None, (settings.key, settings.time))]))
    place = {field_code(name): n for n, name in enumerate(names)}
    owners = np.array([place.get(code, -1) for code in (codes & ~KIND).tolist()], np.int64)

    def scores(turns: Ints) -> Floats:
        """Row r knows the fields whose turn is before r."""
        known = np.r_[turns, -1] < np.arange(len(names) + 1)[:, None]
        copies, (rows, kept) = record[np.zeros(len(known), np.int64)], np.nonzero(known[:, owners])
        for role, name, absent in ("key", settings.key, STRANGER), ("time", settings.time, np.nan):
            if name:
                copies.heads[role][~known[:, names.index(name)]] = absent
        cells = Cells(rows, codes[kept], numbers[kept])
        block = Block.of_cells(copies.heads, copies.labels, cells, record.spellings)
        span.run(model, samples := Samples.of(block, PREDICT, model.learner.out_width))
        return target.explained(target.fields(model.learner.split(samples.out)))

    random = np.random.RandomState(0)  # the same record gets the same answer
    pairs = int(np.clip(_FIELDS_GIVEN // max(len(names), 1), 1, _MOST_PAIRS))
    orders = [random.permutation(len(names)) for _ in range(pairs)]
    paths = [(turns, scores(turns)) for o in orders for turns in (o, len(names) - 1 - o)]
    changes = np.mean([np.diff(path, axis=0)[turns] for turns, path in paths], axis=0)
    ranked = np.argsort(-np.abs(changes).sum(axis=1), kind="stable")
    found = {BASE: paths[0][1][0]} | {names[n]: changes[n] for n in ranked}
    by_target = {
        name: {field: float(change[k]) for field, change in found.items()}
        for k, name in enumerate(settings.target)
    }
    return by_target if settings.target[1:] else by_target[settings.target[0]]
