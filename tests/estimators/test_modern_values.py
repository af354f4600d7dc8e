"""The targets for continuous actions, distributions and language models, against plain loops."""

import statistics
from fractions import Fraction as F
from functools import partial
from math import inf, nan

import jax
import numpy as np
import pytest
import sympy
import torch
from numpy.testing import assert_allclose

import tdref
from tdref.engines import validation
from tests.estimators.elsewhere import DEVICE, SecondDevice

pytestmark = pytest.mark.usefixtures("either_engine")


def on_jax(function, **given):
    arrays = {name: x for name, x in given.items() if isinstance(x, np.ndarray)}
    return jax.jit(lambda arrays: function(**given | arrays))(arrays)


def on_torch(function, **given):
    tensors = {k: torch.tensor(x) for k, x in given.items() if isinstance(x, np.ndarray)}
    return function(**given | tensors, differentiable=True)


def on_fractions(function, **given):
    floats = {k: x for k, x in given.items() if isinstance(x, np.ndarray) and x.dtype.kind == "f"}
    result = function(**given | {k: np.vectorize(F)(x) for k, x in floats.items()})
    return result.astype(float)


def on_floats(function, **given):
    return function(**given)


# JAX compiles each case, and test_array_engine.py already compares it with the plain engine.
on_every_engine = pytest.mark.parametrize(
    "run", [on_floats, on_fractions, on_torch, pytest.param(on_jax, marks=pytest.mark.sweep)]
)


def close(got, expected):
    assert np.shape(got) == np.shape(expected)
    assert_allclose(np.asarray(got, float), expected, atol=2e-5)


def rollout(rng, steps=7):
    terminated, truncated = rng.random((2, steps)) < 0.25
    return {"rewards": rng.normal(size=steps), "terminated": terminated, "truncated": truncated}


def windows(rows, gamma, n):
    """Each row's summed rewards, the weight of its bootstrap, and the row that gives it."""
    steps = len(rows["rewards"])
    for t in range(steps):
        ends = rows["terminated"] | rows["truncated"]
        last = next(k for k in range(t, steps) if ends[k] or k in (t + n - 1, steps - 1))
        total = sum(gamma ** (k - t) * rows["rewards"][k] for k in range(t, last + 1))
        yield total, 0 if rows["terminated"][last] else gamma ** (last - t + 1), last


@pytest.mark.parametrize(("n", "critics"), [(1, 1), (1, 2), (3, 10)])
def test_twin_critics(n, critics):
    rng = np.random.default_rng(n)
    rows, q, log_probs = rollout(rng), rng.normal(size=(7, critics)), rng.normal(size=7)
    given = rows | {"next_critics": q, "gamma": 0.75, "n": n}
    spans = [*windows(rows, 0.75, n)]
    close(on_fractions(tdref.td3_targets, **given), [r + d * min(q[k]) for r, d, k in spans])
    soft = on_fractions(tdref.sac_targets, **given, next_log_probs=log_probs, temperature=0.25)
    close(soft, [r + d * (min(q[k]) - log_probs[k] / 4) for r, d, k in spans])


@pytest.mark.parametrize(("n", "count"), [(1, 1), (1, 11), (3, 4), (9, 4)])
def test_quantiles(n, count):
    rng = np.random.default_rng(n)
    rows, quantiles = rollout(rng), rng.normal(size=(7, 3, count))
    expected = [r + d * max(quantiles[k], key=sum) for r, d, k in windows(rows, 0.75, n)]
    close(
        on_fractions(tdref.quantile_targets, **rows, next_quantiles=quantiles, gamma=0.75, n=n),
        expected,
    )


