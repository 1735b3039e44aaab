"""Checks for 12 devices, in one process or several. test_devices.py starts them, since the count is set at start-up.

Each process compares the shards that it holds. `python sharded_checks.py programs SEED COUNT` hunts for longer.
"""

import functools
import math
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

DEVICES = 12


def make_mesh(kind=AxisType.Auto, **axes):
    devices = np.array(jax.devices()).reshape(tuple(axes.values()))
    return Mesh(devices, tuple(axes), axis_types=(kind,) * len(axes))


def put(x, sharding):
    return jax.make_array_from_callback(x.shape, sharding, lambda index: x[index])


def assert_shards(got, expected, *, exact=False, context=""):
    assert got.shape == expected.shape and got.dtype == expected.dtype, context
    for shard in got.addressable_shards:
        part, wanted = np.asarray(shard.data), np.asarray(expected)[shard.index]
        assert part.shape == wanted.shape, context
        if exact:
            np.testing.assert_array_equal(part, wanted, err_msg=context)
        else:
            np.testing.assert_allclose(part, wanted, rtol=2e-4, atol=2e-4, err_msg=context)


def random_sharding(rng, mesh, shape):
    axes = [[] for _ in shape]
    for name in rng.permutation(mesh.axis_names):
        axis = rng.integers(len(shape) + 1)
        if axis < len(shape) and shape[axis] % math.prod(mesh.shape[n] for n in [*axes[axis], name]) == 0:
            axes[axis].append(str(name))
    return NamedSharding(mesh, P(*map(tuple, axes)))


def _rows(x):
    return (jnp.abs(x) * 7).astype(int) % 12


def _convolve(x, w):
    return lax.conv(x, w, (1, 1), "SAME")


def _pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2), (1, 2, 2), "VALID")


def _attend(q, k):
    weights = jax.nn.softmax(jnp.einsum("bqd,bkd->bqk", q, k))
    return jnp.einsum("bqk,bkd->bqd", weights, k)


def _positive(x):
    return x @ x.mT + 6 * jnp.eye(6)


M, B = (12, 24), (12, 6, 6)
PROGRAMS = {
    "elementwise": (lambda x, y: jnp.where(x > y, jnp.sin(x), y * 2), M, M),
    "broadcast": (lambda x, y: x[:, None, :] + y[None, :, None], M, (12,)),
    "transpose": (lambda x: x.transpose(2, 0, 1)[::-1], B),
    "reshape": (lambda x: (x.reshape(4, 72), x.reshape(12, 2, 12), x.reshape(-1), x.reshape(9, 32)), M),
    "iota": (lambda x: jnp.tril(x) + jnp.arange(24.0) * np.linspace(0, 1, 12, dtype="f")[:, None], M),
    "slices": (
        lambda x, y: (x[2:9], jnp.concatenate([x, y], 1), jnp.pad(x, ((0, 0), (3, 9))), jnp.roll(y, 1, 0)),
        M,
        M,
    ),
    "dynamic": (lambda x, i: (x[_rows(i)[0]], x.at[:, _rows(i)[1]].set(i)), M, (12,)),
    "sums": (lambda x: (x.sum(), x.sum(0), x.max(1), (x > 2).any(0), jnp.prod(1 + x / 99, 1), x.var(0)), M),
    "sum_from_one": (lambda x: lax.reduce(x, 1.0, lambda a, b: a + b, (0,)), M),
    "argmax": (lambda x: (jnp.argmax(x.round(), 0), jnp.argmin(x.round())), M),
    "complex": (lambda x, y: (lax.complex(x, y).sum(0), lax.complex(x, y) @ y.T, jnp.fft.rfft(x)), M, M),
    "narrow": (lambda x, y: (x.round().astype(jnp.bfloat16) @ y.round().astype(jnp.bfloat16).T).astype("f"), M, M),
    "bits": (lambda x: lax.bitcast_convert_type(x, jnp.uint8), M),
    "products": (lambda x, y: (x @ y.T, x.T @ y, (x @ y.T).T + y @ x.T), M, M),
    "attention": (jax.grad(lambda q, k: _attend(q, k).var(), (0, 1)), B, B),
    "convolution": (jax.grad(lambda x, w: _convolve(x, w).var(), (0, 1)), (12, 6, 4, 4), (6, 6, 3, 3)),
    "pooling": (jax.value_and_grad(lambda x: jnp.sin(_pool(x)).sum()), B),
    "gather": (lambda x, i: (x[_rows(i)], jnp.take_along_axis(x, _rows(i), 1)), M, (12, 6)),
    "scatter": (lambda x, i, u: (x.at[_rows(i)].add(u), x.at[_rows(i)].max(u)), M, (24,), (24, 24)),
    "batched_scatter": (jax.vmap(lambda x, i: x.at[_rows(i)].add(i)), M, (12, 6)),
    "order": (lambda x: (jnp.sort(x, 0), jnp.argsort(x), lax.top_k(x, 3), jnp.cumsum(x, 1)), M),
    "linalg": (lambda x: (jnp.linalg.cholesky(_positive(x)), jnp.linalg.solve(_positive(x), x)), B),
    "lapack": (lambda x: (jnp.linalg.qr(x), jnp.linalg.svd(x, compute_uv=False)), B),
    "random": (lambda x: x + jax.random.normal(jax.random.key(1), x.shape), M),
    "scan": (lambda x, w: lax.scan(lambda h, row: (jnp.tanh(h @ w / 5 + row), h.sum(0)), x, w), M, (24, 24)),
    "while": (lambda x, y: lax.while_loop(lambda v: v.max() < 50, lambda v: v * 2 + y.mean(0), jnp.abs(x) + 2), M, M),
    "cond": (lambda x, y: lax.cond(x.sum() > y.sum(), lambda: x @ y.T, lambda: (x + y)[:, :12]), M, M),
    "callback": (lambda x: 2 * jax.pure_callback(lambda v: np.cumsum(v, 0), jax.ShapeDtypeStruct(M, "f"), x), M),
    "empty": (lambda x, y: (x[:0] + y, y.sum(0)), M, (0, 24)),
}


