"""Small whole applications, written without regard to how hotforge works."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import gammaln, logsumexp

from . import Case, Rng, integers, normal, weights, workload


@workload("applications", tol=1e-10, x64=True)
def gaussian_mixture(rng: Rng) -> Case:
    """Expectation maximisation with diagonal covariances."""

    def fn(x, means):
        def step(_, state):
            weight, mean, var = state
            log_density = jnp.log(weight) - ((x[:, None] - mean) ** 2 / var + jnp.log(var)).sum(-1) / 2
            share = jnp.exp(log_density - logsumexp(log_density, 1, keepdims=True))
            count = share.sum(0)[:, None]
            mean = share.T @ x / count
            return count[:, 0] / len(x), mean, share.T @ x**2 / count - mean**2 + 1e-3

        return lax.fori_loop(0, 10, step, (jnp.full(len(means), 1 / len(means)), means, jnp.ones_like(means)))

    return fn, (rng.normal(size=(5000, 10)), rng.normal(size=(6, 10)))


@workload("applications", tol=0)
def game_of_life(rng: Rng) -> Case:
    def step(_, board):
        around = sum(jnp.roll(board, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1)) - board
        return ((around == 3) | ((board == 1) & (around == 2))).astype(jnp.uint8)

    return lambda board: lax.fori_loop(0, 50, step, board), (integers(rng, 2, 400, 400).astype(np.uint8),)


@workload("applications", tol=1e-4)
def lattice_boltzmann(rng: Rng) -> Case:
    velocity = np.array([(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1)])
    weight = np.float32([4 / 9 / 4 ** (i * i + j * j) for i, j in velocity])

    def step(_, f):
        density = f.sum(-1, keepdims=True)
        u = f @ velocity.astype(np.float32) / density
        along = u @ velocity.T.astype(np.float32)
        f += (weight * density * (1 + 3 * along + 4.5 * along**2 - 1.5 * (u**2).sum(-1, keepdims=True)) - f) / 0.8
        return jnp.stack([jnp.roll(f[..., k], tuple(velocity[k]), (0, 1)) for k in range(9)], -1)

    return lambda f: lax.fori_loop(0, 20, step, f), (weight * (1 + normal(rng, 128, 192, 9, scale=0.02)),)


@workload("applications", tol=1e-4)
def message_passing(rng: Rng) -> Case:
    """The gradient of a graph network."""

    def loss(layers, nodes, senders, receivers):
        for w in layers:
            messages = jnp.tanh(jnp.concatenate([nodes[senders], nodes[receivers]], -1) @ w)
            nodes += 0.2 * jax.ops.segment_sum(messages, receivers, len(nodes))
        return (nodes**2).mean()

    edges = integers(rng, 3000, 2, 20_000)
    return jax.grad(loss), ([weights(rng, 64, 32) for _ in range(3)], normal(rng, 3000, 32), *edges)


@workload("applications", tol=1e-9, x64=True)
def poisson_newton(rng: Rng) -> Case:
    """Many small regressions, each by Newton's method with an automatic Hessian."""

    def fit(x, y):
        def loss(beta):
            return (jnp.exp(x @ beta) - y * (x @ beta) + gammaln(y + 1)).sum()

        def step(_, beta):
            return beta - jnp.linalg.solve(jax.hessian(loss)(beta), jax.grad(loss)(beta))

        beta = lax.fori_loop(0, 6, step, jnp.zeros(x.shape[1]))
        return beta, loss(beta)

    return jax.vmap(fit), (rng.normal(size=(300, 100, 8)) / 3, rng.poisson(1.2, (300, 100)).astype(float))


@workload("applications", tol=0)
def edit_distance(rng: Rng) -> Case:
    def distance(a, b):
        def next_row(row, letter):
            def cell(left, above):
                value = jnp.minimum(left + 1, above)
                return value, value

            rest = lax.scan(cell, row[0] + 1, jnp.minimum(row[1:] + 1, row[:-1] + (b != letter)))[1]
            return jnp.append(row[0] + 1, rest), None

        return lax.scan(next_row, jnp.arange(len(b) + 1), a)[0][-1]

    return jax.vmap(distance), (integers(rng, 4, 32, 150), integers(rng, 4, 32, 200))


@workload("applications", tol=1e-9, x64=True)
def conjugate_gradient(rng: Rng) -> Case:
    """A screened Poisson problem on a three-dimensional grid."""

    def operator(u):
        p = jnp.pad(u, 1)
        return 6.5 * u - (
            p[2:, 1:-1, 1:-1]
            + p[:-2, 1:-1, 1:-1]
            + p[1:-1, 2:, 1:-1]
            + p[1:-1, :-2, 1:-1]
            + p[1:-1, 1:-1, 2:]
            + p[1:-1, 1:-1, :-2]
        )

    return lambda b: jax.scipy.sparse.linalg.cg(operator, b, tol=0, maxiter=30)[0], (rng.normal(size=(40, 40, 40)),)


@workload("applications", tol=2e-4)
def image_pipeline(rng: Rng) -> Case:
    """Blur each channel, warp, and shrink."""

    def fn(images, angle):
        taps = jnp.exp(-(jnp.arange(-2.0, 3) ** 2) / 2)
        kernel = jnp.tile(jnp.outer(taps, taps)[..., None, None] / taps.sum() ** 2, 3)
        blurred = lax.conv_general_dilated(images, kernel, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"), 3)
        i, j = jnp.mgrid[:192, :256].astype(float)
        where = [i * jnp.cos(angle) - j * jnp.sin(angle), i * jnp.sin(angle) + j * jnp.cos(angle)]
        warp = jax.vmap(lambda plane: jax.scipy.ndimage.map_coordinates(plane, where, 1, "nearest"), 2, 2)
        return jax.image.resize(jax.vmap(warp)(blurred), (len(images), 96, 128, 3), "linear")

    return fn, (rng.random((4, 192, 256, 3), np.float32), np.float32(0.1))


@workload("applications", tol=1e-4)
def state_vector(rng: Rng) -> Case:
    """Layers of one-qubit rotations and phases on fourteen qubits."""

    def fn(angles):
        state = jnp.zeros((2,) * 14, jnp.complex64).at[(0,) * 14].set(1)
        for layer in angles:
            for qubit, angle in enumerate(layer):
                c, s = jnp.cos(angle), jnp.sin(angle)
                gate = jnp.array([[c, -1j * s], [-1j * s, c]])
                state = jnp.moveaxis(jnp.tensordot(gate, state, (1, qubit)), 0, qubit)
            state *= jnp.exp(0.3j * (jnp.arange(2**14) % 7)).reshape(state.shape)
        return jnp.abs(state.ravel()) ** 2

    return fn, (normal(rng, 3, 14),)


@workload("applications", tol=1e-3)
def physics_informed(rng: Rng) -> Case:
    """The gradient of a loss that holds second derivatives of a network."""

    def field(layers, point):
        for w, b in layers[:-1]:
            point = jnp.tanh(point @ w + b)
        return (point @ layers[-1][0])[0]

    def loss(layers, points):
        laplacian = jax.vmap(lambda p: jnp.trace(jax.hessian(field, 1)(layers, p)))(points)
        return ((laplacian - jnp.sin(points).prod(1)) ** 2).mean()

    layers = [(weights(rng, i, o), normal(rng, o, scale=0.1)) for i, o in ((2, 48), (48, 48), (48, 48), (48, 1))]
    return jax.grad(loss), (layers, normal(rng, 1024, 2))
