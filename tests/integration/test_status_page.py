"""The report page, as a real Chromium lays it out."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.bench import (
    Earlier,
    entries_of,
    note_changes,
)
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.calibration import Result
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.page import (
    bench_page,
    calibration_page,
    status_page,
)
from unit.statuses import NOW, UNREACHABLE, down, node, report, serving

AWKWARD = """<img src=x><script>document.title = 1</script> "&amp;' {{ 7 * 7 }} </td> é"""
QUIET = "--disable-background-networking --disable-component-update --disable-sync --disable-quic --no-first-run"
# The page allows no script, so one in a frame around it does the measuring.
FRAME = """<!DOCTYPE html><pre></pre><iframe style="height: 800px" srcdoc="PAGE"></iframe><script>
onload = () => {
  const frame = document.querySelector('iframe'), page = frame.contentDocument, root = page.documentElement;
  const all = (selector, read) => [...page.querySelectorAll(selector)].map(read);
  const isWhole = cell => {
    const box = cell.getBoundingClientRect();
    return box.width > 0 && box.right <= root.clientWidth && cell.scrollWidth <= cell.clientWidth + 1;
  };
  const hiddenCells = [], overflow = [390, 800, 1024, 1280].map(width => {
    frame.style.width = width + 'px';
    hiddenCells.push(all('td', cell => cell.textContent.trim() && !isWhole(cell)).filter(Boolean).length);
    return root.scrollWidth - root.clientWidth;
  });
  all('#details details', each => each.open = true);
  const share = each => each.getBoundingClientRect().width / each.parentNode.getBoundingClientRect().width;
  document.querySelector('pre').textContent = JSON.stringify({
    overflow,
    hiddenCells,
    header: page.querySelector('header').innerText,
    commands: all('kbd', each => each.textContent),
    code: all('code', each => each.textContent),
    details: all('#details details', each => each.innerText),
    changes: all('.change', each => each.textContent),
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
    hosts = {name: node(serving()) for name in ("orin-000", "w" * 200)}
    hosts["drifted"] = node(serving(), {"llama_parallel": 2})
    hosts[AWKWARD] = node(down(f"{AWKWARD}\n  {'x' * 300}\nSee `sudo dmesg <b>`."))
    found = report({**hosts, "gone": UNREACHABLE})
    more = [{**found.hosts[0], "name": f"orin-{number:03}"} for number in range(1, 196)]
    return found._replace(hosts=[*found.hosts, *more])


@pytest.fixture(scope="module")
def page(fleet, tmp_path_factory):
    return rendered(status_page(fleet), tmp_path_factory.mktemp("status"))


def test_problems_come_first(page):
    headings = [text for _, text in sorted(page["headings"])]
    assert headings == ["Problems", "Instances", "Memory", "Speed", "Commands and logs"]
    assert [text.split()[0] for text in page["problems"]] == ["error", "error", "drift"]
    assert page["rows"][:4] == [AWKWARD, "gone", "drifted", "orin-000"]


def test_each_problem_has_its_command_and_no_backtick(page, fleet):
    assert page["commands"] == [finding["command"] for finding in fleet.findings]
    assert (page["code"], "`" in "".join(page["problems"])) == (["sudo dmesg <b>"], False)


def test_a_command_line_and_its_log_are_on_lines_of_their_own(page):
    lines = [line for line in page["details"][0].splitlines() if line]
    assert lines[1:] == ["Command", "llama-server --alias tiny", "Log", "journalctl -u llamafleet@default.service"]


def test_awkward_text_stays_text(page):
    assert page["problems"][0].count(AWKWARD) == 2
    assert page["foreign"] == []


def test_200_nodes_need_no_sideways_scrolling(page):
    assert len(page["rows"]) == 200
    assert page["overflow"] == [0, 0, 0, 0]
    assert page["scrolling"] == 0


def test_every_figure_shows_at_every_width(page):
    assert page["hiddenCells"] == [0, 0, 0, 0]


def test_a_budget_is_drawn_to_the_scale_of_the_room(page, fleet):
    share = fleet.hosts[0]["instances"][0]["memory_budget"]["weights"] / fleet.hosts[0]["room"]
    assert page["weights"] == pytest.approx([share] * 199, abs=0.005)


def test_the_benchmark_charts_its_speeds_under_its_problems(tmp_path):
    def answer(speed):
        sample = {"prompt_tokens_per_second": 500, "generated_tokens_per_second": speed, "first_token_ms": 1000}
        usual = {"build": "b1", "prompt_tokens": 512, "generated_tokens": 64, "disturbed": False}
        measurement = {**usual, "samples": [sample], "median": sample, "kinds": {}}
        return {"answer": {"default": {"model": AWKWARD, "setup": {}, "measurement": measurement}}}

    entries = entries_of({"a": answer(10), "b": answer(20)})
    note_changes(entries, [Earlier("2026-01-01T12:00:00+00:00", "a", AWKWARD, {"generated_tokens_per_second": 20})])
    page = rendered(bench_page(entries, NOW, left_out=["c"]), tmp_path)
    assert (page["changes"], page["overflow"]) == (["-50%"], [0, 0, 0, 0])
    for phrase in ("1 is slower than an identical server", "it leaves out c", "since the run of 2026-01-01"):
        assert phrase in page["header"]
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
    assert (page["overflow"], page["foreign"]) == ([0, 0, 0, 0], [])
