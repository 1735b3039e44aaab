"""What hotforge asks of NVIDIA's libraries, seen by the stand-in of tests/gpu/fake_cuda.cpp."""

from pathlib import Path

import pytest

FAKE = Path(__file__).parents[2] / "build" / "tests" / "gpu" / "libfake_cuda.so"
pytestmark = pytest.mark.skipif(not FAKE.exists(), reason="the stand-in needs the CUDA toolkit's headers")

PRODUCT = """
rng = np.random.default_rng(0)
a, b = (rng.integers(-3, 4, shape).astype(np.float32) for shape in [(2, 650, 660), (2, 660, 670)])
"""


@pytest.fixture
def on_fake(run_script, tmp_path):
    for name in ("libcuda.so.1", "libnvrtc.so.13", "libcublasLt.so.13"):
        (tmp_path / name).symlink_to(FAKE)
    return lambda source, **more: run_script(source, HOTFORGE_DEVICE="cuda", LD_LIBRARY_PATH=tmp_path, **more)


def test_arguments_and_geometry(on_fake):
    log = on_fake("""
        x, y = jax.device_put((np.full(1000, 3, np.float32), np.full(1000, 5, np.float32)))
        jax.jit(jnp.subtract)(x, y).block_until_ready()
    """)
    assert "launch 4x256 3.000000 5.000000 " in log
    assert "download" not in log


def test_a_repeated_call_is_replayed_in_pooled_memory(on_fake):
    log = on_fake("""
        f, x = jax.jit(lambda x: (x * 2).T @ x), jax.device_put(np.ones((200, 300), np.float32))
        for _ in range(4):
            f(x).block_until_ready()
            print("call", flush=True)
    """)
    calls = log.split("call")
    assert calls[3].split()[-1] == "replay"
    assert not {"allocate", "compile", "record", "upload"} & set(calls[3].split())


def test_code_is_cached_on_disk(on_fake, tmp_path):
    logs = [on_fake("jax.jit(jnp.sin)(np.ones(5))", HOTFORGE_CACHE_DIR=tmp_path / "cache") for _ in range(2)]
    assert ["compile" in log for log in logs] == [True, False]


def test_large_products_go_to_the_blas_in_any_layout(on_fake):
    log = on_fake(
        PRODUCT
        + """
for f, x, y in [(jnp.matmul, a, b), (lambda x, y: x.mT @ y.mT, a.mT.copy(), b.mT.copy())]:
    np.testing.assert_array_equal(np.asarray(jax.jit(f)(x, y))[:, [1, -1]], a[:, [1, -1]] @ b)
"""
    )
    assert log.count("multiply") == 2
    assert "compile" not in log


def test_a_full_device_frees_the_pool_and_then_says_so(on_fake):
    log = on_fake("""
        for megabytes in (600, 700, 1100):
            try:
                jax.jit(lambda: jnp.arange(megabytes << 18, dtype=np.float32))()
            except jax.errors.JaxRuntimeError as error:
                print(megabytes, error)
    """)
    assert log.count("RESOURCE_EXHAUSTED") == 1
    assert "1100 RESOURCE_EXHAUSTED" in log
    assert "out of memory on Fake (CUDA, sm_86)" in log


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("cuInit", "CUDA error 100 while starting: as the test asked"),
        ("nvrtcCompileProgram", "compiling for sm_86: the compiler's log"),
        ("cuModuleLoadData", "while loading code"),
        ("cuLaunchKernel", "while launching a kernel"),
        ("cuStreamSynchronize", "while waiting for the GPU"),
        ("cuGraphLaunch", "while launching a graph"),
        ("cublasLtMatmul", "cuBLASLt error 13"),
    ],
)
def test_failures_are_errors(on_fake, function, message):
    script = """
try:
    f, operands = jax.jit(lambda a, b: jnp.sin(a @ b)), jax.device_put((a, b))
    for _ in range(4):
        np.asarray(f(*operands))
except (jax.errors.JaxRuntimeError, ValueError) as error:
    print(error)
"""
    assert message in on_fake(PRODUCT + script, FAIL=function)
