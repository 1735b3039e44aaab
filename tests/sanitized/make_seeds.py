"""Writes the inputs that fuzzing starts from: python make_seeds.py FOLDER."""

import io
import os
import sys
import tempfile
import warnings
from pathlib import Path

DUMPS = tempfile.TemporaryDirectory()
os.environ.update(JAX_PLATFORMS="hotforge", HOTFORGE_NUM_DEVICES="4", HOTFORGE_DUMP_DIR=DUMPS.name)

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import numpy as np  # noqa: E402
import onnx  # noqa: E402
from jax import lax  # noqa: E402
from jax.sharding import NamedSharding, PartitionSpec  # noqa: E402
from onnx.backend.test.loader import load_model_tests  # noqa: E402

X = np.ones((4, 6), np.float32)
INDEX = np.array([1, 3])
MESH = jax.make_mesh((2, 2), ("a", "b"), axis_types=(jax.sharding.AxisType.Auto,) * 2)


def per_shard(function):
    return jax.shard_map(function, mesh=MESH, in_specs=jax.P("a", "b"), out_specs=jax.P("a", "b"), check_vma=False)


def pooled(x):
    return lax.reduce_window(x, -np.inf, lax.max, (2, 2), (1, 2), "SAME")


FUNCTIONS = [
    lambda x: jnp.tanh(x @ x.T + 1).sum(0),
    lambda x: jnp.concatenate([x[::2, 1:].T, lax.pad(x[:1], 0.5, [(1, 3, 0), (-1, -3, 0)])], 1)[::-1],
    lambda x: lax.pad(x, 1.0, [(1, 2, 1), (0, 0, 2)]).reshape(-1) * jnp.arange(160),
    lambda x: x[INDEX, 1:3].at[INDEX - 1, 0].add(2),
    lambda x: jax.vmap(lambda row, i: row.at[i].max(row[i - 1]))(x[:2], INDEX),
    lambda x: lax.dynamic_update_slice(x, lax.dynamic_slice(x, (x[0, 0].astype(int), 1), (2, 2)), (1, 1)),
    lambda x: (x.argmax(1), x.cumsum(0), lax.cummax(x, 1, reverse=True)),
    lambda x: (jnp.argsort(x), lax.top_k(x, 2), lax.approx_max_k(x, 2)),
    lambda x: lax.scan(lambda c, v: (c * v, c), x[0], x),
    lambda x: lax.switch(x[0, 0].astype(int), [jnp.sin, jnp.cos, lambda y: y], x),
    lambda x: lax.conv_general_dilated(
        x.reshape(1, 2, 3, 4), x.reshape(4, 1, 2, 3), (1, 2), "SAME", feature_group_count=2
    ),
    jax.grad(lambda x: pooled(x).sum()),
    pooled,
    lambda x: jnp.fft.irfft2(jnp.fft.rfft2(x) ** 2) + jnp.fft.fft(x).real,
    lambda x: lax.linalg.triangular_solve(lax.linalg.cholesky(x @ x.T), x, left_side=True),
    lambda x: (lax.linalg.lu(x), jnp.linalg.eigh(x[:, :4])),
    lambda x: (jax.random.normal(jax.random.key(0), (3,)) + x[0, 0], lax.rng_bit_generator(x[:, 0].view("u4"), (5,))),
    lambda x: (lax.reduce_precision(x, 5, 2), x.view(np.uint8), x.astype(jnp.float8_e4m3fn), x.astype(jnp.int4) << 1),
    lambda x: (
        lax.clamp(0.0, x, 1.0),
        lax.erf(x),
        lax.optimization_barrier(x),
        np.array([[True], [False]]) & (x[0] > 0),
    ),
    lambda x: lax.with_sharding_constraint(x.T @ x, NamedSharding(MESH, PartitionSpec("b", "a"))).sum(1),
    lambda x: lax.with_sharding_constraint(x, NamedSharding(MESH, PartitionSpec(("a", "b")))).reshape(2, 12)[INDEX],
    per_shard(lambda x: lax.psum(x, "a") + lax.ppermute(x, "b", [(0, 1)]) + lax.axis_index("a")),
    per_shard(lambda x: lax.all_to_all(lax.psum_scatter(lax.all_gather(x, "a"), "b"), "a", 0, 0, tiled=True)),
]

# What a reader does with a size at the edge of its type is where it is most likely to go wrong.
WORDS = ["-1", "0", "128", "2147483648", "4294967296", "18014398509481984", "9223372036854775807", "0x0x", "0x7FC00000"]


def programs():
    for function in FUNCTIONS:
        lowered = jax.jit(function).lower(X)
        yield "text", lowered.as_text().encode()
        yield "text", lowered.as_text(debug_info=True).encode()
        executable = lowered.compile().runtime_executable().serialize()
        executable = executable[executable.index(b"hotforge\x01") :]
        program_bytes, options_bytes = np.frombuffer(executable[16:32], np.int64)
        yield "executable", executable[: 32 + program_bytes + options_bytes + 16]
        yield "bytecode", executable[32 : 32 + program_bytes]
    for function in (jnp.sort, lambda x: jnp.pad(x, 1)[1:].T):
        for shape in (X.shape, jax.export.symbolic_shape("n, 2")):
            yield (
                "bytecode",
                bytes(jax.export.export(jax.jit(function))(jax.ShapeDtypeStruct(shape, X.dtype)).serialize()),
            )
    # These have the generic syntax, and hotforge's own ops.
    for path in sorted(Path(DUMPS.name).glob("*/*.mlir")):
        if "expand-types" in path.name or "lower-products" in path.name:
            yield "text", path.read_bytes()


def models():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    retyped = set()
    for case in cases:
        # As initializers, the numbers that decide shapes are right to begin with, and open to change.
        for port, value in zip(case.model.graph.input, case.data_sets[0][0], strict=True):
            if isinstance(value, np.ndarray | np.generic) and value.size <= 8 and value.dtype.kind in "if":
                case.model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), port.name))
        if case.model.ByteSize() >= 2000:
            continue
        yield "onnx", case.model.SerializeToString()
        # The one type wider than a word, which a mutation seldom gives to all operands at once.
        graph = case.model.graph
        if len(graph.node) == 1 and graph.input and graph.node[0].op_type not in retyped:
            retyped.add(graph.node[0].op_type)
            del graph.initializer[:]
            usual = graph.input[0].type.tensor_type.elem_type
            for port in graph.input:
                if port.type.tensor_type.elem_type == usual:
                    port.type.tensor_type.elem_type = onnx.TensorProto.COMPLEX128
            yield "onnx", case.model.SerializeToString()


def arrays():
    for array in [X, X.T, X.astype(">i8"), X > 0, np.float16(1), X[:0].astype(np.complex64), X.astype(jnp.bfloat16)]:
        for version in [(1, 0), (2, 0), (3, 0)]:
            file = io.BytesIO()
            np.lib.format.write_array(file, np.asarray(array), version)
            yield "npy", file.getvalue()
    yield "cache", bytes(range(200))


def main(folder):
    for number, (reader, contents) in enumerate([*programs(), *models(), *arrays()]):
        (folder / reader).mkdir(parents=True, exist_ok=True)
        if len(contents) < 8000:
            (folder / reader / f"seed-{number}").write_bytes(contents)
    (folder / "words").write_text("".join(f'"{word}"\n' for word in WORDS))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
