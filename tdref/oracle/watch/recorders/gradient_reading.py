"""Works out from a loss's derivatives what it asks of each planted output.

Suppose that a loss is a weighted squared error, w·(V − y)². Its gradient in the output V is
g = 2w·(V − y) and its curvature is h = 2w, so the target is y = V − g/h. That holds whatever the
weights, the batch size and the reduction are, and it needs no knowledge of the script's code.

The curvature comes from two Hessian-vector products. If the Hessian is diagonal, its product with
ones is that diagonal, and its product with a random vector is the diagonal times that vector. If
the two disagree, the rows are coupled, as they are when a target was not detached.

The gradient at a log-probability needs no curvature: it is minus the weight that the actor gets.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tdref.oracle.diagnose.regression import fit_scale
from tdref.oracle.watch.planted import DISTRIBUTION_AMPLITUDE, Floats, Keys
from tdref.oracle.watch.trace import GradientKind, GradientRecord, Head

# Relative to the largest entry: far above the rounding of float32, and far below a real effect.
_ROUNDING = 1e-4
_FAINTEST_COUPLING = 1e-6


class OutputRows(NamedTuple):
    """The rows of all the calls of one head in one loss."""

    keys: Keys
    numbers: Floats  # [row, width]
    gradient: Floats  # [row, width]
    actions: Floats | None


class Curvature(NamedTuple):
    """Products of the loss's Hessian in those rows. Each has the shape of their gradient."""

    times_ones: Floats
    probe: Floats  # From `random_probe`.
    times_probe: Floats
    # The Hessian's column at the entry where `times_probe` shows the strongest coupling.
    strongest_column: Callable[[], Floats]
    depends_on_policy: bool  # Whether the gradient depends on any log-probability.


def random_probe(shape: tuple[int, ...]) -> Floats:
    return np.random.default_rng(0).uniform(1, 2, shape)


def read_gradient(
    outputs: OutputRows,
    head: Head | None,
    num_actions: int,
    find_curvature: Callable[[], Curvature | None],
) -> GradientRecord | None:
    """`head` is None for log-probabilities. The curvature is None if the loss has none."""
    gradient = outputs.gradient
    if not gradient.any():
        return None
    if not np.isfinite(gradient).all():
        return GradientRecord(GradientKind.UNSUPPORTED)
    if head is None:
        weights = -gradient.mean(axis=1)
        return GradientRecord(GradientKind.POLICY_WEIGHTS, outputs.keys, weights, outputs.actions)

    # Adding a constant to all logits changes no probability, so their gradients sum to 0.
    sums_to_zero = (abs(gradient.sum(axis=1)) <= _ROUNDING * abs(gradient).max()).all()
    if head.width == num_actions > 1 and sums_to_zero:
        return _read_softmax_policy(outputs)
    if head.amplitude == DISTRIBUTION_AMPLITUDE and (gradient != 0).sum(axis=1).max() > 1:
        return read_distribution(outputs, head, num_actions)
    curvature = find_curvature()
    if curvature is None:
        return GradientRecord(GradientKind.UNSUPPORTED)
    return _read_values(outputs, head, curvature)


def is_dueling_pair(advantages: OutputRows, values: OutputRows, num_actions: int) -> bool:
    """Whether the loss reads the two as V + A − mean A, for each atom if there are several."""
    (rows, atoms), width = values.gradient.shape, advantages.gradient.shape[1]
    if num_actions < 2 or width != atoms * num_actions or not values.gradient.any():
        return False
    if not np.array_equal(advantages.keys, values.keys):
        return False
    of_sum = gradient_of_dueling_sum(advantages, values, num_actions).reshape(rows, -1, atoms)
    errors = of_sum.sum(axis=1) - values.gradient
    has_one_action = (of_sum.any(axis=2).sum(axis=1) <= 1).all()
    return bool(has_one_action and abs(errors).max() <= _ROUNDING * abs(values.gradient).max())


def gradient_of_dueling_sum(advantages: OutputRows, values: OutputRows, num_actions: int) -> Floats:
    """Subtracting the mean advantage spreads a share of the gradient over all actions."""
    gradient = advantages.gradient + np.tile(values.gradient, num_actions) / num_actions
    largest = abs(values.gradient).max(axis=1, keepdims=True)
    by_action = gradient.reshape(len(gradient), num_actions, -1)
    is_trained = abs(by_action).max(axis=2) > _ROUNDING * largest
    return (by_action * is_trained[:, :, None]).reshape(gradient.shape)


