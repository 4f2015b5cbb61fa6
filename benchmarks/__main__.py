"""Every benchmark, or those named: python -m benchmarks files kafka"""

import argparse
import importlib
import inspect
import logging

from rich.console import Console

from benchmarks.figures import lines

OF_ACCURACY = "suite long forecasts late fraud entities decisions scenarios alerts accuracy"
OF_FILES = "files inputs load costs waiting growth horizon startup"
NAMES = f"{OF_ACCURACY} {OF_FILES} arrays dicts frames kafka serve recovery commands".split()

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(NAMES))
    parser.add_argument("--once", action="store_true", help="take one turn, and not several")
    arguments = parser.parse_args()
    logging.getLogger("streamreg").setLevel(logging.ERROR)
    for name in arguments.names or NAMES:
        benchmark = importlib.import_module(f"benchmarks.{name}")
        print(f"\n{name}: {benchmark.__doc__.splitlines()[0]}", flush=True)
        takes_turns = "repeats" in inspect.signature(benchmark.measure).parameters
        figures = benchmark.measure(**{"repeats": 1} if arguments.once and takes_turns else {})
        if hasattr(benchmark, "table"):
            Console(width=120).print(benchmark.table(figures))
        else:
            print(*lines(figures, 1), sep="\n", flush=True)
