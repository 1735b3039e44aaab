#pragma once

#include <unordered_map>

#include "import/module.h"
#include "ir/builder.h"
#include "ir/sharding.h"

namespace hotforge::import {

/// The meshes that a module names.
using Meshes = std::unordered_map<std::string_view, const Attribute*>;

/// One operation on its way into a graph, with its tuples flattened and its regions translated.
struct Site {
  ir::Builder& builder;
  const Operation& op;
  ir::Values operands;
  std::vector<ir::Type> results;
  std::vector<ir::Region> regions;
  ir::DeviceCount devices;
  const Meshes* meshes = nullptr;
  /// The positions of tokens, numbered through the operands and then the results.
  Dims tokens;

  ir::Value operand(size_t index) const;
  const ir::Type& result(size_t index = 0) const;
};

/// Appends the tensors that make up `type`, open sizes and all. `tokens` gets the positions of those that stand for
/// tokens.
void flatten(const MlirType& type, std::vector<ir::Type>& leaves, Dims* tokens = nullptr, int depth = 0);

/// Adds the nodes for any operation but a call or control flow.
ir::Values translate_operation(Site& site);

/// Adds `op`, reading its attributes by the names in the op table.
ir::Values translate_by_table(Site& site, ir::Op op);

}  // namespace hotforge::import
