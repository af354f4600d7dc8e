"""Names, libraries, layouts and outputs are found. Meanings are not."""

import collections
import functools
import subprocess
import sys

import numpy as np
import pytest
import scipy.signal
import torch

import tdref
from tests.forms import written
from tests.oracle.subjects import failure, plain_gae

pytestmark = pytest.mark.filterwarnings("ignore::tdref.CoverageWarning")
TIME_LIMITS = "truncation-as-termination"


def passing(subject, against=tdref.gae, **options):
    return tdref.check(subject, against=against, **{"max_steps": 20} | options)


def failing(subject, against=tdref.gae, **options):
    return failure(subject, against, **{"max_steps": 20} | options)


def test_the_tutorial_loop():
    report = tdref.check(written.compute_advantage, against=tdref.gae)
    assert report.reading == {"names": {"lmbda": "lam", "td_delta": "td_errors"}, "array": "torch"}
    options = 'names={"lmbda": "lam", "td_delta": "td_errors"}, array="torch"'
    assert f"tdref chose these options for itself: {options}" in " ".join(str(report).split())


def test_the_loop_over_lists():
    report = failure(written.compute_gae)
    assert report.faults == [TIME_LIMITS]
    assert report.reading == {
        "names": {"next_value": "last_value", "masks": "continues", "tau": "lam"},
        "array": "list",
        "returns": "returns",
    }
    assert 'array="list"' in str(report)
    finding = report.counterexample
    assert eval(finding.reproduce, vars(written))[finding.position[0]] == finding.got
    assert passing(written.compute_gae, variant=TIME_LIMITS, **report.reading).reading == {}
    assert passing(written.compute_gae, names={"rewards": "bootstrapped_rewards"}).passed


@pytest.mark.first_by_default
@pytest.mark.parametrize(
    ("subject", "against", "found"),
    [
        (
            written.token_advantages,
            tdref.token_gae,
            {"layout": "BT", "array": "torch", "returns": ("normalized_advantages", "returns")},
        ),
        (written.for_envs, tdref.gae, {"layout": "TB", "returns": ("returns", "advantages")}),
        (written.updated_in_jax, tdref.gae, {"array": "jax"}),
        (written.one_more_value, tdref.gae, {}),
        (written.per_row, tdref.gae, {}),
    ],
)
def test_a_form_is_found_and_can_be_pasted(subject, against, found):
    reading = passing(subject, against, max_steps=8).reading
    assert {option: value for option, value in reading.items() if option != "names"} == found
    assert passing(subject, against, max_steps=8, **reading).reading == {}


@pytest.mark.slow
def test_an_option_that_is_given_is_kept():
    with pytest.raises(TypeError, match='It would pass with array="torch"'):
        passing(written.compute_advantage, array="numpy")
    assert failing(written.for_envs, layout="BT").reading.get("layout") is None
    with pytest.raises(TypeError, match="IndexError"):
        passing(written.one_more_value, names={"vals": "values"})


def test_a_subject_in_the_oracles_own_names_keeps_its_defaults():
    def subject(td_errors, gamma, beta=0.0, masks=None):
        assert (beta, masks) == (0, None)
        return td_errors

    assert passing(subject, fixed={"lam": 0}).reading == {}


def test_tau_is_not_lam_where_another_parameter_is():
    def subject(deltas, gamma, gae_lambda, tau=0.005):
        assert tau == 0.005
        return tdref.gae_from_td_errors(deltas, gamma=gamma, lam=gae_lambda)

    assert "tau" not in passing(subject).reading["names"]


@pytest.mark.parametrize(
    ("subject", "names", "message"),
    [
        (plain_gae, {"rew_buf": "rewards"}, "names has 'rew_buf'"),
        (plain_gae, {"rewards": "prizes"}, "is 'prizes'; expected one of"),
        (lambda deltas, gamma, lmbda, tau: 0, {}, "`tau`.*could mean `lam`, but another parameter"),
        (written.token_advantages, {}, "check against tdref.token_gae"),
        (lambda self, deltas, gamma, lam: 0, {}, "method of an instance"),
    ],
)
def test_names_that_do_not_fit(subject, names, message):
    with pytest.raises((TypeError, ValueError), match=message):
        passing(subject, names=names)


@pytest.mark.slow
def test_inverted_masks_do_not_pass():
    def subject(next_value, rewards, masks, values, gamma, tau):
        masks = [1 - mask for mask in masks]
        returns = written.compute_gae(next_value, rewards, masks, values, gamma, tau)
        return returns

    report = failing(subject, names={"rewards": "bootstrapped_rewards"})
    assert (report.faults, report.reading["names"]["masks"]) == ([], "continues")
    assert report.hints[0].startswith('It would pass with names={"masks": "dones"}')


