"""Random programs against NumPy, for machines that have only a wheel. SEEDS says how many.

Every array holds whole numbers from -8 to 8, so that each type and each order of summation gives the same answer.
"""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

jax.config.update("jax_enable_x64", True)

TYPES = [np.float32, np.float32, np.float64, np.int32, np.int8, np.float16, jnp.bfloat16]
SIZES = [1, 2, 3, 4, 7, 8, 16, 24, 33, 64, 100, 128, 257, 1024, 5000]
MOST_ELEMENTS = 300_000


class Program:
    """Draws the same steps from a seed whether `xp` is NumPy or JAX. NumPy computes in int64."""

    def __init__(self, xp, seed, inputs):
        self.xp, self.rng, self.inputs, self.drawn = xp, np.random.default_rng(seed), inputs, 0
        self.dtype = self.choose(TYPES)
        self.sum_type = np.int32 if np.issubdtype(self.dtype, np.integer) else np.promote_types(self.dtype, np.float32)

    def choose(self, options):
        return options[self.rng.integers(len(options))]

    def size(self, others):
        return self.choose([size for size in SIZES if size == 1 or size * others <= MOST_ELEMENTS])

    def input(self, *shape):
        self.drawn += 1
        if self.xp is jnp:
            return self.inputs[self.drawn - 1]
        values = np.random.default_rng(self.drawn).integers(-8, 9, shape)
        self.inputs.append(values.astype(self.dtype))
        return values

    def wide(self, x):
        return x if self.xp is np else x.astype(self.sum_type)

    def small(self, x):
        x = (x.astype(np.int64) + 8) % 17 - 8
        return x if self.xp is np else x.astype(self.dtype)

    def elementwise(self, x, axis):
        other = self.input(*(self.choose([size, size, 1]) for size in x.shape))
        return self.small(self.choose([self.xp.add, self.xp.multiply, self.xp.maximum])(x, other))

    def transpose(self, x, axis):
        return x.transpose(tuple(map(int, self.rng.permutation(x.ndim))))

    def part(self, x, axis):
        start, step = int(self.rng.integers((x.shape[axis] + 1) // 2)), self.choose([1, 1, 2, -1])
        return x[(slice(None),) * axis + (slice(start, None) if step == 1 else slice(None, None, step),)]

    def join(self, x, axis):
        return self.xp.concatenate([self.xp.roll(x, 1, axis), x], axis) if 2 * x.size <= MOST_ELEMENTS else x

    def centre(self, x, axis):
        fold = self.choose([self.xp.sum, self.xp.max, self.xp.argmax])
        return self.small(self.wide(x) - fold(self.wide(x), axis, keepdims=True))

    def running(self, x, axis):
        return self.small(self.xp.cumsum(self.wide(x), axis))

    def order(self, x, axis):
        return self.small(self.xp.argsort(x, axis, stable=True))

    def product(self, x, axis):
        x = self.xp.moveaxis(x, axis, -1)
        depth = x.shape[-1]
        columns = self.size(max(x.size // depth, depth))
        other = self.input(depth, columns) if self.rng.integers(2) else self.input(columns, depth).T
        return self.small(x @ other if self.xp is np else jnp.matmul(x, other, preferred_element_type=self.sum_type))

    def gather(self, x, axis):
        return self.xp.take(x, self.rng.integers(x.shape[axis], size=self.size(x.size // x.shape[axis])), axis)

    def scatter(self, x, axis):
        rows, total = self.rng.integers(len(x), size=len(x)), self.wide(x)
        if self.xp is jnp:
            return self.small(total.at[rows].add(total))
        np.add.at(total := total.copy(), rows, x)
        return self.small(total)

    def loop(self, x, axis):
        def step(i, x):
            return self.small(self.xp.roll(self.wide(x), 1, axis) + i + self.wide(x).max())

        if self.xp is jnp:
            return lax.fori_loop(0, 3, step, x)
        return step(2, step(1, step(0, x)))

    def run(self):
        shape = []
        for _ in range(self.rng.integers(1, 4)):
            shape.append(self.size(int(np.prod(shape))))
        arrays = [self.input(*shape)]
        steps = [self.elementwise, self.transpose, self.part, self.join, self.centre, self.running, self.order]
        steps += [self.product, self.product, self.gather, self.scatter, self.loop]
        for _ in range(self.rng.integers(2, 7)):
            x = self.choose(arrays[-2:])
            arrays.append(self.choose(steps)(x, int(self.rng.integers(x.ndim))))
        return arrays[-2:]


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", "20"))))
def test_random_program(seed):
    inputs = []
    want = Program(np, seed, inputs).run()
    got = jax.jit(lambda inputs: Program(jnp, seed, inputs).run())(inputs)
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_array_equal(np.asarray(ours).astype(np.int64), theirs)
