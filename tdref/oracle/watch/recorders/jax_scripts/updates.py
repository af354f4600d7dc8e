"""Records each gradient on the host, and keeps those that the script applied.

A gradient was applied if the network has a newer version when its next gradient is taken. Under
`vmap`, `lax.cond` runs both branches and drops one, so not every gradient that is taken is applied.
The direction of the version shows whether the optimiser goes down the gradient or up.

Just after a copy, a target network equals its online network, and gets the same planted numbers.
Updates made then would seem to follow another formula, so they are left out.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from tdref.oracle.diagnose.doubt import Doubt
from tdref.oracle.watch.planted import Floats, log_softmax, planted_policy_change
from tdref.oracle.watch.recorders.gradient_reading import (
    Curvature,
    OutputRows,
    random_probe,
    read_gradient,
    with_entropy_bonus,
)
from tdref.oracle.watch.recorders.history import History
from tdref.oracle.watch.recorders.jax_scripts import limits
from tdref.oracle.watch.recorders.jax_scripts.derivatives import GroupArrays, GroupForm, Role
from tdref.oracle.watch.recorders.jax_scripts.networks import Network
from tdref.oracle.watch.recorders.jax_scripts.planted_calls import PlantedCalls, RowNumbers
from tdref.oracle.watch.recorders.script_numbers import add_number
from tdref.oracle.watch.trace import Event, GradientKind, GradientRecord, Head, ScriptNumbers

# More than a script gathers for one step of its optimiser.
_MOST_GRADIENTS_WITHOUT_A_CHANGE = 300
_MOST_GRADIENTS_WITHOUT_A_STEP = 20  # A script may call its update on dummy data, to compile it.
# The first updates cannot show whether there is a target network, since it has not fallen behind.
_UPDATES_UNTIL_TARGETS_LAG = 4

# Makes a record, given 1 if the optimiser goes down the gradient and −1 if it goes up.
_Reader = Callable[[int], GradientRecord | None]


@dataclass(eq=False)
class Update:
    """One gradient of one network."""

    version: float
    line: str
    round: int
    readers: list[_Reader] = field(default_factory=list)
    critic_readers: list[_Reader] = field(default_factory=list)  # Of the critics behind an actor.
    entropy_weight: float = 0.0  # Of a fresh sample's log-probability, summed over the rows.
    entropy_slope: float = 0.0  # Of one row's `distribution.entropy()`.
    calls: int = 0  # Of the network, in the loss.
    heads_read: frozenset[Head] = frozenset()  # Of the same layer, since the update before.
    # These two are read once the update is known to have been applied.
    records: list[GradientRecord] = field(default_factory=list)
    critic_gradients: list[GradientRecord] = field(default_factory=list)

    @property
    def is_policy(self) -> bool:
        return any(record.kind is GradientKind.POLICY_WEIGHTS for record in self.records)


@dataclass
class _Training:
    """The updates of one network."""

    latest: Update
    version_in_rollout: float  # Before the latest round's first update.
    pending: dict[object, Update] = field(default_factory=dict)
    applied: list[Update] = field(default_factory=list)
    gradients_without_change: int = 0

    def apply_pending(self, network: Network) -> None:
        for update in self.pending.values():
            self.applied.append(_with_records(update, -network.direction))
            network.online.is_actor |= update.is_policy or bool(update.critic_gradients)
        self.pending.clear()


class _Rows(NamedTuple):
    """The rows of a group that one network gave."""

    network: Network
    version: float
    selection: NDArray[np.bool_]  # Among all the group's rows.
    outputs: OutputRows


class UpdateLog:
    """`stepped_shapes` holds the shapes of the batches of gymnax environments that have stepped."""

    def __init__(
        self,
        history: History,
        calls: PlantedCalls,
        numbers: ScriptNumbers,
        stepped_shapes: Collection[tuple[int, ...]],
        count_gradient: Callable[[], None],
        give_up: Callable[[Doubt], None],
    ) -> None:
        self._history = history
        self._calls = calls
        self._numbers = numbers
        self._stepped_shapes = stepped_shapes
        self._count_gradient = count_gradient
        self._give_up = give_up
        self._trainings: dict[Network, _Training] = {}
        self._gradients_without_a_step = 0
        self._lines_reached = 0

    @property
    def has_gradients(self) -> bool:
        return bool(self._trainings)

    def note_huber_loss(self) -> None:
        self._history.record(Event.HUBER_LOSS)

    def note_line_reached(self, line: str) -> None:
        self._lines_reached += 1
        if self._lines_reached == _MOST_GRADIENTS_WITHOUT_A_CHANGE and not self._trainings:
            self._give_up(limits.never_applied(line, self._lines_reached))

    def record_scalars(self, names: tuple[str, ...], one: Floats, values: list[Floats]) -> Floats:
        """A number that is trained, such as log α, exists only inside the compiled program."""
        for name, value in zip(names, values, strict=True):
            add_number(name, value.ravel()[0], self._numbers)
        return one

    def policy_change(self, are_logits: bool, values: Floats, row_numbers: RowNumbers) -> Floats:
        """What to add to a policy's values in a loss. It is 0 in a round's first update."""
        call, rows = self._calls.call_of(row_numbers)
        width = values.size // len(rows)
        if values.size % len(rows):
            return np.zeros_like(values)
        is_changed = np.array([self._has_changed(*each, are_logits) for each in call.weights])
        change = planted_policy_change(call.keys[rows], width if are_logits else 1)
        if not are_logits:  # Each of an action's dimensions gets a share.
            change = np.repeat(change / width, width, axis=1)
        change *= is_changed[call.owners[rows], None]
        return change.reshape(values.shape).astype(values.dtype)

    def record_gradient(
        self, line: str, forms: tuple[GroupForm, ...], one: Floats, groups: list[GroupArrays]
    ) -> Floats:
        """`one` has the shape of the `vmap`s around the gradient. It is returned as it is."""
        self._count_gradient()
        if not self._history.step_count:
            self._gradients_without_a_step += 1
            if self._gradients_without_a_step > _MOST_GRADIENTS_WITHOUT_A_STEP:
                self._give_up(limits.no_known_environment(line))
            return one

        runs = self._calls.runs = self._shape_of_runs(one.shape)
        if np.prod(runs) > 1:
            self._history.record(Event.SEVERAL_RUNS)
        for index in np.ndindex(one.shape[len(runs) :]):
            place = (0,) * len(runs) + index
            groups_here = jax.tree.map(lambda array, place=place: array[place], groups)
            for network, update in self._updates(line, forms, groups_here).items():
                self._add(network, update, place)
        return one

    def applied_updates(self, followed_heads: Collection[Head], is_final: bool) -> list[Update]:
        """The updates to judge, in the order of their rounds."""
        for network, training in self._trainings.items():
            had_newer_weights = network.is_behind(training.latest.version)
            if had_newer_weights or (is_final and network.direction):
                training.apply_pending(network)
        untrained = frozenset(followed_heads) - {network.online for network in self._trainings}
        kept, incomplete_rounds = [], set()
        for training in self._trainings.values():
            targets_read = [update.heads_read & untrained for update in training.applied]
            counts = Counter(filter(None, targets_read))
            usual = max(counts, key=counts.__getitem__, default=frozenset())
            for update, targets in zip(training.applied, targets_read, strict=True):
                if targets == usual or update.critic_gradients:
                    kept.append(update)
                else:
                    incomplete_rounds.add(update.round)

        # A part of a round may lack just the rows that are wrong, such as a rollout's last.
        unfinished_rounds = {
            update.round for each in self._trainings.values() for update in each.pending.values()
        }
        for training in self._trainings.values():
            if len(training.applied) < _UPDATES_UNTIL_TARGETS_LAG and not is_final:
                unfinished_rounds.update(update.round for update in training.applied)
        kept = [update for update in kept if update.round not in unfinished_rounds]
        # An actor's weights are compared with the critic's targets for the same steps.
        kept = [each for each in kept if not (each.round in incomplete_rounds and each.is_policy)]
        return sorted(kept, key=lambda update: update.round)

    def _has_changed(self, network: Network, version: float, are_logits: bool) -> bool:
        training = self._trainings.get(network)
        if training is None or training.latest.round != self._history.current_round():
            return False
        # Outputs count as logits if they were an actor's, and no critic has one for each action.
        alike = [each for each in self._trainings if each.layer.width == network.layer.width]
        if are_logits and not all(each.online.is_actor for each in alike):
            return False
        return version != training.version_in_rollout

    def _shape_of_runs(self, around_gradient: tuple[int, ...]) -> tuple[int, ...]:
        """The axes that hold whole runs are those around both the gradient and the steps."""
        for length in range(len(around_gradient), 0, -1):
            if any(shape[:length] == around_gradient[:length] for shape in self._stepped_shapes):
                return around_gradient[:length]
        return ()

    def _updates(
        self, line: str, forms: tuple[GroupForm, ...], groups: list[GroupArrays]
    ) -> dict[Network, Update]:
        updates: dict[Network, Update] = {}
        current_round = self._history.current_round()

        def update_of(network: Network, version: float) -> Update:
            return updates.setdefault(network, Update(version, line, current_round))

        for form, group in zip(forms, groups, strict=True):
            actors = [update_of(*each) for each in self._weights_of(group.actors)]
            if form.role is Role.ENTROPY:
                actors[0].entropy_slope += sum(float(each.mean()) for each in group.gradient)
                continue
            if form.role is Role.FRESH_LOG_PROB:
                for gradient, numbers in zip(group.gradient, group.row_numbers, strict=True):
                    actors[0].entropy_weight += float(gradient.sum() * numbers.size / gradient.size)
                continue
            for rows in self._rows_by_network(group):
                reader = partial(self._read, form, group, rows)
                if form.role is Role.CRITIC_OF_ACTOR:
                    actors[0].critic_readers.append(reader)
                else:
                    update = update_of(rows.network, rows.version)
                    update.readers.append(reader)
                    update.calls += len(group.row_numbers)
        return updates

    def _weights_of(self, row_numbers: list[RowNumbers]) -> Iterator[tuple[Network, float]]:
        for call, rows in map(self._calls.call_of, row_numbers):
            yield from (call.weights[owner] for owner in np.unique(call.owners[rows]))

    def _rows_by_network(self, group: GroupArrays) -> Iterator[_Rows]:
        calls = [self._calls.call_of(each) for each in group.row_numbers]
        if any(g.size % rows.size for g, (_, rows) in zip(group.gradient, calls, strict=True)):
            return
        keys = np.concatenate([call.keys[rows] for call, rows in calls])
        numbers = np.concatenate([call.numbers[rows] for call, rows in calls])
        gradient = _joined(group.gradient, group.row_numbers)
        actions = None
        if group.actions:
            actions = _joined(group.actions, group.row_numbers)
        elif all(call.actions is not None for call, _ in calls):
            actions = np.concatenate([np.asarray(call.actions)[rows] for call, rows in calls])

        for network, version in dict(self._weights_of(group.row_numbers)).items():
            selection = np.concatenate(
                [
                    np.array([each is network for each, _ in call.weights])[call.owners[rows]]
                    for call, rows in calls
                ]
            )
            own_actions = None if actions is None else actions[selection]
            outputs = OutputRows(
                keys[selection], numbers[selection], gradient[selection], own_actions
            )
            yield _Rows(network, version, selection, outputs)

    def _read(
        self, form: GroupForm, group: GroupArrays, rows: _Rows, sign: int
    ) -> GradientRecord | None:
        def curvature() -> Curvature:
            times_ones, times_probe, column, times_policy = (
                sign * _joined(each, group.row_numbers) for each in group.products
            )
            probe = random_probe(times_ones.shape)
            here = rows.selection
            return Curvature(
                times_ones[here],
                probe[here],
                times_probe[here],
                lambda: column[here],
                depends_on_policy=bool(times_policy[here].any()),
            )

        head = None if form.role is Role.STORED_LOG_PROB else rows.network.online
        outputs = rows.outputs._replace(gradient=sign * rows.outputs.gradient)
        change = np.zeros_like(outputs.gradient)
        if group.policy_changes:
            change = _joined(group.policy_changes, group.row_numbers)[rows.selection]
        if head is not None:
            outputs = outputs._replace(numbers=outputs.numbers + change)
        record = read_gradient(outputs, head, self._history.environment.num_actions, curvature)
        if record is not None:
            record.head = head
            if record.kind is GradientKind.POLICY_WEIGHTS and head is None:
                record.log_ratios = change.sum(axis=1)
            elif record.kind is GradientKind.POLICY_WEIGHTS:
                record.log_ratios = log_softmax(outputs.numbers) - log_softmax(rows.outputs.numbers)
            record.broadcast = _broadcast_operation(form, *outputs.gradient.shape)
        return record

    def _add(self, network: Network, update: Update, place: tuple[int, ...]) -> None:
        training = self._trainings.setdefault(network, _Training(update, update.version))
        previous, training.latest = training.latest, update
        if update.round != previous.round:
            training.version_in_rollout = update.version
        # Targets may be computed once for several updates. Then only the first reads the networks.
        read_nothing = network.calls.keys() <= {network.online} and (
            network.calls.get(network.online, 0) <= update.calls
        )
        is_continued = read_nothing and update.round == previous.round
        update.heads_read = previous.heads_read if is_continued else frozenset(network.calls)
        network.calls = {}

        change = update.version - previous.version
        network.direction = network.direction or int(np.sign(change))
        went_back = network.is_behind(update.version)
        network.newest_version = update.version
        if went_back:
            # The updates since this version were dropped. Until now its weights counted as a target
            # network's, so this update cannot be read either.
            training.applied = [
                each for each in training.applied if network.is_behind(each.version)
            ]
            training.pending.clear()
            return
        if change:
            training.apply_pending(network)
            training.gradients_without_change = 0
        elif not place:  # Under `vmap`, a whole warm-up may take gradients and drop them.
            training.gradients_without_change += 1
            if training.gradients_without_change == _MOST_GRADIENTS_WITHOUT_A_CHANGE:
                self._give_up(limits.never_applied(update.line, _MOST_GRADIENTS_WITHOUT_A_CHANGE))
        training.pending[update.line, place] = update


def _with_records(update: Update, sign: int) -> Update:
    update.records = [record for read in update.readers if (record := read(sign))]
    for record in (read(sign) for read in update.critic_readers):
        if (
            record
            and record.kind is GradientKind.LINEAR
            and record.head
            and record.head.takes_actions
        ):
            update.critic_gradients.append(record)
    update.records = with_entropy_bonus(update.records, sign * update.entropy_slope)
    if update.critic_gradients:
        update.records.append(GradientRecord(GradientKind.ACTOR_THROUGH_CRITIC))
    for record in (*update.records, *update.critic_gradients):
        record.round, record.line = update.round, update.line
    update.entropy_weight *= sign
    update.readers, update.critic_readers = [], []  # They hold large arrays.
    return update


def _joined(arrays: list[Floats], row_numbers: list[RowNumbers]) -> Floats:
    """The arrays of several calls as one of [row, width]."""
    pairs = zip(arrays, row_numbers, strict=True)
    return np.concatenate([array.reshape(rows.size, -1) for array, rows in pairs]).astype(float)


def _broadcast_operation(
    form: GroupForm, rows: int, width: int
) -> Literal["sum", "product"] | None:
    """The nearest operation that turns the output into a term of shape [batch, batch]."""
    if rows <= 2 or rows == width:  # Then such a shape can be meant.
        return None
    for name, shape in form.square_results:
        if shape.count(rows) > 1:
            return "product" if name == "mul" else "sum"
    return None
