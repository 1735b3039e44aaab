#pragma once

#include <deque>

#include "onnx/model.h"
#include "onnx/segment_weights.h"
#include "onnx/values.h"

namespace hotforge::onnx {

/// Some nodes of a model, which are imported and compiled apart from the rest.
struct Segment {
  struct Constant {
    std::string_view name;
    const Tensor* tensor;
    /// The segments that are like this one have other contents here, so their shared code gets it as an argument.
    bool differs = false;
  };

  std::vector<const Node*> nodes;
  std::vector<Constant> constants;
  std::vector<std::string_view> inputs;
  /// First what later segments read, and then outputs of the model.
  std::vector<std::string_view> outputs;
  size_t handed_over = 0;

  /// The same for all segments that are alike.
  Digest shared_key;
  Digest own_key;

  // A run keeps its values in slots: the inputs of the model, and then the outputs of each segment.
  Dims input_slots;
  int64_t first_output_slot = 0;
  Dims last_uses;

  mutable PreparedWeights prepared;
};

/// A model in segments, for one choice of inputs and outputs.
struct Segments {
  std::deque<Segment> list;
  Dims output_slots;
  int64_t slot_count = 0;
  std::deque<Node> added_nodes;
};

/// Whether `cut_into_segments` can succeed for any run.
bool may_have_layers(const Model& model);

/// An If that chooses between two whole networks by one of the model's inputs, as merged decoders have. Null if there
/// is none.
const Node* find_switch(const Model& model);

/// `branch` is the one that the model's switch takes, or null. Gives null if the model should stay whole.
std::shared_ptr<const Segments> cut_into_segments(const Model& model, std::span<const Input> inputs, const Dims& wanted,
                                                  const Graph* branch);

}  // namespace hotforge::onnx
