"""Changing the import is the whole migration, by scikit-learn's own tests. See README.md."""

import functools
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.migration.substitute import FAMILIES

ROOT = Path(__file__).parents[2]
KINDS = ("private", "wording", "deliberate")
HEADLINE_FAMILIES = ("mixture", "adaboost", "neighbors", "manifold", "mlp")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    @functools.cache
    def run_family(name):
        # A process of its own keeps the substitution from reaching any other test.
        path = tmp_path_factory.mktemp(name) / "outcomes.json"
        command = [sys.executable, "-m", "tests.migration.substitute", name, "--outcomes", path]
        done = subprocess.run([*command, "--tb=line"], cwd=ROOT, capture_output=True, text=True)
        finished = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        assert done.returncode in finished, done.stdout + done.stderr
        return json.loads(path.read_text())

    return run_family


def count_by_class(cases):
    """Return, for each of our classes, the numbers of functions that pass and that use it."""
    counts = {}
    for name in sorted({name for case in cases for name in case["classes"]}):
        used = {case["function"] for case in cases if name in case["classes"]}
        # A failure before any instance exists counts against every class.
        failed = {c["function"] for c in cases if c["error"] and name in (c["classes"] or [name])}
        counts[name] = len(used - failed), len(used | failed)
    return counts


def group(name):
    return pytest.mark.xdist_group("headline" if name in HEADLINE_FAMILIES else name)


@pytest.mark.system
@pytest.mark.parametrize("name", [pytest.param(name, marks=group(name)) for name in FAMILIES])
def test_functions_fail_only_for_a_listed_reason(name, run, record_property):
    cases = run(name)
    reasons = {
        function: f"{kind}: {reason}"
        for kind in KINDS
        for function, reason in FAMILIES[name].get(kind, {}).items()
    }
    errors = {case["function"]: case["error"] for case in cases if case["error"]}
    reworded = sorted({case["function"] for case in cases if case["reworded"]} - errors.keys())
    counts = count_by_class(cases)
    lines = [f"{cls}: {passed} of {n} functions pass" for cls, (passed, n) in counts.items()]
    lines += [f"  {function} ({reason})" for function, reason in reasons.items()]
    lines += [f"  {function} (wording: passes with other words)" for function in reworded]
    record_property("summary", "\n".join(lines))

    assert counts.keys() == set(FAMILIES[name]["classes"].values())
    faults = [f"{f} fails: {error}" for f, error in errors.items() if f not in reasons]
    faults += [f"{f} is listed, but passes" for f in reasons if f not in errors]
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)


@pytest.mark.system
@pytest.mark.xdist_group("headline")
def test_at_least_130_functions_pass_for_the_eight_headline_classes(run):
    counts = [count for name in HEADLINE_FAMILIES for count in count_by_class(run(name)).values()]
    assert sum(passed for passed, _ in counts) >= 130


@pytest.mark.parametrize("name", FAMILIES)
def test_each_deliberate_difference_is_in_the_migration_table(name):
    page = (ROOT / FAMILIES[name]["guide"]).read_text()
    rows = [line for line in page.splitlines() if line.startswith("|")]
    for function, quotation in FAMILIES[name].get("deliberate", {}).items():
        assert any(quotation in row for row in rows), function
