import jax
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

pytestmark = pytest.mark.usefixtures("x64")


def digamma(x):
    """SciPy's own reflection loses digits beside a pole."""
    with np.errstate(divide="ignore"):
        return np.where(x > 0, special.digamma(x), special.digamma(1 - x) - np.pi / np.tan(np.pi * (x - np.round(x))))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("ours", "theirs"), [(lax.lgamma, special.gammaln), (lax.digamma, digamma)])
def test_values(rng, dtype, ours, theirs):
    positive = np.concatenate([rng.uniform(0, 12, 20_000), 10 ** rng.uniform(-30, 30, 5000), np.arange(1, 40) / 4])
    x = np.concatenate([positive, -rng.uniform(0, 30, 5000), -(10 ** rng.uniform(-30, 0, 500))]).astype(dtype)
    x = x[(x > 0) | (x != np.round(x))]
    # The slack is for SciPy's own error, which near a zero is not relative.
    assert_allclose(ours(x), theirs(x.astype(float)), rtol=max(np.finfo(dtype).eps, 2e-15), atol=1e-14)


def test_relative_accuracy_at_the_positive_zeros():
    step = 2.0**-40
    assert_allclose(lax.lgamma(np.array([1 + step, 2 - step])), [-np.euler_gamma * step, (np.euler_gamma - 1) * step])
    assert_allclose(lax.digamma(1.4616321449683622), -9.2412655217294275e-17, rtol=1e-14)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_poles_and_infinities(dtype):
    x = np.array([-1, -2048, -np.inf, np.inf, np.nan, 0, -0.0, 1, 2], dtype)
    inf, nan = np.inf, np.nan
    assert_array_equal(lax.lgamma(x), [inf, inf, inf, inf, nan, inf, inf, 0, 0])
    assert_array_equal(lax.digamma(x[:5]), [nan, nan, nan, inf, nan])
    assert_array_equal(lax.digamma(x[5:7]), [-inf, inf] if hasattr(jax._src.lax, "digamma") else [nan, nan])


def test_they_stay_whole():
    text = jax.jit(jax.value_and_grad(lax.lgamma)).lower(2.5).as_text()
    assert "hotforge.lgamma" in text and "hotforge.digamma" in text
