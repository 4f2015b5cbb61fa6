"""Both pages in a real browser."""

import random

import pytest

from streamreg.errors import InputError
from streamreg.offline.fit import fit
from streamreg.views.dashboard import dashboard
from tests.support.pages import (
    MARKUP,
    answer_records,
    line_records,
    marked_up_records,
    replayed,
    reported,
)
from tests.support.workers import bayes, embedded_only, published, put, work

SLOPE = "#model tr:has(td:text-is('x')) td:nth-child(2)"


def test_the_report_draws_each_run_and_key_and_loads_nothing(visit, tmp_path):
    records = line_records(200, {"up": 2.5, "down": -2.5})
    keyed = replayed(tmp_path / "keyed", records, key="k", model="adaptive")
    reported(keyed, replayed(tmp_path / "answers", answer_records(200), model="bpm"))
    opened = visit(url := (tmp_path / "report.html").as_uri())
    page = opened.drawn()
    assert page.locator(".plot .scatterlayer path.js-line").count() > 20
    assert page.locator(SLOPE).text_content().startswith("2.")
    page.get_by_role("button", name="down").click()
    assert opened.drawn().locator(SLOPE).text_content().startswith("-2.")
    assert page.locator("#key").input_value() == "down"
    page.select_option("#run", "answers")
    assert opened.drawn().locator(".contourlayer path").count() > 5
    assert page.locator("#key").is_hidden()
    opened.assert_fits(360)
    assert opened.requests == [url] and not opened.complaints


def test_the_report_shows_markup_as_text_and_its_policy_allows_nothing_else(visit, tmp_path):
    options = {"target": MARKUP["target"], "key": "k", "model": "bayes"}
    folders = [
        replayed(tmp_path / n, marked_up_records(), **options) for n in (MARKUP["folder"], "b")
    ]
    reported(*folders)
    (tmp_path / "other.js").write_text("window.ran = true")
    opened = visit((tmp_path / "report.html").as_uri())
    opened.assert_markup_stayed_text()
    assert MARKUP["folder"] in opened.page.locator(".legendtext").all_text_contents()
    refused = opened.page.evaluate("""() => new Promise((done) => {
        const refused = [];
        addEventListener("securitypolicyviolation", (event) => {
            if (refused.push(event.effectiveDirective) === 4) done(refused.sort());
        });
        setTimeout(() => done(refused), 20000);
        const add = (tag, fields) => document.body.append(
            Object.assign(document.createElement(tag), fields));
        add("script", {src: "other.js"});
        add("script", {textContent: "window.ran = true"});
        add("img", {src: "other.png"});
        fetch("other.js").catch(() => {});
    })""")
    assert refused == ["connect-src", "img-src", "script-src-elem", "script-src-elem"]
    assert opened.page.evaluate("() => window.ran") is None


@embedded_only
def test_the_dashboard_follows_the_worker_a_chosen_key_and_its_own_restart(visit, broker):
    slopes = {"up": 2.5, "down": -2.5}
    put(broker, "in", line_records(101, slopes))
    work(broker, "in", bayes(key="k"), "w")
    with dashboard(broker, "w", "0") as url:
        opened = visit(url)
        opened.shows(SLOPE, "2.")
        assert opened.drawn().locator("h4", has_text="Throughput").is_visible()
        opened.page.select_option("#key", "down")
        opened.shows(SLOPE, "-2.")
        opened.page.fill("#any-key", "sideways")
        opened.page.press("#any-key", "Enter")
        opened.shows("#model", "No such model")
        opened.assert_fits(360)
        assert not opened.complaints
    opened.shows("#notice", "does not answer")
    put(broker, "in", line_records(50, slopes))
    work(broker, "in", None, "w")
    with dashboard(broker, "w", url.removeprefix("http://").rstrip("/")):
        opened.shows(".tile b", "151")
    assert all(request.startswith(url) for request in opened.requests)


