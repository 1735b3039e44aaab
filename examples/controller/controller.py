"""A controller that swings a pendulum up and holds it there, compiled for main.c.

JAX_PLATFORMS=hotforge python controller.py
cc main.c controller.a -lm -pthread -o pendulum && ./pendulum
"""

import hotforge
import jax
import jax.numpy as jnp

STEP = 0.02  # seconds
MOST_TORQUE = 3.0  # Gravity pulls harder, so the pendulum has to swing.


def advance(state: jax.Array, torque: jax.Array, gravity: jax.Array) -> jax.Array:
    """The state is the angle from upright, and its rate."""
    rate = state[1] + STEP * (gravity * jnp.sin(state[0]) + torque)
    return jnp.stack([state[0] + STEP * rate, rate])


def balancing_gain(gravity: jax.Array) -> jax.Array:
    """The optimal linear feedback near the top: differentiate the model there, and iterate Riccati's equation."""
    a, b = jax.jacobian(advance, argnums=(0, 1))(jnp.zeros(2), 0.0, gravity)

    def gain(cost: jax.Array) -> jax.Array:
        return b @ cost @ a / (0.1 + b @ cost @ b)

    def look_further(_: jax.Array, cost: jax.Array) -> jax.Array:
        return jnp.eye(2) + a.T @ cost @ (a - jnp.outer(b, gain(cost)))

    return gain(jax.lax.fori_loop(0, 200, look_further, jnp.eye(2)))


def control(state: jax.Array, gravity: jax.Array) -> jax.Array:
    angle, rate = jnp.arctan2(jnp.sin(state[0]), jnp.cos(state[0])), state[1]
    missing_energy = gravity * (1 - jnp.cos(angle)) - rate**2 / 2
    balancing = -balancing_gain(gravity) @ jnp.stack([angle, rate])
    return jnp.clip(jnp.where(jnp.abs(angle) < 0.4, balancing, missing_energy * rate), -MOST_TORQUE, MOST_TORQUE)


if __name__ == "__main__":
    hotforge.compile_library(control, jnp.zeros(2), jnp.float32(0), path="controller.a")
