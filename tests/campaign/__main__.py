"""Runs the accuracy campaign, and prints counts of systems and the worst ones.

To look at system 17 of a line that starts with "mesh4-float32 layers":

    from tests.campaign.groups import fetch
    A, b, cotangent = fetch("mesh4-float32", "layers", 17)
"""

import argparse
import fnmatch
import sys
import time

import jax
import numpy as np

from tests import public_matrices
from tests.campaign import groups, outcomes, report
from tests.campaign.solvers import SOLVERS

ROWS = {
    "method": lambda outcome: outcome.solver.name,
    "family": lambda outcome: outcome.family.name,
    "pattern": lambda outcome: outcome.group.pattern,
    "precision": lambda outcome: "single" if outcome.bits == 32 else "double",
}


def parse_arguments():
    parser = argparse.ArgumentParser(
        "python -m tests.campaign",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--methods", nargs="+", default=["*"], help="such as lu, 'cg*' or 'slogdet/*'")
    add("--groups", nargs="+", default=["*"], help="such as mesh4-float32, 'tall*' or public")
    add("--families", nargs="+", help="such as layers or penalty_rows")
    add("--share", type=float, default=1.0, help="the part of each family to run")
    add("--by", nargs="+", choices=ROWS, default=["method", "precision"], help="the table's rows")
    add("--worst", type=int, default=2, help="the lines for each method and kind of fault")
    add("--save", metavar="FILE", help="an .npz file for which systems were solved right")
    add("--against", metavar="FILE", help="count as lost what that run got right, and this refuses")
    return parser.parse_args()


def matches(patterns, *names):
    return any(fnmatch.filter(names, pattern) for pattern in patterns)


def main():
    options = parse_arguments()
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_disable_most_optimizations", True)
    solvers = [solver for solver in SOLVERS if matches(options.methods, solver.name)]
    found = []
    for group in groups.SEEDED + (groups.PUBLIC if public_matrices.FOLDER.is_dir() else []):
        if matches(options.groups, str(group), "public" if group.public else "seeded"):
            found += outcomes.run(group, solvers, options.families, options.share)
            print(f"{group} done at {time.process_time():.0f} s of CPU time", file=sys.stderr)
    if options.save:
        np.savez_compressed(options.save, **{str(outcome): outcome.right for outcome in found})
    before = dict(np.load(options.against)) if options.against else None
    print(report.table(found, lambda each: " ".join(ROWS[by](each) for by in options.by), before))
    print(*report.offenders(found, options.worst), sep="\n")
    if before is not None:
        losses = [(report.lost(outcome, before), outcome) for outcome in found]
        for lost, outcome in sorted(losses, key=lambda pair: -pair[0].sum())[: 5 * options.worst]:
            if lost.any():
                print(f"lost ({lost.sum()}): {outcome.describe(lost.argmax())}")


if __name__ == "__main__":
    main()
