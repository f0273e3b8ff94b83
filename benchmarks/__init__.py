"""Benchmarks of our estimators beside their peers. Run `python -m benchmarks --help`."""
