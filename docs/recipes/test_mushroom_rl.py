import numpy as np
from mushroom_rl.algorithms.value import SARSA, QLambda, QLearning, SARSALambda
from mushroom_rl.core import MDPInfo
from mushroom_rl.policy import EpsGreedy
from mushroom_rl.utils.parameters import Parameter
from mushroom_rl.utils.spaces import Discrete

import tdref

REPLACING = {"trace": "replacing"}  # MushroomRL's default. It also has "accumulating".


def replay(algorithm, q, transitions, alpha, gamma, *options):
    info = MDPInfo(Discrete(q.shape[0]), Discrete(q.shape[1]), gamma, horizon=np.inf)
    agent = algorithm(info, EpsGreedy(0.0), Parameter(alpha), *options)
    agent.Q.table[:] = q
    for state, action, reward, next_state, next_action, terminated, truncated in transitions:
        agent.next_action = next_action  # The action that the agent draws next.
        agent.fit([(state, action, reward, next_state, terminated, terminated or truncated)])
        if terminated or truncated:
            agent.episode_start()
    return agent.Q.table


def sarsa(q, transitions, alpha, gamma):
    return replay(SARSA, q, transitions, alpha, gamma)


def q_learning(q, transitions, alpha, gamma):
    return replay(QLearning, q, transitions, alpha, gamma)


def sarsa_lambda(q, transitions, alpha, gamma, lam, trace):
    return replay(SARSALambda, q, transitions, alpha, gamma, lam, trace)


def q_lambda(q, transitions, alpha, gamma, lam, trace):
    return replay(QLambda, q, transitions, alpha, gamma, lam, trace)


def test_sarsa():
    """`SARSA`"""
    tdref.check(sarsa, against=tdref.sarsa)


def test_q_learning():
    """`QLearning`"""
    tdref.check(q_learning, against=tdref.q_learning)


def test_sarsa_lambda():
    """`SARSALambda`, replacing traces"""
    tdref.check(sarsa_lambda, against=tdref.sarsa_lambda, fixed=REPLACING)


def test_accumulating_sarsa_lambda():
    """`SARSALambda`, accumulating traces"""
    tdref.check(sarsa_lambda, against=tdref.sarsa_lambda, fixed={"trace": "accumulating"})


def test_q_lambda():
    """`QLambda`, against Watkins's Q(λ)"""
    tdref.check(q_lambda, against=tdref.watkins_q_lambda, fixed=REPLACING)
