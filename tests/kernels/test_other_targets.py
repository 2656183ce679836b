"""The machine code of the kernels on processors that the test machine may lack."""

import re

import numba
import numpy as np
import pytest
from llvmlite import binding

from dglke_sub.kernels.cpu import intrinsics, row_updates


def compile_for_arm(kernel):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        target = binding.Target.from_triple("aarch64-unknown-linux-gnu")
    except RuntimeError:
        pytest.skip("this build of llvmlite has no AArch64 target")
    machine = target.create_target_machine("neoverse-n1", codemodel="small")
    module = binding.parse_assembly(kernel.inspect_llvm(kernel.signatures[0]))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    return machine.emit_assembly(module)


def test_row_updates_mask_only_the_remainder_on_arm(monkeypatch):
    monkeypatch.setattr(intrinsics, "AVX512", False)
    update_lean_row, update_row = row_updates._update_lean_adam_row, row_updates._update_adam_row

    @numba.njit(_nrt=False)  # Reference counts would bring atomics of the host processor.
    def update_rows(table, moments, gradient, dim, vector):
        update_lean_row(0, 0, table, moments, gradient, dim, 1 / dim, 0.1, vector, vector)
        update_row(0, 0, table, moments, moments, gradient, 0.1, vector, vector)

    matrix, vector = (numba.typeof(np.empty(shape, np.float32)) for shape in ((1, 1), 1))
    update_rows.compile((matrix, matrix, matrix, numba.int64, vector))
    blocks = re.findall(
        r"(?ms)^(\.LBB\w+):(.*?)^\t(?:b|b\.\w+|[ct]bn?z)\t(.*?)$", compile_for_arm(update_rows)
    )
    # A mask costs NEON a branch for each lane, so a masked loop is never a single basic block.
    vector_loops = [
        body
        for label, body, target in blocks
        if target.endswith(label) and re.search(r"\bst[rp]\tq", body)
    ]
    assert len(vector_loops) >= 3  # Two passes of the lean update, and one of Adam.
