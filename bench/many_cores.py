"""Simulate the workloads on more cores than this machine has.

Each is planned for that many threads and run on one, which times every piece that a thread could take. The pieces are
then replayed, with their dependencies, on idle cores. The figures are simulated: they know nothing of memory bandwidth
or of caches, so they bound the speed-up from above, and show where a plan leaves cores idle.
"""

import argparse
import heapq
import itertools
import json
import math
import os
import statistics
import subprocess
import tempfile
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

TRACER = Path(__file__).parents[1] / "build/tests/trace_pieces"
# Assumed, for workers that are spinning: a few cache misses to open and close a job, and one for each thread in it.
JOB_NS = 1000
THREAD_NS = 30

Task = list[Any]


@dataclass
class Job:
    """One whose owner is waiting."""

    tasks: list[Task]
    later: list[list[int]]
    room: int
    owner: "Running"
    ready: deque[int] = field(default_factory=deque)
    waits: Counter[int] = field(default_factory=Counter)
    finished: int = 0


@dataclass
class Running:
    items: Iterator[Any]
    job: Job | None = None
    number: int = 0


def replay(call: Task, cores: int) -> tuple[float, Counter[str]]:
    """Return the nanoseconds that the call takes, and for each step those that cores spend idle up to its end."""
    clock, free, idle = 0.0, cores - 1, 0.0
    order, jobs, idle_by_step = itertools.count(), list[Job](), Counter[str]()
    events = [(0.0, next(order), Running(iter(call)))]
    while events:
        time, _, running = heapq.heappop(events)
        clock, idle = time, idle + (time - clock) * free / cores
        item = next(running.items, None)
        if isinstance(item, str):
            idle_by_step[item] += round(idle)
            item, idle = 0, 0.0
        if isinstance(item, int):
            heapq.heappush(events, (clock + item, next(order), running))
        elif item is not None:
            waits = Counter(itertools.chain(*item["later"]))
            ready = deque(i for i in range(len(item["tasks"])) if not waits[i])
            jobs.append(Job(item["tasks"], item["later"], item["threads"], running, ready, waits))
            free += 1
        elif (job := running.job) is not None:
            for later in job.later[running.number] if job.later else ():
                job.waits[later] -= 1
                job.ready.extend([later] if not job.waits[later] else [])
            job.finished, job.room = job.finished + 1, job.room + 1
            if job.finished < len(job.tasks):
                free += 1
            else:
                jobs[:] = [other for other in jobs if other is not job]
                overhead = JOB_NS + THREAD_NS * min(job.room, len(job.tasks))
                heapq.heappush(events, (clock + overhead, next(order), job.owner))
        for job in jobs:
            while free and job.room and job.ready:
                number = job.ready.popleft()
                heapq.heappush(events, (clock, next(order), Running(iter(job.tasks[number]), job, number)))
                free, job.room = free - 1, job.room - 1
    return clock, idle_by_step


def fastest(versions: list[Any]) -> Any:
    """Merge traces of one shape, keeping the least time for each piece."""
    first = versions[0]
    if isinstance(first, dict):
        return first | {"tasks": fastest([version["tasks"] for version in versions])}
    if isinstance(first, list):
        alike = [version for version in versions if len(version) == len(first)]
        return [fastest(list(parts)) for parts in zip(*alike, strict=True)]
    return min(version for version in versions if type(version) is type(first))


def simulate(files: list[Path], cores: int) -> tuple[float, Counter[str]]:
    done = subprocess.run([TRACER, str(cores), *files], capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(done.stderr.strip())
    return replay(fastest(json.loads(done.stdout)), cores)


def export(workload: Any, folder: Path) -> list[Path]:
    import jax
    import numpy as np

    with jax.enable_x64(workload.x64):
        fn, args = workload.build(np.random.default_rng(0))
        args = jax.device_put(args)
        (folder / "program").write_text(jax.jit(fn, keep_unused=True).lower(*args).as_text())
    leaves = jax.tree.leaves(args)
    for i, leaf in enumerate(leaves):
        np.asarray(leaf).tofile(folder / str(i))
    return [folder / "program", *(folder / str(i) for i in range(len(leaves)))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads or families; by default all that are one program")
    parser.add_argument("--cores", type=int, nargs="+", default=[8, 16, 64])
    options = parser.parse_args()
    os.environ["JAX_PLATFORMS"] = "hotforge"
    import workloads

    chosen = [
        w for w in workloads.load().values() if w.jit and (not options.names or {w.name, w.family} & {*options.names})
    ]
    if not chosen:
        parser.error("no such workload")
    heads = "".join(f"{f'{cores} cores':>10}" for cores in options.cores)
    print(f"{'simulated speed-up':<24}{'1 core, ms':>11}{heads}  most idle time on {options.cores[-1]}")
    rows = []
    for workload in chosen:
        with tempfile.TemporaryDirectory() as folder:
            files = export(workload, Path(folder))
            alone = simulate(files, 1)[0]
            runs = [simulate(files, cores) for cores in options.cores]
        rows.append([alone / time for time, _ in runs])
        time, idle = runs[-1]
        worst = ", ".join(f"{name} {lost / time:.0%}" for name, lost in idle.most_common(2))
        print(f"{workload.name:<24}{alone / 1e6:>11.2f}{''.join(f'{x:>10.1f}' for x in rows[-1])}  {worst}", flush=True)
    means = (math.exp(statistics.fmean(map(math.log, column))) for column in zip(*rows, strict=True))
    print(f"{'geometric mean':<35}{''.join(f'{x:>10.1f}' for x in means)}")


if __name__ == "__main__":
    main()
