#include "import/import.h"

#include <unordered_map>
#include <unordered_set>

#include "import/bytecode_reader.h"
#include "import/call_stacks.h"
#include "import/custom_calls.h"
#include "import/jax_export.h"
#include "import/known_values.h"
#include "import/operations.h"
#include "import/shardings.h"
#include "import/text_reader.h"
#include "ir/collectives.h"
#include "support/cpu.h"
#include "support/text.h"

namespace hotforge::import {
namespace {

using ir::Builder;
using ir::Op;
using ir::Value;
using ir::Values;

bool fits(const ir::Type& type, const ir::Type& declared) {
  const auto allows = [](int64_t size, int64_t wanted) { return wanted == kOpenSize || size == wanted; };
  return type.dtype == declared.dtype && std::ranges::equal(type.dims, declared.dims, allows);
}

std::vector<ir::Type> settle(const std::vector<DeclaredInput>& inputs, const ChooseTypes& choose) {
  std::vector<ir::Type> types;
  for (const DeclaredInput& input : inputs) {
    if (!contains(input.type.dims, kOpenSize)) {
      types.push_back(input.type);
    } else if (choose) {
      return choose(inputs);
    } else {
      unsupported("input {} has the dynamic shape {}, which only the command line takes from its data", types.size(),
                  input.type);
    }
  }
  return types;
}

/// Finds the functions, inlines their calls, and closes regions over the values that they use.
class Translator {
 public:
  Translator(const Module& module, std::optional<ir::DeviceCount> devices) : bindings_(module.value_count) {
    collect(module.top);
    has_open_sizes_ = std::ranges::count(module.types, MlirType::Kind::OpenTensor, &MlirType::kind) > 0;
    declared_partitions_ = sharded_.devices.partitions;
    sharded_.devices = devices.value_or(sharded_.devices);
    const auto [replicas, partitions] = sharded_.devices;
    require(replicas > 0 && partitions > 0 && replicas <= ir::kMaxDevices / partitions,
            "{} replicas of {} partitions are not from 1 to {} devices", replicas, partitions, ir::kMaxDevices);
    if (partitions > 1) shardings_.emplace(sharded_);
  }

  /// The inputs of an export are those of its function, and otherwise they are those of `main`.
  ir::ShardedProgram translate(const std::optional<JaxExport>& exported, const ChooseTypes& choose) {
    const Operation& main = entry_point();
    const Block& body = main.regions[0];
    std::vector<const Attribute*> attributes;
    std::vector<ir::Type> parameters;
    try {
      count_inlined_ops(body);
      for (size_t i = 0; i < body.arguments.size(); ++i) {
        flatten(*body.arguments[i], parameters);
        attributes.resize(parameters.size(), attributes_at(main, "arg_attrs", i));
      }
    } catch (const Error& error) {
      throw error.at(main.location, "main");
    }
    std::vector<DeclaredInput> declared;
    for (const ir::Type& type : parameters) declared.push_back({type});
    const Dims kept = exported ? exported->kept_inputs : sequence(0, length(parameters));
    parameters = settle(exported ? exported->inputs : declared, choose);
    try {
      Builder builder(parameters, nullptr, Builder::Duplicates::Keep);
      Values arguments;
      picks_branches_ = exported && exported->platform;
      if (exported && exported->platform && !declared.empty())
        arguments.push_back(builder.splat(declared[0].type, static_cast<double>(*exported->platform)));
      require(arguments.size() + kept.size() == declared.size(), "takes {} values, and the export passes {}",
              declared.size(), arguments.size() + kept.size());
      std::vector<const Attribute*> of_parameters(parameters.size());
      for (const int64_t input : kept) {
        of_parameters[input] = attributes[arguments.size()];
        arguments.push_back(static_cast<Value>(input));
      }
      describe_parameters(parameters, of_parameters);
      program_.graph = builder.finish(run_block(builder, body, arguments));
      for (size_t i = 0; shardings_ && i < program_.graph.results.size(); ++i) {
        sharded_.results.push_back(shardings_->on_boundary(attributes_at(main, "res_attrs", i),
                                                           program_.graph.type(program_.graph.results[i])));
      }
    } catch (const Error& error) {
      throw error.at(main.location, "main");
    }
    program_.memory_kinds.resize(program_.graph.results.size());
    if (const Attribute* results = main.find("res_attrs");
        results && results->elements.size() == program_.memory_kinds.size()) {
      for (size_t i = 0; i < results->elements.size(); ++i) {
        if (const Attribute* kind = results->elements[i]->find("mhlo.memory_kind"))
          program_.memory_kinds[i] = kind->bytes;
      }
    }
    return std::move(sharded_);
  }

