"""Factorisations, long transforms and sparse products, on each side of the sizes at which their method changes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from jax import lax
from jax.experimental import sparse
from numpy.testing import assert_allclose, assert_array_equal

DTYPES = [np.float32, np.float64, np.complex64, np.complex128]
BATCHES_AND_SIZES = [(1, 7), (2, 17), (1, 48), (1, 61), (1, 290), (5, 7), (19, 16), (9, 29)]

pytestmark = pytest.mark.usefixtures("x64")


def draw(rng, dtype, *shape):
    x = rng.standard_normal(shape)
    return (x + 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else x).astype(dtype)


def assert_close(got, want, dtype, slack=100):
    assert_allclose(got, want, rtol=0, atol=slack * np.finfo(dtype).eps * np.abs(want).max())


@pytest.mark.parametrize("dtype", DTYPES)
def test_cholesky(rng, dtype):
    for batch, size in BATCHES_AND_SIZES:
        root = draw(rng, dtype, batch, size, size)
        a = root @ root.conj().mT + size * np.eye(size, dtype=dtype)
        assert_close(jnp.linalg.cholesky(a), np.linalg.cholesky(a.astype(complex)), dtype)
        a[-1, size // 2, size // 2] = -1
        failed = np.isnan(jnp.linalg.cholesky(a))
        assert failed[-1][np.tril_indices(size)].all() and not failed[:-1].any()


@pytest.mark.parametrize("dtype", DTYPES)
def test_lu(rng, dtype):
    for batch, rows, columns in [(b, n, n) for b, n in BATCHES_AND_SIZES] + [(6, 9, 5), (6, 5, 9), (1, 70, 20)]:
        a = draw(rng, dtype, batch, rows, columns)
        a[0, :, 2] = 0
        factors, swaps, order = map(np.asarray, lax.linalg.lu(a))
        steps = min(rows, columns)
        lower = np.tril(factors[..., :steps], -1) + np.eye(rows, steps)
        assert_close(lower @ np.triu(factors[:, :steps]), np.take_along_axis(a, order[..., None], 1), dtype, 20 * rows)
        assert np.abs(lower).max() <= 1.5
        if rows == columns < 50 and batch > 1:
            assert_array_equal(swaps[-1], scipy.linalg.lu_factor(a[-1])[1])


@pytest.mark.parametrize("dtype", DTYPES)
def test_triangular_solve(rng, dtype):
    for batch, size in BATCHES_AND_SIZES:
        for columns in (1, 1, 2, 7, 75):
            lower, transposed, unit = map(bool, rng.integers(2, size=3))
            a = draw(rng, dtype, batch, size, size) / size + np.eye(size, dtype=dtype) * (2 + draw(rng, dtype) / 4)
            b = draw(rng, dtype, batch, size, columns)
            kept = np.tri(size, k=-unit, dtype=bool)
            kept = kept if lower else kept.T
            triangle = np.where(kept, a, np.eye(size) * unit).astype(complex)
            options = {"lower": lower, "transpose_a": transposed, "unit_diagonal": unit}
            got = lax.linalg.triangular_solve(np.where(kept, a, np.nan), b, left_side=True, **options)
            assert_close(got, np.linalg.solve(triangle.mT if transposed else triangle, b), dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(256,), (3, 17 * 19), (2, 1009), (9, 9000), (4, 1 << 16), (2 * 3**7,), (3**7,)])
def test_long_transforms(rng, dtype, shape):
    x = draw(rng, dtype, *shape)
    z = x + 1j * draw(rng, dtype, *shape)
    assert_close(jnp.fft.fft(z), np.fft.fft(z.astype(complex)), dtype, 10)
    assert_close(jnp.fft.ifftn(z), np.fft.ifftn(z.astype(complex)), dtype, 10)
    assert_close(jnp.fft.rfft(x), np.fft.rfft(x.astype(float)), dtype, 10)
    assert_close(jnp.fft.irfft(jnp.fft.rfft(x), shape[-1]), x, dtype, 20)
    assert_close(jnp.fft.fftn(z.T), np.fft.fftn(z.T.astype(complex)), dtype, 10)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [(), (3,), (45,)])
def test_sparse_product(rng, dtype, width):
    dense = rng.integers(-3, 4, (3000, 200)).astype(dtype) * (rng.random((3000, 200)) < 0.08)
    dense[5:9] = 0
    x = rng.integers(-3, 4, (200, *width)).astype(dtype)
    assert_array_equal(sparse.BCSR.from_scipy_sparse(scipy.sparse.csr_array(dense)) @ x, dense @ x)
    padded = sparse.BCSR.fromdense(dense[:20], nse=1000)
    assert_array_equal(jax.jit(lambda a, x: a @ x)(padded, x), dense[:20] @ x)


def test_bits_depend_on_neither_the_isa_nor_the_threads(run_script):
    script = """
        import hashlib
        rng, digest = np.random.default_rng(0), hashlib.sha256()
        for shape in [(21, 9, 9), (40, 40), (150, 150)]:
            real = rng.standard_normal(shape, "f")
            for a in (real, real + 1j * real.mT):
                digest.update(np.asarray(jnp.linalg.cholesky(a @ a.conj().mT + np.eye(shape[-1], dtype="f"))))
                for columns in (1, 3, shape[-1]):
                    digest.update(np.asarray(jnp.linalg.solve(a, a[..., :columns] + 1)))
        digest.update(np.asarray(jnp.fft.fft(rng.standard_normal((2, 45_000), "f"))))
        print(digest.hexdigest())
    """
    assert run_script(script, HOTFORGE_ISA="portable", HOTFORGE_NUM_THREADS=1) == run_script(
        script, HOTFORGE_NUM_THREADS=5
    )
