"""Calls that return before they have run."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

# With n = 2**30 it never ends, so a test can tell that a call did not wait without timing anything.
COUNT = """
        import os, signal, threading, time

        @jax.jit
        def count(n):
            return jax.lax.while_loop(lambda v: v < n, lambda v: (v + 2) % 2**30, 0)
"""


def slowly(x, steps=3_000_000):
    """Adds one, in some milliseconds."""
    return x + (jax.lax.while_loop(lambda v: v < 2 * steps, lambda v: (v + 2) % 2**30, 0) > 0)


def aligned(values):
    """The plugin borrows such an array where it would copy another."""
    memory = np.empty(values.nbytes + 64, np.uint8)
    array = memory[-memory.ctypes.data % 64 :][: values.nbytes].view(values.dtype)
    array[:] = values
    return array


def test_a_long_call_returns_at_once_and_exit_ends_it(run_script):
    script = """
        count(4).block_until_ready()
        never = count(2**30)
        after = jax.device_put(never + 1, jax.devices()[1])
        short = jnp.arange(3) + 1
        print(never.is_ready(), after.is_ready(), short.is_ready(), never.is_deleted())
        # Another thread has a queue of its own.
        other = threading.Thread(target=lambda: print(count(2_000_000_000 // 100)))
        other.start()
        other.join()
    """
    assert run_script(COUNT + script, HOTFORGE_NUM_DEVICES=2).split() == ["False", "False", "True", "False", "20000000"]


def test_calls_chain_and_donate_in_place():
    step = jax.jit(slowly, donate_argnums=0)
    x = jnp.zeros(1000) + 0
    home = x.unsafe_buffer_pointer()
    seen = []
    for _ in range(20):
        seen.append(x[:2] * 2)
        old, x = x, step(x)
        assert old.is_deleted()
    assert x.unsafe_buffer_pointer() == home
    assert_array_equal(x, np.full(1000, 20))
    assert_array_equal(seen, 2 * np.arange(20)[:, None] * [1, 1])
    assert_array_equal(jax.jit(lambda x: slowly(x).astype(jnp.int4))(np.arange(3)).astype(int), [1, 2, 3])


def test_a_numpy_argument_may_change_once_the_call_has_returned():
    f = jax.jit(slowly)
    batch = aligned(np.zeros(4096, np.float32))
    results = []
    for i in range(8):
        batch[:] = i
        results.append(f(batch))
    batch[:] = -1
    assert_array_equal(results, np.arange(1, 9)[:, None] * np.ones(4096))


def test_an_error_arrives_at_the_wait_and_passes_to_later_calls():
    slow, too_large = jax.jit(slowly), jax.jit(lambda x: jnp.full(2**50, x, np.float32)).lower(0.0).compile()
    slow(0.0).block_until_ready()
    # A call is queued only while its argument is not ready, which a stall of this thread may spoil.
    result = None
    for _ in range(20):
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            result = too_large(slow(slow(0.0)))
            break
    later = jax.jit(lambda x: x[0])(result)
    for array in (result, later):
        with pytest.raises(jax.errors.JaxRuntimeError, match=r"test_queued_calls.py:\d+.*out of memory allocating"):
            array.block_until_ready()
    with pytest.raises(jax.errors.JaxRuntimeError, match="out of memory"):
        np.asarray(later)
    assert jax.jit(slowly)(1) == 2


def test_a_call_with_a_callback_waits_for_its_arguments_and_runs_at_once():
    seen = []
    jax.jit(lambda x: jax.debug.callback(lambda y: seen.append(int(y)), slowly(x)))(jax.jit(slowly)(1))
    assert seen == [3]


def test_ctrl_c_ends_a_runaway_call_and_spares_the_steps_before_it(run_script):
    script = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        count(20_000_000).block_until_ready()
        for wait in (jax.block_until_ready, np.asarray):
            step, never = count(20_000_000), count(2**30)
            try:
                threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
                wait(never)
            except KeyboardInterrupt:
                print(step, count(20_000_002))
            try:
                wait(never)
            except jax.errors.JaxRuntimeError as error:
                print("interrupted" in str(error))
    """
    assert run_script(COUNT + script).split() == ["20000000", "20000002", "True"] * 2


def test_a_forked_child_gets_whole_arrays(run_script):
    script = """
        import warnings
        warnings.simplefilter("ignore")
        pending = count(100_000_000)
        if (child := os.fork()) == 0:
            # It compiles nothing, since some releases of jaxlib do that on a thread that a child lacks.
            os._exit(int(int(pending) + int(count(100_000_002)) != 200_000_002))
        print(os.waitpid(child, 0)[1], count(100_000_004))
    """
    assert run_script(COUNT + script).split() == ["0", "100000004"]


def test_jax_can_turn_it_off(run_script):
    script = """
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        print(count(100_000_000).is_ready())
    """
    assert run_script(COUNT + script).split() == ["True"]
