"""Print a digest of each workload's results. A change that is to keep the bits leaves this output as it is."""

import argparse
import hashlib
import importlib.util
import os

os.environ["JAX_PLATFORMS"] = "hotforge"

import jax
import numpy as np
import workloads


def digest(workload: workloads.Workload) -> str:
    with jax.enable_x64(workload.x64):
        fn, args = workload.build(np.random.default_rng(0))
        result = (jax.jit(fn) if workload.jit else fn)(*jax.device_put(args))
    return hashlib.sha256(b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(result))).hexdigest()[:32]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads; all by default")
    names = parser.parse_args().names
    for name, workload in workloads.load().items():
        if names and name not in names:
            continue
        missing = [module for module in workload.requires if importlib.util.find_spec(module) is None]
        print(name, f"needs {', '.join(missing)}" if missing else digest(workload), flush=True)


if __name__ == "__main__":
    main()