@embedded_only
def test_the_dashboard_shows_markup_as_text(visit, broker):
    put(broker, "in", marked_up_records())
    work(broker, "in", bayes(target=MARKUP["target"], key="k"), "w")
    with dashboard(broker, "w", "0") as url:
        opened = visit(url)
        opened.shows("td.code", "img")
        opened.assert_markup_stayed_text()


def ranges(plot):
    return plot.evaluate("(plot) => [plot.layout.xaxis.range, plot.layout.yaxis.range]")


@embedded_only
def test_a_zoom_holds_through_updates_until_it_is_reset(visit, broker):
    put(broker, "in", line_records(100))
    work(broker, "in", bayes(), "w")
    with dashboard(broker, "w", "0") as url:
        page = (opened := visit(url)).drawn()
        panel = page.locator(".panel", has_text="Latest predictions")
        plot, reset = panel.locator(".plot"), panel.locator(".reset")

        def drag():
            plot.scroll_into_view_if_needed()
            box = plot.locator(".nsewdrag").bounding_box()
            page.mouse.move(box["x"] + 60, box["y"] + 40)
            page.mouse.down()
            page.mouse.move(box["x"] + 200, box["y"] + 120, steps=5)
            page.mouse.up()
            reset.wait_for()

        def until(condition):
            page.wait_for_function(f"(plot) => {condition}", arg=plot.element_handle())

        whole = ranges(plot)
        assert reset.is_hidden()
        drag()
        zoomed = ranges(plot)
        assert whole[1][0] < zoomed[1][0] < zoomed[1][1] < whole[1][1]
        put(broker, "in", [record | {"y": 50 * record["y"]} for record in line_records(50)])
        work(broker, "in", None, "w")
        until("plot.data.at(-1).x.at(-1) === 150")
        assert ranges(plot) == zoomed and "double-click" in reset.text_content()
        reset.click()
        until("plot.layout.yaxis.range[1] > 100 && plot.layout.xaxis.range[1] >= 150")
        drag()
        # Plotly would count the drag as a first click, and forgets a click when it redraws.
        page.wait_for_timeout(400)
        page.wait_for_function(
            "() => ![...undrawn].some(inSight) && document.body.ariaBusy === 'false'"
        )
        plot.locator(".nsewdrag").dblclick(force=True, delay=30)
        reset.wait_for(state="hidden")
        until("plot.layout.yaxis.range[1] > 100 && plot.layout.xaxis.range[1] >= 150")
        assert not opened.complaints


@embedded_only
def test_a_stopped_worker_is_seen_from_anywhere_and_has_no_throughput(visit, broker, monkeypatch):
    put(broker, "in", line_records(100))
    work(broker, "in", bayes(), "w")
    last = published(broker, "w.status")[-1]
    put(broker, "w.status", [last | {"rows_per_second": 777.0, "time": last["time"] + 0.001}])
    monkeypatch.setattr("streamreg.views.dashboard.QUIET_SECONDS", 1e9)
    with dashboard(broker, "w", "0") as url:
        (opened := visit(url)).shows(".tile", "777")
        opened.shows("#model", "Latest weights")
        opened.drawn().evaluate("() => scrollTo(0, document.body.scrollHeight)")
        monkeypatch.setattr("streamreg.views.dashboard.QUIET_SECONDS", 0.01)
        opened.shows("#notice", "has stopped")
        assert opened.page.evaluate("() => scrollY") > 300
        assert 0 <= opened.page.locator("#notice").bounding_box()["y"] < 50
        assert opened.page.locator(".tile:has-text('Throughput') b").text_content() == "0"


