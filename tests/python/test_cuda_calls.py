"""What hotforge asks of NVIDIA's libraries, as logged by the stand-in of tests/gpu/stand_in. No kernel runs here."""

import pytest

PRODUCT = """
rng = np.random.default_rng(0)
a, b = (rng.integers(-3, 4, shape).astype(np.float32) for shape in [(2, 650, 660), (2, 660, 670)])
"""


@pytest.fixture
def logged(run_script, stand_in):
    return lambda source, **more: run_script(source, **stand_in, LOG=1, **more)


def test_arguments_and_geometry(logged):
    log = logged("""
        x, y = jax.device_put((np.full(1000, 3, np.float32), np.full(1000, 5, np.float32)))
        jax.jit(jnp.subtract)(x, y).block_until_ready()
    """)
    assert "launch 4x256 3.000000 5.000000 " in log
    assert "download" not in log


def test_a_repeated_call_is_replayed_in_pooled_memory(logged):
    log = logged("""
        f, x = jax.jit(lambda x: (x * 2).T @ x), jax.device_put(np.ones((200, 300), np.float32))
        for _ in range(4):
            f(x).block_until_ready()
            print("call", flush=True)
    """)
    calls = log.split("call")
    assert calls[3].split()[-1] == "replay"
    assert not {"allocate", "compile", "record", "upload"} & set(calls[3].split())


def test_code_is_cached_on_disk(logged, tmp_path):
    logs = [logged("jax.jit(jnp.sin)(np.ones(5))", HOTFORGE_CACHE_DIR=tmp_path / "cache") for _ in range(2)]
    assert ["compile" in log for log in logs] == [True, False]


def test_large_products_go_to_the_blas_in_any_layout(logged):
    log = logged(
        PRODUCT
        + """
for f, x, y in [(jnp.matmul, a, b), (lambda x, y: x.mT @ y.mT, a.mT.copy(), b.mT.copy())]:
    np.testing.assert_array_equal(np.asarray(jax.jit(f)(x, y))[:, [1, -1]], a[:, [1, -1]] @ b)
"""
    )
    assert log.count("multiply") == 2
    assert "compile" not in log


def test_a_full_device_frees_the_pool_and_then_says_so(logged):
    log = logged("""
        for megabytes in (600, 700, 1100):
            try:
                jax.jit(lambda: jnp.arange(megabytes << 18, dtype=np.float32))()
            except jax.errors.JaxRuntimeError as error:
                print(megabytes, error)
    """)
    assert log.count("RESOURCE_EXHAUSTED") == 1
    assert "1100 RESOURCE_EXHAUSTED" in log
    assert "out of memory on Stand-in (CUDA, sm_86)" in log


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
def test_failures_are_errors(logged, function, message):
    script = """
try:
    f, operands = jax.jit(lambda a, b: jnp.sin(a @ b)), jax.device_put((a, b))
    for _ in range(4):
        np.asarray(f(*operands))
except (RuntimeError, ValueError) as error:
    print(error)
"""
    assert message in logged(PRODUCT + script, FAIL=function)


@pytest.mark.parametrize("function", ["cublasLtCreate", "cublasLtMatmulAlgoGetHeuristic"])
def test_products_need_no_blas(logged, function):
    log = logged(PRODUCT + "jax.jit(jnp.matmul)(a, b)", FAIL=function)
    assert "launch" in log
    assert "multiply" not in log


def test_asking_whether_an_array_is_ready_does_not_wait(logged):
    script = """
        y = jax.jit(jnp.sin)(jax.device_put(np.ones(5)))
        print("asking", y.is_ready(), flush=True)
    """
    log = logged(script, HOLD=1)
    assert "wait" not in log[log.index("launch") : log.index("asking")]
    assert "asking False" in log


def test_a_model_uploads_its_weights_once(logged):
    log = logged("""
        import onnx.helper as h, onnx.numpy_helper, hotforge.onnx
        weights = onnx.numpy_helper.from_array(np.random.default_rng(0).random((300, 200), np.float32), "w")
        x, y = (h.make_tensor_value_info(name, 1, ["n", size]) for name, size in [("x", 300), ("y", 200)])
        graph = h.make_graph([h.make_node("MatMul", ["x", "w"], ["y"])], "g", [x], [y], [weights])
        session = hotforge.onnx.InferenceSession(h.make_model(graph).SerializeToString())
        for rows in (1, 2, 7, 64, 500):
            session.run(None, {"x": np.ones((rows, 300), np.float32)})
    """)
    assert log.count(f"upload {300 * 200 * 4}\n") == 1
