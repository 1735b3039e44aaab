// A strided store is a store for each lane, so an unrolled loop of them is a very long basic block.

#include <gtest/gtest.h>

#include <sstream>

#include "backends/llvm/native.h"
#include "harness/run.h"
#include "import/import.h"

namespace hotforge::tests {
namespace {

constexpr int64_t kRows = 1025;
constexpr int64_t kColumns = 9;

/// Sets each column of a matrix to one value.
ir::Program fill_columns(std::string_view dtype) {
  return import::read_program(fmt::format(R"(
!matrix = tensor<{0}x{1}x{2}>
!values = tensor<{1}x{2}>
!columns = tensor<{1}x{0}x{2}>
func.func @main(%matrix: !matrix, %values: !values) -> !matrix {{
  %columns = stablehlo.broadcast_in_dim %values, dims = [0] : (!values) -> !columns
  %starts = stablehlo.constant dense<> : tensor<{1}x0xi32>
  %filled = "stablehlo.scatter"(%matrix, %starts, %columns) ({{
  ^body(%old: tensor<{2}>, %new: tensor<{2}>):
    stablehlo.return %new : tensor<{2}>
  }}) {{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], input_batching_dims = [1],
    scatter_indices_batching_dims = [0], index_vector_dim = 1>}} : (!matrix, tensor<{1}x0xi32>, !columns) -> !matrix
  return %filled : !matrix
}})",
                                          kRows, kColumns, dtype));
}

int most_stores_in_a_block(const std::string& llvm_ir) {
  std::istringstream lines(llvm_ir);
  int most = 0, stores = 0;
  for (std::string line; std::getline(lines, line);) {
    stores = line.starts_with("  ") ? stores + static_cast<int>(line.starts_with("  store ")) : 0;
    most = std::max(most, stores);
  }
  return most;
}

TEST(LongBlocks, AreCutBeforeLlvmSelectsInstructions) {
  Random random(0);
  for (const char* dtype : {"i8", "f32", "f64"}) {
    const ir::Program program = fill_columns(dtype);
    const Arrays inputs = inputs_for(program.graph, whole_numbers, random);
    Arrays want = {{inputs[0].type, {}}};
    for (int64_t row = 0; row < kRows; ++row) want[0].bytes += inputs[1].bytes;
    for (int level = 0; level <= static_cast<int>(best_isa()); ++level) {
      const auto isa = static_cast<Isa>(level);
      SCOPED_TRACE(fmt::format("{} on {}", dtype, isa_name(isa)));
      const runtime::Executable planned(program, {.tier = runtime::Tier::Interpreter, .isa = isa});
      // Checked first, because the compile would not end otherwise.
      ASSERT_LE(most_stores_in_a_block(native::listing(planned.plan(), isa, native::Format::LlvmIr)), 64);
      EXPECT_EQ(difference(run(program, {.tier = runtime::Tier::Native, .isa = isa}, inputs), want, Match::Bits), "");
    }
  }
}

}  // namespace
}  // namespace hotforge::tests
