#include "ir/builder.h"

#include <cstring>

#include "ir/verify.h"

namespace hotforge::ir {
namespace {

/// Rules nest a few levels deep by design. This keeps one that chases a long chain off the end of the stack.
constexpr int kMaxRuleDepth = 200;

uint64_t hash_node(const Node& node) {
  uint64_t hash = mix(static_cast<uint64_t>(node.op), static_cast<uint64_t>(node.type.dtype) << 8);
  for (const Value operand : node.operands) hash = mix(hash, operand);
  for (const int64_t dim : node.type.dims) hash = mix(hash, dim);
  if (!node.attributes) return hash;
  for (const Dims& list : node.attributes->lists) {
    for (const int64_t entry : list) hash = mix(hash, entry);
  }
  return node.attributes->literal ? mix(hash, node.attributes->literal->digest().low) : hash;
}

bool same_node(const Node& a, const Node& b) {
  if (a.op != b.op || a.operands != b.operands || a.type != b.type) return false;
  if (a.attributes == b.attributes) return true;
  static const Attributes kNone;
  const Attributes& x = a.attributes ? *a.attributes : kNone;
  const Attributes& y = b.attributes ? *b.attributes : kNone;
  const auto same_region = [](const Region& p, const Region& q) {
    return p == q || (p->size() == q->size() && digest(*p) == digest(*q));
  };
  return x.lists == y.lists && x.results == y.results && x.target == y.target && x.allows_tf32 == y.allows_tf32 &&
         (!x.literal || x.literal->digest() == y.literal->digest()) &&
         std::ranges::equal(x.regions, y.regions, same_region);
}

std::shared_ptr<const Attributes> index_attribute(int64_t index) {
  const auto make = [](int64_t number) { return std::make_shared<const Attributes>(Attributes{.lists = {{number}}}); };
  static const auto common = [&] {
    std::array<std::shared_ptr<const Attributes>, 16> table;
    for (int64_t i = 0; i < length(table); ++i) table[i] = make(i);
    return table;
  }();
  return index < length(common) ? common[index] : make(index);
}

}  // namespace

Builder::Builder(const std::vector<Type>& parameters, const Rule* rule, Duplicates duplicates)
    : rule_(rule), duplicates_(duplicates) {
  for (const Type& type : parameters) {
    check_limits(type);
    graph_.nodes.push_back({Op::Parameter, type, {}, index_attribute(graph_.parameter_count++), {}});
  }
}

Values Builder::parameters() const {
  Values values;
  for (Value value = 0; value < graph_.parameter_count; ++value) values.push_back(value);
  return values;
}

Graph Builder::finish(Values results) {
  graph_.results = std::move(results);
  return std::move(graph_);
}

Value Builder::insert(Node node) {
  if (node.op == Op::Result && graph_[node.operands[0]].op == Op::Tuple)
    return graph_[node.operands[0]].operands[node.number()];
  if (has_trait(node.op, kCommutative) && duplicates_ == Duplicates::Merge) {
    // Constants go right, where rules look for them.
    const auto key = [&](Value value) { return std::pair(ir::splat_bits(graph_, value).has_value(), value); };
    if (key(node.operands[1]) < key(node.operands[0])) std::swap(node.operands[0], node.operands[1]);
  }
  if (rule_ != nullptr && node.op != Op::Tuple && rule_depth_ < kMaxRuleDepth) {
    ++rule_depth_;
    const Value replacement = (*rule_)(*this, node);
    --rule_depth_;
    if (replacement != kNoValue) {
      ++rewrites;
      return replacement;
    }
  }
  const Value value = graph_.size();
  if (has_effects(node)) {
    graph_.has_effects = true;
  } else if (duplicates_ == Duplicates::Merge && node.op != Op::Barrier) {
    const Value twin =
        table_.find_or_insert(hash_node(node), value, [&](Value other) { return same_node(graph_[other], node); });
    if (twin != value) return twin;
  }
  graph_.nodes.push_back(std::move(node));
  return value;
}

Value Builder::infer_and_insert(Node node) {
  SmallVector<Type, 1> types = infer_types(graph_, node);
  if (has_trait(node.op, kMultiple)) {
    Attributes attributes = node.attributes ? *node.attributes : Attributes{};
    attributes.results.assign(types.begin(), types.end());
    node.attributes = std::make_shared<const Attributes>(std::move(attributes));
    node.type = {};
  } else {
    node.type = std::move(types[0]);
  }
  return insert(std::move(node));
}

Value Builder::add(Op op, Values operands, std::vector<Dims> lists, Type hint) {
  if (lists.empty()) return infer_and_insert({op, std::move(hint), std::move(operands), nullptr, location});
  return add(op, std::move(operands), Attributes{.lists = std::move(lists)}, std::move(hint));
}

Value Builder::add(Op op, Values operands, Attributes attributes, Type hint) {
  return infer_and_insert(
      {op, std::move(hint), std::move(operands), std::make_shared<const Attributes>(std::move(attributes)), location});
}

Value Builder::add_like(const Node& model, Values operands, Type hint) {
  return infer_and_insert({model.op, std::move(hint), std::move(operands), model.attributes, location});
}

Value Builder::result(Value node, int64_t index) {
  return insert({Op::Result, graph_[node].results()[index], {node}, index_attribute(index), location});
}

Values Builder::results(Value node) {
  if (!has_trait(graph_[node].op, kMultiple)) return {node};
  Values values;
  for (int64_t i = 0; i < length(graph_[node].results()); ++i) values.push_back(result(node, i));
  return values;
}

Region Builder::region(const std::vector<Type>& parameters, FunctionRef<Values(Builder&, const Values&)> body) const {
  Builder inner(parameters, rule_, duplicates_);
  inner.location = location;
  return std::make_shared<const Graph>(inner.finish(body(inner, inner.parameters())));
}

Values Builder::inline_call(const Graph& callee, const Values& arguments) {
  const Location caller = location;
  std::vector<Value> mapped(arguments.begin(), arguments.end());
  mapped.reserve(callee.size());
  for (Value value = callee.parameter_count; value < callee.size(); ++value) {
    Node node = callee[value];
    for (Value& operand : node.operands) operand = mapped[operand];
    if (!node.location.known()) node.location = caller;
    location = node.location;
    mapped.push_back(insert(std::move(node)));
  }
  location = caller;
  Values values;
  for (const Value result : callee.results) values.push_back(mapped[result]);
  return values;
}

Values Builder::map(const Graph& scalar_region, const Values& arguments) {
  const Dims shape = dims(arguments[0]);
  std::vector<Value> mapped(arguments.begin(), arguments.end());
  for (Value value = scalar_region.parameter_count; value < scalar_region.size(); ++value) {
    const Node& node = scalar_region[value];
    Values operands;
    for (const Value operand : node.operands) operands.push_back(mapped[operand]);
    const bool single = node.type.elements() == 1;
    if (node.op == Op::Constant && single) {
      mapped.push_back(broadcast(reshape(insert(node), {}), shape));
    } else if (has_trait(node.op, kElementwise) && single) {
      mapped.push_back(add_like(node, operands, node.type));
    } else if ((node.op == Op::Reshape || node.op == Op::Broadcast) && single) {
      mapped.push_back(operands[0]);
    } else if (node.op == Op::Result) {
      mapped.push_back(result(operands[0], node.number()));
    } else if (node.op == Op::Barrier) {
      mapped.push_back(add_like(node, operands, {}));
    } else if (node.op == Op::Case && !has_effects(node)) {
      const Values captured = sublist(operands, 1, length(operands));
      const int64_t last = length(node.attributes->regions) - 1;
      // The index keeps the shape known to a branch that takes nothing.
      const auto run = [&](int64_t branch) {
        if (!captured.empty()) return map(node.region(branch), captured);
        Values scalars = inline_call(node.region(branch), {});
        for (Value& scalar : scalars) scalar = broadcast(scalar, shape);
        return scalars;
      };
      Values chosen = run(last);
      for (int64_t branch = 0; branch < last; ++branch) {
        const Value taken = add(Op::Eq, {operands[0], splat(type(operands[0]), static_cast<double>(branch))});
        const Values values = run(branch);
        for (size_t i = 0; i < values.size(); ++i) chosen[i] = add(Op::Select, {taken, values[i], chosen[i]});
      }
      mapped.push_back(tuple(chosen));
    } else {
      unsupported("{} of {} inside a region on scalars", info(node.op).name, node.type);
    }
  }
  Values values;
  for (const Value result : scalar_region.results) values.push_back(mapped[result]);
  return values;
}

Value Builder::constant(Type type, const void* data) {
  auto attributes =
      std::make_shared<const Attributes>(Attributes{.literal = std::make_shared<const Literal>(data, type.bytes())});
  return insert({Op::Constant, std::move(type), {}, std::move(attributes), location});
}

Value Builder::indices(const Dims& values, DType dtype) {
  const int64_t size = byte_size(dtype);
  std::string bytes(values.size() * size, 0);
  for (size_t i = 0; i < values.size(); ++i) std::memcpy(&bytes[i * size], &values[i], size);
  return constant({dtype, {length(values)}}, bytes.data());
}

Value Builder::splat_bits(const Type& type, uint64_t bits) {
  if (is_complex(type.dtype)) bug("one word cannot stand for {}", type.dtype);
  return broadcast(constant({type.dtype, {}}, &bits), type.dims);
}

Value Builder::splat(const Type& type, double value) {
  const std::array<uint64_t, 2> parts = {encode(real_type(type.dtype), value), 0};
  return broadcast(constant({type.dtype, {}}, parts.data()), type.dims);
}

Value Builder::identity(Op combiner, const Type& type) {
  if (!is_complex(type.dtype)) return splat_bits(type, identity_bits(combiner, type.dtype));
  require(combiner == Op::Add || combiner == Op::Mul, "does not take {}", type.dtype);
  return splat(type, combiner == Op::Mul ? 1 : 0);
}

Value Builder::convert(Value x, DType dtype) {
  return dtype == this->dtype(x) ? x : add(Op::Convert, {x}, std::vector<Dims>{}, {dtype, {}});
}

Value Builder::bitcast(Value x, DType dtype) {
  return dtype == this->dtype(x) ? x : add(Op::Bitcast, {x}, std::vector<Dims>{}, {dtype, {}});
}

Value Builder::reinterpret(Value x, const Type& type) {
  return type == this->type(x) ? x : add(Op::Reinterpret, {x}, std::vector<Dims>{}, type);
}

Value Builder::reshape(Value x, const Dims& dims) {
  return dims == this->dims(x) ? x : add(Op::Reshape, {x}, std::vector<Dims>{}, {dtype(x), dims});
}

Value Builder::broadcast(Value x, const Dims& dims, const Dims& axes) {
  if (dims == this->dims(x) && axes == sequence(0, length(dims))) return x;
  return add(Op::Broadcast, {x}, std::vector<Dims>{axes}, {dtype(x), dims});
}

Value Builder::transpose(Value x, const Dims& permutation) {
  return permutation == sequence(0, rank(x)) ? x : add(Op::Transpose, {x}, {permutation});
}

Value Builder::reverse(Value x, const Dims& axes) { return axes.empty() ? x : add(Op::Reverse, {x}, {axes}); }

Value Builder::slice(Value x, const Dims& start, const Dims& limit, Dims strides) {
  strides.resize(start.size(), 1);
  if (all_equal(start, 0) && limit == dims(x) && all_equal(strides, 1)) return x;
  return add(Op::Slice, {x}, {start, limit, strides});
}

Value Builder::slice_axis(Value x, int64_t axis, int64_t start, int64_t limit) {
  Dims starts(rank(x), 0);
  Dims limits = dims(x);
  starts[axis] = start;
  limits[axis] = limit;
  return slice(x, starts, limits);
}

Value Builder::pad(Value x, Value fill, const Dims& low, const Dims& high, Dims interior) {
  interior.resize(low.size(), 0);
  if (all_equal(low, 0) && all_equal(high, 0) && all_equal(interior, 0)) return x;
  return add(Op::Pad, {x, fill}, {low, high, interior});
}

Value Builder::concatenate(const Values& pieces, int64_t axis) {
  return pieces.size() == 1 ? pieces[0] : add(Op::Concatenate, pieces, {Dims{axis}});
}

Value Builder::move_axis(Value x, int64_t from, int64_t to) {
  Dims permutation = other_axes(rank(x), {from});
  permutation.insert(permutation.begin() + to, from);
  return transpose(x, permutation);
}

Value Builder::fold(Op combiner, Value x, Dims axes, int64_t chunk) {
  std::sort(axes.begin(), axes.end());
  return axes.empty() ? x : add(Op::Fold, {x}, {axes, {static_cast<int64_t>(combiner)}, {chunk}});
}

Value Builder::take_along_axis(Value x, Value positions, int64_t axis) {
  const Dims batch = other_axes(rank(x), {axis});
  return add(Op::Gather, {x, positions}, {{}, {axis}, batch, batch, {axis}, {rank(x)}, Dims(rank(x), 1)});
}

}  // namespace hotforge::ir
