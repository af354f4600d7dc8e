"""The ways in which a target may value the next state, given the networks that a script has.

A *head* is a network's last layer. Its outputs are planted, so they are known for every state. A
`Bootstrap` is one way to make the next state's value from them, such as "the maximum of this head".
In the text of a formula, ⁻ marks a head that is not being trained, such as a target network.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np

import tdref
from tdref.oracle.watch.judge.hyperparameters import Hyperparameters
from tdref.oracle.watch.judge.steps import Indices
from tdref.oracle.watch.planted import (
    Floats,
    Keys,
    planted_log_probs,
    planted_samples,
    random_table,
)
from tdref.oracle.watch.trace import EnvironmentInfo, Head

Arguments = dict[str, Floats]  # Arguments of a reference function, by name.
# These limits bound the search when a script has a large ensemble.
_MOST_VALUE_HEADS = 12
_MOST_DISTRIBUTIONAL_HEADS = 4
_MOST_QUANTILE_PAIRS = 2**18  # At a time, to bound the memory.


@dataclass(frozen=True, eq=False)
class Bootstrap:
    reference: str  # The function of tdref that a report names for this target.
    text: str
    heads: tuple[Head, ...]
    # From the keys of next states, and the actions taken in them, to the arguments of
    # `computed_by`.
    arguments: Callable[[Keys, Indices], Arguments]
    computed_by: str = "n_step_returns"  # This one takes a plain `next_values`.
    uses_next_action: bool = False
    atoms: Floats | None = None
    # For a distribution: the gradient that targets [row, atom] cause in the outputs [row, atom].
    loss_gradient: Callable[[Floats, Floats], Floats] | None = None

    @property
    def is_plain_value(self) -> bool:
        return self.computed_by == "n_step_returns"

    @property
    def has_entropy_term(self) -> bool:
        return self.computed_by == "sac_targets"


def _zero_values(keys: Keys, actions: Indices) -> Arguments:
    return {"next_values": np.zeros(len(keys))}


NO_BOOTSTRAP = Bootstrap("discounted_returns", "0", (), _zero_values)


def _next_values(reference: Callable[..., Floats], **tables: Floats | Indices) -> Arguments:
    """A reference's value of the next state is its target for a reward of 0 and a γ of 1."""
    rewards = np.zeros(len(tables["next_q"]))
    return {"next_values": reference(rewards, gamma=1, **tables)}


def _state_value(head: Head, keys: Keys, actions: Indices) -> Arguments:
    return {"next_values": head.outputs(keys)[:, 0]}


def _greedy_value(head: Head, keys: Keys, actions: Indices) -> Arguments:
    return _next_values(tdref.q_learning_targets, next_q=head.outputs(keys))


def _double_q_value(chooser: Head, head: Head, keys: Keys, actions: Indices) -> Arguments:
    return _next_values(
        tdref.double_q_targets, next_q=chooser.outputs(keys), next_target_q=head.outputs(keys)
    )


def _value_of_next_action(head: Head, keys: Keys, actions: Indices) -> Arguments:
    return _next_values(
        tdref.sarsa_targets, next_q=head.outputs(keys), next_actions=actions % head.width
    )


def _twin_critics(heads: tuple[Head, ...], keys: Keys, actions: Indices) -> Arguments:
    return {"next_critics": np.hstack([head.outputs(keys) for head in heads])}


def _twin_critics_and_log_prob(
    heads: tuple[Head, ...], action_size: int, log_stretch: float, keys: Keys, actions: Indices
) -> Arguments:
    """log π of a Gaussian sample that tanh squashes, and that may be stretched to the bounds."""
    log_slope_of_tanh = np.log(1 - np.tanh(planted_samples(keys, action_size)) ** 2)
    log_probs = (planted_log_probs(keys, action_size) - log_slope_of_tanh).sum(axis=1) - log_stretch
    return _twin_critics(heads, keys, actions) | {"next_log_probs": log_probs}


def value_bootstraps(
    critic: Head, heads: list[Head], trained: Collection[Head], info: EnvironmentInfo
) -> list[Bootstrap]:
    """For a critic whose outputs are values. Bootstraps from the critic itself come first."""
    others = [head for head in heads if head.width == critic.width and head is not critic]
    alike = [critic, *others][:_MOST_VALUE_HEADS]
    found: list[Bootstrap] = []
    for head in alike:
        mark = "" if head in trained else "⁻"
        if head.width > 1:
            found += _discrete_action_bootstraps(critic, head, f"Q{mark}")
        elif not head.takes_actions:
            arguments = partial(_state_value, head)
            found.append(Bootstrap("n_step_returns", f"V{mark}(s′)", (head,), arguments))
    with_actions = [head for head in alike if head.takes_actions and head.width == 1]
    return [*found, *_continuous_action_bootstraps(with_actions, trained, info)]


