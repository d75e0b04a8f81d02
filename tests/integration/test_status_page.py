"""The report page, as a real Chromium lays it out."""

import html
import json
import os
import re
import shutil
import subprocess
from datetime import datetime, timezone

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.bench import entries_of
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.calibration import Result
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.page import (
    bench_page,
    calibration_page,
    status_page,
)
from unit.statuses import down, serving, status, unreachable

NOW = datetime(2026, 1, 2, 3, 4, tzinfo=timezone.utc)
AWKWARD = """<img src=x><script>document.title = 1</script> "&amp;' {{ 7 * 7 }} </td> é"""
QUIET = "--disable-background-networking --disable-component-update --disable-sync --disable-quic --no-first-run"
# The page allows no script, so one in a frame around it does the measuring.
FRAME = """<!DOCTYPE html><pre></pre><iframe style="height: 800px" srcdoc="PAGE"></iframe><script>
onload = () => {
  const frame = document.querySelector('iframe'), page = frame.contentDocument, root = page.documentElement;
  const all = (selector, read) => [...page.querySelectorAll(selector)].map(read);
  const overflow = [380, 800, 1280].map(width => {
    frame.style.width = width + 'px';
    return root.scrollWidth - root.clientWidth;
  });
  const share = each => each.getBoundingClientRect().width / each.parentNode.getBoundingClientRect().width;
  document.querySelector('pre').textContent = JSON.stringify({
    overflow,
    scrolling: all('.card', each => each.scrollWidth > each.clientWidth).filter(Boolean).length,
    headings: all('h2', each => [each.getBoundingClientRect().top, each.textContent]),
    problems: all('#problems article', each => each.innerText),
    rows: all('td:first-child', each => each.textContent),
    weights: all('.track .weights', share),
    bars: all('.bar i', share),
    foreign: all('script, img, link, [src], [href]', each => each.outerHTML),
  });
};
</script>"""


def rendered(page, folder):
    chromium = shutil.which("chromium")
    assert chromium, "Chromium is missing. Run `make setup`."
    (folder / "frame.html").write_text(FRAME.replace("PAGE", html.escape(page)), encoding="utf-8-sig")
    flags = [*QUIET.split(), f"--user-data-dir={folder / 'profile'}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    command = [chromium, "--headless", *flags, "--dump-dom", (folder / "frame.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=180, check=True).stdout
    return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom, re.DOTALL)[1]))


@pytest.fixture(scope="module")
def fleet():
    well = status(serving())
    return [
        *({**well, "name": f"orin-{number:03}"} for number in range(196)),
        {**well, "name": "w" * 200},
        status(serving(), {"llama_parallel": 2}, "drifted"),
        status(down(f"{AWKWARD}\n  {'x' * 300}"), name=AWKWARD),
        unreachable("gone"),
    ]


@pytest.fixture(scope="module")
def page(fleet, tmp_path_factory):
    return rendered(status_page(fleet, NOW), tmp_path_factory.mktemp("status"))


def test_problems_come_first(page):
    headings = [text for _, text in sorted(page["headings"])]
    assert headings == ["Problems", "Instances", "Memory", "Speed", "Commands and logs"]
    assert [text.split()[0] for text in page["problems"]] == ["error", "error", "drift"]
    assert page["rows"][:4] == [AWKWARD, "gone", "drifted", "orin-000"]


def test_awkward_text_stays_text(page):
    assert page["problems"][0].count(AWKWARD) == 2
    assert page["foreign"] == []


def test_200_nodes_need_no_sideways_scrolling(page):
    assert len(page["rows"]) == 200
    assert page["overflow"] == [0, 0, 0]
    assert page["scrolling"] == 0


def test_a_budget_is_drawn_to_the_scale_of_the_room(page, fleet):
    share = fleet[0]["instances"][0]["memory_budget"]["weights"] / fleet[0]["room"]
    assert page["weights"] == pytest.approx([share] * 199, abs=0.005)


def test_the_benchmark_charts_its_speeds_under_its_problems(tmp_path):
    def answer(speed):
        sample = {"prompt_tokens_per_second": 500, "generated_tokens_per_second": speed, "first_token_ms": 1000}
        usual = {"build": "b1", "prompt_tokens": 512, "generated_tokens": 64, "disturbed": False}
        measurement = {**usual, "samples": [sample], "median": sample, "kinds": {}}
        return {"answer": {"default": {"model": AWKWARD, "setup": {}, "measurement": measurement}}}

    page = rendered(bench_page(entries_of({"a": answer(10), "b": answer(20)}), NOW), tmp_path)
    assert [text for _, text in sorted(page["headings"])] == [
        "Problems",
        "Generation",
        "Prompt processing",
        "First token",
    ]
    assert "50% slower than b" in page["problems"][0]
    assert page["bars"][:2] == pytest.approx([1, 0.5], abs=0.005)
    assert page["foreign"] == []


def test_a_calibration_charts_each_kind_of_prompt_against_its_own_speed_before(tmp_path):
    before, after = {"edit": 10, "long": 500}, {"edit": 20, "long": 500}
    gain = {"changes": {"--threads": "2"}, "before": before, "after": after, "tried": [AWKWARD], "untried": []}
    results = [Result("a", AWKWARD, gain), Result("b", "other", gain | {"changes": {}, "after": {}})]
    page = rendered(calibration_page(results, NOW), tmp_path)
    assert page["bars"] == pytest.approx([0.5, 1, 0.5, 0.5, 1, 1], abs=0.005)
    assert (page["overflow"], page["foreign"]) == ([0, 0, 0], [])
