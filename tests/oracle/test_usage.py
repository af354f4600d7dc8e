"""How a subject is called, what a pass says, and which mistakes are the caller's."""

import functools
import pickle

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import tdref
from tdref.engines.jit import sparingly
from tdref.oracle.families.drawing.scope import Scope
from tdref.oracle.references import REFERENCES
from tests.oracle.subjects import amax_loss, compute_advantage, edited, failure, plain_gae, ppo_gae

pytestmark = pytest.mark.filterwarnings("error::tdref.CoverageWarning")


@pytest.mark.parametrize("name", REFERENCES)
@sparingly()
def test_a_plan_without_faults_gives_the_reference(name):
    reference = REFERENCES[name]
    for case in reference.generator(Scope(frozenset(reference.parameters), max_steps=8)).cases():
        planned, counted = reference.evaluate(reference.plan(case)), reference.compared(case)
        for output, expected in reference.expected(case).items():
            rows = ... if counted is None else counted
            size = max(np.abs(case.raw(term)).max() for term in case.terms())
            size = max(size, np.abs(expected[rows]).max(initial=0))  # Some do not shrink with it.
            assert_allclose(planned[output][rows], expected[rows], rtol=0, atol=1e-12 * size)


def test_every_reference_function_can_be_checked_against():
    functions = {name for name in tdref.__all__ if name.islower()}
    others = {"audit", "check", "one_hot_network", "semi_gradient_step", "source", "train", "watch"}
    assert functions - others == set(REFERENCES)


def test_the_tutorial_loop_passes_without_episode_ends():
    with pytest.warns(tdref.CoverageWarning, match="episode ends") as caught:
        report = tdref.check(
            lambda gamma, lam, td_errors: compute_advantage(gamma, lam, td_errors),
            against=tdref.gae,
        )
    assert "Not covered: episode ends" in str(report)
    assert caught[0].filename == __file__


def test_terminated_alone_gets_no_truncations():
    def subject(rewards, values, last_value, terminated, gamma, lam):
        return ppo_gae(rewards, values, last_value, terminated, gamma, lam)

    with pytest.warns(tdref.CoverageWarning, match="truncation"):
        tdref.check(subject, against=tdref.gae)


def test_one_step_references_need_no_truncations():
    def subject(rewards, next_q, terminated, gamma):
        return rewards + gamma * next_q.max(-1) * ~terminated

    assert "n other than 1" in tdref.check(subject, against=tdref.q_learning_targets).not_covered


def test_views_agree_with_their_definitions():
    rows = {"rewards": [1.0, 2, 3], "values": [4.0, 8, 16], "next_values": [32.0, 64, 128]}
    rows |= {"terminated": [False, True, False], "truncated": [True, True, False]}
    case = tdref.Case({k: np.array(v)[:, None] for k, v in rows.items()}, {"gamma": 0.5})
    assert_array_equal(case.dones, [1, 1, 0])
    assert_array_equal(case.episode_starts, [1, 1, 1])
    assert_array_equal(case.discounts, [0, 0, 0.5])
    assert_array_equal(case.values_with_last, [4, 8, 16, 128])
    assert_array_equal(case.bootstrapped_rewards, [17, 2, 3])
    assert_array_equal(case.td_errors, [13, -6, 51])
    assert_array_equal(case.critic(case.next_observations), case.next_values)
    assert (case.last_value, case.last_done, case.steps[1].reward) == (128, False, 2)
    assert_array_equal(pickle.loads(pickle.dumps(case)).rewards, [1, 2, 3])


@pytest.mark.first_by_default
@pytest.mark.parametrize(
    ("options", "kind", "dtype"),
    [
        ({"layout": "BT1", "dtype": "float64"}, np.ndarray, "float64"),
        ({"layout": "TB", "array": "torch", "dtype": "bfloat16"}, torch.Tensor, "torch.bfloat16"),
        ({"layout": "BT", "array": "jax", "dtype": "float64"}, jnp.ndarray, "float64"),
    ],
)
def test_arrays_come_as_asked(options, kind, dtype):
    def inspect(advantages, arguments):
        rewards = arguments["rewards"]
        assert isinstance(rewards, kind)
        assert (str(rewards.dtype), rewards.ndim) == (dtype, len(options["layout"]))
        return advantages

    assert tdref.check(edited(inspect), against=tdref.gae, max_steps=8, **options).passed
    assert jnp.ones(1).dtype == jnp.float32


def test_flags_come_as_floats_to_a_subject_that_needs_that():
    def subject(rewards, values, next_values, terminated, gamma):
        return rewards + gamma * (1 - terminated) * next_values - values

    assert tdref.check(subject, against=tdref.td_errors, array="torch").passed


def test_cases_are_the_same_on_every_run_and_smallest_first():
    def rewards_seen(seed):
        seen = []
        subject = edited(lambda result, arguments: (seen.append(arguments["rewards"]), result)[1])
        tdref.check(subject, against=tdref.gae, seed=seed, max_steps=8)
        return [rewards.tolist() for rewards in seen]

    assert rewards_seen(0) == rewards_seen(0) != rewards_seen(1)
    assert len(rewards_seen(0)[0]) == 1


