"""Each script that `watch` is tested on, with the result that it must get."""

import copy
from functools import partial
from typing import NamedTuple

import gymnasium as gym
import torch
from torch import nn
from torch.distributions import Categorical

from tests.watch.off_policy import (
    Dueling,
    Screen,
    convolutional,
    descend,
    distributional,
    dqn,
    follow,
    pixels,
    twin,
)
from tests.watch.on_policy import by_hand, cart_poles, online, ppo, reinforce, tensor
from tests.watch.parts import (
    advantage_learning,
    alternating_sum,
    changed_gae,
    class_default,
    clear_before_step,
    evaluate,
    forward_sum,
    last_termination_lost,
    log_softmax_of,
    maximizing,
    munchausen,
    overwrites_last_step,
    shaped,
    spectral,
    stepped_in_two_calls,
    under_autocast,
    upgo,
    with_value,
    without_backward,
)
from tests.watch.variations import (
    CLIP,
    GAMMA,
    Streams,
    clipped,
    discrete_sac,
    dqn_with,
    episodic_actor_critic,
    gaussian,
    greedy,
    pendulum,
    ppo_with,
    rainbow,
    sac_with_state_values,
    scaled_by_running_deviation,
    two_targets_for_one_output,
    vector_a2c,
)


class Case(NamedTuple):
    script: object
    verdict: str
    faults: tuple = ()
    says: str = ""  # A part of the report.
    numbers: tuple | None = None  # The reference, γ, λ and n.


def passes(script, *numbers, says=""):
    return Case(script, "pass", says=says, numbers=numbers or None)


def has_faults(script, *faults):
    return Case(script, "mismatch", faults)


def differs(script, says):
    return Case(script, "mismatch", says=says)


def is_inconclusive(script, says):
    return Case(script, "inconclusive", says=says)


def wrapped_pendulums():
    def make():
        env = gym.wrappers.NormalizeObservation(gym.make("Pendulum-v1", max_episode_steps=60))
        return gym.wrappers.FlattenObservation(
            gym.wrappers.FrameStackObservation(gym.wrappers.NormalizeReward(env), 2)
        )

    return gym.vector.SyncVectorEnv([make] * 3, autoreset_mode="SameStep")


def normalised_vector():
    wrappers = gym.wrappers.vector
    return wrappers.NormalizeReward(wrappers.NormalizeObservation(cart_poles("NextStep")))


def lakes():
    def make():
        return gym.wrappers.FlattenObservation(gym.make("FrozenLake-v1"))

    return gym.vector.SyncVectorEnv([make] * 4, autoreset_mode="SameStep")


def one_hot(states):
    return torch.eye(16)[list(states)]


def spawned(makers, **options):
    return gym.vector.AsyncVectorEnv(makers, context="spawn", **options)


next_step = partial(ppo, envs=partial(cart_poles, "NextStep"))
lake = partial(dqn, env=partial(gym.make, "FrozenLake-v1"), inputs=16, see=one_hot)
screen = partial(dqn, env=Screen, network=convolutional, inputs=24, see=pixels)
three_steps, sac = partial(dqn, n=3), partial(twin, alpha=0.3)
quantiles = partial(distributional, quantiles=True)
GAE = ("lambda_returns", 0.98, 0.9, None)
wrapped = partial(ppo, envs=wrapped_pendulums)
in_workers = partial(ppo, envs=partial(cart_poles, "NextStep", spawned))
on_lakes = partial(ppo, envs=lakes)
scaled_replay = partial(dqn, see=lambda x: tensor(x) * 2 + 1)
with_baseline = partial(reinforce, baseline=True)
own_rewards = partial(dqn, "own rewards")


