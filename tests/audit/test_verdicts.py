"""Right rollouts agree in every view, and wrong ones get their own name or none."""

import numpy as np
import pytest
import scipy.signal
import torch

import tdref
from tdref.oracle.references import REFERENCES
from tests.audit.runs import FULL, GAMMA, LAM, SCALARS, advantages, collect, outcome, saved, tokens

RUN, UNLIMITED = collect(), collect(truncations=0)
FLAGS_ONLY = ("rewards", "values", "terminated", "truncated")
DONES = ("rewards", "values", "dones", "last_value")
FAULTS = [name for name in REFERENCES["gae"].faults if name != "integer-reward-truncation"]


def normalized(rollout, ddof=0):
    raw = rollout["advantages"]
    return rollout | {"advantages": (raw - raw.mean()) / (raw.std(ddof=ddof) + 1e-8)}


def agrees(report, gamma=GAMMA, lam=LAM):
    """Whether every row agrees, and these are the γ and λ."""
    return (report.wrong.any(), report.unverifiable.any(), report.gamma, report.lam) == (
        False,
        False,
        gamma,
        lam,
    )


@pytest.mark.parametrize(
    ("run", "view"),
    [
        (RUN, FULL),
        (RUN, tuple(RUN)),
        (RUN, ("rewards", "values", "next_values", "dones", "truncated", "terminated")),
        (RUN, ("rewards", "values", "next_values", "dones", "terminated")),
        (RUN, ("bootstrapped_rewards", "values", "episode_starts", "last_done", "last_value")),
        (RUN, ("bootstrapped_rewards", "values_with_last", "discounts")),
        (RUN, ("bootstrapped_rewards", "values_with_last", "continues")),
        (UNLIMITED, ("rewards", "values_with_last", "terminated")),
        (collect(terminations=0), ("rewards", "values", "next_values", "truncated")),
        (collect(terminations=0, truncations=0), ("rewards", "values", "last_value")),
    ],
)
def test_each_view_passes_with_either_output_or_both(run, view):
    rollout = saved(run, view=view)
    if set(view).isdisjoint(("dones", "episode_starts", "discounts", "continues")):
        rollout = {"terminated": False, "truncated": False} | rollout
    both = rollout | {"returns": rollout["advantages"] + run["values"]}
    returns = {name: array for name, array in both.items() if name != "advantages"}
    for arrays in (rollout, both, returns, normalized(rollout), normalized(both, ddof=1)):
        report = outcome(arrays)
        assert agrees(report)
        assert report.verdict == "inconclusive"
        assert outcome(arrays, **SCALARS).passed


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("prepare", [dict, normalized])
def test_each_fault_gets_its_own_name_and_can_be_declared(fault, prepare):
    rollout = prepare(saved(RUN, fault))
    given = {"lam": LAM} if fault == "decay-missing-gamma" else {}
    report = outcome(rollout, **given)
    assert (report.faults, report.gamma, report.lam) == ([fault], GAMMA, LAM)
    assert agrees(outcome(rollout, variant=fault))
    assert outcome(rollout, variant=fault, **SCALARS).passed


@pytest.mark.parametrize("fault", ["terminal-bootstrap", "episode-boundary-leak"])
def test_a_declared_variant_must_show(fault):
    assert not outcome(saved(RUN), variant=fault, gamma=GAMMA, lam=LAM).passed


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_are_named_without_the_final_values(fault):
    if fault == "done-flag-off-by-one":
        run = UNLIMITED | {"next_values": UNLIMITED["values_with_last"][1:]}
        rollout = saved(run, fault, view=FLAGS_ONLY)
    else:
        rollout = saved(RUN, fault, view=FLAGS_ONLY)
    assert outcome(rollout, lam=LAM).faults == [fault]


@pytest.mark.parametrize(
    "faults",
    [
        ("truncation-as-termination", "last-value-dropped"),
        ("truncation-as-termination", "episode-boundary-leak"),
        ("stale-last-value", "first-hop-missing-lambda"),
    ],
)
def test_two_faults_get_two_names(faults):
    assert outcome(saved(RUN, *faults)).faults == list(faults)


