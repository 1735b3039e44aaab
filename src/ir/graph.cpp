#include "ir/graph.h"

#include <atomic>
#include <cstring>

namespace hotforge::ir {
namespace {

void hash_type(Hasher& hasher, const Type& type) {
  hasher.add(type.dtype);
  hasher.add_list(type.dims);
}

void hash_call_attribute(Hasher& hasher, const CallAttribute& attribute) {
  hasher.add_text(attribute.name);
  hasher.add_text(attribute.bytes);
  hasher.add(attribute.kind, attribute.dtype, attribute.members.size());
  for (const CallAttribute& member : attribute.members) hash_call_attribute(hasher, member);
}

void hash_attributes(Hasher& hasher, const Attributes& attributes) {
  for (const Dims& list : attributes.lists) hasher.add_list(list);
  for (const Region& region : attributes.regions) hasher.add_digest(digest(*region));
  for (const Type& type : attributes.results) hash_type(hasher, type);
  if (attributes.literal) hasher.add_digest(attributes.literal->digest());
  hasher.add(attributes.allows_tf32);
  if (!attributes.target) return;
  hasher.add_text(attributes.target->name);
  hash_call_attribute(hasher, attributes.target->config);
  hasher.add(attributes.target->aliases.size());
  for (const auto& [result, operand] : attributes.target->aliases) hasher.add(result, operand);
  hasher.add_list(attributes.target->tokens);
}

Digest unique_digest() {
  static std::atomic<uint64_t> count{0};
  Hasher hasher;
  hasher.add_text("a literal that is known by its number");
  hasher.add(count++);
  return hasher.finish();
}

}  // namespace

Literal::Literal(const void* data, int64_t size) : size_(size), digest_(Digest::of(data, size)) {
  if (size > length(small_)) {
    large_ = Allocation(size);
    data_ = large_.data();
  }
  if (size > 0) std::memcpy(size > length(small_) ? large_.data() : small_.data(), data, size);
}

Literal::Literal(const void* data, int64_t size, std::shared_ptr<const void> owner)
    : owner_(std::move(owner)), data_(static_cast<const std::byte*>(data)), size_(size), digest_(unique_digest()) {}

std::shared_ptr<const Literal> Literal::adopt(Allocation memory, int64_t size) {
  constexpr int64_t kLargestHashed = 16 << 10;
  if (size <= kLargestHashed) return std::make_shared<const Literal>(memory.data(), size);
  const auto owner = std::make_shared<const Allocation>(std::move(memory));
  return std::make_shared<const Literal>(owner->data(), size, owner);
}

uint64_t Literal::bits(DType dtype, int64_t index) const {
  uint64_t bits = 0;
  std::memcpy(&bits, data() + index * byte_size(dtype), byte_size(dtype));
  return truncate_bits(dtype, bits);
}

std::vector<Type> Graph::types(const Values& values) const {
  std::vector<Type> list;
  list.reserve(values.size());
  for (const Value value : values) list.push_back(type(value));
  return list;
}

std::vector<Type> Graph::parameter_types() const {
  std::vector<Type> list;
  list.reserve(parameter_count);
  for (Value value = 0; value < parameter_count; ++value) list.push_back(type(value));
  return list;
}

bool has_effects(const Node& node) {
  if (node.op == Op::CustomCall) return node.number() != 0;
  return node.has_regions() &&
         std::ranges::any_of(node.attributes->regions, [](const Region& region) { return region->has_effects; });
}

std::optional<uint64_t> splat_bits(const Graph& graph, Value value) {
  const Node* node = &graph[value];
  if (node->op == Op::Broadcast) node = &graph[node->operands[0]];
  if (node->op != Op::Constant || node->type.elements() != 1 || is_complex(node->type.dtype)) return std::nullopt;
  return node->attributes->literal->bits(node->type.dtype);
}

std::optional<double> splat_value(const Graph& graph, Value value) {
  const std::optional<uint64_t> bits = splat_bits(graph, value);
  return bits ? std::optional(decode(graph.type(value).dtype, *bits)) : std::nullopt;
}

std::vector<int32_t> count_uses(const Graph& graph) {
  std::vector<int32_t> uses(graph.size());
  for (const Node& node : graph.nodes) {
    for (const Value operand : node.operands) ++uses[operand];
  }
  for (const Value result : graph.results) ++uses[result];
  return uses;
}

std::optional<Op> combiner_of(const Graph& region) {
  if (region.parameter_count != 2 || region.results.size() != 1) return std::nullopt;
  const Node& root = region[region.results[0]];
  if (!is_combiner(root.op) || (root.operands != Values{0, 1} && root.operands != Values{1, 0})) return std::nullopt;
  return root.op;
}

bool any_node(const Graph& graph, bool (*test)(const Node&)) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    const auto in_region = [&](const Region& region) { return any_node(*region, test); };
    return test(node) || (node.has_regions() && std::ranges::any_of(node.attributes->regions, in_region));
  });
}

int64_t total_nodes(const Graph& graph) {
  int64_t total = graph.size();
  for (const Node& node : graph.nodes) {
    if (!node.has_regions()) continue;
    for (const Region& region : node.attributes->regions) total += total_nodes(*region);
  }
  return total;
}

std::vector<Location> locations_of(const Graph& graph) {
  std::vector<Location> locations;
  for (const Node& node : graph.nodes) {
    locations.push_back(node.location);
    if (!node.has_regions()) continue;
    for (const Region& region : node.attributes->regions) append(locations, locations_of(*region));
  }
  return locations;
}

Digest digest(const Graph& graph) {
  Hasher hasher;
  hasher.add(graph.size());
  for (const Node& node : graph.nodes) {
    hasher.add(node.op, node.has_regions() ? node.attributes->regions.size() : 0,
               node.attributes ? node.results().size() : 0);
    hash_type(hasher, node.type);
    hasher.add_list(node.operands);
    if (node.attributes) hash_attributes(hasher, *node.attributes);
  }
  hasher.add_list(graph.results);
  return hasher.finish();
}

Digest digest(const Program& program) {
  Hasher hasher;
  hasher.add_digest(digest(program.graph));
  hasher.add_list(program.donated);
  return hasher.finish();
}

}  // namespace hotforge::ir
