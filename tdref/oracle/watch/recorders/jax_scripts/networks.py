"""Tells which network a layer's weights belong to, and whether they are its newest ones.

In JAX a network is only its parameters, and a target network is a copy that `jit` and `scan` pass
around with no name. So both are recognised by the numbers in a layer's kernel.

The script's own optimiser gets a gradient of zero for every weight except the kernel's first, which
gets a positive one. The other weights then keep their random start, which is the network's
*fingerprint*. The first weight moves with each update, always the same way, so it is the network's
*version*. Weights with the newest version are the online network. Older ones are a target network,
and get other planted numbers.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tdref.oracle.watch.planted import Floats
from tdref.oracle.watch.recorders.heads import HeadRegistry
from tdref.oracle.watch.trace import Head

FINGERPRINT_SIZE = 8
# A soft update of equal weights leaves rounding errors of about 1e-7 / τ.
_SAME_FINGERPRINT = 1e-3


class Layer(NamedTuple):
    """What is known of a layer while the script is traced."""

    name: str
    input_width: int
    width: int


class Place(NamedTuple):
    """A position along the axes of `vmap`, outermost first."""

    position: tuple[int, ...]
    shape: tuple[int, ...]

    def is_in_first_run(self, runs: tuple[int, ...]) -> bool:
        """`runs` is the shape of the axes that hold whole training runs, such as seeds."""
        return self.shape[: len(runs)] != runs or not any(self.position[: len(runs)])


@dataclass(eq=False)
class Network:
    layer: Layer
    fingerprint: Floats
    place: Place  # Where it was first seen.
    online: Head
    target: Head | None = None  # For its older versions.
    newest_version: float | None = None  # None until its gradient is taken.
    direction: int = 0  # The sign of the version's change in an update, once that is known.
    # Since its latest gradient: the heads of the same layer that were called, and how often.
    calls: dict[Head, int] = field(default_factory=dict)

    def is_behind(self, version: float) -> bool:
        newest = self.newest_version
        return newest is not None and self.direction * (version - newest) < 0


class Networks:
    def __init__(self, registry: HeadRegistry) -> None:
        self._registry = registry
        self._of_layer: dict[Layer, list[Network]] = {}
        self._of_bytes: dict[tuple[Layer, bytes], Network] = {}

    def all(self) -> list[Network]:
        return [network for networks in self._of_layer.values() for network in networks]

    def identify(self, layer: Layer, fingerprint: Floats, place: Place) -> Network:
        key = layer, fingerprint.tobytes()
        if key not in self._of_bytes:
            network = self._find(layer, fingerprint)
            if network is None:
                head = self._registry.new_head(layer.width)
                network = Network(layer, fingerprint, place, head)
                self._of_layer.setdefault(layer, []).append(network)
            self._of_bytes[key] = network
        return self._of_bytes[key]

    def head_for_call(self, network: Network, version: float) -> Head:
        if network.is_behind(version):
            head = network.target = network.target or self._registry.new_head(network.layer.width)
        else:
            head = network.online
            if network.direction:
                network.newest_version = version
        for each in self._of_layer[network.layer]:
            each.calls[head] = each.calls.get(head, 0) + 1
        return head

    def _find(self, layer: Layer, fingerprint: Floats) -> Network | None:
        known = self._of_layer.get(layer, [])
        for network in known:
            # Weight decay shrinks all weights alike, so only their proportions are compared.
            if np.linalg.norm(_unit(fingerprint) - _unit(network.fingerprint)) < _SAME_FINGERPRINT:
                return network
        # A target network with a start of its own moves in a line towards the one that it follows.
        untrained = [network for network in known if network.newest_version is None]
        for network in untrained:
            for source in known:
                if _lies_between(fingerprint, network.fingerprint, source.fingerprint):
                    return network
        return None


def _unit(vector: Floats) -> Floats:
    return vector / (np.linalg.norm(vector) or 1)


def _lies_between(point: Floats, start: Floats, end: Floats) -> bool:
    line = _unit(end - start)
    distance = np.linalg.norm(point - start - (point - start) @ line * line)
    return bool(distance < _SAME_FINGERPRINT * np.linalg.norm(end - start))