def programs(seed=0, count=3):
    """Any sharding of the arguments, of the results and of what lies between gives what one device does."""
    rng = np.random.default_rng(seed)
    meshes = [make_mesh(a=2, b=3, c=2), make_mesh(a=3, b=4), make_mesh(a=2, b=6), make_mesh(a=12)]
    for name, (function, *shapes) in PROGRAMS.items():
        arguments = [rng.standard_normal(shape, "f") for shape in shapes]
        expected = jax.tree.map(np.asarray, jax.jit(function)(*arguments))
        for trial in range(count):
            mesh, other = (meshes[i] for i in rng.integers(len(meshes), size=2))
            other = mesh if name == "callback" else other  # JAX allows these programs only one mesh.
            given = [random_sharding(rng, mesh, shape) for shape in shapes]
            between = [random_sharding(rng, other, shape) for shape in shapes]
            wanted = jax.tree.map(lambda x, mesh=mesh: random_sharding(rng, mesh, x.shape), expected)

            def run(*xs, function=function, between=between if trial % 3 == 2 else None):
                return function(*(lax.with_sharding_constraint(list(xs), between) if between else xs))

            got = jax.jit(run, out_shardings=wanted if trial % 3 == 1 else None)(*map(put, arguments, given))
            context = f"{name}, trial {trial}: {given} {between} {wanted}"
            jax.tree.map(functools.partial(assert_shards, context=context), got, expected)


