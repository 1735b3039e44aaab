"""Programs whose plain translation wastes memory or work: their values, and what they store."""

from functools import partial

import hotforge
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

MB = 1 << 20


def whole(rng, *shape, dtype=np.float32):
    return rng.integers(-3, 4, shape).astype(dtype)


def temporary_bytes(function, *shapes, dtype=np.float32):
    arguments = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.complex64])
@pytest.mark.parametrize(
    ("taps", "spacing", "padding", "groups"),
    [
        ((3, 3), (2, 2), (1, 2), 1),
        ((4, 2), (2, 5), (-1, 6), 2),
        ((1, 7), (3, 1), (9, 0), 4),
        ((8, 5), (8, 3), (7, 7), 1),
    ],
)
def test_a_dilated_input(rng, dtype, taps, spacing, padding, groups):
    x, w = whole(rng, 2, 5, 6, 4, dtype=dtype), whole(rng, *taps, 4 // groups, 8, dtype=dtype)
    got = lax.conv_general_dilated(x, w, (1, 1), [padding] * 2, spacing, None, ("NHWC", "HWIO", "NHWC"), groups)
    holes = np.zeros((2, 4 * spacing[0] + 1, 5 * spacing[1] + 1, 4), dtype)
    holes[:, :: spacing[0], :: spacing[1]] = x
    cut = max(0, -padding[0])
    holes = np.pad(holes, [(0, 0), *[(padding[0] + cut, padding[1])] * 2, (0, 0)])[:, cut:, cut:]
    windows = np.lib.stride_tricks.sliding_window_view(holes, taps, (1, 2))
    by_group = zip(np.split(windows, groups, 3), np.split(w, groups, 3), strict=True)
    assert_array_equal(got, np.concatenate([np.einsum("nhwcij,ijco->nhwo", *pair) for pair in by_group], 3))


@pytest.mark.parametrize(("up", "down", "gap"), [(3, 2, 1), (4, 2, 1), (2, 4, 3), (6, 4, 2), (7, 5, 1)])
def test_resampling_by_a_fraction(rng, up, down, gap):
    def resample(x, w):
        return lax.conv_general_dilated(x, w, (down,), [(3, -1)], (up,), (gap,))

    x, w = whole(rng, 1, 2, 30), whole(rng, 3, 2, 5)
    holes = np.zeros((2, 3 + 29 * up), np.float32)
    holes[:, 3::up] = x[0, :, :-1]
    windows = np.lib.stride_tricks.sliding_window_view(holes, 4 * gap + 1, 1)[:, ::down, ::gap]
    assert_array_equal(resample(x, w)[0], np.einsum("cit,oct->oi", windows, w))
    assert temporary_bytes(resample, (1, 64, 4096), (1, 64, 5)) < 8 * MB


def test_a_transposed_convolution_stores_no_zeros():
    assert (
        temporary_bytes(lambda x, w: lax.conv_transpose(x, w, (4, 4), "SAME"), (1, 128, 128, 64), (7, 7, 64, 2))
        < 16 * MB
    )


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16, np.int8, np.complex64])
def test_a_convolution_stores_no_patches(dtype):
    assert (
        temporary_bytes(lambda x, w: lax.conv(x, w, (1, 1), "SAME"), (2, 16, 64, 64), (16, 16, 7, 7), dtype=dtype)
        < 8 * MB
    )


def test_the_gradient_of_a_depthwise_convolution_stores_no_patches():
    def loss(x, w):
        return jnp.sin(lax.conv_general_dilated(x, w, (2, 2), "SAME", feature_group_count=32)).sum()

    assert temporary_bytes(jax.grad(loss, (0, 1)), (4, 32, 64, 64), (32, 1, 7, 7)) < 12 * MB


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
@pytest.mark.parametrize(
    "read",
    [
        lambda t, i: t[i[0]],
        lambda t, i: t[i[0]] - 2 * t[i[1]],
        lambda t, i: t[i].sum(0),
        lambda t, i: t[i[0], i[1] % 4],
    ],
    ids=["row", "two rows", "several rows", "element"],
)
def test_the_gradient_of_a_loop_that_reads_a_table(rng, dtype, read):
    table, positions, weights = whole(rng, 300, 4, dtype=dtype), rng.integers(20, size=(30, 2)), whole(rng, 30, 4)

    def loss(table):
        return lax.scan(lambda h, x: (h + (read(table, x[0]) * x[1]).sum(), None), 0.0, (positions, weights))[0]

    # The loss is linear, so its gradient is its value at each unit table.
    units = np.eye(80).reshape(80, 20, 4)
    want = [sum((read(unit, i) * w).sum() for i, w in zip(positions, weights, strict=True)) for unit in units]
    gradient = jax.jit(jax.grad(loss))
    assert_array_equal(gradient(table).astype(np.float32), np.pad(np.reshape(want, (20, 4)), [(0, 280), (0, 0)]))
    if dtype == np.float32:
        assert gradient.lower(table).compile().memory_analysis().temp_size_in_bytes < table.nbytes


