"""Compile every kernel for one architecture at dim 500, and print its name and its defects.

Run by test_cuda_kernels.py in a new process, since Triton's interpreter is a process-wide switch.
"""

import re
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from dglke_sub.kernels.cuda import backend, tiles
from dglke_sub.kernels.distances import DOT, L1, MODULI, PARTS_BY_DISTANCE, create_polar_distance
from dglke_sub.kernels.pairwise import GradientBuffer, Pools

DIM = 500
TYPES = {
    torch.float32: "*fp32", torch.int64: "*i64", torch.int32: "*i32", torch.bool: "*i1",
    int: "i32", float: "fp32", type(None): "constexpr",
}  # fmt: skip


def compile_kernel(kernel, arguments, constants, architecture):
    options = {"num_warps": constants.pop("num_warps", 4), "enable_fp_fusion": True}
    values = dict(zip(kernel.arg_names, arguments, strict=False))
    signature = {name: TYPES[getattr(v, "dtype", type(v))] for name, v in values.items()}
    signature |= dict.fromkeys(constants, "constexpr")
    constants |= {name: None for name, value in values.items() if value is None}
    # At a launch, Triton finds that torch aligns tensors to at least 16 bytes.
    aligned = {
        (i,): [["tt.divisibility", 16]] for i, v in enumerate(arguments) if torch.is_tensor(v)
    }
    source = ASTSource(kernel, signature, constants, aligned)
    return triton.compile(source, GPUTarget("cuda", architecture, 32), options)


def print_defects(kernel, _num_programs, *arguments, **constants):
    ptx = compile_kernel(kernel, arguments, constants, int(sys.argv[1])).asm["ptx"]
    defects = ["atomic"] * bool(re.search(r"\b(atom|red)\.", ptx))
    defects += ["scalar_loads"] * (not re.search(r"ld\.global[.\w:]*\.v4\.", ptx))
    print(kernel.__name__, *defects)


def launch_all_kernels():
    gpu, ids = backend.TritonBackend(), torch.zeros(2, 512).long()
    coefficients, rows = torch.zeros(4), torch.arange(2)
    for distance in (DOT, L1, MODULI, create_polar_distance(2.0)):
        queries, table = (torch.zeros(2, DIM * parts) for parts in PARTS_BY_DISTANCE[distance.code])
        for pools in (Pools(ids[:, :1]), Pools(ids[:1], rows), Pools(ids)):
            comparison, buffer = (
                gpu.create_pairwise_distance(distance, queries, table, pools),
                GradientBuffer(table),
            )
            comparison.accumulate_gradients(comparison.compute_distance_terms(), queries, buffer)
            if pools.pool_index is not None:
                buffer.materialize()
        gpu.update_rows(coefficients, rows, table, table, table, buffer, coefficients)
    for first, second in ((table, table), (None, table[:, :2])):
        gpu.update_rows(coefficients, rows, table, first, second, buffer, coefficients)
    gpu.compute_sigmoid_loss(rows.float(), ids.float(), ids.bool(), rows.float(), rows.float(), 1.0)


if __name__ == "__main__":
    tiles.launch_kernel = print_defects
    launch_all_kernels()
