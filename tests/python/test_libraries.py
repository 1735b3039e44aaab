"""Real programs from JAX's libraries, each with an answer that is known in closed form."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

SLOPE = np.float32([[1.5], [-2.0], [0.5]])


def fit(params, predict, rng):
    import optax

    x = rng.normal(size=(64, 3)).astype(np.float32)
    optimizer = optax.chain(optax.clip_by_global_norm(5.0), optax.adam(optax.cosine_decay_schedule(0.1, 400)))

    @jax.jit
    def step(params, state):
        updates, state = optimizer.update(
            jax.grad(lambda p: optax.l2_loss(predict(p, x), x @ SLOPE).mean())(params), state
        )
        return optax.apply_updates(params, updates), state

    state = optimizer.init(params)
    for _ in range(400):
        params, state = step(params, state)
    assert_allclose(predict(params, np.eye(3, dtype=np.float32)), SLOPE, atol=1e-3)


def test_flax_and_optax_fit_a_line(rng):
    import flax.linen as nn

    model = nn.Sequential([nn.Dense(8), nn.Dense(1)])
    fit(model.init(jax.random.key(0), jnp.ones((1, 3))), model.apply, rng)


def test_equinox_and_optax_fit_a_line(rng):
    import equinox as eqx

    fit(eqx.nn.Linear(3, 1, key=jax.random.key(0)), lambda model, x: jax.vmap(model)(x), rng)


def test_diffrax_solves_and_differentiates_a_decay(x64):
    import diffrax

    def final(rate, solver):
        term, steps = diffrax.ODETerm(lambda t, y, _: -rate * y), diffrax.PIDController(rtol=1e-8, atol=1e-10)
        return diffrax.diffeqsolve(term, solver, 0, 2, 0.1, jnp.ones(2), stepsize_controller=steps).ys[-1, 0]

    for solver in (diffrax.Tsit5(), diffrax.Kvaerno5()):
        assert_allclose(jax.value_and_grad(final)(0.7, solver), (np.exp(-1.4), -2 * np.exp(-1.4)), rtol=1e-5)


def test_numpyro_recovers_a_conjugate_posterior():
    import numpyro

    dist = numpyro.distributions

    def model():
        numpyro.sample("heads", dist.Binomial(20, numpyro.sample("bias", dist.Beta(2, 2))), obs=14)

    mcmc = numpyro.infer.MCMC(numpyro.infer.NUTS(model), num_warmup=500, num_samples=6000, progress_bar=False)
    mcmc.run(jax.random.key(0))
    samples = mcmc.get_samples()["bias"]
    assert_allclose((samples.mean(), samples.std()), (16 / 24, np.sqrt(16 * 8 / 24**2 / 25)), atol=0.008)


def test_blackjax_samples_a_gaussian():
    import blackjax

    mean, scale = np.float32([1, -2]), np.float32([0.5, 2])
    nuts = blackjax.nuts(lambda x: -0.5 * (((x - mean) / scale) ** 2).sum(), 0.4, scale**2)

    def step(state, key):
        state, _ = nuts.step(key, state)
        return state, state.position

    samples = jax.lax.scan(step, nuts.init(jnp.zeros(2)), jax.random.split(jax.random.key(0), 8000))[1]
    assert_allclose((samples.mean(0), samples.std(0)), (mean, scale), atol=0.12)
