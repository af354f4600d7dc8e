"""What the tabular methods compute."""

from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
import sympy
import torch
from hypothesis import given
from hypothesis import strategies as st

import tdref
from tdref import Transition
from tdref.maths import tabular_loops
from tdref.maths.learner import METHODS, TRACES, Rates, new_learner
from tdref.maths.tabular import epsilon_greedy
from tests.control import textbook

HALF = Fraction(1, 2)
OPTIONS = [
    *((name, {"n": n}) for name in ("sarsa", "q_learning") for n in (1, 3, 10**12)),
    ("expected_sarsa", {"epsilon": Fraction(3, 4)}),
    ("double_q_learning", {}),
    *(
        (name, {"lam": Fraction(3, 4), "trace": trace})
        for name in ("sarsa_lambda", "watkins_q_lambda", "td_lambda")
        for trace in TRACES
    ),
    *(("true_online_td_lambda", {"lam": lam}) for lam in (0, HALF, 1)),
]


def random_problem(name, seed, steps):
    """Small integers, so that values tie and pairs come back."""
    rng = np.random.default_rng(seed)
    states, actions = rng.integers(1, 4, 2)
    method = METHODS[name]
    shape = [states] if method.predicts else [2] * (method.tables - 1) + [states, actions]
    transitions, pair = [], rng.integers((states, actions))
    for _ in range(steps):
        after, flags = rng.integers((states, actions)), rng.random(2) < 0.12
        transitions.append(Transition(*pair, int(rng.integers(-2, 3)), *after, *flags))
        pair = rng.integers((states, actions)) if flags.any() else after
    coins = {"coins": rng.integers(2, size=steps)} if method.tables == 2 else {}
    return rng.integers(-1, 2, shape), {"transitions": transitions, **coins}


def as_floats(options):
    return {k: float(v) if isinstance(v, Fraction) else v for k, v in options.items()}


@pytest.mark.parametrize(("name", "options"), OPTIONS, ids=str)
@given(
    seed=st.integers(0, 10**6),
    steps=st.sampled_from([10, 7, 3, 1, 0]),
    alpha=st.sampled_from([HALF, Fraction(1, 4), 1, 0]),
    gamma=st.sampled_from([HALF, 1, 0]),
)
def test_exact_and_compiled_results_are_the_textbook_ones(name, options, seed, steps, alpha, gamma):
    table, data = random_problem(name, seed, steps)
    options = options | {"alpha": alpha, "gamma": gamma}
    fractions = table.astype(object) * Fraction(1)
    expected = getattr(textbook, name)(fractions, **data, **options)

    exact = getattr(tdref, name)(fractions, **data, **options)
    assert exact.tolist() == expected.tolist()
    assert all(type(entry) is Fraction for entry in exact.flat)
    floats = getattr(tdref, name)(table, **data, **as_floats(options))
    assert floats.dtype == np.float64
    np.testing.assert_allclose(floats, expected.astype(float), rtol=0, atol=1e-13)


@pytest.mark.parametrize(("name", "options"), OPTIONS, ids=str)
def test_any_layout_gives_one_result_and_the_input_is_unchanged(name, options):
    table, data = random_problem(name, seed=4, steps=20)
    arguments = data | as_floats(options) | {"alpha": 0.5, "gamma": 0.5}
    expected = getattr(tdref, name)(table.tolist(), **arguments)
    assert (expected != table).any()
    plain = table.astype(float)
    reversed_, strided = plain[::-1].copy()[::-1], np.repeat(plain, 2, -1)[..., ::2]
    frozen = np.broadcast_to(plain, plain.shape)
    for view in (plain, reversed_, strided, frozen, np.asfortranarray(plain), plain.astype(">f8")):
        np.testing.assert_array_equal(getattr(tdref, name)(view, **arguments), expected)
        np.testing.assert_array_equal(view, table)


def test_threads_share_nothing():
    table, data = random_problem("sarsa_lambda", seed=4, steps=2000)

    def learn(lam):
        return tdref.sarsa_lambda(table, **data, alpha=0.1, gamma=0.9, lam=lam)

    lams = np.linspace(0, 1, 24)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(learn, lams)), list(map(learn, lams)))


def test_watkins_cuts_after_an_exploring_action_and_not_after_a_tie():
    path = [Transition(0, 0, 0, 1, 1), Transition(1, 1, -4, terminated=True)]
    arguments = {"transitions": path, "alpha": HALF, "gamma": HALF, "lam": 1}
    assert tdref.watkins_q_lambda([[0, 0], [1, 0]], **arguments)[0, 0] == Fraction(1, 4)
    assert tdref.watkins_q_lambda([[0, 0], [1, 1]], **arguments)[0, 0] == -1


def test_watkins_judges_the_next_action_before_the_update():
    # Action 0 is greedy when chosen again, though the first update then drops it below action 1.
    path = [Transition(0, 0, -4, 0, 0), Transition(0, 0, 0, terminated=True)]
    q = tdref.watkins_q_lambda([[1, 0]], transitions=path, alpha=HALF, gamma=1, lam=1)
    assert q.tolist() == [[0, 0]]


@pytest.mark.parametrize("end", [(99, 99, True, False), (0, 99, False, True)])
def test_a_step_reads_nothing_past_an_end(end):
    learner = new_learner(METHODS["watkins_q_lambda"], np.zeros((1, 1, 1)), 1, 1)
    tabular_loops.learn(learner, Rates(1, 1, 1), Transition(0, 0, 2, *end), 0)
    assert learner.flat == 2


def test_symbols_pass_through():
    alpha, gamma, lam, r, s, u, v = sympy.symbols("alpha gamma lambda r s u v")
    path = [Transition(0, 0, r, 1, 0), Transition(1, 0, s, terminated=True)]
    q = tdref.sarsa_lambda([[u], [v]], transitions=path, alpha=alpha, gamma=gamma, lam=lam)
    assert sympy.expand(q[0, 0] - u - alpha * (r + gamma * v - u + gamma * lam * (s - v))) == 0
    with pytest.raises(TypeError, match="symbols leave undecided"):
        tdref.q_learning([[0, 0], [u, v]], transitions=path, alpha=alpha, gamma=gamma)


