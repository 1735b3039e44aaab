"""What newer StableHLO has added, and the versions before it, as jaxlib writes them."""

import re
import subprocess
import sys
from fractions import Fraction

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax
from jaxlib.mlir.dialects import stablehlo
from numpy.testing import assert_allclose, assert_array_equal

VERSION = tuple(map(int, stablehlo.get_current_version().split(".")))
needs_newest = pytest.mark.skipif(VERSION < (1, 27), reason="this jaxlib cannot write it")


@pytest.fixture
def run_file(tmp_path):
    def run(program, *inputs):
        (tmp_path / "program").write_bytes(program)
        np.savez(tmp_path / "in.npz", *inputs)
        command = [sys.executable, "-m", "hotforge", "run", "program", "in.npz", "-o", "out.npy"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return np.load(tmp_path / "out.npy") if done.returncode == 0 else done.stderr

    return run


def test_every_version_and_the_text_give_one_answer(rng, run_file):
    x = rng.uniform(1, 2, (4, 4)).astype(np.float32)
    text = jax.jit(lambda x: (jnp.exp(x) @ jnp.sqrt(x))[np.array([2, 0])]).lower(x).as_text()
    versions = ["1.0.0", *(f"1.{minor}.0" for minor in range(1, VERSION[1] + 1))]
    for program in [text.encode(), *(stablehlo.serialize_portable_artifact_str(text, v) for v in versions)]:
        assert_allclose(run_file(program, x), (np.exp(x) @ np.sqrt(x))[[2, 0]], rtol=1e-5)


def test_an_unknown_attribute_is_refused_by_name(run_file):
    x = np.float32([1, 2])
    program = stablehlo.serialize_portable_artifact_str(jax.jit(lax.exp).lower(x).as_text(), "1.17.0")
    # The accuracy has the code 20, and three zeros follow it. Numbers are written as 2n + 1.
    assert program.count(b"\x29\x01\x01\x01") == 1
    error = run_file(program.replace(b"\x29\x01\x01\x01", b"\xc7\x01\x01\x01"), x)
    assert re.search(r"stablehlo.exponential: result_accuracy: .* code 99 ", error)


@needs_newest
@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16, np.float32, np.float64, np.complex64])
def test_exp2_and_log2_are_exact_on_powers_of_two(x64, dtype):
    exponents = np.arange(jnp.finfo(dtype).minexp, jnp.finfo(dtype).maxexp).astype(dtype)
    powers = (2.0 ** exponents.real.astype(np.float64)).astype(dtype)
    assert_array_equal(jnp.exp2(exponents), powers)
    assert_array_equal(jnp.log2(powers), exponents)


@needs_newest
def test_exp2_and_log2_of_complex_numbers_and_with_an_accuracy(rng, run_file):
    z = (3 * rng.standard_normal((100, 2), np.float32)).view(np.complex64)
    assert_allclose(jnp.exp2(z), np.exp2(z.astype(complex)), rtol=2e-6)
    assert_allclose(jnp.log2(z), np.log2(z.astype(complex)), rtol=1e-6)
    for accuracy in (lax.AccuracyMode.HIGHEST, lax.Tolerance(atol=1e-3, rtol=1e-4, ulps=2)):
        lowered = jax.jit(lambda x, accuracy=accuracy: lax.exp2(x, accuracy=accuracy)).lower(np.float32(3))
        assert lowered.compile()(np.float32(3)) == run_file(lowered.as_text().encode(), np.float32(3)) == 8


@needs_newest
@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16, np.float32])
def test_an_exported_fma_rounds_once(dtype):
    # The product lies halfway between two floats, so the least addend decides which way it goes.
    step = float(jnp.finfo(dtype).eps)
    a, b = np.full(2, 1024 * (1 + step), dtype), np.full(2, 1.5, dtype)
    c = np.array([1, -1]).astype(dtype) * jnp.finfo(dtype).tiny
    halfway = Fraction(float(a[0])) * Fraction(3, 2)
    wanted = [float(halfway + side * Fraction(step) * 512) for side in (1, -1)]
    assert_array_equal(np.float64(jax.export.export(jax.jit(lax.fma))(a, b, c).call(a, b, c)), wanted)


@needs_newest
def test_float8_e5m3fnu_has_the_values_of_ml_dtypes():
    every = np.arange(256, dtype=np.uint8).view(ml_dtypes.float8_e5m3fnu)
    wide = every.astype(np.float32)
    assert_array_equal(jnp.asarray(every).astype(np.float32), wide)
    halfway = (wide[1:] + wide[:-1]) / 2
    edges = np.float32([-1, -0.0, -1e-30, 1e-30, 118784, 118785, np.inf, -np.inf])
    x = np.concatenate([wide, halfway, np.nextafter(halfway, 0), np.nextafter(halfway, np.inf), edges])
    with np.errstate(invalid="ignore"):
        assert_array_equal(
            np.asarray(jnp.asarray(x).astype(every.dtype)).view(np.uint8), x.astype(every.dtype).view(np.uint8)
        )
    assert_array_equal(np.float32(jnp.sort(every[::-1])), wide)
    assert jnp.max(every[:255]) == every[254] and jnp.negative(every[:1]) == 0


