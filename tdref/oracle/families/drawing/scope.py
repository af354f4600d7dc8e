"""The settings of one `tdref.check` call that decide which test inputs are generated.

`check` compares a user's function with tdref's own on many generated inputs (*cases*). Which cases
are fair depends on what the function takes: one that gets no flags cannot be tested on episode
ends. `Scope` holds that, and the user's options.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from tdref.arguments import ARGUMENTS
from tdref.oracle.case import Input
from tdref.oracle.form import Form

# Where a token mask may be false: anywhere, or only as padding on both sides or on one.
MASKS = ("gaps", "both", "left", "right")

# A view is an input that a function may take, such as `dones`. See `tdref.oracle.views`.
# These views show where an episode ends at a time limit, and not only where it terminates.
ANY_END_VIEWS = ("truncated", "dones", "continues", "episode_starts", "last_done", "discounts")
# These show only where it terminates.
TERMINATION_VIEWS = ("terminated", "not_terminated", "discounts_until_terminated")
# These depend on the critic's value of each step's own state.
CRITIC_VIEWS = ("values", "values_with_last", "td_errors")


@dataclass(frozen=True)
class Scope:
    """What the function under test takes, and the options that the user gave to `check`.

    Attributes:
        asked: The inputs that the function takes, under tdref's names for them.
        fixed: Parameters that keep one value in every case, such as `{"gamma": 0.99}`.
        form: The layout, array library and dtype that the function gets.
        seed: The seed of the random numbers.
        max_steps: The length of the longest case, or None for the family's default.
        may_be_none: The inputs whose parameter has None as its default.
        per_step: Parameters, such as `gamma`, that come as an array with one entry per step.
        sizes: Axes that keep one size in every case, such as `{"action": 4}`.
        masks: Where a token mask may be false: one of `MASKS`.
    """

    asked: frozenset[str]
    fixed: Mapping[str, Input] = field(default_factory=dict)
    form: Form = field(default_factory=Form)
    seed: int = 0
    max_steps: int | None = None
    may_be_none: frozenset[str] = frozenset()
    per_step: tuple[str, ...] = ()
    sizes: Mapping[str, int] = field(default_factory=dict)
    masks: str = "gaps"

    @property
    def stated(self) -> set[str]:
        """The names that the function takes or that the user fixed."""
        return {*self.asked, *self.fixed}

    @property
    def pinned_sizes(self) -> dict[str, int]:
        """`sizes`, plus the length of each fixed array, such as `atoms`."""
        sizes = dict(self.sizes)
        for name, value in self.fixed.items():
            if np.ndim(value):
                sizes[ARGUMENTS[name].axes[0]] = len(value)
        return sizes

    @property
    def is_batched(self) -> bool:
        return "B" in self.form.layout

    @property
    def is_pipeline(self) -> bool:
        """Whether the function takes the whole case, to play it through a collector or buffer."""
        return "case" in self.asked

    def sees(self, *names: str) -> bool:
        """Whether the function can read at least one of these inputs."""
        return self.is_pipeline or not self.asked.isdisjoint(names)