@pytest.mark.slow
def test_flags_that_fit_two_meanings_are_inconclusive():
    subject = written.flags_of_the_next_row
    assert failing(subject).faults == [TIME_LIMITS]
    with pytest.raises(tdref.Inconclusive, match=r'names=."dones": "episode_starts"'):
        passing(subject, variant=TIME_LIMITS)
    assert passing(subject, variant=TIME_LIMITS, names={"dones": "episode_starts"}).passed
    assert "done-flag-off-by-one" in failing(subject, names={"dones": "dones"}).faults


@pytest.mark.slow
def test_the_last_value_is_not_made_one_for_each_row():
    def subject(rewards, values, next_value, terminated, dones, gamma, lam):
        return written.per_row(rewards, values, next_value, terminated, dones, gamma, lam)

    assert failing(subject).reading == {"names": {"next_value": "last_value"}}


def test_a_stale_last_value_gets_no_further_value():
    def subject(rewards, values, terminated, gamma, lam):
        values = [values[min(t, len(values) - 1)] for t in range(len(rewards) + 1)]
        return written.one_more_value(rewards, values, terminated, gamma, lam)

    assert failing(subject).reading == {}


def returned_as_advantages(**arguments):
    advantages = tdref.gae(**arguments) + arguments["values"]
    return advantages


def gae(**arguments):
    out = tdref.gae(**arguments) + arguments["values"]
    return out


def get_advantages(**arguments):
    return tdref.gae(**arguments) + arguments["values"]


def mixed_up(**arguments):
    returns = tdref.gae(**arguments)
    advantages = returns + arguments["values"]
    return advantages, returns


@pytest.mark.slow
@pytest.mark.parametrize("subject", [returned_as_advantages, gae, get_advantages, mixed_up])
def test_what_the_code_calls_advantages_is_not_taken_for_returns(subject):
    assert failing(subject).faults == []
    assert passing(subject, returns=("returns", "advantages")[: 1 + (subject is mixed_up)]).passed


def with_errors(**arguments):
    advantages, deltas = tdref.gae(**arguments), arguments["rewards"]
    return advantages, deltas


@pytest.mark.parametrize(
    ("subject", "others"), [(with_errors, 1), (lambda **given: (*with_errors(**given), {}), 2)]
)
def test_further_outputs_are_for_the_user_to_name(subject, others):
    with pytest.raises(TypeError, match="cannot tell what each one is"):
        passing(subject)
    assert passing(subject, returns=("advantages", *[None] * others)).passed


def test_a_branch_on_a_whole_array_is_not_hidden_by_lists():
    def subject(rewards, next_q_values, terminal, gamma):
        return rewards if terminal else rewards + gamma * max(next_q_values)

    with pytest.raises(TypeError, match=r'(?s)array="numpy".*truth value'):
        passing(subject, tdref.q_learning_targets)


@pytest.mark.slow
def test_a_wrong_output_is_not_left_out():
    def subject(**arguments):
        first = tdref.gae(**arguments)
        return first, (first - first.mean()) / first.std() + arguments["values"]

    assert failing(subject).counterexample.entry.startswith("returns")


@pytest.mark.slow
def test_lists_do_not_hide_a_view_that_is_overwritten():
    def subject(td_errors, gamma, lam):
        out = td_errors[:]
        for t in reversed(range(len(out) - 1)):
            out[t] = 0
            out[t] = td_errors[t] + gamma * lam * out[t + 1]
        return out

    assert passing(subject, array="list").passed
    assert failing(subject).reading == {}


@pytest.mark.slow
def test_jax_does_not_hide_an_index_out_of_range():
    def subject(td_errors, gamma, lam):
        return td_errors + 0 * td_errors[len(td_errors)]

    assert passing(subject, array="jax", fixed={"lam": 0}, max_steps=4).passed
    with pytest.raises(TypeError, match="IndexError"):
        passing(subject, fixed={"lam": 0}, max_steps=4)


@pytest.mark.slow
def test_a_batch_function_meets_batches():
    def subject(rewards, values, next_values, terminated, dones, gamma, lam):
        dones = np.broadcast_to(dones[:, :1], dones.shape)
        return written.per_row(rewards, values, next_values, terminated, dones, gamma, lam)

    report = failing(subject)
    assert (report.reading, report.counterexample.case.shape[1]) == ({"layout": "TB"}, 2)


def test_a_function_that_runs_on_nothing_shows_its_own_error():
    def subject(td_errors, gamma, lam):
        return td_errors.detach() * undefined  # noqa: F821

    assert "NameError" in failing(subject).counterexample.detail


def test_a_loss_in_other_names_is_explained():
    def subject(net, obs, action, reward, next_obs, terminal, discount):
        targets = reward + discount * ~terminal * net(next_obs).amax(1)
        return (net(obs).gather(1, action[:, None])[:, 0] - targets).square().mean()

    assert "target-not-detached" in str(failing(subject, tdref.dqn_loss))


