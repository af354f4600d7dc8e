"""Bad input gets an error that names it."""

import re

import numpy as np
import pytest
import sympy
import torch

import tdref
from tdref import arrays
from tests.estimators.test_arrays import ONES, THIRD, X, gae


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        (
            {"values": np.ones((3, 1))},
            ValueError,
            r"values has shape \(3, 1\) but rewards .*\(3,\)",
        ),
        ({"terminated": np.zeros(2, bool)}, ValueError, "terminated has shape"),
        ({"terminated": ONES * 0.99}, ValueError, "terminated holds 0.99"),
        ({"truncated": [0, 2, 0]}, ValueError, "truncated holds 2"),
        ({"truncated": ONES * np.nan}, ValueError, "truncated holds nan"),
        ({"gamma": 1.5}, ValueError, "gamma is 1.5"),
        ({"lam": np.nan}, ValueError, "lam is nan"),
        ({"lam": [0, 2, 0]}, ValueError, "an entry of lam is 2"),
        ({"lam": [0, 1]}, ValueError, "lam has shape"),
        ({"gamma": 10**400}, ValueError, "gamma is 1000"),
        ({"gamma": -0.5}, ValueError, "gamma is -0.5"),
        ({"lam": [1, -1, 0]}, ValueError, "an entry of lam is -1"),
        ({"lam": [X, 2, 0]}, ValueError, "an entry of lam is 2"),
        ({"gamma": True}, TypeError, "gamma is True"),
        ({"time_axis": False}, TypeError, "time_axis is False"),
        ({"time_axis": -2}, ValueError, "time_axis is -2"),
        ({"gamma": None}, TypeError, "gamma holds None"),
        ({"gamma": "0.9"}, TypeError, "gamma has dtype"),
        ({"values": None}, TypeError, "values holds None"),
        ({"values": ONES * 1j}, TypeError, "values has dtype complex"),
        ({"values": [[1], [1, 2]]}, ValueError, "values cannot be read"),
        ({"values": np.ma.masked_equal(ONES, 1)}, TypeError, "masked array"),
        ({"values": [np.ma.masked_equal(ONES, 1)]}, TypeError, "values holds a masked array"),
        ({"values": [[1, np.ma.masked]]}, TypeError, "values holds a masked array"),
        ({"values": torch.ones(3).to_sparse()}, TypeError, "values is a nested or sparse"),
        ({"values": [[1, 1], [1, np.ma.masked], [1, 1]]}, TypeError, "values holds a masked"),
        ({"values": torch.nested.nested_tensor([ONES])}, TypeError, "values is a nested"),
        (
            {"values": torch.ones(3).as_subclass(type("DTensor", (torch.Tensor,), {}))},
            TypeError,
            "is a DTensor",
        ),
        ({"values": 1.0}, ValueError, r"values has shape \(\)"),
        ({"terminated": ONES + 0j}, TypeError, "terminated has dtype complex"),
        ({"rewards": np.ones((2, 2))}, ValueError, "time_axis is needed"),
        ({"rewards": 1.0}, ValueError, "single numbers"),
        ({"time_axis": 1}, ValueError, "time_axis is 1"),
        ({"time_axis": 0.0}, TypeError, "time_axis is 0.0"),
    ],
)
def test_bad_arguments_are_named(changes, error, message):
    with pytest.raises(error, match=message):
        gae(**changes)


