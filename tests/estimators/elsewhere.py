"""A second torch device for machines that have none. It keeps CUDA's rules, and data on the CPU."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")


class _Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        remote = cls._make_wrapper_subclass(cls, held.shape, dtype=held.dtype, device=DEVICE)
        remote.held = held
        return remote

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise RuntimeError("used outside SecondDevice")

    def __format__(self, style):
        return format(self.held, style)

    def numpy(self, force=False):
        if not force:
            raise TypeError("not on the CPU")
        return self.held.numpy()


class SecondDevice(TorchDispatchMode):
    """While this is entered, tensors can be moved to `DEVICE`."""

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        options, tensors = dict(options or {}), filter(torch.is_tensor, tree_leaves(arguments))
        devices = {tensor.device for tensor in tensors if tensor.ndim or not tensor.is_cpu}
        assert len(devices) < 2, f"{operation} mixes devices"
        if "device" in options:
            devices, options["device"] = {options["device"]}, "cpu"
        try:
            result = operation(*tree_map_only(_Remote, lambda x: x.held, arguments), **options)
        except (RuntimeError, IndexError):
            assert DEVICE not in devices, "a failure on a GPU ends the process's use of it"
            raise
        return tree_map_only(torch.Tensor, _Remote, result) if DEVICE in devices else result
