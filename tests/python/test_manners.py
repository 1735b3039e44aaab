"""How hotforge behaves in someone else's process."""

import os
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

SETTINGS = ["TIER", "OPT", "ISA", "DEVICE", "NUM_THREADS", "NUM_DEVICES", "CHECK_NANS", "PERF_MAP"]


def test_a_mistyped_value_is_refused_by_name(run_script):
    script = f"""
        import os
        for name in {SETTINGS}:
            os.environ["HOTFORGE_" + name] = "fast"
            try:
                jax.extend.backend.clear_backends()
                jax.devices()
            except RuntimeError as error:
                print(error)
            del os.environ["HOTFORGE_" + name]
    """
    printed = run_script("import jax.extend\nif True:" + script)
    assert [name for name in SETTINGS if f"HOTFORGE_{name} is 'fast'" not in printed] == []


def test_a_mistyped_name_gets_one_warning(run_script):
    printed = run_script("print(jnp.arange(3) + 1)", check=False, HOTFORGE_THREADS=1, HOTFORGE_OPT=2)
    assert printed.startswith("[1 2 3]") and printed.count("is not a setting") == 1
    assert "HOTFORGE_THREADS is not a setting" in printed and "NUM_THREADS" in printed


@pytest.mark.parametrize(
    ("own", "openmp", "cores", "threads"), [(3, 5, 1, 3), (None, "5,2", 1, 5), (None, "many", 1, 1), (None, None, 1, 1)]
)
def test_the_thread_count_follows_its_settings_in_order(run_script, own, openmp, cores, threads):
    script = f"""
        import os, pathlib
        os.sched_setaffinity(0, list(os.sched_getaffinity(0))[:{cores}])
        jax.jit(jnp.sin)(np.ones(4_000_000, np.float32)).block_until_ready()
        print(sum(path.read_text().startswith("hotforge") for path in pathlib.Path("/proc/self/task").glob("*/comm")))
    """
    workers = run_script(script, HOTFORGE_NUM_THREADS=own, OMP_NUM_THREADS=openmp, HOTFORGE_TIER="interpreter")
    assert int(workers) == threads - 1


def test_python_threads_compile_and_run_at_once():
    shared = jax.jit(lambda x: jnp.cumsum(x @ x, axis=1))

    def work(salt):
        own = jax.jit(lambda x: jax.lax.fori_loop(0, 50, lambda _, y: y + salt, x))
        for size in (8 + salt, 200):
            x = np.eye(size, dtype=np.float32)
            for _ in range(10):
                assert_array_equal(own(shared(x)), np.cumsum(x, axis=1) + 50 * salt)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(16)))


def test_memory_stays_flat_over_many_compiles(run_script):
    script = """
        import ctypes, gc, jax.extend

        # The heap in use. The resident size also moves with where the allocator happens to put things.
        class Heap(ctypes.Structure):
            _fields_ = [("counts", ctypes.c_size_t * 10)]

        mallinfo2 = ctypes.CFUNCTYPE(Heap)(("mallinfo2", ctypes.CDLL(None)))
        lowered = jax.jit(lambda x: (x * 123456 + 1).sum()).lower(np.ones(8, np.int32))
        text, client = lowered.as_text(debug_info=True), jax.extend.backend.get_backend()
        options, x = jax.extend.backend.get_compile_options(1, 1), jnp.ones(8, np.int32)

        def churn(numbers):
            for n in numbers:
                source = text.replace("123456", str(n))
                executable = client.compile_and_load(source, client.devices(), options)
                assert executable.execute([x])[0].item() == 8 * n + 8
            gc.collect()
            *_, mapped, _, _, allocated, _, _ = mallinfo2().counts
            return mapped + allocated

        before = churn(range(500))
        print(churn(range(500, 2000)) - before)
    """
    assert int(run_script(script)) < 1 << 20


STATUS = """
    def megabytes(field):
        return int(open("/proc/self/status").read().split(field + ":")[1].split()[0]) >> 10
"""


@pytest.mark.parametrize(("count", "elements"), [(12, 8 << 20), (4000, 25_000)])
def test_deleted_arrays_go_back_to_the_system(run_script, count, elements):
    script = f"""
    import time
    fill = jax.jit(lambda value: jnp.full({elements}, value))
    fill(0.0).block_until_ready()
    before = megabytes("VmRSS")
    arrays = jax.block_until_ready([fill(float(i)) for i in range({count})])
    # The heap cannot shrink past what was allocated last.
    last = arrays.pop()
    assert megabytes("VmRSS") > before + 300
    del arrays
    deadline = time.monotonic() + 60
    while megabytes("VmRSS") > before + 50:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    """
    run_script(STATUS + script)


def test_a_switch_takes_memory_in_proportion_to_its_branches(run_script):
    script = """
    import jax.extend
    # Each branch reads a constant of its own from outside, a splat or a list.
    array = "tensor<2xi32>"
    constants = "".join(f"%c{k} = stablehlo.constant dense<[{k}, {k + k % 2}]> : {array} " for k in range(3000))
    ending = f"%x : {array} stablehlo.return %r : {array}"
    branches = ", ".join(f"{{ %r = stablehlo.add %c{k}, {ending} }}" for k in range(3000))
    text = f'''func.func @main(%i: tensor<i32>, %x: {array}) -> {array} {{
      {constants} %y = "stablehlo.case"(%i) ({branches}) : (tensor<i32>) -> {array}
      return %y : {array}
    }}'''
    client, x = jax.extend.backend.get_backend(), jnp.array([0, 10])
    before = megabytes("VmHWM")
    executable = client.compile_and_load(text, client.devices(), jax.extend.backend.get_compile_options(1, 1))
    assert megabytes("VmHWM") - before < 250
    for index in [*range(3002), -1, -(2**31), 2**31 - 1]:
        k = index if 0 <= index < 3000 else 2999
        assert executable.execute([jnp.int32(index), x])[0].tolist() == [k, k + k % 2 + 10]
    """
    run_script(STATUS + script)


@pytest.mark.skipif(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 12 << 30, reason="needs 12 GB")
@pytest.mark.parametrize("tier", ["interpreter", "native"])
def test_arrays_past_two_billion_elements(run_script, tier):
    script = """
        jax.config.update("jax_enable_x64", True)
        size = 2**31 + 2**16
        x = jax.jit(lambda row: jnp.tile(row, size // 256))(np.arange(256, dtype=np.uint8) % 251)
        x = jax.jit(lambda x, at: x.at[at].set(255), donate_argnums=0)(x, np.array([size - 3, size - 9]))

        @jax.jit
        def look(x, at):
            rows = x.reshape(-1, 2**16)
            pair = jax.lax.dynamic_slice(x, (at[0],), (2,))
            return x.argmax(), x[at], x[::-1][:3], pair, rows.max(1)[-2:], rows[:, -3][-2:]

        print(*(np.asarray(value).tolist() for value in look(x, np.array([size - 4, 2**31 + 7]))))
    """
    assert run_script(script, HOTFORGE_TIER=tier).strip() == (
        f"{2**31 + 2**16 - 9} [1, 7] [4, 3, 255] [1, 255] [250, 255] [2, 255]"
    )
