"""Traces of some scripts in `cases.py`, on which the judge is tested with no child process.

After a change to a recorder, to `Trace` or to one of these scripts, record them again with
`python -m tests.watch.saved_traces`.
"""

import io
import lzma
import pickle
from pathlib import Path
from unittest import mock

import numpy as np

from tdref.oracle.watch import session
from tdref.oracle.watch.judge.verdict import judge

SAVED = (
    *("ppo", "by hand", "reinforce", "dueling double", "sac", "normalised values", "shaped"),
    *("ppo: time limits end", "ppo: advantages transposed", "dqn: reset stored"),
    *("max for min", "old of another row", "tau swapped", "argmin", "critic in no optimiser"),
    *("no values", "forward sum"),
)


def path_of(name):
    return Path(__file__).parent / "traces" / f"{name.replace(':', '').replace(' ', '-')}.pickle.xz"


def load(name):
    """The first run's trace, and those of its repeated runs by their `Planting`."""
    return pickle.loads(lzma.decompress(path_of(name).read_bytes()))


class PortablePickler(pickle.Pickler):
    """NumPy 1 cannot read the pickles of NumPy 2, but each reads the other's `.npy` format."""

    def reducer_override(self, value):
        if isinstance(value, np.ndarray):
            np.save(buffer := io.BytesIO(), value)
            return array_from_bytes, (buffer.getvalue(),)
        if isinstance(value, np.generic):
            return type(value.item()), (value.item(),)
        return NotImplemented


def array_from_bytes(data):
    return np.load(io.BytesIO(data))


def record(name):
    from tests.watch.cases import CASES
    from tests.watch.running import report_of

    judged, repeats = [], {}

    def recording_judge(trace, options, can_wait, repeat):
        judged.append(trace)
        return judge(trace, options, can_wait, lambda key: repeats.setdefault(key, repeat(key)))

    with mock.patch.object(session, "judge", recording_judge):
        report_of(CASES[name].script)
    for trace in (judged[-1], *repeats.values()):  # Leave out the paths of this checkout.
        trace.numbers.discounting_lines = []
        unapplied = [each.latest for each in trace.unapplied]
        for each in (*trace.records, *trace.critic_gradients, *unapplied):
            each.line = Path(each.line).name
    PortablePickler(buffer := io.BytesIO()).dump((judged[-1], repeats))
    path_of(name).write_bytes(lzma.compress(buffer.getvalue()))


if __name__ == "__main__":
    from tests.watch import saved_traces  # A pickle must name this module, and not `__main__`.

    for name in SAVED:
        saved_traces.record(name)