@pytest.mark.parametrize("name", ["sarsa", "q_learning"])
def test_one_step_methods_take_any_order(name):
    table, data = random_problem(name, seed=4, steps=20)
    arguments = {"transitions": data["transitions"][::-3], "alpha": 0.5, "gamma": 0.5}
    expected = getattr(textbook, name)(table.astype(float), **arguments)
    np.testing.assert_array_equal(getattr(tdref, name)(table, **arguments), expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_tensors_come_back_as_detached_tensors(dtype):
    q = torch.ones(2, 2, dtype=dtype, requires_grad=True)
    move = Transition(torch.tensor(0), torch.tensor(1), torch.tensor(2.0), torch.tensor(1))
    arguments = {"transitions": [move], "alpha": 0.5, "gamma": 1}
    expected = torch.tensor([[1, 2], [1, 1]], dtype=dtype)
    single = tdref.q_learning(q, **arguments)
    torch.testing.assert_close(single, expected)
    torch.testing.assert_close(tdref.double_q_learning((q, q), **arguments, coins=[1])[1], expected)
    torch.testing.assert_close(tdref.double_q_learning([q, q], **arguments, coins=[0])[0], expected)
    with pytest.raises(ValueError, match=r"q\[1\] has shape"):
        tdref.double_q_learning((q, q[:1]), **arguments, coins=[0])
    assert not single.requires_grad
    assert (q == 1).all()


THIRD = Fraction(1, 3)


@pytest.mark.parametrize(
    ("entry", "reward", "alpha", "expected"),
    [
        (0, 1, THIRD, THIRD),
        (0, THIRD, 1, THIRD),
        (0.0, THIRD, 1, 1 / 3),
        (0.0, 1, THIRD, np.float64(1 / 3)),
        (0, 1 / 3, 1, np.float64(1 / 3)),
        (0, np.float16(1), 1, np.float64(1)),
        (0.0, 1, sympy.Symbol("alpha"), 1.0 * sympy.Symbol("alpha")),
        (np.False_, np.True_, THIRD, THIRD),
    ],
)
def test_what_makes_a_result_exact(entry, reward, alpha, expected):
    move = Transition(0, 0, reward, terminated=True)
    result = tdref.q_learning([[entry]], transitions=[move], alpha=alpha, gamma=1)[0, 0]
    assert (type(result), result) == (type(expected), expected)


def test_integers_become_fractions():
    assert type(tdref.sarsa([[0]], transitions=[], alpha=THIRD, gamma=1)[0, 0]) is Fraction


def test_a_pair_of_tables_may_be_of_mixed_kinds():
    arguments = {"transitions": [], "alpha": 1, "gamma": 1, "coins": []}
    assert tdref.double_q_learning((torch.ones(1, 1), [[2]]), **arguments).tolist() == [
        [[1]],
        [[2]],
    ]
    with pytest.raises(ValueError, match=r"q has shape \(1, 1, 1\)"):
        tdref.double_q_learning([torch.ones(1, 1)], **arguments)


def test_only_an_undecided_comparison_is_blamed_on_symbols(monkeypatch):
    monkeypatch.setattr(tabular_loops, "replay", lambda *_: len(0))
    with pytest.raises(TypeError, match="has no len"):
        tdref.sarsa([[0]], transitions=[], alpha=1, gamma=1)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_narrow_tables_are_updated_in_float64(dtype):
    moves = [Transition(0, 0, 1, 0)] * 5000
    q = tdref.q_learning(np.zeros((1, 1), dtype), transitions=moves, alpha=1, gamma=1)
    assert (q.dtype, q[0, 0]) == (dtype, 5000)


def test_nan_reaches_only_what_depends_on_it():
    path = [Transition(0, 0, 1, 2, 0, terminated=True), Transition(1, 0, 0, 2, 0)]
    for row in ([np.nan, 1], [1, np.nan]):
        q = tdref.watkins_q_lambda([[0, 0], [0, 0], row], transitions=path, alpha=1, gamma=1, lam=1)
        np.testing.assert_array_equal(q[:2], [[1, 0], [np.nan, 0]])


def test_true_online_starts_each_episode_without_drift():
    ends = [Transition(state, 0, 1e-20, terminated=True) for state in (1, 2)]
    values = tdref.true_online_td_lambda([np.nan, 0, 0], transitions=ends, alpha=1, gamma=1, lam=1)
    assert values[1:].tolist() == [1e-20] * 2


def test_an_action_that_is_never_taken_may_be_worth_minus_infinity():
    move = Transition(0, 0, 0, 1)
    q = tdref.expected_sarsa(
        [[0, 0], [-np.inf, 2]], transitions=[move], alpha=1, gamma=1, epsilon=0
    )
    assert q[0, 0] == 2


def test_only_live_traces_are_held():
    """This is what keeps a step's cost from growing with the table, or with a long episode."""
    steps, learner = 5000, new_learner(METHODS["sarsa_lambda"], np.zeros((1, 10**6, 1)), 1, 5000)
    path, zeros, flags = np.arange(steps + 1), np.zeros(steps, np.int64), np.zeros(steps, bool)
    columns = Transition(path[:-1], zeros, np.ones(steps), path[1:], zeros, flags, flags)
    tabular_loops.replay(learner, Rates(0.1, 1.0, 0.75, 0.0), columns, zeros)
    assert learner.held[0] == int(np.log(np.finfo(float).tiny) / np.log(0.75))


def test_epsilon_greedy_splits_ties_evenly():
    chances = epsilon_greedy([[3, 1, 3, 0], [0, 0, 0, 0]], epsilon=HALF)
    assert (8 * chances).tolist() == [[3, 1, 3, 1], [2, 2, 2, 2]]
    np.testing.assert_allclose(epsilon_greedy([0.0, 1.0], epsilon=0.1), [0.05, 0.95])
    with pytest.raises(ValueError, match="NaN"):
        epsilon_greedy([np.nan, 1], epsilon=0)
    assert epsilon_greedy([HALF, 0, 0], epsilon=1).tolist() == [THIRD] * 3
    epsilon = sympy.Symbol("epsilon")
    assert epsilon_greedy([1, 0], epsilon=epsilon).tolist() == [1 - epsilon / 2, epsilon / 2]
    for no_actions in ([], [[]], 1):
        with pytest.raises(ValueError, match="last axis"):
            epsilon_greedy(no_actions, epsilon=0)
