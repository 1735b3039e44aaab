"""The files that JAX writes, run by the command: lowered text with its CHLO, and serialized exports."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

TRIGONOMETRIC = ["acos", "asin", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"]


@pytest.fixture
def command(tmp_path):
    def call(program, name, *arguments):
        (tmp_path / "program").write_bytes(program.encode() if isinstance(program, str) else program)
        line = [sys.executable, "-m", "hotforge", name, "program", *arguments]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)

    return call


@pytest.fixture
def run(command, tmp_path):
    """Returns the results, or the error."""

    def call(program, *inputs):
        np.savez(tmp_path / "in.npz", *inputs)
        done = command(program, "run", "in.npz", "-o", "out.npz")
        return list(np.load(tmp_path / "out.npz").values()) if done.returncode == 0 else done.stderr

    return call


@pytest.fixture
def chlo(run):
    """Newer releases of JAX expand some of these ops themselves, so they are written out here."""

    def call(name, *inputs):
        # Its parts do not keep a module alive.
        module = jax.jit(lambda x: x).lower(inputs[0]).compiler_ir()
        kind = module.body.operations[0].type.inputs[0]
        names, kinds = ", ".join(f"%a{i}" for i in range(len(inputs))), ", ".join([str(kind)] * len(inputs))
        text = f"""func.func @main({", ".join(f"%a{i}: {kind}" for i in range(len(inputs)))}) -> {kind} {{
            %0 = chlo.{name} {names} : {kinds} -> {kind}
            return %0 : {kind}
        }}"""
        (result,) = run(text, *inputs)
        return result

    return call


def lowered(function, *inputs, platform="cpu"):
    return jax.jit(function).trace(*inputs).lower(lowering_platforms=(platform,)).as_text(debug_info=True)


def wide_range(rng, dtype):
    edges = [0, -0.0, 1, -1, 2, -3, 0.5, 19.9, 20, 89, 710, 1e-15, 1e15, -1e15, np.inf, -np.inf, np.nan]
    return np.r_[edges, rng.normal(size=300) * 10 ** rng.uniform(-3, 2, 300)].astype(dtype)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
class TestRealFunctions:
    def test_lowered_text(self, run, rng, x64, dtype):
        x, names = wide_range(rng, dtype), [*TRIGONOMETRIC, "square"]

        def functions(x):
            others = jnp.nextafter(x, -x[::-1]), jnp.conj(x * (1 + 2j))[20:], lax.top_k(x[20:], 2)[0]
            return [getattr(lax, name)(x) for name in names], others

        *smooth, after, conjugate, top = run(lowered(functions, x), x)
        for got, name in zip(smooth, names, strict=True):
            want = getattr(np, name)(x.astype(float)).astype(dtype)
            assert_allclose(got, want, rtol=8 * np.finfo(dtype).eps, err_msg=name)
        assert_array_equal(after, np.nextafter(x, -x[::-1]))
        assert_array_equal(conjugate, x[20:] * (1 - 2j))
        assert_array_equal(top, -np.sort(-x[20:])[:2])

    def test_gamma_and_bessel(self, chlo, rng, x64, dtype):
        x = wide_range(rng, dtype)
        exact, eps = x.astype(float), np.finfo(dtype).eps
        # Near their zeros, the gamma functions are differences of larger numbers.
        want = special.gammaln(np.where(np.isinf(x), np.inf, exact))
        assert_allclose(chlo("lgamma", x), want.astype(dtype), rtol=8 * eps, atol=1e-13)
        want = np.where(x == 0, np.nan, special.digamma(exact))
        assert_allclose(chlo("digamma", x), want.astype(dtype), rtol=8 * eps, atol=1e-13)
        assert_allclose(chlo("bessel_i1e", x), special.i1e(exact).astype(dtype), rtol=16 * eps)

    def test_zeta_and_polygamma(self, run, rng, x64, dtype):
        n = rng.integers(0, 12, 400).astype(dtype)
        x = np.r_[1, 0.5, 2, 2, 2.5, 1e4, 1 + 10 ** rng.uniform(-3, 1.7, 394)].astype(dtype)
        q = np.r_[2, 2, 0, -3, -0.5, 1, 10 ** rng.uniform(-1, 2.5, 394)].astype(dtype)
        below = -rng.uniform(0, 30, 400).astype(dtype)

        def functions(n, x, q, below):
            return lax.zeta(x, q), lax.polygamma(n[6:], q[6:]), lax.zeta(2 * n + 2, below), lax.polygamma(n + 0.5, q)

        zeta, polygamma, mirrored, fractional = run(lowered(functions, n, x, q, below), n, x, q, below)
        close = {"rtol": max(1e-13, np.finfo(dtype).eps), "atol": np.finfo(dtype).tiny}
        n, x, q, below = np.float64([n, x, q, below])
        assert_allclose(zeta, special.zeta(x, q).astype(dtype), **close)
        assert_allclose(polygamma, special.polygamma(n[6:], q[6:]).astype(dtype), **close)
        assert_allclose(mirrored, special.zeta(2 * n + 2, below).astype(dtype), **close)
        assert np.isnan(fractional).all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("name", TRIGONOMETRIC)
def test_complex_functions_on_both_sides_of_their_cuts(chlo, rng, x64, name, dtype):
    parts = [0.0, -0.0, 0.5, -0.5, 1, -1, 3, -3, 1e-12, 40]
    parts += [1e30, -np.finfo(dtype).max / 8, np.inf] if name.startswith("a") else []
    z = np.r_[[complex(a, b) for a in parts for b in parts], 3 * rng.normal(size=(200, 2)) @ [1, 1j]].astype(dtype)
    got, want = chlo(name, z), getattr(np, name)(z.astype(np.complex128)).astype(dtype)
    for part in (np.real, np.imag):
        assert_allclose(part(got), part(want), rtol=8 * np.finfo(dtype).eps, atol=np.finfo(dtype).tiny)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64])
def test_upper_half_of_a_product(chlo, rng, x64, dtype):
    limits = np.iinfo(dtype)
    a, b = rng.integers(limits.min, limits.max, (2, 200), dtype, endpoint=True)
    a[:4], b[:4] = [limits.min, limits.max] * 2, [limits.min] * 2 + [limits.max] * 2
    assert chlo("mulhi", a, b).tolist() == [int(x) * int(y) >> limits.bits for x, y in zip(a, b, strict=True)]


@pytest.mark.parametrize("dtype", [jnp.float8_e4m3fn, jnp.float8_e5m2, jnp.float8_e4m3fnuz, jnp.bfloat16])
def test_narrow_floats(run, dtype):
    x = np.float32([-1, -0.0, 0.25, 0.5, -jnp.finfo(dtype).smallest_subnormal.astype(np.float16)])

    def functions(x):
        narrow = x.astype(dtype)
        return lax.asin(narrow[:4]).astype(x.dtype), lax.nextafter(narrow, jnp.ones_like(narrow)).view(np.uint8)

    asin, after = run(lowered(functions, x), x)
    assert_array_equal(asin, np.arcsin(x[:4]).astype(dtype).astype(x.dtype))
    assert_array_equal(after, np.nextafter(x.astype(dtype), np.ones(5, dtype)).view(np.uint8))


def test_scans_and_ragged_products_lowered_for_a_gpu(run, rng):
    x, w = rng.integers(-3, 4, (2, 6, 4)).astype(np.float32), rng.integers(-3, 4, (3, 4, 5)).astype(np.float32)
    sizes, group = np.int32([2, 0, 3]), np.float32([[1, 1, 0, 0, 0, 0], [0] * 6, [0, 0, 1, 1, 1, 0]])

    def functions(x, w, sizes):
        summed = lax.RaggedDotDimensionNumbers((([1], [1]), ([0], [0])), [1], [])
        ragged = lax.ragged_dot(x[0], w, sizes), lax.ragged_dot_general(x, x, jnp.stack([sizes, sizes[::-1]]), summed)
        return *ragged, lax.cumsum(x, 1)

    text = lowered(functions, x, w, sizes, platform="cuda")
    assert ("chlo.ragged_dot" in text and "chlo.scan" in text) or jax.__version_info__ < (0, 12, 2)
    rows, sums, running = run(text, x, w, sizes)
    assert_array_equal(rows, np.einsum("gm,mk,gkn->mn", group, x[0], w))
    groups = np.stack([group, [[1, 1, 1, 0, 0, 0], [0] * 6, [0, 0, 0, 1, 1, 0]]])
    assert_array_equal(sums, np.einsum("bgk,bkm,bkn->gbmn", groups, x, x))
    assert_array_equal(running, x.cumsum(1))


def serialized(function, *shapes, platforms=("cpu",)):
    scope = export.SymbolicScope(["n >= 3"])
    specs = [jax.ShapeDtypeStruct(export.symbolic_shape(shape, scope=scope), np.float32) for shape in shapes]
    return export.export(jax.jit(function), platforms=platforms)(*specs).serialize()


def test_an_export_takes_all_inputs_of_its_function(run):
    def function(unused, x, key):
        return lax.platform_dependent(x, cpu=jnp.linalg.eigvalsh, default=jnp.diag), jax.random.bits(key)

    x, key = np.float32([[2, 1], [1, 2]]), jax.random.key(3)
    for platforms in (["cpu"], ["cuda", "cpu"]):
        for unused in (np.int16([1]), jax.random.key(1)):
            program = export.export(jax.jit(function), platforms=platforms)(unused, x, key).serialize(vjp_order=0)
            first = unused if isinstance(unused, np.ndarray) else jax.random.key_data(unused)
            values, bits = run(program, first, x, jax.random.key_data(key))
            assert_allclose(values, [1, 3])
            assert bits == jax.random.bits(key)


def padded_windows(x):
    return sliding_window_view(np.pad(x, ((len(x) % 2, 1), (0, 0)), constant_values=-np.inf), 3, axis=0)[::2]


# A function of an array of shape (n, 4), in JAX and in NumPy.
SYMBOLIC = {
    "movement": (
        lambda x: jnp.pad(jnp.concatenate([x, x[::-1]]), ((1, len_of(x)), (0, 0)))[2:-1:2].reshape(-1),
        lambda x: np.pad(np.concatenate([x, x[::-1]]), ((1, len(x)), (0, 0)))[2:-1:2].reshape(-1),
    ),
    "sizes as values": (
        lambda x: x.mean(0) + jnp.arange(len_of(x) // 2).sum(),
        lambda x: x.mean(0) + np.arange(len(x) // 2).sum(),
    ),
    "loop": (
        lambda x: lax.scan(lambda c, row: (c + row, c * jnp.ones(len_of(x)).sum()), x[0], x)[1],
        lambda x: (x[0] + x.cumsum(0) - x) * len(x),
    ),
    "branch": (lambda x: lax.cond(x[0, 0] < 99, lambda: x @ x.T, lambda: jnp.eye(len_of(x))), lambda x: x @ x.T),
    "indexing": (
        lambda x: x[:, np.array([3, 0])].at[1:].add(1),
        lambda x: x[:, [3, 0]] + (np.arange(len(x)) > 0)[:, None],
    ),
    "computed slice": (
        lambda x: lax.dynamic_slice(x, (jnp.int32(x[0, 0] < 99), 0), (len_of(x) - 2, 4)),
        lambda x: x[1:-1],
    ),
    "running": (lambda x: x.cumsum(0), lambda x: x.cumsum(0)),
    "pool": (
        lambda x: lax.reduce_window(x, -np.inf, lax.max, (3, 1), (2, 1), "SAME"),
        lambda x: padded_windows(x).max(-1),
    ),
    "convolution": (
        lambda x: lax.conv(x.T[None], jnp.ones((1, 4, 3)), (2,), "SAME").ravel(),
        lambda x: np.nan_to_num(padded_windows(x), neginf=0).sum((1, 2)),
    ),
    "order": (
        lambda x: lax.top_k(x.T, len_of(x) - 1)[0] + lax.top_k(x.T, 1)[0] + lax.approx_max_k(x.T, len_of(x) - 1)[0],
        lambda x: -2 * np.sort(-x.T)[:, :-1] + x.T.max(1, keepdims=True),
    ),
    "chlo": (
        lambda x: jnp.arcsinh(x) + jax.scipy.special.erfc(x) + jnp.nextafter(x, 0),
        lambda x: np.arcsinh(x) + special.erfc(x) + x,
    ),
    "bytes": (lambda x: lax.bitcast_convert_type(x, np.uint8), lambda x: x[..., None].view(np.uint8)),
    "lapack": (lambda x: jnp.linalg.eigvalsh(x @ x.T).sum(), lambda x: (x * x).sum()),
    "random": (lambda x: [jax.random.bits(jax.random.key(1, impl=name), x.shape) for name in ("threefry2x32", "rbg")],)
    * 2,
}


def len_of(x):
    return x.shape[0]


@pytest.mark.parametrize("name", SYMBOLIC)
def test_symbolic_shapes_come_from_the_inputs(run, rng, name):
    function, reference = SYMBOLIC[name]
    program = serialized(function, "n, 4")
    for n in (3, 8):
        x = rng.normal(size=(n, 4)).astype(np.float32)
        got = run(program, x)
        assert not isinstance(got, str), got
        assert_allclose(
            np.reshape(got, np.shape(reference(x))), reference(x), rtol=1e-5 * (name != "random"), atol=1e-5
        )


def test_shapes_that_break_the_exports_rules_are_refused_in_its_words(run):
    program, ones = serialized(lambda a, b: a + b[::2], "n", "2*n"), np.ones(8, np.float32)
    assert_array_equal(run(program, ones[:4], ones), [[2] * 4])
    assert "Found inconsistency between dimension size args[1].shape[0] (= 8)" in run(program, ones[:3], ones)
    assert "Expected 'n - 3' to be greater or equal to 0, but found -1" in run(program, ones[:2], ones[:4])
    assert "should be f32 [n]" in run(program, ones.reshape(2, 4), ones)


def test_sizes_can_be_named_and_the_bare_module_runs_too(command, run):
    program = serialized(jnp.negative, "n, 2")
    assert "tensor<5x2xf32>" in command(program, "opt", "--dim", "n=5").stdout
    exported, x = export.deserialize(program), np.ones((4, 2), np.float32)
    for module in (exported.mlir_module(), exported.mlir_module_serialized):
        assert_array_equal(run(module, x), [-x])


def test_a_damaged_export_is_refused(command, rng):
    program = serialized(jnp.negative, "n, 2")
    assert "nor a whole file from jax.export" in command(program[: len(program) // 2], "opt").stderr
    for _ in range(30):
        damaged = np.frombuffer(program, np.uint8).copy()
        damaged[rng.integers(200, size=3)] = rng.integers(256, size=3)
        done = command(damaged.tobytes(), "opt", "--dim", "n=3")
        assert done.returncode in (0, 1) and "bug in" not in done.stderr
