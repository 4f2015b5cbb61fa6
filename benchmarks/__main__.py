"""Every benchmark, or those named: python -m benchmarks files kafka"""

import argparse
import importlib

from rich.console import Console

from benchmarks.figures import lines

NAMES = "suite", "accuracy", "files", "load", "costs", "arrays", "dicts", "startup", "kafka"
NAMES += ("recovery",)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(NAMES))
    for name in parser.parse_args().names or NAMES:
        benchmark = importlib.import_module(f"benchmarks.{name}")
        print(f"\n{name}: {benchmark.__doc__.splitlines()[0]}", flush=True)
        figures = benchmark.measure()
        if hasattr(benchmark, "table"):
            Console(width=120).print(benchmark.table(figures))
        else:
            print(*lines(figures, 1), sep="\n", flush=True)