 private:
  struct Binding {
    Values values;
    const MlirType* type = nullptr;
  };

  static const Attribute* attributes_at(const Operation& function, std::string_view list, size_t index) {
    const Attribute* all = function.find(list);
    return all != nullptr && index < all->elements.size() ? all->elements[index] : nullptr;
  }

  void describe_parameters(const std::vector<ir::Type>& types, const std::vector<const Attribute*>& attributes) {
    for (size_t i = 0; shardings_ && i < meshes_.size(); ++i) shardings_->add_mesh(*meshes_[i]);
    for (size_t i = 0; i < types.size(); ++i) {
      const Attribute* given = attributes[i];
      program_.donated.push_back(given && (given->find("tf.aliasing_output") || given->find("jax.buffer_donor")));
      if (shardings_) sharded_.parameters.push_back(shardings_->on_boundary(given, types[i]));
    }
  }

  void collect(const Block& block) {
    for (const Operation& op : block.operations) {
      const Attribute* name = op.find("sym_name");
      if (op.name == "mesh") {
        meshes_.push_back(&op);
        named_meshes_[op.get("sym_name").bytes] = &op.get("mesh");
      }
      if (op.regions.size() != 1) continue;
      if (op.name == "module") {
        if (name != nullptr) program_.name = printable(name->bytes);
        if (const Attribute* count = op.find("mhlo.num_replicas")) sharded_.devices.replicas = count->integer();
        if (const Attribute* count = op.find("mhlo.num_partitions")) sharded_.devices.partitions = count->integer();
        collect(op.regions[0]);
      } else if (op.name == "func" && name != nullptr) {
        functions_[name->bytes] = &op;
      }
    }
  }

  const Operation& entry_point() const {
    if (const auto main = functions_.find("main"); main != functions_.end()) return *main->second;
    require(functions_.size() == 1, "the program has {} functions and none is named main", functions_.size());
    return *functions_.begin()->second;
  }

  const Block& function(const Attribute& name) const {
    const auto found = functions_.find(name.bytes);
    require(found != functions_.end(), "there is no function {}", name.bytes);
    return found->second->regions[0];
  }

  /// Calls can double a program at every level, so it is measured before any is inlined.
  int64_t count_inlined_ops(const Block& block) {
    if (const auto [known, is_new] = inlined_ops_.try_emplace(&block, 0); !is_new) return known->second;
    const NestingGuard guard(depth_);
    int64_t count = 0;
    const auto add_function = [&](const Attribute* name) {
      if (name != nullptr && functions_.contains(name->bytes)) count += count_inlined_ops(function(*name));
    };
    for (const Operation& op : block.operations) {
      for (const Block& region : op.regions) count += count_inlined_ops(region);
      if (op.name == "call" || op.name == "composite")
        add_function(op.find(op.name == "call" ? "callee" : "decomposition"));
      if (const Attribute* called = op.find("called_computations"))
        std::ranges::for_each(called->elements, add_function);
      require(++count <= kMaxOps, "with its calls inlined, the program has more than {} ops", kMaxOps);
    }
    return inlined_ops_[&block] = count;
  }