def test_a_named_fault_and_a_nameless_one():
    rollout = saved(RUN, "truncation-as-termination")
    rollout["advantages"][0, ~RUN["dones"][0]] += 1
    report = outcome(rollout, **SCALARS)
    assert report.faults == ["truncation-as-termination"]
    assert "unexplained" in report.hints[0]
    assert "Every wrong row is at t = 0" in report.hints[0]


def test_a_bootstrap_added_to_integer_rewards():
    run = RUN | {"rewards": np.ones_like(RUN["rewards"])}
    limits = run["truncated"] & ~run["terminated"]
    folded = np.trunc(run["rewards"] + GAMMA * run["next_values"] * limits)
    wrong = advantages(run | {"rewards": folded, "terminated": run["dones"]})
    assert outcome(saved(run) | {"advantages": wrong}).faults == ["integer-reward-truncation"]


def test_faults_that_the_rows_cannot_tell_apart_get_no_name():
    run = collect(terminations=0, truncations=0)
    run["truncated"][-1] = True
    report = outcome(saved(run, "truncation-as-termination"))
    assert (report.passed, report.faults) == (False, [])
    assert "last-value-dropped" in report.hints[0]
    assert "truncation-as-termination" in report.hints[0]


def test_rows_without_their_bootstrap_are_unverifiable_and_the_rows_before_them_are_not():
    rollout = saved(RUN, view=FLAGS_ONLY)
    report, unknown = outcome(rollout, **SCALARS), RUN["truncated"].copy()
    unknown[-1] = True
    assert str(report).splitlines()[-1].startswith("  next_values=next_values,")
    assert (report.unverifiable == unknown & ~RUN["terminated"]).all()

    t, column = np.argwhere(report.unverifiable[1:] & ~RUN["dones"][:-1])[0]
    rollout["advantages"][t, column] += 0.01
    assert outcome(rollout).first_bad_row.index == (t, column)


def test_the_last_row_is_unverifiable_without_last_done():
    run = collect(terminations=0.4, truncations=0)
    report = outcome(
        saved(run, view=("bootstrapped_rewards", "values", "episode_starts", "last_value"))
    )
    assert run["last_done"].any()
    assert report.verdict == "inconclusive"
    assert report.unverifiable.sum() == report.unverifiable[-1].sum() == 4
    assert "last_done=last_done," in str(report)


def test_a_critic_that_is_mostly_zero_is_not_taken_for_a_dropped_bootstrap():
    run = RUN | {name: RUN[name] * (RUN[name] > 6) for name in ("values", "next_values")}
    run["next_values"][run["dones"]] = run["next_values"][-1] = 0
    assert outcome(saved(run, view=FLAGS_ONLY)).verdict == "inconclusive"


def test_next_step_autoreset_is_not_taken_for_a_bootstrap_from_the_reset():
    run = RUN | {"rewards": RUN["rewards"] * ~RUN["episode_starts"]}
    report = outcome(saved(run, "truncation-bootstraps-reset-value", view=FLAGS_ONLY))
    assert report.verdict == "inconclusive"
    run["next_values"] = run["values_with_last"][1:]
    report = outcome(saved(run), **SCALARS)
    assert ["autoreset-filler-row" in doubt.reason for doubt in report.doubts] == [True]
    assert outcome(saved(run), **SCALARS, variant="autoreset-filler-row").passed


@pytest.mark.parametrize("paid", [1, 0])
def test_next_values_that_were_read_after_the_reset(paid):
    run = RUN | {"next_values": RUN["values_with_last"][1:], "rewards": paid * RUN["rewards"]}
    report = outcome(saved(run), **SCALARS)
    assert report.verdict == "inconclusive"
    assert "truncation-bootstraps-reset-value" in report.doubts[0].reason
    fillers = np.zeros_like(run["dones"])
    fillers[1:] = run["dones"][:-1]
    assert outcome(saved(run) | {"mask": ~fillers | run["dones"]}, **SCALARS).verdict != "mismatch"


