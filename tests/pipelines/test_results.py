import numpy as np
import pytest
import torch

from tdref import pipelines
from tdref.oracle.signals import FaultSeen
from tests.pipelines.cases import scripted

CASE = scripted(".t..", "T...")
OBSERVATIONS, NUMBERS = CASE.raw("observations").reshape(-1, 3), CASE.raw("rewards").ravel()


@pytest.mark.parametrize("layout", ["TB", "BT", "TB1", "BT1"])
def test_any_order_and_repeats_give_the_cases_layout(layout):
    case, order = scripted(".t..", "T...", layout=layout), [7, 3, 3, 0, 1, 2, 6, 5, 4, 7]
    numbers = torch.tensor(NUMBERS[order], requires_grad=True)
    rows, doubled = pipelines.as_rows(case, OBSERVATIONS[order], numbers, 2 * numbers[:, None])
    assert rows.tolist() == case.rewards.tolist()
    assert doubled.tolist() == (2 * case.rewards).tolist()


def test_steps_never_produced_are_masked_and_spare_steps_dropped():
    rows = pipelines.as_rows(CASE, [[1, 1, 0], [4, 0, 0], [4, 0, 1]], [5.0, 6.0, 7.0])
    assert rows.tolist() == [[None, None], [None, 5], [None, None], [None, None]]
    assert pipelines.as_rows(CASE, [], []).mask.all()


def test_repeats_may_differ_by_rounding_alone():
    twice = [[1, 1, 0]] * 2
    assert pipelines.as_rows(CASE, twice, [100.0, 100.00001]).count() == 1
    for other in (100.01, np.nan):
        with pytest.raises(FaultSeen, match="step 1 of column 1 was produced as both") as seen:
            pipelines.as_rows(CASE, twice, [100.0, other])
        assert seen.value.fault == "contradictory-samples"


@pytest.mark.parametrize(
    ("observations", "result", "message"),
    [
        (OBSERVATIONS / 3, NUMBERS, "normalises observations"),
        ([[0, 2, 0]], [1.0], r"holds \[0.0, 2.0, 0.0\]"),
        ([[-1, 0, 0]], [1.0], "holds"),
        ([[np.nan, 0, 0]], [1.0], "holds"),
        (OBSERVATIONS.T, NUMBERS, "on its last axis"),
        (OBSERVATIONS, NUMBERS[1:], "one number for each observation"),
        (CASE.observations, CASE.rewards.T, "one number for each observation"),
    ],
)
def test_bad_input_is_named(observations, result, message):
    with pytest.raises(ValueError, match=message):
        pipelines.as_rows(CASE, observations, result)


def test_wrapping_steps_fill_a_ring_with_the_case_alone():
    steps = pipelines.wrapping_steps(CASE)
    ring = {i % 4: step.observation[0, 0] for i, step in enumerate(steps)}
    assert list(ring.values()) == [2, 3, 0, 1]
    assert all(step.terminated.all() and (step.observation[:, 0] >= 4).all() for step in steps[:2])


@pytest.mark.slow
def test_the_lookup_critic_survives_training():
    critic, observations = pipelines.LookupCritic(CASE), torch.tensor(CASE.next_observations)
    critic(observations).square().sum().backward()
    torch.optim.SGD(critic.parameters(), lr=1).step()
    assert critic(observations).tolist() == CASE.next_values[..., None].tolist()


def test_the_lookup_critic_runs_under_vmap_and_past_the_end():
    observations = torch.tensor([[0.0, 0, 0], [1, 0, 1], [4, 1, 0], [9, 1, 0], [9, 1, 1]])
    values = torch.vmap(pipelines.LookupCritic(CASE))(observations[None])
    assert values[0, :, 0].tolist() == CASE.critic(observations).tolist()


def one_sample(observation, successor, terminated):
    return pipelines.replay_targets(
        CASE,
        observations=[observation],
        rewards=[3.0],
        next_observations=[successor],
        terminated=[terminated],
        discounts=0.5,
    )


def test_a_sample_bootstraps_unless_it_is_terminated():
    assert one_sample([1, 0, 0], [1, 0, 1], 0.0)[1, 0] == 3 + 0.5 * CASE.next_values[1, 0]
    assert one_sample([0, 1, 0], [np.nan] * 3, 1.0)[0, 1] == 3


def test_a_stored_filler_row_is_seen():
    with pytest.raises(FaultSeen, match="follows step 1 of column 0") as seen:
        one_sample([1, 0, 1], [2, 0, 0], False)
    assert seen.value.fault == "autoreset-filler-row"