continuous_ppo = partial(ppo_with, env=pendulum, policy=gaussian)
RIGHT = {
    "ppo": passes(ppo, *GAE),
    "next-step autoreset": passes(next_step, *GAE),
    "no autoreset": passes(partial(ppo, envs=partial(cart_poles, "Disabled")), *GAE),
    "other processes": passes(in_workers, *GAE),
    "wrappers": passes(wrapped, *GAE),
    "vector wrappers": passes(partial(ppo, envs=normalised_vector), *GAE),
    "half precision": passes(partial(ppo, see=lambda x: tensor(x).half().float()), *GAE),
    "own scaling": passes(partial(ppo, see=lambda x: tensor(x) / 3 - 1), *GAE),
    "scaled replay": passes(scaled_replay, "q_learning_targets", 0.97, None, 1),
    "repeated states": passes(on_lakes, *GAE),
    "a2c": passes(partial(ppo, lam=1.0, horizon=5), "discounted_returns", 0.98, 1, None),
    "reinforce": passes(reinforce, "discounted_returns", 0.97, 1, None),
    "by hand": passes(by_hand, "n_step_returns", 0.96, 0.85, 1),
    "online": passes(online, "n_step_returns", 0.9, None, 1),
    "sarsa": passes(partial(online, sarsa=True), "sarsa_targets", 0.9, None, 1),
    "dqn": passes(dqn, "q_learning_targets", 0.97, None, 1),
    "huber": passes(
        partial(dqn, loss=lambda q, y: nn.SmoothL1Loss(beta=0.01)(q, y)),
        "q_learning_targets",
        0.97,
        None,
        1,
    ),
    "dueling double": passes(
        partial(dqn, network=Dueling, double=True), "double_q_targets", 0.97, None, 1
    ),
    "three steps": passes(three_steps, "q_learning_targets", 0.97, None, 3),
    "counts steps": passes(partial(dqn, "counts steps"), "q_learning_targets", 0.97, None, 1),
    "own penalty": passes(partial(dqn, "pays for losing"), "q_learning_targets", 0.97, None, 1),
    "statistics": passes(partial(dqn, "reads statistics"), "q_learning_targets", 0.97, None, 1),
    "one-hot": passes(lake, "q_learning_targets", 0.97, None, 1),
    "images": passes(screen, "q_learning_targets", 0.97, None, 1),
    "ddpg": passes(partial(twin, critics=1), "td3_targets", 0.95, None, 1, says="DDPG"),
    "late action": passes(partial(twin, "late"), "td3_targets", 0.95, None, 1),
    "td3": passes(twin, "td3_targets", 0.95, None, 1),
    "sac": passes(sac, "sac_targets", 0.95, None, 1),
    "c51": passes(distributional, "categorical_targets", 0.9, None, 1),
    "actions last": passes(
        partial(quantiles, "actions last", n=2), "quantile_targets", 0.9, None, 2
    ),
    "qr-dqn": passes(quantiles, "quantile_targets", 0.9, None, 1),
    "clipped ratio": passes(ppo_with, *GAE, says="clip(ρ, 0.8, 1.2)"),
    "gaussian": passes(continuous_ppo, *GAE, says="clip(ρ, 0.8, 1.2)"),
    "log_softmax in the update": passes(partial(ppo_with, log_prob=log_softmax_of), *GAE),
    "negated and maximised": passes(
        partial(ppo_with, optimiser_of=maximizing, update=lambda o, loss: descend(o, -loss)), *GAE
    ),
    "shaped": passes(partial(ppo_with, reward_of=shaped), *GAE, says="the script's own reward"),
    "shaped dqn": passes(
        partial(dqn_with, target=lambda b: greedy(b) + b.states[:, 2].abs()), says="(r + f)"
    ),
    "running reward scale": passes(
        lambda: ppo_with(reward_of=scaled_by_running_deviation()), *GAE, says="f(r)"
    ),
    "normalised values": passes(partial(ppo_with, normalised="values"), *GAE, says="undone"),
    "evaluates on the same environment": passes(partial(ppo_with, before_update=evaluate), *GAE),
    "autocast": passes(under_autocast, *GAE),
    "spectral norm": passes(partial(ppo_with, network=spectral(nn.utils.spectral_norm)), *GAE),
    "parametrised": passes(
        partial(ppo_with, network=spectral(nn.utils.parametrizations.spectral_norm)), *GAE
    ),
    "step_async": passes(partial(ppo, envs=stepped_in_two_calls), *GAE),
    "vector entry point": passes(vector_a2c, *GAE),
    "discounted by time": passes(partial(episodic_actor_critic, by_time=True), *GAE, says="γᵗ"),
    "fixed length": passes(
        partial(episodic_actor_critic, length=60, env=pendulum, policy=gaussian),
        *GAE,
        says="Not covered: terminations",
    ),
    "target replaced by a copy": passes(
        partial(dqn_with, refresh=lambda online, lagging: copy.deepcopy(online))
    ),
    "dueling outside forward": passes(
        partial(dqn_with, network=Streams, q_of=lambda net, states: net.outputs(states)[..., 0])
    ),
    "rainbow": passes(rainbow, says="n = 3"),
    "two targets for one output": passes(two_targets_for_one_output, says="a second loss"),
    "tuned alpha": passes(partial(sac, "tunes alpha"), "sac_targets", 0.95, None, 1),
    "discrete sac": passes(discrete_sac, "sac_targets", GAMMA, None, 1),
}

