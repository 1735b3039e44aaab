"""Where native code takes another way than the interpreter does."""


def test_values(run_script):
    run_script(
        """
        from jax import lax
        from numpy.testing import assert_allclose, assert_array_equal
        from scipy import special
        rng = np.random.default_rng(0)

        # Strided, padded and gathered arrays.
        def move(xp, x, order):
            stacks = [xp.stack([xp.maximum(x[i], x[0]) for i in range(n)], 1) for n in (2, 3, 5)]
            return *stacks, *(xp.pad(part, 3) for part in (x, x[:, ::2], x[:, order], x[:, ::-1]))

        for dtype in (np.bool_, np.int16, np.float32):
            x, order = rng.integers(2, size=(5, 1003)).astype(dtype), np.arange(1003) * 7 % 1003
            for got, want in zip(jax.jit(move, static_argnums=0)(jnp, x, order), move(np, x, order)):
                assert_array_equal(got, want)

        # Sums of a few columns, whose long vectors are strided.
        for dtype, width in ((np.float32, 3), (np.float32, 4), (np.float64, 2), (np.float64, 4), (np.int8, 4)):
            x = rng.integers(-3, 4, (1024, width)).astype(dtype)
            with jax.enable_x64(True):
                got = jax.jit(lambda x, i: lax.dynamic_slice_in_dim(x, i, 2, 1).sum())(x, width - 2)
            assert got == x[:, -2:].sum()

        # Integers are divided as floats.
        for dtype in (np.int8, np.uint16, np.int32, np.uint32):
            info = np.iinfo(dtype)
            ends = [info.min + 1, info.max, info.max - 1, 1, 2, 3, 7]
            values = np.array([*ends, *rng.integers(info.min, info.max, 40) >> rng.integers(info.bits - 2, size=40)])
            a, b = (x.ravel() for x in np.meshgrid(values, values[values != 0]))
            assert_array_equal(lax.rem(a.astype(dtype), b.astype(dtype)), np.fmod(a, b))
            assert_array_equal(lax.div(a.astype(dtype), b.astype(dtype)), (a - np.fmod(a, b)) // b)

        # Every f16, and every f32 halfway between two.
        halves = np.arange(1 << 16).astype(np.uint16).view(np.float16)
        assert_array_equal(jnp.asarray(halves).astype("float32"), halves.astype("float32"))
        between = (halves[:-1].astype("float32") + halves[1:]) / 2
        assert_array_equal(jnp.asarray(between).astype("float16"), between.astype("float16"))

        # A side of a select is skipped where no lane chooses it: in runs, alone, and never.
        x = np.float32([*rng.uniform(-9, -1, 100), *rng.uniform(1, 9, 100), *rng.uniform(-9, 9, 301)])
        got = jax.jit(lambda x: jnp.where(x > 0, lax.lgamma(x), lax.erfc(x)))(x)
        assert_allclose(got, np.where(x > 0, special.gammaln(x.astype(float)), special.erfc(x)), rtol=1e-6)
        """,
        HOTFORGE_TIER="native",
    )
