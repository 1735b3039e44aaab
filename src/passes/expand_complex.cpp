#include "passes/expand.h"

namespace hotforge::passes {
namespace {

Value joined(Builder& b, Parts z) { return b.add(Op::Complex, {z.re, z.im}); }
bool is_complex(const Builder& b, Value value) { return ir::is_complex(b.dtype(value)); }

/// For an op that treats both parts alike.
Value on_each_part(Builder& b, const Node& node) {
  Values parts;
  for (const Op part : {Op::Real, Op::Imag}) {
    Values operands = node.operands;
    for (Value& operand : operands) operand = is_complex(b, operand) ? b.add(part, {operand}) : operand;
    parts.push_back(b.add_like(node, operands, node.type.with(ir::real_type(node.type.dtype))));
  }
  return b.add(Op::Complex, parts);
}

/// The same memory, with the two parts on a last axis. Updates made through this stay in place.
Value as_pairs(Builder& b, Value z) { return b.reinterpret(z, {ir::real_type(b.dtype(z)), join(b.dims(z), {2})}); }

/// Whether to update each part as an array of its own. An array in memory is worth taking apart only for a large
/// update.
bool updates_parts(const Builder& b, Value target, Value update) {
  return b[target].op == Op::Complex || 4 * b.type(update).elements() >= b.type(target).elements();
}

Value update_pairs(Builder& b, const Node& node) {
  Values operands = node.operands;
  for (int i = 0; i < 2; ++i) operands[i] = as_pairs(b, operands[i]);
  operands.push_back(b.splat({operands.size() > 2 ? b.dtype(operands.back()) : DType::I32, {}}, 0));
  return b.reinterpret(b.add(Op::DynamicUpdate, operands), node.type);
}

Values split_all(Builder& b, const Values& values) {
  Values parts;
  for (const Value value : values) {
    if (is_complex(b, value)) parts.push_back(b.add(Op::Real, {value}));
    parts.push_back(is_complex(b, value) ? b.add(Op::Imag, {value}) : value);
  }
  return parts;
}

Values join_all(Builder& b, const Values& parts, const std::vector<Type>& types) {
  Values values;
  const Value* next = parts.data();
  for (const Type& type : types) {
    values.push_back(ir::is_complex(type.dtype) ? b.add(Op::Complex, {next[0], next[1]}) : next[0]);
    next += ir::is_complex(type.dtype) ? 2 : 1;
  }
  return values;
}

/// A reduction or a scatter takes each complex array as two.
Value split_variadic(Builder& b, const Node& node) {
  const Graph& region = node.region();
  const Values inputs = split_all(b, sublist(node.operands, 0, length(node.results())));
  const ir::Region real_region =
      b.region(scalar_types(b, concat(inputs, inputs)), [&](Builder& inner, const Values& all) {
        return split_all(inner, inner.inline_call(region, join_all(inner, all, region.parameter_types())));
      });
  const Value split = b.add_like(with_regions(node, {real_region}), split_all(b, node.operands), {});
  return b.tuple(join_all(b, b.results(split), node.results()));
}

/// Whether a region, already expanded, is the sum of its two complex parameters.
bool adds_parts(const Graph& region) {
  const Node& root = region[region.results[0]];
  const auto adds = [&](int index, Op part) {
    const Node& sum = region[root.operands[index]];
    const auto is_part = [&](Value value) {
      return region[value].op == part && region[value].operands[0] < region.parameter_count;
    };
    return sum.op == Op::Add && sum.operands[0] != sum.operands[1] && std::ranges::all_of(sum.operands, is_part);
  };
  return root.op == Op::Complex && adds(0, Op::Real) && adds(1, Op::Imag);
}

Value scatter(Builder& b, const Node& node) {
  const bool adds = adds_parts(node.region());
  if (node.results().size() > 1 || !(adds || node.region().results[0] == 1)) return split_variadic(b, node);
  ir::Attributes attributes = *node.attributes;
  const Type part{ir::real_type(node.results()[0].dtype), {}};
  attributes.regions = {b.region({part, part}, [&](Builder& inner, const Values& all) {
    return Values{adds ? inner.add(Op::Add, all) : all[1]};
  })};
  // Many updates that are in memory already go faster in pairs.
  const bool are_paired = b[node.operands[2]].op != Op::Complex &&
                          b.type(node.operands[1]).elements() > length(node.list(ir::indexing::kIndexMap)) &&
                          b.type(node.operands[2]).elements() >= b.type(node.operands[0]).elements();
  if (!are_paired && updates_parts(b, node.operands[0], node.operands[2])) {
    const auto on_part = [&](Op op) {
      const Values operands = {b.add(op, {node.operands[0]}), node.operands[1], b.add(op, {node.operands[2]})};
      return b.result(b.add(Op::Scatter, operands, attributes, {}), 0);
    };
    return b.tuple({b.add(Op::Complex, {on_part(Op::Real), on_part(Op::Imag)})});
  }
  attributes.lists[ir::indexing::kWindowAxes].push_back(b.rank(node.operands[2]));
  const Values operands = {as_pairs(b, node.operands[0]), node.operands[1], as_pairs(b, node.operands[2])};
  return b.tuple(
      {b.reinterpret(b.result(b.add(Op::Scatter, operands, std::move(attributes), {}), 0), node.results()[0])});
}

Value dot(Builder& b, const Node& node) {
  const Parts x = parts_of(b, node.operands[0]);
  const Parts y = parts_of(b, node.operands[1]);
  const auto times = [&](Expr p, Expr q) { return p.wrap(b.add_like(node, {p, q}, p.type())); };
  return joined(b, {times(x.re, y.re) - times(x.im, y.im), times(x.re, y.im) + times(x.im, y.re)});
}

Value convert(Builder& b, Value x, DType target) {
  const Parts z =
      is_complex(b, x) ? parts_of(b, x) : Parts{{&b, x}, Expr{&b, b.splat(b.type(x).with(ir::real_type(target)), 0)}};
  return ir::is_complex(target) ? joined(b, {z.re.to(ir::real_type(target)), z.im.to(ir::real_type(target))})
                                : z.re.to(target);
}

Value elementwise(Builder& b, const Node& node) {
  const Node& source = b[node.operands[0]];
  switch (node.op) {
    case Op::Complex: {
      const Node& second = b[node.operands[1]];
      return source.op == Op::Real && second.op == Op::Imag && source.operands == second.operands ? source.operands[0]
                                                                                                  : kNoValue;
    }
    case Op::Real:
    case Op::Imag: return source.op == Op::Complex ? source.operands[static_cast<int>(node.op == Op::Imag)] : kNoValue;
    case Op::Convert: return convert(b, node.operands[0], node.type.dtype);
    case Op::Add:
    case Op::Sub:
    case Op::Neg:
    case Op::Select: return on_each_part(b, node);
    default: break;
  }
  const Parts x = parts_of(b, node.operands[0]);
  const Parts y = parts_of(b, node.operands.back());
  if (node.op == Op::Abs) return complex_abs(x);
  if (node.op == Op::Eq) return eq(x.re, y.re) & eq(x.im, y.im);
  if (node.op == Op::Ne) return ne(x.re, y.re) | ne(x.im, y.im);
  if (ir::is_comparison(node.op)) return select(eq(x.re, y.re), x.im.apply(node.op, y.im), x.re < y.re);
  return joined(b, complex_arithmetic(node.op, x, y));
}

}  // namespace

Parts parts_of(Builder& b, Value z) { return {{&b, b.add(Op::Real, {z})}, {&b, b.add(Op::Imag, {z})}}; }

Value expand_complex(Builder& b, const Node& node) {
  if (!ir::is_complex(node.type.dtype) &&
      std::ranges::none_of(node.operands, [&](Value operand) { return is_complex(b, operand); }))
    return kNoValue;
  if (ir::has_trait(node.op, ir::kElementwise)) return elementwise(b, node);
  const Type part = node.type.with(ir::real_type(node.type.dtype));
  switch (node.op) {
    case Op::Constant: {
      if (node.type.elements() != 1) return kNoValue;
      const auto component = [&](int index) {
        return b.splat_bits(part, node.attributes->literal->bits(part.dtype, index));
      };
      return b.add(Op::Complex, {component(0), component(1)});
    }
    case Op::Iota: return b.convert(b.iota(part, node.number()), node.type.dtype);
    case Op::DynamicUpdate:
      return updates_parts(b, node.operands[0], node.operands[1]) ? on_each_part(b, node) : update_pairs(b, node);
    case Op::Barrier:
      return b.tuple(join_all(b, b.results(b.add_like(node, split_all(b, node.operands), {})), node.results()));
    case Op::Reduce: return split_variadic(b, node);
    case Op::Scatter: return scatter(b, node);
    case Op::Dot: return dot(b, node);
    case Op::Fold:
    case Op::Scan:
      if (static_cast<Op>(node.number(ir::fold::kCombiner)) != Op::Add)
        unsupported("only a sum can fold complex numbers");
      return on_each_part(b, node);
    case Op::Reshape:
      return b[node.operands[0]].op == Op::Complex ? on_each_part(b, node) : b.reinterpret(node.operands[0], node.type);
    default: return ir::has_trait(node.op, ir::kMovement) ? on_each_part(b, node) : kNoValue;
  }
}

}  // namespace hotforge::passes