@pytest.mark.parametrize("rows", [1, 8])
def test_a_loop_keeps_no_second_copy_of_weights_past_the_cache(rows):
    def decode(h, *weights):
        return lax.fori_loop(0, 5, lambda _, h: sum(jnp.tanh(h @ w) for w in weights), h)

    assert temporary_bytes(decode, (rows, 2048), *[(2048, 2048)] * 3) < 4 * MB


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, jnp.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize(
    "widths", [((0, 0), (1, 1), (2, 0), (0, 0)), ((1, 0), (0, 0), (0, 0), (0, 3)), ((0, 0), (0, 0), (0, 0), (5, 1))]
)
def test_large_pads(rng, x64, dtype, widths):
    def padded(np_, x, y, fill):
        joined = np_.concatenate([np_.maximum(x, y), x[..., :5], y], 3)
        pads = [np_.pad(part, widths, constant_values=fill) for part in (x, np_.minimum(x, y), joined)]
        return *pads, np_.maximum(pads[1], pads[0]), np_.minimum(x, y)

    x, y = (abs(whole(rng, 3, 17, 9, 24)).astype(dtype) for _ in range(2))
    fill = np.ones((), dtype)
    for got, want in zip(jax.jit(lambda *given: padded(jnp, *given))(x, y, fill), padded(np, x, y, fill), strict=True):
        assert_array_equal(got, want, strict=True)


def test_what_is_padded_goes_straight_to_its_place():
    def smooth(x, y):
        joined = jnp.concatenate([jnp.exp(x), jnp.sin(y)], 2)
        return lax.conv_general_dilated(
            joined[None], jnp.ones((3, 3, 32, 16)), (4, 4), [(1, 1)] * 2, dimension_numbers=("NHWC", "HWIO", "NHWC")
        )

    assert temporary_bytes(smooth, (256, 256, 16), (256, 256, 16)) < 9 * MB


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("shape", "vector", "matrix", "result"),
    [
        ((128, 2), "i", "ij", "j"),
        ((1000, 25), "i", "ij", "j"),
        ((3, 301, 64), "bi", "bij", "bj"),
        ((20, 13, 7), "hi", "hij", "j"),
    ],
)
def test_a_loop_multiplies_by_a_tall_matrix_from_either_side(rng, x64, dtype, shape, vector, matrix, result):
    def products(np_, x, r):
        return np_.einsum(f"{vector},{matrix}->{result}", r, x), np_.einsum(f"{matrix},{vector}->{result}", x, r)

    x, residuals = whole(rng, *shape, dtype=dtype), whole(rng, 3, *shape[:-1], dtype=dtype)
    got = jax.jit(lambda x, rs: lax.map(lambda r: products(jnp, x, r), rs))(x, residuals)
    assert_array_equal(np.stack(got, 1), [products(np, x, r) for r in residuals])


def test_random_numbers_that_a_loop_never_changes_are_drawn_once():
    def add_noise(key, x):
        return lax.fori_loop(0, 5, lambda _, y: y * 3 + jax.random.bits(key, x.shape), x)

    key, x = jax.random.key(1), np.zeros(1 << 15, np.uint32)
    compiled = jax.jit(add_noise).lower(key, x).compile()
    assert_array_equal(compiled(key, x), np.asarray(jax.random.bits(key, x.shape)) * 121)
    before, _, after = compiled.as_text().partition("while")
    assert "xor" in before
    assert "xor" not in after


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_transposes_of_narrow_elements(rng, dtype):
    for shape in [(2, 2048, 32), (3, 65, 17), (1, 300, 9), (2, 31, 100), (1, 257, 131)]:
        x = rng.integers(0, np.iinfo(dtype).max, shape, dtype)
        assert_array_equal(jax.jit(lambda x: x.mT)(x), x.mT)


