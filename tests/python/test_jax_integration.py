"""What JAX withholds from a plugin. test_jax_names.py runs these again under the name hotforge."""

import pickle
from pathlib import Path

import hotforge
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify, io_callback, serialize_executable, sparse
from jax.experimental.custom_partitioning import custom_partitioning
from numpy.testing import assert_allclose, assert_array_equal


def test_installing_changes_nothing_until_the_platform_is_named(run_script):
    script = "print(jnp.ones(2).device.device_kind, 'libhotforge' in open('/proc/self/maps').read())"
    assert run_script(script, JAX_PLATFORMS="cpu").strip() == "cpu False"
    assert run_script(script).strip() == "hotforge cpu True"
    assert Path(hotforge.plugin_path()).is_file()


def test_errors_name_the_op_and_the_line_and_the_process_goes_on():
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"test_jax_integration.py:\d+.*custom_call.*no_such_target"):
        jax.jit(lambda x: jax.ffi.ffi_call("no_such_target", x)(x))(jnp.ones(3))
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"test_jax_integration.py:\d+.*add.*out of memory"):
        jax.jit(lambda v: v[:, None, None] * v[:, None] + v)(jnp.ones(2**16)).block_until_ready()
    assert jnp.ones(3).sum() == 3


def test_an_error_names_its_own_line_and_not_that_of_an_identical_program():
    def first(v):
        return lax.fori_loop(0, v[0], lambda _, x: jax.pure_callback(np.linalg.inv, x, x), v)

    def second(v):
        return lax.fori_loop(0, v[0], lambda _, x: jax.pure_callback(np.linalg.inv, x, x), v)

    def third(v):
        return v[:, None, None] * v[:, None] - v

    def fourth(v):
        return v[:, None, None] * v[:, None] - v

    x, hits = np.ones(2**16, np.int32), hotforge.cache_stats().hits
    for function in (first, second, third, fourth):
        with pytest.raises(
            jax.errors.JaxRuntimeError, match=rf"integration.py:{function.__code__.co_firstlineno + 1}:"
        ):
            jax.jit(function)(x).block_until_ready()
    assert hotforge.cache_stats().hits == hits + 2


def test_donated_memory_is_reused_unless_someone_else_sees_it():
    bump = jax.jit(lambda x: x.at[3].add(1), donate_argnums=0)
    x = jnp.zeros(1000)
    address = x.unsafe_buffer_pointer()
    y = bump(x)
    assert x.is_deleted() and y.unsafe_buffer_pointer() == address
    view = np.asarray(y)
    assert view.ctypes.data == address
    assert bump(y)[3] == 2 and view[3] == 1


def test_aligned_host_memory_is_adopted_and_never_written():
    raw = np.zeros(1100, np.float32)
    host = raw[-raw.ctypes.data % 64 // 4 :][:1000]
    x = jax.device_put(host)
    assert x.unsafe_buffer_pointer() == host.ctypes.data
    assert jax.jit(lambda x: x + 1, donate_argnums=0)(x).sum() == 1000 and not host.any()


def test_strided_host_arrays():
    host = np.arange(120, dtype=np.int16).reshape(4, 5, 6)[::-1, ::2].transpose(2, 0, 1)
    assert_array_equal(jax.device_put(host), host)


def test_ordered_prints_and_callbacks(capsys):
    seen = []

    def step(i, total):
        jax.debug.print("at {}", i, ordered=True)
        io_callback(lambda v: seen.append(int(v)), None, total, ordered=True)
        return total + jax.pure_callback(lambda v: np.asarray(jnp.square(v)), jax.ShapeDtypeStruct((), np.int32), i)

    assert jax.jit(lambda: lax.fori_loop(0, 4, step, 0))() == 14
    jax.effects_barrier()
    assert seen == [0, 0, 1, 5] and capsys.readouterr().out.split()[1::2] == list("0123")


@pytest.mark.parametrize(
    "value",
    [
        np.zeros((0, 3), np.float32),
        np.ones((2, 3), bool),
        np.complex64([1j]),
        np.arange(6, dtype=np.float32).reshape(2, 3).T,
        np.arange(-3, 2).astype(jnp.int4),
    ],
)
def test_callbacks_carry_any_array(value):
    assert_array_equal(jax.jit(lambda x: jax.pure_callback(lambda v: np.asarray(v)[::-1], x, x))(value), value[::-1])


def test_any_byte_but_zero_from_a_callback_or_in_a_constant_is_true():
    mask = np.uint8([0, 255, 2, 0]).view(bool)
    assert jax.jit(lambda: jax.pure_callback(lambda: mask, mask).sum())() == 2
    assert jax.jit(lambda x: (x * mask).sum())(1) == 2


def test_an_exception_in_a_callback_reaches_the_caller():
    def fail(_):
        raise ValueError("from the callback")

    with pytest.raises(Exception, match="from the callback"):
        jax.jit(lambda x: lax.fori_loop(0, 3, lambda _, v: jax.pure_callback(fail, v, v), x))(1.0).block_until_ready()


def test_checkify():
    error, _ = jax.jit(checkify.checkify(lambda x, i: x[i], errors=checkify.index_checks))(jnp.ones(3), 7)
    assert "out-of-bounds" in error.get()


def test_sparse_solve_and_product():
    dense = np.float32([[2, 0, 1], [0, 3, 0], [0, 0, 4]])
    matrix = sparse.BCSR.fromdense(dense)
    assert_allclose(matrix @ jnp.ones(3), dense.sum(1))
    assert_allclose(sparse.linalg.spsolve(matrix.data, matrix.indices, matrix.indptr, dense.sum(1)), 1)


def test_dlpack_both_ways():
    x = jnp.arange(64.0)
    exported = np.from_dlpack(x)
    assert exported.ctypes.data == x.unsafe_buffer_pointer()
    for host in (np.arange(9, dtype=np.float32)[1:], np.arange(6, dtype=np.int32).reshape(2, 3).T):
        imported = jnp.from_dlpack(host)
        assert imported.device == jax.devices("cpu")[0]
        assert_array_equal(imported + 0, host)
        assert jnp.from_dlpack(host, copy=True).unsafe_buffer_pointer() != host.ctypes.data


def test_dlpack_copies_only_where_it_may():
    block = np.zeros(128, np.uint8)
    mask = block[-block.ctypes.data % 64 :][:64]
    mask[:3] = 255
    for host in (mask.view(bool), mask.reshape(8, 8).T):
        assert jnp.from_dlpack(host).sum() == (3 if host.dtype == bool else 765)
        if jax.default_backend() == "cpu":
            with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="copy"):
                jnp.from_dlpack(host, copy=False)
    assert jnp.from_dlpack(mask, copy=False).unsafe_buffer_pointer() == mask.ctypes.data