@pytest.mark.parametrize(("n", "count", "double"), [(1, 2, 0), (1, 11, 1), (3, 4, 1), (9, 5, 0)])
def test_uneven_atoms(n, count, double):
    rng = np.random.default_rng(count)
    rows, atoms = rollout(rng), np.linspace(-1, 1.25, count) ** 3
    probs, online = rng.dirichlet(np.ones(count), (2, 7, 3))
    expected = [
        [
            probs[k, ((online if double else probs)[k] @ atoms).argmax()]
            @ np.interp(r + d * atoms, atoms, hat)
            for hat in np.eye(count)
        ]
        for r, d, k in windows(rows, 0.75, n)
    ]
    probs[rows["terminated"]] = 7  # Not read.
    given = {"next_probs": probs, "next_online_probs": online if double else None, "atoms": atoms}
    close(on_fractions(tdref.categorical_targets, **rows, **given, gamma=0.75, n=n), expected)


@pytest.mark.parametrize(
    ("function", "given", "expected"),
    [
        ("td3_targets", {"next_critics": [[4], [8]]}, [3, 6]),
        (
            "sac_targets",
            {"next_critics": [[4], [8]], "next_log_probs": [2, 2], "temperature": 1},
            [2, 5],
        ),
        ("quantile_targets", {"next_quantiles": [[[4]], [[8]]]}, [[3], [6]]),
        (
            "categorical_targets",
            {"next_probs": [[[1, 0]], [[0, 1]]], "atoms": [0, 8]},
            [[7 / 8, 1 / 8], [2 / 8, 6 / 8]],
        ),
    ],
)
def test_a_target_has_one_step_by_default(function, given, expected):
    close(getattr(tdref, function)([1, 2], **given, gamma=0.5), expected)


@on_every_engine
@pytest.mark.parametrize("bad", ["a loser", "the first", "the chosen"])
def test_each_distribution_that_is_read_must_sum_to_1(run, bad):
    probs, online = np.tile([[0.5, 0.5], [0.0, 1.0], [1.0, 0.0]], (2, 1, 1, 1))
    {"a loser": online[0, 2], "the first": online[0, 0], "the chosen": probs[0, 1]}[bad][:] /= 2
    given = {"rewards": np.zeros(1), "atoms": np.arange(2.0), "gamma": 1}
    given |= {"next_probs": probs, "next_online_probs": online}
    if run is on_jax:
        assert np.isnan(run(tdref.categorical_targets, **given)).all()
    else:
        with pytest.raises(ValueError, match="sum to 1"):
            run(tdref.categorical_targets, **given)


def test_a_projection_is_exact_on_fractions():
    result = tdref.categorical_targets(
        [F(1, 3)], next_probs=[[[0, 1, 0]]], atoms=[0, 1, 3], gamma=1
    )
    assert result.tolist() == [[0, F(5, 6), F(1, 6)]]


@pytest.mark.parametrize("ddof", [0, 1])
def test_uneven_and_unsorted_groups(ddof):
    rng = np.random.default_rng(0)
    groups = np.concatenate([[99], rng.choice([-4, 7, 1000], 12), [5] * 300])
    scores = rng.normal(size=len(groups)) + 3
    peers = [scores[groups == group] for group in groups[1:]]
    centred = np.array([0, *(scores[1:] - [x.mean() for x in peers])])
    given = {"scores": scores, "groups": groups}
    close(on_fractions(tdref.grpo_advantages, **given, scale=False), centred)
    deviations = np.array([0, *(x.std(ddof=ddof) for x in peers)])
    close(
        on_fractions(tdref.grpo_advantages, **given, ddof=ddof, eps=0.25),
        centred / (deviations + 0.25),
    )
    others = [(x.sum() - own) / (len(x) - 1) for own, x in zip(scores[1:], peers, strict=True)]
    close(on_fractions(tdref.rloo_advantages, **given), [0, *(scores[1:] - others)])


@on_every_engine
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_equal_scores_give_exactly_0(run, dtype):
    groups = np.repeat(np.arange(12), [1, 2, 3, 5, 6, 7, 8, 9, 10, 16, 100, 300])
    scores = np.array([0.35, 0.1, 1 / 3, 1e6 + 0.7] * 3, dtype)[groups].astype(
        float if run is on_fractions else dtype
    )
    assert not np.asarray(run(tdref.grpo_advantages, scores=scores, groups=groups, eps=0)).any()
    assert not np.asarray(run(tdref.whiten, values=scores[-300:], eps=0)).any()