@pytest.mark.parametrize("run", [RUN, UNLIMITED])
@pytest.mark.parametrize("more", [(), ("next_values",), ("next_values", "truncated")])
def test_ends_of_unknown_kind_are_no_fault_and_no_pass(run, more):
    report = outcome(saved(run, view=(*DONES, *more)), **SCALARS)
    if "truncated" in more and run is UNLIMITED:
        assert report.passed
    else:
        assert report.verdict == "inconclusive"
        assert "terminated=terminated, truncated=truncated," in report.doubts[0].remedy


def test_a_declared_variant_can_make_the_kind_of_an_end_irrelevant():
    variant = "truncation-as-termination"
    report = outcome(saved(RUN, variant, view=DONES), variant=variant, **SCALARS)
    assert report.passed
    assert variant in report.trusted[0]


def test_a_leak_is_wrong_at_either_kind_of_end():
    assert outcome(saved(UNLIMITED, "episode-boundary-leak", view=DONES)).faults == [
        "episode-boundary-leak"
    ]


def test_ends_that_may_all_be_time_limits_are_not_called_terminal():
    run = collect(terminations=0, truncations=0)
    run["truncated"][9::10] = run["dones"][9::10] = True
    report = outcome(saved(run, "truncation-bootstraps-reset-value", view=DONES))
    assert (report.verdict, report.faults) == ("mismatch", [])
    assert outcome(saved(UNLIMITED, "terminal-bootstrap", view=DONES)).faults == [
        "terminal-bootstrap"
    ]


@pytest.mark.parametrize("damage", [0.01, 1e6, np.nan, np.inf])
@pytest.mark.slow
def test_one_damaged_entry_is_found_and_not_named(damage):
    rollout = saved(RUN)
    rollout["advantages"][40, 2] += damage
    report = outcome(rollout)
    assert (report.faults, report.gamma, report.lam) == ([], GAMMA, LAM)
    assert np.argwhere(report.wrong).tolist() == [[40, 2]] == [list(report.first_bad_row.index)]


@pytest.mark.parametrize("prepare", [dict, normalized])
@pytest.mark.slow
def test_recovery_survives_a_third_of_the_rows_being_wrong(prepare):
    spoiled = np.random.default_rng(1).random(RUN["rewards"].shape) < 1 / 3
    wrong = advantages(RUN | {"rewards": RUN["rewards"] + spoiled})
    report = outcome(prepare(saved(RUN) | {"advantages": wrong}))
    assert (report.faults, report.gamma, report.lam) == ([], GAMMA, LAM)
    assert (report.wrong == spoiled).all()


def test_zeros_are_not_named_for_the_rows_that_a_fault_would_zero():
    assert outcome(saved(RUN) | {"advantages": 0 * RUN["values"]}, **SCALARS).faults == []


def test_noise_gets_no_name_and_no_gamma():
    report = outcome(saved(RUN) | {"advantages": RUN["rewards"][::-1]})
    assert (report.passed, report.faults, report.gamma, report.lam) == (False, [], None, None)


@pytest.mark.parametrize(
    ("gamma", "lam", "found"),
    [
        (1, 1, (1, 1)),
        (1, 0, (1, 0)),
        (0.5, 1, (0.5, 1)),
        (0, 0.5, (0, None)),
        (0.98765, 0.01, None),
    ],
)
def test_gamma_and_lam_at_their_edges(gamma, lam, found):
    assert agrees(outcome(saved(RUN, gamma=gamma, lam=lam)), *(found or (gamma, lam)))


def test_a_decay_without_gamma_shows_only_where_lam_is_given_or_would_exceed_1():
    hidden = outcome(saved(RUN, "decay-missing-gamma"))
    assert hidden.verdict == "inconclusive"
    assert hidden.lam == pytest.approx(LAM / GAMMA, abs=1e-6)
    shown = outcome(saved(RUN, "decay-missing-gamma", gamma=0.9))
    assert (shown.faults, shown.lam) == (["decay-missing-gamma"], LAM)


