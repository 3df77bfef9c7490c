"""Run a script, then print its peak memory in GB: the GPU's if it used one, else the resident size.

python peak_memory.py SCRIPT [ARGUMENT ...]

BENCHMARK_GPU_GB limits torch's allocator, to stand in for a smaller GPU.
"""

import os
import resource
import runpy
import sys

import torch

if __name__ == "__main__":
    if (limit := os.environ.get("BENCHMARK_GPU_GB")) and torch.cuda.is_available():
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(min(float(limit) * 1e9 / total, 1.0))
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print((torch.cuda.max_memory_reserved() if torch.cuda.is_initialized() else resident) / 1e9)
