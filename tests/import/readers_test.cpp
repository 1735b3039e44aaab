#include <gmock/gmock.h>

#include <fstream>

#include "harness/random_program.h"
#include "import/import.h"
#include "ir/print.h"
#include "pjrt/serialized.h"

namespace hotforge::tests {
namespace {

using testing::HasSubstr;

std::string error_of(const std::string& text) {
  try {
    import::read_program(text, "model.mlir");
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

std::string function_of(const std::string& body) {
  return "func.func @main(%a: tensor<2x3xf32>) -> tensor<2x3xf32> {\n" + body + "\n  return %a : tensor<2x3xf32>\n}\n";
}

std::string stored_executable() {
  return (std::ostringstream() << std::ifstream(TESTS_DIR "/compatibility/executable_1.bin").rdbuf()).str();
}

TEST(TextReader, ErrorsGiveThePlaceAndTheCause) {
  EXPECT_THAT(error_of(function_of("  %0 = stablehlo.add %a, %b : tensor<2x3xf32>")),
              HasSubstr("model.mlir:2:26: %b is not defined"));
  EXPECT_THAT(error_of(function_of("  %0 = stablehlo.wobble %a : tensor<2x3xf32>")),
              HasSubstr("model.mlir:2:3: stablehlo.wobble: this op is not supported"));
  EXPECT_THAT(error_of(function_of("  %0 = stablehlo.dot_general %a, %a, contracting_dims = [1] x [0] : "
                                   "(tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>")),
              HasSubstr("model.mlir:2:3: stablehlo.dot_general: batch or contracted sizes differ"));
  EXPECT_THAT(error_of(function_of("  %0 = stablehlo.abs %a : (tensor<2x3xf32>) -> tensor<?x4xf32>")),
              HasSubstr("tensor<2x3xf32> is declared as tensor<?x4xf32>"));
  EXPECT_THAT(error_of("func.func @main(%a: tensor<?xf32>) { return }"), HasSubstr("dynamic shape"));
  EXPECT_THAT(error_of(function_of("  %0 = stablehlo.constant dense<300> : tensor<i8>")),
              HasSubstr("300 is not a value of i8"));
  EXPECT_THAT(error_of(function_of("  %0 = call @main(%a) : (tensor<2x3xf32>) -> tensor<2x3xf32>")),
              HasSubstr("recursion"));
  EXPECT_THAT(error_of(function_of("  \"x.y\"() {a = " + std::string(100'000, '['))), HasSubstr("nesting is deeper"));
}

TEST(TextReader, SpellingsOfOneProgramAgree) {
  const Digest plain = digest(import::read_program(function_of("  %0 = stablehlo.abs %a : tensor<2x3xf32>")));
  for (const char* text :
       {"\xef\xbb\xbf// comment\r\nfunc.func @f(%x: tensor<2x3xf32> loc(\"x\")) {\r\n\t%y = stablehlo.abs %x : "
        "tensor<2x3xf32> loc(#l)\r\n"
        "return %x : tensor<2x3xf32> loc(#l)\r\n}\r\n#l = loc(\"a.py\":1:2)",
        "!t = tensor<2x3xf32>\n\"builtin.module\"() ({ \"func.func\"() <{sym_name = \"main\", function_type = (!t) -> "
        "!t}> ({ ^bb0(%x: !t):"
        " %y = \"mhlo.abs\"(%x) : (!t) -> !t \"func.return\"(%x) : (!t) -> () }) : () -> () }) : () -> ()"}) {
    EXPECT_EQ(digest(import::read_program(text)), plain) << text;
  }
}

TEST(TextReader, PrecisionAndAlgorithmSayWhetherTf32IsAllowed) {
  const auto allows = [](const std::string& attribute) {
    const ir::Program program =
        import::read_program(function_of("  %0 = stablehlo.dot_general %a, %a, contracting_dims = [1] x [1], " +
                                         attribute + " : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x2xf32>"));
    EXPECT_EQ(digest(import::read_program(ir::print(program))), digest(program));
    return program.graph[1].attributes->allows_tf32;
  };
  const std::string algorithm =
      "algorithm = <lhs_precision_type = tf32, rhs_precision_type = tf32, accumulation_type = f32, lhs_component_count "
      "= 1, rhs_component_count = 1, allow_imprecise_accumulation = false, num_primitive_operations = ";
  EXPECT_TRUE(allows("precision = [HIGH, HIGH]"));
  EXPECT_FALSE(allows("precision = [HIGH, HIGHEST]"));
  EXPECT_FALSE(allows("precision = [DEFAULT, DEFAULT]"));
  EXPECT_TRUE(allows(algorithm + "1>"));
  EXPECT_FALSE(allows(algorithm + "3>"));
}

/// Anything but an Error would end the test: another exception, a crash or a hang.
TEST(Readers, DamagedProgramsAreRefusedOrCompiled) {
  const std::string stored = stored_executable();
  Random random(0);
  int refused = 0;
  constexpr int kTrials = 6000;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::string bytes =
        trial % 2 == 0 ? std::string(pjrt::deserialize(stored).program) : ir::print(random_trial(trial, 6).program);
    for (uint64_t changes = 1 + random() % 2; changes > 0; --changes)
      bytes[random() % bytes.size()] = trial % 2 == 0 ? static_cast<char>(random()) : bytes[random() % bytes.size()];
    if (random() % 10 == 0) bytes.resize(random() % bytes.size());
    try {
      const runtime::Executable executable(import::read_program(bytes), {.tier = runtime::Tier::Interpreter});
    } catch (const Error& error) {
      EXPECT_NE(error.kind(), ErrorKind::Internal) << error.what();
      ++refused;
    }
  }
  EXPECT_GT(refused, kTrials / 4);
  EXPECT_LT(refused, kTrials);
}

/// The file is a serialized `lambda x: lax.scan(lambda c, v: (c + v, c * 2), 1, x.cumsum())[1]` on int32[4].
TEST(SerializedExecutable, FormatOneStillLoads) {
  const std::string stored = stored_executable();
  const auto array = [](const std::array<int32_t, 4>& values) {
    return Array{{ir::DType::I32, {4}}, std::string(reinterpret_cast<const char*>(values.data()), sizeof(values))};
  };
  const ir::Program program = import::read_program(pjrt::deserialize(stored).program);
  EXPECT_EQ(difference(run(program, {.tier = runtime::Tier::Interpreter}, {array({1, 2, 3, 4})}),
                       {array({2, 4, 10, 22})}, Match::Bits),
            "");
}

TEST(SerializedExecutable, AnyChangedByteIsNoticed) {
  for (size_t i = 0, size = stored_executable().size(); i < size; i += 7) {
    std::string bytes = stored_executable();
    bytes[i] ^= 1;
    EXPECT_THROW(pjrt::deserialize(bytes), Error);
  }
}

}  // namespace
}  // namespace hotforge::tests
