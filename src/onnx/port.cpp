#include "onnx/port.h"

#include <array>

namespace hotforge::onnx {
namespace {

using ir::DType;

struct TypeRow {
  std::string_view name;
  std::optional<DType> dtype;
};

constexpr auto kTypes = std::to_array<TypeRow>({
    {"undefined"},
    {"float", DType::F32},
    {"uint8", DType::U8},
    {"int8", DType::I8},
    {"uint16", DType::U16},
    {"int16", DType::I16},
    {"int32", DType::I32},
    {"int64", DType::I64},
    {"string"},
    {"bool", DType::Bool},
    {"float16", DType::F16},
    {"double", DType::F64},
    {"uint32", DType::U32},
    {"uint64", DType::U64},
    {"complex64", DType::C64},
    {"complex128", DType::C128},
    {"bfloat16", DType::BF16},
    {"float8e4m3fn", DType::F8E4M3FN},
    {"float8e4m3fnuz", DType::F8E4M3FNUZ},
    {"float8e5m2", DType::F8E5M2},
    {"float8e5m2fnuz", DType::F8E5M2FNUZ},
    {"uint4", DType::U4},
    {"int4", DType::I4},
    {"float4e2m1", DType::F4E2M1FN},
    {"float8e8m0", DType::F8E8M0FNU},
    {"uint2", DType::U2},
    {"int2", DType::I2},
    {"float6e2m3"},
    {"float6e3m2"},
});

}  // namespace

std::string describe_shape(const Port& port) {
  if (!port.shape) return "[...]";
  std::vector<std::string> parts;
  for (const auto& [size, name] : *port.shape)
    parts.push_back(size >= 0 ? std::to_string(size) : name.empty() ? "?" : name);
  return fmt::format("[{}]", fmt::join(parts, ", "));
}

std::string describe_type(const Port& port) {
  std::string text = describe_type(port.is_text ? kStringType : port.dtype ? number_of(*port.dtype) : 0);
  if (port.form == Port::Form::Maps) text = fmt::format("map({},tensor(float))", port.is_text ? "string" : "int64");
  if (port.form != Port::Form::Tensor) text = fmt::format("seq({})", text);
  return port.is_optional ? fmt::format("optional({})", text) : text;
}

std::optional<DType> dtype_numbered(int64_t number) {
  return number >= 0 && number < length(kTypes) ? kTypes[number].dtype : std::nullopt;
}

int32_t number_of(DType dtype) {
  const auto* row = std::ranges::find(kTypes, std::optional(dtype), &TypeRow::dtype);
  return row == kTypes.end() ? 0 : static_cast<int32_t>(row - kTypes.begin());
}

std::string describe_type(int64_t number) {
  return number >= 0 && number < length(kTypes) ? fmt::format("tensor({})", kTypes[number].name)
                                                : fmt::format("tensor(type {})", number);
}

}  // namespace hotforge::onnx