@on_every_engine
def test_a_masked_score_is_left_out_of_its_group(run):
    unread = 1e9 if run is on_fractions else nan
    scores = np.array([1.0, unread, 3, 7, unread, unread, 5])
    mask = np.array([1, 0, 1, 1, 0, 0, 1], bool)
    given = {"scores": scores, "groups": np.array([0, 0, 0, 1, 1, 2, 0]), "mask": mask}
    close(run(tdref.grpo_advantages, **given, eps=0), [-1, 0, 0, 0, 0, 0, 1])
    close(run(tdref.grpo_advantages, **given, scale=False), [-2, 0, 0, 0, 0, 0, 2])
    close(run(tdref.rloo_advantages, **given), [-3, 0, 0, 0, 0, 0, 3])


@pytest.mark.parametrize("function", [tdref.grpo_advantages, tdref.rloo_advantages])
def test_a_masked_score_gives_0_even_if_its_group_holds_nan(function):
    result = function([nan, 1, 2], groups=[0, 0, 0], mask=[1, 1, 0])
    assert_allclose(result, [nan, nan, 0])


def test_string_ids_under_torch_compile():
    def rloo(scores):
        return tdref.rloo_advantages(scores, groups=["b", "a", "b"])

    torch.compiler.reset()
    whole = torch.compile(rloo, fullgraph=True, backend="eager")
    assert whole(torch.tensor([1.0, 5, 4])).tolist() == [-3, 0, 3]


def test_a_group_may_come_back_later():
    assert tdref.rloo_advantages([0, 1, 0, 3], groups=[0, 2, 1, 2]).tolist() == [0, -2, 0, 2]


def test_scores_far_from_0_keep_their_differences():
    scores = 1e9 + np.array([0.25, 0.5, 1.5])
    expected = (scores - 1e9 - 0.75) / statistics.stdev(scores)
    assert_allclose(tdref.grpo_advantages(scores, groups=[0, 0, 0], eps=0), expected, rtol=1e-12)


@pytest.mark.parametrize("copies", [1, 2000])
def test_a_mean_that_no_float_holds_leaves_the_variance_right(copies):
    steps = np.tile([0.0, 2, 2, 4, 10], copies)
    expected = (steps - steps.mean()) / steps.std(ddof=1)
    assert_allclose(tdref.whiten(2.0**53 + steps, eps=0), expected, rtol=1e-12)


def test_the_default_eps_is_tiny_and_fractions_stay_exact():
    close(tdref.grpo_advantages([0, 1e-6, 2e-6], groups=[0, 0, 0]), [-0.5, 0, 0.5])
    close(tdref.whiten([0, 1e-4, 2e-4]), np.array([-1, 0, 1]) / np.sqrt(2))
    assert tdref.rloo_advantages([F(1, 3), F(1, 7)], groups=[0, 0])[0] == F(4, 21)


@pytest.mark.parametrize("run", [on_floats, on_jax])
@pytest.mark.parametrize(
    "ids",
    [
        ["b", "a", "b"],
        np.array(["b", "a", "b"], object),
        np.array(["b", "a", "b"]),
        [1, "1", 1],
        np.array([1, "1", 1], object),
        [2**63 + 1, 2**63 + 2, 2**63 + 1],
        [2**63 + 1, -5, 2**63 + 1],
        [torch.tensor(7), torch.tensor(8), 7.0],
        [2**40, 0, 2**40],
        np.array([2**40, 0, 2**40]),
        np.array([2**60 + 1, 2**60, 2**60 + 1], ">i8"),
        np.array([3.0, 1.0, 3.0]),
        np.array([-(2.0**24), -(2.0**24) - 1, -(2.0**24)]),
        [-(2.0**24), -(2.0**24) - 1, -(2.0**24)],
    ],
)
def test_ids_of_any_kind(run, ids):
    rloo = partial(tdref.rloo_advantages, groups=ids)
    assert run(rloo, scores=np.array([1.0, 5, 4])).tolist() == [-3, 0, 3]


