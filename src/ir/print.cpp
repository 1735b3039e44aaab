#include "ir/print.h"

#include <cmath>
#include <cstring>

#include "support/cpu.h"

namespace hotforge::ir {
namespace {

using Names = std::vector<std::string>;

std::string comma_list(const Names& items) { return fmt::format("{}", fmt::join(items, ", ")); }
std::string type_list(const std::vector<Type>& types) { return fmt::format("({})", fmt::join(types, ", ")); }

std::string string_literal(std::string_view text) {
  std::string out = "\"";
  for (const char c : text) {
    const bool plain = c >= ' ' && c <= '~' && c != '"' && c != '\\';
    out += plain ? std::string(1, c) : fmt::format("\\{:02X}", static_cast<uint8_t>(c));
  }
  return out + '"';
}

std::string element_text(DType dtype, const void* data, int64_t index) {
  if (is_complex(dtype)) {
    return fmt::format("({}, {})", element_text(real_type(dtype), data, 2 * index),
                       element_text(real_type(dtype), data, 2 * index + 1));
  }
  uint64_t bits = 0;
  std::memcpy(&bits, static_cast<const char*>(data) + index * byte_size(dtype), byte_size(dtype));
  bits = truncate_bits(dtype, bits);
  if (dtype == DType::Bool) return bits != 0 ? "true" : "false";
  if (is_signed(dtype)) return std::to_string(integer_value(dtype, bits));
  if (is_unsigned(dtype)) return std::to_string(bits);
  const double value = decode(dtype, bits);
  if (!std::isfinite(value)) return fmt::format("0x{:X}", bits);
  std::string text = dtype == DType::F64 ? fmt::format("{}", value) : fmt::format("{}", static_cast<float>(value));
  if (encode(dtype, std::strtod(text.c_str(), nullptr)) != bits) return fmt::format("0x{:X}", bits);
  if (text.find('.') == std::string::npos) text.insert(std::min(text.find('e'), text.size()), ".0");
  return text;
}

std::string nested_elements(const Type& type, const void* data, int64_t axis, int64_t& next) {
  if (axis == type.rank()) return element_text(type.dtype, data, next++);
  Names items;
  for (int64_t i = 0; i < type.dims[axis]; ++i) items.push_back(nested_elements(type, data, axis + 1, next));
  return "[" + comma_list(items) + "]";
}

std::string dense_text(const Type& type, const void* data) {
  constexpr int64_t kLongestList = 64;
  std::string body;
  if (type.elements() > kLongestList && info(type.dtype).bits >= 8) {
    body = "\"0x";
    for (const uint8_t byte : std::span(static_cast<const uint8_t*>(data), type.bytes())) {
      body += "0123456789ABCDEF"[byte >> 4];
      body += "0123456789ABCDEF"[byte & 15];
    }
    body += '"';
  } else if (int64_t next = 0; type.elements() > 0) {
    body = nested_elements(type, data, 0, next);
  }
  return fmt::format("dense<{}> : {}", body, type);
}

std::string call_attribute_text(const CallAttribute& attribute) {
  using Kind = CallAttribute::Kind;
  if (attribute.kind == Kind::String) return string_literal(attribute.bytes);
  if (attribute.kind == Kind::Array)
    return dense_text({attribute.dtype, {length(attribute.bytes) / byte_size(attribute.dtype)}},
                      attribute.bytes.data());
  if (attribute.kind == Kind::Scalar) {
    const std::string text = element_text(attribute.dtype, attribute.bytes.data(), 0);
    return attribute.dtype == DType::Bool ? text : fmt::format("{} : {}", text, attribute.dtype);
  }
  Names members;
  for (const CallAttribute& member : attribute.members)
    members.push_back(fmt::format("{} = {}", string_literal(member.name), call_attribute_text(member)));
  return "{" + comma_list(members) + "}";
}

std::string attribute_text(const Node& node, int index) {
  const auto [name, kind] = attributes_of(node.op)[index];
  const Dims& list = node.list(index);
  std::string value;
  if (name == "padding") {
    value = dense_text({DType::I64, {length(list) / 2, 2}}, list.data());
  } else if (name == "window_reversal") {
    Names flags;
    for (const int64_t flag : list) flags.emplace_back(flag != 0 ? "true" : "false");
    value = list.empty() ? "array<i1>" : fmt::format("array<i1: {}>", comma_list(flags));
  } else if (const auto names = enumerators_of(name); !names.empty()) {
    value = fmt::format("#stablehlo<{} {}>", name == "transpose_a" ? "transpose" : name, names[list[0]]);
  } else if (name == "combiner") {
    value = string_literal(info(static_cast<Op>(list[0])).name);
  } else if (kind == AttributeInfo::Kind::Boolean) {
    value = list[0] != 0 ? "true" : "false";
  } else if (kind == AttributeInfo::Kind::Number) {
    value = fmt::format("{} : {}", list[0], node.op == Op::ReducePrecision ? "i32" : "i64");
  } else {
    value = list.empty() ? "array<i64>" : fmt::format("array<i64: {}>", fmt::join(list, ", "));
  }
  return fmt::format("{} = {}", name, value);
}

/// The first `count` attributes, as the one structure that StableHLO keeps them in.
std::string dimension_numbers(const Node& node, int count, std::string_view attribute, std::string_view structure) {
  Names fields;
  for (int i = 0; i < count; ++i) {
    const auto [name, kind] = attributes_of(node.op)[i];
    if (kind == AttributeInfo::Kind::Number) {
      fields.push_back(fmt::format("{} = {}", name, node.number(i)));
    } else if (!node.list(i).empty()) {
      fields.push_back(fmt::format("{} = {}", name, node.list(i)));
    }
  }
  return fmt::format("{} = #stablehlo.{}<{}>", attribute, structure, comma_list(fields));
}

std::string axis_labels(const Dims& order, const char* first, const char* last) {
  Names labels(order.size());
  for (size_t i = 0; i < order.size(); ++i)
    labels[order[i]] = i == 0 ? first : i + 1 == order.size() ? last : std::to_string(i - 1);
  return "[" + comma_list(labels) + "]";
}

Names custom_call_attributes(const Node& node) {
  const CallTarget& target = *node.attributes->target;
  Names aliases;
  for (const auto& [result, operand] : target.aliases) {
    aliases.push_back(fmt::format(
        "#stablehlo.output_operand_alias<output_tuple_indices = [{}], operand_index = {}, operand_tuple_indices = []>",
        node.results().size() > 1 ? std::to_string(result) : "", operand));
  }
  Names items = {"call_target_name = " + string_literal(target.name), "api_version = 4 : i32",
                 "backend_config = " + call_attribute_text(target.config),
                 "output_operand_aliases = [" + comma_list(aliases) + "]"};
  if (!target.tokens.empty())
    items.push_back(fmt::format("hotforge.tokens = array<i64: {}>", fmt::join(target.tokens, ", ")));
  return items;
}

Names attribute_list(const Node& node, bool portable) {
  Names items;
  int next = 0;
  if (node.op == Op::Constant) {
    items.push_back("value = " + dense_text(node.type, node.attributes->literal->data()));
  } else if (is_comparison(node.op)) {
    items.push_back(fmt::format("comparison_direction = #stablehlo<comparison_direction {}>", info(node.op).name));
  } else if (node.op == Op::Gather) {
    items.push_back(dimension_numbers(node, next = indexing::kSliceSizes, "dimension_numbers", "gather"));
  } else if (node.op == Op::Scatter) {
    items.push_back(dimension_numbers(node, next = indexing::kSliceSizes, "scatter_dimension_numbers", "scatter"));
  } else if (node.op == Op::Dot) {
    items.push_back(dimension_numbers(node, next = dot::kRhsContract + 1, "dot_dimension_numbers", "dot"));
  } else if (node.op == Op::Convolution) {
    items.push_back(
        fmt::format("dimension_numbers = #stablehlo.conv<{}x{}->{}>", axis_labels(node.list(conv::kInput), "b", "f"),
                    axis_labels(node.list(conv::kKernel), "i", "o"), axis_labels(node.list(conv::kOutput), "b", "f")));
    next = conv::kStrides;
  } else if (node.op == Op::Sort) {
    items.emplace_back("is_stable = true");
  } else if (node.op == Op::CustomCall) {
    items = custom_call_attributes(node);
  } else if (has_trait(node.op, kOwn) && !portable) {
    items.push_back(fmt::format("call_target_name = \"hotforge.{}\"", info(node.op).name));
  }
  for (; next < length(attributes_of(node.op)); ++next) items.push_back(attribute_text(node, next));
  // A TPU or a GPU would otherwise round the operands.
  if ((node.op == Op::Dot || node.op == Op::Convolution) && (portable || node.attributes->allows_tf32)) {
    items.push_back(fmt::format("precision_config = [#stablehlo<precision {0}>, #stablehlo<precision {0}>]",
                                portable ? "HIGHEST" : "HIGH"));
  }
  return items;
}

std::string op_name(Op op, bool portable) {
  if (portable && is_chlo(op)) return fmt::format("chlo.{}", info(op).name);
  if (portable && op == Op::Reinterpret) return "stablehlo.bitcast_convert";
  return fmt::format("stablehlo.{}", has_trait(op, kOwn) ? "custom_call"
                                     : is_comparison(op) ? "compare"
                                                         : info(op).name);
}

class Printer {
 public:
  explicit Printer(const PrintOptions& options = {}) : options_(options) {}

