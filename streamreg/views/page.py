"""The page of the report and of the dashboard: which panels it has, and its HTML document.

The document holds everything, under a policy that lets it load nothing else.
"""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from importlib import resources

import msgspec
from plotly.offline import get_plotlyjs

from streamreg.pipeline.warnings import one_class
from streamreg.views.figures import (
    alerts,
    classes,
    decisions,
    fields,
    forecasts,
    ranking,
    samples,
    scores,
    tables,
    weights,
)
from streamreg.views.figures.shapes import shape
from streamreg.views.figures.style import PALETTE
from streamreg.views.figures.words import words
from streamreg.views.layout import ModelView, Page, RunView, Section, present, sentence
from streamreg.views.run import FittedModel, Run

MOST_RUNS = len(PALETTE)
_MOST_TARGETS = 4


def compose(
    runs: Sequence[Run], comparison: Sequence[Section] | None = None, best: Run | None = None
) -> Page:
    """Without a `comparison`, the runs are compared by their own summaries."""
    title = runs[0].name if len(runs) == 1 else f"{len(runs)} runs compared"
    if comparison is None:
        comparison, best = _comparison(runs)
    first = next((place for place, run in enumerate(runs) if run is best), 0)
    return Page(title, [*map(_run, runs)], _full(comparison) if runs[1:] else (), first)


def _run(run: Run) -> RunView:
    listed = [tables.worst_keys(run), tables.rejected(run), alerts.cleared(run)]
    lists = Section("", present(listed), size="wide")
    if not run.summaries:
        return RunView(run.name, "", run.notice or "Nothing has been reported.", (), _full([lists]))
    about = f"{'Deciding for' if run.decides else 'Predicting'} {', '.join(run.targets)}"
    if any(fitted.model and fitted.model.target.is_dated for fitted in run.models):
        about += ", in seconds from each record's time,"
    if run.summary["model"]:
        about += f" with the {run.summary['model']} model"
    if run.settings and run.settings.key:
        about += f", for each {run.settings.key}"
    if revision := run.summary.get("revision"):
        about += f" (revision {revision})"
    keeping_up = Section("", scores.throughput(run.throughput), size="low")
    alarm = Section("", present([alerts.still_open(run)]), size="wide")
    if not run.summary["learned"]:
        notice = run.notice or "No sample has been learned, so there are no scores to plot."
        return RunView(
            run.name, about, notice, tables.tiles(run), _full([alarm, keeping_up, lists])
        )
    if run.decides:
        shares = present(fields.importance(fitted) for fitted in run.models[:1] if fitted.weights)
        chosen = Section("", present(decisions.panels(run)))
        parts = _full([alarm, keeping_up, chosen, Section("", shares, size="wide"), lists])
        return RunView(run.name, about, run.notice, tables.tiles(run), parts)
    first, *others = run.targets[:_MOST_TARGETS]
    alone = scores.alone(run)
    panels = [scores.error(alone, first), samples.predictions(run)]
    panels += [scores.honesty(alone, first), samples.residual_histogram(run)]
    panels += [samples.residual_scatter(run)]
    panels += [plot(alone, target) for target in others for plot in (scores.error, scores.honesty)]
    shown = present(panels)
    confused = Section("", present([classes.confusions(run), classes.mistakes(run)]), size="wide")
    leads = Section("", forecasts.by_lead(run) if "forecasts" in run.summary else [], size="third")
    sections = [
        alarm,
        keeping_up,
        leads,
        Section("", shown[:2]),
        Section("", shown[2:], size="third"),
    ]
    ranked = Section("", present([ranking.curve(alone), ranking.thresholds(run)]))
    sections += [ranked, confused, lists]
    models = [_model(run, fitted) for fitted in run.models]
    notice = run.notice or sentence(one_class(run.summary))
    return RunView(run.name, about, notice, tables.tiles(run), _full(sections), run.keys, models)


def _model(run: Run, fitted: FittedModel) -> ModelView:
    if not fitted.weights:
        hint = [tables.nearest_key(fitted.nearest)] if fitted.nearest else []
        note = f"No such model has been published: {fitted.key}"
        return ModelView(fitted.key, [Section("", hint, note)])
    if run.settings and run.settings.horizon:
        panels = present([forecasts.fan(run, fitted), fields.importance(fitted)])
        return ModelView(fitted.key, _full([Section("", panels, size="wide")]))
    own = samples.predictions(run, fitted.key) if fitted.key else None
    shared, whole = fitted.shared_features(), shape(run, fitted)
    sections = [
        Section("", present([own]), size="wide"),
        Section("", present([fields.importance(fitted), whole, words(run, fitted)]), size="wide"),
        *([] if whole else [fields.curves(run, fitted)]),
    ]
    if weights.say_something(latest := fitted.weights[-1]):
        sections += weights.over_time(
            [weights.only(each, shared, False) for each in fitted.weights]
        )
        sections.append(Section("", weights.tables(latest, shared), size="wide"))
    return ModelView(fitted.key, _full(sections))


def _comparison(runs: Sequence[Run]) -> tuple[list[Section], Run | None]:
    """Only runs with the same target and the same kind of score share a plot. Also the best."""
    alike = defaultdict(list)
    for run, colour in zip(runs, PALETTE, strict=False):
        if run.is_scored:
            for target in run.targets[:_MOST_TARGETS]:
                alike[target, run.loss].append((run, colour))
    sections = [Section("", present([tables.unranked(runs)]), size="wide")]
    best = None
    for (target, _), group in alike.items():
        ranked = tables.ranked([run for run, _ in group], target)
        table, best = tables.comparison(ranked, target), best or ranked[0]
        plots = present(
            [scores.error(group, target), scores.honesty(group, target), ranking.curve(group)]
        )
        sections += [Section("", [table], size="wide"), Section("", plots)]
    return sections, best


def _full(sections: Iterable[Section]) -> list[Section]:
    return [section for section in sections if section.panels]


def document(page: Page | None) -> bytes:
    """Without a `page`, the document keeps asking its own server for one."""
    scripts = _asset("page.js"), get_plotlyjs()  # so that the text need not wait for Plotly
    policy = [
        "default-src 'none'",
        f"script-src {' '.join(map(_digest, scripts))}",
        "style-src 'unsafe-inline'",  # Plotly styles its elements directly
        "img-src data:",
        "base-uri 'none'",
        "form-action 'none'",
        *([] if page else ["connect-src 'self'"]),
    ]
    return (
        _asset("page.html")
        .format(
            policy="; ".join(policy),
            style=_asset("page.css"),
            # With no "<" in it, no text can end the element that holds it.
            data=msgspec.json.encode(page).decode().replace("<", "\\u003c"),
            scripts="".join(f"<script>{script}</script>" for script in scripts),
        )
        .encode()
    )


def _asset(name: str) -> str:
    return (resources.files("streamreg.views") / "assets" / name).read_text(encoding="utf-8")


def _digest(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