def test_memory_kinds_and_formats():
    pinned = jnp.ones(1).sharding.with_memory_kind("pinned_host")
    assert jax.device_put(np.ones(3), pinned).sharding.memory_kind == "pinned_host"
    compiled = jax.jit(lambda x: x * 2, out_shardings=pinned).lower(jnp.ones((2, 3))).compile()
    assert compiled(jnp.ones((2, 3))).sharding.memory_kind == "pinned_host"
    assert compiled.input_formats[0][0].layout.major_to_minor == (0, 1)
    assert compiled.cost_analysis()["flops"] == 6 and compiled.memory_analysis().output_size_in_bytes == 24


def test_text_and_costs_come_when_asked_for():
    lowered = jax.jit(lambda x, w: jnp.tanh(x @ w)).lower(jnp.ones((512, 256)), jnp.ones((256, 8)))
    costs = lowered.cost_analysis()
    assert (costs["flops"], costs["transcendentals"]) == (2 * 512 * 256 * 8, 512 * 8)
    assert "tanh" in lowered.compile().as_text()
    with pytest.raises(jax.errors.JaxRuntimeError, match="optimized_program off"):
        lowered.compile().runtime_executable().hlo_modules()


def test_custom_partitioning():
    double = custom_partitioning(lambda x: 2 * x)
    double.def_partition(partition=None, sharding_rule="i -> i")
    assert_array_equal(jax.jit(double)(jnp.arange(3)), [0, 2, 4])


def test_factorisations_and_products_are_hotforges_own_and_the_rest_is_lapack():
    def text(f):
        return jax.jit(f).lower(jnp.eye(8, dtype=np.float32)).as_text()

    assert "lapack" not in text(lambda a: (jnp.linalg.cholesky(a), jnp.linalg.inv(a)))
    assert "lapack" in text(jnp.linalg.eigh) and "lapack" in text(jnp.linalg.svd)
    assert_allclose(jnp.linalg.eigvalsh(np.float32([[2, 1], [1, 2]])), [1, 3])


def test_exports_use_only_portable_ops():
    def f(key, a):
        return jnp.linalg.solve(a, jax.random.normal(key, (3,)).cumsum())

    args = jax.random.PRNGKey(0), 2 * jnp.eye(3)
    exported = jax.export.export(jax.jit(f))(*args)
    assert "hotforge." not in exported.mlir_module()
    assert_allclose(jax.export.deserialize(exported.serialize()).call(*args), f(*args), rtol=1e-5)


def test_costly_ops_stay_whole():
    text = jax.jit(lambda key: jax.random.normal(key, (3,)).cumsum()).lower(jax.random.key(0)).as_text()
    assert all(f"hotforge.{name}" in text for name in ("threefry2x32", "erf_inv", "scan"))


def test_shard_map_on_one_device():
    mesh, spec = jax.make_mesh((1,), ("i",), (jax.sharding.AxisType.Auto,)), jax.P("i")
    f = jax.shard_map(lambda x: lax.psum(x, "i") + lax.axis_index("i") + x, mesh=mesh, in_specs=spec, out_specs=spec)
    assert_array_equal(jax.jit(f)(jnp.arange(4)), [0, 2, 4, 6])


def test_serialize_executable():
    compiled = jax.jit(lambda x: x * 3).lower(jnp.ones(2)).compile()
    stored = pickle.dumps(serialize_executable.serialize(compiled))
    assert_array_equal(serialize_executable.deserialize_and_load(*pickle.loads(stored))(jnp.ones(2)), [3, 3])


def test_dump_directory(run_script, tmp_path):
    run_script("jax.jit(jnp.sin).lower(jnp.ones(9)).compile()", HOTFORGE_DUMP_DIR=tmp_path / "dump")
    (folder,) = (tmp_path / "dump").glob("jit_sin-*")
    assert {"input.mlir", "simplify.mlir", "plan.txt", "native.s"} <= {path.name[3:] for path in folder.iterdir()}


def test_a_layout_is_a_hint():
    from jax.experimental.layout import Format, Layout, with_layout_constraint

    x = jnp.arange(6.0).reshape(2, 3)
    by_columns = Format(Layout((1, 0)), x.sharding)
    for double in (
        jax.jit(lambda x: with_layout_constraint(x * 2, Layout((1, 0)))),
        jax.jit(lambda x: x * 2, out_shardings=by_columns),
    ):
        assert double(x).tolist() == [[0, 2, 4], [6, 8, 10]]
        assert double(x).format.layout.major_to_minor == (0, 1)
