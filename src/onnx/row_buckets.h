#pragma once

#include <array>
#include <atomic>

#include "onnx/model.h"
#include "onnx/values.h"
#include "support/function_ref.h"

namespace hotforge::onnx {

/// A model on tables runs for less time than it takes to plan. If it treats each row by itself, a new number of rows is
/// filled up to one of a few, whose plan is there. A row has the same bits in any batch, so no result shows this.
/// Any number of threads may use it at once.
class RowBuckets {
 public:
  using Run = FunctionRef<std::vector<Output>(std::span<const Input>)>;

  /// Null unless every op of the model is known to keep the rows apart, and filling is cheap.
  static std::unique_ptr<RowBuckets> for_model(const Model& model);

  /// For the model's required inputs.
  std::vector<Output> run(std::span<const Input> inputs, Run run);

 private:
  /// More rows take longer than their plan.
  static constexpr int64_t kMostRows = 1024;

  int64_t rows_to_run(int64_t rows);

  std::array<std::atomic<uint8_t>, kMostRows + 1> calls_{};
};

}  // namespace hotforge::onnx
