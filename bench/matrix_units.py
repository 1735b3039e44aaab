"""Workloads in the types that a GPU's matrix units take: `compare.py --workloads matrix_units.py`.

A result that is rounded to 16 bits may differ by a last place or two, so those tolerances are a few such places.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from workloads import Case, Rng, normal, weights, workload

BF16 = jnp.bfloat16


@workload("products", tol=1e-2)
def matmul_bf16(rng: Rng) -> Case:
    return jnp.matmul, (normal(rng, 4096, 4096).astype(BF16), normal(rng, 4096, 4096).astype(BF16))


@workload("products", tol=2e-3)
def matmul_f16(rng: Rng) -> Case:
    return lambda a, b: a.T @ b, (
        normal(rng, 3000, 1000).astype(np.float16),
        normal(rng, 3000, 2000).astype(np.float16),
    )


@workload("products", tol=0)
def matmul_int8(rng: Rng) -> Case:
    a, b = (rng.integers(-128, 128, (4096, 4096), np.int8) for _ in range(2))
    return lambda a, b: jnp.matmul(a, b.T, preferred_element_type=np.int32), (a, b)


@workload("products", tol=2e-3)
def matmul_tf32(rng: Rng) -> Case:
    return lambda a, b: jnp.matmul(a, b, precision="high"), (normal(rng, 2048, 2048), normal(rng, 2048, 2048))


@workload("layers", tol=5e-2)
def mlp_bf16(rng: Rng) -> Case:
    def fn(x, layers):
        for up, bias, down in layers:
            x += jax.nn.gelu(x @ up + bias) @ down
        return x

    layers = [(weights(rng, 512, 2048), normal(rng, 2048, scale=0.1), weights(rng, 2048, 512)) for _ in range(2)]
    return fn, jax.tree.map(lambda x: x.astype(BF16), (normal(rng, 1024, 512), layers))


@workload("layers", tol=3e-2)
def convnet_bf16(rng: Rng) -> Case:
    def fn(x, layers):
        for kernel, bias in layers:
            x = lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
            x = jax.nn.relu(x + bias)
        return x

    layers = [(weights(rng, 3, 3, i, o), normal(rng, o, scale=0.1)) for i, o in ((64, 128), (128, 128))]
    return fn, jax.tree.map(lambda x: x.astype(BF16), (normal(rng, 16, 56, 56, 64), layers))


@workload("layers", tol=0)
def dense_int8(rng: Rng) -> Case:
    def fn(x, w, bias):
        return jnp.clip((jnp.matmul(x, w, preferred_element_type=np.int32) + bias) >> 11, 0, 127).astype(np.int8)

    x, w = (rng.integers(-128, 128, shape, np.int8) for shape in ((2048, 1024), (1024, 1024)))
    return fn, (x, w, rng.integers(-999, 999, 1024, np.int32))


@workload("attention", tol=5e-2)
def attention_bf16(rng: Rng) -> Case:
    return jax.nn.dot_product_attention, tuple(normal(rng, 4, 1024, 16, 64).astype(BF16) for _ in range(3))


@workload("attention", tol=5e-2)
def causal_grouped_attention_bf16(rng: Rng) -> Case:
    def fn(q, k, v):
        return jax.nn.dot_product_attention(q, k, v, is_causal=True)

    return fn, tuple(normal(rng, 2, 2048, heads, 128).astype(BF16) for heads in (16, 4, 4))