  void bind(const Builder& builder, int32_t first, std::span<const MlirType* const> types, const Values& values) {
    size_t next = 0;
    for (const MlirType* type : types) {
      Binding& binding = bindings_[first++];
      binding = {{}, type};
      scratch_types_.clear();
      flatten(*type, scratch_types_);
      for (const ir::Type& expected : scratch_types_) {
        require(next < values.size(), "has {} values, and declares more", values.size());
        require(fits(builder.type(values[next]), expected), "{} is declared as {}", builder.type(values[next]),
                expected);
        binding.values.push_back(values[next++]);
      }
    }
    require(next == values.size(), "has {} values, and declares {}", values.size(), next);
  }

  Values run_block(Builder& builder, const Block& block, const Values& arguments) {
    const NestingGuard guard(depth_);
    require(active_.insert(&block).second, "recursion is not allowed");
    bind(builder, block.first_argument, block.arguments, arguments);
    const Location caller = builder.location;
    for (const Operation& op : block.operations) {
      const Location location = telling_place(op.location, caller);
      builder.location = op.source.known() ? telling_place(op.source, caller) : location;
      try {
        Values operands;
        for (const int32_t operand : op.operands) {
          require(bindings_[operand].type != nullptr, "uses a value from outside its function");
          append(operands, bindings_[operand].values);
        }
        if (op.name == "return") {
          active_.erase(&block);
          builder.location = caller;
          return operands;
        }
        Values results = run_operation(builder, op, operands);
        for (size_t i = 0; has_open_sizes_ && i < results.size(); ++i) results[i] = fold_size(builder, results[i]);
        bind(builder, op.first_result, {op.results.data(), op.results.size()}, results);
      } catch (const Error& error) {
        throw error.at(location, fmt::format("{}.{}", op.dialect, op.name));
      }
    }
    fail("a region does not end in a return");
  }

  Values run_operation(Builder& builder, const Operation& op, const Values& operands) {
    if (op.name == "call") return run_block(builder, function(op.get("callee")), operands);
    if (op.name == "get_tuple_element") return tuple_element(op, operands);
    if (op.name == "while" || op.name == "case" || op.name == "if") return control_flow(builder, op, operands);
    if ((op.name == "manual_computation" || op.name == "named_computation") && op.regions.size() == 1) {
      if (op.name == "manual_computation" && !shardings_ && declared_partitions_ > 1)
        unsupported("the program is written for {} devices, and is being read for one", declared_partitions_);
      const auto body = [&](const Values& arguments) { return run_block(builder, op.regions[0], arguments); };
      return shardings_ && op.name == "manual_computation" ? shardings_->manual_computation(builder, op, operands, body)
                                                           : body(operands);
    }
    Site site{
        .builder = builder, .op = op, .operands = operands, .devices = sharded_.devices, .meshes = &named_meshes_};
    if (op.name == "custom_call") site.tokens = token_positions(op);
    for (const MlirType* type : op.results) flatten(*type, site.results);
    // The builder infers sizes where they are open, and `bind` checks them.
    for (ir::Type& type : site.results) std::ranges::replace(type.dims, kOpenSize, 0);
    if (op.name == "composite") {
      if (std::optional<Values> whole = translate_composite(site)) return *whole;
      return run_block(builder, function(op.get("decomposition")), operands);
    }
    for (const Block& block : op.regions) site.regions.push_back(scalar_region(builder, block));
    if (const Attribute* called = op.find("called_computations")) {
      for (const Attribute* name : called->elements) site.regions.push_back(scalar_region(builder, function(*name)));
    }
    if (shardings_ && scalar_regions_ == 0) {
      if (std::optional<Values> values = shardings_->translate(site)) return *values;
    }
    return translate_operation(site);
  }

  Dims token_positions(const Operation& op) const {
    std::vector<ir::Type> leaves;
    Dims tokens;
    for (const int32_t operand : op.operands) flatten(*bindings_[operand].type, leaves, &tokens);
    for (const MlirType* type : op.results) flatten(*type, leaves, &tokens);
    return tokens;
  }

