"""Right scripts pass, no planted bug does, and a bug that has a name gets that name alone."""

from functools import partial

import pytest

gym, torch = pytest.importorskip("gymnasium", "1.1"), pytest.importorskip("torch")


from tests.watch.off_policy import Dueling, Screen, convolutional, distributional, dqn, pixels, twin  # noqa: E402
from tests.watch.on_policy import by_hand, cart_poles, online, ppo, reinforce, tensor  # noqa: E402
from tests.watch.running import report_of  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")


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
        partial(dqn, loss=torch.nn.SmoothL1Loss(beta=0.01)),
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


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_script_passes_with_its_numbers(name):
    script, *expected = RIGHT[name]
    report = report_of(script)
    assert report.passed, str(report)
    assert [report.reference, report.gamma, report.lam, report.n] == expected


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


@pytest.mark.parametrize(("script", "bug", "fault"), NAMED, ids=[f"{b} {f}" for _, b, f in NAMED])
def test_a_catalogued_bug_is_named(script, bug, fault):
    report = report_of(script, bug)
    assert report.faults == [fault], str(report)
    assert "_policy.py:" in report.line


def test_broadcast_weights_do_not_hide_the_targets():
    report = report_of(dqn, "weights broadcast", "no mask")
    assert report.faults == ["shape-broadcast", "terminal-bootstrap"], str(report)


UNNAMED = [
    (ppo, "swapped"),
    (ppo, "no lambda"),
    (ppo, "no values"),
    (ppo, "actor broadcast"),
    (ppo, "no zero_grad"),
    (ppo, "sizes"),
    (reinforce, "forwards"),
    (dqn, "mean"),
    (dqn, "no rewards"),
    (dqn, "last reward lost"),
    (dqn, "no discount"),
    (three_steps, "crosses"),
    (twin, "old action"),
    (sac, "no squash"),
]


@pytest.mark.parametrize(("script", "bug"), UNNAMED, ids=[bug for _, bug in UNNAMED])
def test_any_other_bug_does_not_pass(script, bug):
    report = report_of(script, bug)
    assert not report.passed, str(report)
    assert {*report.faults} <= {"shape-broadcast", "n-step-crosses-episode"}, str(report)
    assert "tdref failed" not in str(report), str(report)


@pytest.mark.parametrize("seed", [4, 6])
def test_errors_that_fade_to_the_tolerance_name_no_fault(seed):
    """Far back in a long episode, almost any theory brings some rows within the tolerance."""

    def envs():
        make = partial(gym.make, "CartPole-v1", max_episode_steps=200)
        return gym.vector.SyncVectorEnv([make], autoreset_mode="SameStep")

    def train():
        torch.manual_seed(seed)
        ppo("value before an end lost", "time limits end", envs=envs, horizon=1024)

    report = report_of(train)
    assert not report.passed and not report.differences, str(report)
    assert {*report.faults} <= {"truncation-as-termination"}, str(report)


@pytest.mark.parametrize(
    ("script", "bug", "reason"),
    [
        (twin, "steps a copy", "moves no actor"),
        (twin, "acts in s′", "moves no actor"),
        (twin, "next action unused", "an action a′ that no actor chose"),
        (sac, "stored action", "moves no actor"),
        (sac, "not reparametrised", "moves no actor"),
        (sac, "no alpha", "target has α = 1, but"),
        (sac, "entropy detached", "has α = 0."),
    ],
)
def test_an_actor_must_climb_what_the_critic_learns(script, bug, reason):
    report = report_of(script, bug)
    assert report.verdict == "inconclusive" and reason in report.doubts[0].reason, str(report)


def test_ddpg_is_called_by_its_name():
    assert "DDPG" in str(report_of(RIGHT["ddpg"][0]))
