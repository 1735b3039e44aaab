#include "import/sharding_syntax.h"

namespace hotforge::import {
namespace {

using Kind = Attribute::Kind;

enum Code : uint8_t {
  kManualAxes,
  kMeshAxis,
  kMesh,
  kSubAxis,
  kAxis,
  kDimension,
  kSharding,
  kPerValue,
  kUnreducedSharding = 15,
  kUnreducedPerValue
};

}  // namespace

Attribute decode_sharding_attribute(ByteStream in, BytecodeTables& tables, Module& module) {
  const auto keep = [&](Attribute attribute) { return module.keep_attribute(std::move(attribute)); };
  const auto integers = [&](uint64_t count) {
    Attribute list{Kind::Array};
    for (; count > 0; --count) list.elements.push_back(keep(Attribute::of_integer(in.signed_varint())));
    return list;
  };
  switch (const uint64_t code = in.varint()) {
    case kManualAxes:
    case kPerValue:
    case kUnreducedPerValue: return tables.array(in);
    case kMeshAxis:
      return Attribute::record({{tables.string(in.varint()), keep(Attribute::of_integer(in.signed_varint()))}});
    case kMesh: {
      Attribute axes{Kind::Dictionary};
      for (const Attribute* axis : tables.array(in).elements) {
        require(axis->names.size() == 1, "a mesh has something other than an axis");
        append(axes.names, axis->names);
        append(axes.elements, axis->elements);
      }
      return Attribute::record({{"axes", keep(std::move(axes))}, {"device_ids", keep(integers(in.count()))}});
    }
    case kSubAxis: return integers(2);
    case kAxis: {
      const Attribute* name = keep({.kind = Kind::String, .bytes = tables.string(in.varint())});
      const auto [part, present] = in.flagged_varint();
      return Attribute::record({{"name", name}, {"part", present ? tables.attribute(part) : nullptr}});
    }
    case kDimension:
      return Attribute::record(
          {{"axes", keep(tables.array(in))}, {"open", keep(Attribute::of_integer(in.byte() == 0 ? 1 : 0))}});
    case kSharding:
    case kUnreducedSharding: {
      const Attribute* mesh = tables.attribute(in.varint());
      const Attribute* dims = keep(tables.array(in));
      tables.array(in);
      return Attribute::record(
          {{"mesh", mesh}, {"dims", dims}, {"unreduced", code == kSharding ? nullptr : keep(tables.array(in))}});
    }
    // Rules and debugging aids, which only Shardy's own passes read.
    default:
      if (code > kUnreducedPerValue) unsupported("Shardy's attribute of code {} is newer than this hotforge", code);
      return {Kind::Dictionary};
  }
}

const Attribute* ShardingParser::named(std::string_view name) {
  if (name == "sdy.mesh") return mesh();
  if (name == "sdy.sharding") return sharding();
  if (name != "sdy.sharding_per_value" && name != "sdy") {
    in_.skip_group();
    return parser_.keep({});
  }
  in_.expect("<");
  const Attribute* value = nullptr;
  if (name != "sdy") {
    value = shardings();
  } else if (in_.word() == "manual_axes") {
    value = manual_axes();
  } else {
    in_.skip_group();
    value = parser_.keep({});
  }
  in_.expect(">");
  return value;
}

const Attribute* ShardingParser::mesh() {
  Attribute axes{Kind::Dictionary};
  Dims devices;
  in_.expect("<");
  in_.list_until(">", [&] {
    const bool lists_devices = in_.accept_word("device_ids");
    if (lists_devices) in_.expect("=");
    in_.expect("[");
    in_.list_until("]", [&] {
      if (lists_devices) return devices.push_back(in_.integer());
      axes.names.push_back(module_.keep(in_.string()));
      in_.expect("=");
      axes.elements.push_back(parser_.make_integer(in_.integer()));
    });
  });
  return parser_.keep(
      Attribute::record({{"axes", parser_.keep(std::move(axes))}, {"device_ids", parser_.make_list(devices)}}));
}

const Attribute* ShardingParser::axes(bool& open) {
  Attribute list{Kind::Array};
  in_.expect("{");
  in_.list_until("}", [&] {
    if (in_.accept("?")) return void(open = true);
    const Attribute* name = parser_.make_string(module_.keep(in_.string()));
    const Attribute* part = in_.accept(":") ? parser_.sub_axis() : nullptr;
    list.elements.push_back(parser_.keep(Attribute::record({{"name", name}, {"part", part}})));
  });
  return parser_.keep(std::move(list));
}

const Attribute* ShardingParser::sharding() {
  in_.expect("<");
  const Attribute* grid = in_.accept_word("mesh") ? mesh() : parser_.make_string(parser_.symbol());
  Attribute dims{Kind::Array};
  in_.expect(",");
  in_.expect("[");
  in_.list_until("]", [&] {
    bool open = false;
    const Attribute* list = axes(open);
    // A priority, which only orders propagation.
    if (in_.at_word()) in_.word();
    dims.elements.push_back(
        parser_.keep(Attribute::record({{"axes", list}, {"open", parser_.make_integer(open ? 1 : 0)}})));
  });
  const Attribute* unreduced = nullptr;
  while (in_.accept(",")) {
    const bool replicated = in_.accept_word("replicated");
    if (!replicated) in_.expect("unreduced");
    in_.expect("=");
    bool open = false;
    if (const Attribute* list = axes(open); !replicated) unreduced = list;
  }
  in_.expect(">");
  return parser_.keep(
      Attribute::record({{"mesh", grid}, {"dims", parser_.keep(std::move(dims))}, {"unreduced", unreduced}}));
}

const Attribute* ShardingParser::shardings() {
  Attribute list{Kind::Array};
  in_.expect("[");
  in_.list_until("]", [&] { list.elements.push_back(sharding()); });
  return parser_.keep(std::move(list));
}

const Attribute* ShardingParser::manual_axes() {
  Attribute list{Kind::Array};
  in_.expect("{");
  in_.list_until("}", [&] { list.elements.push_back(parser_.make_string(module_.keep(in_.string()))); });
  return parser_.keep(std::move(list));
}

}  // namespace hotforge::import
