#include "import/custom_calls.h"

#include <array>

#include "ir/print.h"

namespace hotforge::import {
namespace {

using ir::Builder;
using ir::CallAttribute;
using ir::Op;
using ir::Value;
using ir::Values;

/// `budget` bounds the result, since bytecode can share one attribute many times over.
CallAttribute call_attribute(std::string_view name, const Attribute& attribute, int64_t& budget) {
  CallAttribute converted{std::string(name), CallAttribute::Kind::Array, attribute.type.dtype};
  budget -= 256 + length(attribute.bytes) + attribute.type.bytes();
  require(budget > 0, "the attributes are too large");
  switch (attribute.kind) {
    case Attribute::Kind::Scalar:
      converted.kind = CallAttribute::Kind::Scalar;
      converted.bytes.assign(reinterpret_cast<const char*>(&attribute.bits), ir::byte_size(converted.dtype));
      break;
    case Attribute::Kind::String:
      converted.kind = CallAttribute::Kind::String;
      converted.bytes = attribute.bytes;
      break;
    case Attribute::Kind::Tensor:
      while (length(converted.bytes) < attribute.type.bytes()) converted.bytes += attribute.bytes;
      break;
    case Attribute::Kind::Dictionary:
      converted.kind = CallAttribute::Kind::Dictionary;
      for (size_t i = 0; i < attribute.names.size(); ++i)
        converted.members.push_back(call_attribute(attribute.names[i], *attribute.elements[i], budget));
      std::ranges::sort(converted.members, {}, &CallAttribute::name);
      break;
    case Attribute::Kind::Array:
    case Attribute::Kind::None: unsupported("the attribute {} has a type that a custom call cannot take", name);
  }
  return converted;
}

const Attribute* typed_config(const Operation& op) {
  for (const std::string_view name : {"mhlo.backend_config", "backend_config"}) {
    if (const Attribute* config = op.find(name); config && config->kind == Attribute::Kind::Dictionary) return config;
  }
  return nullptr;
}

/// The axes of array `index` from major to minor in memory.
Dims memory_order(const Attribute* layouts, size_t index, int64_t rank) {
  Dims order = layouts != nullptr && index < layouts->elements.size() ? layouts->elements[index]->integers() : Dims{};
  if (order.empty()) return sequence(0, rank);
  require(length(order) == rank && other_axes(rank, order).empty(), "the layout {} is not one of rank {}", order, rank);
  std::ranges::reverse(order);
  return order;
}

Values add_call(Site& site, ir::CallTarget target, bool has_effects) {
  ir::Attributes attributes{.lists = {{static_cast<int64_t>(has_effects)}},
                            .results = site.results,
                            .target = std::make_shared<const ir::CallTarget>(std::move(target))};
  return site.builder.results(site.builder.add(Op::CustomCall, site.operands, std::move(attributes), {}));
}

/// The graph has no layouts: an array reaches the target with its logical shape and its elements already reordered.
Values foreign_call(Site& site, std::string_view name) {
  Builder& b = site.builder;
  ir::CallTarget target{std::string(name)};
  const Attribute* printed_tokens = site.op.find("hotforge.tokens");
  target.tokens = printed_tokens != nullptr ? printed_tokens->integers() : site.tokens;
  if (int64_t budget = 1 << 30; const Attribute* config = typed_config(site.op))
    target.config = call_attribute("", *config, budget);
  if (const Attribute* aliases = site.op.find("output_operand_aliases")) {
    for (const Attribute* alias : aliases->elements) {
      const Attribute* path = alias->find("output_tuple_indices");
      const Attribute* operand = alias->find("operand_index");
      if (operand == nullptr) fail("an alias lacks its operand");
      const Dims result = path != nullptr ? path->integers() : Dims{};
      target.aliases.emplace_back(result.empty() ? 0 : result[0], operand->integer());
    }
  }
  for (size_t i = 0; i < site.operands.size(); ++i) {
    Value& x = site.operands[i];
    x = b.reshape(b.transpose(x, memory_order(site.op.find("operand_layouts"), i, b.rank(x))), b.dims(x));
  }
  const Attribute* effects = site.op.find("has_side_effect");
  Values results = add_call(site, std::move(target), effects != nullptr && effects->integer() != 0);
  for (size_t i = 0; i < results.size(); ++i) {
    Value& x = results[i];
    const Dims order = memory_order(site.op.find("result_layouts"), i, b.rank(x));
    x = b.transpose(b.reshape(x, pick(b.dims(x), order)), inverse_permutation(order));
  }
  return results;
}

/// The exact answer is a valid approximation.
Values approximate_top_k(Site& site) {
  Builder& b = site.builder;
  const Attribute* config = typed_config(site.op);
  const Attribute* axis = config != nullptr ? config->find("reduction_dim") : nullptr;
  if (axis == nullptr) fail("lacks reduction_dim");
  const Values inputs = sublist(site.operands, 0, length(site.operands) / 2);
  Values sorted = b.results(b.add(Op::Sort, inputs, ir::Attributes{{{axis->integer()}}, site.regions}, {}));
  for (Value& x : sorted) x = b.slice(x, Dims(b.rank(x), 0), site.result().dims);
  return sorted;
}

}  // namespace

Values translate_custom_call(Site& site) {
  static constexpr auto kAnnotations =
      std::to_array<std::string_view>({"Sharding", "LayoutConstraint", "annotate_device_placement", "Pin", "Unpin",
                                       "SPMDFullToShardShape", "SPMDShardToFullShape", "xla.sdy.FuncResultSharding"});
  constexpr std::string_view kOwnPrefix = "hotforge.";
  const std::string_view name = site.op.get("call_target_name").bytes;
  if (name.starts_with(kOwnPrefix)) {
    if (const std::optional<Op> op = ir::op_named(name.substr(kOwnPrefix.size())); op && ir::has_trait(*op, ir::kOwn))
      return translate_by_table(site, *op);
  }
  if (contains(kAnnotations, name)) return site.operands;
  if (name == "CreateBuffer" || name == "AllocateBuffer") return {site.builder.splat(site.result(), 0)};
  if (name == "ApproxTopK") return approximate_top_k(site);
  return foreign_call(site, name);
}

Values translate_host_transfer(Site& site) {
  const Attribute* to_host = site.op.find("is_host_transfer");
  if (to_host == nullptr || to_host->integer() == 0) unsupported("a transfer between devices is not supported");
  const int64_t channel = site.op.get("channel_id").integer();
  ir::CallTarget target{fmt::format("hotforge.{}", site.op.name)};
  target.config.members.push_back({"channel", CallAttribute::Kind::Scalar, ir::DType::I64,
                                   std::string(reinterpret_cast<const char*>(&channel), sizeof(channel))});
  return add_call(site, std::move(target), true);
}

std::optional<Values> translate_chlo(Site& site, std::string_view name) {
  const std::optional<Op> op = ir::op_named(name);
  if (!op || (!ir::is_chlo(*op) && op != Op::Tan)) return std::nullopt;
  if (op != Op::Tan && ir::is_complex(site.builder.dtype(site.operand(0)))) return std::nullopt;
  return translate_by_table(site, *op);
}

std::optional<Values> translate_composite(Site& site) {
  constexpr std::string_view kPrefix = "chlo.";
  const std::string_view name = site.op.get("name").bytes;
  if (!name.starts_with(kPrefix)) return std::nullopt;
  Operation inner;
  if (const Attribute* attributes = site.op.find("composite_attributes")) {
    for (size_t i = 0; i < attributes->names.size(); ++i)
      inner.attributes.emplace_back(attributes->names[i], attributes->elements[i]);
  }
  Site inner_site{site.builder, inner, site.operands, site.results};
  return translate_chlo(inner_site, name.substr(kPrefix.size()));
}

}  // namespace hotforge::import
