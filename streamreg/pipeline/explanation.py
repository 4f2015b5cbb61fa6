"""Each field's contribution to a prediction.

The fields are given to the model one by one, and each is credited with the change that it makes.
The mean over several orders estimates its Shapley value, and in every order the changes add up.
"""

import numpy as np

from streamreg.compiled import Floats, Ints
from streamreg.features.values import KIND, STRANGER, Values, field_code
from streamreg.learners.base import PREDICT
from streamreg.pipeline.engine import Engine
from streamreg.pipeline.samples import Samples

BASE = "(base)"  # what is predicted when no field is known
_MOST_PAIRS, _FIELDS_GIVEN = 8, 256  # of an order and its reverse; fewer where fields are many


def explain(engine: Engine, sample: Samples) -> dict[str, Floats]:
    """By field, the largest first, with a contribution for each target."""
    settings, head = engine.settings, sample.heads[0]
    cells = slice(head["first"], head["last"])
    codes, numbers = sample.values.codes[cells], sample.values.numbers[cells]
    present = set((codes & ~KIND).tolist())
    fields = [name for name in engine.vocabulary.fields if field_code(name) in present]
    names = list(dict.fromkeys([*fields, *filter(None, (settings.key, settings.time))]))
    place = {field_code(name): n for n, name in enumerate(names)}
    owners = np.array([place.get(code, -1) for code in (codes & ~KIND).tolist()], np.int64)

    def scores(turns: Ints) -> Floats:
        """Row r knows the fields whose turn is before r."""
        known = np.r_[turns, -1] < np.arange(len(names) + 1)[:, None]
        heads, (_, kept) = np.repeat(sample.heads[:1], len(known)), np.nonzero(known[:, owners])
        heads["last"] = np.cumsum(known[:, owners].sum(axis=1))
        heads["first"] = np.r_[0, heads["last"][:-1]]
        for role, name, absent in ("key", settings.key, STRANGER), ("time", settings.time, np.nan):
            if name:
                heads[role][~known[:, names.index(name)]] = absent
        values = Values(codes[kept], numbers[kept], sample.values.spellings)
        labels = np.zeros((len(heads), len(settings.target)))
        engine.run(rows := Samples.of(values, heads, PREDICT, labels, engine.learner.out_width))
        return engine.target.explained(engine.target.fields(engine.learner.split(rows.out)))

    random = np.random.RandomState(0)  # the same record gets the same answer
    pairs = int(np.clip(_FIELDS_GIVEN // max(len(names), 1), 1, _MOST_PAIRS))
    orders = [random.permutation(len(names)) for _ in range(pairs)]
    paths = [(turns, scores(turns)) for o in orders for turns in (o, len(names) - 1 - o)]
    changes = np.mean([np.diff(path, axis=0)[turns] for turns, path in paths], axis=0)
    ranked = np.argsort(-np.abs(changes).sum(axis=1), kind="stable")
    return {BASE: paths[0][1][0]} | {names[n]: changes[n] for n in ranked}
