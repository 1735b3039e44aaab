#include "import/text_reader.h"

#include <array>
#include <utility>

#include "import/attribute_parser.h"
#include "import/sharding_syntax.h"
#include "import/text_locations.h"

namespace hotforge::import {
namespace {

/// The attribute that a keyword of an op's pretty syntax stands for.
std::string_view attribute_for(std::string_view op, std::string_view keyword) {
  struct Row {
    std::string_view op, keyword, attribute;
  };
  static constexpr auto kRows = std::to_array<Row>({
      {"broadcast_in_dim", "dims", "broadcast_dimensions"},
      {"dynamic_broadcast_in_dim", "dims", "broadcast_dimensions"},
      {"broadcast", "sizes", "broadcast_sizes"},
      {"transpose", "dims", "permutation"},
      {"reverse", "dims", "dimensions"},
      {"concatenate", "dim", "dimension"},
      {"get_dimension_size", "dim", "dimension"},
      {"iota", "dim", "iota_dimension"},
      {"dynamic_iota", "dim", "iota_dimension"},
      {"dynamic_slice", "sizes", "slice_sizes"},
      {"pad", "low", "edge_padding_low"},
      {"pad", "high", "edge_padding_high"},
      {"pad", "interior", "interior_padding"},
      {"dot", "precision", "precision_config"},
      {"dot_general", "precision", "precision_config"},
      {"fft", "type", "fft_type"},
      {"fft", "length", "fft_length"},
      {"rng_bit_generator", "algorithm", "rng_algorithm"},
      {"convolution", "stride", "window_strides"},
      {"convolution", "pad", "padding"},
      {"convolution", "lhs_dilate", "lhs_dilation"},
      {"convolution", "rhs_dilate", "rhs_dilation"},
      {"convolution", "reverse", "window_reversal"},
  });
  for (const Row& row : kRows) {
    if (row.op == op && row.keyword == keyword) return row.attribute;
  }
  return keyword;
}

class Reader {
 public:
  Reader(std::string_view text, std::string_view file_name, Module& module)
      : in_(text, file_name), module_(module), parser_(in_, module), shardings_(in_, parser_, module) {}

  void read() {
    try {
      while (!in_.at_end()) {
        if (in_.at("#") || in_.at("!")) {
          if (!locations_.read_alias(in_)) parser_.alias_definition();
        } else {
          operation(module_.top);
        }
      }
    } catch (const Error& error) {
      throw error.at(in_.location(), "");
    }
    locations_.resolve(module_.top);
  }

 private:
  struct Argument {
    std::string_view name;
    const MlirType* type = nullptr;
  };
  struct Definition {
    int32_t first;
    int64_t count;
  };

  std::string_view value_name() {
    in_.expect("%");
    return in_.suffix();
  }

  void define(std::string_view name, int64_t count) {
    require(values_.try_emplace(name, Definition{module_.value_count, count}).second, "%{} is defined twice", name);
    defined_.push_back(name);
    module_.value_count += static_cast<int32_t>(count);
  }

  int32_t operand() {
    const Location start = in_.location();
    const std::string_view name = value_name();
    const int64_t index = in_.accept("#") ? in_.integer() : 0;
    const auto found = values_.find(name);
    if (found == values_.end() || index < 0 || index >= found->second.count) {
      throw Error(ErrorKind::Invalid, fmt::format("%{} is not defined", name)).at(start, "");
    }
    return found->second.first + static_cast<int32_t>(index);
  }

  void skip_location() {
    if (in_.accept_word("loc")) in_.skip_group();
  }

  /// A structure, such as dimension numbers, is spread out, as the bytecode has it.
  static void add_attribute(Operation& op, std::string_view name, const Attribute* value) {
    if (name.ends_with("dimension_numbers") || name == "channel_handle" || name == "algorithm") {
      for (size_t i = 0; i < value->names.size(); ++i)
        op.attributes.emplace_back(value->names[i] == "handle" ? "channel_id" : value->names[i], value->elements[i]);
    } else {
      op.attributes.emplace_back(name, value);
    }
  }

  void attribute_dictionary(Operation& op) {
    if (!in_.at("{")) return;
    const Attribute& dictionary = *parser_.attribute();
    for (size_t i = 0; i < dictionary.names.size(); ++i) add_attribute(op, dictionary.names[i], dictionary.elements[i]);
  }

