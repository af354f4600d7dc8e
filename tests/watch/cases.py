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
from tests.watch.variations import (
    CLIP,
    GAMMA,
    LAM,
    Streams,
    clipped,
    discrete_sac,
    dqn_with,
    episodic_actor_critic,
    gae,
    gaussian,
    greedy,
    pendulum,
    ppo_with,
    rainbow,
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

RIGHT = {
    "ppo": (ppo, *GAE),
    "next-step autoreset": (next_step, *GAE),
    "no autoreset": (partial(ppo, envs=partial(cart_poles, "Disabled")), *GAE),
    "other processes": (partial(ppo, envs=partial(cart_poles, "NextStep", spawned)), *GAE),
    "wrappers": (partial(ppo, envs=wrapped_pendulums), *GAE),
    "vector wrappers": (partial(ppo, envs=normalised_vector), *GAE),
    "half precision": (partial(ppo, see=lambda x: tensor(x).half().float()), *GAE),
    "own scaling": (partial(ppo, see=lambda x: tensor(x) / 3 - 1), *GAE),
    "scaled replay": (
        partial(dqn, see=lambda x: tensor(x) * 2 + 1),
        "q_learning_targets",
        0.97,
        None,
        1,
    ),
    "repeated states": (partial(ppo, envs=lakes), *GAE),
    "a2c": (partial(ppo, lam=1.0, horizon=5), "discounted_returns", 0.98, 1, None),
    "reinforce": (reinforce, "discounted_returns", 0.97, 1, None),
    "by hand": (by_hand, "n_step_returns", 0.96, 0.85, 1),
    "online": (online, "n_step_returns", 0.9, None, 1),
    "sarsa": (partial(online, sarsa=True), "sarsa_targets", 0.9, None, 1),
    "dqn": (dqn, "q_learning_targets", 0.97, None, 1),
    "huber": (
        partial(dqn, loss=lambda q, y: nn.SmoothL1Loss(beta=0.01)(q, y)),
        "q_learning_targets",
        0.97,
        None,
        1,
    ),
    "dueling double": (
        partial(dqn, network=Dueling, double=True),
        "double_q_targets",
        0.97,
        None,
        1,
    ),
    "three steps": (three_steps, "q_learning_targets", 0.97, None, 3),
    "counts steps": (partial(dqn, "counts steps"), "q_learning_targets", 0.97, None, 1),
    "own penalty": (partial(dqn, "pays for losing"), "q_learning_targets", 0.97, None, 1),
    "statistics": (partial(dqn, "reads statistics"), "q_learning_targets", 0.97, None, 1),
    "one-hot": (lake, "q_learning_targets", 0.97, None, 1),
    "images": (screen, "q_learning_targets", 0.97, None, 1),
    "ddpg": (partial(twin, critics=1), "td3_targets", 0.95, None, 1),
    "late action": (partial(twin, "late"), "td3_targets", 0.95, None, 1),
    "td3": (twin, "td3_targets", 0.95, None, 1),
    "sac": (sac, "sac_targets", 0.95, None, 1),
    "c51": (distributional, "categorical_targets", 0.9, None, 1),
    "actions last": (partial(quantiles, "actions last", n=2), "quantile_targets", 0.9, None, 2),
    "qr-dqn": (quantiles, "quantile_targets", 0.9, None, 1),
}


NAMED = [
    (ppo, "time limits end", "truncation-as-termination"),
    (ppo, "reset value", "truncation-bootstraps-reset-value"),
    (ppo, "own value", "truncation-bootstraps-own-value"),
    (ppo, "own value as reward", "truncation-bootstraps-own-value"),
    (ppo, "no mask", "terminal-bootstrap"),
    (ppo, "flags late", "done-flag-off-by-one"),
    (ppo, "rewards late", "reward-off-by-one"),
    (ppo, "last dropped", "last-value-dropped"),
    (ppo, "last stale", "stale-last-value"),
    (ppo, "leak", "episode-boundary-leak"),
    (ppo, "no gamma", "decay-missing-gamma"),
    (ppo, "normalised first", "returns-from-normalized-advantages"),
    (ppo, "returns transposed", "targets-misaligned"),
    (ppo, "advantages transposed", "advantages-misaligned"),
    (ppo, "actions transposed", "actions-misaligned"),
    (RIGHT["wrappers"][0], "drawn afresh", "actions-misaligned"),
    (ppo, "attached advantage", "advantage-not-detached"),
    (ppo, "descends", "actor-gradient-reversed"),
    (ppo, "broadcast", "shape-broadcast"),
    (ppo, "ends lost", "steps-never-sampled"),
    (next_step, "fillers", "autoreset-filler-row"),
    (RIGHT["other processes"][0], "fillers", "autoreset-filler-row"),
    (RIGHT["repeated states"][0], "time limits end", "truncation-as-termination"),
    (partial(reinforce, baseline=True), "", "truncation-as-termination"),
    (partial(reinforce, baseline=True), "raw returns", "truncation-as-termination"),
    (by_hand, "attached", "target-not-detached"),
    (dqn, "time limits end", "truncation-as-termination"),
    (dqn, "no mask", "terminal-bootstrap"),
    (dqn, "reset stored", "truncation-bootstraps-reset-value"),
    (dqn, "state twice", "wrong-successor"),
    (dqn, "stuck", "targets-misaligned"),
    (dqn, "attached", "target-not-detached"),
    (dqn, "broadcast", "shape-broadcast"),
    (dqn, "weights broadcast", "shape-broadcast"),
    (partial(dqn, "own rewards"), "time limits end", "truncation-as-termination"),
    (dqn, "exploration not stored", "actions-misaligned"),
    (twin, "noise not stored", "actions-misaligned"),
    (dqn, "trains the max", "actions-misaligned"),
    (dqn, "ends lost", "steps-never-sampled"),
    (dqn, "time limits lost", "truncation-drops-step"),
    (RIGHT["scaled replay"][0], "reset stored", "truncation-bootstraps-reset-value"),
    (lake, "no mask", "terminal-bootstrap"),
    (screen, "reset stored", "truncation-bootstraps-reset-value"),
    (three_steps, "not powered", "n-step-gamma-not-powered"),
    (three_steps, "short window", "n-step-short-window-discount"),
    (three_steps, "not flushed", "n-step-tail-not-flushed"),
    (twin, "max", "twin-critics-max"),
    (twin, "mean", "twin-critics-mean"),
    (twin, "one", "one-critic-only"),
    (twin, "time limits end", "truncation-as-termination"),
    (twin, "reset stored", "truncation-bootstraps-reset-value"),
    (twin, "descends", "actor-gradient-reversed"),
    (sac, "no entropy", "entropy-missing"),
    (sac, "max", "twin-critics-max"),
    (sac, "entropy sign", "entropy-wrong-sign"),
    (sac, "entropy unmasked", "entropy-outside-mask"),
    (distributional, "weights swapped", "projection-weights-swapped"),
    (distributional, "time limits end", "truncation-as-termination"),
    (quantiles, "max each", "max-per-quantile"),
]


def log_softmax_of(logits, actions):
    return logits.log_softmax(1).gather(1, actions.long()[:, None])[:, 0]


def shaped(reward, state):
    return reward + 0.5 * abs(state[0]) - state[2] ** 2


def evaluate(env, act):
    """Plays an episode on the training environment, and then starts a new one."""
    (state, _), done = env.reset(), False
    while not done:
        state, _, terminated, truncated, _ = env.step(act(state)[0].numpy())
        done = terminated or truncated
    return env.reset()[0]


def under_autocast():
    with torch.autocast("cpu", dtype=torch.bfloat16):
        ppo_with()


def spectral(normalise):
    return lambda inputs, outputs: nn.Sequential(
        normalise(nn.Linear(inputs, 32)), nn.Tanh(), normalise(nn.Linear(32, outputs))
    )


def maximizing(actor, critic):
    return torch.optim.Adam([*actor.parameters(), *critic.parameters()], maximize=True)


def clear_before_step(optimiser, loss):
    loss.backward()
    optimiser.zero_grad()
    optimiser.step()


def without_backward(optimiser, loss):
    weights = optimiser.param_groups[0]["params"]
    for weight, gradient in zip(weights, torch.autograd.grad(loss, weights), strict=True):
        weight.grad = gradient
    optimiser.step()


def stepped_in_two_calls():
    envs = cart_poles("NextStep", partial(gym.vector.AsyncVectorEnv, context="fork"))

    def step(actions):
        envs.step_async(actions)
        return envs.step_wait()

    envs.step = step
    return envs


def changed_gae(**changes):
    """GAE on a rollout in which some arrays are replaced by functions of the rollout."""

    def estimate(rollout):
        changed = copy.copy(rollout)
        vars(changed).update({name: change(rollout) for name, change in changes.items()})
        return gae(changed)

    return estimate


def last_termination_lost(rollout):
    return torch.cat([rollout.ends[:-1], torch.zeros(1)])


def td_errors(b):
    return b.rewards + GAMMA * (1 - b.ends) * b.next_values - b.values


def forward_sum(b):
    advantages, running = td_errors(b), 0
    for t in range(len(advantages)):
        advantages[t] = running = advantages[t] + GAMMA * LAM * running
        running = running * (1 - b.stops[t])
    return advantages


def alternating_sum(b):
    advantages, running = td_errors(b), 0
    for t in reversed(range(len(advantages))):
        advantages[t] = running = advantages[t] - GAMMA * LAM * (1 - b.stops[t]) * running
    return advantages


def upgo(b):
    """The sum goes on only through steps that did better than the critic expected."""
    advantages, running = td_errors(b), 0
    for t in reversed(range(len(advantages))):
        advantages[t] = advantages[t] + GAMMA * (1 - b.stops[t]) * running
        running = advantages[t].clamp(min=0)
    return advantages


def overwrites_last_step():
    """Where an episode starts at t, step t − 1 is closed. At t = 0 that is the last step."""
    previous_stops = [0]

    def estimate(rollout):
        advantages = gae(rollout)
        if previous_stops.pop():
            advantages[-1] = rollout.rewards[-1] - rollout.values[-1] + rollout.values[0]
        previous_stops.append(rollout.stops[-1])
        return advantages

    return ppo_with(estimate=estimate)


def munchausen(b, tau=0.03):
    own = tau * (b.q / tau).log_softmax(1).gather(1, b.actions)[:, 0]
    return b.rewards + 0.9 * own.clamp(-1, 0) + b.discounts * tau * (b.next_q / tau).logsumexp(1)


def advantage_learning(b):
    return greedy(b) - 0.5 * (b.q.amax(1) - b.q.gather(1, b.actions)[:, 0])


def with_value(value_of):
    return partial(dqn_with, target=lambda b: b.rewards + b.discounts * value_of(b))


def class_default():
    gamma = 0.99

    class Agent:
        def __init__(self, gamma=0.9):
            self.gamma = gamma

    dqn(gamma=Agent().gamma)
    return gamma


continuous_ppo = partial(ppo_with, env=pendulum, policy=gaussian)
MORE_RIGHT = {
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
    "discrete sac": passes(discrete_sac, "sac_targets", GAMMA, None, 1),
}

MORE_NAMED = {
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
    "swapped": is_inconclusive(partial(ppo, "swapped"), "trains with γ = 0.9"),
    "no lambda": is_inconclusive(partial(ppo, "no lambda"), "trains with λ = 1"),
    "sizes": is_inconclusive(partial(ppo, "sizes"), "are not advantages"),
    "forwards": is_inconclusive(partial(reinforce, "forwards"), "are not advantages"),
    "no rewards": is_inconclusive(partial(dqn, "no rewards"), "rewards have no effect"),
    "last reward lost": is_inconclusive(partial(dqn, "last reward lost"), "is terminated"),
}

CASES = {
    **{name: passes(*row) for name, row in RIGHT.items()},
    **MORE_RIGHT,
    **{
        f"{bug} {fault} {index}".strip(): has_faults(partial(script, bug), fault)
        for index, (script, bug, fault) in enumerate(NAMED)
    },
    **MORE_NAMED,
    **UNNAMED,
    **UNDECIDED,
}
