"""Time generated JAX programs beside XLA:CPU, and list where hotforge loses: `python bench/sweep --count 200`."""

import argparse
import dataclasses
import itertools
import math
import os
import sys
from collections.abc import Sequence
from statistics import geometric_mean
from typing import Any

import numpy as np
from worker import Worker

# This process only traces.
os.environ.update(JAX_PLATFORMS="cpu", JAX_ENABLE_X64="1")

# Below this a call is mostly JAX's dispatch.
SHORTEST_S = 50e-6
LOOK_S = 0.01
LOSS = 0.9
MB = 1 << 20
MATRIX_SIDES = (2, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 24, 32, 33, 48, 49, 64)
ROW_LENGTHS = (2, 3, 4, 5, 6, 7, 8, 9, 15, 16, 17, 31, 32, 33, 64, 65, 255, 256, 257, 1023, 1024, 4096, 4097)


@dataclasses.dataclass
class Outcome:
    recipe: Any
    peer_s: float
    own_s: float
    peer_bytes: int
    own_bytes: int
    agrees: bool

    @property
    def ratio(self) -> float:
        return self.peer_s / self.own_s

    def __str__(self) -> str:
        return f"{self.ratio:6.2f} {self.own_s * 1e6:9.0f} us  seed {self.recipe.seed:<6} {self.recipe}"


def ask(workers: Sequence[Worker], request: Any) -> list[Any]:
    for worker in workers:
        worker.pipe.send(request)
    answers = [worker.receive() for worker in workers]
    for answer in answers:
        if isinstance(answer, RuntimeError):
            raise answer
    return answers


def agree(got: np.ndarray, wanted: np.ndarray, dtype: str) -> bool:
    """Loosely, since many programs are ill-conditioned. The tests check values; this catches a program gone astray."""
    with np.errstate(all="ignore"):
        finite = np.isfinite(got) & np.isfinite(wanted)
        sizes = np.abs(wanted[finite])
        tolerance = (0.1 if "float16" in dtype else 0.01) * (sizes + (sizes.mean() if sizes.size else 0))
        return bool(np.sum(np.abs(got - wanted)[finite] > tolerance) <= 0.05 * got.size)


def measure(workers: Sequence[Worker], recipe: Any) -> Outcome:
    (wanted, peer_bytes), (got, own_bytes) = ask(workers, recipe)
    times = [ask([worker], LOOK_S)[0] for worker in workers]
    # A loss gets a second, longer look.
    for _ in range(2):
        if times[0] < LOSS * times[1]:
            times = [min(best, ask([worker], 3 * LOOK_S)[0]) for worker, best in zip(workers, times, strict=True)]
    return Outcome(recipe, times[0], times[1], peer_bytes, own_bytes, agree(got, wanted, recipe.dtype))


def show(title: str, lines: Sequence[Any]) -> None:
    if lines:
        print(f"\n{title}", *lines, sep="\n")


def sweep(seeds: Sequence[int], options: argparse.Namespace) -> bool:
    from programs import recipe_of

    outcomes, failures = [], []
    peer, own = Worker("cpu"), Worker(options.platform)
    for recipe in map(recipe_of, seeds):
        try:
            outcomes.append(measure([peer, own], recipe))
            if options.verbose:
                print(outcomes[-1], flush=True)
        except RuntimeError as error:
            if options.verbose:
                print(f"seed {recipe.seed} {recipe}: {error}", flush=True)
            # What JAX or XLA refuses is no program.
            if not str(error).startswith("cpu:"):
                failures.append(f"seed {recipe.seed} {recipe}: {error}")
    timed = sorted((o for o in outcomes if max(o.peer_s, o.own_s) > SHORTEST_S), key=lambda o: o.ratio)
    show("Losses, as XLA's time over ours:", [o for o in timed if o.ratio < LOSS])
    hungry = [o for o in outcomes if o.own_bytes > 4 * o.peer_bytes + 4 * MB]
    show("Temporaries:", [f"{o.own_bytes / MB:5.0f} MB against {o.peer_bytes / MB:.0f}: {o}" for o in hungry])
    show("The answers differ:", [o for o in outcomes if not o.agrees])
    show("Failures:", failures)
    ratios = [o.ratio for o in timed] or [1.0]
    share = sum(ratio >= LOSS for ratio in ratios) / len(ratios)
    passed = ratios[0] >= options.floor and share >= options.min_share and not failures
    figures = f"programs={len(outcomes)} timed={len(timed)} mean={geometric_mean(ratios):.2f}"
    print(f"\n{'PASS' if passed else 'FAIL'} {figures} share={share:.3f} floor={ratios[0]:.2f}")
    return passed


def list_jumps(names: Sequence[str], options: argparse.Namespace) -> None:
    """The arrays keep about the same number of elements while their rows grow."""
    from primitives import PRIMITIVES
    from programs import DTYPES, Recipe

    own = Worker(options.platform)
    for name in names or PRIMITIVES:
        primitive, costs = PRIMITIVES[name], []
        for side in MATRIX_SIDES if primitive.square else ROW_LENGTHS:
            row = (side, side) if primitive.square else (side,)
            shape = ((1 << 17) // math.prod(row), *row)
            ask([own], Recipe(options.first, (name,), DTYPES[primitive.kinds[0]][0], shape))
            costs.append((side, ask([own], 2 * LOOK_S)[0] / math.prod(shape)))
        for (small, before), (large, after) in itertools.pairwise(costs):
            if not 0.5 < after / before < 2:
                print(f"{name}: {before * 1e9:.2f} ns an element at {small}, {after * 1e9:.2f} at {large}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, help="run only these")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--platform", default="hotforge")
    parser.add_argument("--floor", type=float, default=0, help="least ratio of any program")
    parser.add_argument("--min-share", type=float, default=0, help=f"least share of programs at {LOSS} or more")
    parser.add_argument("--jumps", nargs="*", metavar="PRIMITIVE", help="list jumps in cost between sizes instead")
    parser.add_argument("--verbose", action="store_true", help="print each program as it is timed")
    options = parser.parse_args()
    if options.jumps is not None:
        list_jumps(options.jumps, options)
        return 0
    return 0 if sweep(options.seeds or range(options.first, options.first + options.count), options) else 1


if __name__ == "__main__":
    sys.exit(main())
