import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.mark.slow
def test_gpu_check_passes_at_its_tiny_size():
    process = subprocess.run(
        [sys.executable, BENCHMARKS / "gpu_check.py", "--tiny"], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    passed = {line.split()[1] for line in process.stdout.splitlines() if line.startswith("ok ")}
    assert passed == {"exactness:", "resume:", "speed:", "memory:"}
