#pragma once

#include <unordered_map>

#include "import/module.h"
#include "import/scanner.h"

namespace hotforge::import {

/// The types and attributes of MLIR text. A dialect's structured attribute becomes a dictionary or an enumerator.
class AttributeParser {
 public:
  AttributeParser(Scanner& in, Module& module) : in_(in), module_(module) {}

  const MlirType* type();
  /// One type, or a list in parentheses.
  SmallVector<const MlirType*, 1> result_types();
  const Attribute* attribute();
  /// A value after `key =` in an op's own syntax, where a following colon starts the op's types.
  const Attribute* untyped_attribute();
  /// `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`, as the dictionary of its parts.
  const Attribute* convolution_dimensions();
  /// `(2)4`: the size of what comes before a part of a mesh axis, and its own.
  const Attribute* sub_axis();
  /// The fields of a structure, up to and with its closing bracket.
  const Attribute* dictionary(std::string_view closing);
  /// `#name = ...` or `!name = ...`.
  void alias_definition();
  std::string_view symbol();

  const Attribute* make_integer(int64_t value);
  const Attribute* make_list(const Dims& values);
  const Attribute* make_string(std::string_view text);
  const Attribute* keep(Attribute attribute) { return module_.keep_attribute(std::move(attribute)); }

 private:
  MlirType tensor_type();
  MlirType element_type(std::string_view name);
  const Attribute* dialect_attribute();
  const Attribute* scalar(bool may_have_type);
  const Attribute* dense();
  const Attribute* dense_array();
  void dense_elements(std::vector<std::string_view>& tokens, Dims& shape, size_t axis);

  Scanner& in_;
  Module& module_;
  std::unordered_map<std::string_view, const Attribute*> attribute_aliases_;
  std::unordered_map<std::string_view, const MlirType*> type_aliases_;
  int depth_ = 0;
};

}  // namespace hotforge::import
