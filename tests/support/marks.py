"""Marks for the cases of a parametrized test."""

import pytest


def first_and_slow(first, *others):
    """`make test` runs the first case, and `make test-slow` the others."""
    return [first, *(pytest.param(case, marks=pytest.mark.slow) for case in others)]
