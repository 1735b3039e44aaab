"""Updates of arrays in loops and branches: their values, and that they stay in place."""

import jax
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal


def whole(rng, dtype, *shape):
    x = rng.integers(-3, 4, shape)
    return (x + 1j * rng.integers(-3, 4, shape) if np.dtype(dtype).kind == "c" else x).astype(dtype)


def temporary_bytes(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.complex64])
def test_a_chain_of_banded_updates(rng, dtype):
    def step(_, x):
        y = x.at[:, 1:].add(2 * x[:, :-1]).at[:, :, :-2].subtract(x[:, :, 2:])
        return y.at[1:-1, :, 3:].multiply(-1)

    x = whole(rng, dtype, 9, 21, 37)
    want = x
    for _ in range(3):
        old, want = want, want.copy()
        want[:, 1:] += 2 * old[:, :-1]
        want[:, :, :-2] -= old[:, :, 2:]
        want[1:-1, :, 3:] *= -1
    assert_array_equal(lax.fori_loop(0, 3, step, x), want)
    assert temporary_bytes(lambda x: x.at[:, 1:].add(x[:, :-1]).at[:, :, :-2].subtract(x[:, :, 2:]), x) == 0


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_a_batched_loop_and_branch_update_only_their_own_members(rng, dtype):
    def fill(count, rows):
        def step(state):
            i, rows = state
            both = rows.at[i].add(rows[i - 1]).at[0, 1].set(i.astype(dtype))
            return i + 1, lax.cond((i + count) % 3 == 0, lambda: both, lambda: rows.at[i + 1].set(rows[i]))

        return lax.while_loop(lambda state: state[0] < count, step, (count * 0 + 1, rows))[1]

    counts, rows = np.int32([0, 7, 30, 12]), whole(rng, dtype, 4, 500, 3)
    want = rows.copy()
    for count, own in zip(counts, want, strict=True):
        for i in range(1, count):
            if (i + count) % 3 == 0:
                own[i] += own[i - 1]
                own[0, 1] = i
            else:
                own[i + 1] = own[i]
    assert_array_equal(jax.vmap(fill)(counts, rows), want)


def test_a_batched_loop_keeps_one_copy_of_its_history():
    def fill(count, history):
        step = lambda state: (state[0] + 1, state[1].at[state[0]].set(1.0))  # noqa: E731
        return lax.while_loop(lambda state: state[0] < count, step, (count * 0, history))[1]

    assert temporary_bytes(jax.vmap(fill), np.int32([3, 4]), np.zeros((2, 5000), "f")) < 5000


def test_a_guarded_update_of_a_complex_array(rng):
    def step(i, z):
        return lax.cond(i % 2 == 0, lambda: z.at[i].set(z[i + 1] * 1j), lambda: z)

    z = whole(rng, np.complex64, 400, 8)
    want = z.copy()
    want[0:10:2] = z[1:11:2] * 1j
    assert_array_equal(lax.fori_loop(0, 10, step, z), want)


def test_a_running_sum_of_complex_numbers(rng):
    z = whole(rng, np.complex64, 5, 70)
    assert_array_equal(lax.cumsum(z, 1), z.cumsum(1))


@pytest.mark.parametrize("reverse", [False, True])
def test_outputs_of_a_scan_and_rows_that_a_loop_leaves(rng, reverse):
    x = whole(rng, np.float32, 6, 40)
    sums = lax.scan(lambda total, row: (total + row,) * 2, x[0] * 0, x, reverse=reverse)[1]
    assert_array_equal(sums, np.cumsum(x[::-1], 0)[::-1] if reverse else np.cumsum(x, 0))
    for shift in (-1, 1):
        step = lambda i, y: lax.dynamic_update_index_in_dim(y, x[0] + 9, i + shift, 0, allow_negative_indices=False)  # noqa: B023, E731
        want = np.tile(x[0] + 9, (6, 1))
        want[min(shift, 0)] = x[min(shift, 0)]
        assert_array_equal(lax.fori_loop(0, 6, step, x), want)


@pytest.mark.parametrize(
    "read",
    [
        lambda table, i: table.reshape(-1, 8)[i // 2].reshape(2, 4)[i % 2],
        lambda table, i: lax.cond(i % 2 == 0, lambda: table[i], lambda: table[i] + 0 * table[0]),
    ],
    ids=["reshape", "cond"],
)
def test_the_gradient_of_a_loop_adds_rows_in_place(rng, read):
    table, rows, weights = whole(rng, np.float32, 2000, 4), rng.integers(20, size=30), whole(rng, np.float32, 30, 4)

    def loss(table):
        return lax.scan(lambda h, x: (h + read(table, x[0]) @ x[1], None), 0.0, (rows, weights))[0]

    want = np.zeros_like(table)
    np.add.at(want, rows, weights)
    assert_array_equal(jax.jit(jax.grad(loss))(table), want)
    assert temporary_bytes(jax.grad(loss), table) < table.nbytes
