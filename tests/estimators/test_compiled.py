"""Every estimator in every compiled loop, on both sides of each threshold, against plain Python."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tdref
from tdref import strategies
from tdref.engines import compiled, threads
from tdref.engines.rule_loops import MOST_POINTS
from tdref.engines.scan_loops import MOST_CARRIES_ON_STACK
from tdref.engines.simd_reductions import CHUNK
from tdref.engines.simd_scan import BLOCK
from tdref.engines.window_loops import TILE
from tests.estimators.conformance import VARIANTS, drawn, each_estimator, in_python, stacked, takes

each_target = pytest.mark.parametrize(
    "variant", [x for x in VARIANTS if takes(x[0], "next_q", "n")], ids=lambda variant: variant[0]
)
SLOW, SWEEP = pytest.mark.slow, pytest.mark.sweep
PACKING = ["terminated", "truncated", "next_values"]
LARGE = compiled.FEWEST_ROWS_FOR_SIMD
LAYOUTS = [
    ((LARGE - 1,), 0),
    ((LARGE,), 0),
    ((LARGE + BLOCK + 1,), 0),
    *(((LARGE // steps + 1, steps), 1) for steps in (1, 2, 3, BLOCK - 1, BLOCK, BLOCK + 1, 83)),
    ((3, 7, 5), 1),
    ((3, 47, BLOCK - 1), 1),
    ((69, 2, BLOCK - 1), 1),
    ((3, 47, BLOCK), 1),
    ((2, MOST_CARRIES_ON_STACK + 1), 0),
]


def assert_plain(function, case, **tolerance):
    expected, result = in_python(function, case), stacked(function(**case))
    assert_allclose(result, expected, **tolerance or {"rtol": 1e-13, "atol": 1e-12})
    return result


@each_estimator("gae", "ewma", "n_step_returns", "q_learning_targets", "grpo_advantages")
def test_floats_agree_with_fractions(variant):
    function, case = drawn(variant, (2, 9, 3), 1)
    exact = stacked(function(**strategies.exact(case)))
    assert_allclose(in_python(function, case), exact, rtol=1e-13, atol=1e-13)
    assert_array_equal(stacked(function(**case)), in_python(function, case))


@each_estimator(
    *("gae", "token_rewards", "whiten", "n_step_returns"),
    slow=["ewma-debias", "token_gae", "vtrace", "q_lambda_returns"],
)
def test_each_layout_on_any_number_of_threads(variant, monkeypatch):
    monkeypatch.setattr(compiled, "FEWEST_COLUMNS_PER_THREAD", 5)
    for shape, axis in LAYOUTS:
        function, case = drawn(variant, shape, axis)
        first = next(iter(case.values()))
        first.flat[first.size // 2 :: 601] = np.nan  # It must spread as far in every loop.
        monkeypatch.setattr(threads, "SMALLEST_SHARE", 10**9)
        alone = assert_plain(function, case)
        monkeypatch.setattr(threads, "SMALLEST_SHARE", 10)
        for count in (2, 3):
            monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
            assert_array_equal(stacked(function(**case)), alone)


@pytest.mark.parametrize("name", [pytest.param("token_gae", marks=SLOW), "token_rewards"])
@pytest.mark.parametrize("steps", [6 * BLOCK, 5 * BLOCK + 3])
def test_blocks_of_nothing_but_padding(name, steps):
    function, case = drawn((name, dict.fromkeys(PACKING)), (9, steps), 1)
    first, stop = np.sort(np.random.default_rng(0).integers(steps + 1, size=(2, 9, 1)), 0)
    case["mask"] = (first <= np.arange(steps)) & (np.arange(steps) < stop)
    case["mask"][0], case["mask"][1] = False, True
    case["mask"][2] = abs(np.arange(steps) - steps // 2) > 2 * BLOCK  # A long gap.
    case["kl" if name == "token_rewards" else "rewards"][~case["mask"]] = np.nan
    assert not np.isnan(assert_plain(function, case)).any()


@pytest.mark.parametrize("order", ["sorted", "reversed", "one out of place"])
def test_groups_that_straddle_the_shares_of_threads(order, monkeypatch):
    groups = np.repeat(np.arange(7), [1, 300, 2, 1, 40, 129, 3])
    groups = groups[::-1] if order == "reversed" else groups
    groups[-1] = 1 if order == "one out of place" else groups[-1]
    case = {"scores": np.random.default_rng(0).normal(size=len(groups)), "groups": groups}
    alone = assert_plain(tdref.grpo_advantages, case)
    monkeypatch.setattr(threads, "SMALLEST_SHARE", 10)
    for count in (2, 7):
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        assert_array_equal(stacked(tdref.grpo_advantages(**case)), alone)


@pytest.mark.parametrize(
    "points", [CHUNK + 3, *(pytest.param(count, marks=SLOW) for count in (3, MOST_POINTS + 1))]
)
def test_one_step_distributions(points):
    rng = np.random.default_rng(0)
    probs = rng.dirichlet(np.ones(points), (5, 2))
    rows = {"rewards": rng.normal(size=5), "terminated": np.arange(5) == 1, "gamma": 0.75}
    probs[1] = np.nan
    assert_plain(tdref.quantile_targets, rows | {"next_quantiles": probs})
    case = rows | {"next_probs": probs, "atoms": np.linspace(-1, 1.25, points) ** 3}
    assert_plain(tdref.categorical_targets, case)
    probs[3:] *= 2
    with pytest.raises(ValueError, match=r"at \[3\]"):
        tdref.categorical_targets(**case)


@each_estimator("gae", slow=["token_gae"])
def test_a_batch_that_is_too_large_for_the_cache(variant, monkeypatch):
    monkeypatch.setattr(compiled, "ROWS_BEYOND_CACHE", LARGE)
    assert_plain(*drawn(variant, (9, 67)))


@pytest.mark.parametrize(
    "name",
    ["gae", *(pytest.param(x, marks=SWEEP) for x in ("vtrace", "n_step_advantages", "token_gae"))],
)
@pytest.mark.parametrize(("shape", "axis"), [((29, 83), 1), ((83, 29), 0)])
def test_float32_with_rates_for_each_step(name, shape, axis):
    function, case = drawn((name, {}), shape, axis, dtype="f4", per_step=True)
    assert_plain(function, case, rtol=2e-7, atol=1e-12)


@pytest.mark.parametrize("n", [1, 2, 8, 9, 10])
@pytest.mark.parametrize("shape", [(1, 9, 1), (TILE // 4, 9, 1), (2, 9, TILE // 3)])
def test_windows_of_every_length(n, shape):
    assert_plain(*drawn(("n_step_returns", {}), shape, 1, n=n))


@each_target
@pytest.mark.parametrize(
    "actions",
    [
        CHUNK + 1,
        *(pytest.param(count, marks=SLOW) for count in (CHUNK, 8 * CHUNK + 3)),
        *(pytest.param(count, marks=SWEEP) for count in (1, 2 * CHUNK)),
    ],
)
def test_any_number_of_actions(variant, actions):
    function, case = drawn(variant, (300,), actions=actions, n=1)
    rng = np.random.default_rng(actions)
    for special in (np.nan, np.inf, -np.inf):
        case["next_q"][rng.random((300, actions)) < 0.2 / actions] = special
    case["next_q"][0] = -np.inf
    assert_plain(function, case)


@pytest.mark.parametrize("has_avx512", [False, pytest.param(True, marks=SLOW)])
def test_sarsa_on_either_kind_of_processor(has_avx512, monkeypatch):
    monkeypatch.setattr(compiled, "HAS_AVX512", has_avx512)
    assert_plain(*drawn(("sarsa_targets", {}), (TILE + 5,), n=1))


SPOILT = {"next_actions": (-1, 99), "legal": (False,), "next_policy": (0, 1)}


@each_target
@pytest.mark.parametrize("actions", [pytest.param(3, marks=SLOW), CHUNK + 1])
def test_the_first_bad_row_is_named_unless_terminated(variant, actions):
    for key in SPOILT.keys() & drawn(variant, (1,))[1].keys():
        for value in SPOILT[key]:
            function, case = drawn(variant, (3, 2), actions=actions, n=1)
            case[key][1:], case["terminated"][:] = value, [[0, 0], [1, 0], [0, 0]]
            with pytest.raises(ValueError, match=rf"{key} .* at \[1, 1\]"):
                function(**case)
            case["terminated"][1:] = True
            assert_plain(function, case)
