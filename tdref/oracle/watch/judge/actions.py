"""Checks that the action in each row of a loss is the action that was played in that step.

The two need not be equal, because a script may scale, clip or squash an action before it plays it.
All of those keep the actions' order. Shuffled rows, or noise that is added later, do not.
"""

import numpy as np

from tdref.oracle.diagnose.report import number
from tdref.oracle.watch.judge.bootstraps import is_squashed
from tdref.oracle.watch.judge.critic_loss import CriticLoss
from tdref.oracle.watch.judge.findings import Findings
from tdref.oracle.watch.judge.steps import UNKNOWN, Indices
from tdref.oracle.watch.planted import Floats, planted_samples
from tdref.oracle.watch.trace import GradientRecord, Head

_FEWEST_STEPS = 30  # With fewer, a correlation says little.
_HIGH_CORRELATION = 0.8  # Even a hard clip leaves this much.
_LOW_CORRELATION = 0.5  # Below this, the two are unrelated.
_FEWEST_CLIPPED_ACTIONS = 3
_SHARE_BEYOND_REACH = 0.1  # Of the actions that were played once training had begun.
_ROUNDING = 1e-3  # Relative to the range of the actions. It allows for storage in float16.


def check_actions(findings: Findings, records: list[GradientRecord], row_steps: Indices) -> None:
    """`row_steps` has the step of each row of the records."""
    steps = findings.steps
    stored = [record.actions for record in records if record.actions is not None]
    if len(stored) < len(records):
        return
    is_known = (row_steps != UNKNOWN) & ~steps.filler[row_steps]
    known_steps = row_steps[is_known]
    trained = np.concatenate([actions[:, 0] for actions in stored])[is_known]
    played = steps.actions[known_steps]
    step_count = len(np.unique(known_steps))
    if step_count < _FEWEST_STEPS or not played.size or not np.ptp(played, axis=0).any():
        return
    if _indexes_a_table_of_actions(trained, played[:, 0], step_count):
        return

    with np.errstate(all="ignore"):
        correlation = np.nan_to_num(np.corrcoef(trained, played.T)[0, 1:]).max()
    was_visited_once = np.bincount(steps.states)[steps.states[known_steps]] == 1
    keeps_order = _keeps_order(trained[was_visited_once], played[was_visited_once], np.ptp(played))
    if keeps_order and correlation > _HIGH_CORRELATION:
        return

    # A script may mix the dimensions of an action on purpose, which changes their order.
    is_certain = correlation < _LOW_CORRELATION or (played.shape[1] == 1 and not keeps_order)
    if is_certain and findings.states_are_certain:
        example = (
            "the actions in the loss and the actions that were played\n"
            f"  have a correlation of {correlation:.2f}, and are not in the same order of size"
        )
        findings.add_fault("actions-misaligned", records, example)
    else:
        findings.add_doubt(
            f"Some actions in the loss at {records[0].line} differ from those that were played."
        )


def _indexes_a_table_of_actions(trained: Floats, played: Floats, step_count: int) -> bool:
    """Whether there are few trained values, and each always stands for the same played action."""
    distinct_pairs = np.unique(np.column_stack([trained, played]), axis=0)
    return len(distinct_pairs) == len(np.unique(trained)) < step_count / 2


def _keeps_order(trained: Floats, played: Floats, played_range: float) -> bool:
    """Whether some dimension of the played action never falls as the trained one rises."""
    for dimension in played.T:
        in_trained_order = dimension[np.lexsort([dimension, trained])]
        if (np.diff(in_trained_order) >= -_ROUNDING * played_range).all():
            return True
    return False


def check_for_clipped_actions(findings: Findings, records: list[GradientRecord]) -> None:
    """A sample of a Gaussian policy never lies exactly on a bound, unless it was clipped to it."""
    half_ranges = findings.steps.info.action_half_ranges
    clipped_states: set[int] = set()
    for record in records:
        if half_ranges and record.actions is not None:
            is_on_bound = np.isin(abs(record.actions), [1, *half_ranges]).any(axis=1)
            clipped_states.update(record.keys[is_on_bound & (record.values != 0)].tolist())
    # A discrete policy may also drive continuous actions, and its action may be the index 1.
    actions = np.concatenate([[0], *(r.actions.ravel() for r in records if r.actions is not None)])
    if len(clipped_states) >= _FEWEST_CLIPPED_ACTIONS and (actions != actions.round()).any():
        example = (
            f"{len(clipped_states):,} of the actions in the loss\n"
            "  lie exactly on a bound of the action space"
        )
        findings.add_fault("clipped-action-stored", records, example)


def check_range_of_actions(findings: Findings, loss: CriticLoss, target_network: Head) -> None:
    """SAC's critic must get stored actions and the actor's new ones in the same units."""
    keys, new_actions = target_network.latest_keys, target_network.latest_actions
    stored = [record.actions[:, 0] for record in loss.records if record.actions is not None]
    if keys is None or new_actions is None or len(stored) < len(loss.records):
        return
    if not is_squashed(target_network):
        return
    reach, centre = np.polyfit(np.tanh(planted_samples(keys, 1))[:, 0], new_actions[:, 0], 1)
    distances = abs(np.concatenate(stored) - centre)
    is_beyond = distances > abs(reach) * (1 + _ROUNDING)
    if not is_beyond.any():
        return

    text = (
        f"The critic is trained on actions as large as {number(distances.max(), 3)}, but the "
        f"actor's actions reach it with a size of at most {number(abs(reach), 3)}."
    )
    fix = "scale the actor's action in the same way for the buffer and for the critic"
    steps = loss.all_rows.steps
    is_from_actor = (steps != UNKNOWN) & (findings.steps.first_round[steps] > 0)
    has_enough = len(np.unique(steps[is_from_actor])) >= _FEWEST_STEPS
    if has_enough and is_beyond[is_from_actor].mean() > _SHARE_BEYOND_REACH:
        findings.add_difference(text, fix, loss.records)
    else:  # Only the random actions of the warm-up may be so large.
        findings.add_doubt(text, f"{fix.capitalize()},\nand up to the bounds of the action space.")
