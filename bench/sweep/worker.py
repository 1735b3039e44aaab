"""A process that compiles and times the sweep's programs on one platform."""

import contextlib
import multiprocessing
import os
import time
from multiprocessing.connection import Connection
from typing import Any

LEAST_CALLS = 3
TIMEOUT_S = 30
# So that neither side's threads still spin when the other is timed.
PAUSE_S = 0.001


def serve(platform: str, pipe: Connection) -> None:
    # Native code from the first call, since only the steady speed is wanted.
    os.environ.update(JAX_PLATFORMS=platform, JAX_ENABLE_X64="1", HOTFORGE_TIER="native", HOTFORGE_CACHE_DIR="")
    import jax
    import numpy as np
    from programs import build

    def prepare(recipe: Any) -> Any:
        nonlocal call
        function, inputs = build(recipe)
        arguments = jax.device_put(inputs)
        compiled = jax.jit(function).lower(*arguments).compile()
        call = lambda: compiled(*arguments).block_until_ready()  # noqa: E731
        return np.asarray(call()).astype(np.complex128), compiled.memory_analysis().temp_size_in_bytes

    def best_time(seconds: float) -> float:
        times: list[float] = []
        while sum(times) < seconds or (len(times) < LEAST_CALLS and sum(times) < 20 * seconds):
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        time.sleep(PAUSE_S)
        return min(times)

    call: Any = None
    while True:
        try:
            request = pipe.recv()
        except EOFError:
            return
        try:
            pipe.send(best_time(request) if isinstance(request, float) else prepare(request))
        except Exception as error:
            pipe.send(RuntimeError(f"{platform}: {str(error)[:200]}"))


class Worker:
    """Send a recipe to get its result and its bytes of temporaries; then seconds, to get its best time within those."""

    def __init__(self, platform: str) -> None:
        self.platform = platform
        self.start()

    def start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(self.platform, theirs), daemon=True)
        self.process.start()
        theirs.close()

    def receive(self) -> Any:
        """A process that crashes or hangs is replaced, and its answer is an error."""
        with contextlib.suppress(EOFError):
            if self.pipe.poll(TIMEOUT_S):
                return self.pipe.recv()
        self.process.kill()
        self.process.join()
        error = RuntimeError(f"{self.platform}: ended with status {self.process.exitcode}")
        self.start()
        return error
