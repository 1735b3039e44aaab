#include "import/shardings.h"

#include "import/mesh_groups.h"
#include "ir/collectives.h"
#include "ir/expr.h"

namespace hotforge::import {
namespace {

using ir::Annotation;
using ir::Builder;
using ir::Digit;
using ir::Digits;
using ir::Op;
using ir::Value;
using ir::Values;

const Attribute& field(const Attribute& attribute, std::string_view name) {
  const Attribute* found = attribute.find(name);
  if (found == nullptr) unsupported("a sharding is in a form that hotforge cannot read: it lacks '{}'", name);
  return *found;
}

[[noreturn]] void refuse_old_annotations() {
  unsupported("the program has GSPMD's annotations, and hotforge reads Shardy's: leave jax_use_shardy_partitioner on");
}

void drop_what_does_not_divide(ir::Sharding& sharding, const Dims& dims) {
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    while (dims[axis] % ir::pieces(sharding.axes[axis]) != 0) sharding.axes[axis].pop_back();
  }
}

}  // namespace

void ShardingTranslator::add_mesh(const Operation& op) {
  const Attribute& mesh = op.get("mesh");
  meshes_[op.get("sym_name").bytes] = &mesh;
  std::vector<Digits> axes;
  for (const std::string_view name : field(mesh, "axes").names) axes.push_back(axis_digits(mesh, name, nullptr));
  std::erase(axes, Digits{});
  if (!axes.empty()) program_.meshes.push_back(std::move(axes));
}

const Attribute& ShardingTranslator::mesh_of(const Attribute& sharding) const {
  const Attribute& mesh = field(sharding, "mesh");
  if (mesh.kind != Attribute::Kind::String) return mesh;
  require(meshes_.contains(mesh.bytes), "there is no mesh {}", mesh.bytes);
  return *meshes_.at(mesh.bytes);
}

Digits ShardingTranslator::axis_digits(const Attribute& mesh, std::string_view name, const Attribute* part) const {
  const Attribute& axes = field(mesh, "axes");
  Dims sizes;
  int64_t rest = program_.devices.partitions;
  for (const Attribute* size : axes.elements) {
    sizes.push_back(size->integer());
    rest = sizes.back() > 0 && rest % sizes.back() == 0 ? rest / sizes.back() : 0;
  }
  require(rest == 1 || all_equal(sizes, 1), "a mesh of shape {} does not fit {} partitions", sizes,
          program_.devices.partitions);
  return digits_of_axis(axes.names, sizes, name, part);
}

Annotation ShardingTranslator::read(const Attribute& sharding, int64_t rank) const {
  const Attribute& mesh = mesh_of(sharding);
  Annotation annotation{.sharding = ir::Sharding::replicated(rank)};
  if (field(mesh, "axes").names.empty() && field(sharding, "dims").elements.empty()) return annotation;
  const auto add = [&](Digits& digits, const Attribute& axes) {
    for (const Attribute* axis : axes.elements) {
      const std::string_view name = field(*axis, "name").bytes;
      for (const Digit digit : axis_digits(mesh, name, axis->find("part"))) {
        require(!annotation.sharding.uses(digit), "a sharding uses the axis '{}' twice", name);
        if (!ir::overlaps(manual_, digit)) digits.push_back(digit);
      }
    }
  };
  const auto& dims = field(sharding, "dims").elements;
  require(length(dims) == rank, "a sharding of rank {} is given for an array of rank {}", dims.size(), rank);
  for (int64_t axis = 0; axis < rank; ++axis) {
    add(annotation.sharding.axes[axis], field(*dims[axis], "axes"));
    if (field(*dims[axis], "open").integer() != 0) annotation.open.push_back(axis);
  }
  if (const Attribute* unreduced = sharding.find("unreduced")) add(annotation.sharding.unreduced, *unreduced);
  std::ranges::sort(annotation.sharding.unreduced, std::greater(), &Digit::stride);
  if (const Dims devices = field(mesh, "device_ids").integers(); devices.size() > 1) {
    require(std::ranges::is_permutation(devices, sequence(0, program_.devices.partitions)),
            "the device_ids {} are not an order of {} partitions", devices, program_.devices.partitions);
    annotation.devices = devices;
  }
  return annotation;
}

std::optional<Annotation> ShardingTranslator::on_boundary(const Attribute* attributes, const ir::Type& type) {
  if (attributes == nullptr) return std::nullopt;
  const Attribute* sharding = attributes->find("sdy.sharding");
  if (sharding == nullptr) {
    const Attribute* old = attributes->find("mhlo.sharding");
    if (old != nullptr && old->bytes != "{replicated}") refuse_old_annotations();
    return old != nullptr ? std::optional(Annotation{.sharding = ir::Sharding::replicated(type.rank())}) : std::nullopt;
  }
  // A token has no axes in the program, and one here.
  if (type.elements() == 0 && field(*sharding, "dims").elements.empty())
    return Annotation{.sharding = ir::Sharding::replicated(type.rank())};
  Annotation annotation = read(*sharding, type.rank());
  for (int64_t axis = 0; axis < type.rank(); ++axis) {
    const int64_t count = ir::pieces(annotation.sharding.axes[axis]);
    require(type.dims[axis] % count == 0, "axis {} of {} cannot be cut into {} equal shards", axis, type, count);
  }
  return annotation;
}

Value ShardingTranslator::annotate(Builder& b, const Values& operands, Annotation annotation, const Dims& dims) {
  program_.annotations.push_back(std::move(annotation));
  return b.add(Op::Annotate, operands, std::vector<Dims>{{length(program_.annotations) - 1}}, {{}, dims});
}

