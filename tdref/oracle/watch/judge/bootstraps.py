"""The ways in which a target may value the next state, given the networks that a script has.

A *head* is a network's last layer. Its outputs are planted, so they are known for every state. A
`Bootstrap` is one way to make the next state's value from them, such as "the maximum of this head".
In the text of a formula, ⁻ marks a head that is not being trained, such as a target network.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

import tdref
from tdref.oracle.watch.judge.hyperparameters import Hyperparameters
from tdref.oracle.watch.judge.steps import Indices
from tdref.oracle.watch.planted import (
    Floats,
    Keys,
    log_softmax,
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
_FEWEST_ACTIONS_FOR_A_LINE = 8
_EXACT_LINE = (
    1e-4  # On the planted samples, tanh departs from a line by about a hundred times this.
)


class NextStates(NamedTuple):
    """The states that some steps led to. Each array has one entry for each step."""

    keys: Keys
    actions: Indices  # Those that were taken next.
    from_keys: Keys  # The state and the action of the step itself. Only a fault reads them.
    from_actions: Indices


@dataclass(frozen=True, eq=False)
class Bootstrap:
    reference: str  # The function of tdref that a report names for this target.
    text: str
    heads: tuple[Head, ...]
    arguments: Callable[[NextStates], Arguments]  # Those of the function `computed_by`.
    computed_by: str = "n_step_returns"  # This one takes a plain `next_values`.
    uses_next_action: bool = False
    atoms: Floats | None = None
    # For a distribution: the gradient that targets [row, atom] cause in the outputs [row, atom].
    loss_gradient: Callable[[Floats, Floats], Floats] | None = None
    policy: Head | None = None  # The logits that weigh the actions, as in discrete SAC.
    fault: str | None = None  # Set if no right method values the next state in this way.

    @property
    def is_plain_value(self) -> bool:
        return self.computed_by == "n_step_returns"

    @property
    def has_entropy_term(self) -> bool:
        return self.computed_by == "sac_targets"

    @property
    def value_text(self) -> str:
        """`text` without its entropy term."""
        return self.text.replace(" − α·log π(a′|s′)", "")


def constant_values(value: float, states: NextStates) -> Arguments:
    return {"next_values": np.full(len(states.keys), value)}


NO_BOOTSTRAP = Bootstrap("discounted_returns", "0", (), partial(constant_values, 0.0))


def _next_values(reference: Callable[..., Floats], **tables: Floats | Indices) -> Arguments:
    """A reference's value of the next state is its target for a reward of 0 and a γ of 1."""
    rewards = np.zeros(len(tables["next_q"]))
    return {"next_values": reference(rewards, gamma=1, **tables)}


def _state_value(head: Head, states: NextStates) -> Arguments:
    return {"next_values": head.outputs(states.keys)[:, 0]}


def _greedy_value(head: Head, states: NextStates) -> Arguments:
    return _next_values(tdref.q_learning_targets, next_q=head.outputs(states.keys))


def _double_q_value(chooser: Head, head: Head, states: NextStates) -> Arguments:
    next_q, next_target_q = chooser.outputs(states.keys), head.outputs(states.keys)
    return _next_values(tdref.double_q_targets, next_q=next_q, next_target_q=next_target_q)


def _value_of_next_action(head: Head, states: NextStates) -> Arguments:
    next_q, next_actions = head.outputs(states.keys), states.actions % head.width
    return _next_values(tdref.sarsa_targets, next_q=next_q, next_actions=next_actions)


def _twin_critics(heads: tuple[Head, ...], states: NextStates) -> Arguments:
    return {"next_critics": np.hstack([head.outputs(states.keys) for head in heads])}


class GaussianLogProb(NamedTuple):
    """One way to compute log π for a Gaussian sample, which tanh may squash."""

    action_size: int
    log_stretch: float = 0.0  # Of the stretch from ±1 to the action's bounds, if it is counted.
    tanh_weight: float = -1.0  # Of the logarithm of tanh's slope.

    def at(self, keys: Keys) -> Floats:
        log_slopes = np.log(1 - np.tanh(planted_samples(keys, self.action_size)) ** 2)
        log_probs = planted_log_probs(keys, self.action_size) + self.tanh_weight * log_slopes
        return log_probs.sum(axis=1) - self.log_stretch


def soft_twin_critics(
    heads: tuple[Head, ...], log_prob: GaussianLogProb, states: NextStates
) -> Arguments:
    return _twin_critics(heads, states) | {"next_log_probs": log_prob.at(states.keys)}


def soft_mean_over_actions(
    heads: tuple[Head, ...],
    policy: Head,
    combine: Callable[..., Floats],
    states: NextStates,
    policy_keys: Keys | None = None,
) -> Arguments:
    """Discrete SAC's target is SAC's target with each term averaged over the policy's actions."""
    log_probs = log_softmax(policy.outputs(states.keys if policy_keys is None else policy_keys))
    q = combine([head.outputs(states.keys) for head in heads], axis=0)
    return {
        "next_critics": (np.exp(log_probs) * q).sum(axis=1, keepdims=True),
        "next_log_probs": (np.exp(log_probs) * log_probs).sum(axis=1),
    }


