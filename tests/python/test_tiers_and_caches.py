import hotforge
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

HOT_PROGRAM = """
    import time
    f = jax.jit(lambda x: jax.lax.fori_loop(0, 3000, lambda i, v: jnp.sin(v) + v.sum() / 99, jnp.tanh(x).sum(0)))
    x = np.linspace(0, 1, 400_000, dtype=np.float32).reshape(-1, 16)
    results = {np.asarray(f(x)).tobytes() for _ in range(20)}
    while hotforge.cache_stats().pending:
        results.add(np.asarray(f(x)).tobytes())
    results.add(np.asarray(f(x)).tobytes())
    stats = hotforge.cache_stats()
    print(len(results), stats.compiles > 0, stats.disk_hits > 0, stats.native_kernels > 0)
"""


def test_a_warm_disk_cache_needs_no_compile_and_a_damaged_one_only_that(run_script, tmp_path):
    def run():
        return run_script(HOT_PROGRAM, HOTFORGE_CACHE_DIR=tmp_path / "cache", HOTFORGE_TIER="auto").split()

    compiled = ["1", "True", "False", "True"]
    assert run() == compiled
    for _ in range(2):  # The first may catch a kernel that only turned hot while the other process waited.
        second = run()
    assert second == ["1", "False", "True", "True"]
    for path in (tmp_path / "cache").rglob("*"):
        assert path.stat().st_mode & 0o077 == 0
        if path.is_file():
            path.write_bytes(path.read_bytes()[:-9] + b"123456789")
    assert run() == compiled


def test_an_unusable_cache_directory_costs_only_the_compile(run_script):
    assert run_script(HOT_PROGRAM, HOTFORGE_CACHE_DIR="/proc/none", HOTFORGE_TIER="auto").split() == [
        "1",
        "True",
        "False",
        "True",
    ]


def test_code_that_runs_once_is_not_compiled(run_script):
    script = """
        jax.jit(lambda x: jnp.exp(x).sum())(np.ones(3_000_000, np.float32)).block_until_ready()
        stats = hotforge.cache_stats()
        print(stats.compiles + stats.pending)
    """
    assert run_script(script, HOTFORGE_TIER="auto").split() == ["0"]


def test_programs_that_differ_only_in_sizes_share_native_code(run_script, tmp_path):
    script = """
        import time
        f = jax.jit(lambda x: jax.nn.softmax(x * 0.5) / x.mean(1, keepdims=True))
        for size in {sizes}:
            x = np.random.default_rng(size).random((3 * size, size), np.float32) + 1
            want = np.exp(x / 2.0, dtype=float)
            for _ in range(3):
                np.testing.assert_allclose(f(x), want / want.sum(1)[:, None] / x.mean(1)[:, None], rtol=1e-5)
            while hotforge.cache_stats().pending:
                time.sleep(0.01)
            print(hotforge.cache_stats().compiles, hotforge.cache_stats().disk_hits)
    """

    def sweep(sizes):
        printed = run_script(script.format(sizes=sizes), HOTFORGE_CACHE_DIR=tmp_path, HOTFORGE_TIER="auto")
        return [tuple(map(int, line.split())) for line in printed.splitlines()]

    counts = sweep(range(301, 341, 2))
    assert 0 < counts[8][0] == counts[-1][0]
    compiles, disk_hits = sweep([314, 326])[-1]
    assert compiles == 0 < disk_hits


def test_the_memory_cache_ignores_source_lines_and_is_bounded():
    hotforge.clear_cache()
    x = np.ones(5, np.float32)
    first = jax.jit(lambda v: v * 1.2345)
    second = jax.jit(lambda v: v * 1.2345)
    assert_array_equal(first(x), second(x))
    stats = hotforge.cache_stats()
    assert (stats.entries, stats.hits, stats["misses"]) == (1, 1, 1) and stats.bytes > 0
    for size in range(stats.capacity + 9):
        first(np.ones(size, np.float32))
    assert hotforge.cache_stats().entries == stats.capacity
    hotforge.clear_cache()
    assert hotforge.cache_stats().entries == 0 and first(x)[0] == np.float32(1.2345)


def test_exit_fork_and_drop_while_compiling(run_script):
    script = """
        import os, warnings
        warnings.simplefilter("ignore")

        def heavy(x, salt):
            for i in range(150):
                x = jnp.sin(x * salt) + jnp.roll(x, i)
            return x

        x = np.ones(50_000, np.float32)
        for salt in (0.1, 0.2, 0.3):
            f = jax.jit(lambda x: heavy(x, salt))
            want = [np.asarray(f(x)) for _ in range(5)][0]
            assert hotforge.cache_stats().pending > 0
            if (child := os.fork()) == 0:
                os._exit(int(any((np.asarray(f(x)) != want).any() for _ in range(20))))
            assert os.waitpid(child, 0)[1] == 0
            if salt < 0.3:
                del f
                jax.clear_caches()
                hotforge.clear_cache()
    """
    run_script(script, HOTFORGE_TIER="auto")


