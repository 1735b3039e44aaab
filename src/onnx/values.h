#pragma once

#include <span>
#include <vector>

#include "ir/type.h"
#include "support/memory.h"

namespace hotforge::onnx {

/// The value of one of a model's inputs: dense and row-major, with a byte for each element of a narrower type.
struct Input {
  std::string_view name;
  ir::Type type;
  const void* data = nullptr;
  /// A sequence has its tensors in `items`, and no type or data of its own.
  bool is_sequence = false;
  std::vector<Input> items;
  /// Of a loop's body: it is a name of the outer graph.
  bool is_capture = false;
};

struct Output {
  /// An optional value may hold nothing.
  enum class Form : uint8_t { Tensor, Sequence, Nothing };

  ir::Type type;
  Allocation memory;
  Form form = Form::Tensor;
  std::vector<Output> items;
};

template <class Visit>
void for_each_tensor(std::span<const Input> inputs, Visit visit) {
  for (const Input& input : inputs) {
    if (!input.is_sequence) visit(input);
    for (const Input& item : input.items) visit(item);
  }
}

}  // namespace hotforge::onnx
