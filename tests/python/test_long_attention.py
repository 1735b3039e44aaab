"""Attention that is computed a part at a time: its values and gradients against NumPy, and its memory."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

MB = 1 << 20
FILLER = -1e30


def attend(q, k, v, mask, bias):
    """On [head, position, feature], where several heads of `q` may share one of `k` and `v`."""
    k, v = (jnp.repeat(x, len(q) // len(x), 0) for x in (k, v))
    scores = jnp.einsum("hqd,hkd->hqk", q, k) + bias
    return jax.nn.softmax(jnp.where(mask, scores, FILLER)) @ v


def by_hand(q, k, v, mask, bias, cotangent):
    share = len(q) // len(k)
    q, k, v = q.astype(float), k.astype(float).repeat(share, 0), v.astype(float).repeat(share, 0)
    scores = np.where(mask, q @ k.mT + bias, FILLER)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    back = cotangent @ v.mT
    back = mask * weights * (back - (weights * back).sum(-1, keepdims=True))
    shared = [x.reshape(-1, share, *x.shape[1:]).sum(1) for x in (back.mT @ q, weights.mT @ cotangent)]
    return weights @ v, back @ k, *shared, back.sum((0, 1))


MASKS = {
    "none": lambda xp, rows, keys, valid: True,
    "causal": lambda xp, rows, keys, valid: xp.tril(xp.ones((rows, keys), bool)),
    "constant": lambda xp, rows, keys, valid: np.tri(rows, keys, 5, dtype=bool),
    "window": lambda xp, rows, keys, valid: (xp.arange(rows)[:, None] - 99 < xp.arange(keys))
    & xp.tri(rows, keys, dtype=bool),
    # The first rows may see no key, and so take the mean of all.
    "padded": lambda xp, rows, keys, valid: (xp.arange(rows)[:, None] >= xp.arange(keys)) & valid,
}


@pytest.mark.parametrize(
    ("mask", "heads", "shared", "rows", "keys"),
    [(name, 2, 1, 600, 650) for name in MASKS if name != "none"]
    + [
        ("none", 1, 1, 3011, 2850),
        ("none", 1, 1, 70, 121_000),
        ("none", 54, 27, 400, 390),
        ("padded", 11, 11, 900, 900),
    ],
)
def test_values_and_gradients(rng, mask, heads, shared, rows, keys):
    q, cotangent = rng.standard_normal((2, heads, rows, 4), np.float32)
    k, v = rng.standard_normal((2, shared, keys, 4), np.float32)
    bias, valid = rng.standard_normal(keys, np.float32), np.arange(keys) >= 70

    @jax.jit
    def both(q, k, v, bias, valid, cotangent):
        allowed = MASKS[mask](jnp, rows, keys, valid)
        result, back = jax.vjp(lambda q, k, v, bias: attend(q, k, v, allowed, bias), q, k, v, bias)
        return result, *back(jnp.flip(jnp.flip(cotangent + 0 * result, 1), 1))

    want = by_hand(q, k, v, MASKS[mask](np, rows, keys, valid), bias, cotangent)
    for ours, theirs in zip(both(q, k, v, bias, valid, cotangent), want, strict=True):
        assert_allclose(ours, theirs, atol=2e-5 * abs(theirs).max())


def compiled(function, *shapes, dtype=np.float32):
    return jax.jit(function).lower(*[jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]).compile()


@pytest.mark.parametrize("length", [2560, 5000, 16_384])
@pytest.mark.parametrize(
    ("shared", "dtype", "options"),
    [(4, np.float32, {}), (2, np.float32, {"is_causal": True}), (1, jnp.bfloat16, {"local_window_size": 3000})],
)
def test_memory_is_linear(length, shared, dtype, options):
    def forward(q, k, v):
        return jax.nn.dot_product_attention(q, k, v, **options)

    def loss(q, k, v):
        return jnp.square(forward(forward(q, k, v), k, v) if length < 9999 else forward(q, k, v)).sum()

    shapes = (1, length, 4, 64), (1, length, shared, 64), (1, length, shared, 64)
    for function, most in [(forward, 64 * MB), (jax.grad(loss, (0, 1, 2)), 256 * MB)]:
        assert compiled(function, *shapes, dtype=dtype).memory_analysis().temp_size_in_bytes < most


def test_a_causal_mask_saves_work():
    def operations(causal):
        def forward(q, k, v):
            return jax.nn.dot_product_attention(q, k, v, is_causal=causal)

        return compiled(forward, *[(1, 1024, 2, 64)] * 3).cost_analysis()["flops"]

    assert operations(True) < 0.65 * operations(False)


def test_other_sums_over_all_pairs(rng):
    x, y = rng.standard_normal((2300, 3), np.float32), rng.standard_normal((2100, 3), np.float32)

    def summaries(xp, x, y):
        distances = (x * x).sum(1)[:, None] + (y * y).sum(1) - 2 * x @ y.T
        kernel = xp.exp(-distances)
        return distances.min(0), distances.max(1), kernel.sum(), (kernel / kernel.sum(0)) @ y

    function = compiled(lambda x, y: summaries(jnp, x, y), x.shape, y.shape)
    assert function.memory_analysis().temp_size_in_bytes < 16 * MB
    for ours, theirs in zip(function(x, y), summaries(np, x.astype(float), y.astype(float)), strict=True):
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
