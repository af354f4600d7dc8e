"""Critics, distributions, groups and packed tokens, in the shapes that their code has them."""

from functools import partial

import numpy as np
import pytest
import torch

import tdref
from tdref.oracle.families.drawing.scope import Scope
from tdref.oracle.references import describe

check = partial(tdref.check, max_steps=16)


def mismatch(subject, **options):
    with pytest.raises(tdref.Mismatch) as raised:
        check(subject, **options)
    return raised.value.report


def ensemble(rewards, terminated, next_qs, gamma, reduce=np.min):
    return rewards + gamma * ~terminated * reduce(next_qs, axis=0)


@pytest.mark.slow
@pytest.mark.parametrize("layout", [None, "TB", "BT1"])
def test_critics_on_the_first_axis(layout):
    report = check(ensemble, against="td3_targets", layout=layout)
    assert report.reading["names"] == {"next_qs": "next_critics_first"}


@pytest.mark.slow
def test_a_fault_keeps_its_name_on_that_axis():
    report = mismatch(partial(ensemble, reduce=np.max), against="td3_targets")
    assert report.faults == ["twin-critics-max"]


def test_one_critic_and_a_learned_temperature():
    def soft(rewards, terminated, next_q, next_log_probs, alpha, gamma):
        return rewards + gamma * ~terminated * (next_q - alpha.detach() * next_log_probs)

    report = check(soft, against="sac_targets", array="torch")
    assert report.reading["names"] == {"next_q": "next_q1", "alpha": "temperature_array"}
    assert "one critic" in report.trusted[0]


@pytest.mark.slow
def test_code_for_twins_is_told_to_say_so():
    twins = partial(ensemble, reduce=lambda critics, axis: np.minimum(critics[0], critics[1]))
    assert 'pass with sizes={"critic": 2}' in mismatch(twins, against="td3_targets").hints[-1]


def test_quantiles_before_actions():
    def targets(rewards, terminated, next_quantiles, gamma):
        best = next_quantiles.mean(1).argmax(1)
        chosen = next_quantiles[np.arange(len(best)), :, best]
        return rewards[:, None] + gamma * ~terminated[:, None] * chosen

    report = check(targets, against="quantile_targets")
    assert report.reading == {"names": {"next_quantiles": "next_quantiles_first"}}


def project(next_dist, rewards, terminated, gamma, v_min, v_max, delta_z, num_atoms=51, edit=None):
    atoms = np.linspace(v_min, v_max, num_atoms, dtype="float32")
    future = gamma * atoms * ~terminated[:, None]
    moved = rewards[:, None] + (edit(future, v_min, v_max) if edit else future)
    kernel = (1 - abs(moved.clip(v_min, v_max)[..., None] - atoms) / delta_z).clip(0)
    return np.einsum("bi,bij->bj", next_dist, kernel)


@pytest.mark.slow
def test_a_projection_of_the_chosen_action():
    report = check(project, against="categorical_targets")
    assert report.reading["names"] == {"next_dist": "chosen_probs", "num_atoms": "n_atoms"}
    assert "must choose" in report.trusted[0]


@pytest.mark.sweep
def test_a_support_need_not_reach_zero():
    """Clamping the discounted atoms changes nothing on one that does."""
    subject = partial(project, edit=np.clip)
    assert mismatch(subject, against="categorical_targets").counterexample.kind == "formula"


@pytest.mark.slow
def test_atoms_that_are_built_in():
    atoms = np.linspace(-10, 10, 51, dtype="float32")

    def built_in(chosen_probs, rewards, terminated, gamma):
        moved = (rewards[:, None] + gamma * atoms * ~terminated[:, None]).clip(-10, 10)
        places = (moved + 10) / (atoms[1] - atoms[0])
        kernel = (1 - abs(places[..., None] - np.arange(51))).clip(0)
        return np.einsum("bi,bij->bj", chosen_probs, kernel)

    with pytest.raises(TypeError, match="nothing passes `atoms`"):
        check(built_in, against="categorical_targets")
    assert check(built_in, against="categorical_targets", fixed={"atoms": atoms}).passed


@pytest.mark.sweep
def test_uneven_atoms_on_request():
    options = {"against": "categorical_targets", "fixed": {"atoms": [-3, -1, 0, 0.5, 4]}}
    assert check(tdref.categorical_targets, **options).passed
    case = mismatch(project, **options).counterexample.case
    assert case.atoms.tolist() == [-3, -1, 0, 0.5, 4]


@pytest.mark.parametrize("atoms", [3, [1], [1, 0], [0, np.inf], [[0, 1]], range(5000)])
def test_atoms_that_are_no_support(atoms):
    with pytest.raises(ValueError, match="in rising order"):
        check(project, against="categorical_targets", fixed={"atoms": atoms})


