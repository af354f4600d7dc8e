"""Where `turn_gae` finds its turns. The shared tests run it on every engine."""

from functools import partial
from math import nan

import numpy as np
import pytest
import torch

import tdref

RATES = {"gamma": 0.5, "lam": 0.5}


def advantages(mask, turn_ids=None, convert=np.array):
    """With a reward of 1 at each token and γ = 0, a token's advantage is its turn's length."""
    ids = None if turn_ids is None else convert(turn_ids)
    ones = convert([1.0] * len(mask))
    given = {"values": 0 * ones, "mask": convert(mask), "turn_ids": ids}
    return tdref.turn_gae(ones, gamma=0, lam=0, **given)[0].tolist()


def test_worked_numbers_with_nan_wherever_nothing_is_read():
    results = tdref.turn_gae(
        [nan, 0, 1, nan, 0, 4], values=[nan, 2, nan, nan, 1, nan], mask=[0, 1, 1, 0, 1, 1], **RATES
    )
    assert np.array(results).tolist() == [[0, 0.25, 0.25, 0, 3, 3], [0, 2.25, 2.25, 0, 4, 4]]


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_a_turn_starts_where_the_id_of_a_kept_token_changes(convert):
    lengths = partial(advantages, [1, 0, 1, 1, 1, 0, 1], convert=convert)
    assert lengths() == [1, 0, 3, 3, 3, 0, 1]
    assert lengths([0, -1, 0, 1, 1, -1, 2]) == [2, 0, 2, 2, 2, 0, 1]
    assert lengths([7, 3, 7, 2, 7, 0, 7]) == [2, 0, 2, 1, 2, 0, 2]
    assert lengths([2**60] * 4 + [2**60 + 1] * 3) == [3, 0, 3, 3, 2, 0, 2]


@pytest.mark.parametrize("lam", [0.25, [0.25, 1]], ids=["one lam", "a lam for each token"])
def test_gamma_discounts_the_next_value_and_both_rates_discount_the_next_advantage(lam):
    given = {"values": [0, 8], "mask": [1, 1], "turn_ids": [0, 1]}
    result, _ = tdref.turn_gae([0, 16], **given, gamma=0.5, lam=lam)
    assert result.tolist() == [4 + 1, 8]


def test_a_lam_for_each_sequence():
    ones, ids = np.ones((2, 3)), [[0, 1, 2]] * 2
    result, _ = tdref.turn_gae(
        ones, values=0 * ones, mask=ones, turn_ids=ids, gamma=1, lam=[0, 1], time_axis=1
    )
    assert result.tolist() == [[1, 1, 1], [3, 2, 1]]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"turn_ids": [0.0, 0.5]}, TypeError, "turn_ids has dtype float64; expected .* integers"),
        ({"turn_ids": [0]}, ValueError, r"turn_ids has shape \(1,\) but rewards has shape \(2,\)"),
        ({"mask": None}, TypeError, "mask is None"),
        ({"mask": [1, 2]}, ValueError, "mask holds 2"),
    ],
)
def test_bad_input_is_refused(change, error, message):
    with pytest.raises(error, match=message):
        tdref.turn_gae([1, 2], **{"values": [0, 0], "mask": [1, 1]} | RATES | change)
