from rsl_rl.algorithms import PPO
from rsl_rl.models import MLPModel
from rsl_rl.storage import RolloutStorage
from tensordict import TensorDict

import tdref
from tdref import pipelines


def observed(observation):
    return TensorDict({"position": observation}, len(observation))


def agent(case):
    (length, columns), sample = case.shape, observed(case.observations[0])
    model = sample, {"all": ["position"]}, "all", 1, [1]
    actor = MLPModel(*model, distribution_cfg={"class_name": "GaussianDistribution"})
    critic = MLPModel(*model)
    critic.mlp = pipelines.LookupCritic(case)
    storage = RolloutStorage("rl", columns, length, sample, [1])
    return PPO(actor, critic, storage, gamma=case.gamma, lam=case.lam)


def gae(case):
    ppo = agent(case)
    for step in case.steps:
        ppo.act(observed(step.observation))
        extras = {"time_outs": step.truncated & ~step.terminated}
        ppo.process_env_step(observed(step.next_observation), step.reward, step.done, extras)
    ppo.compute_returns(observed(step.next_observation))
    return ppo.storage.returns[..., 0], ppo.storage.advantages[..., 0]


def test_gae():
    """`process_env_step`, then `compute_returns`"""
    outputs = ("returns", "normalized_advantages")
    tdref.check(gae, against=tdref.gae, returns=outputs, layout="TB", array="torch", max_steps=130)
