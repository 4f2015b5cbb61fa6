"""Both pages in a real browser."""

from streamreg.views.dashboard import dashboard
from tests.support.pages import (
    MARKUP,
    answer_records,
    line_records,
    marked_up_records,
    replayed,
    reported,
)
from tests.support.workers import bayes, embedded_only, put, work

SLOPE = "#model tr:has(td:text-is('x')) td:nth-child(2)"


def test_the_report_draws_each_run_and_key_and_loads_nothing(visit, tmp_path):
    keyed = replayed(tmp_path / "keyed", line_records(200, {"up": 2.5, "down": -2.5}), key="k")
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
