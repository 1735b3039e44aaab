// What hotforge.onnx calls. All of it is private to the Python package.

#include "onnx/operators.h"
#include "onnx/session.h"
#include "support/thread_pool.h"

namespace {

namespace onnx = hotforge::onnx;
using hotforge::Error;
using hotforge::ErrorKind;

/// As _Tensor in hotforge/onnx/_native.py.
struct Tensor {
  const char* name;
  int64_t name_size;
  int64_t type;
  int64_t rank;
  const int64_t* dims;
  const void* data;
  onnx::Output* owner;  ///< Of an output.
};

using PortVisitor = void (*)(int32_t list, const char* name, int64_t name_size, const char* type, int64_t rank,
                             const int64_t* sizes, const char* const* size_names);

thread_local std::string last_message;

/// Returns 0, or the kind of the error, whose message lasts until this thread's next one.
template <class Body>
int32_t guarded(Body body) noexcept {
  ErrorKind kind = ErrorKind::OutOfMemory;
  try {
    try {
      body();
      return 0;
    } catch (const Error& error) {
      kind = error.kind();
      last_message = error.what();
    }
  } catch (const std::bad_alloc&) {
    last_message = "out of memory";
  } catch (const std::exception& error) {
    kind = ErrorKind::Internal;
    last_message = error.what();
  }
  return static_cast<int32_t>(kind);
}

void describe(int32_t list, const onnx::Port& port, PortVisitor visit) {
  hotforge::Dims sizes;
  std::vector<const char*> names;
  for (size_t axis = 0; port.shape && axis < port.shape->size(); ++axis) {
    sizes.push_back((*port.shape)[axis].size);
    names.push_back((*port.shape)[axis].name.c_str());
  }
  visit(list, port.name.data(), hotforge::length(port.name),
        onnx::describe_type(port.dtype ? onnx::number_of(*port.dtype) : 0).c_str(), hotforge::length(sizes),
        sizes.data(), names.data());
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

const char* hotforge_python_onnx_message() { return last_message.c_str(); }

/// `source` is a path, or the model itself. With 0 threads, the environment decides.
int32_t hotforge_python_onnx_load(const char* source, int64_t size, bool is_path, int64_t threads,
                                  onnx::Session** out) {
  return guarded([&] {
    auto options = hotforge::runtime::Options::from_environment();
    hotforge::require(threads >= 0 && threads <= hotforge::kMaxThreads,
                      "intra_op_num_threads is {}, and should be from 0 to {}", threads, hotforge::kMaxThreads);
    if (threads > 0) options.threads = static_cast<int>(threads);
    const std::string_view bytes(source, size);
    *out = (is_path ? onnx::Session::from_file(bytes, options) : onnx::Session::from_bytes(bytes, options)).release();
  });
}

void hotforge_python_onnx_free(const onnx::Session* session) { delete session; }

/// The lists are the inputs, the optional inputs and the outputs.
int32_t hotforge_python_onnx_ports(const onnx::Session* session, PortVisitor visit) {
  return guarded([&] {
    int32_t list = 0;
    for (const auto* ports : {&session->inputs(), &session->optional_inputs(), &session->outputs()}) {
      for (const onnx::Port& port : *ports) describe(list, port, visit);
      ++list;
    }
  });
}

int32_t hotforge_python_onnx_run(const onnx::Session* session, const Tensor* given, int64_t count, Tensor* results) {
  return guarded([&] {
    std::vector<onnx::Input> inputs;
    for (const Tensor& tensor : std::span(given, count)) {
      inputs.push_back({{tensor.name, static_cast<size_t>(tensor.name_size)},
                        {onnx::dtype_numbered(tensor.type).value(), {tensor.dims, tensor.dims + tensor.rank}},
                        tensor.data});
    }
    std::vector<std::unique_ptr<onnx::Output>> outputs;
    for (onnx::Output& output : session->run(inputs))
      outputs.push_back(std::make_unique<onnx::Output>(std::move(output)));
    for (std::unique_ptr<onnx::Output>& output : outputs) {
      const hotforge::ir::Type& type = output->type;
      *results++ = {
          nullptr,         0, onnx::number_of(type.dtype), type.rank(), type.dims.data(), output->memory.data(),
          output.release()};
    }
  });
}

void hotforge_python_onnx_release(const onnx::Output* output) { delete output; }

int32_t hotforge_python_onnx_operators(void (*visit)(const char* name)) {
  return guarded([&] {
    for (const std::string_view name : onnx::operator_names()) visit(std::string(name).c_str());
  });
}
}
#pragma GCC visibility pop
