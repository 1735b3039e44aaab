import gzip
import json
import os
import re
import runpy
import subprocess
from pathlib import Path

import hotforge
import jax
import jax.numpy as jnp
import numpy as np
import pytest

COMMANDS = os.environ | {"PATH": f"{Path(__file__).parents[2] / 'build'}:{os.environ['PATH']}"}


def test_explain_names_lines_rates_and_reasons(capsys, tmp_path):
    def layer(x, w, *, scale):
        h = jnp.tanh(x @ w) * scale
        return h / h.sum(axis=1, keepdims=True)

    hotforge.explain(layer, jnp.ones((512, 256)), np.ones((256, 256), "f"), scale=2, graphviz=tmp_path / "g.dot")
    text = capsys.readouterr().out
    assert text.startswith("jit_layer on cpu")
    assert f"test_inspecting.py:{layer.__code__.co_firstlineno + 1}  h = jnp.tanh(x @ w) * scale" in text
    assert re.search(r"product 1x512x256x256 +library +[\d.]+% +[\d.]+ GFLOP/s", text)
    assert re.search(r"divide\.\w+ +(native|interpreter) +[\d.]+% +[\d.]+ GB/s", text)
    assert "a reduction has to finish" in text
    leaves = re.findall(r"([\d.]+)% +[\d.]+ G", text)
    assert 50 < sum(map(float, leaves)) < 101
    dot = (tmp_path / "g.dot").read_text()
    assert dot.count("{") == dot.count("}") and "p0_in0 -> " in dot and "tanh" in dot


def test_explain_gives_an_equal_program_its_own_lines(capsys):
    jax.jit(lambda x: jnp.cos(x) + 7)(jnp.ones(9))
    hotforge.explain(lambda other: jnp.cos(other) + 7, jnp.ones(9))
    assert "lambda other" in capsys.readouterr().out


def test_explain_follows_loops_and_raises_what_the_function_does(capsys):
    hotforge.explain(lambda x: jax.lax.fori_loop(0, 1000, lambda _, x: jnp.sin(x), x), jnp.ones(8))
    assert re.search(r"while +native.*sine\.\w+ +in loop", capsys.readouterr().out, re.DOTALL)
    with pytest.raises(ZeroDivisionError):
        hotforge.explain(lambda: 1 / 0)


def test_traces_show_kernels_and_background_compiles(run_script, tmp_path):
    run_script(
        """
        f, x = jax.jit(lambda x: jnp.tanh(x * 3)), np.ones(1 << 20, "f")
        with jax.profiler.trace("traces", create_perfetto_trace=True):
            while hotforge.cache_stats().native_kernels == 0 or hotforge.cache_stats().pending:
                f(x).block_until_ready()
            f(x).block_until_ready()
        """,
        HOTFORGE_TRACE="chrome.json",
        HOTFORGE_TIER="auto",
    )
    with gzip.open(next(tmp_path.glob("traces/**/perfetto_trace.json.gz"))) as file:
        from_jax = json.load(file)["traceEvents"]
    for events in (from_jax, json.loads((tmp_path / "chrome.json").read_text())["traceEvents"]):
        kernels = sorted((e for e in events if e.get("name", "").startswith("tanh.")), key=lambda e: e["ts"])
        (compile_,) = [e for e in events if e.get("name", "").startswith("compile tanh.")]
        tiers = [e.get("cat") or e["args"]["kind"] for e in kernels]
        assert (tiers[0], tiers[-1]) == ("interpreter", "native")
        assert kernels[0]["args"]["source"] == "script.py:3"
        assert compile_["tid"] != kernels[0]["tid"] and kernels[0]["ts"] < compile_["ts"] < kernels[-1]["ts"]


def test_perf_map_covers_native_code(run_script):
    output = run_script(
        """
        import os
        jax.jit(jnp.sin)(np.ones(100, "f"))
        path = f"/tmp/perf-{os.getpid()}.map"
        print(open(path).read() + open("/proc/self/maps").read())
        os.remove(path)
        """,
        HOTFORGE_PERF_MAP=1,
        HOTFORGE_TIER="native",
    )
    start, size = (int(x, 16) for x in re.match(r"(\w+) (\w+) hotforge sine\.\w+ \(script.py:4\)", output).groups())
    executable = [(int(a, 16), int(b, 16)) for a, b in re.findall(r"(\w+)-(\w+) r.x", output)]
    assert size > 200 and any(a <= start and start + size <= b for a, b in executable)


def test_nan_check_names_the_line_and_the_dump_replays_it(run_script, tmp_path):
    output = run_script(
        """
        @jax.jit
        def f(x):
            return jax.lax.fori_loop(0, 3, lambda _, x: jnp.sqrt(x) - 2, x) * jnp.var(x) + x.at[9].get(mode="clip")
        np.save("want.npy", f(np.float32([1e9, 1e8])))
        np.copyto(np.empty(2), jax.jit(jax.nn.softmax)(np.float32([1, -np.inf])))
        import shutil; shutil.copytree("dumps", "first")
        f(np.float32([1e9, 1])).block_until_ready()
        """,
        check=False,
        HOTFORGE_CHECK_NANS=1,
        HOTFORGE_DUMP_DIR="dumps",
    )
    message = r"script.py:5:\d+: NaN check: sqrt made a NaN"
    assert re.search(message, output)
    failed = subprocess.run(next(tmp_path.glob("dumps/jit_f-*/replay")), env=COMMANDS, capture_output=True, text=True)
    assert failed.returncode == 1 and re.search(message, failed.stderr)
    subprocess.run([next(tmp_path.glob("first/jit_f-*/replay")), "-o", tmp_path / "got.npy"], env=COMMANDS, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "got.npy"), np.load(tmp_path / "want.npy"))


def test_explain_names_the_users_line_and_not_a_packages(capsys, tmp_path):
    library = tmp_path / "site-packages" / "layers.py"
    library.parent.mkdir()
    library.write_text("def layer(x, depth):\n    return layer(x, depth - 1) if depth else x * x + 3\n")
    layer = runpy.run_path(str(library))["layer"]
    hotforge.explain(lambda x: layer(x, 20), jnp.ones(9))
    text = capsys.readouterr().out
    assert "layer(x, 20)" in text and "layers.py" not in text
    hotforge.explain(layer, jnp.ones(10), 0)
    assert "layers.py:2" in capsys.readouterr().out


def test_explain_names_slow_paths(capsys):
    for scale, is_slow in ((1e30, True), (1.0, False)):
        hotforge.explain(jnp.sin, jnp.full(4096, scale))
        assert ("slow   some angles were very large" in capsys.readouterr().out) == is_slow
    hotforge.explain(lambda x, i: jnp.fft.fft(x[i]), jnp.ones(2003), jnp.arange(2003))
    text = capsys.readouterr().out
    assert "reads elements one at a time" in text and "the prime factor 2003" in text