  Values tuple_element(const Operation& op, const Values& operands) const {
    require(op.operands.size() == 1, "takes one operand");
    const auto& members = bindings_[op.operands[0]].type->members;
    const int64_t index = op.get("index").integer();
    require(index >= 0 && index < length(members), "the operand has no element {}", index);
    std::vector<ir::Type> leaves;
    for (int64_t i = 0; i < index; ++i) flatten(*members[i], leaves);
    const int64_t begin = length(leaves);
    flatten(*members[index], leaves);
    return sublist(operands, begin, length(leaves));
  }

  /// Values defined before a block have lower numbers than those defined in it.
  void find_outer_values(const Block& block, int32_t first_inner, std::vector<int32_t>& found) const {
    for (const Operation& op : block.operations) {
      for (const int32_t operand : op.operands) {
        if (operand < first_inner) found.push_back(operand);
      }
      for (const Block& inner : op.regions) find_outer_values(inner, first_inner, found);
    }
  }

  /// The outer values of some regions. Splat constants and sizes are copied into a region; the rest become its last
  /// parameters.
  struct Closure {
    std::vector<int32_t> names;
    Values captured;
    std::unordered_map<Value, int32_t> positions;
  };

  bool is_size(const Builder& builder, Value value) const {
    return has_open_sizes_ && builder[value].op == Op::Constant && known_values(builder.graph(), value);
  }

  Closure close_over(const Builder& builder, std::span<const Block> blocks) const {
    std::vector<int32_t> uses;
    for (const Block& block : blocks) find_outer_values(block, block.first_argument, uses);
    Closure closure;
    std::unordered_set<int32_t> seen;
    for (const int32_t name : uses) {
      if (!seen.insert(name).second) continue;
      closure.names.push_back(name);
      for (const Value value : bindings_[name].values) {
        if (ir::splat_bits(builder.graph(), value) || is_size(builder, value)) continue;
        if (closure.positions.try_emplace(value, closure.captured.size()).second) closure.captured.push_back(value);
      }
    }
    return closure;
  }

  /// `body` gets the parameters of `types`, and finds the closure's values under their names.
  ir::Region closed_region(const Builder& outer, std::vector<ir::Type> types, const Closure& closure,
                           FunctionRef<Values(Builder&, const Values&)> body) {
    const int64_t own = length(types);
    append(types, outer.graph().types(closure.captured));
    return outer.region(types, [&](Builder& inner, const Values& parameters) {
      std::vector<Values> saved;
      for (const int32_t name : closure.names) {
        saved.push_back(bindings_[name].values);
        for (Value& value : bindings_[name].values) {
          const std::optional<uint64_t> bits = ir::splat_bits(outer.graph(), value);
          value = bits                    ? inner.splat_bits(outer.type(value), *bits)
                  : is_size(outer, value) ? inner.insert(outer[value])
                                          : parameters[own + closure.positions.at(value)];
        }
      }
      Values results = body(inner, sublist(parameters, 0, own));
      for (size_t i = 0; i < saved.size(); ++i) bindings_[closure.names[i]].values = saved[i];
      return results;
    });
  }

  ir::Region closed_region(const Builder& outer, const Block& block, const Closure& closure) {
    std::vector<ir::Type> types;
    for (const MlirType* type : block.arguments) flatten(*type, types);
    return closed_region(outer, std::move(types), closure,
                         [&](Builder& inner, const Values& own) { return run_block(inner, block, own); });
  }

  ir::Region scalar_region(const Builder& builder, const Block& block) {
    const Closure closure = close_over(builder, {&block, 1});
    if (!closure.captured.empty())
      unsupported("a region on scalars that reads {} from outside", builder.type(closure.captured[0]));
    const NestingGuard guard(scalar_regions_);
    return closed_region(builder, block, closure);
  }

