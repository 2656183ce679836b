import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.filterwarnings("ignore:.*CPU affinity")
@pytest.mark.parametrize("name", ["rgcn", "new_model", "new_loss"])
def test_example_learns(name):
    # Untrained models reach about 0.12 on the synthetic graph.
    assert runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"]().mrr > 0.4
