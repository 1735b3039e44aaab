#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/graph.h"
#include "support/memory.h"

namespace hotforge::onnx {

/// What the import of one segment knows of a tensor that it hands to another.
struct Handover {
  /// The contents, if they are few and follow from the shapes. The tensor then has no data.
  std::shared_ptr<const ir::Literal> known;
  /// Set if it is the f32 of a narrow float that has not been rounded yet.
  std::optional<ir::DType> narrow;
  bool is_cast = false;
};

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
  // Of a segment.
  bool is_nothing = false;
  const Handover* handover = nullptr;
};

struct Output {
  /// An optional value may hold nothing.
  enum class Form : uint8_t { Tensor, Sequence, Nothing };

  ir::Type type;
  Allocation memory;
  Form form = Form::Tensor;
  std::vector<Output> items;
  /// Of a segment. It lasts as long as the run.
  const Handover* handover = nullptr;
};

template <class Visit>
void for_each_tensor(std::span<const Input> inputs, Visit visit) {
  for (const Input& input : inputs) {
    if (!input.is_sequence && !input.is_nothing) visit(input);
    for (const Input& item : input.items) visit(item);
  }
}

}  // namespace hotforge::onnx
