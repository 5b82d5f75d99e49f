"""What a model needs to run well on a CPU."""

import ctypes
import os
import platform
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from turncredit.cores import SHARERS

BYTES_A_WEIGHT = 32  # itself, its gradient, moments and reference, and a checkpoint's copy
FEW_ROWS = range(2, 33)
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def tune(model: nn.Module) -> None:
    if platform.libc_ver()[0] == "glibc":
        # Or it hands each layer's tensors back to the kernel, and the next layer faults their pages in again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 2**25)
        mallopt(M_TRIM_THRESHOLD, 2**30)
    if torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        for module in model.modules():
            if type(module) is nn.Linear and module.weight.dtype == torch.float32:
                module.forward = partial(_project, module)  # type: ignore[method-assign]


def tape_bytes(trainable: int, part: int) -> int:
    """One `part` of this process's memory at most, and half of what its trained weights leave."""
    memory = usable_memory() // int(os.environ.get(SHARERS, 1))
    return max(0, min(memory // part, (memory - BYTES_A_WEIGHT * trainable) // 2))


def usable_memory() -> int:
    """In bytes: the machine's, or the least limit of the control groups that hold this process."""
    limits, files = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")], ["memory/memory.limit_in_bytes"]
    with suppress(OSError):
        group = Path(Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
        files += [f"{each}/memory.max" for each in (group, *group.parents)]
    for file in files:
        with suppress(OSError, ValueError):  # no limit
            limits.append(int(Path("/sys/fs/cgroup", file).read_text()))
    return min(limits)


def _project(module: nn.Linear, input: Tensor) -> Tensor:
    """A BLAS copies the weights into its own layout at each call, which for a few rows takes as long as the product.

    oneDNN reads its first operand where it lies, so the weights go there.
    """
    weight, bias = module.weight, module.bias
    rows = input.numel() // module.in_features
    if not (torch.is_inference_mode_enabled() and rows in FEW_ROWS and weight.dtype == torch.float32):
        return linear(input, weight, bias)
    product = torch.ops.mkldnn._linear_pointwise.default(weight, input.reshape(rows, -1), None, "none", [], "")
    output: Tensor = product.T.contiguous().view(*input.shape[:-1], -1)
    return output if bias is None else output.add_(bias)
