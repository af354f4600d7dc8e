import pytest


@pytest.fixture(autouse=True)
def no_saved_plans():
    """A plan that an earlier test saved would hide a patched threshold or a mutant."""
    from tdref.engines import plans  # The mutation runner imports tdref again for some mutants.

    plans.forget_plans()
    yield
    plans.forget_plans()
