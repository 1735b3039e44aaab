"""Several devices and several processes. The counts are fixed when JAX starts, so each test starts its own."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

HERE = Path(__file__).parent
EXAMPLE = HERE.parents[1] / "examples" / "data_parallel.py"

MESH = """
from functools import partial
from jax import lax
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
mesh = jax.make_mesh((jax.device_count(),), ("i",), axis_types=(AxisType.Auto,))
rows = NamedSharding(mesh, P("i"))
on_each = partial(jax.shard_map, mesh=mesh, in_specs=P("i"), out_specs=P("i"), check_vma=False)
"""


def with_mesh(source):
    return MESH + textwrap.dedent(source)


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


@pytest.fixture
def start_job(tmp_path):
    """Start a process for each count of devices, all running `source`. Their output comes through pipes."""
    started = []

    def start(source, devices, **variables):
        address = free_address()
        path = tmp_path / "job.py"
        path.write_text(
            "import os, sys, time, jax, jax.numpy as jnp, numpy as np\n"
            f"jax.distributed.initialize('{address}', {len(devices)}, int(sys.argv[1]),"
            f" cluster_detection_method='deactivate', coordinator_bind_address='{address}')\n{source}"
        )
        for number, count in enumerate(devices):
            env = os.environ | {"HOTFORGE_NUM_DEVICES": str(count)} | variables
            command = [sys.executable, "-u", path, str(number)]
            started.append(
                subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            )
        return started

    yield start
    for process in started:
        process.kill()


def finish(process):
    return process.communicate(timeout=200)[0]


CHECKS = f"import sys; sys.path.append({str(HERE)!r}); import sharded_checks as checks\n"


@pytest.mark.parametrize("threads", [2, 24])
def test_collectives_and_meshes(run_script, threads):
    run_script(CHECKS + "checks.collectives(); checks.meshes()", HOTFORGE_NUM_DEVICES=12, HOTFORGE_NUM_THREADS=threads)


def test_any_sharding_gives_the_answer_of_one_device(run_script):
    run_script(CHECKS + "checks.programs(0, 9)", HOTFORGE_NUM_DEVICES=12)


def test_processes_give_the_same_answers(start_job):
    for process in start_job(CHECKS + "checks.collectives(); checks.meshes(); checks.programs(1, 2)", [4, 4, 4]):
        output = finish(process)
        assert process.returncode == 0, output[-3000:]


def test_the_number_of_devices_follows_the_usual_settings(run_script):
    count = "print(jax.device_count())"
    configured = "jax.config.update('jax_num_cpu_devices', 5)\n" + count
    flag = "--xla_force_host_platform_device_count=3"
    assert run_script(count, XLA_FLAGS=flag) == "3\n"
    assert run_script(configured, XLA_FLAGS=flag) == "5\n"
    assert run_script(configured, HOTFORGE_NUM_DEVICES=2) == "2\n"
    assert "HOTFORGE_NUM_DEVICES is 'all'" in run_script(count, check=False, HOTFORGE_NUM_DEVICES="all")
    assert "gives one device" in run_script(configured, check=False, HOTFORGE_DEVICE="opencl")


def test_a_sharded_batch_stays_sharded(run_script):
    source = f"""
        import sys; sys.path.append({str(EXAMPLE.parent)!r}); import data_parallel
        layers, x, labels = data_parallel.prepare(64)
        def text(f, *args): return jax.jit(f).lower(*args).compile().as_text()
        image, kernel = jax.device_put(np.ones((8, 3, 6, 6), "f"), rows), np.ones((4, 3, 3, 3), "f")
        table, tokens = np.ones((50, 8), "f"), jax.device_put(np.zeros((8, 5), "i"), rows)
        for program in (
            text(data_parallel.step, layers, x, labels),
            text(jax.grad(lambda w, v: lax.conv(v, w, (1, 1), "SAME").var()), kernel, image),
            text(jax.grad(lambda t, i: jnp.sin(t[i].reshape(40, 8)).sum()), table, tokens),
            text(lambda v: jnp.sort(v, axis=0), x),
        ):
            print(program.count("hotforge.all_gather") > 0, program.count("hotforge.all_reduce") > 0)
    """
    printed = run_script(with_mesh(source), HOTFORGE_NUM_DEVICES=4)
    assert printed.splitlines() == ["False True"] * 3 + ["True False"]


def test_explain_shows_each_gather(run_script):
    source = """
        def f(x):
            y = jnp.tanh(x) - x.mean(0)
            z = jnp.cumsum(y, axis=0)
            return z, jnp.sort(x * 2, axis=0)
        hotforge.explain(f, jax.device_put(np.ones((8, 3), "f"), rows))
    """
    gathers = run_script(with_mesh(source), HOTFORGE_NUM_DEVICES=4).partition("gathered here:\n")[2].splitlines()
    assert len(gathers) == 2
    assert re.search(r"4 shards of tensor<2x3xf32>  script.py:\d+  z = jnp.cumsum", gathers[0])
    assert "jnp.sort" in gathers[1]


def test_arrays_callbacks_and_stored_programs_keep_their_devices(run_script):
    source = """
        from jax.experimental import serialize_executable
        devices, host = jax.devices(), np.arange(8.0, dtype="f")
        assert (jax.device_put(host, devices[2]) + 1).devices() == {devices[2]}

        backwards = NamedSharding(jax.sharding.Mesh(devices[::-1], "i"), P("i"))
        moved = jax.device_put(jax.device_put(host, rows), backwards)
        assert {s.device.id: s.data.tolist() for s in (moved * 2).addressable_shards}[3] == [0, 2]

        seen = []
        def report(x):
            jax.debug.callback(lambda v: seen.append(v.tolist()), x)
            return x
        x = jax.device_put(host, rows)
        jax.jit(report)(x), jax.jit(on_each(report))(x)
        assert seen[0] == host.tolist() and sorted(seen[1:]) == host.reshape(4, 2).tolist()
        ordered = lambda v: jax.experimental.io_callback(lambda u: u + 1, jax.typeof(v), v, ordered=True)
        np.testing.assert_array_equal(jax.jit(on_each(ordered))(x), host + 1)
        with jax.set_mesh(mesh):
            doubled = on_each(lambda v: jax.pure_callback(lambda u: u * 2, jax.typeof(v), v))(x)
        np.testing.assert_array_equal(doubled, 2 * host)

        compiled = jax.jit(lambda v: v - v.mean(), donate_argnums=0).lower(x).compile()
        loaded = serialize_executable.deserialize_and_load(*serialize_executable.serialize(compiled))
        x = x + 0
        y = loaded(x)
        assert y.sharding == rows and x.is_deleted()
        np.testing.assert_array_equal(y, host - 3.5)
    """
    run_script(with_mesh(source), HOTFORGE_NUM_DEVICES=4)


def test_devices_share_the_thread_budget(run_script):
    source = """
        import threading, time
        lock, inside, most = threading.Lock(), [0], [0]
        def work(_):
            with lock:
                inside[0] += 1
                most[0] = max(most[0], inside[0])
            time.sleep(0.02)
            with lock:
                inside[0] -= 1
        def body(x):
            for _ in range(3):
                jax.debug.callback(work, x)
                x = lax.psum(x, "i")
            return x
        jax.jit(on_each(body))(np.ones(8))
        print(most[0])
    """
    assert run_script(with_mesh(source), HOTFORGE_NUM_DEVICES=8, HOTFORGE_NUM_THREADS=3) in ("2\n", "3\n")


@pytest.mark.parametrize("threads", [1, 4])
def test_a_call_that_cannot_finish_fails_and_the_next_one_works(run_script, threads):
    source = """
        import os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def fail(v):
            if v[0] == 2:
                raise KeyError("from the callback")
            return v
        x = np.arange(4, dtype="f")
        total = lambda v: lax.psum(v, "i")
        endless = lambda v: lax.while_loop(lambda u: (u[0] >= 0) & (lax.axis_index("i") == 3), jnp.abs, v)
        for body in (
            lambda v: lax.cond(v[0] > 0, total, jnp.negative, v),
            lambda v: total(jax.pure_callback(fail, jax.typeof(v), v)),
            lambda v: total(endless(v)),
        ):
            compiled = jax.jit(on_each(body)).lower(jax.device_put(x, rows)).compile()
            try:
                if "while" in str(jax.make_jaxpr(on_each(body))(x)):
                    threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
                compiled(jax.device_put(x, rows)).block_until_ready()
            except (Exception, KeyboardInterrupt) as error:
                print(repr(error))
            np.testing.assert_array_equal(jax.jit(on_each(total))(x), [6] * 4)
    """
    stuck, failed, stopped = run_script(
        with_mesh(source), HOTFORGE_NUM_DEVICES=4, HOTFORGE_NUM_THREADS=threads
    ).splitlines()
    assert re.search(r"script.py:\d+:\d+: all_reduce: device 1 waits for devices that have finished", stuck)
    assert "from the callback" in failed
    assert stopped == "KeyboardInterrupt()"


def test_parallel_chains_reproduce_sequential_ones(run_script):
    source = """
        import json, numpyro, numpyro.distributions as dist
        from numpyro.infer import MCMC, NUTS
        numpyro.set_host_device_count(4)
        assert jax.local_device_count() == 4
        effects, errors = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
        def schools():
            mean, spread = numpyro.sample("mean", dist.Normal(0, 5)), numpyro.sample("spread", dist.HalfCauchy(5))
            offsets = numpyro.sample("offsets", dist.Normal(jnp.zeros(8), 1))
            numpyro.sample("effects", dist.Normal(mean + spread * offsets, errors), obs=effects)
        for method in ("parallel", "sequential"):
            mcmc = MCMC(NUTS(schools), num_warmup=200, num_samples=200, num_chains=4, chain_method=method)
            mcmc.run(jax.random.key(0))
            print(json.dumps({name: draws.tolist() for name, draws in mcmc.get_samples(group_by_chain=True).items()}))
    """
    parallel, sequential = map(json.loads, run_script(source).splitlines())
    assert parallel == sequential
    assert len({tuple(chain) for chain in parallel["mean"]}) == 4


def test_the_example_gives_the_loss_of_one_device():
    def train(processes):
        command = [sys.executable, EXAMPLE, f"--coordinator={free_address()}", f"--processes={processes}", "--steps=10"]
        printed = subprocess.run(command, capture_output=True, text=True, timeout=200, check=True).stdout
        return [[float(x) for x in re.findall(rf"{name} ([\d.]+)", printed)] for name in ("loss", "batch", "arrays")]

    losses, (batch,), (peak,) = train(1)
    assert losses[-1] < losses[0]
    for processes in (2, 4):
        their_losses, batches, peaks = train(processes)
        assert their_losses == pytest.approx(losses, rel=1e-5)
        assert batches == pytest.approx([batch / processes] * processes, rel=0.01)
        assert max(peaks) < 0.8 * peak
        peak = max(peaks)


SUMS = with_mesh("""
    total = jax.jit(on_each(lambda v: lax.psum(v, "i")))
    x = jax.make_array_from_process_local_data(rows, np.ones(1 << 22, "f"))
    total(x)
    print("running")
