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
OTHER_SHAPES = [(150, 24), (6000, 11), (48, 1300), (640, 200), (300, 5000), (30_000, 3)]
LARGE = 50_000
WAYS = ("NumPy, time-major", "NumPy, batch-major", "torch, time-major", "torch, batch-major")
TARGETS = tuple(name for name in PEERS if name.endswith("targets"))


class Setting(NamedTuple):
    label: str = "usual"
    names: tuple = tuple(PEERS)
    shapes: tuple = ((400, 250), (1000, 500))
    actions: int = 6
    end_rate: float = 0.01
    pause: float = 0.0  # Seconds of other work before each call, in which idle threads fall asleep.


USUAL = Setting(shapes=(*SHAPES, *OTHER_SHAPES))
OTHER_SETTINGS = [
    Setting("1 ms between calls", pause=1e-3),
    Setting("1 step in 5 ends an episode", end_rate=0.2),
    Setting("sequences of 10 steps", shapes=((10, 10_000), (10, 50_000))),
    *(Setting(f"{count} actions", TARGETS, actions=count) for count in (2, 18, 100)),
]


class Row(NamedTuple):
    setting: str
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


def draw(shape, dtype, setting):
    rng = np.random.default_rng(0)

    def numbers(*axes):
        return rng.random((*shape, *axes), dtype)

    rows = {name: numbers() for name in ("rewards", "values", "next_values")}
    rows |= {name: numbers() < setting.end_rate / 2 for name in ("terminated", "truncated")}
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
    d.next_q, d.next_target_q, d.next_policy = (numbers(setting.actions) + 0.01 for _ in range(3))
    d.next_policy /= d.next_policy.sum(-1, keepdims=True)
    d.next_actions = rng.integers(setting.actions, size=shape, dtype=np.int32)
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


def measure(name, d, setting):
    function = getattr(tdref, name)
    parameters = inspect.signature(function).parameters
    arrays = {key: getattr(d, key) for key in parameters if hasattr(d, key)}
    # rlax's V-trace advantage is the published one only at λ = 1.
    scalars = {"gamma": GAMMA, "lam": 1.0 if name == "vtrace" else LAM}
    scalars |= {} if name in TARGETS else {"n": N}

    layouts = [
        {key: np.ascontiguousarray(x.swapaxes(0, axis)) for key, x in arrays.items()}
        for axis in (0, 1)
    ]
    calls, expected = {}, None
    for way in WAYS:
        axis = int("batch" in way)
        convert = torch.from_numpy if "torch" in way else np.asarray
        given = {key: convert(x) for key, x in layouts[axis].items()}
        given |= {k: v for k, v in (scalars | {"time_axis": axis}).items() if k in parameters}
        calls[way] = functools.partial(function, **given)
        result = np.asarray(calls[way]()).swapaxes(-2, axis - 2)
        expected = result if expected is None else expected
        assert_agrees(result, expected, f"{name}, {way}")
    for form, (peer, call, convert) in enumerate(PEERS[name](d)):
        assert_agrees(np.asarray(convert(call())), expected, f"{name}, {peer}")
        calls[peer, form] = call
    calls["floor"] = floor(list(arrays.values()))
    calls["floor"]()

    seconds, peers = median_seconds(calls, setting.pause), {}
    ours, one_pass = {way: seconds.pop(way) for way in WAYS}, seconds.pop("floor")
    for (peer, _), time in seconds.items():
        peers[peer] = min(time, peers.get(peer, np.inf))
    return Row(setting.label, name, d.rewards.shape, d.rewards.dtype.name, ours, peers, one_pass)


def assert_agrees(result, expected, what):
    assert result.shape == expected.shape, what
    assert np.abs(result - expected).max() <= 1e-3 * np.abs(expected).max(), what


def measure_all(setting, dtypes):
    for dtype in dtypes:
        with jax.enable_x64(dtype == "float64"):
            for shape in setting.shapes:
                d = draw(shape, dtype, setting)
                for name in setting.names:
                    row = measure(name, d, setting)
                    ratios = " ".join(f"{ratio:.2f}" for ratio in row.ratios())
                    print(row.setting, name, dtype, row.size, row.fastest, ratios, file=sys.stderr)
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


def by_setting(rows):
    lines = []
    for label in dict.fromkeys(row.setting for row in rows):
        own = [row for row in rows if row.setting == label]
        worst = min(own, key=lambda row: min(row.ratios()))
        mean = statistics.geometric_mean(ratio for row in own for ratio in row.ratios())
        of_gae = [min(row.ratios()) for row in own if row.name == "gae"]
        figures = [
            f"{min(worst.ratios()):.2f}",
            f"{mean:.2f}",
            f"{min(of_gae):.2f}" if of_gae else "–",
        ]
        lines.append([label, f"`{worst.name}`", *figures])
    return table(
        ["Setting", "Worst function", "Worst", "Geometric mean", "`gae`: worst"], lines, left=2
    )


def behind(rows):
    lines = [
        [f"`{row.name}`", row.setting, row.size, row.dtype, row.fastest]
        + [f"{ratio:.2f}" for ratio in row.ratios()]
        for row in rows
        if np.prod(row.shape) >= LARGE and min(row.ratios()) < 1
    ]
    headings = ["Function", "Setting", "Time × batch", "dtype", "Peer", *WAYS]
    return table(headings, lines, left=5) if lines else "There are none."


def report(usual=USUAL, others=OTHER_SETTINGS, dtypes=("float32", "float64")):
    rows = list(measure_all(usual, dtypes))
    other_rows = [row for setting in others for row in measure_all(setting, dtypes)]
    return "\n\n".join(
        [
            f"### `{usual.names[0]}`, in µs",
            in_full([row for row in rows if row.name == usual.names[0]]),
            "### Every estimator: the fastest peer's time ÷ tdref's",
            in_summary(rows),
            "### Other settings",
            by_setting(other_rows),
            "### Large inputs on which tdref is behind",
            behind(rows + other_rows),
        ]
    )