NAMED = {
    "ppo: time limits end": has_faults(
        partial(ppo, "time limits end"), "truncation-as-termination"
    ),
    "ppo: reset value": has_faults(
        partial(ppo, "reset value"), "truncation-bootstraps-reset-value"
    ),
    "ppo: own value": has_faults(partial(ppo, "own value"), "truncation-bootstraps-own-value"),
    "ppo: own value as reward": has_faults(
        partial(ppo, "own value as reward"), "truncation-bootstraps-own-value"
    ),
    "ppo: no mask": has_faults(partial(ppo, "no mask"), "terminal-bootstrap"),
    "ppo: flags late": has_faults(partial(ppo, "flags late"), "done-flag-off-by-one"),
    "ppo: rewards late": has_faults(partial(ppo, "rewards late"), "reward-off-by-one"),
    "ppo: last dropped": has_faults(partial(ppo, "last dropped"), "last-value-dropped"),
    "ppo: last stale": has_faults(partial(ppo, "last stale"), "stale-last-value"),
    "ppo: leak": has_faults(partial(ppo, "leak"), "episode-boundary-leak"),
    "ppo: no gamma": has_faults(partial(ppo, "no gamma"), "decay-missing-gamma"),
    "ppo: normalised first": has_faults(
        partial(ppo, "normalised first"), "returns-from-normalized-advantages"
    ),
    "ppo: returns transposed": has_faults(partial(ppo, "returns transposed"), "targets-misaligned"),
    "ppo: advantages transposed": has_faults(
        partial(ppo, "advantages transposed"), "advantages-misaligned"
    ),
    "ppo: actions transposed": has_faults(partial(ppo, "actions transposed"), "actions-misaligned"),
    "wrapped: drawn afresh": has_faults(partial(wrapped, "drawn afresh"), "actions-misaligned"),
    "ppo: attached advantage": has_faults(
        partial(ppo, "attached advantage"), "advantage-not-detached"
    ),
    "ppo: descends": has_faults(partial(ppo, "descends"), "actor-gradient-reversed"),
    "ppo: broadcast": has_faults(partial(ppo, "broadcast"), "shape-broadcast"),
    "ppo: ends lost": has_faults(partial(ppo, "ends lost"), "steps-never-sampled"),
    "next_step: fillers": has_faults(partial(next_step, "fillers"), "autoreset-filler-row"),
    "in_workers: fillers": has_faults(partial(in_workers, "fillers"), "autoreset-filler-row"),
    "on_lakes: time limits end": has_faults(
        partial(on_lakes, "time limits end"), "truncation-as-termination"
    ),
    "with_baseline: no bootstrap": has_faults(with_baseline, "truncation-as-termination"),
    "with_baseline: raw returns": has_faults(
        partial(with_baseline, "raw returns"), "truncation-as-termination"
    ),
    "by_hand: attached": has_faults(partial(by_hand, "attached"), "target-not-detached"),
    "dqn: time limits end": has_faults(
        partial(dqn, "time limits end"), "truncation-as-termination"
    ),
    "dqn: no mask": has_faults(partial(dqn, "no mask"), "terminal-bootstrap"),
    "dqn: reset stored": has_faults(
        partial(dqn, "reset stored"), "truncation-bootstraps-reset-value"
    ),
    "dqn: state twice": has_faults(partial(dqn, "state twice"), "wrong-successor"),
    "dqn: stuck": has_faults(partial(dqn, "stuck"), "targets-misaligned"),
    "dqn: attached": has_faults(partial(dqn, "attached"), "target-not-detached"),
    "dqn: broadcast": has_faults(partial(dqn, "broadcast"), "shape-broadcast"),
    "dqn: weights broadcast": has_faults(partial(dqn, "weights broadcast"), "shape-broadcast"),
    "own_rewards: time limits end": has_faults(
        partial(own_rewards, "time limits end"), "truncation-as-termination"
    ),
    "dqn: exploration not stored": has_faults(
        partial(dqn, "exploration not stored"), "actions-misaligned"
    ),
    "twin: noise not stored": has_faults(partial(twin, "noise not stored"), "actions-misaligned"),
    "dqn: trains the max": has_faults(partial(dqn, "trains the max"), "actions-misaligned"),
    "dqn: ends lost": has_faults(partial(dqn, "ends lost"), "steps-never-sampled"),
    "dqn: time limits lost": has_faults(partial(dqn, "time limits lost"), "truncation-drops-step"),
    "scaled_replay: reset stored": has_faults(
        partial(scaled_replay, "reset stored"), "truncation-bootstraps-reset-value"
    ),
    "lake: no mask": has_faults(partial(lake, "no mask"), "terminal-bootstrap"),
    "screen: reset stored": has_faults(
        partial(screen, "reset stored"), "truncation-bootstraps-reset-value"
    ),
    "three_steps: not powered": has_faults(
        partial(three_steps, "not powered"), "n-step-gamma-not-powered"
    ),
    "three_steps: short window": has_faults(
        partial(three_steps, "short window"), "n-step-short-window-discount"
    ),
    "three_steps: not flushed": has_faults(
        partial(three_steps, "not flushed"), "n-step-tail-not-flushed"
    ),
    "twin: max": has_faults(partial(twin, "max"), "twin-critics-max"),
    "twin: mean": has_faults(partial(twin, "mean"), "twin-critics-mean"),
    "twin: one": has_faults(partial(twin, "one"), "one-critic-only"),
    "twin: time limits end": has_faults(
        partial(twin, "time limits end"), "truncation-as-termination"
    ),
    "twin: reset stored": has_faults(
        partial(twin, "reset stored"), "truncation-bootstraps-reset-value"
    ),
    "twin: descends": has_faults(partial(twin, "descends"), "actor-gradient-reversed"),
    "sac: no entropy": has_faults(partial(sac, "no entropy"), "entropy-missing"),
    "sac: max": has_faults(partial(sac, "max"), "twin-critics-max"),
    "sac: entropy sign": has_faults(partial(sac, "entropy sign"), "entropy-wrong-sign"),
    "sac: entropy unmasked": has_faults(partial(sac, "entropy unmasked"), "entropy-outside-mask"),
    "distributional: weights swapped": has_faults(
        partial(distributional, "weights swapped"), "projection-weights-swapped"
    ),
    "distributional: time limits end": has_faults(
        partial(distributional, "time limits end"), "truncation-as-termination"
    ),
    "quantiles: max each": has_faults(partial(quantiles, "max each"), "max-per-quantile"),
    "two faults": has_faults(
        partial(dqn, "weights broadcast", "no mask"), "shape-broadcast", "terminal-bootstrap"
    ),
    "no exp": has_faults(
        partial(ppo_with, ratio_of=lambda new, old: new - old), "ratio-not-exponentiated"
    ),
    "clip around 0": has_faults(
        partial(ppo_with, objective=lambda r, a: torch.min(r * a, r.clamp(-CLIP, CLIP) * a)),
        "clip-around-zero",
    ),
    "max for min": has_faults(
        partial(ppo_with, objective=lambda r, a: -clipped(r, -a)), "max-instead-of-min"
    ),
    "no clip": has_faults(
        partial(continuous_ppo, objective=lambda r, a: r * a), "ratio-not-clipped"
    ),
    "inverted ratio": has_faults(
        partial(ppo_with, ratio_of=lambda new, old: (old - new).exp()), "ratio-inverted"
    ),
    "old is new": has_faults(
        partial(ppo_with, ratio_of=lambda new, old: (new - new.detach()).exp()),
        "wrong-old-log-probs",
    ),
    "old of another row": has_faults(
        partial(continuous_ppo, ratio_of=lambda new, old: (new - old.flip(0)).exp()),
        "wrong-old-log-probs",
    ),
    "old not detached": has_faults(
        partial(ppo_with, ratio_of=lambda new, old: (new - new).exp()), "policy-gradient-zero"
    ),
    "softmax twice": has_faults(
        partial(ppo_with, policy=lambda z: Categorical(logits=z.softmax(-1))),
        "softmax-applied-twice",
    ),
    "softmax over the batch": has_faults(
        partial(ppo_with, policy=lambda z: Categorical(z.softmax(0))), "softmax-over-batch"
    ),
    "clipped action stored": has_faults(
        partial(continuous_ppo, stored=lambda action: action.clamp(-2, 2)), "clipped-action-stored"
    ),
    "entropy sign": has_faults(partial(ppo_with, entropy_weight=-0.01), "entropy-penalized"),
    "no zero_grad": has_faults(partial(ppo, "no zero_grad"), "gradient-not-cleared"),
    "maximised": Case(
        partial(ppo_with, optimiser_of=maximizing),
        "mismatch",
        ("actor-gradient-reversed",),
        "moved away",
    ),
    "shaped, with no mask": has_faults(
        partial(ppo_with, reward_of=shaped, estimate=changed_gae(ends=lambda b: 0 * b.ends)),
        "terminal-bootstrap",
    ),
    "target never updated": has_faults(
        partial(dqn_with, refresh=lambda online, lagging: None, steps=300),
        "target-network-not-updated",
    ),
    "target copied the wrong way": has_faults(
        partial(dqn_with, refresh=lambda online, lagging: follow(lagging, online, 1)),
        "target-network-not-updated",
    ),
    "tau swapped": has_faults(
        partial(dqn_with, refresh=partial(follow, tau=0.995)), "polyak-weights-swapped"
    ),
    "argmin": has_faults(with_value(lambda b: b.next_q.amin(1)), "min-in-place-of-max"),
    "mean": has_faults(partial(dqn, "mean"), "mean-in-place-of-max"),
    "argmax at s": has_faults(
        with_value(lambda b: b.next_q.gather(1, b.q.argmax(1, keepdim=True))[:, 0]),
        "wrong-next-action",
    ),
    "argmax at s, three steps": has_faults(
        partial(with_value(lambda b: b.next_q.gather(1, b.q.argmax(1, keepdim=True))[:, 0]), n=3),
        "wrong-next-action",
    ),
    "trained on a′": has_faults(partial(twin, "trained on a′"), "actions-misaligned"),
    "old action": has_faults(partial(twin, "old action"), "wrong-next-action"),
    "next action unused": has_faults(partial(twin, "next action unused"), "wrong-next-action"),
    "no squash": has_faults(partial(sac, "no squash"), "tanh-correction-wrong"),
    "climbs the larger critic": has_faults(
        partial(sac, "climbs the max"), "actor-follows-larger-critic"
    ),
    "discrete sac climbs the larger": has_faults(
        partial(discrete_sac, in_actor=torch.amax), "actor-follows-larger-critic"
    ),
    "discrete sac with max": has_faults(
        partial(discrete_sac, in_target=torch.amax), "twin-critics-max"
    ),
    "rainbow with short windows": has_faults(
        partial(rainbow, "short window"), "n-step-short-window-discount"
    ),
    "n-step crosses": has_faults(partial(three_steps, "crosses"), "n-step-crosses-episode"),
    "actor broadcast": has_faults(partial(ppo, "actor broadcast"), "shape-broadcast"),
    "two estimates, one fault": has_faults(
        partial(episodic_actor_critic, "time limits end", "monte carlo critic"),
        "truncation-as-termination",
    ),
    "tutorial": has_faults(
        partial(vector_a2c, "attached", "fillers", "time limits ignored", "last step skipped"),
        *("target-not-detached", "autoreset-filler-row", "truncation-ignored", "last-step-skipped"),
    ),
}

