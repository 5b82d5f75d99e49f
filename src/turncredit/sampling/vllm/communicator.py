"""The trainer's side of vLLM's NCCL group. It calls NCCL itself: torch's `init_rank` fails on Python 3.10 to 3.12."""

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_size_t, c_void_p

import torch
from torch import Tensor

LIBRARY = "libnccl.so.2"  # the copy that torch has loaded
_KINDS = {torch.uint8: 1, torch.int32: 2, torch.int64: 4, torch.float16: 6, torch.float32: 7, torch.bfloat16: 9}
_SUM = 0


class _Id(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_ubyte * 128),)


class Communicator:
    """Rank 0 of a group that vLLM's workers join by its id."""

    def __init__(self, size: int) -> None:
        self._library, self._size = ctypes.CDLL(LIBRARY), size
        self._library.ncclGetErrorString.restype = ctypes.c_char_p
        self._id, self._group = _Id(), c_void_p()
        self._call("ncclGetUniqueId", byref(self._id))
        self.id = bytes(self._id)
        self._stream = torch.cuda.Stream()  # of its own, so that a checkpoint can be copied out while it hangs

    def join(self) -> None:
        with torch.cuda.stream(self._stream):
            zero = torch.zeros(1, device="cuda")  # first, so that this thread has a CUDA context
            self._call("ncclCommInitRank", byref(self._group), self._size, self._id, 0)
            self._in_place("ncclAllReduce", zero, _SUM)  # as each worker does on joining
        self._stream.synchronize()

    def send(self, tensors: Sequence[Tensor]) -> None:
        self._stream.wait_stream(torch.cuda.default_stream())
        with torch.cuda.stream(self._stream):
            for tensor in tensors:
                self._in_place("ncclBroadcast", tensor.cuda().contiguous(), 0)
        self._stream.synchronize()

    def _in_place(self, collective: str, tensor: Tensor, operation_or_root: int) -> None:
        data, stream = c_void_p(tensor.data_ptr()), c_void_p(self._stream.cuda_stream)
        kind = _KINDS[tensor.dtype]
        self._call(collective, data, data, c_size_t(tensor.numel()), kind, operation_or_root, self._group, stream)

    def _call(self, name: str, *arguments: object) -> None:
        if code := getattr(self._library, name)(*arguments):
            raise RuntimeError(f"{name}: {self._library.ncclGetErrorString(code).decode()}")
