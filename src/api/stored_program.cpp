#include "api/stored_program.h"

#include <protozero/pbf_writer.hpp>

#include "onnx/wire.h"
#include "pjrt/serialized.h"

namespace hotforge::api {
namespace {

constexpr std::string_view kMagic = "hfclient";
enum ProgramField : uint8_t { kPlatform = 1, kDevice, kInput, kOutput };
enum ArrayField : uint8_t { kName = 1, kType, kSizes, kFixedValue };

void write_array(protozero::pbf_writer array, const std::string& name, const TensorType& type, const Tensor* fixed) {
  array.add_string(kName, name);
  array.add_string(kType, std::string(ir::info(to_ir(type.dtype)).name));
  array.add_packed_int64(kSizes, type.shape.begin(), type.shape.end());
  if (fixed != nullptr) array.add_bytes(kFixedValue, static_cast<const char*>(fixed->data()), type.bytes());
}

std::optional<Tensor> read_array(std::string_view bytes, std::vector<std::string>& names,
                                 std::vector<TensorType>& types) {
  std::string& name = names.emplace_back();
  std::optional<ir::DType> dtype;
  Dims sizes;
  std::optional<std::string_view> value;
  for (onnx::Fields fields(bytes); fields.next();) {
    if (fields.is(kName)) name = fields.bytes();
    if (fields.is(kType)) dtype = ir::dtype_named(fields.bytes());
    if (fields.is(kSizes)) fields.integers(sizes);
    if (fields.is(kFixedValue)) value = fields.bytes();
  }
  require(dtype.has_value(), "the serialized program's array '{}' has a type that this hotforge does not know", name);
  ir::check_limits({*dtype, sizes});
  const TensorType& type = types.emplace_back(from_ir(ir::Type{*dtype, sizes}));
  require(!value || length(*value) == type.bytes(), "the serialized program is damaged");
  return value ? std::optional(Tensor::copy(type, value->data())) : std::nullopt;
}

}  // namespace

std::string to_bytes(const StoredProgram& program) {
  const Signature& signature = program.signature;
  std::string description;
  protozero::pbf_writer writer(description);
  writer.add_string(kPlatform, program.platform);
  writer.add_int64(kDevice, program.device_id);
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    const auto fixed = signature.fixed_inputs.find(i);
    write_array({writer, kInput}, signature.input_names[i], signature.inputs[i],
                fixed != signature.fixed_inputs.end() ? &fixed->second : nullptr);
  }
  for (size_t i = 0; i < signature.outputs.size(); ++i)
    write_array({writer, kOutput}, signature.output_names[i], signature.outputs[i], nullptr);
  return std::string(kMagic) + pjrt::serialize({program.executable, description});
}

StoredProgram stored_program(std::string_view bytes) try {
  require(bytes.starts_with(kMagic), "these are not bytes from CompiledXla::serialize");
  const auto [executable, description] = pjrt::deserialize(bytes.substr(kMagic.size()));
  StoredProgram program{.executable = executable};
  Signature& signature = program.signature;
  for (onnx::Fields fields(description); fields.next();) {
    if (fields.is(kPlatform)) program.platform = fields.bytes();
    if (fields.is(kDevice)) program.device_id = static_cast<int>(fields.integer());
    if (fields.is(kOutput)) read_array(fields.bytes(), signature.output_names, signature.outputs);
    if (!fields.is(kInput)) continue;
    if (const auto fixed = read_array(fields.bytes(), signature.input_names, signature.inputs))
      signature.fixed_inputs.emplace(signature.inputs.size() - 1, *fixed);
  }
  return program;
} catch (const protozero::exception&) {
  fail("the serialized program is damaged");
}

}  // namespace hotforge::api
