"""Real processes, killed at random times."""

import random
import time

import dglke_sub as ks

from support.assertions import have_equal_parameters
from support.processes import ForkedPython

# It reports once the kernels are loaded, so that the kills fall in the job and not before it.
SCRIPT = """
import sys, dglke_sub as ks
kg, out = ks.load(sys.argv[1]), sys.argv[2]
ks.train(kg, "RotatE", dim=4, steps=2, threads=1, progress=False)
print("started", flush=True)
ks.train(kg, "RotatE", out=out, resume=True, dim=16, steps=60, sub_steps=30, batch_size=64,
         checkpoint_every=2, validate_every=7, threads=1, progress=False)
"""


def test_twenty_kills_resume_to_identical_parameters(synthetic_kg_directory, tmp_path):
    def start_training(out):
        process = ForkedPython(["-c", SCRIPT, synthetic_kg_directory, out])
        while process.poll() is None and not process.read_output()[0]:
            time.sleep(0.002)
        assert process.read_output()[0].startswith("started"), process.communicate()[1]
        return process

    def finish_training(out):
        """Return the seconds from the report to the end."""
        process, start_time = start_training(out), time.monotonic()
        errors = process.communicate()[1]
        assert process.returncode == 0, errors
        return time.monotonic() - start_time

    seconds = finish_training(tmp_path / "unbroken")
    for seed in range(2):
        out, rng = tmp_path / f"killed{seed}", random.Random(seed)
        for _ in range(10):
            process = start_training(out)
            time.sleep(rng.uniform(0, seconds / 4))
            process.kill()
            process.communicate()
        finish_training(out)
        assert have_equal_parameters(ks.load_run(out), ks.load_run(tmp_path / "unbroken"))
