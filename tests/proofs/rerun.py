"""Runs the proofs afresh while a function has other code."""

import importlib
import sys
from contextlib import contextmanager
from unittest import mock

import proofs


@contextmanager
def running(function, code):
    """Every reference to `function` runs `code`, and the theorems' modules are built anew."""
    stale = [name for name in sys.modules if name.startswith(("proofs.theorems", "proofs.predict"))]
    saved, original = {name: sys.modules.pop(name) for name in stale}, function.__code__
    function.__code__ = code
    try:
        with mock.patch.object(proofs, "theorems"):
            yield
    finally:
        function.__code__ = original
        sys.modules.update(saved)


def afresh(theorem):
    return getattr(importlib.import_module(theorem.build.__module__), theorem.build.__name__)