def heads_like(critic: Head, heads: list[Head]) -> list[Head]:
    """The critic, and then the heads that may be its twins or its target networks."""
    others = [head for head in heads if head.width == critic.width and head is not critic]
    return [critic, *others][:_MOST_VALUE_HEADS]


def value_bootstraps(
    critic: Head,
    heads: list[Head],
    trained: Collection[Head],
    policies: Collection[Head],
    info: EnvironmentInfo,
) -> list[Bootstrap]:
    """For a critic whose outputs are values. Bootstraps from the critic itself come first."""
    alike = [
        head
        for head in heads_like(critic, heads)
        if head is critic or not (head in policies or head.is_actor)
    ]
    found: list[Bootstrap] = []
    for head in alike:
        mark = "" if head in trained else "⁻"
        if head.width > 1:
            found += _discrete_action_bootstraps(critic, head, f"Q{mark}")
        elif not head.takes_actions:
            arguments = partial(_state_value, head)
            found.append(Bootstrap("n_step_returns", f"V{mark}(s′)", (head,), arguments))
    for policy in (head for head in policies if head.width == critic.width > 1):
        found += discrete_sac_bootstraps(alike, trained, policy)
    with_actions = [head for head in alike if head.takes_actions and head.width == 1]
    return [*found, *_continuous_action_bootstraps(with_actions, trained, info)]


def _discrete_action_bootstraps(critic: Head, head: Head, q: str) -> Iterator[Bootstrap]:
    yield Bootstrap("q_learning_targets", f"max {q}(s′, ·)", (head,), partial(_greedy_value, head))
    if head is not critic:
        arguments = partial(_double_q_value, critic, head)
        yield Bootstrap("double_q_targets", f"{q}(s′, argmax Q(s′, ·))", (head,), arguments)
    arguments = partial(_value_of_next_action, head)
    yield Bootstrap("sarsa_targets", f"{q}(s′, a′)", (head,), arguments, uses_next_action=True)


def _critic_subsets(heads: list[Head], trained: Collection[Head]) -> dict[tuple[Head, ...], str]:
    """The sets of critics whose minimum a target may take, each with its text."""
    online = tuple(head for head in heads if head in trained)
    targets = tuple(head for head in heads if head not in trained)
    subsets = [targets, online, *combinations(targets, 2), *((head,) for head in heads)]
    texts = {}
    for subset in filter(None, subsets):
        text = "Q(s′, a′)" if subset[0] in trained else "Q⁻(s′, a′)"
        texts[subset] = f"min {text}" if len(subset) > 1 else text
    return texts


def discrete_sac_bootstraps(
    heads: list[Head],
    trained: Collection[Head],
    policy: Head,
    combine: Callable[..., Floats] = np.min,
) -> Iterator[Bootstrap]:
    for subset, text in _critic_subsets(heads, trained).items():
        arguments = partial(soft_mean_over_actions, subset, policy, combine)
        mean = f"Σ π(a′|s′)·({text} − α·log π(a′|s′))"
        yield Bootstrap("sac_targets", mean, subset, arguments, "sac_targets", policy=policy)


def _continuous_action_bootstraps(
    heads: list[Head], trained: Collection[Head], info: EnvironmentInfo
) -> Iterator[Bootstrap]:
    for subset, text in _critic_subsets(heads, trained).items():
        yield Bootstrap("td3_targets", text, subset, partial(_twin_critics, subset), "td3_targets")
        for log_prob in right_log_probs(subset[0], info):
            arguments = partial(soft_twin_critics, subset, log_prob)
            soft_text = f"({text} − α·log π(a′|s′))"
            yield Bootstrap("sac_targets", soft_text, subset, arguments, "sac_targets")


def right_log_probs(critic: Head, info: EnvironmentInfo) -> list[GaussianLogProb]:
    size = len(info.action_half_ranges)
    if _actions_follow(critic, lambda samples: samples):
        return [GaussianLogProb(size, tanh_weight=0)]
    log_stretches = {0.0, float(np.log(info.action_half_ranges).sum())} - {np.inf}
    return [GaussianLogProb(size, log_stretch) for log_stretch in sorted(log_stretches)]


def is_squashed(critic: Head) -> bool:
    """Whether the actions that the critic got are Gaussian samples that passed through tanh."""
    return _actions_follow(critic, np.tanh)


def _actions_follow(critic: Head, transform: Callable[[Floats], Floats]) -> bool:
    """Whether the critic's latest actions are the transformed samples, scaled and shifted."""
    if critic.latest_actions is None or critic.latest_keys is None:
        return False
    actions = critic.latest_actions[:, 0]
    if len(np.unique(actions)) < _FEWEST_ACTIONS_FOR_A_LINE:
        return False
    samples = transform(planted_samples(critic.latest_keys, 1))[:, 0]
    errors = np.polyval(np.polyfit(samples, actions, 1), samples) - actions
    return bool(abs(errors).max() < _EXACT_LINE * np.ptp(actions))


def softmax(logits: Floats) -> Floats:
    return np.exp(log_softmax(logits))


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
    states: NextStates,
) -> Arguments:
    tables = {
        name: layout.split_by_action(head.outputs(states.keys), num_actions)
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
    others = heads_like(critic, heads)[1:]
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