@pytest.mark.parametrize("shape", [(17, 64, 4), (5, 30, 50), (3, 4, 5, 70)])
def test_an_array_that_is_flattened_and_shifted_is_read_in_order(rng, capsys, shape):
    def shifted(numpy, x):
        flat = (x * 2).ravel()
        return numpy.pad(numpy.diff(flat[101:]), (103, 0))[1:] + numpy.roll(flat, 1234)

    x = whole(rng, *shape)
    assert_array_equal(jax.jit(partial(shifted, jnp))(x), shifted(np, x))
    hotforge.explain(partial(shifted, jnp), x)
    assert "one at a time" not in capsys.readouterr().out


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.complex128])
def test_a_transform_of_columns_transposes_nothing(rng, x64, dtype):
    for shape, axes in [((64, 9), (0,)), ((3, 37, 2, 5), (1,)), ((2, 12, 50, 13), (1, 2)), ((300, 7, 4), (0, 1))]:
        x = (whole(rng, *shape) + (0 if dtype is np.float32 else 1j) * whole(rng, *shape)).astype(dtype)
        for name in ("fftn", "ifftn"):
            compiled = jax.jit(partial(getattr(jnp.fft, name), axes=axes)).lower(x).compile()
            want = getattr(np.fft, name)(x.astype(complex), axes=axes)
            assert_allclose(compiled(x), want, atol=8 * np.finfo(dtype).eps * abs(want).max())
            assert "transpose" not in compiled.as_text()


@pytest.mark.parametrize(("how", "combine"), [("add", np.add), ("max", np.maximum)])
@pytest.mark.parametrize("shape", [(2, 60_000), (13, 9000), (5, 3, 7000), (40, 900, 3)])
def test_colliding_updates_to_the_columns_of_many_rows(rng, how, combine, shape):
    axis = int(np.argmax(shape))
    x, updates = whole(rng, *shape), whole(rng, *shape)
    places = rng.integers(0, 50, shape[axis], np.int32)
    got = jax.jit(lambda x, i, u: getattr(x.at[(slice(None),) * axis + (i,)], how)(u))(x, places, updates)
    want = x.copy()
    combine.at(want, (slice(None),) * axis + (places,), updates)
    assert_array_equal(got, want)


def test_a_function_of_a_mask_is_computed_once_for_each_value(rng):
    def entropies(numpy, mask):
        smoothed = mask.astype(np.float32) * 0.75 + 0.125
        return numpy.log(smoothed) * smoothed + numpy.log(mask.astype(np.float32))

    mask = rng.random((30, 50)) < 0.5
    compiled = jax.jit(partial(entropies, jnp)).lower(mask).compile()
    with np.errstate(divide="ignore"):
        assert_allclose(compiled(mask), entropies(np, mask), rtol=3e-7)
    assert " log(" not in compiled.as_text()


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16])
def test_segment_sums_of_halves_round_once(rng, dtype):
    for shape in [(9000,), (9000, 5)]:
        x, segments = abs(whole(rng, *shape, dtype=dtype)), rng.integers(0, 3, 9000)
        want = np.stack([x[segments == i].astype(float).sum(0) for i in range(3)])
        assert_array_equal(jax.ops.segment_sum(x, segments, 3), want.astype(dtype))


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16, np.complex64])
@pytest.mark.parametrize("row", [(3,), (37,), (50, 4)])
def test_a_few_rows_are_updated_several_times_in_vectors(rng, dtype, row):
    x, updates = whole(rng, 60, *row, dtype=dtype), whole(rng, 7, *row, dtype=dtype)
    x = x + 1j * x[::-1] if dtype is np.complex64 else x
    rows = np.array([5, 59, 5, 0, 60, 5, 0])
    for how, combine in [("add", np.add), ("multiply", np.multiply)]:
        want = np.concatenate([x, x])
        combine.at(want, rows, updates)
        assert_array_equal(jax.jit(lambda x, i, u, how=how: getattr(x.at[i], how)(u))(x, rows, updates), want[:60])


