"""`watch` does not break a script that works, and says whose fault a crash is."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tdref
from tests.watch.projects import write_project

gym, torch = pytest.importorskip("gymnasium"), pytest.importorskip("torch")

from tdref.oracle.watch.recorders.tensors import to_numpy, to_tensor  # noqa: E402

slow = pytest.mark.slow

VECTOR_TRAINING = """
def train_on(envs, gamma=0.9):
    critic = make_critic()
    optimiser = torch.optim.SGD(critic.parameters(), lr=0.01)
    state, _ = envs.reset()
    for _ in range(2000):
        after, reward, terminated, truncated, info = envs.step(envs.action_space.sample())
        final = after.copy()
        for i, row in enumerate(info.get("final_obs", info.get("final_observation", []))):
            final[i] = final[i] if row is None else row
        s, r, s2, end = (torch.tensor(x).float() for x in (state, reward, final, terminated))
        targets = r + gamma * (1 - end) * critic(s2)[:, 0].detach()
        optimiser.zero_grad()
        (critic(s)[:, 0] - targets).square().mean().backward()
        optimiser.step()
        state = after
"""
WORKING_SCRIPTS = {
    "TorchScript": """
        critic = torch.jit.script(make_critic())
        critic.save("model.pt")
        assert torch.jit.load("model.pt")(torch.zeros(4)).shape == (1,)
        traced = torch.jit.trace(make_critic(), torch.zeros(1, 4))
        torch.jit.save(traced, "model.pt")
        torch.jit.freeze(traced.eval()).save("model.pt")
        train(critic)
    """,
    "compiled": """
        critic = torch.compile(make_critic(), mode="reduce-overhead")
        torch.save(critic._orig_mod.state_dict(), "model.pt")
        train(critic)
    """,
    "a decorator that reads the frame of a class statement": """
        import sys
        def finds_its_module(method):
            assert sys._getframe(2).f_globals is globals()
            return method
        class Agent:
            @finds_its_module
            def learn(self):
                train(make_critic())
        Agent().learn()
    """,
    "tied weights": """
        class Tied(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.embed, self.last = torch.nn.Embedding(16, 32), torch.nn.Linear(32, 16)
                self.last.weight, self.value = self.embed.weight, torch.nn.Linear(16, 1)
            def forward(self, states):
                return self.value(self.last(self.embed(states.long())))
        train(Tied(), gym.make("FrozenLake-v1", max_episode_steps=30))
    """,
}


@pytest.mark.parametrize("name", WORKING_SCRIPTS)
@pytest.mark.first_by_default
def test_a_working_script_passes(name, watch_script):
    report = watch_script(WORKING_SCRIPTS[name])
    assert report["passed"], report["text"]


@slow
@pytest.mark.parametrize("method", ["spawn", "fork"])
@pytest.mark.slow
def test_workers_keep_the_start_method_of_the_script(method, watch_script):
    script = f"""
def make():
    import multiprocessing
    assert type(multiprocessing.current_process()).__name__ != "ForkProcess" or {method == "fork"}
    network = torch.nn.Linear(4, 4)
    def encode(observation):
        return network(torch.tensor(observation)).detach().numpy()
    return gym.wrappers.TransformObservation(make_env(), encode, None)
train_on(gym.vector.AsyncVectorEnv([make] * 2, context="{method}", autoreset_mode="SameStep"))
"""
    report = watch_script(VECTOR_TRAINING + script)
    assert report["passed"], report["text"]


@pytest.fixture(scope="module")
def old_gymnasium(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gymnasium")
    install = ["install", "--quiet", "--no-deps", "--target", folder, "gymnasium==0.29.1"]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    return folder


@pytest.mark.peers
@pytest.mark.parametrize("wrapper", ["RecordEpisodeStatistics", "NormalizeObservation"])
def test_a_wrapped_vector_of_gymnasium_0_29(wrapper, old_gymnasium, project):
    envs = f"gym.wrappers.{wrapper}(gym.vector.SyncVectorEnv([make_env] * 4))"
    write_project(project, f"{VECTOR_TRAINING}train_on({envs})")
    path = os.pathsep.join([str(old_gymnasium), str(Path(tdref.__file__).parents[1])])
    command = [sys.executable, "-m", "tdref", "watch", "train.py"]
    run = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True)
    assert run.returncode == 0, (run.stdout + run.stderr).decode()


def test_float64_never_reaches_a_device_that_lacks_it():
    class OnAppleGpu(torch.Tensor):
        """Like a tensor on MPS, it cannot move and convert to float64 in one call."""

        def to(self, *arguments):
            assert not {"cpu", torch.float64} <= {*arguments}
            return super().to(*arguments)

    assert to_numpy(torch.ones(2, dtype=torch.int64).as_subclass(OnAppleGpu)).tolist() == [1, 1]
    conversions = []

    class Recorder(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if function is torch.Tensor.to:
                conversions.append((args[0].dtype, result.device.type))
            return result

    like = torch.ones(2, device="meta")
    with Recorder():
        to_tensor(np.ones(2), like)
    assert conversions == [(torch.float64, "cpu"), (torch.float32, "meta")]


def test_a_crash_without_the_hooks_is_the_scripts(watch_script):
    report = watch_script("make_env().reset()\nprint('once')\n{}['key']")
    assert re.match(
        r"The script crashed at train.py:\d+: KeyError: 'key'. Without tdref's hooks it crashes in "
        "the same way, so the cause is in the script",
        report["doubts"][0]["reason"],
    )
    assert report["output"].count("once") == 1


@pytest.mark.slow
def test_a_crash_only_with_the_hooks_is_tdrefs(watch_script):
    report = watch_script("env = make_env()\nenv.reset()\nassert env.step(0)[1] == 1")
    reason = report["doubts"][0]["reason"]
    assert "after 1 step: AssertionError" in reason
    assert "it ran to its end, so tdref caused this crash" in reason


@pytest.mark.slow
def test_a_script_without_seeds_gives_the_same_run_every_time(watch_script):
    script = """
        import random
        generators = random.Random().random, random.random, np.random.default_rng().random
        print([draw() for draw in generators], np.random.rand(), torch.rand(1), hash("a"))
        print(make_env().reset()[0], make_env().action_space.sample())
        train(gamma=0.9)
    """
    first, second = watch_script(script), watch_script(script)
    assert first == second and first["passed"]