RIGHT_CRITIC = "A critic that is already right would be moved"
UNNAMED = {
    "density after tanh": differs(partial(sac, "density after tanh"), "the action after tanh"),
    "index for value": differs(
        with_value(lambda b: b.next_q.argmax(1)), "already right would be moved"
    ),
    "no values": differs(partial(ppo, "no values"), "r − V(s)"),
    "forward sum": differs(partial(ppo_with, estimate=forward_sum), "a later step"),
    "alternating sum": differs(partial(ppo_with, estimate=alternating_sum), "the steps before it"),
    "maximum over the batch": differs(with_value(lambda b: b.next_q.max()), RIGHT_CRITIC),
    "last termination bootstrapped": has_faults(
        partial(ppo_with, horizon=2048, estimate=changed_gae(ends=last_termination_lost)),
        "terminal-bootstrap",
    ),
    "last step overwritten": differs(overwrites_last_step, "is the last of its rollout"),
    "no discount": differs(partial(dqn, "no discount"), "The discount is missing"),
    "negated reward": differs(
        partial(ppo_with, reward_of=lambda r, s: -r), "A higher reward lowers"
    ),
    "standardised targets": differs(partial(ppo_with, normalised="targets"), "not undone"),
    "linear value loss": differs(
        partial(ppo_with, value_loss=lambda v, y: (v - y).mean()), "same direction"
    ),
    "critic in no optimiser": differs(
        partial(ppo_with, optimiser_of=lambda actor, critic: torch.optim.Adam(actor.parameters())),
        "The critic never learns",
    ),
    "zero_grad after backward": differs(
        partial(ppo_with, update=clear_before_step), "applied any of them"
    ),
    "steps a copy": differs(partial(twin, "steps a copy"), "The actor never learns"),
    "acts in s′": differs(partial(twin, "acts in s′"), "moves no actor"),
    "stored action": differs(partial(sac, "stored action"), "moves no actor"),
    "not reparametrised": differs(partial(sac, "not reparametrised"), "moves no actor"),
    "alpha tuned backwards": differs(partial(sac, "tunes alpha backwards"), "α is lowered"),
    "mean before the square": differs(
        partial(ppo_with, value_loss=lambda v, y: (v - y).mean().square()), "same direction"
    ),
    "one weight for the batch": differs(
        partial(ppo_with, objective=lambda r, a: r.mean() * a.abs().mean()), "the same weight"
    ),
    "no alpha": differs(partial(sac, "no alpha"), "target has α = 1, but"),
    "entropy detached": differs(partial(sac, "entropy detached"), "has α = 0."),
}

