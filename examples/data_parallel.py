"""Train a small network with its batch split over all devices of all processes, in plain JAX.

On one machine, this starts the processes itself:
    JAX_PLATFORMS=hotforge python examples/data_parallel.py --coordinator 127.0.0.1:9911 --processes 4
On a cluster, run it once on each machine, with the first one's address and with --process-id 0, 1, ...
"""

import argparse
import ipaddress
import socket
import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

WIDTHS = (256, 512, 256, 10)
LEARNING_RATE = 0.1

Layers = list[tuple[Array, Array]]


def initial_layers() -> Layers:
    keys = jax.random.split(jax.random.key(0), len(WIDTHS) - 1)
    return [
        (jax.random.normal(key, (inputs, outputs)) / inputs**0.5, jnp.zeros(outputs))
        for key, inputs, outputs in zip(keys, WIDTHS, WIDTHS[1:], strict=False)
    ]


def make_batch(size: int) -> tuple[Array, Array]:
    x = jax.random.normal(jax.random.key(1), (size, WIDTHS[0]))
    return x, jnp.argmax(x @ jax.random.normal(jax.random.key(2), (WIDTHS[0], WIDTHS[-1])), axis=1)


def loss_of(layers: Layers, x: Array, labels: Array) -> Array:
    for weights, bias in layers[:-1]:
        x = jax.nn.relu(x @ weights + bias)
    scores = jax.nn.log_softmax(x @ layers[-1][0] + layers[-1][1])
    return -jnp.take_along_axis(scores, labels[:, None], axis=1).mean()


@partial(jax.jit, donate_argnums=0)
def step(layers: Layers, x: Array, labels: Array) -> tuple[Layers, Array]:
    loss, gradients = jax.value_and_grad(loss_of)(layers, x, labels)
    return jax.tree.map(lambda value, gradient: value - LEARNING_RATE * gradient, layers, gradients), loss


def prepare(batch_size: int) -> tuple[Layers, Array, Array]:
    """Every device gets all the layers, and makes only its own rows of the batch."""
    mesh = jax.make_mesh((jax.device_count(),), ("batch",), axis_types=(AxisType.Auto,))
    layers = jax.jit(initial_layers, out_shardings=NamedSharding(mesh, P()))()
    x, labels = jax.jit(partial(make_batch, batch_size), out_shardings=NamedSharding(mesh, P("batch")))()
    return layers, x, labels


def train(batch_size: int, steps: int) -> None:
    layers, x, labels = prepare(batch_size)
    for number in range(1, steps + 1):
        layers, loss = step(layers, x, labels)
        if jax.process_index() == 0 and (number % 10 == 0 or number in (1, steps)):
            print(f"step {number}: loss {float(loss):.6f}\n", end="", flush=True)
    held = sum(shard.data.nbytes for array in (x, labels) for shard in array.addressable_shards)
    report = f"process {jax.process_index()}: batch {held / 1e6:.2f} MB"
    if stats := jax.local_devices()[0].memory_stats():
        report += f", peak of all arrays {stats['peak_bytes_in_use'] / 1e6:.2f} MB"
    print(f"{report}\n", end="", flush=True)


def listening_address(coordinator: str) -> str:
    """The coordinator's own address, so that no other network reaches it.

    But on Debian a machine's name resolves to a loopback address there, which would shut the other machines out.
    """
    host, _, port = coordinator.rpartition(":")
    if host == "localhost" or host.startswith(("127.", "[")):
        return coordinator
    resolved = (ipaddress.ip_address(entry[4][0]) for entry in socket.getaddrinfo(host, port))
    return f"[::]:{port}" if all(address.is_loopback for address in resolved) else coordinator


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    parser.add_argument("--process-id", type=int, help="without it, all processes start on this machine")
    parser.add_argument("--batch", type=int, default=8192)
    parser.add_argument("--steps", type=int, default=30)
    args = parser.parse_args()
    if args.processes > 1 and args.coordinator is None:
        parser.error("several processes need --coordinator")

    if args.processes > 1 and args.process_id is None:
        workers = [subprocess.Popen([sys.executable, *sys.argv, f"--process-id={i}"]) for i in range(args.processes)]
        return max(worker.wait() != 0 for worker in workers)
    if args.processes > 1:
        jax.distributed.initialize(
            args.coordinator,
            args.processes,
            args.process_id,
            cluster_detection_method="deactivate",
            coordinator_bind_address=listening_address(args.coordinator),
        )
    train(args.batch, args.steps)
    return 0


if __name__ == "__main__":
    sys.exit(main())
