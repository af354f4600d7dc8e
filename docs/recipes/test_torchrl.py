import torch
from tensordict import TensorDict
from torchrl.collectors import Collector
from torchrl.data.postprocs import MultiStep
from torchrl.envs import GymWrapper
from torchrl.modules import QValueActor, ValueOperator
from torchrl.objectives import DQNLoss
from torchrl.objectives.value import GAE, functional

import tdref
from tdref import pipelines

TORCHRL = {"layout": "BT1", "array": "torch"}
BOTH = ("advantages", "returns")


def looped_gae(rewards, values, next_values, dones, terminated, gamma, lam):
    estimate = functional.generalized_advantage_estimate
    return estimate(gamma, lam, values, next_values, rewards, dones, terminated)


def vectorised_gae(rewards, values, next_values, dones, terminated, gamma, lam):
    estimate = functional.vec_generalized_advantage_estimate
    return estimate(gamma, lam, values, next_values, rewards, dones, terminated)


def vtrace(rewards, values, next_values, ratios, dones, terminated, gamma, rho_max, c_max):
    rollout = values, next_values, rewards, dones, terminated
    log_pi, log_mu = ratios.log(), torch.zeros_like(ratios)
    return functional.vtrace_advantage_estimate(gamma, log_pi, log_mu, *rollout, rho_max, c_max)


def collected_gae(case, gamma, lam):
    env, length = GymWrapper(pipelines.ScriptedEnv(case)), case.shape[0]
    batch = next(iter(Collector(env, frames_per_batch=length, total_frames=length)))
    critic = ValueOperator(pipelines.LookupCritic(case))
    GAE(gamma=gamma, lmbda=lam, value_network=critic, vectorized=False)(batch)
    return pipelines.as_rows(case, batch["observation"], batch["advantage"], batch["value_target"])


def multi_step_dqn(case, rewards, dones, terminated, truncated, gamma, n):
    flags = {"done": dones, "terminated": terminated, "truncated": truncated}
    after = {"observation": case.next_observations, "reward": rewards, **flags}
    batch = TensorDict({"observation": case.observations, "next": after}, rewards.shape[:2])
    batch = MultiStep(gamma, n)(batch)
    actor = QValueActor(pipelines.LookupCritic(case), action_space="categorical")
    loss = DQNLoss(actor, action_space="categorical")
    loss.make_value_estimator(gamma=gamma)
    # The call by which `DQNLoss.forward` gets its target.
    return loss.value_estimator.value_estimate(batch, loss.target_value_network_params)


def test_looped_gae():
    """`generalized_advantage_estimate`"""
    tdref.check(looped_gae, against=tdref.gae, returns=BOTH, **TORCHRL)


def test_vectorised_gae():
    """`vec_generalized_advantage_estimate`"""
    tdref.check(vectorised_gae, against=tdref.gae, returns=BOTH, **TORCHRL)


def test_vtrace():
    """`vtrace_advantage_estimate`, which has λ = 1"""
    tdref.check(vtrace, against=tdref.vtrace, returns=BOTH, fixed={"lam": 1}, **TORCHRL)


def test_collected_gae():
    """`Collector`, then `GAE(vectorized=False)`"""
    tdref.check(collected_gae, against=tdref.gae, returns=BOTH, max_steps=130)


def test_multi_step_dqn():
    """`MultiStep`, then `DQNLoss`"""
    fixed = {"gamma": 0.5}  # `MultiStep` refuses γ = 0.
    tdref.check(multi_step_dqn, against=tdref.q_learning_targets, fixed=fixed, **TORCHRL)
