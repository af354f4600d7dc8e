from skrl.agents.torch.ppo.ppo import compute_gae

import tdref

OUTPUTS = ("returns", "normalized_advantages")
SKRL = {"against": tdref.gae, "returns": OUTPUTS, "layout": "TB1", "array": "torch"}


def gae(rewards, values, last_value, terminated, truncated, gamma, lam, time_limit_bootstrap=False):
    return compute_gae(
        rewards=rewards,
        terminated=terminated,
        truncated=truncated,
        values=values,
        last_values=last_value,
        discount_factor=gamma,
        lambda_coefficient=lam,
        time_limit_bootstrap=time_limit_bootstrap,
    )


def bootstrapped_gae(bootstrapped_rewards, values, last_value, terminated, truncated, gamma, lam):
    # With this option, PPO's `record_transition` adds the bootstrap to the reward.
    return gae(bootstrapped_rewards, values, last_value, terminated, truncated, gamma, lam, True)


def test_defaults():
    """PPO's `compute_gae`, defaults"""
    tdref.check(gae, **SKRL)


def test_time_limit_bootstrap():
    """PPO's `compute_gae` with `time_limit_bootstrap`, given bootstrapped rewards"""
    tdref.check(bootstrapped_gae, **SKRL)
