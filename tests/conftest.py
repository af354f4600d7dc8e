import os
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

if "PYTEST_XDIST_WORKER" in os.environ:  # The workers fill the cores already.
    os.environ.setdefault("OMP_NUM_THREADS", "1")

# No deadline: the first example of a test may wait for Numba to compile.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--sample", type=int, default=1, metavar="N", help="run every Nth test of each file"
    )
    parser.addoption(
        "--built-site", type=Path, metavar="FOLDER", help="test this build of the site"
    )


def pytest_itemcollected(item):
    if item.path.parent.name in ("proofs", "ties"):  # In one worker, each theorem is proved once.
        item.add_marker(pytest.mark.xdist_group("proofs"))
    if item.get_closest_marker("first_by_default") and any(item.callspec.indices.values()):
        item.add_marker("slow")


@pytest.hookimpl(trylast=True)  # After `-m` has made its selection.
def pytest_collection_modifyitems(config, items):
    seen_in_file, kept, dropped = Counter(), [], []
    for item in items:
        is_kept = seen_in_file[item.path] % config.getoption("--sample") == 0
        seen_in_file[item.path] += 1
        (kept if is_kept else dropped).append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept
