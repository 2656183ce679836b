"""Tile sizes, and launching a kernel with them."""

from typing import Any, NamedTuple

import torch
from triton import next_power_of_2


class Tile(NamedTuple):
    """The block that one program holds at a time."""

    rows: int
    """Queries in the kernels of `by_query`, and table rows in the others."""
    pairs: int
    dims: int
    num_warps: int
    slice_major: bool = False
    persistent: int = 0

    def fit_to_dim(self, dim: int) -> "Tile":
        """Return the tile with no more dimensions than a part of length `dim` needs."""
        return self._replace(dims=min(self.dims, next_power_of_2(dim)))


TILES = {
    "score_shared": Tile(8, 16, 32, 4),
    "score_independent": Tile(1, 16, 128, 4),
    "score_narrow": Tile(1, 2, 256, 2),
    "score_sorted": Tile(1, 2, 512, 1),
    "query_gradient": Tile(1, 32, 32, 2),
    "query_gradient_narrow": Tile(1, 2, 256, 2),
    "entity_gradient": Tile(1, 4, 512, 4),
    "entity_gradient_skewed": Tile(1, 16, 128, 4),
    "adam": Tile(1, 1, 512, 4),
    "add_rows": Tile(1, 32, 256, 4),
}


def launch_kernel(kernel: Any, num_programs: int, *arguments: Any, **constants: Any) -> None:
    """Run on the device of the first argument, which need not be the current one."""
    if num_programs:
        with torch.cuda.device_of(arguments[0]):
            kernel[(num_programs,)](*arguments, enable_fp_fusion=True, **constants)
