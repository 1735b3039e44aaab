// Runs a Loop trip by trip. Each set of shapes that its body meets is compiled once, whichever trip or run meets it.

#include <cstring>

#include "onnx/call.h"
#include "runtime/interrupt.h"

namespace hotforge::onnx {
namespace {

using ir::DType;

Output copy_of(const ir::Type& type, const void* data) {
  Output output{type, Allocation(type.bytes())};
  if (type.bytes() > 0) std::memcpy(output.memory.data(), data, type.bytes());
  return output;
}

/// The rows of one scan output.
class Rows {
 public:
  void add(const Output& row) {
    require(count_ == 0 || row.type == type_, "a scan output is {} on one trip and {} on another", type_, row.type);
    type_ = row.type;
    bytes_.insert(bytes_.end(), row.memory.data(), row.memory.data() + type_.bytes());
    ++count_;
  }

  Output stacked(const Port& declared) const {
    ir::Type row = count_ > 0 ? type_ : ir::Type{declared.dtype.value_or(DType::F32), {}};
    for (size_t i = 0; count_ == 0 && declared.shape && i < declared.shape->size(); ++i)
      row.dims.push_back(std::max<int64_t>((*declared.shape)[i].size, 0));
    return copy_of({row.dtype, join({count_}, row.dims)}, bytes_.data());
  }

 private:
  ir::Type type_;
  std::vector<std::byte> bytes_;
  int64_t count_ = 0;
};

bool holds(const Output& condition) {
  require(condition.type.dtype == DType::Bool && condition.type.elements() == 1,
          "its condition should be one boolean, and is {}", condition.type);
  return *condition.memory.as<bool>();
}

std::vector<Output> run_trips(SessionState& session, const SessionLoop& loop, std::span<const void* const> data) {
  const Graph& body = *loop.subject.graph;
  const size_t carried = body.inputs.size() - 1;
  require(loop.types[0].dtype == DType::I64, "its trip count should be int64, and is {}", loop.types[0]);
  const int64_t limit = *static_cast<const int64_t*>(data[0]);
  int64_t trip = 0;
  std::vector<Input> inputs;
  std::vector<Output> state;
  for (size_t i = 0; i < data.size(); ++i) {
    const bool is_capture = i > carried;
    inputs.push_back({.name = is_capture ? loop.captures[i - carried - 1] : body.inputs[i].name,
                      .type = loop.types[i],
                      .data = i == 0 ? &trip : data[i],
                      .is_capture = is_capture});
    if (i > 0 && !is_capture) state.push_back(copy_of(loop.types[i], data[i]));
  }
  for (int i = 0; i < 2; ++i) inputs[i].type.dims.assign(body.inputs[i].shape ? body.inputs[i].shape->size() : 0, 1);
  const Dims wanted = sequence(0, length(body.outputs));
  std::vector<Rows> rows(body.outputs.size() - carried);
  const runtime::InterruptWatch watch(true);
  for (; trip < limit && holds(state[0]); ++trip) {
    if (watch.flag() != 0) runtime::InterruptWatch::handle();
    for (size_t i = 1; i < carried; ++i) {
      inputs[i + 1].type = state[i].type;
      inputs[i + 1].data = state[i].memory.data();
    }
    state = run_graph(session, loop.subject, inputs, wanted);
    for (const Output& output : state) require(output.form == Output::Form::Tensor, "its body should give tensors");
    for (size_t i = 0; i < rows.size(); ++i) rows[i].add(state[carried + i]);
  }
  state.resize(carried);
  for (size_t i = 0; i < rows.size(); ++i) state.push_back(rows[i].stacked(body.outputs[carried + i]));
  return state;
}

}  // namespace

std::vector<Output> run_loop(SessionState& session, const SessionLoop& loop, std::span<const void* const> data) {
  try {
    return run_trips(session, loop, data);
  } catch (const Error& error) {
    throw error.at({}, loop.place);
  }
}

}  // namespace hotforge::onnx
