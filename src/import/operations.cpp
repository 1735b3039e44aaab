#include "import/operations.h"

#include <unordered_map>

#include "import/chlo.h"
#include "import/collectives.h"
#include "import/custom_calls.h"
#include "import/dynamic_shapes.h"
#include "ir/expr.h"
#include "ir/normalise.h"

namespace hotforge::import {
namespace {

using ir::Builder;
using ir::DType;
using ir::Expr;
using ir::Op;
using ir::Type;
using ir::Value;
using ir::Values;

Dims convolution_order(const Operation& op, std::string_view part) {
  const auto axes = [&](std::string_view role) { return op.get(fmt::format("{}_{}", part, role)).integers(); };
  const bool kernel = part == "kernel";
  return join(axes(kernel ? "input_feature_dimension" : "batch_dimension"), axes("spatial_dimensions"),
              axes(kernel ? "output_feature_dimension" : "feature_dimension"));
}

Dims attribute_values(const Site& site, Op op, const ir::AttributeInfo& attribute) {
  const std::string_view name = attribute.name;
  if (name.ends_with("_order")) return convolution_order(site.op, name.substr(0, name.find('_')));
  if (const Attribute* given = site.op.find(name)) {
    if (given->kind != Attribute::Kind::String) return given->integers();
    if (name == "combiner") return {static_cast<int64_t>(ir::op_named(given->bytes).value_or(Op::Parameter))};
    const int64_t number = index_of(ir::enumerators_of(name), given->bytes);
    require(number >= 0, "{} cannot be {}", name, given->bytes);
    return {number};
  }
  // Text may leave out an attribute that has its default value.
  const int64_t rank = site.operands.empty()
                           ? 0
                           : std::max<int64_t>(0, site.builder.rank(site.operand(0)) - (op == Op::Convolution ? 2 : 0));
  if (name == "padding") return Dims(2 * rank, 0);
  if (name == "window_reversal") return Dims(rank, 0);
  if (name == "window_strides" || name.find("dilation") != std::string_view::npos) return Dims(rank, 1);
  if (op == Op::Sort) return {-1};
  if (name == "index_vector_dim" || attribute.kind == ir::AttributeInfo::Kind::Boolean) return {0};
  require(attribute.kind == ir::AttributeInfo::Kind::List, "lacks the attribute {}", name);
  return {};
}

/// A reducer may work in a wider type than its inputs.
void promote_to_region(Site& site, Op op) {
  if (site.regions.empty()) return;
  const ir::Graph& region = *site.regions[0];
  const int64_t inputs = length(site.operands) / 2;
  for (int64_t i = 0; i < std::min<int64_t>(inputs, region.parameter_count); ++i) {
    for (const int64_t position : {i, i + inputs + static_cast<int>(op == Op::Scatter)}) {
      site.operands[position] = site.builder.convert(site.operand(position), region.type(static_cast<Value>(i)).dtype);
    }
  }
}

/// By a precision of HIGH, or by an algorithm of one pass in TF32.
bool allows_tf32(const Operation& op) {
  const auto is_word = [](const Attribute* given, std::string_view word) { return given && given->bytes == word; };
  if (const Attribute* passes = op.find("num_primitive_operations")) {
    return passes->integer() == 1 && is_word(op.find("lhs_precision_type"), "tf32") &&
           is_word(op.find("rhs_precision_type"), "tf32") && op.get("lhs_component_count").integer() == 1 &&
           op.get("rhs_component_count").integer() == 1;
  }
  const Attribute* precision = op.find("precision_config");
  return precision != nullptr && precision->elements.size() == 2 && is_word(precision->elements[0], "HIGH") &&
         is_word(precision->elements[1], "HIGH");
}

Value spread_scalar(Builder& b, Value x, const Dims& dims) { return b.rank(x) == 0 ? b.broadcast(x, dims) : x; }

Values constant(Site& site) {
  const Attribute& value = site.op.get("value");
  require(value.kind == Attribute::Kind::Tensor, "the value is not a dense tensor");
  Builder& b = site.builder;
  std::string_view bytes = value.bytes;
  std::vector<uint8_t> normal;
  if (ir::info(value.type.dtype).bits < 8) {
    normal.assign(bytes.begin(), bytes.end());
    ir::normalise(value.type.dtype, normal);
    bytes = {reinterpret_cast<const char*>(normal.data()), normal.size()};
  }
  if (length(bytes) == value.type.bytes() && value.type.elements() != 1) return {b.constant(value.type, bytes.data())};
  return {b.broadcast(b.constant({value.type.dtype, {}}, bytes.data()), value.type.dims)};
}

Values compare(Site& site) {
  Builder& b = site.builder;
  Value x = site.operand(0);
  Value y = site.operand(1);
  if (const Attribute* order = site.op.find("compare_type"); order && order->bytes == "TOTALORDER") {
    x = b.add(Op::OrderKey, {x});
    y = b.add(Op::OrderKey, {y});
  }
  const std::string_view direction = site.op.get("comparison_direction").bytes;
  if (direction == "GT" || direction == "GE") return {b.add(direction == "GT" ? Op::Lt : Op::Le, {y, x})};
  const std::optional<Op> op = ir::op_named(direction);
  if (!op || !ir::is_comparison(*op)) fail("{} is not a direction", direction);
  return {b.add(*op, {x, y})};
}

Values select(Site& site) {
  Builder& b = site.builder;
  return {b.add(Op::Select,
                {spread_scalar(b, site.operand(0), b.dims(site.operand(1))), site.operand(1), site.operand(2)})};
}

Values clamp(Site& site) {
  Builder& b = site.builder;
  const Dims& dims = b.dims(site.operand(1));
  const Value raised = b.add(Op::Max, {site.operand(1), spread_scalar(b, site.operand(0), dims)});
  return {b.add(Op::Min, {raised, spread_scalar(b, site.operand(2), dims)})};
}

/// Elements below a byte are stored apart, so joining or splitting them takes shifts.
Value bitcast_sub_byte(Builder& b, Value x, const Type& target) {
  const auto as_integer = [&](Value value) {
    return b.dtype(value) == DType::Bool ? Expr{&b, value} : bits_of(Expr{&b, value});
  };
  const int from = ir::info(b.dtype(x)).bits;
  const int to = ir::info(target.dtype).bits;
  const DType wide = ir::unsigned_type(std::max(from, to));
  const Dims pieces = from < to ? b.dims(x) : target.dims;
  require(!pieces.empty() && pieces.back() == std::max(from, to) / std::min(from, to), "cannot read {} as {}",
          b.type(x), target);
  const int64_t last = length(pieces) - 1;
  const Expr shifts = Expr{&b, b.iota({wide, pieces}, last)} * std::min(from, to);
  if (from < to) return b.bitcast(b.fold(Op::Or, as_integer(x).to(wide) << shifts, {last}), target.dtype);
  const Expr shifted = shifts.wrap(b.broadcast(as_integer(x), pieces, sequence(0, last))) >> shifts;
  return to == 1 ? ne(shifted & 1, 0) : shifted.to(ir::unsigned_type(to)).as(target.dtype);
}

Values bitcast_convert(Site& site) {
  Builder& b = site.builder;
  const Value x = site.operand(0);
  const int from = ir::info(b.dtype(x)).bits;
  const int to = ir::info(site.result().dtype).bits;
  const bool complex = ir::is_complex(b.dtype(x)) || ir::is_complex(site.result().dtype);
  if (from == to && !complex) return {b.bitcast(x, site.result().dtype)};
  // The axes that both have may be open in the declared type.
  Type target = site.result();
  std::copy_n(b.dims(x).begin(), std::min(b.rank(x), target.rank()), target.dims.begin());
  if (std::min(from, to) >= 8) return {b.reinterpret(x, target)};
  if (complex) unsupported("reading {} as {}", b.type(x), target);
  return {bitcast_sub_byte(b, x, target)};
}

Values broadcast(Site& site) {
  const Dims sizes = site.op.get("broadcast_sizes").integers();
  const Dims& dims = site.builder.dims(site.operand(0));
  return {site.builder.broadcast(site.operand(0), join(sizes, dims),
                                 sequence(length(sizes), length(sizes) + length(dims)))};
}

Values dot(Site& site) {
  ir::Attributes attributes{.lists = {{}, {}, {site.builder.rank(site.operand(0)) - 1}, {0}},
                            .allows_tf32 = allows_tf32(site.op)};
  return {site.builder.add(Op::Dot, site.operands, std::move(attributes), site.result())};
}

Values dimension_size(Site& site) {
  const Dims& dims = site.builder.dims(site.operand(0));
  const int64_t axis = site.op.get("dimension").integer();
  require(axis >= 0 && axis < length(dims), "the operand has no dimension {}", axis);
  return {site.builder.splat({DType::I32, {}}, static_cast<double>(dims[axis]))};
}

/// The arithmetic that the three batch_norm ops share.
struct BatchNorm {
  explicit BatchNorm(const Site& site)
      : x{&site.builder, site.operand(0)}, axis(site.op.get("feature_index").integer()) {
    const Attribute& given = site.op.get("epsilon");
    require(given.kind == Attribute::Kind::Scalar && axis >= 0 && axis < x.type().rank(),
            "epsilon or feature_index is invalid");
    epsilon = ir::decode(given.type.dtype, given.bits);
  }
  Expr spread(Value per_feature) const { return x.wrap(x.builder->broadcast(per_feature, x.type().dims, {axis})); }
  Expr sum(Expr y) const { return x.wrap(x.builder->fold(Op::Add, y, other_axes(x.type().rank(), {axis}))); }
  Expr mean(Expr y) const { return sum(y) / product(pick(x.type().dims, other_axes(x.type().rank(), {axis}))); }
  Expr deviation(Value variance) const { return spread(sqrt(x.wrap(variance) + epsilon)); }
  Expr normalised(Value centre, Value variance) const { return (x - spread(centre)) / deviation(variance); }