  /// Reads `%name: type {attributes}, ...)`, and returns the attributes.
  const Attribute* argument_list(std::vector<Argument>& arguments) {
    Attribute attributes{Attribute::Kind::Array};
    in_.list_until(")", [&] {
      Argument& argument = arguments.emplace_back(Argument{value_name()});
      in_.expect(":");
      argument.type = parser_.type();
      attributes.elements.push_back(in_.at("{") ? parser_.attribute() : parser_.keep({}));
      skip_location();
    });
    return parser_.keep(std::move(attributes));
  }

  Block region(std::vector<Argument> arguments = {}) {
    const NestingGuard guard(depth_);
    in_.expect("{");
    if (in_.accept("^")) {
      in_.suffix();
      if (in_.accept("(")) argument_list(arguments);
      in_.expect(":");
    }
    const size_t outer = defined_.size();
    Block block{module_.value_count};
    for (const Argument& argument : arguments) {
      define(argument.name, 1);
      block.arguments.push_back(argument.type);
    }
    while (!in_.accept("}")) operation(block);
    for (; defined_.size() > outer; defined_.pop_back()) values_.erase(defined_.back());
    return block;
  }

  void operation(Block& block) {
    Operation op;
    op.location = in_.location();
    std::vector<std::pair<std::string_view, int64_t>> results;
    if (in_.at("%")) {
      in_.list_until("=", [&] {
        const std::string_view name = value_name();
        results.emplace_back(name, in_.accept(":") ? in_.integer() : 1);
      });
    }
    const bool is_generic = in_.at("\"");
    if (!is_generic && !in_.at_word()) in_.expected("an operation");
    const std::string_view full_name = is_generic ? module_.keep(in_.string()) : in_.word();
    const size_t dot = full_name.find('.');
    op.dialect = dot == std::string_view::npos ? "func" : full_name.substr(0, dot);
    op.name = full_name.substr(dot + 1);
    if (is_generic) {
      generic_syntax(op);
    } else {
      pretty_syntax(op);
    }
    op.location_number = locations_.read(in_);
    op.first_result = module_.value_count;
    int64_t unnamed = length(op.results);
    for (const auto& [name, count] : results) {
      require(count > 0 && count <= unnamed, "{} has only {} results", full_name, op.results.size());
      unnamed -= count;
      define(name, count);
    }
    module_.value_count += static_cast<int32_t>(unnamed);
    block.operations.push_back(std::move(op));
  }

  void function_type(Operation& op) {
    in_.expect(":");
    parser_.result_types();
    in_.expect("->");
    op.results = parser_.result_types();
  }

  void generic_syntax(Operation& op) {
    in_.expect("(");
    in_.list_until(")", [&] { op.operands.push_back(operand()); });
    if (in_.accept("<")) {
      attribute_dictionary(op);
      in_.expect(">");
    }
    if (in_.accept("(")) in_.list_until(")", [&] { op.regions.push_back(region()); });
    attribute_dictionary(op);
    function_type(op);
  }

  void pretty_syntax(Operation& op) {
    if (op.name == "module" || op.name == "func") {
      symbol_definition(op);
    } else if (op.name == "mesh") {
      op.attributes.emplace_back("sym_name", parser_.make_string(parser_.symbol()));
      in_.expect("=");
      op.attributes.emplace_back("mesh", shardings_.mesh());
      attribute_dictionary(op);
    } else if (op.name == "manual_computation") {
      manual_computation(op);
    } else if (op.name == "constant") {
      attribute_dictionary(op);
      const Attribute* value = parser_.attribute();
      op.attributes.emplace_back("value", value);
      op.results = {&module_.types.emplace_back(MlirType{MlirType::Kind::Tensor, value->type})};
    } else if (op.name == "while") {
      loop(op);
    } else if (op.name == "reduce") {
      reduction(op);
    } else if (op.name == "scan") {
      scan(op);
    } else {
      items(op);
      attribute_dictionary(op);
      types(op);
    }
  }