def test_degenerate_rows_determine_less():
    zeros = np.zeros_like(RUN["values"])
    run = RUN | {"values": zeros, "next_values": zeros}
    report = outcome(saved(run, gamma=0.9, lam=0.5))
    assert agrees(report, None, None)
    assert agrees(outcome(saved(run), gamma=GAMMA))
    assert agrees(outcome(saved(run, gamma=0)), None, None)
    silent = outcome(saved(run | {"rewards": zeros}), **SCALARS)
    assert silent.passed
    assert silent.undetectable == list(REFERENCES["gae"].faults)


@pytest.mark.parametrize(("gamma", "lam"), [(0.999, 0.999), (0.9, 0)])
@pytest.mark.parametrize("terminations", [0, 0.1])
def test_a_constant_critic_raises_no_alarm(gamma, lam, terminations):
    run = collect(terminations=terminations)
    ones = np.ones_like(run["values"])
    run |= {"rewards": ones, "values": 2 * ones, "next_values": 2 * ones}
    rollout = saved(run, view=FLAGS_ONLY, gamma=gamma, lam=lam)
    assert outcome(rollout).verdict == outcome(normalized(rollout)).verdict == "inconclusive"


def test_td_errors_are_summed():
    rollout = saved(RUN, view=("td_errors", "dones"))
    assert agrees(outcome(rollout, gamma=GAMMA))
    assert agrees(outcome(rollout), None, None)
    leaking = saved(RUN, "episode-boundary-leak", view=("td_errors", "dones"))
    assert outcome(leaking).faults == ["episode-boundary-leak"]


def test_returns_that_are_not_advantages_plus_values():
    plain = advantages(RUN, lam=1) + RUN["values"]
    assert agrees(outcome(saved(RUN) | {"returns": plain}))
    flags = {name: RUN[name] for name in ("rewards", "terminated", "truncated")}
    without_critic = outcome(flags | {"returns": plain})
    assert (without_critic.wrong.any(), without_critic.gamma, without_critic.lam) == (
        False,
        GAMMA,
        1,
    )

    inputs = flags | {"next_values": RUN["next_values"] + 1}
    returns = tdref.lambda_returns(**inputs, gamma=GAMMA, lam=LAM, time_axis=0)
    assert agrees(outcome(inputs | {"returns": returns}))
    assert agrees(outcome(inputs | {"returns": returns, "values": RUN["values"]}))


@pytest.mark.parametrize("fault", ["padding-leak", "masked-tokens-as-steps", "mask-as-terminal"])
@pytest.mark.parametrize("scalars", [{}, {"gamma": 1.0, "lam": 0.95}])
def test_token_faults(fault, scalars):
    assert outcome(tokens(fault, **scalars), time_axis=1).faults == [fault]


@pytest.mark.parametrize(("gamma", "lam"), [(GAMMA, LAM), (1, 1)])
def test_whitened_tokens_pass_whatever_lies_under_the_mask(gamma, lam):
    batch = tokens(gamma=gamma, lam=lam)
    mask, raw = batch.pop("mask"), batch["advantages"]
    batch["advantages"] = (raw - raw[mask].mean()) / raw[mask].std()
    batch = {name: np.where(mask, array, np.nan) for name, array in batch.items()}
    assert agrees(outcome(batch | {"mask": mask.astype(int)}, time_axis=1), gamma, lam)


def test_padded_episodes_with_flags_and_a_mask():
    mask = np.arange(96)[:, None] < [96, 70, 50, 30]
    cut = advantages(UNLIMITED | {"truncated": ~np.roll(mask, -1, 0)})
    rollout = saved(UNLIMITED, view=FLAGS_ONLY) | {"advantages": cut}
    rollout = {name: np.where(mask, array, 0) for name, array in rollout.items()} | {"mask": mask}
    report = outcome(rollout)
    assert (report.verdict, report.steps, report.gamma) == ("inconclusive", mask.sum(), GAMMA)
    assert report.unverifiable.sum() <= 4
    assert outcome(rollout | {"next_values": UNLIMITED["next_values"]}, **SCALARS).passed


