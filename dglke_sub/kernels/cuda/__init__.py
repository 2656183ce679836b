"""The CUDA back end: Triton kernels with compile-time dims and no atomics.

Every output element has one writer, which adds in a fixed order, so results repeat bit for bit.
Row indices become int64 before they are multiplied by a width: tables may pass 2 ** 31 elements.
"""
