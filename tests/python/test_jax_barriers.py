"""optimization_barrier, and jax.checkpoint, which relies on it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

barrier = lax.optimization_barrier


def rounding_error(a, b, product):
    """Zero, unless the product is fused into the subtraction."""
    return barrier(a * b) - product


@pytest.mark.parametrize("size", [1, 7, 100_000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "place",
    [
        rounding_error,
        lambda a, b, product: lax.fori_loop(0, 3, lambda _, total: total + rounding_error(a, b, product), 0 * a),
        lambda a, b, product: lax.cond(a[0] < 100, rounding_error, lambda *_: a, a, b, product),
        lambda a, b, product: lax.map(lambda each: rounding_error(*each), (a, b, product)),
        lambda a, b, product: rounding_error(a + 0j, b + 0j, product),
    ],
    ids=["plain", "loop", "branch", "scalars", "complex"],
)
def test_a_product_stays_rounded(rng, x64, place, dtype, size):
    a, b = rng.standard_normal((2, size)).astype(dtype)
    assert_array_equal(jax.jit(place)(a, b, a * b), 0)


def test_a_product_stays_rounded_in_a_reducer(rng):
    x = rng.standard_normal(500).astype(np.float32)
    update = jax.jit(lambda x, y: y.at[np.arange(500)].apply(lambda v: barrier(v * v) - 1))
    assert_array_equal(update(x, x), x * x - 1)
    total = jax.jit(lambda x: lax.reduce(x, 0, lambda a, b: sum(barrier((a, b))), [0]))
    assert total(np.arange(1000)) == 499_500


def test_any_values_pass_and_an_update_leaves_the_operand_alone():
    values = (np.arange(3), np.zeros((0, 2), bool), np.complex64([1j]), np.arange(4).astype(jnp.int4), np.float16(2))
    for got, wanted in zip(jax.jit(barrier)(values), values, strict=True):
        assert_array_equal(got, wanted)

    def both(x):
        y = x + 1
        return barrier(y).at[0].set(9), y

    updated, plain = jax.jit(both, donate_argnums=0)(jnp.zeros(5000))
    assert (updated[0], updated[1], plain[0]) == (9, 1, 1)


def test_checkpoints_save_memory_and_keep_the_gradient(rng):
    def block(h, w):
        for _ in range(4):
            h = jnp.tanh(h @ w)
        return h

    def compiled(layer):
        def loss(weights, h):
            for w in weights:
                h = layer(h, w)
            return h.sum()

        return jax.jit(jax.grad(loss)).lower(*args).compile()

    args = list(rng.standard_normal((12, 32, 32), np.float32) / 5), rng.standard_normal((2048, 32), np.float32)
    plain, saving = compiled(block), compiled(jax.checkpoint(block))
    assert saving.memory_analysis().temp_size_in_bytes < plain.memory_analysis().temp_size_in_bytes / 2
    assert_allclose(saving(*args), plain(*args), rtol=1e-3, atol=1e-2)


def test_shards_pass_a_barrier_where_they_are(run_script):
    script = """
        mesh = jax.make_mesh((2,), ("i",), (jax.sharding.AxisType.Auto,))
        x = np.arange(8.0).reshape(2, 4)
        rows, columns = (jax.device_put(x, jax.NamedSharding(mesh, s)) for s in (jax.P("i"), jax.P(None, "i")))
        got = jax.jit(lambda a, b: jax.lax.optimization_barrier((a + 1, b * 2, (a * a).sum())))(rows, columns)
        for value, wanted in zip(got, (x + 1, x * 2, 140), strict=True):
            np.testing.assert_array_equal(value, wanted)
        print(*(value.addressable_shards[0].data.shape for value in got))
    """
    assert run_script(script, HOTFORGE_NUM_DEVICES=2).strip() == "(1, 4) (2, 2) ()"