def test_ids_that_no_numpy_integer_holds_stay_apart():
    assert not tdref.rloo_advantages([1.0, 2, 4], groups=[2**63 + 1, 2**63 + 2, -5]).any()


@on_every_engine
def test_whitening(run):
    rng = np.random.default_rng(0)
    values, mask = rng.normal(size=(3, 150)), rng.random((3, 150)) < 0.6
    kept = values[mask]
    expected = mask * (values - kept.mean()) / np.sqrt(kept.var(ddof=1) + 0.5)
    values[~mask] = 1e9 if run is on_fractions else nan
    close(run(tdref.whiten, values=values, mask=mask, eps=0.5), expected)
    close(run(tdref.whiten, values=values, mask=mask & False), 0 * expected)


def test_a_flat_group_and_padding_leave_gradients_finite():
    scores = torch.tensor([1.0, 1, 2, 5, 3], requires_grad=True)
    advantages = tdref.grpo_advantages(scores, groups=[0, 0, 1, 1, 2], differentiable=True)
    values = torch.tensor([1.0, nan, 2, 5], requires_grad=True)
    whitened = tdref.whiten(values, mask=[1, 0, 1, 1], differentiable=True)
    (advantages.square().sum() + whitened[0]).backward()
    assert scores.grad.isfinite().all() and values.grad.isfinite().all() and values.grad[0] > 0


def test_packed_sequences_are_those_sequences_joined():
    rng = np.random.default_rng(1)
    rewards, values, next_values = rng.normal(size=(3, 40))
    mask, terminated, truncated = rng.random((3, 40)) < [[0.7], [0.15], [0.15]]
    expected = np.zeros(40)
    for part in np.split(np.arange(40), np.flatnonzero((terminated | truncated)[:-1]) + 1):
        end, kept = part[-1], part[mask[part]]
        following = [*values[kept][1:], next_values[end] * (truncated[end] and not terminated[end])]
        given = {"values": values[kept], "next_values": following[: len(kept)]}
        expected[kept] = tdref.gae(rewards[kept], **given, gamma=0.75, lam=0.5)
    ends = {"terminated": terminated, "truncated": truncated, "next_values": next_values}
    given = {"rewards": rewards, "mask": mask, "gamma": 0.75} | ends
    close(on_fractions(tdref.token_gae, **given, values=values, lam=0.5), expected)
    close(
        on_fractions(tdref.token_returns, **given),
        tdref.token_gae(**given, values=0 * values, lam=1),
    )


@pytest.mark.parametrize(
    ("ends", "expected"),
    [
        ({"terminated": [1, 0, 0]}, [1, 6, 4]),
        ({"truncated": [1, 0, 0], "next_values": [8, 16, 32]}, [9, 6, 4]),
    ],
)
def test_one_kind_of_end_alone_and_the_last_token_is_terminal(ends, expected):
    close(tdref.token_returns([1, 2, 4], mask=[1, 1, 1], gamma=1, **ends), expected)


def test_a_lambda_for_each_token_or_for_each_sequence_as_lists():
    given = {"values": [[0, 0]], "mask": [[1, 1]], "gamma": 1, "time_axis": 1}
    close(tdref.token_gae([[1, 4]], lam=[[0.5, 0]], **given), [[3, 4]])
    close(tdref.token_gae([[1, 4]], lam=[0.25], **given), [[2, 4]])
    with pytest.raises(ValueError, match="rewards cannot be read as a rectangular"):
        tdref.token_gae([[1, 4], [1]], lam=[0.25, 1], **given)


