"""Right code passes, however it is written."""

import pytest

from tests.acceptance import modern_styles  # noqa: F401
from tests.acceptance.styles import STYLES
from tests.acceptance.subjects import SWEEP, quick_if, sampled, verdict


def assert_passes(style, **more):
    function, against, options = STYLES[style]
    report = verdict(function, against, **options | more)
    assert report.passed, f"{more}\n{report}"


@pytest.mark.parametrize("style", sampled(STYLES, default_every=10, slow_every=5))
def test_a_right_implementation_passes(style):
    assert_passes(style)


@SWEEP
@pytest.mark.parametrize("seeds", [range(8), range(8, 100)], ids=["few", "many"])
@pytest.mark.parametrize("style", STYLES)
def test_no_seed_gives_a_false_alarm(style, seeds):
    for seed in seeds:
        assert_passes(style, dtype=("float32", "float64")[seed % 2], seed=seed)


@pytest.mark.parametrize(
    ("style", "dtype"),
    [quick_if(style == "parallel_scan", style, "float16", otherwise=SWEEP) for style in STYLES]
    + [
        quick_if(style == "episode_start_flags", style, "bfloat16", otherwise=SWEEP)
        for style, (_, against, options) in STYLES.items()
        if ("array" in options or against.endswith("loss")) and style != "whitened_tokens"
    ],
)
def test_half_precision_gives_no_false_alarm(style, dtype):
    function, against, options = STYLES[style]
    report = verdict(function, against, **options, dtype=dtype)
    assert report.verdict != "mismatch", report


def test_a_check_that_rounding_would_blind_is_inconclusive():
    function, against, options = STYLES["whitened_tokens"]
    report = verdict(function, against, **options, dtype="bfloat16")
    assert (report.verdict, report.doubts[0].remedy) == ("inconclusive", 'dtype="float32"')
