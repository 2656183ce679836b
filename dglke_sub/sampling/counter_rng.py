"""Counter-based random numbers in torch: SplitMix64 of a key and a counter."""

from torch import Tensor

SPLITMIX_CONSTANTS = tuple(
    n - 2**64 for n in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)
"""SplitMix64's constants, as signed integers."""


def derive_keys(keys: Tensor | int, counters: Tensor) -> Tensor:
    increment, *factors = SPLITMIX_CONSTANTS

    def apply_xorshift(z: Tensor, bits: int) -> Tensor:
        return z ^ ((z >> bits) & ((1 << (64 - bits)) - 1))  # torch's shift keeps the sign.

    z = (counters + 1) * increment + keys
    return apply_xorshift(apply_xorshift(apply_xorshift(z, 30) * factors[0], 27) * factors[1], 31)


def sample_uniform(keys: Tensor | int, counters: Tensor) -> Tensor:
    return (derive_keys(keys, counters) & (2**53 - 1)).double() * 2.0**-53
