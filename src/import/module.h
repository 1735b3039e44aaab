#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "ir/type.h"

/// An MLIR module as written, before any op has a meaning. Both readers produce one. Its strings point into the
/// source bytes, which must outlive it.
namespace hotforge::import {

/// How deep regions, calls, types and attributes may nest.
constexpr int kMaxNesting = 128;

/// The size of an axis that only the inputs decide.
constexpr int64_t kOpenSize = -1;

struct MlirType {
  /// A tensor, open if any size is.
  static MlirType of_tensor(ir::Type type);

  enum class Kind : uint8_t { Element, Tensor, OpenTensor, Token, Tuple, Unsupported };
  Kind kind = Kind::Unsupported;
  ir::Type tensor;
  std::vector<const MlirType*> members;
  std::string description;  ///< Of an unsupported type.
};

struct Attribute {
  enum class Kind : uint8_t { None, Scalar, String, Array, Dictionary, Tensor };
  Kind kind = Kind::None;
  ir::Type type;
  uint64_t bits = 0;
  std::string_view bytes;  ///< A string or an enumerator, or a tensor's data: all its elements, or one for all.
  std::vector<const Attribute*> elements;
  std::vector<std::string_view> names;  ///< Of a dictionary's elements.

  static Attribute of_integer(int64_t value) {
    return {Kind::Scalar, {ir::DType::I64, {}}, static_cast<uint64_t>(value)};
  }
  /// A dictionary of the fields that are not null.
  static Attribute record(std::initializer_list<std::pair<std::string_view, const Attribute*>> fields);

  const Attribute* find(std::string_view name) const;
  const Attribute& get(std::string_view name) const;
  int64_t integer() const;
  /// The numbers in an array or a tensor, flattened.
  Dims integers() const;
};

struct Operation;

/// Values are numbered in the order of their definitions, across the whole module.
struct Block {
  int32_t first_argument = 0;
  std::vector<const MlirType*> arguments;
  std::vector<Operation> operations;
};

struct Operation {
  std::string_view dialect;
  std::string_view name;
  SmallVector<int32_t, 3> operands;
  int32_t first_result = 0;
  SmallVector<const MlirType*, 1> results;
  std::vector<std::pair<std::string_view, const Attribute*>> attributes;
  std::vector<Block> regions;
  Location location;  ///< In text, its own place there, which errors name.
  Location source;    ///< In text, the place that its `loc` names.
  int32_t location_number = -1;

  const Attribute* find(std::string_view attribute) const;
  const Attribute& get(std::string_view attribute) const;
};

struct Module {
  Block top;
  int32_t value_count = 0;
  std::deque<MlirType> types;
  std::deque<Attribute> attributes;
  std::deque<std::string> strings;

  std::string_view keep(std::string text) { return strings.emplace_back(std::move(text)); }
  const Attribute* keep_attribute(Attribute attribute) { return &attributes.emplace_back(std::move(attribute)); }
};

/// Counts one level of nesting for its lifetime, so that no input can exhaust the stack.
class NestingGuard {
 public:
  explicit NestingGuard(int& depth) : depth_(depth) {
    require(depth_ < kMaxNesting, "nesting is deeper than the limit of {}", kMaxNesting);
    ++depth_;
  }
  ~NestingGuard() { --depth_; }
  NestingGuard(const NestingGuard&) = delete;
  NestingGuard& operator=(const NestingGuard&) = delete;

 private:
  int& depth_;
};

}  // namespace hotforge::import