@on_every_engine
@pytest.mark.parametrize("time_axis", [0, 1])
def test_a_number_for_each_sequence(run, time_axis):
    def laid(rows):
        return np.array(rows).swapaxes(1, time_axis)

    mask, ones = laid([[True, False, True], [True, True, False], [False] * 3]), np.ones((3, 3))
    given = {"mask": mask, "time_axis": time_axis}
    rewards = run(tdref.token_rewards, scores=np.array([1.0, 2, 4]), kl=ones, kl_coef=0.25, **given)
    close(rewards, laid([[-0.25, 0, 0.75], [-0.25, 1.75, 0], [0, 0, 0]]))
    given |= {"rewards": ones, "values": 0 * ones, "gamma": 1, "lam": np.array([0.5, 0.25, 1])}
    close(run(tdref.token_gae, **given), laid([[1.5, 0, 1], [1.25, 1, 0], [0, 0, 0]]))


@pytest.mark.parametrize("shape", [(2, 2), (2, 1, 2)])
def test_scores_for_tokens_whose_time_axis_is_in_the_middle(shape):
    scores, zeros = np.array([1.0, 2, 4, 8]).reshape(shape), np.zeros((2, 3, 2))
    rewards = tdref.token_rewards(scores, kl=zeros, kl_coef=0, mask=zeros == 0, time_axis=1)
    close(rewards, [[[0, 0], [0, 0], [1, 2]], [[0, 0], [0, 0], [4, 8]]])


def test_token_returns_keep_their_gradient_on_request():
    rewards = torch.ones(3, requires_grad=True)
    tdref.token_returns(rewards, mask=[1, 0, 1], gamma=0.5, differentiable=True)[0].backward()
    assert rewards.grad.tolist() == [1, 0, 0.5]


@pytest.mark.parametrize("atoms", [[-inf, 0, 1], [0, 1, inf], [0, 2, 1], [1, 0, 2]])
def test_every_atom_must_be_finite_and_above_the_one_before(atoms):
    with pytest.raises(ValueError, match="atoms holds"):
        tdref.categorical_targets([0.0], next_probs=[[[0, 1, 0]]], atoms=atoms, gamma=1)


def test_symbols_among_the_atoms_are_not_compared():
    symbols = np.array(sympy.symbols("a b"))
    assert validation.check_entries("atoms", symbols) is symbols
    with pytest.raises(ValueError, match="atoms holds"):
        validation.check_entries("atoms", np.array([symbols[0], inf]))


def test_ddof_is_an_integer():
    with pytest.raises(TypeError, match=r"ddof is 1\.0"):
        tdref.whiten(np.ones(2), ddof=1.0)


def test_the_advantage_has_a_clip_of_its_own():
    given = {"values": [0], "next_values": [0], "ratios": [3], "gamma": 1, "lam": 1, "rho_max": 2}
    assert np.ravel(tdref.vtrace([1], **given)).tolist() == [2, 2]
    assert np.ravel(tdref.vtrace([1], **given, pg_rho_max=inf)).tolist() == [2, 3]


@pytest.mark.parametrize("kappa", [0, 0.5, 1, 3])
def test_the_quantile_loss(kappa):
    rng = np.random.default_rng(0)
    quantiles, targets = (torch.tensor(rng.normal(size=(2, k)), requires_grad=True) for k in (3, 5))
    expected = 0
    for b, i, j in np.ndindex(2, 3, 5):
        u = targets[b, j].detach() - quantiles[b, i]
        size = u**2 / 2 / kappa if abs(u) < kappa else abs(u) - kappa / 2
        expected += abs((i + 0.5) / 3 - int(u < 0)) * size / 10
    loss = tdref.quantile_loss(quantiles, targets=targets, kappa=kappa)
    loss.backward()
    close(loss.item(), expected.item())
    close(quantiles.grad, torch.autograd.grad(expected, quantiles)[0])
    assert targets.grad is None