def _discrete_action_bootstraps(critic: Head, head: Head, q: str) -> Iterator[Bootstrap]:
    yield Bootstrap("q_learning_targets", f"max {q}(s′, ·)", (head,), partial(_greedy_value, head))
    if head is not critic:
        arguments = partial(_double_q_value, critic, head)
        yield Bootstrap("double_q_targets", f"{q}(s′, argmax Q(s′, ·))", (head,), arguments)
    arguments = partial(_value_of_next_action, head)
    yield Bootstrap("sarsa_targets", f"{q}(s′, a′)", (head,), arguments, uses_next_action=True)


def _continuous_action_bootstraps(
    heads: list[Head], trained: Collection[Head], info: EnvironmentInfo
) -> Iterator[Bootstrap]:
    online = tuple(head for head in heads if head in trained)
    targets = tuple(head for head in heads if head not in trained)
    subsets = [targets, online, *combinations(targets, 2), *((head,) for head in heads)]
    # A script may or may not count the stretch from ±1 to the action's bounds in log π.
    log_stretches = {0.0, float(np.log(info.action_half_ranges).sum())} - {np.inf}
    for subset in dict.fromkeys(filter(None, subsets)):
        text = "Q(s′, a′)" if subset[0] in trained else "Q⁻(s′, a′)"
        if len(subset) > 1:
            text = f"min {text}"
        yield Bootstrap("td3_targets", text, subset, partial(_twin_critics, subset), "td3_targets")
        for log_stretch in log_stretches:
            action_size = len(info.action_half_ranges)
            arguments = partial(_twin_critics_and_log_prob, subset, action_size, log_stretch)
            soft_text = f"({text} − α·log π(a′|s′))"
            yield Bootstrap("sac_targets", soft_text, subset, arguments, "sac_targets")


def softmax(logits: Floats) -> Floats:
    return np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)


def _cross_entropy_gradient(targets: Floats, logits: Floats) -> Floats:
    return targets.sum(axis=-1, keepdims=True) * softmax(logits) - targets


def quantile_loss_gradient(kappa: float, targets: Floats, quantiles: Floats) -> Floats:
    """The gradient of `tdref.quantile_loss` in the quantiles, up to a positive factor."""
    count = quantiles.shape[1]
    tau = (np.arange(count)[:, None] + 0.5) / count
    chunk = _MOST_QUANTILE_PAIRS // count**2 + 1
    gradients = []
    for start in range(0, len(quantiles), chunk):
        rows = slice(start, start + chunk)
        errors = targets[rows, None, :] - quantiles[rows, :, None]
        huber_slopes = errors.clip(-kappa, kappa) if kappa else np.sign(errors)
        gradients.append(-(abs(tau - (errors < 0)) * huber_slopes).sum(axis=2))
    return np.concatenate(gradients)


def _distributions(
    layout: Head,
    num_actions: int,
    are_logits: bool,
    heads: dict[str, Head],
    keys: Keys,
    actions: Indices,
) -> Arguments:
    tables = {
        name: layout.split_by_action(head.outputs(keys), num_actions)
        for name, head in heads.items()
    }
    return {name: softmax(table) for name, table in tables.items()} if are_logits else tables


def distributional_bootstraps(
    critic: Head,
    heads: list[Head],
    are_logits: bool,
    num_actions: int,
    hyperparameters: Hyperparameters,
) -> Iterator[Bootstrap]:
    """For a critic whose outputs are the logits of atoms (C51), or else quantiles (QR-DQN)."""
    distributions = partial(_distributions, critic, num_actions, are_logits)
    others = [head for head in heads if head.width == critic.width and head is not critic]
    for head in (*others[:_MOST_DISTRIBUTIONAL_HEADS], critic):
        z = "Z" if head is critic else "Z⁻"
        greedy, double = f"{z}(s′, argmax E {z}(s′, ·))", f"{z}(s′, argmax E Z(s′, ·))"
        if not are_logits:
            name, arguments = "quantile_targets", partial(distributions, {"next_quantiles": head})
            for kappa in dict.fromkeys([*hyperparameters.named("kappa|huber"), 1.0, 0.0]):
                gradient = partial(quantile_loss_gradient, kappa)
                yield Bootstrap(name, greedy, (head,), arguments, name, loss_gradient=gradient)
            continue
        inputs = {
            greedy: {"next_probs": head},
            double: {"next_probs": head, "next_online_probs": critic},
        }
        grids = [grid for grid in hyperparameters.grids if len(grid) * num_actions == critic.width]
        for text, named_heads in inputs.items():
            for atoms in grids:
                yield Bootstrap(
                    reference="categorical_targets",
                    text=text,
                    heads=(head,),
                    arguments=partial(distributions, named_heads),
                    computed_by="categorical_targets",
                    atoms=atoms,
                    loss_gradient=_cross_entropy_gradient,
                )


def gradient_fingerprint(gradients: Floats) -> Floats:
    """One number for each row of gradients: its direction, projected on a fixed random vector.

    It does not depend on the loss's scale, so a distribution can be compared like a plain target.
    """
    lengths = np.linalg.norm(gradients, axis=1).clip(min=1e-300)
    random_vector = random_table(0, np.zeros(1, np.int64), gradients.shape[1])[0]
    return gradients @ random_vector / lengths
