from verl.trainer.ppo.core_algos import compute_gae_advantage_return

import tdref


def token_gae(rewards, values, mask, gamma, lam):
    return compute_gae_advantage_return(rewards, values, mask.long(), gamma, lam)


def test_token_gae():
    """`compute_gae_advantage_return`"""
    outputs = ("normalized_advantages", "returns")
    tdref.check(token_gae, against=tdref.token_gae, returns=outputs, layout="BT", array="torch")