def test_ctrl_c_ends_a_loop_unless_a_handler_wants_to_go_on(run_script):
    script = """
        import os, signal, threading

        @jax.jit
        def count(n):
            return jax.lax.while_loop(lambda v: v < n, lambda v: (v + 2) % 2**30, 0)

        count(4)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            count(2**30).block_until_ready()
        except KeyboardInterrupt:
            print("interrupted", count(10))
        signal.signal(signal.SIGINT, lambda *_: print("noted"))
        timer = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
        timer.start()
        result = count(400_000_000)
        timer.join()
        print(result)
    """
    assert run_script(script).split() == ["interrupted", "10", "noted", "400000000"]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "body",
    [
        "functools.reduce(lambda y, _: y @ y, range(2000), jnp.full((4096, 4096), x))",
        "jnp.tanh(jnp.arange(2.0**26)[:, None] * x + jnp.arange(2.0**16)).sum(1)",
        "jax.lax.linalg.lu(jnp.eye(12288, dtype=jnp.complex64) + x)[0]",
    ],
    ids=["many steps", "one step", "one routine"],
)
def test_ctrl_c_ends_a_program_without_loops(run_script, body, threads):
    """Each would take longer than the script may."""
    script = f"""
        import functools, os, signal, threading
        compiled = jax.jit(lambda x: {body}).lower(0.0).compile()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            compiled(0.0).block_until_ready()
        except KeyboardInterrupt:
            print("interrupted", jnp.arange(4).sum())
    """
    assert run_script(script, HOTFORGE_NUM_THREADS=threads).split() == ["interrupted", "6"]


def test_code_stays_in_the_interpreter_when_llvm_has_no_memory(run_script):
    script = """
        import os, resource, time, warnings
        warnings.simplefilter("ignore")

        def step(_, x):
            for i in range(20):
                x = jnp.tanh(x * 1.5) + jnp.sin(x + i)
            return x

        x = jnp.asarray(np.ones(40, np.float32))
        compiled = jax.jit(lambda x: jax.lax.fori_loop(0, 2000, step, x)).lower(x).compile()
        for spare in [*range(8, 64, 8), 150, 170, 1000]:
            if (child := os.fork()) == 0:
                size = int(open("/proc/self/statm").read().split()[0]) * 4096
                resource.setrlimit(resource.RLIMIT_AS, [size + (spare << 20)] * 2)
                results = [np.asarray(compiled(x)) for _ in range(2)]
                while hotforge.cache_stats().pending:
                    time.sleep(0.01)
                same = (np.asarray(compiled(x)) == results).all()
                os._exit(10 + bool(hotforge.cache_stats().native_kernels) if same else 1)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    endings = run_script(script, HOTFORGE_TIER="auto", HOTFORGE_NUM_THREADS=1).split()
    assert (set(endings), endings[0], endings[-1]) == ({"10", "11"}, "10", "11")


def test_a_fork_does_not_wait_for_the_compile_in_progress(run_script):
    script = """
        import os, time, warnings
        warnings.simplefilter("ignore")

        def step(_, x):
            for i in range(200):
                x = jax.lax.cond(x[0] > i, lambda v: jnp.tanh(v) + jnp.log(v), lambda v: v + 1, x)
            return x

        f, x = jax.jit(lambda n, x: jax.lax.fori_loop(0, n, step, x)), np.ones(3, np.float32)
        want = np.asarray(f(5, x))
        while not hotforge.cache_stats().compiles:
            f(5, x).block_until_ready()
        forks = 0
        while hotforge.cache_stats().pending:
            if (child := os.fork()) == 0:
                os._exit(int((np.asarray(f(5, x)) != want).any()))
            assert os.waitpid(child, 0)[1] == 0
            forks += 1
        print(forks, hotforge.cache_stats().compiles, (np.asarray(f(5, x)) == want).all())
    """
    forks, compiles, same = run_script(script, HOTFORGE_TIER="auto").split()
    # A fork that waited would leave time for one more at most, before the compile is reported as done.
    assert int(forks) > 2 * int(compiles) and same == "True"


def test_hundreds_of_math_functions_have_the_same_bits_in_both_tiers(run_script):
    script = """
        def step(_, x):
            for i in range(150):
                x = jnp.sin(x * 1e5) + jnp.exp(-x * x) + jnp.abs(x) ** 0.3 % 0.7
            return x

        x = np.float32([0.1, 0.5, 2])
        print(jax.jit(lambda x: (jax.lax.fori_loop(0, 3, step, x), step(0, jnp.tile(x, 7)), step(0, x[0])))(x))
    """
    assert run_script(script, HOTFORGE_TIER="native") == run_script(script, HOTFORGE_TIER="interpreter")


def test_many_arguments_and_a_long_unrolled_loop():
    leaves = [np.full(3, i, np.int32) for i in range(5000)]
    assert_array_equal(jax.jit(lambda xs: [x + 1 for x in xs[::-1]])(leaves)[0], [5000] * 3)

    def unrolled(x, xp):
        for i in range(3000):
            x = xp.roll(x, 1) * 3 + i
        return x

    start = np.arange(4, dtype=np.int32)
    assert_array_equal(jax.jit(lambda x: unrolled(x, jnp))(start), unrolled(start, np))
