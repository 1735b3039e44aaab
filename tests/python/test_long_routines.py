"""One long sort, scan or FFT is shared between threads, and keeps the bits that one thread gives."""


def test_against_numpy_and_one_thread(run_script):
    script = """
        import hashlib
        from numpy.testing import assert_allclose, assert_array_equal

        rng, size, digest = np.random.default_rng(0), 700_001, hashlib.sha256()

        def run(fn, x):
            result = np.asarray(jax.jit(fn)(x))
            digest.update(result.tobytes())
            return result

        normal = rng.standard_normal(size, np.float32)
        ties = rng.integers(-50, 50, size, np.int32)
        for x in (normal, ties):
            assert_array_equal(run(jnp.argsort, x), np.argsort(x, kind="stable"))
            assert_array_equal(run(lambda x: jax.lax.top_k(x, 300)[1], x), np.argsort(-x, kind="stable")[:300])
            assert_array_equal(run(jax.lax.cummax, x), np.maximum.accumulate(x))
        assert_array_equal(run(lambda x: jax.lax.cumsum(x, reverse=True), ties), np.cumsum(ties[::-1])[::-1])

        # Sums that never round, that sometimes do, and that always do. NumPy adds one element after another.
        wild = np.where(np.arange(size) == 600_000, np.inf, normal * np.exp(8 * normal[::-1]))
        for x in (ties.astype(np.float32), normal, wild, np.full(size, -0.0, np.float32)):
            for step in (1, -1):
                want = np.cumsum(x[::step], dtype=np.float64)[::step].astype(np.float32)
                assert run(lambda x: jax.lax.cumsum(x, reverse=step < 0), x).tobytes() == want.tobytes()

        table = ties[:700_000].reshape(-1, 100)
        assert_array_equal(run(lambda x: jnp.cumsum(x, axis=0), table), np.cumsum(table, axis=0))
        rows = normal[:90_000].reshape(300, 300)
        square = rows @ rows.T + 300 * np.eye(300, dtype=np.float32)
        solved = run(lambda a: jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(a), True), a[:, :50]), square)
        assert_allclose(solved, np.eye(300, 50), atol=1e-5)

        for shape in [(2**17,), (3 * 5 * 7 * 512,), (40_009,), (3, 2**15)]:
            x = normal[: np.prod(shape)].reshape(shape)
            assert_allclose(run(jnp.fft.rfft, x), np.fft.rfft(x.astype(np.float64)), atol=2e-3)
            assert_allclose(run(jnp.fft.ifft, x), np.fft.ifft(x.astype(np.float64)), atol=1e-7)
        print(digest.hexdigest())
    """
    assert run_script(script, HOTFORGE_NUM_THREADS=1) == run_script(script, HOTFORGE_NUM_THREADS=5)