def test_large_errors_do_not_widen_the_tolerance_of_a_quantile_loss():
    def loss(quantiles, targets):
        errors = targets[:, None] - quantiles[:, :, None]
        is_near = (errors.abs() < 100).all(2)
        return tdref.quantile_loss(quantiles.where(is_near, quantiles.detach()), targets=targets)

    assert mismatch(loss, against="quantile_loss").counterexample.kind == "formula"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_loss_whose_parts_cancel_and_whose_levels_are_float32(dtype):
    def loss(quantiles, targets, kappa):
        errors, count = targets[:, :, None] - quantiles[:, None], quantiles.shape[1]
        huber = errors**2 - (errors.abs() - kappa).relu() ** 2
        return (((torch.arange(count) + 0.5) / count - 1 * (errors < 0)).abs() * huber).mean()

    assert bool(check(loss, against="quantile_loss", dtype=dtype).notes) == (dtype == "float64")


@pytest.mark.parametrize("seed", range(8))
def test_large_numbers_never_meet_a_weight_of_zero(seed):
    drawn = (
        describe("token_rewards")
        .generator(Scope(frozenset({"mask"}), seed=seed, max_steps=8))
        .cases()
    )
    assert any(case.kl_coef * abs(case.kl).max() > 1e6 for case in drawn)


def test_a_loss_that_needs_as_many_targets_as_quantiles():
    def loss(quantiles, targets):
        return tdref.quantile_loss(quantiles, targets=targets.view_as(quantiles))

    assert 'would pass with sizes={"quantile"' in mismatch(loss, against="quantile_loss").hints[-1]


def in_groups(rewards, size):
    rewards = rewards.reshape(-1, size)
    centred = rewards - rewards.mean(1, keepdims=True)
    return (centred / (rewards.std(1, keepdims=True) + 1e-4)).ravel()


@pytest.mark.first_by_default
@pytest.mark.parametrize("size", [2, 7, 64])
def test_a_group_size_that_is_built_in(size):
    options = {"against": "grpo_advantages", "fixed": {"group_size": size}}
    assert check(partial(in_groups, size=size), **options).cases > 50


def test_another_group_size_is_wrong():
    mismatch(partial(in_groups, size=4), against="grpo_advantages", fixed={"group_size": 8})


@pytest.mark.sweep
def test_a_group_size_that_was_not_stated_is_suggested():
    report = mismatch(partial(in_groups, size=8), against="grpo_advantages")
    assert 'It would pass with fixed={"group_size": 8}.' in report.hints


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["grpo_advantages", "whiten", "gae", "token_gae"])
def test_some_result_is_far_enough_out_to_show_a_clip(name):
    reference = describe(name)
    scope = Scope(frozenset({"scores", "group_size", "values", "mask"}), max_steps=600)
    results = (
        reference.expected(case)[reference.outputs[0]]
        for case in reference.generator(scope).cases()
    )
    assert max(tdref.whiten(result).max() for result in results) > 20


@pytest.mark.first_by_default
@pytest.mark.parametrize("axis", [0, None])
def test_group_code_that_is_right_on_one_group_alone_is_no_pass(axis):
    def rloo(rewards):
        count = rewards.shape[-1]
        return (rewards - rewards.mean(axis, keepdims=True)) * count / (count - 1)

    with pytest.raises(tdref.Inconclusive, match='layout="BT"'):
        check(rloo, against="rloo_advantages")
    assert check(rloo, against="rloo_advantages", layout="T").passed


@pytest.mark.slow
@pytest.mark.parametrize(("default", "fixed"), [(True, {"scale": False}), ("group", {})])
def test_a_switch_is_filled_only_with_its_own_kind(default, fixed):
    def grpo(scores, groups, scale_rewards=default):
        assert type(scale_rewards) is type(default)
        return tdref.grpo_advantages(scores, groups=groups, scale=bool(scale_rewards))

    assert check(grpo, against="grpo_advantages", fixed=fixed).passed


@pytest.mark.slow
def test_padding_is_not_blamed_without_a_mask():
    report = mismatch(lambda x: (x - x.mean(1, keepdims=True)) / x.std(), against="whiten")
    assert report.faults == ["whitened-row-by-row"]


def test_code_for_the_last_axis_is_not_taken_to_mix_columns():
    def to_go(rewards, mask):
        return np.flip(np.flip(rewards * mask, -1).cumsum(-1), -1)

    assert check(to_go, against="token_returns", fixed={"gamma": 1}).passed


def by_lengths(rewards, seq_lens):
    parts = np.split(rewards, np.cumsum(seq_lens)[:-1])
    return np.concatenate([part[::-1].cumsum()[::-1] for part in parts])


def by_positions(rewards, position_ids):
    assert set(np.diff(position_ids)[position_ids[1:] > 0]) <= {1}
    return by_lengths(rewards, np.diff([*np.flatnonzero(position_ids == 0), len(rewards)]))


@pytest.mark.filterwarnings("ignore::tdref.CoverageWarning")
@pytest.mark.parametrize("subject", [by_lengths, by_positions])
def test_other_ways_to_mark_packed_sequences(subject):
    limits = check(subject, against="token_returns", fixed={"gamma": 1}).not_covered
    assert not any("packed" in limit for limit in limits)
