"""Predicted against allocated memory, on the CPU and on a worker: `python -m benchmarks.memory_fit`."""

import tempfile
from pathlib import Path

from edgeserve.config import Config
from edgeserve.hub import resolve
from edgeserve.runtime import DryRun
from tests.fit.allocations import load_and_count
from tests.fit.test_predictions import ONE_FOR_EACH_ARCHITECTURE
from tests.fit.workers import Worker
from tests.toys import write_toy


def row(name, path, worker):
    half = (len(DryRun(path).weights.layers) + 1) // 2
    cells = []
    for flags in (Config(gpu_layers=0), Config(rpc=worker), Config(rpc=worker, gpu_layers=half)):
        fitted, allocated = load_and_count(path, None, flags)
        pairs = [(ours, real.total) for ours, real in zip(fitted.plan.totals, allocated, strict=True) if ours]
        predicted, real = (sum(sizes) / 2**20 for sizes in zip(*pairs, strict=True))
        worst = max((ours / real - 1 for ours, real in pairs), key=abs)
        cells.append(f"{predicted:.1f} / {real:.1f} ({worst:+.1%})")
        del fitted
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main():
    worker = Worker().address
    print("MiB predicted / allocated, and the largest error on any one device\n")
    print("| Model | On the CPU | On a worker | Half on each |\n|---|---|---|---|")
    for name in ("smollm2:135m", "smollm2:360m", "smollm2"):
        row(name, resolve(name), worker)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for family in ONE_FOR_EACH_ARCHITECTURE:
            row(f"toy {family}", write_toy(family, Path(folder, f"{family}.gguf")), worker)


if __name__ == "__main__":
    main()
