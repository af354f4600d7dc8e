"""The time to read a function's arrays and write its results, with no arithmetic: its limit."""

import numba
import numpy as np

from tdref.engines import threads

UNITS = 64  # Threads take whole sixty-fourths of each array.


@numba.njit(nogil=True)
def _read_and_write(inputs, outputs, first, stop):
    checksum = np.uint8(0)
    for k in range(len(inputs)):
        share = inputs[k][len(inputs[k]) * first // UNITS : len(inputs[k]) * stop // UNITS]
        for i in range(len(share)):
            checksum = np.uint8(checksum ^ share[i])
    for k in range(len(outputs)):
        outputs[k][len(outputs[k]) * first // UNITS : len(outputs[k]) * stop // UNITS] = checksum
    return 0


def copying_calls(arrays, results):
    """Calls that move the same bytes, on one thread and on all. The faster one is the limit."""
    inputs = tuple(array.reshape(-1).view(np.uint8) for array in arrays)
    sizes = [result.nbytes for result in results]

    def new_outputs():
        return tuple([np.empty(size, np.uint8) for size in sizes])

    def on_one_thread():
        _read_and_write(inputs, new_outputs(), 0, UNITS)

    def on_all_threads():
        threads.run_in_shares(_read_and_write, (inputs, new_outputs()), UNITS, 10**9, UNITS)

    return {"one thread": on_one_thread, "all threads": on_all_threads}
