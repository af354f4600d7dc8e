"""Ways to value the next state that no right method uses, such as its worst action's value.

They are tried only if no right `Bootstrap` fits a critic's targets. Each carries the name of a
fault. They need names, because they keep the invariants that `invariants.py` tests.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from tdref.oracle.watch.judge.bootstraps import (
    Arguments,
    Bootstrap,
    GaussianLogProb,
    NextStates,
    discrete_sac_bootstraps,
    is_squashed,
    right_log_probs,
    soft_mean_over_actions,
    soft_twin_critics,
)
from tdref.oracle.watch.judge.steps import Indices
from tdref.oracle.watch.planted import Floats
from tdref.oracle.watch.trace import EnvironmentInfo, Head


def wrong_bootstraps(
    critic: Head, right_ones: list[Bootstrap], trained: Collection[Head], info: EnvironmentInfo
) -> Iterator[Bootstrap]:
    for right in right_ones:
        if right.reference == "q_learning_targets":
            yield from _in_place_of_maximum(right, critic, trained)
        elif right.policy:
            arguments = partial(_with_policy_before, right.heads, right.policy)
            text = right.text.replace("π(a′|s′)", "π(a′|s)")
            yield replace(right, text=text, fault="wrong-next-action", arguments=arguments)
            if len(right.heads) > 1:
                yield from _in_place_of_smaller_twin(right, right.policy, trained)
        elif right.has_entropy_term:
            yield from _with_wrong_log_prob(right, info)


def _in_place_of_maximum(
    right: Bootstrap, critic: Head, trained: Collection[Head]
) -> Iterator[Bootstrap]:
    (head,) = right.heads
    q = "Q" if head in trained else "Q⁻"

    def wrong(text: str, fault: str, arguments: Callable[[NextStates], Arguments]) -> Bootstrap:
        return replace(right, text=text, fault=fault, arguments=arguments)

    yield wrong(f"mean {q}(s′, ·)", "mean-in-place-of-max", partial(_mean_value, head))
    yield wrong(f"{q}(s′, a)", "wrong-next-action", partial(_value_of, _same_action, head))
    for chooser, name in {head: q, critic: "Q"}.items():
        worst = partial(_value_of, partial(_worst_action, chooser), head)
        yield wrong(f"{q}(s′, argmin {name}(s′, ·))", "min-in-place-of-max", worst)
        best_before = partial(_value_of, partial(_best_action_before, chooser), head)
        yield wrong(f"{q}(s′, argmax {name}(s, ·))", "wrong-next-action", best_before)


def _mean_value(head: Head, states: NextStates) -> Arguments:
    return {"next_values": head.outputs(states.keys).mean(axis=1)}


def _value_of(choose: Callable[[NextStates], Indices], head: Head, states: NextStates) -> Arguments:
    rows = np.arange(len(states.keys))
    return {"next_values": head.outputs(states.keys)[rows, choose(states) % head.width]}


def _same_action(states: NextStates) -> Indices:
    return states.from_actions


def _worst_action(chooser: Head, states: NextStates) -> Indices:
    return chooser.outputs(states.keys).argmin(axis=1)


def _best_action_before(chooser: Head, states: NextStates) -> Indices:
    return chooser.outputs(states.from_keys).argmax(axis=1)


def _in_place_of_smaller_twin(
    right: Bootstrap, policy: Head, trained: Collection[Head]
) -> Iterator[Bootstrap]:
    combinations: dict[str, Callable[..., Floats]] = {"max": np.max, "mean": np.mean}
    for name, combine in combinations.items():
        wrong = next(discrete_sac_bootstraps(list(right.heads), trained, policy, combine))
        yield replace(wrong, text=wrong.text.replace("min", name), fault=f"twin-critics-{name}")


def _with_policy_before(heads: tuple[Head, ...], policy: Head, states: NextStates) -> Arguments:
    return soft_mean_over_actions(heads, policy, np.min, states, states.from_keys)


def _with_wrong_log_prob(right: Bootstrap, info: EnvironmentInfo) -> Iterator[Bootstrap]:
    for log_prob in right_log_probs(right.heads[0], info):
        yield replace(
            right,
            text=right.text.replace("π(a′|s′)", "π(a|s)"),
            fault="wrong-next-action",
            arguments=partial(_with_log_prob_before, right.heads, log_prob),
        )
        if is_squashed(right.heads[0]):
            missing = log_prob._replace(tanh_weight=0)
            negated = log_prob._replace(tanh_weight=1, log_stretch=-log_prob.log_stretch)
            for wrong in (missing, negated):
                arguments = partial(soft_twin_critics, right.heads, wrong)
                yield replace(right, fault="tanh-correction-wrong", arguments=arguments)


def _with_log_prob_before(
    heads: tuple[Head, ...], log_prob: GaussianLogProb, states: NextStates
) -> Arguments:
    arguments = soft_twin_critics(heads, log_prob, states)
    return arguments | {"next_log_probs": log_prob.at(states.from_keys)}