def test_a_declared_variant_is_held_strictly():
    declared = "truncation-as-termination"
    assert tdref.check(ppo_gae, against=tdref.gae, variant=declared).declared == [declared]
    assert failure(plain_gae, variant=declared).hints == ["It would pass without `variant`."]


@pytest.mark.slow
def test_fixed_values_stand_in_for_parameters():
    subject = functools.partial(plain_gae, gamma=0.99, lam=0.95)
    assert tdref.check(subject, against=tdref.gae, fixed={"gamma": 0.99, "lam": 0.95}).passed
    assert failure(subject, fixed={"gamma": 0.99, "lam": 0.9}).faults == []


@pytest.mark.parametrize(
    ("subject", "options", "message"),
    [
        (lambda rewrds, gamma, lam: 0, {}, "`rewrds`.*Did you mean `rewards`"),
        (lambda rewards, gamma, smoothing=0.95: 0, {}, "nothing passes `lam`.*names="),
        (lambda td_errors, lam: 0, {}, "nothing passes `gamma`"),
        (plain_gae, {"fixed": {"lmbda": 0.9}}, "Did you mean `lam`"),
        (plain_gae, {"fixed": {"gamma": 2}}, "gamma is 2"),
        (plain_gae, {"variant": "trace-not-reset"}, "variant is 'trace-not-reset'"),
        (plain_gae, {"returns": [None]}, "at least one name"),
        (plain_gae, {"returns": ["targets"]}, "returns is 'targets'"),
        (plain_gae, {"layout": "NT"}, "layout is 'NT'"),
        (plain_gae, {"dtype": "bfloat16"}, "NumPy has no bfloat16"),
        (plain_gae, {"device": "cuda"}, "needs array="),
        (plain_gae, {"against": np.cumsum}, "one of tdref's functions"),
        (lambda gamma: 0, {"against": tdref.dqn_loss}, "must take `network`"),
        (None, {}, "expected a function"),
    ],
)
def test_usage_errors_are_no_mismatch(subject, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tdref.check(subject, **{"against": tdref.gae} | options)


def test_weaknesses_are_notes():
    def in_place(rewards, values, next_values, terminated, truncated, gamma, lam):
        rewards -= values
        return plain_gae(rewards, 0 * values, next_values, terminated, truncated, gamma, lam)

    notes = " ".join(tdref.check(in_place, against=tdref.gae).notes)
    assert "input `rewards` in place" in notes
    assert "NaN" in notes
    assert "integer" in notes
    assert tdref.check(tdref.gae, against=tdref.gae, array="torch").notes == []


def test_float32_weights_on_float64_input_are_a_note():
    def subject(gamma, **others):
        return tdref.gae(gamma=float(np.float32(gamma)), **others)

    (note,) = tdref.check(subject, against=tdref.gae, dtype="float64").notes
    assert "float32 accuracy" in note


def test_an_iterator_is_read_as_a_list():
    assert tdref.check(edited(lambda a, _: iter(a)), against=tdref.gae, max_steps=3).passed


@pytest.mark.parametrize("layout", ["T", "BT"])
def test_a_sequence_may_be_all_padding_but_a_batch_never_is(layout):
    def careful(mask, **others):
        assert layout == "T" or mask.any()
        return tdref.token_gae(mask=mask, **others)

    def needs_a_token(mask, **others):
        for sequence in np.atleast_2d(mask):
            np.flatnonzero(sequence)[-1]
        return careful(mask, **others)

    options = {"against": tdref.token_gae, "layout": layout, "max_steps": 8}
    assert tdref.check(careful, **options).passed
    (finding,) = failure(needs_a_token, **options).findings
    assert (finding.kind, finding.case.rows["mask"].any(0).all()) == ("crash", False)


def test_a_loss_is_judged_alike_under_reduced_precision():
    with torch.autocast("cpu", torch.bfloat16):
        assert tdref.check(amax_loss, against=tdref.dqn_loss, max_steps=8).passed


def test_a_gradient_through_amax_is_named():
    subject = functools.partial(amax_loss, detach=False)
    assert failure(subject, tdref.dqn_loss, max_steps=8).faults == ["target-not-detached"]


@pytest.mark.parametrize(
    ("subject", "message"),
    [
        (lambda rewards, gamma, lam: [step.reward for step in rewards], "(?s)no way.*no attribute"),
        (lambda deltas, dones, gamma, lam: deltas * dones[len(deltas)], "(?s)no way.*IndexError"),
        (lambda deltas, gamma, lam: deltas or 0 * deltas, "(?s)no way.*truth value"),
        (lambda *arrays, gamma, lam: arrays[0], r"cannot fill `\*args`"),
        (lambda gamma, lam, rewards_=(): np.array(rewards_), "no parameter through which"),
    ],
)
def test_a_function_that_cannot_be_called_properly_gets_no_verdict(subject, message):
    with pytest.raises(TypeError, match=message):
        tdref.check(subject, against=tdref.gae, array="numpy", max_steps=4)