@needs_newest
def test_a_product_with_block_scales_is_refused_by_name():
    x, scales = jnp.ones((32, 32), jnp.float8_e4m3fn), jnp.ones((32, 1), jnp.float8_e8m0fnu)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"dot_general: block scaling"):
        lax.dot_general_ext(x, x, (((1,), (0,)), ((), ())), lhs_block_scaling=lax.BlockScaling(scales))


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float32, np.float64, np.complex64])
@pytest.mark.parametrize("size", [1, 1000])
def test_the_sign_of_a_subnormal_is_that_of_zero(x64, dtype, size):
    tiny = jnp.finfo(dtype).smallest_subnormal
    got = np.asarray(jnp.sign(np.tile(np.array([tiny, -tiny, 0.0, -0.0, 3, -3]).astype(dtype), size)))
    assert_array_equal(got, np.tile([0, 0, 0, 0, 1, -1], size))
    assert_array_equal(np.signbit(got.real.astype(float)), np.tile([False, True], 3 * size))


COLLECTIVE = """
    import jax.extend

    client = jax.extend.backend.get_backend()
    AXES = '#stablehlo.mesh_axis<name = "x", size = 4>, #stablehlo.mesh_axis<name = "y", size = 2>'
    SUM = '''({ ^bb0(%p: tensor<i32>, %q: tensor<i32>):
        %s = stablehlo.add %p, %q : tensor<i32>
        stablehlo.return %s : tensor<i32>
    })'''

    def on_replicas(op, width=1):
        text = f'''func.func @main(%a: tensor<1xi32>) -> tensor<{width}xi32> {{
            %id = stablehlo.replica_id : tensor<ui32>
            %n = stablehlo.convert %id : (tensor<ui32>) -> tensor<i32>
            %x = stablehlo.reshape %n : (tensor<i32>) -> tensor<1xi32>
            %y = {op} -> tensor<{width}xi32>
            return %y : tensor<{width}xi32>
        }}'''
        program = client.compile_and_load(text, client.devices(), jax.extend.backend.get_compile_options(8, 1))
        mesh = jax.sharding.Mesh(client.devices(), "i")
        ones = jax.device_put(np.ones(8, np.int32), jax.NamedSharding(mesh, jax.P("i")))
        (shards,) = program.execute_sharded([ones]).disassemble_into_single_device_arrays()
        return [np.asarray(shard).tolist() for shard in shards]
"""


def test_groups_given_as_mesh_axes(run_script):
    script = """
    def members(*axes, ids=""):
        refs = ", ".join(f"#stablehlo.axis_ref<name = {axis}>" for axis in axes)
        groups = f"#stablehlo.replica_group_mesh_axes<mesh = #stablehlo.mesh<axes = [{AXES}]{ids}>, axes = [{refs}]>"
        op = f'"stablehlo.all_gather"(%x) {{all_gather_dim = 0, replica_groups = {groups}}} : (tensor<1xi32>)'
        return on_replicas(op, np.prod([4 if axis == '"x"' else 2 for axis in axes]))[3]

    print(members('"x"'), members('"y"'), members('"y"', '"x"'))
    print(members('"x", sub_axis_info = (1)2'), members('"x", sub_axis_info = (2)2'))
    print(members('"y"', ids=", device_ids = dense<[7, 6, 5, 0, 1, 2, 3, 4]> : tensor<8xi64>"))
    """
    assert run_script(COLLECTIVE + script, HOTFORGE_NUM_DEVICES=8).splitlines() == [
        "[1, 3, 5, 7] [2, 3] [0, 2, 4, 6, 1, 3, 5, 7]",
        "[3, 7] [1, 3]",
        "[3, 4]",
    ]


@needs_newest
def test_collectives_with_a_root(run_script):
    script = """
    groups = "replica_groups = dense<[[0, 1, 2, 3], [7, 6, 5, 4]]> : tensor<2x4xi64>"
    for op in (
        f'"stablehlo.collective_broadcast"(%x, %a) {{{groups}, has_dynamic_root}} : (tensor<1xi32>, tensor<1xi32>)',
        f'"stablehlo.collective_reduce"(%x) {SUM} {{{groups}}} : (tensor<1xi32>)',
        f'"stablehlo.collective_reduce"(%x, %a) {SUM} {{{groups}, has_dynamic_root}} : (tensor<1xi32>, tensor<1xi32>)',
    ):
        print(*np.ravel(on_replicas(op)))
    """
    assert run_script(COLLECTIVE + script, HOTFORGE_NUM_DEVICES=8).splitlines() == [
        "1 1 1 1 6 6 6 6",
        "6 0 0 0 0 0 0 22",
        "0 6 0 0 0 0 22 0",
    ]
