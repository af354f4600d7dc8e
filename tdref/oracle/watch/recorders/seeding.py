"""Seeds the random generators of Python, NumPy and torch, so that a run can usually be repeated.

A script that sets its own seeds overrides these. A generator that is created with no seed, as those
of Gymnasium's environments and spaces are, gets one from a fixed sequence.

A run can still vary if it depends on the clock, `os.urandom`, threads, or another library's
generator.
"""

import random
import sys
from types import ModuleType

import numpy as np
import wrapt

_ORIGINAL_SEED_METHOD = random.Random.seed


def seed_random_generators(seed: int) -> None:
    fresh_seeds = random.Random(f"tdref {seed}")

    def seed_python_generator(
        generator: random.Random, a: int | str | None = None, version: int = 2
    ) -> None:
        _ORIGINAL_SEED_METHOD(generator, fresh_seeds.getrandbits(64) if a is None else a, version)

    def seed_torch(torch: ModuleType) -> None:
        torch.manual_seed(seed)

    random.Random.seed = seed_python_generator  # type: ignore[method-assign, assignment]
    # `random.seed` is the old method, already bound to the module's hidden generator `_inst`, so
    # the line above does not change it. Bind the new method to that generator.
    random.seed = seed_python_generator.__get__(vars(random)["_inst"])
    random.seed(seed)
    # NumPy's `SeedSequence` calls this function when it is given no seed.
    vars(np.random.bit_generator)["randbits"] = fresh_seeds.getrandbits
    np.random.seed(seed)
    if "torch" in sys.modules:
        seed_torch(sys.modules["torch"])
    else:
        wrapt.register_post_import_hook(seed_torch, "torch")