def _read_softmax_policy(outputs: OutputRows) -> GradientRecord:
    """A policy that is written by hand. With the weight w, its gradient is −w·(one_hot − p).

    The action that was played is not known here, so each row gets the w that each action would
    mean.
    """
    probs = np.exp(outputs.numbers) / np.exp(outputs.numbers).sum(axis=1, keepdims=True)
    negative_entropy = (probs * np.log(probs)).sum(axis=1, keepdims=True)
    entropy_gradient = probs * (np.log(probs) - negative_entropy)
    return GradientRecord(
        GradientKind.POLICY_WEIGHTS,
        outputs.keys,
        values=-outputs.gradient / (1 - probs),
        entropy_weights=entropy_gradient / (1 - probs),
    )


def with_entropy_bonus(records: list[GradientRecord], entropy_slope: float) -> list[GradientRecord]:
    """The records of one loss. A bonus that is computed from the logits is no policy weight."""
    policies = [record for record in records if record.kind is GradientKind.POLICY_WEIGHTS]
    if any(record.head is None for record in policies):
        for record in policies:
            if (slope := slope_if_only_entropy(record)) is not None:
                entropy_slope += slope
                records = [each for each in records if each is not record]
    for record in policies:
        record.entropy_slope = entropy_slope
    return records


def slope_if_only_entropy(record: GradientRecord) -> float | None:
    """The loss's derivative in a row's entropy, if a softmax policy has no other gradient."""
    if record.entropy_weights is None:
        return None
    slope = fit_scale(record.entropy_weights, record.values)
    errors = abs(slope * record.entropy_weights - record.values)
    return slope if errors.max() <= _ROUNDING * abs(record.values).max() else None


def read_distribution(outputs: OutputRows, head: Head, num_actions: int) -> GradientRecord:
    """The gradient lies in the outputs of one action, which shows how the outputs are laid out."""
    rows = outputs.gradient.any(axis=1)
    for atoms_first in (False, True):
        head.atoms_first = atoms_first
        by_action = head.split_by_action(outputs.gradient[rows], num_actions)
        is_trained = by_action.any(axis=2)
        if (is_trained.sum(axis=1) == 1).all():
            actions = is_trained.argmax(axis=1)
            return GradientRecord(
                GradientKind.DISTRIBUTIONAL,
                outputs.keys[rows],
                values=by_action[is_trained],
                actions=actions[:, None].astype(float),
                columns=actions,
            )
    return GradientRecord(GradientKind.UNSUPPORTED)


def _read_values(outputs: OutputRows, head: Head, hessian: Curvature) -> GradientRecord:
    gradient, curvature, probed = outputs.gradient, hessian.times_ones, hessian.times_probe
    if hessian.depends_on_policy and not head.takes_actions:
        return GradientRecord(GradientKind.POLICY_LOSS_IN_CRITIC)
    if not probed.any():
        return GradientRecord(GradientKind.LINEAR, outputs.keys, gradient)
    off_diagonal = abs(probed - curvature * hessian.probe)
    if off_diagonal.max() > _ROUNDING * abs(probed).max():
        return _read_coupling(outputs, off_diagonal, hessian.strongest_column(), head.takes_actions)
    moves_away = bool((curvature <= 0).all())  # The loss was negated.
    if moves_away:
        gradient, curvature = -gradient, -curvature
    if ((gradient != 0) & (curvature <= 0)).any():
        return GradientRecord(GradientKind.UNSUPPORTED)

    # A state value that is on its target still counts. An action that was not taken does not.
    rows, columns = np.nonzero(curvature > 0 if head.width == 1 else gradient)
    targets = outputs.numbers[rows, columns] - gradient[rows, columns] / curvature[rows, columns]
    actions = None if outputs.actions is None else outputs.actions[rows]
    if head.width > 1:
        actions = columns[:, None].astype(float)
    return GradientRecord(
        GradientKind.VALUE_TARGETS,
        outputs.keys[rows],
        targets,
        actions,
        columns,
        moves_away=moves_away,
    )


def _read_coupling(
    outputs: OutputRows, off_diagonal: Floats, column: Floats, takes_actions: bool
) -> GradientRecord:
    """List the most strongly coupled state first, and then the states that it is coupled to."""
    is_coupled = (abs(column) > _FAINTEST_COUPLING * abs(column).max()).any(axis=1)
    has_gradient = outputs.gradient.any(axis=1)
    if np.ptp(outputs.gradient.sum(axis=1)) == 0 and not takes_actions:  # The square of a mean.
        return GradientRecord(GradientKind.LINEAR, outputs.keys, outputs.gradient)
    if is_coupled[has_gradient].all() and has_gradient.sum() > 2:
        return GradientRecord(GradientKind.UNSUPPORTED)  # Such as the square root of a mean.
    first = outputs.keys[off_diagonal.max(axis=1).argmax()]
    return GradientRecord(GradientKind.COUPLED_ROWS, np.r_[first, outputs.keys[is_coupled]])
