"""The runner of the suites, and the reader that follows the manual's pages."""

import sys

import pytest

import suites
from lab.common import PROJECT, LabError
from lab.fleet import Run
from lab.reader import Block, Reader, edited, sections


def test_a_failed_part_hides_no_other_and_the_end_names_it(monkeypatch, tmp_path, capsys):
    scripts = {
        "lint": "print('a line is too long'); raise SystemExit(1)",
        "unit": "import os; print(os.environ['PYTEST_ADDOPTS'])",
    }
    monkeypatch.setattr(suites, "commands_of", lambda part: [[sys.executable, "-c", scripts[part]]])
    results = suites.run_parts(["lint", "unit"], "not slow", [""], tmp_path)
    assert [(result.part, result.passed) for result in results] == [("lint", False), ("unit", True)]
    assert '-m "not slow"' in (tmp_path / "unit.log").read_text()
    capsys.readouterr()

    assert suites.report("test", results, 61) == 1
    told = capsys.readouterr().out
    assert "a line is too long" in told
    assert told.endswith('1 of 2 parts passed, in 1:01.\nTo run the failed ones again: make test PARTS="lint"\n')


def test_the_suites_name_only_parts_that_exist_and_every_soak_test_has_its_part():
    assert set(suites.SLOW_SCENARIOS) <= set(suites.SCENARIOS)
    assert set(suites.LONGEST) <= {*suites.SCENARIOS, *suites.CHECKS}
    files = [*PROJECT.glob("molecule/*/**/*.py"), *PROJECT.glob("tests/*/**/*.py")]
    marked = {file.relative_to(PROJECT).parts[1] for file in files if "mark." + "soak" in file.read_text()}
    assert marked <= set(suites.SUITES["soak"].parts)


def test_a_run_without_a_recap_does_not_count_as_quiet():
    assert Run(0, "lab-a : ok=3    changed=1\nlab-b : ok=3    changed=2\n").changed == 3
    with pytest.raises(AssertionError, match="no recap"):
        _ = Run(0, "PLAY RECAP\n").changed


def test_every_block_of_a_page_is_found_under_its_heading():
    page = "# Title\nText\n## One\n```sh\n# no heading\n```\n- item\n  ~~~\n  two\n  ~~~\n## None\n"
    assert sections(page) == {"One": [Block("sh", ["# no heading"]), Block("", ["  two"])]}
    with pytest.raises(LabError, match="without a fence"):
        sections("## One\n\n    ansible-playbook site.yml\n")


def test_a_block_that_cannot_be_followed_fails(tmp_path):
    with pytest.raises(LabError, match="a block of 'python'"):
        Reader(tmp_path).follow([Block("python", ["pass"])])
    with pytest.raises(AssertionError):
        Reader(tmp_path).follow([Block("sh", ["false", "true"])])


def test_a_diff_must_fit_its_file():
    assert edited("a\nb\nc\n", [" a", "-b", "+B"]) == "a\nB\nc\n"
    for text in ("a\nc\n", "b\nb\n"):
        with pytest.raises(LabError, match="times in the file"):
            edited(text, ["-b"])
