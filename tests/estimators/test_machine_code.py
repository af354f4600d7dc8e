"""The pieces that exist only when compiled, each against its Python original."""

import sys

import numba
import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose

from tdref.maths import cells, memory, next_states, rows, tabular_loops, wide_rows
from tdref.maths.lanes import WIDTH, block_visitor


@pytest.mark.parametrize(
    ("row", "inputs", "results", "dtype", "flag_types", "columns"),
    [
        (rows.vtrace_row, "aaaassss", 2, "f8", ["?", "f8"], 3),
        (rows.lambda_return_row, "aasa", 1, "f4", ["f4", None], 1),
        (rows.advantage_row, "aaas", 1, "f8", ["?", "?"], 8),
    ],
    ids=["vtrace", "lambda_returns", "advantages"],
)
def test_a_block_is_its_rows_one_by_one(row, inputs, results, dtype, flag_types, columns):
    """Each of `inputs` is an array or a scalar."""
    rng, size, visit_block = np.random.default_rng(0), WIDTH + 3, block_visitor(row)
    visit = numba.njit(lambda a, b, c, first, last, carry: visit_block(a, b, c, first, last, carry))
    for last in [*range(-columns, WIDTH)] * 4:
        drawn = rng.uniform(0.6, 1, (len(inputs), size)).astype(dtype)
        drawn[0, rng.integers(4 * size) % (2 * size) :][:1] = np.nan
        numbers = tuple(x if k == "a" else float(x[0]) for k, x in zip(inputs, drawn, strict=True))
        rate = rng.choice([0, 0.2]) * (last >= 0)
        flags = tuple(kind and (rng.random(size) < rate).astype(kind) for kind in flag_types)
        outputs, expected = np.zeros((2, results, size), dtype)
        carries = tuple(rng.normal(size=columns).tolist())
        leaving = visit(
            numbers, flags, tuple(outputs), 2, (2**columns - 1) << last + WIDTH >> WIDTH, carries
        )
        for i in reversed(range(2, 2 + WIDTH)):
            terminated, truncated = (cells.flag_at(flag, i) for flag in flags)
            given = tuple(map(float, cells.read(numbers, i)))
            is_last = i - 2 - last in range(columns)
            expected[:, i], carry = row(given, terminated, truncated or is_last, carries[-1:])
            carries = carry + carries[:-1]
        assert_allclose(outputs, expected, rtol=np.finfo(dtype).eps, atol=1e-13)
        assert_allclose(leaving, carries, rtol=0, atol=1e-13)


@pytest.mark.parametrize(("dtype", "masked"), [("f4", True), ("f8", False)])
def test_a_wide_row_is_its_actions_one_by_one(dtype, masked):
    @numba.njit
    def scan(table, legal, policy, start, count):
        best, found = wide_rows.greatest(table, legal, start, count)
        action = wide_rows.first_with(table, legal, start, count, best)
        return best, found, action, wide_rows.weighted_sums(table, policy, start, count)

    rng = np.random.default_rng(0)
    for count in [*range(wide_rows.CHUNK, 4 * wide_rows.CHUNK)] * 12:
        start, size = 3, count + 6
        table = rng.integers(-9, rng.choice([-5, 9]), size).astype(dtype)
        for special in (np.nan, np.inf, -np.inf):
            table[rng.random(size) < rng.choice([0, 0, 0.05, 1], p=[0.45, 0.3, 0.2, 0.05])] = (
                special
            )
        legal = rng.random(size) < rng.choice([0, 0.1, 0.7]) if masked else None
        policy = (rng.integers(-4, 5, size) / 8).astype(dtype)
        best, found, action, sums = scan(table, legal, policy, start, count)

        row = (0, start, range(count), table)
        assert found == next_states.greedy(*row, None, legal)[1]
        if found:
            assert_allclose(best, next_states.greedy(*row, None, legal)[0], rtol=0)
            assert start + action == next_states.greedy(*row, np.arange(size), legal)[0]
        assert 0 <= action < count
        with np.errstate(invalid="ignore"):
            total, chances = next_states.expected(*row, policy, False)[0], policy[3:-3]
        assert_allclose(sums, [total, chances.sum(), abs(chances).sum()], rtol=0)


def test_scratch_rows_are_apart_and_a_prefetch_may_miss():
    def use(length, source):
        one, other = memory.scratch(length), memory.scratch(length)
        for k in range(length):
            one[k], other[k] = k, -k
        memory.prefetch((source, None, 1.0), 2**40, 100)
        return one.nbytes, one.strides, [one[k] * other[k] for k in range(one.size)]

    arguments = 3, np.zeros(1)
    assert numba.njit(use)(*arguments) == use(*arguments) == (24, (8,), [0, -1, -4])


def test_cells():
    @numba.njit
    def use(sources, flags, targets):
        row = cells.read(sources, cells.offset(1))
        cells.write(targets, 1, row)
        marks = cells.flag_at(flags, 0), cells.flag_at(flags, 1), cells.flag_at(None, 0)
        return row[0] + row[1], marks, cells.clip(row[2], 4.0), cells.clip(np.nan, 4.0)

    big, one = np.array([[0, 2**24], [0, 1]], np.float32)
    targets = np.zeros((3, 2))
    total, marks, clipped, nan = use((big, one, 5.0), one, tuple(targets))
    assert (total, marks, clipped, np.isnan(nan)) == (2**24 + 1, (False, True, False), 4, True)
    assert targets.tolist() == [[0, 2**24], [0, 1], [0, 5]]


def test_clip_on_symbols():
    x = sympy.Symbol("x")
    assert cells.clip(x, 1) == cells.clip(1, x) == sympy.Min(x, 1)


def test_a_trace_vanishes_once_it_is_subnormal():
    vanished = numba.njit(lambda trace: tabular_loops._vanished(trace))
    traces = [0.0, sys.float_info.min / 2, sys.float_info.min, -1.0]
    assert list(map(vanished, traces)) == [True, True, False, False]
