import pytest


@pytest.fixture(autouse=True)
def no_saved_plans():
    """A plan that an earlier test saved would hide a patched threshold or a mutant."""
    from tdref.engines import plans  # The mutation runner imports tdref again for some mutants.

    plans.forget_plans()
    yield
    plans.forget_plans()


@pytest.fixture(params=["plain", pytest.param("compiled", marks=pytest.mark.slow)])
def either_engine(request, monkeypatch):
    """Compiling takes most of a small test's time, so the default run uses plain Python."""
    from tdref.engines.estimator import Estimator

    if request.param == "plain":
        monkeypatch.setattr(Estimator, "_can_compile", False)