def test_a_partial_keeps_its_keywords():
    subject = functools.partial(written.one_more_value, gae_lambda=0.5)
    assert passing(subject, fixed={"lam": 0.5}).passed


@pytest.mark.slow
def test_no_library_is_imported_to_try_it():
    program = """
import sys, tdref
try:
    tdref.check(lambda deltas, gamma, tau: deltas.detach(), against=tdref.gae, max_steps=8)
except TypeError:
    print({"torch", "jax"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_a_synonym_with_a_default_is_filled_before_a_fault_is_named():
    def subject(rewards, values, terminated, gamma, lam, next_value=0.0, bootstrap=True):
        assert bootstrap is True
        return written.one_more_value(rewards, [*values, next_value], terminated, gamma, lam)

    assert passing(subject).reading == {"names": {"next_value": "last_value"}}
    assert failing(subject, names={"next_value": None}).faults == ["last-value-dropped"]


def test_the_surest_synonym_wins():
    def subject(deltas, gamma, tau=0.005, lambda_gae=0.95):
        return tdref.gae_from_td_errors(deltas, gamma=gamma, lam=lambda_gae)

    assert passing(subject).passed


@pytest.mark.slow
def test_one_more_value_that_is_read_only_inside_an_episode():
    def subject(rewards, values, terminated, gamma):
        futures = [0 if end else values[t + 1] for t, end in enumerate(terminated)]
        return rewards + gamma * np.array(futures) - values[: len(rewards)]

    for seed in range(4):
        names = passing(subject, tdref.td_errors, seed=seed).reading["names"]
        assert names == {"values": "values_with_last"}


def test_a_column_vector():
    def subject(deltas, gamma, lam):
        (column,) = deltas.T
        return tdref.gae_from_td_errors(column, gamma=gamma, lam=lam)[:, None]

    assert passing(subject).reading["layout"] == "T1"


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_function():
    def subject(deltas: torch.Tensor, γ: float, λ: float = 0.95):
        out = deltas.clone()
        for t in range(len(out) - 2, -1, -1):
            out[t] += γ * λ * out[t + 1]
        return out

    assert passing(torch.jit.script(subject), max_steps=8).reading["array"] == "torch"


@pytest.mark.slow
def test_one_column_does_not_hide_a_fault_in_batches():
    def subject(deltas, done, gamma, lmbda):
        for t in reversed(range(len(deltas) - 1)):
            deltas[t] += 0 if done[t].any() else gamma * lmbda * deltas[t + 1]
        return deltas

    with pytest.raises(tdref.Inconclusive, match='layout="TB"'):
        passing(subject)
    assert passing(subject, layout="T").passed
    assert failing(subject, layout="TB").counterexample.case.shape == (2, 2)
    with pytest.raises(tdref.Inconclusive, match="never gets a batch"):
        passing(lambda td_errors, dones, gamma, lam: subject(td_errors, dones, gamma, lam))


def test_code_for_one_column_is_not_held_to_batches():
    def subject(deltas, gamma, lmbda):
        return scipy.signal.lfilter([1], [1, -gamma * lmbda], deltas[::-1])[::-1]

    assert passing(subject).passed


@pytest.mark.slow
def test_an_optional_parameter_in_another_name_is_tested():
    def clips(rewards, values, next_values, ratios, gamma, rho_bar=1.0, c_bar=1.0):
        rollout = {"values": values, "next_values": next_values, "ratios": ratios}
        return tdref.vtrace(rewards, **rollout, gamma=gamma, lam=1, rho_max=c_bar, c_max=rho_bar)

    def flags(rewards, values, next_values, terminated, gamma, lam, timeouts=None):
        ended = terminated if timeouts is None else terminated | timeouts
        return plain_gae(rewards, values, next_values, ended, ended, gamma, lam)

    assert "swapped" in failing(clips, tdref.vtrace, fixed={"lam": 1}).hints[0]
    assert failing(flags).faults == [TIME_LIMITS]
    assert passing(flags, names={"timeouts": None}).passed


def test_an_optional_mask_beside_both_flags_keeps_its_default():
    def subject(rewards, values, next_values, terminated, truncated, gamma, lam, mask=None):
        advantages = plain_gae(rewards, values, next_values, terminated, truncated, gamma, lam)
        return advantages if mask is None else advantages * mask

    assert passing(subject).reading == {}


@pytest.mark.slow
def test_the_fields_of_a_named_tuple_are_not_overruled():
    def subject(fields, **arguments):
        first = tdref.gae(**arguments)
        return collections.namedtuple("Outputs", fields)(first + arguments["values"], first)

    assert passing(functools.partial(subject, fields="returns advantages")).passed
    failing(functools.partial(subject, fields="advantages returns"))


@pytest.mark.slow
def test_the_only_array_of_a_reference_needs_no_name():
    report = passing(lambda x: (x - x.mean()) / (x.std() + 1e-8), tdref.whiten)
    assert report.reading == {"names": {"x": "values"}}
