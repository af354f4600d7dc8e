"""With an n for each row, the n-step functions have the values that the theorem gives."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import tdref
from proofs.evaluate import Valuation
from proofs.theorems.notation import t
from proofs.theorems.windows import later_rows
from tdref.strategies import arguments_for
from tests.ties.agreement import assert_all_paths_give, claim, given_lists


@settings(max_examples=20)
@given(arguments_for(tdref.n_step_advantages, max_batch_axes=0), st.data())
def test_an_n_for_each_row(case, data):
    rows = len(case["rewards"])
    case["n"] = np.array(data.draw(st.lists(st.integers(1, 5), min_size=rows, max_size=rows)))
    lengths = [min(int(n), rows - row) for row, n in enumerate(case["n"])]  # The data stops.
    model = Valuation(given_lists(case).values | {later_rows: [n - 1 for n in lengths]})
    returns = [model(claim("N1", "Any window").right, {t: row}) for row in range(rows)]

    values = given_lists(case).arguments["values"]
    advantages = [result - value for result, value in zip(returns, values, strict=True)]
    assert_all_paths_give(advantages, tdref.n_step_advantages, case)
    del case["values"]
    assert_all_paths_give(returns, tdref.n_step_returns, case)

    ends = case["terminated"] | case["truncated"]
    for row, n in enumerate(lengths):
        if not ends[row : row + n - 1].any():
            assert model(claim("N1", "A full window").right, {t: row}) == returns[row]