  Expr x;
  int64_t axis;
  double epsilon = 0;
};

Values batch_norm_inference(Site& site) {
  const BatchNorm norm(site);
  return {norm.normalised(site.operand(3), site.operand(4)) * norm.spread(site.operand(1)) +
          norm.spread(site.operand(2))};
}

Values batch_norm_training(Site& site) {
  const BatchNorm norm(site);
  const Expr mean = norm.mean(norm.x);
  const Expr centred = norm.x - norm.spread(mean);
  const Expr variance = norm.mean(centred * centred);
  return {norm.normalised(mean, variance) * norm.spread(site.operand(1)) + norm.spread(site.operand(2)), mean,
          variance};
}

Values batch_norm_grad(Site& site) {
  const BatchNorm norm(site);
  const Expr gradient = norm.x.wrap(site.operand(4));
  const Expr unit = norm.normalised(site.operand(2), site.operand(3));
  const Expr inner = gradient - norm.spread(norm.mean(gradient)) - unit * norm.spread(norm.mean(gradient * unit));
  return {inner * norm.spread(site.operand(1)) / norm.deviation(site.operand(3)), norm.sum(gradient * unit),
          norm.sum(gradient)};
}

Values barrier(Site& site) {
  return site.operands.empty() ? Values{} : site.builder.results(site.builder.add(Op::Barrier, site.operands));
}

Values fused_multiply_add(Site& site) { return translate_by_table(site, Op::Fma); }
/// Sizes pass between `index` and other integers this way.
Values cast(Site& site) {
  if (site.operands.size() != 1 || !ir::is_integer(site.result().dtype)) return site.operands;
  return {site.builder.convert(site.operand(0), site.result().dtype)};
}

Values pass_through(Site& site) { return site.operands; }
Values zero(Site& site) { return {site.builder.splat(site.result(), 0)}; }
Values nothing(Site&) { return {}; }

using Handler = Values (*)(Site&);

Handler handler_for(std::string_view name) {
  static const std::unordered_map<std::string_view, Handler> kHandlers = {
      {"constant", constant},
      {"compare", compare},
      {"select", select},
      {"clamp", clamp},
      {"bitcast_convert", bitcast_convert},
      {"broadcast", broadcast},
      {"dot", dot},
      {"get_dimension_size", dimension_size},
      {"batch_norm_inference", batch_norm_inference},
      {"batch_norm_training", batch_norm_training},
      {"batch_norm_grad", batch_norm_grad},
      {"custom_call", translate_custom_call},
      {"send", translate_host_transfer},
      {"recv", translate_host_transfer},
      {"tuple", pass_through},
      {"copy", pass_through},
      {"optimization_barrier", barrier},
      {"fma", fused_multiply_add},
      {"unrealized_conversion_cast", cast},
      {"after_all", zero},
      {"create_token", zero},
      {"all_reduce", translate_collective},
      {"all_gather", translate_collective},
      {"all_to_all", translate_collective},
      {"reduce_scatter", translate_collective},
      {"collective_broadcast", translate_collective_broadcast},
      {"collective_reduce", translate_collective_reduce},
      {"collective_permute", translate_collective_permute},
      {"partition_id", translate_device_id},
      {"replica_id", translate_device_id},
      // With one partition, shardings say nothing.
      {"sharding_constraint", pass_through},
      {"reshard", pass_through},
      {"propagation_barrier", pass_through},
      {"sharding_group", nothing},
  };
  const auto found = kHandlers.find(name);
  return found == kHandlers.end() ? nullptr : found->second;
}

}  // namespace

Value Site::operand(size_t index) const {
  require(index < operands.size(), "needs more than {} operands", operands.size());
  return operands[index];
}

const Type& Site::result(size_t index) const {
  require(index < results.size(), "needs more than {} results", results.size());
  return results[index];
}

void flatten(const MlirType& type, std::vector<Type>& leaves, Dims* tokens, int depth) {
  constexpr size_t kMaxLeaves = 1 << 20;
  require(depth < kMaxNesting && leaves.size() < kMaxLeaves, "there are too many values in a tuple or a list");
  switch (type.kind) {
    case MlirType::Kind::OpenTensor:
    case MlirType::Kind::Tensor: leaves.push_back(type.tensor); break;
    case MlirType::Kind::Token:
      if (tokens != nullptr) tokens->push_back(length(leaves));
      leaves.push_back({DType::Bool, {0}});
      break;
    case MlirType::Kind::Tuple:
      for (const MlirType* member : type.members) flatten(*member, leaves, tokens, depth + 1);
      break;
    case MlirType::Kind::Element: fail("{} is not a tensor type", type.tensor.dtype);
    case MlirType::Kind::Unsupported: unsupported("{} is not supported", type.description);
  }
}

Values translate_by_table(Site& site, Op op) {
  Builder& b = site.builder;
  if (op == Op::Annotate) unsupported("this op is not supported");
  if (op == Op::Reduce || op == Op::ReduceWindow || op == Op::Scatter) promote_to_region(site, op);
  ir::Attributes attributes;
  for (const ir::AttributeInfo& attribute : ir::attributes_of(op))
    attributes.lists.push_back(attribute_values(site, op, attribute));
  if (op == Op::Sort && length(attributes.lists[0]) == 1 && attributes.lists[0][0] < 0)
    attributes.lists[0][0] += b.rank(site.operand(0));
  if (op == Op::Dot && site.operands.size() > 2) unsupported("block scaling and structured sparsity are not supported");
  attributes.allows_tf32 = (op == Op::Dot || op == Op::Convolution) && allows_tf32(site.op);
  if (site.regions.empty() && !ir::has_trait(op, ir::kMultiple) && !attributes.allows_tf32)
    return {b.add(op, site.operands, std::move(attributes.lists), site.result())};
  attributes.regions = site.regions;
  if (ir::has_trait(op, ir::kMultiple)) attributes.results = site.results;
  return b.results(b.add(op, site.operands, std::move(attributes), site.result()));
}

Values translate_operation(Site& site) {
  if (std::optional<Values> values = translate_dynamic(site)) return *values;
  if (site.op.dialect == "chlo") {
    if (std::optional<Values> values = translate_chlo(site, site.op.name)) return *values;
    return decompose_chlo(site);
  }
  if (const Handler handler = handler_for(site.op.name)) {
    return handler(site);
  }
  if (const std::optional<Op> op = ir::op_named(site.op.name); op && !ir::has_trait(*op, ir::kOwn)) {
    return translate_by_table(site, *op);
  }
  unsupported("this op is not supported");
}

}  // namespace hotforge::import