  std::string print(const Program& program, const Graph& graph) {
    Names parameters;
    Names declarations;
    for (Value i = 0; i < graph.parameter_count; ++i) {
      parameters.push_back(fmt::format("%arg{}", i));
      const bool donated = i < length(program.donated) && program.donated[i];
      declarations.push_back(
          fmt::format("%arg{}: {}{}", i, graph.type(i), donated ? " {jax.buffer_donor = true}" : ""));
    }
    Names results;
    for (size_t i = 0; i < graph.results.size(); ++i) {
      results.push_back(to_string(graph.type(graph.results[i])));
      if (i < program.memory_kinds.size() && !program.memory_kinds[i].empty()) {
        results.back() += fmt::format(" {{mhlo.memory_kind = {}}}", string_literal(program.memory_kinds[i]));
      }
    }
    line(0, fmt::format("module @{} {{", string_literal(program.name)));
    line(1, fmt::format("func.func public @main({}) -> ({}) {{", comma_list(declarations), comma_list(results)));
    body(graph, parameters, 2, "func.return");
    line(1, "}");
    line(0, "}");
    return std::move(out_);
  }

 private:
  void line(int depth, const std::string& text) {
    out_.append(static_cast<size_t>(depth) * 2, ' ');
    out_ += text;
    out_ += '\n';
  }