""")


def test_the_others_fail_cleanly_when_a_process_is_killed(start_job):
    *others, victim = start_job(SUMS + "while True: total(x)", [1, 1, 1])
    for process in (*others, victim):
        assert "running\n" in iter(process.stdout.readline, "")
    victim.send_signal(signal.SIGKILL)
    killed = time.monotonic()
    for process in others:
        assert re.search(r"all_reduce: the connection to process \d is lost", finish(process))
        assert process.returncode == 1
    assert time.monotonic() - killed < 45


@pytest.mark.parametrize(
    "child", ["os.posix_spawn('/bin/sleep', ['sleep', '600'], {})", "os.fork() or time.sleep(600) or os._exit(0)"]
)
def test_a_death_is_noticed_though_a_child_lives_on(start_job, tmp_path, child):
    source = SUMS + textwrap.dedent(f"""
        if jax.process_index() == 1:
            print({child}, file=open({str(tmp_path / "child")!r}, "w"), flush=True)
            os._exit(1)
        total(x)
    """)
    survivor, _ = start_job(source, [1, 1], GLOO_SOCKET_IFNAME="lo,lo", HOTFORGE_COLLECTIVE_TIMEOUT="60")
    try:
        assert "the connection to process 1 is lost" in finish(survivor)
    finally:
        os.kill(int((tmp_path / "child").read_text()), signal.SIGKILL)


def test_stray_connections_take_no_place_of_a_peer(start_job):
    """Each process connects to its own listening socket, as soon as there is one."""
    source = textwrap.dedent("""
        import contextlib, socket, threading

        def listening():
            for name in os.listdir("/proc/self/fd"):
                with contextlib.suppress(OSError), socket.fromfd(int(name), socket.AF_INET, socket.SOCK_STREAM) as own:
                    option = lambda which: own.getsockopt(socket.SOL_SOCKET, which)
                    if option(socket.SO_DOMAIN) == socket.AF_INET and option(socket.SO_ACCEPTCONN):
                        yield own.getsockname()[1]

        def intrude(known):
            while not (found := set(listening()) - known):
                time.sleep(0.001)
            for port in found:
                for greeting in [b"", b"GET / HTTP/1.0\\r\\n\\r\\n", bytes(64), b"\\1" + bytes(7), b"x"]:
                    strays.append(socket.create_connection(("127.0.0.1", port)))
                    strays[-1].sendall(greeting)
            strays.pop().close()

        strays, intruder = [], threading.Thread(target=intrude, args=[set(listening())])
        intruder.start()
    """)
    ending = "intruder.join()\nprint(len(strays), total(x).addressable_data(0)[0])"
    for process in start_job(source + SUMS + ending, [1, 1], GLOO_SOCKET_IFNAME="lo"):
        output = finish(process)
        assert "running\n4 2.0\n" in output and process.returncode == 0, output


def test_a_collective_times_out_when_a_process_stays_away(start_job):
    source = SUMS + textwrap.dedent("""
        if jax.process_index() == 1:
            time.sleep(600)
        for _ in range(2):
            try:
                total(x)
            except Exception as error:
                print(error)
    """)
    waiting, _ = start_job(source, [1, 1], HOTFORGE_COLLECTIVE_TIMEOUT="5")
    output = finish(waiting)
    assert "timed out after 5 s" in output and "has left the job" in output
