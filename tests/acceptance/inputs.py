"""Random float64 input that owes nothing to the oracle's cases, for differential runs."""

import inspect

import numpy as np
import torch

import tdref

STATES, ACTIONS = 4, 3
FLAGS = "terminated", "truncated"


def fresh(seed):
    """Every name that a subject here may ask for, on one coherent rollout."""
    rng = np.random.default_rng(seed)
    steps = int(rng.integers(1, 14))
    terminated, truncated = rng.random((2, steps)) < 0.2
    inside = ~(terminated | truncated)[:-1]
    named = {
        "terminated": terminated,
        "truncated": truncated,
    }
    draws = {
        ("values", "next_values"): lambda: 3 * rng.normal(size=steps),
        ("q_values", "next_q"): lambda: rng.normal(size=(steps, ACTIONS)),
        ("target_q", "next_target_q"): lambda: rng.normal(size=(steps, ACTIONS)),
        ("policy", "next_policy"): lambda: rng.dirichlet([1] * ACTIONS, steps),
        ("legal_now", "legal"): lambda: rng.permuted([[True, True, False]] * steps, axis=1),
        ("states", "next_states"): lambda: rng.integers(STATES, size=steps),
        ("actions", "next_actions"): lambda: rng.integers(ACTIONS, size=steps),
    }
    for (now, later), draw in draws.items():
        named[now], named[later] = draw(), draw()
        named[later][:-1][inside] = named[now][1:][inside]
    for name in ("rewards", "td_errors", "samples", "action_values"):
        named[name] = 3 * rng.normal(size=steps)
    for name in ("gamma", "lam", "alpha", "epsilon"):
        named[name] = rng.uniform(0.1, 0.95)
    fields = "states", "actions", "rewards", "next_states", "next_actions", *FLAGS
    rows = zip(*(named[name].tolist() for name in fields), strict=True)
    later_draws = {
        ("critics", "next_critics"): lambda: rng.normal(size=(steps, 2)),
        ("log_probs", "next_log_probs"): lambda: rng.normal(size=steps),
        ("action_quantiles", "next_quantiles"): lambda: rng.normal(size=(steps, ACTIONS, 4)),
        ("probs", "next_probs"): lambda: rng.dirichlet([1] * 5, (steps, ACTIONS)),
        ("online_probs", "next_online_probs"): lambda: rng.dirichlet([1] * 5, (steps, ACTIONS)),
    }
    named |= {
        "transitions": [tdref.Transition(*row) for row in rows],
        "ratios": rng.uniform(0.2, 2.5, steps),
        "coins": rng.integers(2, size=steps),
        "steps": rng.integers(1, 4, steps),
        "q": rng.normal(size=(STATES, ACTIONS)).round(seed % 2 * 9),  # Half of them have ties.
        "two_tables": rng.normal(size=(2, STATES, ACTIONS)),
        "n": int(rng.integers(1, 6)),
        "trace": str(rng.choice(["accumulating", "replacing", "clearing"])),
        "debias": True,
        "rho_max": 1.5,
        "c_max": 0.9,
        "pg_rho_max": 1.2,
        "temperature": 0.3,
        "atoms": np.linspace(-2, 4, 5),
        "kappa": 0.7,
        "scores": np.full(steps, 0.35) if seed % 4 == 0 else rng.normal(size=steps),
        "groups": rng.integers(4, size=steps),
        "kl": rng.normal(size=steps),
        "kl_coef": 0.1,
        "turn_ids": np.arange(steps) // 3,
        "mask": rng.random(steps) < 0.8,
    }
    for (now, later), draw in later_draws.items():
        named[now], named[later] = draw(), draw()
        named[later][:-1][inside] = named[now][1:][inside]
    return named | dict(zip(("quantiles", "targets"), rng.normal(size=(2, steps, 4)), strict=True))


def outcome(function, seed, **overrides):
    """What the function gives on `fresh(seed)`. For a loss, its gradient's direction."""
    named, wanted = fresh(seed) | overrides, inspect.signature(function).parameters
    if "network" in wanted:
        return _gradient(function, named, wanted)
    if "old_log_probs" in wanted:
        return _policy_gradient(function, seed)
    if "quantiles" in wanted:
        quantiles = torch.tensor(named["quantiles"], requires_grad=True)
        function(quantiles, torch.tensor(named["targets"]), named["kappa"]).backward()
        return quantiles.grad.numpy()
    if {*wanted} == {"values", "mask"}:  # A batch to whiten.
        named |= {"values": named["next_q"], "mask": named["legal"]}
    if "kl" in wanted:
        named["scores"] = named["scores"][0]
    if "transitions" in wanted:
        named["values"] = named["q"][:, 0]
        named["q"] = named["two_tables" if "coins" in wanted else "q"]
    return np.array(function(**{name: named[name] for name in wanted if name in named}), float)


def _gradient(function, named, wanted):
    tables = torch.from_numpy(named["two_tables"])
    named = {k: torch.from_numpy(v) if isinstance(v, np.ndarray) else v for k, v in named.items()}
    for name in ("states", "next_states"):
        named[name] = torch.eye(STATES, dtype=torch.float64)[named[name]]
    networks = [tdref.one_hot_network(table) for table in tables]
    named["network"], named["target_network"] = networks
    function(**{name: named[name] for name in wanted}).backward()
    slopes = [network.weight.grad for network in networks]
    slopes = np.array([np.zeros((ACTIONS, STATES)) if s is None else s.numpy() for s in slopes])
    return slopes / np.linalg.norm(slopes)


def _policy_gradient(function, seed):
    rng = np.random.default_rng(seed)
    log_probs, old_log_probs, advantages = torch.tensor(rng.normal(size=(3, 4, 6)))
    mask = torch.arange(6) < torch.tensor(rng.integers(1, 7, (4, 1)))
    average = ("tokens", "sequences")[seed % 2]
    log_probs = log_probs.clone().requires_grad_()
    function(log_probs, old_log_probs, advantages, 0.2, 0.3, mask, average).backward()
    return log_probs.grad.numpy()


def agree(one, other, seeds=range(60), **overrides):
    """Whether two functions give the same on many fresh inputs."""
    for seed in seeds:
        a, b = (outcome(function, seed, **overrides) for function in (one, other))
        if a.shape != b.shape or not np.allclose(a, b, rtol=1e-9, atol=1e-9):
            return False
    return True