  std::string fresh_name() { return fmt::format("%{}", next_name_++); }

  void body(const Graph& graph, Names names, int depth, std::string_view terminator) {
    for (Value value = graph.parameter_count; value < graph.size(); ++value) {
      const Node& node = graph[value];
      if (node.op == Op::Result) {
        const Value source = node.operands[0];
        names.push_back(names[source] + (graph[source].results().size() > 1 ? fmt::format("#{}", node.number()) : ""));
      } else {
        names.push_back(fresh_name());
        if (node.op != Op::Tuple) operation(graph, node, names, depth);
      }
    }
    Names results;
    for (const Value result : graph.results) results.push_back(names[result]);
    line(depth,
         fmt::format("\"{}\"({}) : {} -> ()", terminator, comma_list(results), type_list(graph.types(graph.results))));
  }

  /// The last parameters of a region print as the outer values that they stand for.
  void region(const Graph& graph, const Names& captured, int depth) {
    Names names;
    Names declarations;
    for (Value i = 0; i < graph.parameter_count - length(captured); ++i) {
      names.push_back(fresh_name());
      declarations.push_back(fmt::format("{}: {}", names.back(), graph.type(i)));
    }
    if (!names.empty()) line(depth, fmt::format("^bb0({}):", comma_list(declarations)));
    append(names, captured);
    body(graph, names, depth + 1, "stablehlo.return");
  }

  void operation(const Graph& graph, const Node& node, const Names& names, int depth) {
    const std::vector<Type> results = has_trait(node.op, kMultiple) ? node.results() : std::vector<Type>{node.type};
    const int64_t listed = node.op == Op::While ? length(results) : node.op == Op::Case ? 1 : length(node.operands);
    Names operands;
    for (const Value operand : node.operands) operands.push_back(names[operand]);
    std::string text = results.empty()       ? ""
                       : results.size() == 1 ? names.back() + " = "
                                             : fmt::format("{}:{} = ", names.back(), results.size());
    text += fmt::format("\"{}\"({})", op_name(node.op, options_.portable), comma_list(sublist(operands, 0, listed)));
    if (node.has_regions()) {
      text += " (";
      for (const Region& inner : node.attributes->regions) {
        line(depth, text + "{");
        region(*inner, sublist(operands, listed, length(operands)), depth);
        text = "}, ";
      }
      text = "})";
    }
    if (const Names attributes = attribute_list(node, options_.portable); !attributes.empty())
      text += " {" + comma_list(attributes) + "}";
    text += fmt::format(" : {} -> {}", type_list(graph.types(sublist(node.operands, 0, listed))),
                        results.size() == 1 ? to_string(results[0]) : type_list(results));
    if (const Location& at = node.location; options_.locations && at.known())
      text += fmt::format(" loc({}:{}:{})", string_literal(at.file_name()), at.line, at.column);
    line(depth, text);
  }

  PrintOptions options_;
  const FloatMode mode_{FloatMode::Subnormals::Keep};
  std::string out_;
  int64_t next_name_ = 0;
};

}  // namespace

std::string print(const Program& program, const PrintOptions& options) {
  return Printer(options).print(program, program.graph);
}
std::string print(const Graph& graph) { return Printer().print(Program{}, graph); }

}  // namespace hotforge::ir
