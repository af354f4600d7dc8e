"""Keeps networks running as plain Python, because compiled code would bypass the hooks.

`torch.compile` is told to run eagerly. `torch.jit.script` and `torch.jit.trace` return the Python
module in a thin disguise, which is really compiled only if the script saves or inspects it. Export
functions run with the hooks removed. `torch.vmap` becomes a loop. `torch.autocast` is switched
off, since half precision would round the planted numbers.
"""

import copy
from collections.abc import Callable
from functools import partial

import torch
import wrapt
from torch import Tensor, nn

from tdref.oracle.watch.recorders.patches import Patches

Function = Callable[..., object]
Axes = int | tuple[int | None, ...]
# What a TorchScript module has, and a Python module lacks.
_TORCHSCRIPT_ATTRIBUTES = {
    *(
        "save",
        "save_to_buffer",
        "_save_for_lite_interpreter",
        "_save_to_buffer_for_lite_interpreter",
    ),
    *("code", "code_with_constants", "graph", "inlined_graph", "original_name"),
}


class _LazyTorchScript(nn.Module):
    """A base class for the disguise. Each subclass also derives from the user's module class."""

    def _compiled(self) -> nn.Module:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Tensor | nn.Module:
        if name in _TORCHSCRIPT_ATTRIBUTES:
            return getattr(self._compiled(), name)
        return super().__getattr__(name)


def keep_eager(patches: Patches) -> None:
    without_hooks = partial(_call_without_hooks, patches)
    patches.wrap(torch, "compile", _compile_eagerly)
    patches.wrap(torch.jit, "script", partial(_script, patches))
    patches.wrap(torch.jit, "trace", partial(_trace, patches))
    for name in ("trace_module", "freeze", "optimize_for_inference"):
        patches.wrap(torch.jit, name, without_hooks)
    for module in ("torch.onnx", "torch.export"):
        wrapt.register_post_import_hook(
            lambda module: patches.wrap(module, "export", without_hooks), module
        )
    patches.wrap(torch._functorch.apis, "vmap_impl", _vmap_as_loop)
    patches.wrap(torch.autocast, "__enter__", _enter_without_casting)


def _enter_without_casting(enter: Function, autocast: torch.autocast) -> object:
    autocast._enabled = False
    return enter(autocast)


def _compile_eagerly(compile: Function, model: Function | None = None, **options: object) -> object:
    if model is None:  # It is used as a decorator with options.
        return partial(_compile_eagerly, compile)
    torch.compiler.set_stance("force_eager")
    return compile(model, backend="eager")


def _call_without_hooks(
    patches: Patches, function: Function, *args: object, **kwargs: object
) -> object:
    compiled = [each._compiled() if isinstance(each, _LazyTorchScript) else each for each in args]
    with patches.removed():
        return function(*compiled, **kwargs)


def _script(
    patches: Patches, script: Function, obj: object, *args: object, **kwargs: object
) -> object:
    if not isinstance(obj, nn.Module):
        return obj
    return _disguise(
        obj, lambda plain: _call_without_hooks(patches, script, plain, *args, **kwargs)
    )


def _trace(
    patches: Patches, trace: Function, func: object, *args: object, **kwargs: object
) -> object:
    def compile(plain: object) -> object:
        return _call_without_hooks(patches, trace, plain, *args, **kwargs)

    return _disguise(func, compile) if isinstance(func, nn.Module) else compile(func)


def _disguise(module: nn.Module, compile: Function) -> nn.Module:
    """A module that shares its weights with `module`, and calls `compile` only when it must."""
    if isinstance(module, _LazyTorchScript | torch.jit.ScriptModule):
        return module
    plain_class = type(module)

    def compiled(self: nn.Module) -> object:
        return compile(_with_class(self, plain_class))

    bases: tuple[type, ...] = (_LazyTorchScript, plain_class)
    if plain_class is not nn.Module:
        bases = bases[::-1]  # The user's own methods come first.
    return _with_class(module, type(plain_class.__name__, bases, {"_compiled": compiled}))


def _with_class(module: nn.Module, cls: type[nn.Module]) -> nn.Module:
    twin = copy.copy(module)
    twin.__class__ = cls
    return twin


def _vmap_as_loop(
    vmap_impl: Function,
    function: Function,
    in_dims: Axes,
    out_dims: Axes,
    randomness: str,
    chunk_size: int | None,
    *args: Tensor,
    **kwargs: object,
) -> object:
    """Call the function once for each slice. Nested arguments are left to the real `vmap`."""
    axes = in_dims if isinstance(in_dims, tuple) else (in_dims,) * len(args)
    mapped = [(arg, axis) for arg, axis in zip(args, axes, strict=False) if axis is not None]
    if not all(isinstance(axis, int) and hasattr(arg, "unbind") for arg, axis in mapped):
        return vmap_impl(function, in_dims, out_dims, randomness, chunk_size, *args, **kwargs)

    first_arg, first_axis = mapped[0]
    count = first_arg.shape[first_axis]
    slices = [
        _repeated(arg, count) if axis is None else arg.unbind(axis)
        for arg, axis in zip(args, axes, strict=True)
    ]
    results: list[Tensor | tuple[Tensor, ...]] = [
        function(*each, **kwargs)  # type: ignore[misc]
        for each in zip(*slices, strict=True)
    ]
    if not isinstance(results[0], tuple):
        return _stack(results, out_dims[0] if isinstance(out_dims, tuple) else out_dims)
    out_axes = out_dims if isinstance(out_dims, tuple) else (out_dims,) * len(results[0])
    return tuple(map(_stack, zip(*results, strict=True), out_axes))


def _stack(slices: object, axis: int | None) -> Tensor:
    return torch.stack(slices, axis)  # type: ignore[arg-type]


def _repeated(argument: object, count: int) -> list[object]:
    # A module writes its outputs into the TensorDict that it reads, so each call needs its own.
    if hasattr(argument, "batch_size") and hasattr(argument, "copy"):
        return [argument.copy() for _ in range(count)]
    return [argument] * count
