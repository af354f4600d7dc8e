"""Small right and faulty n-step replay buffers, under the real oracle."""

from collections import deque

import numpy as np
import pytest

import tdref
from tdref import pipelines

FIELDS = ("observations", "rewards", "next_observations", "terminated", "discounts")


def sample_of(window, gamma, discount=None):
    rewards = sum(gamma**k * float(step.reward) for k, step in enumerate(window))
    discount = gamma ** len(window) if discount is None else discount
    last = window[-1]
    return window[0].observation, rewards, last.next_observation, last.terminated, discount


def as_targets(case, samples):
    fields = {name: [sample[k] for sample in samples] for k, name in enumerate(FIELDS)}
    return pipelines.replay_targets(case, **fields)


def ring(case, gamma, n, fault):
    """Stores single steps, and builds each window when it is sampled."""
    size, steps = case.shape[0], pipelines.wrapping_steps(case)
    slots = {i % size: step for i, step in enumerate(steps)}
    newest = None if fault == "no write head" else (len(steps) - 1) % size
    samples = []
    for start in range(size):
        window = []
        for slot in (start + np.arange(n)) % size:
            window.append(slots[slot])
            ends = slots[slot].terminated if fault == "ignores time limits" else slots[slot].done
            if ends or slot == newest or (fault == "no wrap" and slot == size - 1):
                break
        discount = {"full discount": gamma**n, "plain discount": gamma}.get(fault)
        samples.append(sample_of(window, gamma, discount))
        if fault == "stores twice":
            samples.append(sample_of(window[:1], gamma))
    return as_targets(case, samples)


def queue(case, gamma, n, flushes):
    """Builds each window as its steps arrive. The last steps are still waiting."""
    waiting, samples = deque(), []
    for step in pipelines.wrapping_steps(case):
        waiting.append(step)
        while len(waiting) == n or (waiting and step.done and flushes):
            samples.append(sample_of(waiting, gamma))
            waiting.popleft()
        if step.done:
            waiting.clear()
    return as_targets(case, samples)


def check(buffer, option, against=tdref.n_step_returns, **options):
    def subject(case, gamma, n):
        return buffer(case, gamma, n, option)

    return tdref.check(subject, against=against, max_steps=8, **options)


@pytest.mark.first_by_default
@pytest.mark.parametrize(
    "against",
    [
        tdref.n_step_returns,
        tdref.sarsa_targets,
        tdref.q_learning_targets,
        tdref.expected_sarsa_targets,
        tdref.double_q_targets,
        tdref.td3_targets,
    ],
)
def test_a_right_ring_passes_against_every_target(against):
    assert not check(ring, None, against).unsampled


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "names"),
    [
        ("no write head", ["replay-crosses-write-head"]),
        ("no wrap", []),
        ("ignores time limits", ["n-step-crosses-episode"]),
        ("full discount", ["n-step-short-window-discount"]),
        ("plain discount", ["n-step-gamma-not-powered"]),
        ("stores twice", ["contradictory-samples"]),
    ],
)
def test_a_faulty_ring_is_caught(fault, names):
    with pytest.raises(tdref.Mismatch) as mismatch:
        check(ring, fault)
    assert mismatch.value.report.faults == names


def test_steps_that_wait_for_their_window_may_be_missing():
    report = check(queue, True)
    assert report.unsampled and "the newest n steps" in str(report)


def test_steps_lost_at_an_episodes_end_are_a_fault():
    with pytest.raises(tdref.Mismatch, match="no result came back for t = 0") as mismatch:
        check(queue, False)
    assert mismatch.value.report.faults == ["steps-never-sampled"]
