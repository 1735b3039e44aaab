#include "import/attribute_parser.h"

#include <charconv>

#include "import/sharding_syntax.h"

namespace hotforge::import {
namespace {

using ir::DType;
using Kind = Attribute::Kind;

uint64_t parse_element(std::string_view token, DType dtype) {
  const char* end = token.data() + token.size();
  if (token == "true" || token == "false") {
    require(dtype == DType::Bool, "{} is not a value of {}", token, dtype);
    return static_cast<uint64_t>(token == "true");
  }
  const bool negative = token.starts_with('-');
  const bool hex = token.substr(negative ? 1 : 0).starts_with("0x");
  if (ir::is_float(dtype) && !hex) {
    double value = 0;
    const auto parsed = std::from_chars(token.data(), end, value);
    require(parsed.ptr == end, "{} is not a value of {}", token, dtype);
    return ir::encode(dtype, parsed.ec == std::errc() ? value : std::strtod(std::string(token).c_str(), nullptr));
  }
  uint64_t magnitude = 0;
  const auto parsed = std::from_chars(token.data() + (negative ? 1 : 0) + (hex ? 2 : 0), end, magnitude, hex ? 16 : 10);
  const bool fits = negative ? magnitude <= ir::lowest_bits(dtype) && !ir::is_float(dtype)
                             : magnitude == ir::truncate_bits(dtype, magnitude);
  require(parsed.ec == std::errc() && parsed.ptr == end && fits, "{} is not a value of {}", token, dtype);
  return ir::truncate_bits(dtype, negative ? -magnitude : magnitude);
}

std::string encode_elements(const std::vector<std::string_view>& tokens, DType dtype) {
  std::string bytes;
  for (const std::string_view token : tokens) {
    const uint64_t bits = parse_element(token, ir::real_type(dtype));
    bytes.append(reinterpret_cast<const char*>(&bits), ir::byte_size(ir::real_type(dtype)));
  }
  return bytes;
}

std::string decode_hex(std::string_view text, const ir::Type& type) {
  require(text.starts_with("0x"), "the string of a dense constant should start with 0x");
  std::string bytes;
  for (size_t i = 2; i < text.size(); i += 2) bytes += hex_byte(text.substr(i));
  if (type.dtype != DType::Bool || length(bytes) != ceil_div(type.elements(), 8)) return bytes;
  std::string unpacked(type.elements(), 0);
  for (size_t i = 0; i < unpacked.size(); ++i) unpacked[i] = static_cast<char>(bytes[i / 8] >> i % 8 & 1);
  return unpacked;
}

}  // namespace

const Attribute* AttributeParser::make_integer(int64_t value) { return keep(Attribute::of_integer(value)); }

const Attribute* AttributeParser::make_list(const Dims& values) {
  const std::string_view bytes =
      module_.keep({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(int64_t)});
  return keep({Kind::Tensor, {DType::I64, {length(values)}}, 0, bytes});
}

const Attribute* AttributeParser::make_string(std::string_view text) {
  return keep({.kind = Kind::String, .bytes = text});
}

std::string_view AttributeParser::symbol() {
  in_.expect("@");
  return in_.at("\"") ? module_.keep(in_.string()) : in_.suffix();
}

void AttributeParser::alias_definition() {
  const bool is_type = in_.accept("!");
  if (!is_type) in_.expect("#");
  const std::string_view name = in_.suffix();
  in_.expect("=");
  if (is_type) {
    type_aliases_[name] = type();
  } else {
    attribute_aliases_[name] = attribute();
  }
}

MlirType AttributeParser::element_type(std::string_view name) {
  std::string full(name == "index" ? "i64" : name);
  if (name == "complex") {
    in_.expect("<");
    full = fmt::format("complex<{}>", in_.word());
    in_.expect(">");
  } else if (in_.at("<")) {
    in_.skip_group();
  }
  const std::optional<DType> dtype = ir::dtype_named(full);
  return dtype ? MlirType{MlirType::Kind::Element, {*dtype, {}}} : MlirType{.description = full};
}

MlirType AttributeParser::tensor_type() {
  in_.expect("<");
  Dims dims;
  bool unranked = false;
  for (;; in_.expect("x")) {
    if (in_.accept("*")) {
      unranked = true;
    } else if (in_.accept("?")) {
      dims.push_back(kOpenSize);
    } else if (in_.at_number()) {
      dims.push_back(in_.integer());
    } else {
      break;
    }
  }
  const MlirType element = in_.at_word() ? element_type(in_.word()) : *type();
  if (in_.accept(",")) attribute();
  in_.expect(">");
  if (unranked) return {.description = "a tensor without a rank"};
  if (element.kind != MlirType::Kind::Element) return {.description = "a tensor of " + element.description};
  return MlirType::of_tensor({element.tensor.dtype, dims});
}

const MlirType* AttributeParser::type() {
  const NestingGuard guard(depth_);
  MlirType parsed;
  if (in_.accept("!")) {
    const std::string_view name = in_.suffix();
    if (const auto alias = type_aliases_.find(name); alias != type_aliases_.end()) return alias->second;
    parsed = name.ends_with("hlo.token") ? MlirType{MlirType::Kind::Token} : element_type(name);
  } else if (in_.at("(")) {
    result_types();
    in_.expect("->");
    result_types();
    parsed.description = "a function";
  } else if (!in_.at_word()) {
    in_.expected("a type");
  } else if (const std::string_view name = in_.word(); name == "tensor" || name == "memref") {
    parsed = tensor_type();
  } else if (name == "tuple") {
    parsed.kind = MlirType::Kind::Tuple;
    in_.expect("<");
    in_.list_until(">", [&] { parsed.members.push_back(type()); });
  } else {
    parsed = element_type(name);
  }
  return &module_.types.emplace_back(std::move(parsed));
}

SmallVector<const MlirType*, 1> AttributeParser::result_types() {
  if (!in_.accept("(")) return {type()};
  SmallVector<const MlirType*, 1> types;
  in_.list_until(")", [&] { types.push_back(type()); });
  return types;
}

const Attribute* AttributeParser::scalar(bool may_have_type) {
  const std::string_view token = in_.number();
  const bool is_real =
      token.find('x') == std::string_view::npos && token.find_first_of(".eE") != std::string_view::npos;
  DType dtype = is_real ? DType::F64 : DType::I64;
  if (may_have_type && in_.accept(":")) {
    const MlirType& given = *type();
    dtype = given.tensor.dtype;
    require(given.kind == MlirType::Kind::Element && !ir::is_complex(dtype), "{} needs the type of a real number",
            token);
  }
  return keep({Kind::Scalar, {dtype, {}}, parse_element(token, dtype)});
}

void AttributeParser::dense_elements(std::vector<std::string_view>& tokens, Dims& shape, size_t axis) {
  const NestingGuard guard(depth_);
  if (in_.accept("[")) {
    int64_t count = 0;
    shape.resize(std::max(shape.size(), axis + 1), -1);
    in_.list_until("]", [&] {
      dense_elements(tokens, shape, axis + 1);
      ++count;
    });
    require(shape[axis] < 0 || shape[axis] == count, "the rows of a constant differ in length");
    shape[axis] = count;
  } else if (in_.accept("(")) {
    in_.list_until(")", [&] { tokens.push_back(in_.number()); });
  } else {
    tokens.push_back(in_.at_word() ? in_.word() : in_.number());
  }
}

const Attribute* AttributeParser::dense() {
  in_.expect("<");
  std::string hex;
  std::vector<std::string_view> tokens;
  Dims shape;
  if (in_.at("\"")) {
    hex = in_.string();
  } else if (!in_.at(">")) {
    dense_elements(tokens, shape, 0);
  }
  in_.expect(">");
  in_.expect(":");
  const MlirType& given = *type();
  if (given.kind != MlirType::Kind::Tensor) unsupported("a constant of {}", given.description);
  const ir::Type& tensor = given.tensor;
  require(shape.empty() || shape == tensor.dims || (tokens.empty() && tensor.elements() == 0),
          "elements of shape {} do not fit {}", shape, tensor);
  const std::string_view bytes =
      module_.keep(hex.empty() ? encode_elements(tokens, tensor.dtype) : decode_hex(hex, tensor));
  require(length(bytes) == tensor.bytes() || length(bytes) == ir::byte_size(tensor.dtype), "the elements do not fit {}",
          tensor);
  return keep({Kind::Tensor, tensor, 0, bytes});
}

const Attribute* AttributeParser::dense_array() {
  in_.expect("<");
  const MlirType element = element_type(in_.word());
  require(element.kind == MlirType::Kind::Element && !ir::is_complex(element.tensor.dtype),
          "an array needs the type of a real number");
  std::vector<std::string_view> tokens;
  in_.accept(":");
  in_.list_until(">", [&] { tokens.push_back(in_.at_word() ? in_.word() : in_.number()); });
  return keep({Kind::Tensor,
               {element.tensor.dtype, {length(tokens)}},
               0,
               module_.keep(encode_elements(tokens, element.tensor.dtype))});
}

const Attribute* AttributeParser::sub_axis() {
  in_.expect("(");
  const int64_t before = in_.integer();
  in_.expect(")");
  return make_list({before, in_.integer()});
}

const Attribute* AttributeParser::dictionary(std::string_view closing) {
  Attribute map{Kind::Dictionary};
  in_.list_until(closing, [&] {
    map.names.push_back(in_.at("\"") ? module_.keep(in_.string()) : in_.word());
    if (!in_.accept("=")) return map.elements.push_back(keep({Kind::Scalar, {DType::Bool, {}}, 1}));
    map.elements.push_back(map.names.back() == "sub_axis_info" ? sub_axis() : attribute());
  });
  return keep(std::move(map));
}

const Attribute* AttributeParser::convolution_dimensions() {
  Attribute map{Kind::Dictionary};
  const auto add = [&](std::string name, const Attribute* value) {
    map.names.push_back(module_.keep(std::move(name)));
    map.elements.push_back(value);
  };
  for (const std::string_view part : {"input", "kernel", "output"}) {
    if (part != "input") in_.expect(part == "kernel" ? "x" : "->");
    in_.expect("[");
    Dims spatial;
    int64_t axis = 0;
    in_.list_until("]", [&] {
      if (in_.at_number()) {
        const int64_t position = in_.integer();
        require(position >= 0 && position < ir::kMaxRank, "spatial dimension {} is out of range", position);
        spatial.resize(std::max(length(spatial), position + 1), -1);
        spatial[position] = axis++;
        return;
      }
      const std::string_view label = in_.word();
      const char* role = label == "b"   ? "batch"
                         : label == "f" ? "feature"
                         : label == "i" ? "input_feature"
                         : label == "o" ? "output_feature"
                                        : nullptr;
      require(role != nullptr, "'{}' is not b, f, i, o or a number", label);
      add(fmt::format("{}_{}_dimension", part, role), make_integer(axis++));
    });
    add(fmt::format("{}_spatial_dimensions", part), make_list(spatial));
  }
  return keep(std::move(map));
}

const Attribute* AttributeParser::dialect_attribute() {
  const std::string_view name = in_.suffix();
  if (!in_.at("<")) {
    const auto alias = attribute_aliases_.find(name);
    return alias == attribute_aliases_.end() ? keep({}) : alias->second;
  }
  if (name.starts_with("sdy")) return ShardingParser(in_, *this, module_).named(name);
  if (!name.starts_with("stablehlo") && !name.starts_with("mhlo") && !name.starts_with("chlo")) {
    in_.skip_group();
    return keep({});
  }
  in_.expect("<");
  in_.accept_word("raw");
  if (in_.at_key() || in_.at(">")) return dictionary(">");
  const Attribute* value = nullptr;
  if (in_.at("[")) {
    value = convolution_dimensions();
  } else {
    const std::string_view first = in_.word();
    value = make_string(in_.at_word() ? in_.word() : first);
  }
  in_.expect(">");
  return value;
}

const Attribute* AttributeParser::untyped_attribute() { return in_.at_number() ? scalar(false) : attribute(); }

const Attribute* AttributeParser::attribute() {
  const NestingGuard guard(depth_);
  if (in_.at_number()) return scalar(true);
  if (in_.at("\"")) return make_string(module_.keep(in_.string()));
  if (in_.at("@")) return make_string(symbol());
  if (in_.accept("#")) return dialect_attribute();
  if (in_.accept("{")) return dictionary("}");
  if (in_.accept("[")) {
    Attribute list{Kind::Array};
    in_.list_until("]", [&] { list.elements.push_back(attribute()); });
    return keep(std::move(list));
  }
  if (in_.at("(") || in_.at("!")) {
    type();
    return keep({});
  }
  if (in_.at("<")) {
    in_.skip_group();
    return keep({});
  }
  if (!in_.at_word()) in_.expected("an attribute");
  const std::string_view word = in_.word();
  if (word == "true" || word == "false")
    return keep({Kind::Scalar, {DType::Bool, {}}, static_cast<uint64_t>(word == "true")});
  if (word == "dense") return dense();
  if (word == "array") return dense_array();
  if (word == "dense_resource" || word == "sparse") unsupported("a {} constant", word);
  if (in_.at("<") || (word == "loc" && in_.at("("))) in_.skip_group();
  return make_string(word);
}

}  // namespace hotforge::import
