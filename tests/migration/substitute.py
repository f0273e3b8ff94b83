"""Run scikit-learn's installed tests for one family, with our classes in place of theirs.

Usage: python -m tests.migration.substitute FAMILY [--outcomes FILE] [pytest's options]
"""

import argparse
import contextlib
import importlib
import json
import os
import re
import sys
import tomllib
from pathlib import Path

import pytest

import sklearn_ml480

FAMILIES = {
    path.stem: tomllib.loads(path.read_text())
    for path in sorted(Path(__file__).parent.glob("*.toml"))
}


class Substitution:
    """A pytest plugin that swaps the classes and records each test case that uses one of ours."""

    def __init__(self, classes):
        self.classes = {theirs: getattr(sklearn_ml480, ours) for theirs, ours in classes.items()}
        self.outcomes = []
        self.used = set()
        self.reworded = False

    def pytest_configure(self):
        for theirs, ours in self.classes.items():
            module, _, name = theirs.rpartition(".")
            setattr(importlib.import_module(module), name, ours)
            ours.__getattribute__ = self._record_use()
        pytest.raises = self._ignore_wording(pytest.raises, lambda caught: [caught.value])
        pytest.warns = self._ignore_wording(pytest.warns, lambda seen: [w.message for w in seen])

    def _record_use(self):
        def __getattribute__(estimator, name):
            self.used.add(type(estimator))
            return object.__getattribute__(estimator, name)

        return __getattribute__

    def _ignore_wording(self, expect, get_messages):
        @contextlib.contextmanager
        def expect_any_wording(category, *, match=""):
            with expect(category) as caught:
                yield caught
            if not any(re.search(match or "", str(message)) for message in get_messages(caught)):
                self.reworded = True

        return expect_any_wording

    def pytest_runtest_setup(self):
        self.used, self.reworded = set(), False

    def pytest_runtest_logreport(self, report):
        if report.skipped or not (report.failed or report.when == "call"):
            return
        # A case can fail before it has an instance, as with a parameter that we lack.
        used = [
            ours for ours in self.classes.values() if any(issubclass(u, ours) for u in self.used)
        ]
        if used or report.failed:
            self.outcomes.append(
                {
                    "function": report.location[2].partition("[")[0],
                    "classes": [ours.__name__ for ours in used],
                    "error": report.longrepr.reprcrash.message[:300] if report.failed else None,
                    "reworded": self.reworded,
                }
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=FAMILIES)
    parser.add_argument("--outcomes", type=Path, help="write each case's outcome here, as JSON")
    args, options = parser.parse_known_args()
    family = FAMILIES[args.family]
    plugin = Substitution(family["classes"])
    selection = " and ".join(f"not {name}" for name in family.get("other_estimators", []))
    # The null configuration keeps this project's warning filters out of scikit-learn's tests.
    common = [
        "-q",
        "-c",
        os.devnull,
        "-p",
        "no:cacheprovider",
        "--disable-warnings",
        "-k",
        selection,
    ]
    status = pytest.main([*common, *options, "--pyargs", *family["modules"]], plugins=[plugin])
    if args.outcomes:
        args.outcomes.write_text(json.dumps(plugin.outcomes))
    return status


if __name__ == "__main__":
    sys.exit(main())
