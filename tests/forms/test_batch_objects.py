"""A function may read its inputs from the fields of objects."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tdref
from tdref.cli import main
from tests.oracle.subjects import amax_loss, failure, plain_gae

pytestmark = pytest.mark.filterwarnings("ignore::tdref.CoverageWarning")
SHORT = {"against": tdref.gae, "max_steps": 8}


def from_attributes(batch, gamma, lam):
    ends = batch.terminated, batch.truncated
    return plain_gae(batch.reward, batch.value, batch.next_values, *ends, gamma, lam)


def from_keys(rollout, /, config):
    ends = rollout["terminal"], rollout["info"].get("timeouts")
    arrays = rollout["rew"], rollout["v"], rollout["v_next"]
    return plain_gae(*arrays, *ends, config["GAMMA"], config["LAMBDA"])


class Buffer:
    def advantages(self):
        return from_attributes(self, self.args.gamma, self.args.gae_lambda)


@pytest.mark.first_by_default
@pytest.mark.parametrize("subject", [from_attributes, from_keys, Buffer.advantages])
def test_fields_are_filled_and_the_reading_can_be_pasted(subject):
    report = tdref.check(subject, **SHORT)
    assert all("." in name for name in report.reading["names"])
    assert tdref.check(subject, **SHORT, **report.reading).reading == {}


def test_a_next_value_beside_a_bootstrap_value_is_one_for_each_step():
    def subject(data, bootstrap_value, gamma):
        assert data.next_value[-1] == bootstrap_value
        return data.reward + gamma * data.next_value * ~data.terminated - data.value

    assert tdref.check(subject, against=tdref.td_errors, max_steps=8).passed


def test_a_loss_reads_observations_from_a_replay_sample():
    def subject(network, data, gamma):
        step = data.observations, data.actions, data.rewards, data.next_observations
        return amax_loss(network, *step, data.terminated, gamma)

    report = tdref.check(subject, against=tdref.dqn_loss, array="torch", max_steps=4)
    assert report.reading["names"]["data.observations"] == "states"


def test_a_fault_is_named_and_reproduced():
    def subject(batch, gamma, lam):
        ends = batch.done, batch.done
        return plain_gae(batch.reward, batch.value, batch.next_values, *ends, gamma, lam)

    report = failure(subject, max_steps=8)
    assert report.faults == ["truncation-as-termination"]
    finding = report.counterexample
    assert eval(finding.reproduce, {"subject": subject, "np": np, "tdref": tdref})[0] == finding.got
    assert subject(**finding.inputs)[0] == finding.got


@pytest.mark.slow
def test_a_field_that_is_read_only_in_a_rare_case_is_filled_too():
    def subject(batch, gamma, lam):
        advantages = from_attributes(batch, gamma, lam)
        return advantages * ~batch.done if len(advantages) == 2 else advantages

    assert failure(subject, max_steps=8).counterexample.case.shape == (2, 1)


def test_a_field_that_the_function_only_looks_for_is_filled():
    def subject(batch, gamma, lam):
        ended = batch.terminated | getattr(batch, "truncated", False)
        return plain_gae(batch.reward, batch.value, batch.next_values, ended, ended, gamma, lam)

    assert failure(subject, max_steps=8).faults == ["truncation-as-termination"]


def test_a_field_with_an_unknown_name_needs_names():
    def subject(batch, gamma, lam):
        return tdref.gae_from_td_errors(batch.surprise * batch.td_errors**0, gamma=gamma, lam=lam)

    with pytest.raises(TypeError, match=r"reads `batch\.surprise`"):
        tdref.check(subject, **SHORT)
    assert tdref.check(subject, names={"batch.surprise": "td_errors"}, **SHORT).passed


@pytest.mark.parametrize(
    ("subject", "message"),
    [
        (lambda b, gamma, lam: b.td_errors * b.weight, r'names=."b.weight": "<input>"'),
        (lambda b, gamma, lam: b.td_errors if b.clip else 0, "reads `b.clip`"),
        (lambda buf, gamma, lam: np.zeros(buf.shape[0]), "the parameter `buf`"),
        (lambda steps, gamma, lam: [step.reward for step in steps], "the parameter `steps`"),
        (lambda b, lam: b.td_errors, "nothing passes `gamma`"),
    ],
)
def test_what_cannot_be_filled_is_a_usage_error(subject, message):
    with pytest.raises(TypeError, match=message):
        tdref.check(subject, **SHORT)


def test_a_chain_of_objects_without_end_is_a_usage_error():
    def subject(node, gamma, lam):
        while node is not None:
            node = node.following

    with pytest.raises(TypeError, match="keeps reading new fields"):
        tdref.check(subject, **SHORT)


def test_a_batch_behaves_like_an_ordinary_object():
    batch = tdref.Fields(reward=np.arange(3))
    assert (batch.get("done", 7), "done" in batch, hasattr(batch, "done")) == (7, False, False)
    assert jax.tree.map(lambda array: array[1:], batch)["reward"].tolist() == [1, 2]


SCRIPT = """
import jax

