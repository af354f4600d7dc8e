"""Faults that small, ordinary input does not show are caught, and shrunk to where they begin."""

import numpy as np
import pytest

from tests.acceptance.styles import parallel_scan
from tests.acceptance.subjects import SWEEP, quick_if, reproduced, verdict

DTYPES = ["float32", pytest.param("float64", marks=SWEEP)]


def one_by_default(values, *, default):
    return [quick_if(value == default, value, otherwise=SWEEP) for value in values]


def scan(deltas, decays):
    return parallel_scan(deltas.copy(), decays, 1)


def caught(subject, **options):
    """The counterexample, once its "Reproduce" line is seen to give the wrong value."""
    report = verdict(subject, "gae_from_td_errors", **options)
    assert not report.passed
    assert report.faults == [], report
    finding = report.counterexample
    if finding.kind != "state":
        output = reproduced(finding, subject)
        wrong = output[finding.case.form.index(*finding.position)]
        np.testing.assert_equal(wrong, finding.got)
    return finding


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", one_by_default((16, 64, 100, 256, 1024, 2048, 4096), default=4096))
def test_a_sum_that_is_lost_between_chunks(size, dtype):
    def subject(td_errors, discounts, lam):
        discounts[size - 1 :: size] = 0
        return scan(td_errors, discounts * lam)

    assert caught(subject, dtype=dtype).case.shape == (size + 1, 1)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "size", one_by_default((16, 32, 128, 256, 512, 1024, 2048, 4096), default=128)
)
def test_an_episode_end_that_is_missed_between_chunks(size, dtype):
    def subject(td_errors, discounts, gamma, lam):
        discounts[size - 1 :: size] = gamma
        return scan(td_errors, discounts * lam)

    assert caught(subject, dtype=dtype).case.shape == (size + 1, 1)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", one_by_default((32, 256, 1024), default=256))
def test_a_scan_that_stops_doubling(size, dtype):
    def subject(td_errors, discounts, lam):
        sums, decays = td_errors, discounts * lam
        for stride in 2 ** np.arange(size.bit_length() - 1):
            sums[:-stride] = sums[:-stride] + decays[:-stride] * sums[stride:]
            decays[:-stride] = decays[:-stride] * decays[stride:]
        return sums

    assert caught(subject, dtype=dtype).case.shape == (size + 1, 1)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "decay"), [("float32", 0.9), ("float64", 0.8)])
def test_powers_that_underflow(dtype, decay):
    def subject(td_errors):
        powers = decay ** np.arange(len(td_errors), dtype=dtype)
        return np.cumsum((td_errors * powers)[::-1])[::-1] / powers

    finding = caught(subject, dtype=dtype, fixed={"gamma": decay, "lam": 1})
    underflows_at = np.log(np.finfo(dtype).smallest_subnormal) / np.log(decay)
    assert 0.8 * underflows_at < finding.case.shape[0] < 1.05 * underflows_at


MAGNITUDES = {
    "clipped": (lambda deltas: deltas.clip(-1e6, 1e6), 1e6, 1e7),
    "clipped below": (lambda deltas: deltas.clip(-1e4, None), 1e4, 1e5),
    "flushed to zero": (lambda deltas: np.where(abs(deltas) < 1e-8, 0, deltas), 1e-9, 1e-8),
    "nudged": (lambda deltas: deltas + 1e-10, 0, 1e-3),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", one_by_default(MAGNITUDES, default="clipped"))
def test_a_fault_at_large_or_tiny_magnitudes(name, dtype):
    edit, low, high = MAGNITUDES[name]

    def subject(td_errors, discounts, lam):
        return scan(edit(td_errors), discounts * lam)

    case = caught(subject, dtype=dtype).case
    assert case.shape == (1, 1)
    assert low <= abs(case.td_errors[0]) <= high


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", one_by_default(("TB", "BT", "BT1"), default="TB"))
@pytest.mark.parametrize("column", one_by_default((1, 2, 32, 128), default=128))
def test_a_column_that_reads_the_flags_of_the_first(column, layout, dtype):
    def subject(td_errors, discounts, lam, time_axis):
        deltas, discounts = (np.moveaxis(x, time_axis, 0) for x in (td_errors, discounts))
        discounts[:, column : column + 1] = discounts[:, :1]
        return np.moveaxis(scan(deltas, discounts * lam), 0, time_axis)

    finding = caught(subject, layout=layout, dtype=dtype)
    assert (finding.case.shape, finding.position) == ((2, column + 1), (0, column))


class Forgetful:
    """Keeps one thing from call to call that it should not."""

    def __init__(self, keeps):
        self.keeps, self.kept = keeps, {}

    def __call__(self, td_errors, dones, gamma, lam):
        decay = gamma * lam
        if self.keeps == "the decay":
            decay = self.kept.setdefault("decay", decay)
        if self.keeps == "the flags of each shape":
            dones = self.kept.setdefault(dones.shape, dones)
        if self.keeps == "the running sum":
            td_errors[-1] += decay * self.kept.get("sum", 0) * ~dones[-1]
        sums = scan(td_errors, (decay * ~dones).astype(td_errors.dtype))
        if self.keeps == "the output buffer":
            sums = self.kept[sums.shape] = self.kept.get(sums.shape, 0) + sums
        self.kept["sum"] = sums[0]
        return sums


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "keeps", ["the decay", "the flags of each shape", "the running sum", "the output buffer"]
)
def test_a_fault_on_the_second_call(keeps, dtype):
    finding = caught(Forgetful(keeps), dtype=dtype)
    assert finding.kind == "state"
    assert finding.case.shape[0] <= 3
    *_, second = reproduced(finding, Forgetful(keeps))
    alone = Forgetful(keeps)(**finding.inputs)
    assert not np.allclose(second, alone)