TARGET = {"rewards": [0], "next_q": [[1, 2]], "gamma": 1}
OFF_POLICY = {"rewards": [0], "values": [0], "next_values": [0], "gamma": 1, "lam": 1}
RETRACE = {"rewards": [0], "action_values": [0], "next_values": [0], "gamma": 1, "lam": 1}


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        ("discounted_returns", {"rewards": [1], "gamma": 1, "terminated": [0]}, "not terminated"),
        (
            "discounted_returns",
            {"rewards": [1, 1], "gamma": 1, "terminated": [0, 1], "truncated": [1, 0]},
            "is truncated",
        ),
        ("discounted_returns", {"rewards": [X], "gamma": 1, "terminated": [0]}, "not terminated"),
        (
            "n_step_returns",
            {"rewards": [[1]], "next_values": [[1]], "gamma": 1, "n": 2},
            "time_axis is needed",
        ),
        ("vtrace", OFF_POLICY | {"ratios": [1], "c_max": [1, 1]}, "c_max has shape .* one number"),
        ("q_learning_targets", TARGET | {"next_q": [[1], [2]]}, "one more axis"),
        ("rloo_advantages", {"scores": [1], "groups": [0.5]}, "groups holds 0.5"),
        ("rloo_advantages", {"scores": [1], "groups": [np.inf]}, "groups holds inf"),
        ("ewma", {"samples": [1], "lam": 1, "debias": True}, "debias needs lam below 1"),
        ("ewma", {"samples": [1], "lam": [0.5]}, "has shape .* one number"),
        ("discounted_returns", {"rewards": [1], "gamma": 1, "truncated": [0]}, "not terminated"),
        (
            "discounted_returns",
            {
                "rewards": np.ones((2, 2)),
                "gamma": 1,
                "terminated": [[1, 1], [0, 1]],
                "time_axis": 0,
            },
            "not terminated",
        ),
        (
            "discounted_returns",
            {"rewards": [1, 1], "gamma": 1, "terminated": [0, 1], "truncated": [1, 1]},
            "is truncated",
        ),
        ("token_gae", {"rewards": [], "values": [], "mask": None, "gamma": 1, "lam": 1}, "mask is"),
        ("q_learning_targets", TARGET | {"rewards": 0, "next_q": 0}, "one more axis"),
        ("sarsa_targets", TARGET | {"next_actions": [0, 0]}, "next_actions has shape"),
        ("vtrace", OFF_POLICY | {"ratios": [-THIRD]}, "not its log"),
        ("vtrace", OFF_POLICY | {"ratios": [1], "rho_max": np.nan}, "rho_max is nan"),
        ("retrace", RETRACE | {"ratios": [-0.1]}, "not its log"),
        ("expected_sarsa_targets", TARGET | {"next_policy": [[THIRD, 0]]}, "sum to 1"),
        ("sarsa_targets", TARGET | {"next_actions": [1 - 1e-12]}, "next_actions holds 0.9"),
        (
            "q_learning_targets",
            {"rewards": [[0]], "next_q": np.empty((1, 1, 0)), "gamma": 1},
            "at least one action",
        ),
        ("q_learning_targets", TARGET | {"n": True}, "n is True"),
        ("q_learning_targets", TARGET | {"n": 0}, "n is 0"),
        ("q_learning_targets", TARGET | {"n": 1.5}, "n is 1.5"),
        ("q_learning_targets", TARGET | {"next_q": [1, 2]}, "one more axis"),
        ("q_learning_targets", TARGET | {"next_q": [[]]}, "at least one action"),
        ("q_learning_targets", TARGET | {"legal": [[0, 0]]}, r"allows no action at \[0\]"),
        ("q_learning_targets", TARGET | {"legal": [[1]]}, "legal has shape"),
        ("q_learning_targets", TARGET | {"next_q": [sympy.symbols("a b")]}, "holds symbols"),
        ("double_q_targets", TARGET | {"next_target_q": [[1]]}, "next_target_q has shape"),
        ("sarsa_targets", TARGET | {"next_actions": [2]}, "next_actions holds 2"),
        ("sarsa_targets", TARGET | {"next_actions": [-1]}, "next_actions holds -1"),
        ("sarsa_targets", TARGET | {"next_actions": [0.5]}, "next_actions holds 0.5"),
        ("expected_sarsa_targets", TARGET | {"next_policy": [[2, -1]]}, "sum to 1"),
        ("expected_sarsa_targets", TARGET | {"next_policy": [[0.1, 0.1]]}, "sum to 1"),
        ("expected_sarsa_targets", TARGET | {"next_policy": [[0.5, 0.53]]}, "sum to 1"),
        ("q_learning_targets", TARGET | {"time_axis": 1}, "time_axis is 1"),
        ("vtrace", OFF_POLICY | {"ratios": [-0.1]}, "not its log"),
        ("vtrace", OFF_POLICY | {"ratios": [1], "c_max": -1}, "c_max is -1"),
    ],
)
@pytest.mark.parametrize("floats", [False, True], ids=["lists", "arrays"])
def test_bad_arguments_of_single_functions(function, arguments, message, floats):
    if (
        floats
        and "x" not in str(arguments.get("rewards"))
        and not re.search("symbols|mask is", message)
    ):  # Arrays take a shorter way.
        arguments = {k: np.array(x, float) if type(x) is list else x for k, x in arguments.items()}
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(tdref, function)(**arguments)


@pytest.mark.slow
def test_a_dtensor_is_refused_by_name():
    distributed = pytest.importorskip("torch.distributed")
    from torch.distributed.tensor import distribute_tensor, init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    try:
        spread = distribute_tensor(torch.ones(3), init_device_mesh("cpu", (1,)))
        for changes in ({"rewards": spread}, {"rewards": torch.ones(3), "values": spread}):
            with pytest.raises(TypeError, match=f"{[*changes][-1]} is a DTensor"):
                gae(**changes)
    finally:
        distributed.destroy_process_group()


@pytest.mark.parametrize(
    "check", [arrays.unit_interval, arrays.non_negative, arrays.positive_integer]
)
def test_a_number_that_the_table_lacks_is_checked_by_its_kind(check):
    with pytest.raises(ValueError, match="size is -1"):
        check("size", -1)


def test_nan_hides_no_negative_ratio():
    ones = dict.fromkeys(("rewards", "values", "next_values"), ONES)
    with pytest.raises(ValueError, match="not its log"):
        tdref.vtrace(**ones, ratios=np.array([np.nan, -1, 1]), gamma=1, lam=1)


def test_atoms_may_be_symbols_but_those_that_are_numbers_must_rise():
    given = {"next_probs": [[[1, 0, 0]]], "gamma": 1}
    with pytest.raises(ValueError, match="rising"):
        tdref.categorical_targets([0], atoms=[1, X, 0], **given)