  /// Each branch takes all that any branch reads, which grows with the square of their number. So many become a tree.
  Values choose(Builder& builder, Value index, std::span<const Block> blocks) {
    constexpr size_t kMostBranches = 32;
    const Closure closure = close_over(builder, blocks);
    Values operands = {index};
    ir::Attributes attributes;
    if (blocks.size() <= kMostBranches) {
      for (const Block& block : blocks) attributes.regions.push_back(closed_region(builder, block, closure));
    } else {
      const ir::Type type{ir::DType::I32, {}};
      require(builder.type(index) == type, "its index is {}, and should be {}", builder.type(index), type);
      const size_t share = ceil_div(length(blocks), kMostBranches);
      const auto with = [&](Op op, Value x, size_t number) {
        return builder.add(op, {x, builder.splat_bits(builder.type(x), number)});
      };
      // An index out of range, a negative one too, means the last branch.
      const Value clamped = with(Op::Min, builder.bitcast(index, ir::DType::U32), blocks.size() - 1);
      operands = {builder.bitcast(with(Op::Div, clamped, share), type.dtype),
                  builder.bitcast(with(Op::Rem, clamped, share), type.dtype)};
      for (size_t first = 0; first < blocks.size(); first += share) {
        attributes.regions.push_back(closed_region(builder, {type}, closure, [&](Builder& inner, const Values& own) {
          return choose(inner, own[0], blocks.subspan(first, std::min(share, blocks.size() - first)));
        }));
      }
    }
    append(operands, closure.captured);
    return builder.results(builder.add(Op::Case, operands, std::move(attributes), {}));
  }

  Values control_flow(Builder& builder, const Operation& op, Values operands) {
    require(op.name == "while" || operands.size() == 1, "takes one operand");
    if (op.name == "case") {
      // An export for several platforms branches on a constant, and the others' branches may call what only they have.
      const std::optional<uint64_t> index = ir::splat_bits(builder.graph(), operands[0]);
      if (!index || !picks_branches_ || op.regions.empty()) return choose(builder, operands[0], op.regions);
      return run_block(builder, op.regions[std::min(*index, op.regions.size() - 1)], {});
    }
    const Closure closure = close_over(builder, op.regions);
    ir::Attributes attributes;
    const std::vector<ir::Type> carries = builder.graph().types(op.name == "while" ? operands : Values{});
    for (const Block& block : op.regions) {
      attributes.regions.push_back(closed_region(
          builder, carries, closure, [&](Builder& inner, const Values& own) { return run_block(inner, block, own); }));
    }
    if (op.name == "if") {
      std::ranges::reverse(attributes.regions);
      operands[0] = builder.convert(operands[0], ir::DType::I32);
    }
    append(operands, closure.captured);
    return builder.results(builder.add(op.name == "while" ? Op::While : Op::Case, operands, std::move(attributes), {}));
  }

  ir::ShardedProgram sharded_;
  ir::Program& program_ = sharded_.program;
  std::optional<ShardingTranslator> shardings_;  ///< If there are several partitions.
  std::vector<const Operation*> meshes_;
  Meshes named_meshes_;
  std::unordered_map<std::string_view, const Operation*> functions_;
  std::vector<Binding> bindings_;
  std::unordered_set<const Block*> active_;
  std::vector<ir::Type> scratch_types_;
  std::unordered_map<const Block*, int64_t> inlined_ops_;
  bool has_open_sizes_ = false;
  bool picks_branches_ = false;
  int depth_ = 0;
  int scalar_regions_ = 0;
  int64_t declared_partitions_ = 1;
};

}  // namespace

ir::Program read_program(std::string_view bytes, std::string_view file_name, const ChooseTypes& choose) {
  return read_sharded_program(bytes, file_name, ir::DeviceCount{}, choose).program;
}

ir::ShardedProgram read_sharded_program(std::string_view bytes, std::string_view file_name,
                                        std::optional<ir::DeviceCount> devices, const ChooseTypes& choose) {
  const FloatMode mode(FloatMode::Subnormals::Keep);
  std::optional<JaxExport> exported;
  if (is_jax_export(bytes)) bytes = exported.emplace(read_jax_export(bytes)).module;
  const Module module = is_bytecode(bytes) ? read_bytecode(bytes) : read_text(bytes, file_name);
  return Translator(module, devices).translate(exported, choose);
}

}  // namespace hotforge::import
