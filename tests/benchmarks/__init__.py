"""Timings: `nox -s bench`. They are no tests, and assert nothing about time."""