@pytest.mark.parametrize(
    ("dtype", "widened"),
    [(torch.bfloat16, torch.float32), (torch.float32,) * 2, (torch.float64,) * 2],
)
def test_the_quantile_loss_has_the_estimates_precision_or_at_least_single(dtype, widened):
    loss = tdref.quantile_loss(torch.tensor([[0, 0, 1]], dtype=dtype), targets=np.array([[0.7]]))
    assert loss.dtype == widened
    expected = (1 / 6 + 1 / 2) * 0.7**2 / 2 + 1 / 6 * 0.3**2 / 2
    assert_allclose(loss.item(), expected, rtol=8 * torch.finfo(widened).eps)


def test_the_quantile_loss_on_another_device():
    with SecondDevice():
        loss = tdref.quantile_loss(
            torch.zeros(1, 1).to(DEVICE), targets=torch.tensor([[2.0]]), kappa=F(1)
        )
        assert (loss.device, loss.item()) == (DEVICE, 0.75)


C51 = {"rewards": [0.0], "next_probs": [[[0.5, 0.5]]], "atoms": [0.0, 1.0], "gamma": 1}
GROUP = {"scores": [1.0, 2.0], "groups": [0, 0]}
TOKENS = {"rewards": [1.0], "mask": [True], "gamma": 1}
SAC = {"rewards": [0.0], "next_critics": [[1.0]], "next_log_probs": [0.0], "gamma": 1}
KL = {"kl": [[1.0, 1.0]], "mask": [[1, 1]], "kl_coef": 1, "time_axis": 1}


@pytest.mark.parametrize("convert", [lambda x: x, np.array], ids=["lists", "arrays"])
@pytest.mark.parametrize(
    ("function", "given", "message"),
    [
        ("categorical_targets", C51 | {"atoms": [1.0, 0.0]}, "atoms .* rising"),
        ("categorical_targets", C51 | {"atoms": [1.0, 1.0]}, "atoms .* rising"),
        ("categorical_targets", C51 | {"atoms": [0.0, inf]}, "atoms .* finite"),
        ("categorical_targets", C51 | {"atoms": [0.0, 1.0, 2.0]}, "has 3 atoms"),
        ("categorical_targets", C51 | {"atoms": [0.0], "next_probs": [[[1.0]]]}, "two atoms"),
        ("categorical_targets", C51 | {"next_probs": [[0.5, 0.5]]}, "next_probs .* actions"),
        ("categorical_targets", C51 | {"next_probs": [[[0.5, 0.25]]]}, "sum to 1"),
        ("categorical_targets", C51 | {"next_online_probs": [[[2.0, -1.0]]]}, "sum to 1"),
        ("grpo_advantages", GROUP | {"groups": [0]}, "groups has shape"),
        ("grpo_advantages", GROUP | {"groups": [0, nan]}, "groups holds nan"),
        ("grpo_advantages", GROUP | {"ddof": 2}, "ddof is 2; expected 0 or 1"),
        ("grpo_advantages", GROUP | {"ddof": 0.5}, "ddof is 0.5"),
        ("grpo_advantages", GROUP | {"eps": -1}, "eps is -1"),
        ("sac_targets", SAC | {"temperature": -1}, "temperature is -1"),
        ("token_returns", TOKENS | {"truncated": [True]}, "go together"),
        ("token_returns", TOKENS | {"next_values": [1.0]}, "go together"),
        ("token_rewards", KL | {"scores": [1.0, 2.0]}, "scores .* each sequence"),
        ("quantile_loss", {"quantiles": torch.zeros(2, 3), "targets": [1.0, 2.0]}, "shape"),
        ("quantile_loss", {"quantiles": torch.zeros(2, 3), "targets": [[1.0]]}, r"shape \(2, 3\)"),
        ("quantile_loss", {"quantiles": torch.zeros(1, 3), "targets": [[]]}, r"targets \(1, 0\)"),
        ("quantile_loss", {"quantiles": [[1.0]], "targets": [[1.0]]}, "expected a torch tensor"),
    ],
)
def test_bad_input_is_named(function, given, message, convert):
    given = {name: convert(x) if isinstance(x, list) else x for name, x in given.items()}
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(tdref, function)(**given)
