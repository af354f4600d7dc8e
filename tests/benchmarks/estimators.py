"""Every estimator through its public function, beside its peers and a memory floor."""

import functools
import inspect
import statistics
import sys
from types import SimpleNamespace
from typing import NamedTuple

import jax
import numba
import numpy as np
import torch

import tdref
from tests.benchmarks.peers import GAMMA, LAM, PEERS, N
from tests.benchmarks.timing import median_seconds, table

SHAPES = [(128, 8), (24, 4096), (1024, 64), (2048, 512), (4096, 4096), (10**6, 1)]
OTHER_SHAPES = [(200, 16), (5000, 10), (64, 900), (900, 150), (160, 9000), (40_000, 2)]
LARGE = 50_000
ACTIONS, END_RATE = 6, 0.005
WAYS = ("NumPy, time-major", "NumPy, batch-major", "torch, time-major", "torch, batch-major")


class Row(NamedTuple):
    name: str
    shape: tuple
    dtype: str
    ours: dict
    peers: dict
    floor: float

    @property
    def fastest(self):
        return min(self.peers, key=self.peers.get)

    def ratios(self, ways=WAYS):
        return [self.peers[self.fastest] / self.ours[way] for way in ways]

    @property
    def size(self):
        return f"{self.shape[0]:,} × {self.shape[1]:,}"


def draw(shape, dtype):
    rng = np.random.default_rng(0)

    def numbers(*axes):
        return rng.random((*shape, *axes), dtype)

    rows = {name: numbers() for name in ("rewards", "values", "next_values")}
    rows |= {name: numbers() < END_RATE for name in ("terminated", "truncated")}
    case = tdref.Case(rows, {"gamma": GAMMA}, form=tdref.Form("TB", dtype=dtype)).coherent()
    names = ("dones", "discounts", "values_with_last", "bootstrapped_rewards", "td_errors")
    d = SimpleNamespace(**{name: case.view(name) for name in (*rows, *names)})
    d.bootstrap_discounts = (GAMMA * ~d.terminated).astype(dtype)
    d.samples, d.action_values, d.ratios, d.mask = (
        d.rewards,
        d.values,
        2 * numbers(),
        d.dones.cumsum(0) % 2 == 0,
    )
    d.next_q, d.next_target_q, d.next_policy = (numbers(ACTIONS) + 0.01 for _ in range(3))
    d.next_policy /= d.next_policy.sum(-1, keepdims=True)
    d.next_actions = rng.integers(ACTIONS, size=shape, dtype=np.int32)
    return d


@numba.njit
def one_pass(words):
    total = np.uint32(0)
    for i in range(words.size):
        total |= words[i]
    return total


def floor(arrays):
    """Read each input once, and write an output."""
    words = [
        array.ravel().view(np.uint8)[: array.nbytes // 4 * 4].view(np.uint32) for array in arrays
    ]
    return lambda: (np.empty_like(arrays[0]).fill(1), [one_pass(each) for each in words])


def measure(name, d):
    function = getattr(tdref, name)
    parameters = inspect.signature(function).parameters
    arrays = {key: getattr(d, key) for key in parameters if hasattr(d, key)}
    # rlax's V-trace advantage is the published one only at λ = 1.
    scalars = {"gamma": GAMMA, "lam": 1.0 if name == "vtrace" else LAM}
    scalars |= {} if name.endswith("targets") else {"n": N}

    ours, expected = {}, None
    for way in WAYS:
        axis = int("batch" in way)
        convert = torch.from_numpy if "torch" in way else np.asarray
        given = {k: convert(np.ascontiguousarray(x.swapaxes(0, axis))) for k, x in arrays.items()}
        given |= {k: v for k, v in (scalars | {"time_axis": axis}).items() if k in parameters}
        call = functools.partial(function, **given)
        result = np.asarray(call()).swapaxes(-2, axis - 2)
        expected = result if expected is None else expected
        assert_agrees(result, expected, f"{name}, {way}")
        ours[way] = median_seconds(call)

    peers = {}
    for peer, call, convert in PEERS[name](d):
        assert_agrees(np.asarray(convert(call())), expected, f"{name}, {peer}")
        peers[peer] = min(median_seconds(call), peers.get(peer, np.inf))
    one = floor(list(arrays.values()))
    one()
    return Row(name, d.rewards.shape, d.rewards.dtype.name, ours, peers, median_seconds(one))


def assert_agrees(result, expected, what):
    assert result.shape == expected.shape, what
    assert np.abs(result - expected).max() <= 1e-3 * np.abs(expected).max(), what


def measure_all(names, shapes, dtypes):
    for dtype in dtypes:
        with jax.enable_x64(dtype == "float64"):
            for shape in shapes:
                d = draw(shape, dtype)
                for name in names:
                    row = measure(name, d)
                    ratios = " ".join(f"{ratio:.2f}" for ratio in row.ratios())
                    print(name, dtype, row.size, row.fastest, ratios, file=sys.stderr)
                    yield row


def microseconds(seconds):
    return f"{seconds * 1e6:,.{1 if seconds < 1e-4 else 0}f}"


def in_full(rows):
    peers = list(dict.fromkeys(peer for row in rows for peer in row.peers))
    return table(
        ["Time × batch", "dtype", *WAYS, *peers, "Floor", "Fastest peer ÷ tdref"],
        [
            [
                row.size,
                row.dtype,
                *(microseconds(row.ours[way]) for way in WAYS),
                *(microseconds(row.peers[peer]) if peer in row.peers else "–" for peer in peers),
                microseconds(row.floor),
                f"{min(row.ratios()):.2f} to {max(row.ratios()):.2f}",
            ]
            for row in rows
        ],
        left=2,
    )


def in_summary(rows):
    lines = []
    for name in dict.fromkeys(row.name for row in rows):
        own = [row for row in rows if row.name == name]
        large = [ratio for row in own if np.prod(row.shape) >= LARGE for ratio in row.ratios()]
        small = [row for row in own if np.prod(row.shape) < LARGE]
        figures = [
            statistics.geometric_mean(large),
            min(large),
            min(ratio for row in small for ratio in row.ratios(WAYS[:2])),
            min(ratio for row in small for ratio in row.ratios(WAYS[2:])),
        ]
        peers = ", ".join(dict.fromkeys(row.fastest for row in own))
        lines.append([f"`{name}`", peers, *(f"{figure:.2f}" for figure in figures)])
    headings = [
        "Large: geometric mean",
        "Large: worst",
        "Small, NumPy: worst",
        "Small, torch: worst",
    ]
    return table(["Function", "Fastest peers", *headings], lines, left=2)


def behind(rows):
    lines = [
        [f"`{row.name}`", row.size, row.dtype, row.fastest, *(f"{r:.2f}" for r in row.ratios())]
        for row in rows
        if np.prod(row.shape) >= LARGE and min(row.ratios()) < 1
    ]
    headings = ["Function", "Time × batch", "dtype", "Peer", *WAYS]
    return table(headings, lines, left=4) if lines else "There are none."


def report(names=tuple(PEERS), shapes=(*SHAPES, *OTHER_SHAPES), dtypes=("float32", "float64")):
    rows = list(measure_all(names, shapes, dtypes))
    return "\n\n".join(
        [
            f"### `{names[0]}`, in µs",
            in_full([row for row in rows if row.name == names[0]]),
            "### Every estimator: the fastest peer's time ÷ tdref's",
            in_summary(rows),
            "### Large inputs on which tdref is behind",
            behind(rows),
        ]
    )