@embedded_only
def test_enter_opens_the_typed_key_and_a_wrong_one_leads_to_the_nearest(visit, broker):
    put(broker, "in", line_records(150, {"MSY": 2.5, "JFK": -2.5, "MSP": 7.5}))
    work(broker, "in", bayes(key="k"), "w")
    with dashboard(broker, "w", "0") as url:
        page = (opened := visit(url)).page
        opened.shows("#key", "JFK")
        opened.shows("#key", "MSP")
        page.fill("#any-key", "MSP")
        for _ in range(2):
            page.press("#any-key", "Enter")
            opened.shows(SLOPE, "7.")
            page.select_option("#key", "JFK")
            opened.shows(SLOPE, "-2.")
        page.fill("#any-key", "msy")
        page.press("#any-key", "Enter")
        opened.shows("#model", "The nearest key")
        assert "msy" not in page.locator("#key option").all_text_contents()
        page.locator("#model").get_by_role("button", name="MSY").click()
        opened.shows(SLOPE, "2.")
        assert page.locator("#key").input_value() == "MSY"


@pytest.mark.parametrize("model", ["adaptive", "adaptive-bpm"])
def test_weights_that_a_key_has_from_other_keys_are_set_apart(visit, tmp_path, model):
    records, noise = line_records(900, {"one": 2, "many": 2}), random.Random(1)
    for record in records:
        record["carrier"] = "AA" if record["k"] == "one" else noise.choice(["AA", "UA", "DL"])
        y = record["y"] + {"AA": 0, "UA": 2, "DL": -2}[record["carrier"]]
        record["y"] = y if model == "adaptive" else y > 1
    reported(replayed(tmp_path / "run", records, key="k", model=model), keys=["one", "many"])
    page = (opened := visit((tmp_path / "report.html").as_uri())).drawn()

    def listed(title):
        cells = page.locator(f".panel:has(h4:text-is('{title}')) td:first-child")
        return {name for name in cells.all_text_contents() if "carrier" in name}

    assert listed("Latest weights") == {"carrier=AA"}
    assert listed("Shared weights") == {"carrier=UA", "carrier=DL"}
    assert page.locator("h4", has_text="carrier=").all_text_contents() == ["carrier=AA"]
    page.select_option("#key", "many")
    opened.drawn()
    assert len(listed("Latest weights")) == 3 and not listed("Shared weights")


def test_a_comparison_lists_failed_runs_and_its_tables_fit_a_phone(visit, tmp_path):
    records = line_records(29_989) + [{"x": 1, "y": "n/a " * 30}] * 11
    good = replayed(tmp_path / "good", records, model="bayes")
    failures = {"misspelt": {"target": "yy"}, "partly": {"features": "x,z"}}
    for name, options in failures.items():
        with pytest.raises(InputError):
            replayed(tmp_path / name, line_records(50), model="bayes", **options)
    with pytest.raises(InputError):
        replayed(tmp_path / "rejected", [[]] * 5)
    reported(good, *(tmp_path / name for name in (*failures, "rejected")))
    page = (opened := visit((tmp_path / "report.html").as_uri())).drawn()
    rows = page.locator(".panel:has-text('Runs that failed') tbody tr").all_text_contents()
    assert [row.partition("This run failed")[0] for row in rows] == [*failures, "rejected"]
    assert "'z'" in rows[1] and "every record was rejected" in rows[2]
    assert "0.037% of records" in page.locator(".tile", has_text="Rejected").text_content()
    for width in 400, 700, 1000:
        opened.assert_fits(width)
        hidden = "(tables) => tables.filter((t) => t.scrollWidth > t.clientWidth).length"
        assert page.locator(".table").evaluate_all(hidden) == 0
    assert page.locator(".table").count() == 4


def test_the_report_of_a_fit_has_no_plot_of_one_point(visit, tmp_path):
    replayed(tmp_path / "run", line_records(100), model="bayes")
    fit(tmp_path / "run.jsonl", tmp_path / "fit", target="y", model="bayes")
    reported(tmp_path / "fit")
    page = visit((tmp_path / "report.html").as_uri()).drawn()
    assert page.locator(".plot").count() == 0 and page.locator(SLOPE).is_visible()