KEEPS_INVARIANTS = "They keep the three invariants"
UNDECIDED = {
    "upgo": is_inconclusive(partial(ppo_with, estimate=upgo), KEEPS_INVARIANTS),
    "munchausen": is_inconclusive(partial(dqn_with, target=munchausen), KEEPS_INVARIANTS),
    "advantage learning": is_inconclusive(
        partial(dqn_with, target=advantage_learning), KEEPS_INVARIANTS
    ),
    "harmless broadcast": is_inconclusive(
        partial(episodic_actor_critic, "harmless broadcast"), "no formula"
    ),
    "class default": is_inconclusive(
        class_default, "trains with γ = 0.9, but it also holds γ = 0.9"
    ),
    "no backward": is_inconclusive(
        partial(ppo_with, update=without_backward), "never calls `backward`"
    ),
    "sac with V": is_inconclusive(sac_with_state_values, "no formula that tdref knows"),
    "swapped": is_inconclusive(partial(ppo, "swapped"), "trains with γ = 0.9"),
    "no lambda": is_inconclusive(partial(ppo, "no lambda"), "trains with λ = 1"),
    "sizes": is_inconclusive(partial(ppo, "sizes"), "are not advantages"),
    "forwards": is_inconclusive(partial(reinforce, "forwards"), "are not advantages"),
    "no rewards": is_inconclusive(partial(dqn, "no rewards"), "rewards have no effect"),
    "last reward lost": is_inconclusive(partial(dqn, "last reward lost"), "is terminated"),
}

CASES = RIGHT | NAMED | UNNAMED | UNDECIDED