  void symbol_definition(Operation& op) {
    if (in_.accept_word("private")) op.attributes.emplace_back("sym_visibility", parser_.make_string("private"));
    in_.accept_word("public");
    if (in_.at("@")) op.attributes.emplace_back("sym_name", parser_.make_string(parser_.symbol()));
    std::vector<Argument> arguments;
    if (in_.accept("(")) op.attributes.emplace_back("arg_attrs", argument_list(arguments));
    if (in_.accept("->")) {
      Attribute attributes{Attribute::Kind::Array};
      if (in_.accept("(")) {
        in_.list_until(")", [&] {
          parser_.type();
          attributes.elements.push_back(in_.at("{") ? parser_.attribute() : parser_.keep({}));
        });
      } else {
        parser_.type();
      }
      op.attributes.emplace_back("res_attrs", parser_.keep(std::move(attributes)));
    }
    if (in_.accept_word("attributes")) attribute_dictionary(op);
    op.regions.push_back(region(std::move(arguments)));
  }

  void manual_computation(Operation& op) {
    in_.expect("(");
    in_.list_until(")", [&] { op.operands.push_back(operand()); });
    for (const std::string_view key : {"in_shardings", "out_shardings", "manual_axes"}) {
      in_.expect(key);
      in_.expect("=");
      op.attributes.emplace_back(key, key == "manual_axes" ? shardings_.manual_axes() : shardings_.shardings());
    }
    std::vector<Argument> arguments;
    in_.expect("(");
    argument_list(arguments);
    op.regions.push_back(region(std::move(arguments)));
    attribute_dictionary(op);
    function_type(op);
  }

  void loop(Operation& op) {
    std::vector<Argument> carries;
    in_.expect("(");
    in_.list_until(")", [&] {
      carries.push_back({value_name()});
      in_.expect("=");
      op.operands.push_back(operand());
    });
    for (Argument& carry : carries) {
      in_.expect(op.results.empty() ? ":" : ",");
      op.results.push_back(carry.type = parser_.type());
    }
    if (in_.accept_word("attributes")) attribute_dictionary(op);
    for (const std::string_view keyword : {"cond", "do"}) {
      in_.expect(keyword);
      op.regions.push_back(region(carries));
    }
  }

  void reduction(Operation& op) {
    SmallVector<int32_t, 3> initial;
    do {
      in_.expect("(");
      op.operands.push_back(operand());
      in_.expect("init");
      in_.expect(":");
      initial.push_back(operand());
      in_.expect(")");
    } while (in_.accept(","));
    append(op.operands, initial);
    const std::string_view applied = in_.accept_word("applies") ? in_.word() : "";
    for (const std::string_view token : {"across", "dimensions", "="}) in_.expect(token);
    op.attributes.emplace_back("dimensions", parser_.attribute());
    attribute_dictionary(op);
    function_type(op);
    op.regions.push_back(applied.empty() ? reducer(initial.size()) : applying(op, applied));
  }

  void scan(Operation& op) {
    in_.expect("(");
    in_.list_until(")", [&] { op.operands.push_back(operand()); });
    for (const std::string_view token : {"inits", "("}) in_.expect(token);
    in_.list_until(")", [&] { op.operands.push_back(operand()); });
    keyed_item(op);
    if (in_.accept_word("attributes")) attribute_dictionary(op);
    op.regions.push_back(region());
    function_type(op);
  }

  /// The arguments are written in pairs, one for each input.
  Block reducer(size_t inputs) {
    in_.expect("reducer");
    std::vector<Argument> arguments(2 * inputs);
    for (size_t i = 0; i < inputs; ++i) {
      std::vector<Argument> pair;
      in_.expect("(");
      argument_list(pair);
      require(pair.size() == 2, "a reducer takes its arguments in pairs");
      arguments[i] = pair[0];
      arguments[inputs + i] = pair[1];
    }
    return region(std::move(arguments));
  }

  Block applying(const Operation& reduce, std::string_view name) {
    require(reduce.results.size() == 1, "a reduce that applies one op has one result");
    const MlirType* scalar =
        &module_.types.emplace_back(MlirType{MlirType::Kind::Tensor, {reduce.results[0]->tensor.dtype, {}}});
    const int32_t first = std::exchange(module_.value_count, module_.value_count + 3);
    const Operation combine{
        reduce.dialect, name.substr(name.find('.') + 1), {first, first + 1}, first + 2, {scalar}, {}, {},
        reduce.location};
    return {first, {scalar, scalar}, {combine, Operation{reduce.dialect, "return", {first + 2}, first + 3}}};
  }

