"""Prints the tables of docs/accuracy.md. An interrupted run resumes."""

import argparse
import sys
from pathlib import Path

from platformdirs import user_cache_path

from benchmarks.accuracy import tables
from benchmarks.accuracy.arms import Arm, Runner, Server
from benchmarks.accuracy.sample import bfcl_cases, forbidden_cases
from edgeserve.verify.folder import RESULTS
from edgeserve.verify.journal import read_run

_OURS, _RELEASED, _SMALL = Server("ours"), Server("released"), Server("ours", "smollm2:360m")
#: Each arm, and the one that it is compared with.
_STUDIES: dict[str, dict[Arm, str | None]] = {
    "bfcl": {
        Arm("ours-off", _OURS, grammar=False): None,
        Arm("ours", _OURS): "ours-off",
        Arm("speculating", Server("ours", speculate=True)): "ours",
        Arm("360m-off", _SMALL, grammar=False): None,
        Arm("360m", _SMALL): "360m-off",
    },
    "bent": {
        Arm("released-off", _RELEASED, grammar=False): None,
        Arm("released", _RELEASED): "released-off",
        Arm("llama-server", Server("llama-server")): "released-off",
        Arm("ours-off", _OURS, grammar=False): None,
        Arm("ours", _OURS): "ours-off",
    },
}
_ONLY_WITH_ALL = {"speculating", "360m-off", "360m"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("study", choices=_STUDIES)
    parser.add_argument("arms", nargs="*", metavar="ARM", help="run only these")
    parser.add_argument("--all", action="store_true", help="add the 360M and speculation to bfcl")
    parser.add_argument("--fresh", action="store_true", help="discard these arms' stored answers")
    parser.add_argument("--tables", action="store_true", help="print what is stored, and run nothing")
    parser.add_argument("--limit", type=int, metavar="N", help="run only the first N cases")
    parser.add_argument("--threads", type=int, metavar="N")
    parser.add_argument("--llama-server", type=Path, metavar="FILE", help="a peer that is already built")
    parser.add_argument("--out", type=Path, default=user_cache_path("edgeserve") / "benchmarks" / "accuracy")
    options = parser.parse_args()

    study, folder = _STUDIES[options.study], options.out.resolve() / options.study
    named = {arm.name: arm for arm in study}
    if unknown := set(options.arms) - named.keys():
        parser.error(f"there is no arm {unknown.pop()}; choose from {', '.join(named)}")
    wanted = options.arms or [name for name in named if options.all or name not in _ONLY_WITH_ALL]
    if not options.tables:
        cases = bfcl_cases(folder) if options.study == "bfcl" else forbidden_cases()
        runner = Runner(folder, options.threads, options.llama_server)
        for done in runner.run(
            [named[name] for name in wanted], cases, options.limit or len(cases), options.fresh
        ):
            print(done, file=sys.stderr)

    results = {name: read_run(folder / name).results for name in named if (folder / name / RESULTS).exists()}
    controls = {arm.name: control for arm, control in study.items() if {arm.name, control} <= results.keys()}
    print(*(tables.bfcl if options.study == "bfcl" else tables.bent)(results, controls), sep="\n\n")
    print(f"\nTo see the cases, run edgeserve compare on two of the folders in {folder}")


if __name__ == "__main__":
    main()