def make_train(config):
    def step(carry, row):
        error = row.reward + config["GAMMA"] * (1 - row.terminal) * row.next_values - row.value
        carry = error + config["GAMMA"] * {lam} * (1 - row.done) * carry
        return carry, carry

    def train():
        def _advantages(trajectory):
            return jax.lax.scan(step, 0.0, trajectory, reverse=True)[1]

make_train(load_config())()
"""


@pytest.mark.parametrize(
    ("lam", "status"),
    [('config["LAMBDA"]', 0), pytest.param('config["LAMBDA"] ** 2', 1, marks=pytest.mark.slow)],
)
def test_a_nested_scan_needs_no_options(tmp_path, lam, status):
    (tmp_path / "ppo.py").write_text(SCRIPT.format(lam=lam))
    options = ["--against", "gae", "--max-steps", "4", "--layout", "T"]
    assert main(["check", f"{tmp_path}/ppo.py:_advantages", *options]) == status


def scanned(td_errors, decay):
    def step(total, error):
        return (error + decay * total,) * 2

    return jax.lax.scan(step, 0.0, td_errors, reverse=True)[1]


def test_a_scan_is_traced_once_for_each_shape():
    calls = []

    def subject(td_errors, gamma, lam):
        calls.append(len(td_errors))
        return scanned(td_errors, gamma * lam)

    report = tdref.check(subject, against=tdref.gae, max_steps=2, layout="T")
    assert len(calls) < 8 < report.cases


@pytest.mark.slow
def test_a_scan_that_cannot_be_traced_is_called_directly():
    def subject(td_errors, gamma, lam):
        return scanned(td_errors, gamma * lam) if lam > 0 else td_errors

    assert tdref.check(subject, against=tdref.gae, max_steps=2, layout="T").passed


@pytest.mark.slow
def test_tracing_does_not_hide_a_cache():
    cache = {}

    def subject(td_errors, gamma, lam):
        decay = gamma * lam
        if len(td_errors) > 1:
            decay = cache.setdefault(len(td_errors), jnp.asarray(decay))
        return scanned(td_errors, decay)

    with pytest.raises(ValueError, match="keeps JAX arrays from one call to the next"):
        tdref.check(subject, against=tdref.gae, max_steps=2, layout="T")


def greedy_lambda_returns(best, last_q, reward, done, gamma, lam):
    next_values = np.concatenate([best[1:], last_q[None]])
    rates = {"gamma": gamma, "lam": lam}
    return tdref.lambda_returns(reward, next_values=next_values, terminated=done, **rates)


@pytest.mark.parametrize(
    ("best", "view"),
    [
        (lambda q: q.max(-1), "q_values"),
        (lambda q: q.max(-1).sum(1), "agent_q_values"),
    ],
)
def test_action_values_of_each_step_with_the_last_maximum(best, view):
    def subject(q_vals, last_q, reward, terminal, gamma, lam):
        return greedy_lambda_returns(best(q_vals), last_q, reward, terminal, gamma, lam)

    names = tdref.check(subject, against=tdref.q_lambda_returns, max_steps=8).reading["names"]
    assert (names["q_vals"], names["last_q"]) == (view, "last_max_q")
