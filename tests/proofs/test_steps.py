"""The proofs are about the real steps and rows: any change to one makes a proof fail."""

import importlib
import inspect
import pkgutil
import random
import re
from contextlib import suppress

import pytest

from proofs import THEOREMS, Unproved
from proofs.core.normal import normal
from proofs.rows import any_carries, row_of
from proofs.running import require_plain_arithmetic
from proofs.theorems.loops import symbolic_loops
from tdref import maths
from tdref.engines.estimator import Estimator
from tdref.maths import advantages, control_steps, steps
from tests.mutation.mutants import mutants_of
from tests.proofs.rerun import afresh, running
from tests.proofs.sampling import function_name, sampled

STEPS = [
    function
    for module in (steps, control_steps)
    for name, function in inspect.getmembers(module, inspect.isfunction)
    if function.__module__ == module.__name__ and name != "__annotate__"  # Python 3.14 adds that.
]
MODULES = [
    importlib.import_module(f"tdref.maths.{m.name}") for m in pkgutil.iter_modules(maths.__path__)
]
ROWS = {
    estimator.row.function: estimator
    for module in MODULES
    for _, estimator in inspect.getmembers(module, lambda member: isinstance(member, Estimator))
}
STEPS = list(dict.fromkeys([*STEPS, *ROWS, *(step for each in THEOREMS for step in each.steps)]))
each_step = pytest.mark.parametrize("step", STEPS, ids=lambda step: step.__name__)


def theorems_on(step):
    """The most specific first, since it fails soonest. The classic chains come last: a mutant that
    squares its carry would never get through their hundred steps."""
    listing = (theorem for theorem in THEOREMS if step in theorem.steps)
    return sorted(listing, key=lambda theorem: (theorem.id.startswith("T"), len(theorem.steps)))


def breaks(theorems, step, stand_in):
    with running(step, stand_in.__code__):
        for theorem in theorems:
            try:
                assert afresh(theorem).verdict
            except ZeroDivisionError:
                continue  # In a worked example.
            except Unproved as error:
                # A worked example that no longer fits is not enough.
                if not re.search("the sides are|the example does not", str(error)):
                    return True
            except (TypeError, IndexError, UnboundLocalError):
                return True  # It no longer runs.
    return False


def results_of(row, stand_in):
    with (
        running(row, stand_in.__code__),
        suppress(Unproved, TypeError, IndexError, UnboundLocalError),
    ):
        return list(map(normal, row_of(ROWS[row], *any_carries(ROWS[row]))))


def changes_to(step):
    """A row may be wired in two ways to the same effect, as when it passes γ for λ and λ for γ."""
    changed = mutants_of(step)
    if step not in ROWS:
        return changed
    unchanged = results_of(step, step)
    return {source: each for source, each in changed.items() if results_of(step, each) != unchanged}


def survivors(step, changed):
    theorems = theorems_on(step)
    return [source for source, mutant in changed if not breaks(theorems, step, mutant)]


@pytest.mark.sweep
@each_step
def test_no_mutant_survives(step):
    changed = changes_to(step)
    assert changed
    assert not breaks(theorems_on(step), step, step)
    assert not survivors(step, changed.items())


@pytest.mark.slow
@each_step
def test_no_mutant_of_a_sample_survives(step):
    changed = list(changes_to(step).items())
    assert not survivors(step, random.Random(0).sample(changed, min(2, len(changed))))


def test_no_mutant_of_the_step_of_gae_survives():
    assert not breaks(theorems_on(steps.gae_step)[:1], steps.gae_step, steps.gae_step)
    assert not survivors(steps.gae_step, changes_to(steps.gae_step).items())


@sampled("step", STEPS, default=["gae_step"], id_of=function_name)
def test_a_theorem_depends_on_each_step_that_it_lists(step):
    assert theorems_on(step)
    changed = mutants_of(step).values()
    for theorem in theorems_on(step):
        assert any(breaks([theorem], step, mutant) for mutant in changed), theorem.id


@pytest.mark.parametrize("step", [s for s in STEPS if s is not control_steps.beats])
def test_a_step_hides_nothing_from_symbols(step):
    """`if lam == 0` is simply false on symbols, so a proof would never see that branch."""
    require_plain_arithmetic(step)


@pytest.mark.slow
def test_a_scan_that_runs_the_wrong_way_fails_the_check_on_symbols(monkeypatch):
    monkeypatch.setattr(advantages.GAE.row, "forward", True)
    with (
        running(advantages.gae_row, advantages.gae_row.__code__),
        pytest.raises(Unproved, match=r"^gae: "),
    ):
        assert afresh(symbolic_loops).verdict


def gae_step_wrong_at_gamma_one(delta, next_advantage, gamma, lam, terminated, truncated):
    if gamma == 1:
        return 0
    return delta if terminated | truncated else delta + gamma * lam * next_advantage


def test_a_step_that_is_wrong_at_one_number_fails_its_proofs():
    assert breaks(theorems_on(steps.gae_step), steps.gae_step, gae_step_wrong_at_gamma_one)
