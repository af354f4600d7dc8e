"""`turn_gae` has the values that the theorems give for the turns of a conversation."""

from itertools import accumulate

from hypothesis import given, settings
from hypothesis import strategies as st

import tdref
from proofs.evaluate import Valuation
from proofs.rows import array
from proofs.theorems.notation import N, i, j, k, t
from proofs.theorems.turns import first_tokens, start, wait
from tdref.strategies import arguments_for, exact
from tests.ties.agreement import claim, given_lists

few = settings(max_examples=20)
conversations = arguments_for(tdref.turn_gae, max_batch_axes=0)


@few
@given(conversations, st.data())
def test_turns_of_any_length(case, data):
    """Both sides of each result: the scan as the proof runs it, and GAE over the turns."""
    tokens = len(case["mask"])
    starts = sorted(data.draw(st.sets(st.integers(0, tokens - 1), min_size=1)))
    flags = [token in starts for token in range(tokens)]
    case["mask"] = (case["mask"] | flags) & (list(accumulate(flags, max)))
    case["turn_ids"][:] = list(accumulate(flags))
    advantages, returns = tdref.turn_gae(**exact(case))

    edges = [-1, *starts, tokens]
    waits = [edges[place + 1] - edges[place] - 1 for place in range(len(starts) + 1)]
    model = Valuation(given_lists(case).values | {wait: waits, start: flags})
    for turn, token in enumerate(starts):
        for title, results in [
            ("GAE on the turns", advantages),
            ("A turn's advantage", advantages),
            ("A turn's return", returns),
        ]:
            proved, at = claim("M1", title), {t: turn, N: len(starts) - turn}
            assert model(proved.left, at) == model(proved.right, at) == results[token]


@few
@given(conversations)
def test_the_tokens_of_a_turn(case):
    case["mask"][0], case["turn_ids"] = True, case["turn_ids"] // 2  # This makes longer turns.
    starts, tokens = first_tokens(case["mask"], case["turn_ids"]), len(case["mask"])
    flags = [token in starts for token in range(tokens)]
    for name, results in zip(("advantage", "return"), tdref.turn_gae(**exact(case)), strict=True):
        at_starts = {array(f"{name}s"): {token: results[token] for token in starts}, start: flags}
        model = Valuation(given_lists(case).values | at_starts)
        proved = claim("M2", f"Each later token gets its turn's {name}").right
        own = claim("M2", f"The first token gets its turn's {name}")
        for first, following in zip(starts, [*starts[1:], tokens], strict=True):
            assert model(own, {i: first, j: 0}) == results[first]
            for token in range(first + 1, following):
                assert model(proved, {i: first, k: token - first - 1}) == results[token]
