"""Hands each call of a Flax module to the `ModuleTracer`, for both of Flax's APIs."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING

from tdref.oracle.diagnose.doubt import Doubt
from tdref.oracle.watch.recorders.jax_scripts import limits
from tdref.oracle.watch.recorders.jax_scripts.host import Tree
from tdref.oracle.watch.recorders.jax_scripts.modules import ModuleCall, ModuleTracer
from tdref.oracle.watch.recorders.patches import Patches, for_each_subclass

if TYPE_CHECKING:
    from flax.linen.module import InterceptorContext


class FlaxRecorder:
    def __init__(
        self,
        patches: Patches,
        tracer: ModuleTracer,
        is_paused: Callable[[], bool],
        give_up: Callable[[Doubt], None],
    ) -> None:
        self._patches = patches
        self._tracer = tracer
        self._is_paused = is_paused
        self._give_up = give_up

    def hook_linen(self, linen: ModuleType) -> None:
        # It is never left, so it holds until the process ends.
        self._interception = linen.intercept_methods(partial(self._call_linen, linen))
        self._interception.__enter__()

    def hook_nnx(self, nnx: ModuleType) -> None:
        def wrap_methods(cls: type) -> None:
            is_from_flax = cls.__module__.startswith("flax.")
            for name, value in list(vars(cls).items()):
                is_own_method = not (is_from_flax or name.startswith("__"))
                if isinstance(value, FunctionType) and (name == "__call__" or is_own_method):
                    self._patches.wrap(cls, name, partial(self._call_nnx, nnx))

        for_each_subclass(nnx.Module, wrap_methods)

    def _call_linen(
        self,
        linen: ModuleType,
        method: Callable[..., Tree],
        args: Sequence[object],
        kwargs: Mapping[str, object],
        context: "InterceptorContext",
    ) -> Tree:
        module, run = context.module, partial(method, *args, **kwargs)
        is_applied = module.scope is not None and not module.is_initializing()
        if context.method_name == "setup" or not is_applied or self._is_paused():
            return run()
        if isinstance(module, linen.RNNCellBase):
            self._give_up(limits.recurrent_network(type(module).__name__))
        kernel = None
        if isinstance(module, linen.Dense) and module.has_variable("params", "kernel"):
            kernel = linen.unbox(module.get_variable("params", "kernel"))
        # Two networks often have layers of the same name, so the class around the layer is added.
        path = (type(module.parent).__name__, *module.path)
        arguments = [*args, *kwargs.values()]
        return self._tracer.output_of(ModuleCall(run, arguments, module.name or "", path, kernel))

    def _call_nnx(
        self,
        nnx: ModuleType,
        method: Callable[..., Tree],
        module: object,
        /,
        *args: object,
        **kwargs: object,
    ) -> Tree:
        run = partial(method, module, *args, **kwargs)
        if self._is_paused():
            return run()
        if isinstance(module, nnx.RNNCellBase):
            self._give_up(limits.recurrent_network(type(module).__name__))
        kernel = module.kernel[...] if isinstance(module, nnx.Linear) else None
        path = (str(self._tracer.layers_so_far),)  # An NNX module does not know its own name.
        return self._tracer.output_of(ModuleCall(run, [*args, *kwargs.values()], "", path, kernel))
