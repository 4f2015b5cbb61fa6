"""`auto` as a learner: its arrays, and the loop that takes events through its layers."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

import numpy as np

from streamreg.compiled import Floats, Record, direct, kernel
from streamreg.compiled.records import blank_records, records
from streamreg.errors import SettingsError
from streamreg.learners.auto import layout as at
from streamreg.learners.auto import reading, refit, summaries
from streamreg.learners.auto.base_pass import run_base
from streamreg.learners.auto.blend import blank_mix
from streamreg.learners.auto.layout import Layout
from streamreg.learners.auto.likelihood import GAUSSIAN, LOGISTIC, SOFTMAX
from streamreg.learners.auto.linear import RATES, blank_filters, open_filters
from streamreg.learners.auto.screen import Screen
from streamreg.learners.auto.state import (
    BLOCK,
    RANGE,
    STREAM,
    Base,
    Block,
    Forests,
    Keys,
    Top,
    Work,
)
from streamreg.learners.auto.summaries import KEY, Tokens
from streamreg.learners.auto.top_pass import TIERS, find_leaves, run_top
from streamreg.learners.base import (
    LEARN,
    Arrays,
    Events,
    Feature,
    Learner,
    Outputs,
    Shared,
    Weights,
    overlay,
)
from streamreg.learners.common.calibration import LABELS, blank_calibration, open_calibration
from streamreg.learners.common.noise import NOISE, TAIL
from streamreg.learners.common.quarantine import QUARANTINE
from streamreg.learners.common.scaler import COLUMN
from streamreg.learners.common.table import Table, is_tight
from streamreg.settings import Settings

_SCREEN = {"start": COLUMN, "noise": NOISE, "tail": TAIL, "quarantine": QUARANTINE}
_TABLES, _WINDOW = ("values", "seasons"), ("inputs", "outcomes")
_LASTING = "seen", "screen.quarantine"  # what a new world keeps


class Auto(Learner):
    """Beside arrays, `shared` holds the tables, the forests, and any fit that is under way.

    Its "arrays" is a new object whenever one of those has been replaced.
    """

    options = ("level",)
    takes_missing = hashed = summarises = True
    outputs: ClassVar[tuple[str, ...]] = ("mean", "std", "lower", "upper")
    likelihood: ClassVar[int] = GAUSSIAN

    def __init__(self, settings: Settings, features: Sequence[Feature], classes: int = 0) -> None:
        super().__init__(settings, features, classes)
        if not settings.intercept:
            raise SettingsError(
                "auto needs an intercept: drop --no-intercept, or choose --model bayes"
            )
        self.layout, self.rates = Layout.of(settings, features), RATES[self.likelihood]
        self.scores = max(classes, 1)
        self._window = refit.window_rows(self.layout.tree_columns[-1])

    @property
    def out_width(self) -> int:
        return at.NOTED_EXPERTS + (self.scores if self.likelihood == SOFTMAX else at.EXPERTS)

    def blank(self, slots: int) -> Arrays:
        slopes = self.layout.plain_width * (self.layout.keyed and self.likelihood != SOFTMAX)
        keys = blank_records(KEY, slots)
        records(keys, KEY)["held"] = np.nan
        return {
            "records": keys,
            "previous": np.full((slots, at.CHANGING), np.nan),
            "slopes": np.zeros((slots, slopes, 2)),
        }

    def blank_shared(self) -> Shared:
        layout, scores = self.layout, self.scores
        wide = self.width * (self.width > at.MOST_LINEAR + 1)
        shared = {
            "stream": blank_records(STREAM, 1),
            "schedule": blank_records(refit.SCHEDULE, 1),
            "values": Table.blank(summaries.WEIGHTS + 4 * scores),
            "seasons": Table.blank(summaries.SEASON_WIDTH),
            **blank_filters("plain", self.rates, scores, layout.plain_width),
            **blank_filters("recalling", self.rates[:2], 1, layout.recalling_width),
            "moments": np.zeros((wide, 3)),
            "wide": np.zeros((wide, 2 * scores)),
            "linear_mix": blank_mix(at.LINEAR),
            "base_mix": blank_mix(at.BASE - at.LINEAR),
            "mix": blank_mix(at.EXPERTS - at.BASE),
            **{f"screen.{name}": blank_records(kind, 1) for name, kind in _SCREEN.items()},
            "noise": blank_records(NOISE, 1),
            "spread": np.zeros(layout.plain_width),
            "effects": np.zeros(self.width),
            **blank_calibration(self.settings.value("level"), TIERS),
            "seen": blank_records(LABELS, 1),
            "forests": refit.no_forests(scores),
            "inputs": np.zeros((0, layout.tree_columns[-1])),
            "outcomes": np.zeros((0, 2 + scores)),
        }
        stream, schedule = _stream(shared), _schedule(shared)
        stream["active"], stream["mean"] = (
            self.likelihood != SOFTMAX,
            0.5 * (self.likelihood == LOGISTIC),
        )
        schedule["start"] = refit.FIRST_FIT
        self._plan(shared)
        return shared

    def widen_shared(self, shared: Shared, narrow: Learner) -> Shared:
        wide = self.blank_shared()
        arrays = {n: a for n, a in shared.items() if isinstance(a, np.ndarray) and n not in _WINDOW}
        wide = shared | overlay({name: wide[name] for name in arrays}, arrays)
        wide["inputs"] = _widened(shared["inputs"], self.layout.tree_columns[-1], np.nan)
        if self.scores > shared["outcomes"].shape[1] - 2:
            wide["outcomes"] = _widened(shared["outcomes"], 2 + self.scores)
            wide["values"] = Table.of(
                _widened(shared["values"].saved(), summaries.WEIGHTS + 4 * self.scores)
            )
            wide["forests"] = self._for_all_classes(shared["forests"])
        return wide

    def saved_shared(self, shared: Shared, to_learn: bool) -> Arrays:
        arrays = {name: array for name, array in shared.items() if isinstance(array, np.ndarray)}
        rows = int(_stream(shared)["window_rows"]) * to_learn
        arrays |= {name: shared[name][:rows] for name in _WINDOW}
        arrays |= {name: shared[name].saved() for name in _TABLES}
        return arrays | {f"forests.{n}": array for n, array in shared["forests"]._asdict().items()}

    def restored_shared(self, arrays: Arrays) -> Shared:
        shared: Shared = dict(arrays)
        shared["forests"] = Forests(*(shared.pop(f"forests.{name}") for name in Forests._fields))
        shared |= {name: Table.of(arrays[name]) for name in _TABLES}
        return shared | {"is_ready": False, "arrays": object()}

    def step(self, models: Arrays, shared: Shared, events: Events) -> None:
        done, learns = 0, events.flags.max(initial=0) >= LEARN
        while done < len(events.flags):
            if learns:
                self._make_ready(shared)
            done, stopped = _walk(self.work(models, shared, len(events.flags)), events, done)
            if stopped:
                self._attend(models, shared)

    def prepare(self, models: Arrays, shared: Shared, events: Events) -> partial[None]:
        flags, walk, bound_to = events.flags.data, lambda: (0, False), None

        def step() -> None:
            nonlocal walk, bound_to
            if flags[0] >= LEARN:
                self._make_ready(shared)
            if bound_to is not shared["arrays"]:
                work, bound_to = self.work(models, shared, 1), shared["arrays"]
                walk = direct(partial(_walk, work, events, 0))
            if walk()[1]:
                self._attend(models, shared)

        return partial(step)

    def weights(self, models: Arrays, shared: Shared, slot: int) -> Weights:
        """Keys differ only in the intercept, so the rest is kept until the model changes."""
        moment = self, shared["arrays"], (stream := _stream(shared))["clock"]
        if shared.get("line", [None])[0] != moment:
            shared["line"] = moment, reading.line(self.work(models, shared, 1))
        line, key = shared["line"][1], records(models["records"], KEY)[slot]
        if self.layout.keyed and self.likelihood != SOFTMAX and key["world"] == stream["world"]:
            return line.at(summaries.key_input(self.likelihood, stream, key))
        return line.weights

    def draw(
        self, models: Arrays, shared: Shared, events: Events, random: np.random.Generator
    ) -> Floats:
        work = self.work(models, shared, 1)

        def predict(i: int) -> None:
            _walk(work, events._replace(flags=events.flags[: i + 1]), i)

        return reading.draw(work, events, predict, random)

    def work(self, models: Arrays, shared: Shared, rows: int) -> Work:
        rows, forests = min(rows, BLOCK), shared["forests"]
        columns, trees, shape = (
            self.layout.tree_columns[-1],
            len(forests.columns),
            (at.EXPERTS, self.scores),
        )
        base = Base(
            shared["values"],
            shared["seasons"],
            open_filters("plain", self.rates, shared),
            open_filters("recalling", self.rates, shared),
            screen=Screen(*(records(shared[f"screen.{n}"], kind) for n, kind in _SCREEN.items())),
            noise=records(shared["noise"], NOISE),
            **{
                n: shared[n]
                for n in ("moments", "wide", "linear_mix", "base_mix", "spread", "effects")
            },
        )
        answering = (
            open_calibration(shared),
            records(shared["seen"], LABELS),
            self.settings.value("level"),
        )
        block = Block(
            said=np.zeros((rows, *shape)),
            inputs=np.zeros((rows, columns)),
            notes=np.zeros(rows, np.int64),
            fresh=np.zeros(rows, bool),
            active=np.zeros(rows, np.int64),
            ranges=np.zeros(rows, RANGE),
            beliefs=np.zeros(rows),
            labels=np.zeros(rows),
            counts=np.zeros(rows),
            delays=np.zeros(rows),
            by_column=np.zeros((columns, rows)),
            leaves=np.zeros((trees, rows), np.uint8),
            tokens=Tokens.room(),
            now=np.zeros(shape),
            doubts=np.zeros(shape),
            z=np.zeros(self.width + self.layout.plain_width),
            in_order=np.arange(self.width + self.layout.plain_width),
            ones=np.ones(trees),
            rows=np.zeros(trees, np.int64),
        )
        keys = Keys(records(models["records"], KEY), models["previous"], models["slopes"])
        top = Top(forests, shared["mix"], *answering, shared["inputs"], shared["outcomes"])
        return Work(
            self.likelihood, self.layout, records(shared["stream"], STREAM), keys, base, top, block
        )

    def _make_ready(self, shared: Shared) -> None:
        """Before learning: room in the window up to the next fit, and any fit that is due."""
        if shared["is_ready"]:
            return
        stream, schedule = _stream(shared), _schedule(shared)
        recorded = max(schedule["start"] - max(stream["count"], stream["recording_from"]), 0)
        if (rows := int(stream["window_rows"] + recorded)) > len(shared["inputs"]):
            for name in _WINDOW:
                roomy = np.zeros((rows, shared[name].shape[1]))
                roomy[: len(shared[name])], shared[name] = shared[name], roomy
        if schedule["adoption"] and "fit" not in shared:
            shared["fit"] = self._start_fit(shared)
        shared["is_ready"], shared["arrays"] = True, object()

    def _attend(self, models: Arrays, shared: Shared) -> None:
        """Do what the kernel stopped for."""
        if _stream(shared)["has_ended"]:
            self._begin_new_world(shared)
        stream, schedule = _stream(shared), _schedule(shared)
        for name in _TABLES:
            if (table := shared[name].with_room()) is not shared[name]:
                shared[name], shared["arrays"] = table, object()
        if (count := stream["count"]) < stream["due"]:
            return
        if count == schedule["adoption"]:
            shared["forests"] = self._for_all_classes(shared.pop("fit").result())
            schedule["adoption"], schedule["adopted"] = 0, count
        elif count % refit.REVIEW == 0 and not schedule["adoption"]:
            self._review(shared, reading.tree_share(self.work(models, shared, 1)))
        if count == schedule["start"]:
            rows = int(stream["window_rows"])
            kept = slice(max(rows - self._window, 0), rows)
            shared |= {name: shared[name][kept].copy() for name in _WINDOW}
            stream["window_rows"] = schedule["rows"] = len(shared["inputs"])
            schedule["columns"], schedule["scores"] = shared["inputs"].shape[1], stream["active"]
            schedule["adoption"] = count + refit.lag_at(count, self._window)
            schedule["start"] = count + refit.wait_after(count, self._window, is_idle=False)
            shared["fit"] = self._start_fit(shared)
        self._plan(shared)

    def _review(self, shared: Shared, share: float) -> None:
        """Drop trees that earn no share and put off their refit; bring it forward after drift."""
        stream, schedule = _stream(shared), _schedule(shared)
        count = stream["count"]
        if refit.has_drifted(stream):
            schedule["start"] = min(schedule["start"], count + self._window // 4)
        elif count >= schedule["adopted"] + refit.REVIEW // 2 and share < refit.LEAST_SHARE:
            shared["forests"] = refit.no_forests(self.scores)
            schedule["start"] = schedule["adopted"] + refit.wait_after(
                schedule["adopted"], self._window, is_idle=True
            )
            schedule["start"] = max(schedule["start"], count + refit.FIRST_FIT)

    def _plan(self, shared: Shared) -> None:
        stream, schedule = _stream(shared), _schedule(shared)
        review = (stream["count"] // refit.REVIEW + 1) * refit.REVIEW
        stream["due"] = min(schedule["start"], schedule["adoption"] or np.inf, review)
        stream["recording_from"] = schedule["start"] - self._window
        if stream["recording_from"] > stream["count"] and not schedule["adoption"]:
            # The next fit will use none of these rows, and they are most of the state.
            shared |= {name: shared[name][:0].copy() for name in _WINDOW}
            stream["window_rows"] = 0
        shared["is_ready"], shared["arrays"] = False, object()

    def _start_fit(self, shared: Shared) -> refit.Fit:
        """From rows that nothing writes to: the window only grows until the next fit."""
        rows, columns, scores = (int(_schedule(shared)[n]) for n in ("rows", "columns", "scores"))
        window = shared["inputs"][:rows, :columns], shared["outcomes"][:rows, : 2 + scores]
        return refit.Fit(self.likelihood, *window)

    def _begin_new_world(self, shared: Shared) -> None:
        before, fresh = _stream(shared), self.blank_shared()
        stream = _stream(fresh)
        stream["clock"] = stream["born"] = before["clock"]
        stream["world"] = before["world"] + 1
        last = records(shared["screen.quarantine"], QUARANTINE)[0]["last"]
        stream["mean"] = stream["low"] = stream["high"] = last
        shared.pop("fit", None)
        shared |= fresh | {name: shared[name] for name in _LASTING}

    def _for_all_classes(self, forests: Forests) -> Forests:
        return forests._replace(leaves=_widened(forests.leaves, 2 * self.scores))


class AutoYesNo(Auto):
    family = "yes-no"
    outputs = ("probability",)
    likelihood = LOGISTIC


class AutoClasses(Auto):
    family = "classes"
    outputs = ("class",)
    likelihood = SOFTMAX

    def split(self, out: Floats) -> Outputs:
        return {"class": out[:, :1], "probabilities": out[:, at.NOTED_EXPERTS :]}


def _stream(shared: Shared) -> Record:
    return records(shared["stream"], STREAM)[0]


def _schedule(shared: Shared) -> Record:
    return records(shared["schedule"], refit.SCHEDULE)[0]


def _widened(rows: Floats, width: int, blank: float = 0.0) -> Floats:
    return np.pad(rows, ((0, 0), (0, width - rows.shape[1])), constant_values=blank)


@kernel
def _walk(work: Work, events: Events, start: int) -> tuple[int, bool]:
    """From `start` to the end, or until a label leaves something to attend to: where, and which.

    Each layer gets only its own arrays: numba passes every field of a tuple as an argument.
    """
    family, layout, streams, keys, base, top, block = work
    stream, stops = streams[0], False
    while start < len(events.flags) and not stops:
        end = min(start + len(block.notes), len(events.flags))
        for i in range(start, end):
            run_base(family, layout, stream, keys, base, block, events, i, i - start)
            stops = stream.count >= stream.due or stream.has_ended > 0
            stops = stops or is_tight(base.values) or is_tight(base.seasons)
            if stops:
                end = i + 1
                break
        find_leaves(top.forests, block.inputs[: end - start], block.by_column, block.leaves)
        for i in range(start, end):
            key = keys.records[events.slots[i]]
            run_top(family, layout.keyed, stream, key, top, block, events, i, i - start)
        start = end
    return start, stops
