"""The report and the dashboard, as data and in a browser."""

import http.client
import json
import math
import random
import re
from contextlib import closing
from urllib.parse import urlsplit

from streamreg.offline.replay import replay
from streamreg.views.report import report

# Each would change the page if it were taken for markup, by the browser or by Plotly.
MARKUP = {
    "field": '<a href="#f">x</a>&amp;',
    "target": "<b>y</b><br>%{x}",
    "key": "</script><i>k</i>",
    "record": "<img src=x><!--<script>",
    "folder": "<sup>run&lt;",
}


def line_records(count, slopes=None, seed=0):
    """y = slope · x + 1, with noise of 0.1. With `slopes`, each key `k` has its own."""
    noise, records = random.Random(seed), []
    for row in range(count):
        key, slope = list(slopes.items())[row % len(slopes)] if slopes else (None, 2)
        x = noise.uniform(-1, 1)
        records.append({"x": x, "y": slope * x + 1 + noise.gauss(0, 0.1)})
        records[-1] |= {"k": key} if slopes else {}
    return records


def answer_records(count, seed=0):
    """Yes where a > b, but for some noise."""
    noise = random.Random(seed)
    pairs = [(noise.uniform(-1, 1), noise.uniform(-3, 3)) for _ in range(count)]
    return [{"a": a, "b": b, "y": a - b + noise.gauss(0, 0.3) > 0} for a, b in pairs]


def marked_up_records():
    renamed = {"x": MARKUP["field"], "y": MARKUP["target"], "k": "k"}
    records = line_records(100, {MARKUP["key"]: 2, "__proto__": -2})
    records = [{renamed[name]: value for name, value in one.items()} for one in records]
    return [*records, records[0] | {MARKUP["target"]: MARKUP["record"]}]


def replayed(folder, records, **options):
    source = folder.with_name(folder.name + ".jsonl")
    source.parent.mkdir(exist_ok=True)
    source.write_text("".join(json.dumps(record) + "\n" for record in records))
    replay(source, folder, **{"target": "y", **options})
    return folder


def reported(*folders, **options):
    """The data of the folders' report, which is written beside the first."""
    report(folders, out := folders[0].with_name("report.html"), overwrite=True, **options)
    return json.loads(re.search(r'type="application/json">(.*?)</script>', out.read_text())[1])


def panels(view):
    """By title, of a run or of one of its models."""
    return {panel["title"]: panel for section in view["sections"] for panel in section["panels"]}


def traces(panel):
    """By name. Of a band's two traces, the upper."""
    return {trace.get("name"): trace for trace in panel["figure"]["data"]}


def tiles(run):
    return {tile["label"]: tile["value"] for tile in run["tiles"]}


def latest_weights(model):
    rows = panels(model)["Latest weights"]["table"]["rows"]
    return {name: math.nan if mean == "–" else float(mean) for name, mean, *_ in rows}


def fetch(url, path="", method="GET", **headers):
    """The status and the body."""
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        connection.request(method, "/" + path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


class Visit:
    """A page in the browser, with what it asked for and what it complained of."""

    def __init__(self, page, url):
        self.page, self.requests, self.complaints = page, [], []
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: self.complaints.append(str(error)))
        page.on("console", lambda message: self.complaints.append(message.text))
        page.goto(url)

    def drawn(self):
        self.page.wait_for_selector(
            "body[aria-busy=false]:has(.tile):not(:has(.plot:not(.js-plotly-plot)))"
        )
        return self.page

    def shows(self, selector, text):
        self.page.locator(selector, has_text=text).first.wait_for()

    def assert_markup_stayed_text(self):
        self.shows(".xtitle", MARKUP["field"])
        page = self.drawn()
        assert MARKUP["target"] in page.locator(".ytitle").all_text_contents()
        assert MARKUP["field"] in page.locator("h4").all_text_contents()
        assert MARKUP["key"] in page.locator("td button").all_text_contents()
        assert MARKUP["key"] in page.locator("#key option").all_text_contents()
        assert MARKUP["record"] in page.locator("td.code").text_content()
        assert page.locator("main :is(a, i, img, sup, script, h4 *)").count() == 0
        assert not self.complaints

    def assert_fits(self, width):
        self.page.set_viewport_size({"width": width, "height": 800})
        self.page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