PROGRESSIONS = {
    "frames": lambda n: (3, 7 * n.arange(40)[:, None] + n.arange(90)),
    "many frames": lambda n: (n.arange(600)[:, None] + n.arange(9), 5),
    "backwards": lambda n: (n.arange(700)[:, None], 699 - 3 * n.arange(200)),
    "diagonal": lambda n: (n.arange(650), n.arange(650) + 2),
    "toeplitz": lambda n: (1, n.arange(30)[:, None] - n.arange(30) + 29),
    "repeated": lambda n: (2, 0 * n.arange(20) + 4),
    "split": lambda n: (2, n.arange(600).reshape(3, 10, 20)),
    "merged": lambda n: (2, (2 * n.arange(90)[:, None] + n.arange(8)).ravel()),
    "from the end": lambda n: (1, n.arange(600) - 5),
    "squares": lambda n: (1, n.arange(26) * n.arange(26)),
    "all but the last": lambda n: (1, n.minimum(n.arange(600), 598)),
    "wraps in its type": lambda n: (1, (n.arange(600).astype("uint8") + 3).astype("int32")),
}


@pytest.mark.parametrize("numpy", [np, jnp])
@pytest.mark.parametrize("name", PROGRESSIONS)
def test_indices_that_are_progressions(rng, capsys, numpy, name):
    x, places = whole(rng, 700, 700), PROGRESSIONS[name]
    assert_array_equal(jax.jit(lambda x: x[places(numpy)])(x), x[places(np)])
    updates, want = whole(rng, *x[places(np)].shape), x.copy()
    np.add.at(want, places(np), updates)
    assert_array_equal(jax.jit(lambda x, u: x.at[places(numpy)].add(u))(x, updates), want)
    if name == "frames" and numpy is jnp:  # JAX passes NumPy's arrays as arguments.
        hotforge.explain(lambda x: x[places(numpy)], whole(rng, 4, 700))
        assert "computed places" not in capsys.readouterr().out


def test_a_progression_past_the_end_is_clamped_or_dropped(rng):
    x = whole(rng, 1000)
    assert_array_equal(jax.jit(lambda x: x[2 * jnp.arange(600)])(x), x[np.minimum(2 * np.arange(600), 999)])
    assert_array_equal(jax.jit(lambda x: x.at[2 * jnp.arange(600)].add(1))(x), x + (np.arange(1000) % 2 == 0))


def test_sums_over_matrices_past_the_cache_have_the_same_bits_in_each_tier(run_script):
    script = """
        import hashlib
        jax.config.update("jax_enable_x64", True)
        rng, digest = np.random.default_rng(0), hashlib.sha256()
        def sums(w, x, y):
            return x @ w, w @ y, y + w.sum(0), w.max(1), w.argmax(0), (w * w).sum(0) - w.min(0), (w + 1, (w + 1).sum(0))
        for dtype, rows, columns in [("f4", 1028, 4101), ("f8", 250, 8999), ("f4", 37, 40_003), ("f4", 1501, 523)]:
            arrays = [rng.standard_normal(shape, dtype) for shape in [(rows, columns), rows, columns]]
            wanted = jax.tree.leaves(sums(*[a.astype(float) for a in arrays]))
            for i, want in enumerate(wanted):
                got = np.asarray(jax.jit(lambda *a: jax.tree.leaves(sums(*a))[i : i + 2])(*arrays)[0])
                np.testing.assert_allclose(got, want, atol=20 * np.finfo(dtype).eps * abs(want).max())
                digest.update(got.tobytes())
        print(digest.hexdigest())
    """
    machines = [("interpreter", "avx2", 1), ("native", "avx512", 3), ("native", "portable", 2)]
    digests = {run_script(script, HOTFORGE_TIER=t, HOTFORGE_ISA=i, HOTFORGE_NUM_THREADS=n) for t, i, n in machines}
    assert len(digests) == 1


@pytest.mark.parametrize("order", [(1, 2, 0), (2, 1, 0), (0, 2, 1)])
def test_transposes_cancel_around_elementwise_work(rng, order):
    def there_and_back(x, row, plane):
        y = x.transpose(order)
        return (abs(y * row) - y * (y > plane[:, None])).transpose(np.argsort(order).tolist())

    x = whole(rng, 12, 13, 14)
    first, _, last = x.transpose(order).shape
    arrays = x, whole(rng, last), whole(rng, first, last)
    compiled = jax.jit(there_and_back).lower(*arrays).compile()
    assert_array_equal(compiled(*arrays), there_and_back(*arrays))
    assert compiled.as_text().count(" transpose(") <= 1  # That of the plane.
