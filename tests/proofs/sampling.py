"""Runs a few cases of a test by default, and the others with `-m slow`."""

import pytest


def sampled(name, values, *, default, id_of=str):
    """Parametrises over all `values`. Those whose id is not in `default` are marked slow."""
    ids = [id_of(value) for value in values]
    assert set(default) <= set(ids), "a default case no longer exists"
    cases = [
        pytest.param(value, id=id, marks=() if id in default else pytest.mark.slow)
        for id, value in zip(ids, values, strict=True)
    ]
    return pytest.mark.parametrize(name, cases)


def function_name(function):
    return function.__name__


def theorem_id(theorem):
    return theorem.id
