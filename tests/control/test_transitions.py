"""What the tabular methods accept and refuse."""

from collections import namedtuple

import numpy as np
import pytest

import tdref
from tdref import Transition

MOVE = Transition(0, 1, 1.0, 2, 0)


def sarsa(transitions, table=((0, 0),) * 3, **options):
    return tdref.sarsa(table, transitions=transitions, **{"alpha": 1, "gamma": 1} | options)


@pytest.mark.parametrize("field", ["state", "action", "next_state", "next_action"])
def test_an_index_out_of_range_is_an_error(field):
    size, kind = (3, "states") if field.endswith("state") else (2, "actions")
    for index in (-1, size, 2**64, np.uint64(2**63)):
        with pytest.raises(ValueError, match=rf"transitions\[1\].{field} is {index}, .* {kind}"):
            sarsa([MOVE, MOVE._replace(**{field: index})])
    for index in (None, 0.0, "0", [0]):
        with pytest.raises(TypeError, match=rf"transitions\[1\].{field} must be an integer"):
            sarsa([MOVE, MOVE._replace(**{field: index})])


def test_watkins_checks_the_next_action_that_it_reads():
    path = [Transition(0, 0, 0, 0, 2), Transition(0, 0, 0, 0)]
    with pytest.raises(ValueError, match="next_action is 2"):
        tdref.watkins_q_lambda([[0, 0]], transitions=path, alpha=1, gamma=1, lam=1)


@pytest.mark.parametrize("shape", [(0, 2), (3, 0)])
def test_an_empty_table_has_no_valid_index(shape):
    assert sarsa([], np.zeros(shape)).shape == shape
    with pytest.raises(ValueError, match="out of range"):
        sarsa([Transition(0, 0, 1, terminated=True)], np.zeros(shape))


def test_what_is_never_read_may_be_anything():
    assert sarsa([Transition(0, 1, 5, 99, -1, terminated=True, truncated=True)])[0, 1] == 5
    values = tdref.td_lambda(
        [0, 2], transitions=[Transition(0, "a", 1, 1)], alpha=1, gamma=1, lam=1
    )
    assert values.tolist() == [3, 2]
    path = {"transitions": [Transition(0, 0, 1, 0)] * 2, "alpha": 1, "gamma": 1}
    assert tdref.q_learning([[0]], **path, n=2) == tdref.watkins_q_lambda([[0]], **path, lam=0) + 1


def test_other_records_are_read_by_name_or_in_full():
    backwards = namedtuple("Backwards", Transition._fields[::-1])(*MOVE[::-1])
    for record in (
        tuple(MOVE),
        list(MOVE),
        MOVE._asdict(),
        backwards,
        MOVE._replace(truncated=1.0),
    ):
        np.testing.assert_array_equal(sarsa(iter([record])), sarsa([MOVE]))


@pytest.mark.parametrize(
    ("transitions", "message"),
    [
        (MOVE, "got one Transition"),
        (None, "got one NoneType"),
        ([(0, 1, 1.0, 2, True)], "a tuple of all its fields"),
        ([1], "a tuple of all its fields"),
        ([{"obs": 0}], "wrong fields"),
        ([Transition(0, 1, 1.0, 2, True)], "pass a flag by name"),
        ([MOVE._replace(terminated=0.99)], r"transitions\[0\].terminated must be a Boolean"),
        ([MOVE._replace(truncated=np.ones(1))], r"transitions\[0\].truncated must be a Boolean"),
        ([MOVE._replace(reward=None)], "reward holds None"),
        ([MOVE._replace(reward=[1])], "expected one number"),
    ],
)
def test_bad_transitions_are_named(transitions, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sarsa(transitions)


@pytest.mark.parametrize(
    ("name", "options"),
    [("sarsa", {"n": 2}), ("sarsa_lambda", {"lam": 0.5}), ("watkins_q_lambda", {"lam": 0.5})],
)
def test_a_break_in_the_path_must_be_marked(name, options):
    def learn(*transitions):
        table = np.zeros((3, 2))
        return getattr(tdref, name)(table, transitions=transitions, alpha=1, gamma=1, **options)

    with pytest.raises(ValueError, match=r"\[1\].state is 1, but transitions\[0\].next_state is 2"):
        learn(MOVE, Transition(1, 0, 8, 0, 0))
    with pytest.raises(ValueError, match=r"\[1\].action is 1, but .*next_action is 0"):
        learn(MOVE, Transition(2, 1, 8, 0, 0))
    assert learn(MOVE._replace(truncated=True), Transition(1, 0, 8, 0, 0))[0, 1] == 1


@pytest.mark.parametrize(
    ("name", "shape", "options", "message"),
    [
        ("sarsa", (3,), {}, r"q has shape \(3,\); expected \(states, actions\)"),
        ("sarsa", (3, 2), {"alpha": -1}, "alpha is -1"),
        ("sarsa", (3, 2), {"gamma": np.nan}, "gamma is nan"),
        ("sarsa", (3, 2), {"n": 0}, "n is 0"),
        ("expected_sarsa", (3, 2), {"epsilon": 2}, "epsilon is 2"),
        ("sarsa_lambda", (3, 2), {"lam": 1, "trace": "dutch"}, "trace must be one of"),
        ("sarsa_lambda", (3, 2), {"lam": 1, "trace": []}, "trace must be one of"),
        ("td_lambda", (3, 2), {"lam": 1}, "values has shape"),
        ("double_q_learning", (3, 2), {"coins": [0]}, r"expected \(2, states, actions\)"),
        ("double_q_learning", (), {"coins": [0]}, r"expected \(2, states, actions\)"),
        ("double_q_learning", (3, 3, 2), {"coins": [0]}, r"expected \(2, states, actions\)"),
        ("double_q_learning", (2, 3, 2), {"coins": [2]}, "coins holds 2"),
        ("double_q_learning", (2, 3, 2), {"coins": [0, 1]}, "coins has shape"),
    ],
)
def test_bad_arguments_are_named(name, shape, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(tdref, name)(
            np.zeros(shape), transitions=[MOVE], **{"alpha": 1, "gamma": 1} | options
        )
