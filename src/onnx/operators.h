#pragma once

#include <span>

#include "onnx/array.h"

namespace hotforge::onnx {

class Context;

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

enum class Precision : uint8_t {
  AsGiven,
  /// The expansion sees narrow floats as f32, and its f32 results are rounded to the type of the first input. The next
  /// such op reads them as they were before that, as in onnxruntime.
  Wide,
};

/// An op of the standard domain, in all its versions.
struct Operator {
  std::string_view name;
  /// Separated by spaces. A node with any other is refused, so a newer opset cannot quietly change a result.
  std::string_view attributes;
  Expansion expansion;
  Precision precision = Precision::AsGiven;

  bool takes(std::string_view attribute) const;
};

using Operators = std::span<const Operator>;

// One table for each file of ops/.
Operators attention_operators();
Operators control_operators();
Operators elementwise_operators();
Operators indexing_operators();
Operators movement_operators();
Operators product_operators();
Operators quantisation_operators();
Operators random_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators sampling_operators();
Operators signal_operators();
Operators window_operators();

/// Null if there is none.
const Operator* find_operator(std::string_view name);
/// Sorted.
std::vector<std::string_view> operator_names();

}  // namespace hotforge::onnx
