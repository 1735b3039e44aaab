"""Targets of XLA's foreign function interface, built against the headers of the installed jaxlib."""

import ctypes
import re
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

HEADER = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text()
MINOR = int(re.search(r"define XLA_FFI_API_MINOR (\d+)", HEADER)[1])
ONE = jax.ShapeDtypeStruct((1,), np.int32)
TARGETS = """
#include <cstring>
#include "xla/ffi/api/ffi.h"
namespace ffi = xla::ffi;
using Ints = ffi::Buffer<ffi::S32>;

ffi::Error Scale(ffi::Buffer<ffi::F32> x, ffi::ResultBuffer<ffi::F32> y, float by,
                 std::string_view note, ffi::Span<const int32_t> add) {
  if (by < 0) return ffi::Error::InvalidArgument(std::string(note));
  for (size_t i = 0; i < x.element_count(); ++i) y->typed_data()[i] = x.typed_data()[i] * by + add[i];
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(scale, Scale, ffi::Ffi::Bind().Arg<ffi::Buffer<ffi::F32>>().Ret<ffi::Buffer<ffi::F32>>()
    .Attr<float>("by").Attr<std::string_view>("note").Attr<ffi::Span<const int32_t>>("add"));

ffi::Error Give(int64_t number, ffi::AnyBuffer, ffi::Result<Ints> out) {
  *out->typed_data() = number;
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(ordinal, Give,
    ffi::Ffi::Bind().Ctx<ffi::DeviceOrdinal>().Arg<ffi::AnyBuffer>().Ret<Ints>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(run_id, [](ffi::RunId id, ffi::AnyBuffer x, ffi::Result<Ints> out) {
  return Give(id.run_id, x, out);
}, ffi::Ffi::Bind().Ctx<ffi::RunId>().Arg<ffi::AnyBuffer>().Ret<Ints>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(token, [](ffi::Buffer<ffi::PRED> empty, ffi::Token, ffi::Result<ffi::Token>,
                                        ffi::Result<Ints> out) {
  *out->typed_data() = 7 + empty.dimensions().size();
  return ffi::Error::Success();
}, ffi::Ffi::Bind().Arg<ffi::Buffer<ffi::PRED>>().Arg<ffi::Token>().Ret<ffi::Token>().Ret<Ints>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(mask, [](ffi::ResultBuffer<ffi::PRED> out) {
  memset(out->untyped_data(), 254, out->size_bytes());
  return ffi::Error::Success();
}, ffi::Ffi::Bind().Ret<ffi::Buffer<ffi::PRED>>());

#if XLA_FFI_API_MINOR >= 6
struct Absent {
  using CExtension = XLA_FFI_Extension;
  using Type = int;
  static constexpr auto kName = "Absent";
  static constexpr int64_t kExtensionType = 987654;
  static constexpr int32_t kMajorVersion = 0, kMinorVersion = 1;
  static int Create(const XLA_FFI_Api*, const CExtension*) { return 0; }
};
XLA_FFI_DEFINE_HANDLER_SYMBOL(extension, Give,
    ffi::Ffi::Bind().Ctx<ffi::Extension<Absent>>().Arg<ffi::AnyBuffer>().Ret<Ints>());

extern "C" XLA_FFI_Error* logical(XLA_FFI_CallFrame* frame) {
  XLA_FFI_LogicalDeviceInfo_Get_Args device{sizeof(device), nullptr, frame->ctx};
  XLA_FFI_CustomOptions_Get_Args options{sizeof(options), nullptr, frame->ctx};
  frame->api->XLA_FFI_LogicalDeviceInfo_Get(&device);
  frame->api->XLA_FFI_CustomOptions_Get(&options);
  *static_cast<int32_t*>(static_cast<XLA_FFI_Buffer*>(frame->rets.rets[0])->data) =
      100 * device.partition_count + 10 * device.partition_id + device.replica_count + options.attrs->size;
  return nullptr;
}
#endif
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("ffi") / "targets.so"
    command = ["clang++-22", "-std=c++17", "-w", "-shared", "-fPIC", "-I", jax.ffi.include_dir(), "-xc++", "-"]
    subprocess.run([*command, "-o", path], input=TARGETS, text=True, check=True)
    return path


@pytest.fixture
def target(library):
    def register(name, *args, **options):
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(ctypes.CDLL(library)[name]), platform="cpu")
        return jax.ffi.ffi_call(name, *args, **options)

    return register


def test_attributes_layouts_aliases_and_errors(target):
    x = jnp.arange(4.0).reshape(2, 2)
    call = target("scale", x, input_layouts=[(1, 0)], output_layouts=(1, 0), input_output_aliases={0: 0})
    assert_array_equal(call(x, by=np.float32(2), note="", add=np.int32([0, 10, 20, 30])), [[0, 22], [14, 36]])
    with pytest.raises(jax.errors.JaxRuntimeError, match="negative factor"):
        call(x, by=np.float32(-1), note="negative factor", add=np.int32([0])).block_until_ready()


def test_a_token_is_told_from_an_empty_array(target):
    def program(empty):
        token = jax.lax.create_token()
        return target("token", (jax.typeof(token), ONE))(empty, token)[1]

    assert jax.jit(program)(np.zeros(0, bool))[0] == 8


def test_any_byte_but_zero_from_a_target_is_true(target):
    assert jax.jit(lambda: target("mask", jax.ShapeDtypeStruct((5,), bool))().sum())() == 5


def test_a_run_id_names_one_execution(target):
    call = target("run_id", ONE)
    program = jax.jit(lambda x: jnp.concatenate([call(x), call(x + 1)]))
    (a, b), (c, d) = program(np.zeros(2)), program(np.zeros(2))
    assert a == b != c == d


def test_a_target_knows_its_device(run_script, library):
    script = f"""
        import ctypes

        def on_each(name):
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(ctypes.CDLL("{library}")[name]), platform="cpu")
            call = jax.ffi.ffi_call(name, jax.ShapeDtypeStruct((1,), np.int32))
            return np.ravel(jax.pmap(call, devices=jax.devices()[:0:-1])(np.zeros(2)))

        print(*on_each("ordinal"), *(on_each("logical") if {MINOR} >= 6 else ()))
    """
    assert run_script(script, HOTFORGE_NUM_DEVICES=3).strip() == ("2 1 201 211" if MINOR >= 6 else "2 1")


@pytest.mark.skipif(MINOR < 6, reason="this jaxlib has no extensions")
def test_an_absent_extension_is_an_error(target):
    with pytest.raises(jax.errors.JaxRuntimeError, match="Absent not found"):
        target("extension", ONE)(np.zeros(2)).block_until_ready()
