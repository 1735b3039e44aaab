"""Times hotforge against onnxruntime on ten models, at the same thread count, and checks that their answers agree.

Each figure comes from a new process with an empty disk cache. The two runtimes take turns, and each keeps its best
round, because interference only adds time. Times are in ms.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

RUNTIMES = ("onnxruntime", "hotforge")


def timed_run(session: Any, feed: dict[str, Any]) -> float:
    start = time.perf_counter()
    session.run(None, feed)
    return time.perf_counter() - start


def measure(runtime: str, path: str, folder: Path, threads: int, seconds: float) -> dict[str, float]:
    if runtime == "hotforge":
        import hotforge
        import hotforge.onnx as api
    else:
        import onnxruntime as api

    feed = dict(np.load(folder / "feed.npz"))
    options = api.SessionOptions()
    options.intra_op_num_threads = threads
    start = time.perf_counter()
    session = api.InferenceSession(path, options)
    output = session.run(None, feed)[0]
    first = time.perf_counter() - start
    np.save(folder / f"{runtime}.npy", output)

    # hotforge compiles in the background, and its smallest kernels only after many runs.
    warm = sum(timed_run(session, feed) for _ in range(2))
    while warm < 2 * seconds or (runtime == "hotforge" and hotforge.cache_stats().pending):
        warm += timed_run(session, feed)
    times: list[float] = []
    while sum(times) < seconds or len(times) < 5:
        times.append(timed_run(session, feed))
    figures = {"first": first, "steady": statistics.median(times)}
    if runtime == "hotforge" and "input_ids" in feed:
        extras = []
        for length in range(1, feed["input_ids"].shape[1], 9):
            shorter = {name: value[:, :length] for name, value in feed.items()}
            extras.append(timed_run(session, shorter) - timed_run(session, shorter))
        figures["new length"] = statistics.median(extras or [0])
    return figures


def write_case(name: str, folder: Path, tokens: list[int]) -> str:
    import onnx
    import onnx_models

    if name == "minilm":
        np.savez(folder / "feed.npz", **onnx_models.minilm_feed(*tokens))
        return onnx_models.minilm_path()
    path = folder / f"{name}.onnx"
    if not path.exists():
        onnx.save(onnx_models.light_model(name), path)
    np.savez(folder / "feed.npz", **onnx_models.light_feed(onnx.load(path)))
    return str(path)


def compare(name: str, folder: Path, args: argparse.Namespace) -> dict[str, tuple[float, float]]:
    """For each figure, onnxruntime's best round and hotforge's."""
    path = write_case(name, folder, args.tokens)
    runs: dict[str, list[dict[str, float]]] = {runtime: [] for runtime in RUNTIMES}
    for _ in range(args.rounds):
        for runtime in RUNTIMES:
            command = [sys.executable, __file__, f"--threads={args.threads}", f"--seconds={args.seconds}"]
            environment = os.environ | {"HOTFORGE_CACHE_DIR": "", "OPENBLAS_NUM_THREADS": "1"}
            output = subprocess.check_output([*command, "--measure", runtime, path, str(folder)], env=environment)
            runs[runtime].append(json.loads(output))
    expected, got = (np.load(folder / f"{runtime}.npy") for runtime in RUNTIMES)
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5 * np.abs(expected).max(), err_msg=name)
    theirs, ours = runs.values()
    if "new length" in ours[0]:
        extra = statistics.median(run["new length"] for run in ours)
        print(f"{name}: the first run at a new length takes {1e3 * extra:.1f} ms more than the second", file=sys.stderr)
    return {
        figure: (min(run[figure] for run in theirs), min(run[figure] for run in ours)) for figure in ("steady", "first")
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="all ten by default")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5, help="processes for each model and runtime")
    parser.add_argument("--seconds", type=float, default=0.3, help="of timed runs, after twice that to warm up")
    parser.add_argument("--tokens", type=int, nargs=2, default=[1, 128], metavar=("BATCH", "LENGTH"), help="of MiniLM")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the generated models")
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        runtime, path, folder = args.measure
        print(json.dumps(measure(runtime, path, Path(folder), args.threads, args.seconds)))
        return

    import onnx_models

    print("| Model | Run: onnxruntime | hotforge | Ratio | Load and first run: onnxruntime | hotforge | Ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    results = []
    for name in args.models or [*onnx_models.LIGHT, "minilm"]:
        with tempfile.TemporaryDirectory() as scratch:
            folder = args.keep or Path(scratch)
            folder.mkdir(parents=True, exist_ok=True)
            results.append(compare(name, folder, args))
        cells = [f"{1e3 * a:.2f} | {1e3 * b:.2f} | {a / b:.2f}" for a, b in results[-1].values()]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    steady, first = (
        statistics.geometric_mean(row[key][0] / row[key][1] for row in results) for key in ("steady", "first")
    )
    print(f"| Geometric mean | | | {steady:.2f} | | | {first:.2f} |")


if __name__ == "__main__":
    main()
