"""Which group ids are renumbered, and which are passed on unchanged."""

from math import inf, nan

import numpy as np
import pytest
import torch

from tdref.engines.group_ids import as_group_numbers, safe_to_narrow

LIMIT = 2**24  # float32 holds every whole number up to this size.


@pytest.mark.parametrize(
    "ids",
    [
        None,
        range(2),
        torch.tensor([2.0**40, 0]),
        np.array([2**40, 0]),
        np.array([2**40, 0], "u8"),
        np.array([5.0, 7.0]),
        np.array([True, False]),
    ],
)
def test_ids_that_compiled_code_can_read_are_not_copied(ids):
    assert as_group_numbers(ids) is ids


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ([["b", "a"], ("a", 7)], [[0, 1], [1, 2]]),
        (np.array([["b", 1], [1, "b"]], object), [[0, 1], [1, 0]]),
        (np.array([["b", "a"], ["a", "c"]]), [[1, 0], [0, 2]]),
        (np.array([2**40, 0], ">i8"), [1, 0]),
        (np.array([2.0**40, 0]), [1, 0]),
    ],
)
def test_other_ids_are_renumbered_in_their_shape(ids, expected):
    assert np.asarray(as_group_numbers(ids)).tolist() == expected


@pytest.mark.parametrize("bad", [None, 0.5, nan, inf])
def test_an_id_that_names_no_group_is_refused(bad):
    with pytest.raises(ValueError, match=f"groups holds {bad}; expected whole numbers or strings"):
        as_group_numbers([1, bad])


@pytest.mark.parametrize(
    ("ids", "expected"),
    [([LIMIT + 1, 5], [1, 0]), ([-LIMIT - 1, 5], [0, 1]), ([LIMIT + 1], [0])],
)
def test_large_ids_are_renumbered_before_they_are_narrowed(ids, expected):
    assert safe_to_narrow(np.array(ids)).tolist() == expected


@pytest.mark.parametrize(
    "ids",
    [
        np.array([-LIMIT, LIMIT]),
        np.array([], int),
        np.array([2**40], object),
        np.array([2.0**40, 0.5]),
        np.array([2.0**40, inf]),
    ],
)
def test_small_ids_and_those_to_be_refused_later_stay_as_they_are(ids):
    assert safe_to_narrow(ids) is ids
