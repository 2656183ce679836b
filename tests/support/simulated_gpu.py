"""A GPU without hardware, to find code that mixes devices or copies too much to the host."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)
_HOST_READS = {"numpy", "__array__"}
_ACCEPT_TWO_DEVICES = {"copy_", "_has_compatible_shallow_copy_type", "__set__"}


def _is_on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "is_on_simulated_gpu", False)


def _find_tensors(value):
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _find_tensors(item)]
    return [value] if isinstance(value, Tensor) else []


def _move_to_gpu(result):
    for tensor in _find_tensors(result):
        tensor.untyped_storage().is_on_simulated_gpu = True
    return result


class SimulatedGpu(TorchFunctionMode):
    """Within the block, "cuda" tensors are CPU tensors that obey CUDA's rules on mixing devices.

    So their values equal those of a CPU run. Other threads and backward passes are not checked.
    """

    def __init__(self):
        super().__init__()
        self.host_copy_shapes = []

    def __torch_function__(self, function, _types, arguments=(), keywords=None):
        keywords, name = dict(keywords or {}), function.__name__
        if name in ("untyped_storage", "_parse_to", "device"):
            return function(*arguments, **keywords)
        if name in ("to", "cpu", "cuda"):
            return self._copy(name, *arguments, **keywords)
        inputs = _find_tensors((arguments, *keywords.values()))
        has_gpu_input = any(map(_is_on_gpu, inputs))
        if name == "__get__" and has_gpu_input:
            attributes = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            if (attribute := getattr(function.__self__, "__name__", None)) in attributes:
                return attributes[attribute]
        if has_gpu_input and name not in _ACCEPT_TWO_DEVICES:
            self._check_devices(name, arguments, inputs)
        is_gpu_result = has_gpu_input and name != "copy_"
        if keywords.get("device") is not None:
            if name == "as_tensor":
                return self._copy("to", function(*arguments), **keywords)
            if is_gpu_result := torch.device(keywords["device"]).type == "cuda":
                keywords["device"] = CPU
        result = function(*arguments, **keywords)
        return _move_to_gpu(result) if is_gpu_result else result

    def _check_devices(self, name, arguments, inputs):
        if name in _HOST_READS:
            raise TypeError("can't convert a cuda tensor to numpy")
        if name in ("__getitem__", "__setitem__"):
            if not _is_on_gpu(arguments[0]):
                raise RuntimeError(f"{name} got a cuda operand for a cpu tensor")
            inputs = _find_tensors(arguments[2:])  # Indices may be on the host.
        if any(tensor.dim() and not _is_on_gpu(tensor) for tensor in inputs):
            raise RuntimeError(f"{name} got tensors on cuda and on cpu")

    def _copy(self, name, tensor, *arguments, copy=False, **keywords):
        arguments = arguments if name == "to" else (name,)
        if arguments and isinstance(other := arguments[0], Tensor):
            arguments = CUDA if _is_on_gpu(other) else CPU, other.dtype
        device, dtype, *_ = torch._C._nn._parse_to(*arguments, **keywords)
        is_gpu_result = _is_on_gpu(tensor) if device is None else device != CPU
        if _is_on_gpu(tensor) and not is_gpu_result:
            self.host_copy_shapes.append(tuple(tensor.shape))
        result = tensor.to(dtype or tensor.dtype, copy=copy or is_gpu_result != _is_on_gpu(tensor))
        return _move_to_gpu(result) if is_gpu_result else result