def collectives():
    mesh = make_mesh(a=3, b=4)
    rng = np.random.default_rng(0)

    def check(body, x, expected):
        """Both arrays start with the mesh's axes."""
        mapped = jax.shard_map(
            lambda v: body(v[0, 0])[None, None], mesh=mesh, in_specs=P("a", "b"), out_specs=P("a", "b"), check_vma=False
        )
        expected = np.broadcast_to(expected, (3, 4, *expected.shape[2:]))
        assert_shards(jax.jit(mapped)(put(x, NamedSharding(mesh, P("a", "b")))), expected, exact=True)

    def in_order(x, axis):
        return np.expand_dims(functools.reduce(np.add, np.moveaxis(x, axis, 0)), axis)

    # The larger sizes take several messages between processes, the last of them short.
    for size in (1, 1000, 70_001, 600_001):
        x = rng.standard_normal((3, 4, size), "f")
        check(lambda v: lax.psum(v, "a"), x, in_order(x, 0))
        check(lambda v: lax.psum(v, ("a", "b")), x, in_order(x.reshape(1, 12, size), 1))
        halves = np.concatenate([x[:1] + x[2:], x[1:2], x[:1] + x[2:]])
        check(lambda v: lax.psum(v, "a", axis_index_groups=[[0, 2], [1]]), x, halves)

    x = rng.standard_normal((3, 4, 12, 5), "f")
    check(lambda v: lax.pmax(v, "b"), x, x.max(1, keepdims=True))
    check(lambda v: lax.psum(v, "b"), x + 2j * x, in_order(x + 2j * x, 1))
    check(lambda v: lax.pmin(v, "a"), (9 * x).astype("i1"), (9 * x).astype("i1").min(0, keepdims=True))
    half = x.astype(jnp.bfloat16)
    check(lambda v: lax.psum(v, "b"), half, in_order(half.astype("f"), 1).astype(jnp.bfloat16))
    check(lambda v: lax.all_gather(v, "a", axis=1), x, x.transpose(1, 2, 0, 3)[None])
    check(lambda v: lax.psum_scatter(v, "a", tiled=True), x, in_order(x, 0)[0].reshape(4, 3, 4, 5).swapaxes(0, 1))
    swapped = x.reshape(3, 4, 3, 4, 5).transpose(2, 1, 3, 0, 4).reshape(3, 4, 4, 15)
    check(lambda v: lax.all_to_all(v, "a", 0, 1, tiled=True), x, swapped)
    check(lambda v: lax.ppermute(v, "a", [(0, 2), (2, 1)]), x, np.stack([0 * x[0], x[2], x[0]]))
    check(lambda v: lax.pbroadcast(v, "a", 1), x, x[1:2])
    check(lambda v: 10 * lax.axis_index("a") + lax.axis_index("b"), x, np.add.outer([0, 10, 20], range(4)).astype("i"))
    ring = [(i, (i + 1) % 3) for i in range(3)]
    check(lambda v: lax.fori_loop(0, 200, lambda _, u: lax.ppermute(u, "a", ring), v), x, np.roll(x, 200, 0))
    # Several sums of one call travel together.
    together = np.concatenate([in_order(x, 0), in_order(x * x, 0), in_order(x[:, :, :2], 0)], 2)
    check(lambda v: jnp.concatenate(lax.psum((v, jnp.abs(v * v), v[:2]), "a")), x, together)


def meshes():
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((12, 24), "f"), rng.standard_normal((24, 12), "f")

    mesh = make_mesh(a=3, b=4)
    partly = jax.shard_map(
        lambda u, v: lax.psum(u @ v, "a"), mesh=mesh, in_specs=(P("a"), P()), out_specs=P(), axis_names={"a"}
    )
    got = jax.jit(partly)(put(x, NamedSharding(mesh, P("a", "b"))), put(w, NamedSharding(mesh, P("b"))))
    assert_shards(got, (x @ w).reshape(3, 4, 12).sum(0))

    got = jax.jit(lambda u: jnp.tanh(u @ w).sum(1))(put(x, NamedSharding(mesh, P(("b", "a")))))
    assert got.sharding == NamedSharding(mesh, P(("b", "a")))
    assert_shards(got, np.tanh(x @ w).sum(1))

    explicit = make_mesh(AxisType.Explicit, a=3, b=4)
    with jax.set_mesh(explicit):
        u, v = put(x, NamedSharding(explicit, P("a", "b"))), put(w, NamedSharding(explicit, P("b")))
        partial = jax.jit(lambda u, v: jnp.dot(u, v, out_sharding=P("a", unreduced={"b"})))(u, v)
        assert_shards(jax.jit(lambda p: jax.reshard(p + p, P(None, "b")))(partial), 2 * x @ w)

        # Gradients that are added up before they are reduced.
        start = jax.jit(lambda p: jax.reshard(p, P("a", unreduced={"b"})))(put(x[:, :12], u.sharding))
        total = jax.jit(lambda s, p: lax.fori_loop(0, 3, lambda _, t: t + p, s))(start, partial)
        assert_shards(jax.reshard(total, P()), x[:, :12] + 3 * x @ w)

    local = jax.local_device_count()
    got = jax.pmap(lambda v: lax.psum(v, "i"), "i")(np.arange(local) + local * jax.process_index())
    assert [int(shard.data[0]) for shard in got.addressable_shards] == [sum(range(DEVICES))] * local


if __name__ == "__main__":
    assert jax.device_count() == DEVICES
    globals()[sys.argv[1]](*map(int, sys.argv[2:]))
