"""Works out which states the rows of a network's input stand for.

An input is recognised in one of three ways, in this order:

1. By its content: its rows have the checksums of observations, alone or joined to actions.
   `states.py` does that.
2. By its origin: it was computed from the output of a network whose states were known.
3. By its timing: it is taken to belong to the latest batch, as a hidden layer's input does.
"""

from weakref import WeakSet

import numpy as np
from torch import Tensor, nn
from torch.autograd.graph import Node
from torch.utils.weak import WeakIdKeyDictionary

from tdref.oracle.watch.recorders.history import History
from tdref.oracle.watch.recorders.planted_outputs import graph_up_to_planted_outputs
from tdref.oracle.watch.recorders.states import StateBatch, StateRecogniser, whole_rows
from tdref.oracle.watch.recorders.tensors import to_numpy
from tdref.oracle.watch.trace import Event

_BATCH_TAG = "tdref batch"


class StateTracker(StateRecogniser):
    def __init__(self, history: History) -> None:
        super().__init__(history)
        self._first_modules: WeakSet[nn.Module] = (
            WeakSet()
        )  # The modules that have been given states.
        self._batch_of_output = WeakIdKeyDictionary()

    def see_input(
        self, module: nn.Module, is_nested: bool, first: Tensor, second: Tensor | None = None
    ) -> bool:
        """Update `batch` for a module's first two tensor arguments. Return whether one begins."""
        readings = self.readings(first.shape, first.is_floating_point(), lambda: to_numpy(first))
        recognised = [reading for reading in readings if self.is_mostly_known(reading)]
        if not recognised and not is_nested and (origin := self._origin(first)):
            self.batch = origin
            return False

        follows_step = self.follows_step
        may_be_rescaled = bool(readings and self._input_of_state and not is_nested)
        if not (recognised or follows_step or may_be_rescaled or module in self._first_modules):
            return False
        reading = (recognised or readings or [whole_rows(to_numpy(first))])[0]
        action_size = len(self._history.environment.action_half_ranges)
        if (
            reading.actions is None
            and second is not None
            and second.numel() == action_size * len(reading.keys)
        ):
            actions = to_numpy(second).reshape(len(reading.keys), action_size).astype(float)
            reading = reading._replace(actions=actions)

        previous = self.batch
        batch = self.begin_batch(reading)
        if previous is not None and np.array_equal(previous.keys, batch.keys):
            if batch.actions is None and is_nested:  # An inner module got the states alone.
                batch.actions = previous.actions
        elif previous is not None and not previous.reached_last_layer and not follows_step:
            self._history.record(Event.INTERLEAVED_BATCHES)
        self._first_modules.add(module)
        return True

    def tag_output(self, output: Tensor) -> None:
        """Whatever is computed from `output` stands for the states of the latest batch."""
        self._batch_of_output[output] = self.batch
        if output.grad_fn is not None:
            _metadata(output.grad_fn)[_BATCH_TAG] = self.batch

    def _origin(self, tensor: Tensor) -> StateBatch | None:
        if batch := self._batch_of_output.get(tensor):
            return batch
        tags = (_metadata(node).get(_BATCH_TAG) for node in graph_up_to_planted_outputs(tensor))
        return next(filter(None, tags), None)


def _metadata(node: Node) -> dict[str, StateBatch | None]:
    return node.metadata  # type: ignore[return-value]  # torch declares it as a method.
