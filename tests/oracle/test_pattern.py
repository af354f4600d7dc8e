"""What wrong rows share is said only where chance would not explain it."""

import numpy as np
import pytest

from tdref.oracle.diagnose.pattern import shared_by_wrong_rows

T, COLUMN = np.indices((40, 4))
TERMINATED, TRUNCATED = (T + COLUMN) % 17 == 5, (T + COLUMN) % 17 == 12


@pytest.mark.parametrize(
    ("wrong", "sentence"),
    [
        (T == 38, "Every wrong row is at T − 2."),
        (COLUMN == 3, "Every wrong row is in column 3."),
        (TRUNCATED, "Every wrong row is truncated."),
        (TERMINATED | TRUNCATED, "Every wrong row is at an episode's end."),
        (np.roll(TERMINATED, 1, 0) & (T > 0), "Every wrong row is just after an episode's end."),
        (
            np.isin(T + COLUMN, [3, 4, 5, 20, 21, 22]),
            "In every stretch of consecutive wrong rows, the last one is terminated.",
        ),
        (np.random.default_rng(0).random(T.shape) < 0.1, None),
        (T >= 0, None),
        (T < 0, None),
    ],
)
def test_what_wrong_rows_share(wrong, sentence):
    assert shared_by_wrong_rows([(wrong, TERMINATED, TRUNCATED)]) == sentence
