"""A small project on disk, with a right training script that does something besides training."""

import hashlib
import os
import textwrap
from pathlib import Path

_SCRIPT = """\
import atexit, os, shutil, sys, time
from pathlib import Path
import gymnasium as gym, numpy as np, torch

def make_env():
    return gym.make("CartPole-v1", max_episode_steps=30)

def make_critic():
    return torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.ReLU(), torch.nn.Linear(16, 1))

def train(critic=None, env=None, gamma=0.9):
    critic, env = critic or make_critic(), env or make_env()
    optimiser = torch.optim.SGD(critic.parameters(), lr=0.01)
    state, _ = env.reset()
    for _ in range(200):
        rows = []
        for _ in range(64):
            after, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            rows.append((state, reward, after, terminated))
            state = env.reset()[0] if terminated or truncated else after
        s, r, s2, end = (torch.tensor(np.array(x)).float() for x in zip(*rows))
        targets = r + gamma * (1 - end) * critic(s2)[:, 0].detach()
        optimiser.zero_grad()
        (critic(s)[:, 0] - targets).square().mean().backward()
        optimiser.step()

if __name__ == "__main__":
"""
FILES = (
    *("best.safetensors", "model.pt", "returns.txt", "runs.tar", "log.bz2", "data.h5"),
    *("frame.png", "train.log", "logs/old.txt"),
)


def write_project(folder, main="train()"):
    """Files that the user cares about, and `train.py`, whose main block is `main`."""
    for name in FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")
    (folder / "train.py").write_text(_SCRIPT + textwrap.indent(textwrap.dedent(main), "    "))


def write_large_file(path, size):
    """It is sparse, so it takes no room."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"mine")
    os.truncate(path, size)


def disk_state(folder):
    """Every entry below a folder, with its size, its time of change and its first bytes."""
    state = {}
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in folders + files):
            status = path.lstat()
            if path.is_symlink():
                state[path] = os.readlink(path)
            elif path.is_dir():
                state[path] = "folder"
            else:
                with path.open("rb") as file:
                    digest = hashlib.sha256(file.read(2**20)).hexdigest()
                state[path] = status.st_size, status.st_mtime_ns, status.st_mode, digest
    return state
