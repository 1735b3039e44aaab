#pragma once

#include "import/attribute_parser.h"
#include "import/bytecode_tables.h"

/// The attributes of the Shardy dialect, from bytecode and from text, in one form:
///   mesh      {axes = {name = size, ...}, device_ids = [...]}
///   sharding  {mesh = a mesh or its name, dims = [{axes = [axis, ...], open}, ...], unreduced = [axis, ...]}
///   axis      {name, part = [size of the major part before it, its own size]}
/// Shardings per value and manual axes are arrays.
namespace hotforge::import {

Attribute decode_sharding_attribute(ByteStream in, BytecodeTables& tables, Module& module);

/// Each of these starts at its opening bracket.
class ShardingParser {
 public:
  ShardingParser(Scanner& in, AttributeParser& parser, Module& module) : in_(in), parser_(parser), module_(module) {}

  /// What follows `#sdy.sharding` and the like.
  const Attribute* named(std::string_view name);
  const Attribute* mesh();
  const Attribute* sharding();
  const Attribute* shardings();
  const Attribute* manual_axes();

 private:
  const Attribute* axes(bool& open);

  Scanner& in_;
  AttributeParser& parser_;
  Module& module_;
};

}  // namespace hotforge::import
