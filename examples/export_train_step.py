"""Export a training step from JAX, for train.cpp: python export_train_step.py train_step.mlirbc"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp

Parameters = list[jax.Array]


def loss(parameters: Parameters, x: jax.Array, y: jax.Array) -> jax.Array:
    w1, b1, w2, b2 = parameters
    return jnp.mean((jnp.tanh(x @ w1 + b1) @ w2 + b2 - y) ** 2)


def step(x: jax.Array, y: jax.Array, parameters: Parameters) -> tuple[jax.Array, Parameters]:
    value, gradients = jax.value_and_grad(loss)(parameters, x, y)
    return value, [p - 0.05 * g for p, g in zip(parameters, gradients, strict=True)]


if __name__ == "__main__":
    batch = jax.ShapeDtypeStruct((64, 1), jnp.float32)
    parameters = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in [(1, 16), (16,), (16, 1), (1,)]]
    exported = jax.export.export(jax.jit(step))(batch, batch, parameters)
    Path(sys.argv[1]).write_bytes(exported.mlir_module_serialized)
