"""Passing as the platform cpu, standing beside it, and outliving a change to JAX's private names."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from jax import lax


def test_hotforge_alone_is_the_cpu():
    (device,) = jax.devices()
    assert (jax.default_backend(), device.platform, str(device)) == ("cpu", "cpu", "cpu:0")
    assert device.device_kind == "hotforge cpu"
    assert jax.devices("cpu") == jax.devices("hotforge") == [device]
    assert jax.jit(lambda x: lax.platform_dependent(x, cpu=jnp.negative, default=jnp.abs))(2) == -2
    with jax.default_device("cpu"):
        assert jnp.ones(2).device == device


def test_beside_xla_it_keeps_its_name(run_script):
    script = """
        print(jax.default_backend(), jax.devices()[0].device_kind, "|", jax.devices("cpu")[0].device_kind)
        print(jax.jit(lambda x: jax.lax.platform_dependent(x, cpu=jnp.negative, tpu=jnp.abs))(2))
    """
    assert run_script(script, JAX_PLATFORMS="hotforge,cpu").splitlines() == ["hotforge hotforge cpu | cpu", "-2"]


def test_the_same_features_work_under_the_name_hotforge():
    tests = Path(__file__).with_name("test_jax_integration.py")
    command = [sys.executable, "-m", "pytest", "--quiet", "-p", "no:cacheprovider", tests]
    done = subprocess.run(command, env=os.environ | {"JAX_PLATFORMS": "hotforge,cpu"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]


def test_exports_pass_between_xla_and_both_names(run_script):
    pytest.importorskip("flatbuffers")
    script = """
        import pathlib
        a = np.float32([[4, 2], [2, 5]])
        f = jax.jit(lambda a: jnp.linalg.cholesky(a).cumsum() + jnp.linalg.eigvalsh(a).sum())
        name = f"{jax.default_backend()} {jax.devices()[0].device_kind}.bin"
        pathlib.Path(name).write_bytes(jax.export.export(f)(a).serialize())
        for path in pathlib.Path().glob("*.bin" if "hotforge" in name else "cpu *.bin"):
            np.testing.assert_allclose(jax.export.deserialize(path.read_bytes()).call(a), [11, 11, 12, 14], rtol=1e-6)
            print(path)
    """
    counts = [run_script(script, JAX_PLATFORMS=p).count(".bin") for p in ("cpu", "hotforge,cpu", "hotforge", "cpu")]
    assert counts == [1, 2, 3, 2]


def test_an_export_with_explicit_sharding_passes_from_xla(run_script):
    pytest.importorskip("flatbuffers")
    script = """
        import pathlib
        jax.set_mesh(jax.make_mesh((2,), ("i",), (jax.sharding.AxisType.Explicit,)))
        x, path = jax.device_put(np.arange(4), jax.P("i")), pathlib.Path("f.bin")
        if not path.exists():
            path.write_bytes(jax.export.export(jax.jit(lambda x: x - x.sum()))(x).serialize())
        print(jax.export.deserialize(path.read_bytes()).call(x) + x)
    """
    for platform in ("cpu", "hotforge"):
        assert run_script(script, JAX_PLATFORMS=platform, JAX_NUM_CPU_DEVICES=2).strip() == "[-6 -4 -2  0]"


def test_orbax_checkpoints_pass_both_ways_without_a_target(run_script):
    pytest.importorskip("orbax.checkpoint")
    script = """
        import pathlib, orbax.checkpoint as ocp
        folder = pathlib.Path.cwd() / "saved"
        with ocp.StandardCheckpointer() as store:
            store.save(folder / jax.devices()[0].device_kind, {"w": jnp.arange(3)}, force=True)
            store.wait_until_finished()
            print(*(store.restore(path)["w"] + 1 for path in folder.iterdir()))
    """
    printed = [run_script(script, JAX_PLATFORMS=platform).count("[1 2 3]") for platform in ("cpu", "hotforge", "cpu")]
    assert printed == [1, 2, 2]


def test_no_key_is_made_for_a_persistent_cache_that_is_not_there(run_script):
    script = """
        events = []
        jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
        for folder in (None, "cache"):
            jax.config.update("jax_compilation_cache_dir", folder)
            jax.jit(lambda x: x * 7)(np.float32(2))
            print("/jax/compilation_cache/compile_requests_use_cache" in events)
        """
    assert run_script(script).split() == ["False", "True"]


def test_the_persistent_cache_keeps_the_back_ends_apart(run_script, tmp_path):
    script = """
        events = []
        jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
        print(jax.jit(lambda x: x * 7)(np.float32(2)), "/jax/compilation_cache/cache_hits" in events)
    """
    variables = {"JAX_COMPILATION_CACHE_DIR": tmp_path / "jax", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0}
    printed = [run_script(script, JAX_PLATFORMS=p, **variables).strip() for p in ("cpu", "hotforge") * 2]
    assert printed == ["14.0 False", "14.0 False", "14.0 True", "14.0 True"]


@pytest.mark.parametrize("platforms", ["hotforge", "hotforge,cpu"])
def test_every_patch_fits_this_jax(run_script, tmp_path, platforms):
    """Those for other set-ups too, but for the ones of a job, which test_devices.py covers."""
    script = """
        from hotforge import _jax
        with jax.profiler.trace("profile"):
            jax.random.normal(jax.random.key(0), (3,)).cumsum() @ jnp.linalg.inv(jnp.eye(3))
        names = [name for patch in (*_jax._EARLY_PATCHES, *_jax._PATCHES) for name in patch.names]
        print(_jax.patches.lost, [name for name in names if "client." not in name and not _jax.patches._exists(name)])
    """
    assert run_script(script, check=False, JAX_PLATFORMS=platforms).strip() == "[] []"


@pytest.mark.parametrize("platforms", ["hotforge", "hotforge,cpu"])
def test_arithmetic_needs_no_patch(run_script, platforms):
    script = """
        from hotforge._jax import patches
        patches._exists = lambda name: False
        print(jnp.ones(3) + 1, jnp.arange(3).cumsum(), jnp.ones(3).device.device_kind, len(patches.lost))
    """
    printed = run_script(script, check=False, JAX_PLATFORMS=platforms)
    assert printed.startswith(f"[2. 2. 2.] [0 1 3] hotforge cpu {printed.count('Warning: hotforge goes without')}\n")


def test_a_name_that_is_gone_costs_one_feature_and_one_warning(run_script):
    script = """
        del jax._src.callback.emit_python_callback
        print(jax.random.bits(jax.random.key(0)).dtype, jnp.linalg.eigvalsh(jnp.eye(2)))
    """
    printed = run_script(script, check=False)
    assert printed.startswith("uint32 [1. 1.]") and printed.count("hotforge goes without") == 1
    assert "without callbacks" in printed and "emit_python_callback" in printed


def test_a_rule_that_no_longer_fits_gives_way_to_jaxs(run_script):
    script = """
        from hotforge._jax import lowering
        lowering._own_op = lambda: None
        print(jnp.arange(4).cumsum(), jnp.arange(1, 4).cumprod())
    """
    printed = run_script(script, check=False)
    assert printed.startswith("[0 1 3 6] [1 2 6]") and printed.count("hotforge goes without") == 1