Value ShardingTranslator::constrain(Builder& b, Value x, Annotation annotation) {
  // Scalars stay bare, so that the constants and reducers among them can be recognised.
  if (b.rank(x) == 0 && annotation.sharding.unreduced.empty()) return x;
  drop_what_does_not_divide(annotation.sharding, b.dims(x));
  return annotate(b, {x}, std::move(annotation), b.dims(x));
}

Value ShardingTranslator::cross(Builder& b, Value x, Annotation::Kind kind, const Attribute& sharding,
                                const Digits& manual) {
  if (b.type(x).elements() == 0 && field(sharding, "dims").elements.empty()) return x;
  Annotation annotation = read(sharding, b.rank(x));
  annotation.kind = kind;
  annotation.manual = manual;
  Dims dims = b.dims(x);
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    const Digits& digits = annotation.sharding.axes[axis];
    const auto is_manual = [&](Digit digit) { return ir::overlaps(manual, digit); };
    require(std::ranges::is_partitioned(digits, is_manual), "a free mesh axis comes before a manual one");
    const int64_t count = ir::pieces({digits.begin(), std::ranges::partition_point(digits, is_manual)});
    const bool enters = kind == Annotation::Kind::Enter;
    require(enters ? dims[axis] % count == 0 : dims[axis] <= ir::kMaxElements / count,
            "axis {} of {} does not fit {} shards", axis, b.type(x), count);
    dims[axis] = enters ? dims[axis] / count : dims[axis] * count;
  }
  drop_what_does_not_divide(annotation.sharding, kind == Annotation::Kind::Enter ? b.dims(x) : dims);
  return annotate(b, {x}, std::move(annotation), dims);
}

Values ShardingTranslator::manual_computation(Builder& b, const Operation& op, Values operands,
                                              FunctionRef<Values(const Values&)> body) {
  Digits manual;
  const auto& sample = op.get(operands.empty() ? "out_shardings" : "in_shardings").elements;
  for (const Attribute* name : op.get("manual_axes").elements) {
    if (!sample.empty()) append(manual, axis_digits(mesh_of(*sample[0]), name->bytes, nullptr));
  }
  const auto cross_all = [&](Values& values, Annotation::Kind kind, std::string_view attribute) {
    const auto& shardings = op.get(attribute).elements;
    require(shardings.size() == values.size(), "has {} {} for {} values", shardings.size(), attribute, values.size());
    for (size_t i = 0; i < values.size(); ++i) values[i] = cross(b, values[i], kind, *shardings[i], manual);
  };
  cross_all(operands, Annotation::Kind::Enter, "in_shardings");
  const Digits outer = manual_;
  append(manual_, manual);
  Values results = body(operands);
  manual_ = outer;
  cross_all(results, Annotation::Kind::Leave, "out_shardings");
  return results;
}

Values ShardingTranslator::on_one_device(Site& site, int64_t partition) {
  Builder& b = site.builder;
  const int64_t partitions = program_.devices.partitions;
  require(partition >= 0 && partition < partitions, "there is no partition {}", partition);
  const ir::Expr device{&b, b.add(Op::DeviceId, {})};
  Values operands = {eq(device.apply(Op::Rem, device.like(partitions)), partition).to(ir::DType::I32)};
  // Every device takes part in gathering the operands, so that comes before the branch.
  for (const Value x : site.operands)
    operands.push_back(constrain(b, x, {.sharding = ir::Sharding::replicated(b.rank(x))}));
  const std::vector<ir::Type> types = b.graph().types(site.operands);
  ir::Attributes branches;
  branches.regions.push_back(b.region(types, [&](Builder& inner, const Values&) {
    Values zeros;
    for (const ir::Type& type : site.results) zeros.push_back(inner.splat(type, 0));
    return zeros;
  }));
  branches.regions.push_back(b.region(types, [&](Builder& inner, const Values& parameters) {
    Site call{inner, site.op, parameters, site.results, site.regions, site.devices, site.meshes, site.tokens};
    return translate_operation(call);
  }));
  Dims sources;
  for (int64_t each = 0; each < program_.devices.total(); ++each)
    sources.push_back(each - each % partitions + partition);
  Values results = b.results(b.add(Op::Case, operands, std::move(branches), {}));
  for (Value& x : results) {
    const Annotation whole{.sharding = ir::Sharding::replicated(b.rank(x))};
    x = constrain(b, ir::permute(b, constrain(b, x, whole), sources), whole);
  }
  return results;
}

std::optional<Values> ShardingTranslator::translate(Site& site) {
  Builder& b = site.builder;
  const Operation& op = site.op;
  if (op.name == "sharding_constraint" || op.name == "reshard") {
    const Value x = site.operand(0);
    return Values{constrain(b, x, read(op.get("sharding"), b.rank(x)))};
  }
  if (op.name == "sharding_group") {
    annotate(b, {site.operand(0)},
             {.kind = Annotation::Kind::Alike, .manual = manual_, .group = op.get("group_id").integer()},
             b.dims(site.operand(0)));
    return Values{};
  }
  if (op.name != "custom_call" && op.name != "send" && op.name != "recv") return std::nullopt;
  if (op.find("mhlo.sharding") != nullptr) refuse_old_annotations();
  const Attribute* shardings = op.find("sdy.sharding");
  if (shardings == nullptr || shardings->elements.empty()) return std::nullopt;
  const Dims devices = field(mesh_of(*shardings->elements[0]), "device_ids").integers();
  return devices.size() == 1 ? std::optional(on_one_device(site, devices[0])) : std::nullopt;
}

}  // namespace hotforge::import
