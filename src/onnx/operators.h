#pragma once

#include <span>

#include "onnx/array.h"

namespace hotforge::onnx {

class Context;
struct Node;

/// Expands a node into the graph IR, and gives its one output or all of them.
struct Expansion {
  template <class Function>
  constexpr Expansion(Function function) {
    if constexpr (std::is_same_v<std::invoke_result_t<Function, Context&>, Array>) {
      one = function;
    } else {
      all = function;
    }
  }

  Array (*one)(Context&) = nullptr;
  Arrays (*all)(Context&) = nullptr;
};

/// How an expansion gets narrow floats. The f32 results of the first three kinds go back to the type of the first such
/// input, and keep their unrounded values.
enum class Precision : uint8_t {
  /// For ops that only move, compare or choose: in f32 if one of them has an unrounded value, so that none is lost.
  Carried,
  Wide,  ///< In f32.
  /// The same, but bf16 is rounded first, so that a product can use the processor's instructions for it.
  Product,
  /// As they are, for ops whose results have types of their own or depend on the type.
  AsGiven,
  /// The same, for the only ops that may get sequences.
  AnyValue,
};

/// An op in all its versions.
struct Operator {
  /// Outside the standard domain, as in "com.microsoft.Gelu".
  std::string_view name;
  /// Separated by spaces. A node with any other is refused, so a newer opset cannot quietly change a result. One that
  /// is written "name=value" is refused with any other value.
  std::string_view attributes;
  Expansion expansion;
  Precision precision = Precision::Carried;
  /// A node that uses later ones is refused.
  int most_inputs = INT32_MAX;
  int most_outputs = INT32_MAX;
  /// Runs once, at load. It may check the attributes, and put them in another form.
  void (*prepare)(Node&) = nullptr;

  bool takes(std::string_view attribute) const;
};

using Operators = std::span<const Operator>;

// One table for each file of ops/.
Operators attention_operators();
Operators control_operators();
Operators detection_operators();
Operators elementwise_operators();
Operators indexing_operators();
Operators microsoft_attention_operators();
Operators microsoft_fused_operators();
Operators microsoft_quantised_operators();
Operators ml_feature_operators();
Operators ml_model_operators();
Operators movement_operators();
Operators product_operators();
Operators quantisation_operators();
Operators random_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators sampling_operators();
Operators sequence_operators();
Operators signal_operators();
Operators window_operators();

/// Null if there is none.
const Operator* find_operator(std::string_view name);
/// Sorted.
std::vector<std::string_view> operator_names();

}  // namespace hotforge::onnx
