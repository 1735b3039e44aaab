#!/usr/bin/env python3
"""Time all-reduce and the data-parallel example's training step on several processes: hotforge against XLA:CPU, both
with Gloo on loopback. The sides alternate, and each keeps its best round.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

KILOBYTES = (4, 16, 64, 256, 1024, 4096, 16384, 65536)
BATCHES = (64, 1024, 8192)


def median_ms(call: Callable[[], Any], calls: int) -> float:
    """The count is fixed beforehand, because all processes must make the same calls."""
    times = []
    for _ in range(calls + calls // 2):
        start = perf_counter()
        call().block_until_ready()
        times.append(perf_counter() - start)
    return median(times[-calls:]) * 1e3


def measure(coordinator: str, processes: int, process: int, pin: bool) -> None:
    if pin:
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, cores[process::processes] or cores)
    import jax
    import numpy as np
    from jax.sharding import NamedSharding
    from jax.sharding import PartitionSpec as P

    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    import data_parallel

    jax.distributed.initialize(
        coordinator, processes, process, cluster_detection_method="deactivate", coordinator_bind_address=coordinator
    )
    if os.environ["JAX_PLATFORMS"] == "cpu":
        bind_xla_to_loopback()
    results = {}
    mesh = jax.make_mesh((processes,), ("i",))
    all_reduce = jax.jit(jax.shard_map(lambda x: jax.lax.psum(x, "i"), mesh=mesh, in_specs=P("i"), out_specs=P()))
    for kilobytes in KILOBYTES:
        ramp = np.tile(np.arange(256, dtype=np.float32), kilobytes)
        x = jax.make_array_from_process_local_data(NamedSharding(mesh, P("i")), ramp + process)
        assert np.array_equal(all_reduce(x), processes * ramp + sum(range(processes)))
        size = f"{kilobytes} KB" if kilobytes < 1024 else f"{kilobytes // 1024} MB"
        calls = max(8, min(150, 100_000 // kilobytes))
        results[f"all-reduce, {size}"] = (median_ms(lambda x=x: all_reduce(x), calls), 0.0)
    for batch in BATCHES:
        state = list(data_parallel.prepare(batch))
        losses: list[Any] = []

        def train(state: list[Any] = state, losses: list[Any] = losses) -> Any:
            state[0], loss = data_parallel.step(*state)
            losses.append(loss)
            return jax.block_until_ready((loss, state[0]))[0]

        time = median_ms(train, max(12, 60_000 // (batch + 1000)))
        results[f"training step, batch {batch}"] = (time, float(losses[9]))
    if process == 0:
        print(json.dumps(results))


def bind_xla_to_loopback() -> None:
    """JAX has no public setting for this: XLA's Gloo would listen at the address of the host's name."""
    from jax._src import distributed, xla_bridge
    from jax._src.lib import _jax

    gloo = _jax.make_gloo_tcp_collectives(distributed.global_state.client, hostname="127.0.0.1")
    xla_bridge.register_backend_factory("cpu", lambda: xla_bridge.make_cpu_client(gloo), fail_quietly=False)


def run(platform: str, processes: int) -> dict[str, list[float]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        coordinator = f"127.0.0.1:{free.getsockname()[1]}"
    command = [sys.executable, __file__, *sys.argv[1:], "--worker", coordinator]
    env = os.environ | {"JAX_PLATFORMS": platform, "HOTFORGE_CACHE_DIR": ""}
    workers = [
        subprocess.Popen([*command, str(i)], env=env, stdout=subprocess.PIPE, text=True) for i in range(processes)
    ]
    outputs = [worker.communicate()[0] for worker in workers]
    if any(worker.returncode != 0 for worker in workers):
        sys.exit(f"FAIL: a process of {platform} failed")
    return dict(json.loads(outputs[0].splitlines()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--pin", action="store_true", help="give each process its own share of the cores")
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        return measure(args.worker[0], args.processes, int(args.worker[1]), args.pin)

    rounds = [[run(platform, args.processes) for platform in ("cpu", "hotforge")] for _ in range(args.rounds)]
    print(f"{'':28}{'XLA:CPU ms':>12}{'hotforge ms':>13}{'ratio':>7}")
    for name in rounds[0][0]:
        (theirs, expected), (ours, loss) = (min(sides[side][name] for sides in rounds) for side in (0, 1))
        print(f"{name:28}{theirs:12.3f}{ours:13.3f}{theirs / ours:7.2f}")
        if abs(loss - expected) > 1e-3 * abs(expected):
            sys.exit(f"FAIL: the loss is {loss}, and XLA's is {expected}")


if __name__ == "__main__":
    main()