def by_matrix(deltas, decay):
    lags = np.arange(len(deltas)) - np.arange(len(deltas))[:, None]
    return np.triu(np.float32(decay) ** np.abs(lags).astype(np.float32)) @ deltas


def by_convolution(deltas, decay):
    weights = (decay ** np.arange(len(deltas))).astype(np.float32)[:, None]
    return scipy.signal.fftconvolve(deltas[::-1], weights, axes=0)[: len(deltas)][::-1]


@pytest.mark.parametrize("method", [by_matrix, by_convolution])
@pytest.mark.parametrize(("gamma", "lam"), [(0.99, 0.95), (0.999, 1), (1, 1)])
@pytest.mark.slow
def test_other_ways_to_sum_in_float32_pass(method, gamma, lam):
    run = collect(1500, 2, terminations=0, truncations=0)
    values, rewards = run["values_with_last"], np.abs(run["rewards"])
    summed = method(rewards + gamma * values[1:] - values[:-1], gamma * lam)
    report = outcome({"rewards": rewards, "values": values, "advantages": summed})
    assert summed.dtype == np.float32
    assert agrees(report, gamma, lam)
    rollout = {"rewards": rewards, "values": values, "advantages": summed}
    assert outcome(rollout, gamma=gamma, lam=lam, terminated=False, truncated=False).passed


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("widened", [False, True])
@pytest.mark.slow
def test_a_loop_in_half_precision(dtype, widened):
    rewards, values = (torch.tensor(RUN[k]).to(dtype) for k in ("rewards", "values_with_last"))
    goes_on = 1 - torch.tensor(RUN["dones"]).to(dtype)

    def rollout(carries):
        result, running = torch.zeros_like(rewards), 0
        for t in reversed(range(len(rewards))):
            delta = rewards[t] + 0.99 * values[t + 1] * goes_on[t] - values[t]
            result[t] = running = delta + 0.99 * 0.95 * carries[t] * running
        arrays = {"bootstrapped_rewards": rewards, "values": values, "dones": 1 - goes_on}
        arrays |= {"advantages": result, "returns": result + values[:-1]}
        return {name: array.float() if widened else array for name, array in arrays.items()}

    report = outcome(rollout(goes_on))
    assert agrees(report, 0.99, 0.95)
    assert "half precision" in outcome(rollout(goes_on), gamma=0.99, lam=0.95).doubts[0].reason
    assert outcome(rollout(1 + 0 * goes_on)).faults == ["episode-boundary-leak"]


@pytest.mark.parametrize("shape", [(40_000, 1), (300, 150), (9, 4000)])
@pytest.mark.slow
def test_one_wrong_row_in_a_large_rollout(shape):
    run = collect(*shape, terminations=0.01, truncations=0.01)
    inputs = {name: run[name] for name in FULL}

    def rollout(**changes):
        result = tdref.gae(**inputs | changes, gamma=GAMMA, lam=LAM, time_axis=0)
        return inputs | {"advantages": result}

    assert agrees(outcome(rollout()))
    # Every time limit but one is mishandled, so the name that fits a sample does not fit the whole.
    terminated = run["dones"].copy()
    spared = tuple(np.argwhere(run["truncated"] & ~run["terminated"])[-30])
    assert outcome(rollout(terminated=terminated)).faults == ["truncation-as-termination"]
    terminated[spared] = False
    assert outcome(rollout(terminated=terminated)).faults == []
    run["rewards"][spared] += 1
    report = outcome(rollout(rewards=run["rewards"] - (spared == np.indices(shape).T).all(-1).T))
    assert np.argwhere(report.wrong).tolist() == [list(spared)]