  void keyed_item(Operation& op) {
    const std::string_view key = in_.word();
    in_.expect("=");
    if (key == "dim_numbers") {
      add_attribute(op, "dimension_numbers", parser_.convolution_dimensions());
    } else if (key == "window") {
      in_.expect("{");
      in_.list_until("}", [&] { keyed_item(op); });
    } else if (key == "batching_dims" || key == "contracting_dims") {
      const bool batching = key == "batching_dims";
      op.attributes.emplace_back(batching ? "lhs_batching_dimensions" : "lhs_contracting_dimensions",
                                 parser_.attribute());
      in_.expect("x");
      op.attributes.emplace_back(batching ? "rhs_batching_dimensions" : "rhs_contracting_dimensions",
                                 parser_.attribute());
    } else if (key == "algorithm" && in_.accept("<")) {
      add_attribute(op, key, parser_.dictionary(">"));
    } else if (key == "format") {
      in_.expect("e");
      op.attributes.emplace_back("exponent_bits", parser_.make_integer(in_.integer()));
      in_.expect("m");
      op.attributes.emplace_back("mantissa_bits", parser_.make_integer(in_.integer()));
    } else {
      op.attributes.emplace_back(attribute_for(op.name, key), parser_.untyped_attribute());
    }
  }

  void slice_ranges(Operation& op) {
    Dims start, limit, strides;
    in_.list_until("]", [&] {
      start.push_back(in_.integer());
      in_.expect(":");
      limit.push_back(in_.integer());
      strides.push_back(in_.accept(":") ? in_.integer() : 1);
    });
    op.attributes = {{"start_indices", parser_.make_list(start)},
                     {"limit_indices", parser_.make_list(limit)},
                     {"strides", parser_.make_list(strides)}};
  }

  /// Operands and attributes, in the free form that most ops share, up to the dictionary or the types.
  void items(Operation& op) {
    const NestingGuard guard(depth_);
    while (!in_.at(":") && !in_.at("{") && !in_.at("}") && !in_.at(")") && !in_.at("loc(")) {
      if (in_.at("%")) {
        op.operands.push_back(operand());
      } else if (in_.accept("(")) {
        items(op);
        in_.expect(")");
      } else if (in_.accept("[")) {
        if (op.name == "slice") {
          slice_ranges(op);
        } else {
          op.attributes.emplace_back("index", parser_.make_integer(in_.integer()));
          in_.expect("]");
        }
      } else if (in_.at_key()) {
        keyed_item(op);
      } else if (in_.at("@")) {
        op.attributes.emplace_back(op.name == "custom_call" ? "call_target_name" : "callee", parser_.attribute());
      } else if (in_.at("<") && (op.name == "sharding_constraint" || op.name == "reshard")) {
        op.attributes.emplace_back("sharding", shardings_.sharding());
      } else if (in_.at("\"") || in_.at("<")) {
        op.attributes.emplace_back("name", parser_.attribute());
      } else if (op.name == "compare" && in_.at_word()) {
        op.attributes.emplace_back(op.operands.empty() ? "comparison_direction" : "compare_type",
                                   parser_.make_string(in_.word()));
      } else {
        in_.expected("an operand, an attribute or ':'");
      }
      in_.accept(",");
    }
  }

  /// A function type, or a list in which the result's type comes last.
  void types(Operation& op) {
    if (!in_.accept(":")) return;
    SmallVector<const MlirType*, 1> listed = parser_.result_types();
    while (in_.accept(",")) listed.push_back(parser_.type());
    if (in_.accept("->")) {
      op.results = parser_.result_types();
    } else if (op.name == "optimization_barrier") {
      op.results = listed;
    } else if (op.name != "return" && op.name != "sharding_group" && !listed.empty()) {
      op.results = {listed.back()};
    }
  }

  Scanner in_;
  Module& module_;
  AttributeParser parser_;
  ShardingParser shardings_;
  TextLocations locations_;
  std::unordered_map<std::string_view, Definition> values_;
  std::vector<std::string_view> defined_;
  int depth_ = 0;
};

}  // namespace

Module read_text(std::string_view text, std::string_view file_name) {
  Module module;
  Reader(text, file_name, module).read();
  return module;
}

}  // namespace hotforge::import
