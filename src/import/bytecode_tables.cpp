#include "import/bytecode_tables.h"

#include <array>

#include "import/call_stacks.h"
#include "import/sharding_syntax.h"
#include "ir/op.h"

namespace hotforge::import {
namespace {

using ir::DType;
using Kind = Attribute::Kind;

// The codes that open each entry.
namespace builtin {
enum AttributeCode : uint8_t {
  kArray = 0,
  kDictionary = 1,
  kString = 2,
  kSymbol = 4,
  kInteger = 8,
  kCallSite = 10,
  kFileLineColumn = 11,
  kFused = 12,
  kFusedWithMetadata = 13,
  kName = 14,
  kFileRange = 22
};
enum TypeCode : uint8_t { kIntegerType = 0, kBF16 = 3, kF16 = 4, kF32 = 5, kF64 = 6, kComplex = 9, kRankedTensor = 13 };
}  // namespace builtin
namespace vhlo {
enum AttributeCode : uint8_t {
  kArgumentAlias = 0,
  kArray = 1,
  kBoolean = 2,
  kDirection = 3,
  kComparisonType = 4,
  kApiVersion = 5,
  kDictionary = 6,
  kFftType = 7,
  kFloat = 8,
  kInteger = 9,
  kAlias = 10,
  kPrecision = 11,
  kRngAlgorithm = 12,
  kRngDistribution = 13,
  kString = 14,
  kTensor = 15,
  kTranspose = 16,
  kType = 17,
  kBounds = 18,
  kAccuracyMode = 19,
  kAccuracy = 20,
  kSubAxis = 21,
  kAxis = 22,
  kMeshGroups = 23,
  kMeshAxis = 24,
  kMesh = 25
};
enum TypeCode : uint8_t {
  kComplex = 1,
  kRankedTensor = 20,
  kToken = 22,
  kTuple = 23,
  kNone = 33,
  kTf32 = 34,
  kRankedBuffer = 41
};
constexpr auto kElementTypes = std::to_array<std::pair<uint64_t, DType>>({
    {0, DType::Bool},        {2, DType::BF16},        {3, DType::F16},
    {4, DType::F32},         {5, DType::F64},         {6, DType::F8E4M3FN},
    {7, DType::F8E5M2},      {9, DType::I64},         {10, DType::I4},
    {11, DType::I8},         {12, DType::I16},        {13, DType::I32},
    {14, DType::I64},        {15, DType::U4},         {16, DType::U8},
    {17, DType::U16},        {18, DType::U32},        {19, DType::U64},
    {27, DType::F8E4M3FNUZ}, {28, DType::F8E5M2FNUZ}, {29, DType::F8E4M3B11FNUZ},
    {31, DType::I2},         {32, DType::U2},         {35, DType::F8E4M3},
    {36, DType::F8E3M4},     {37, DType::F4E2M1FN},   {40, DType::F8E8M0FNU},
    {43, DType::F8E5M3FNU},
});
}  // namespace vhlo

MlirType element(DType dtype) { return {MlirType::Kind::Element, {dtype, {}}}; }
MlirType unsupported_type(std::string description) { return {.description = std::move(description)}; }
Attribute text(std::string_view bytes) { return {.kind = Kind::String, .bytes = bytes}; }

Attribute enumerator(ByteStream& in, std::span<const std::string_view> names) {
  return text(checked_entry(names, in.varint(), "enumerator"));
}

}  // namespace

void BytecodeTables::read_strings(ByteStream section) {
  strings_.resize(section.count());
  std::vector<uint64_t> sizes(strings_.size());
  for (auto size = sizes.rbegin(); size != sizes.rend(); ++size) *size = section.varint();
  for (size_t i = 0; i < sizes.size(); ++i) strings_[i] = section.take(sizes[i]).substr(0, sizes[i] - 1);
}

void BytecodeTables::read_entries(ByteStream offsets, ByteStream data, const std::vector<std::string_view>& dialects) {
  attributes_.resize(offsets.count());
  types_.resize(offsets.count());
  for (std::vector<Entry>* entries : {&attributes_, &types_}) {
    for (size_t next = 0; next < entries->size();) {
      const std::string_view name = checked_entry(dialects, offsets.varint(), "dialect");
      static constexpr auto kNames = std::to_array<std::string_view>({"builtin", "vhlo", "sdy", "stablehlo"});
      const Dialect dialect = contains(kNames, name) ? static_cast<Dialect>(index_of(kNames, name)) : Dialect::Other;
      for (uint64_t left = offsets.count(); left > 0; --left) {
        const auto [size, is_binary] = offsets.flagged_varint();
        checked_entry(*entries, next++, "entry") = {is_binary ? dialect : Dialect::Other, data.take(size)};
      }
    }
  }
}

const Attribute* BytecodeTables::attribute(uint64_t index) {
  Entry& entry = checked_entry(attributes_, index, "attribute");
  if (entry.attribute == nullptr) {
    const NestingGuard guard(depth_);
    const ByteStream in(entry.bytes);
    Attribute decoded = entry.dialect == Dialect::Vhlo      ? vhlo_attribute(in)
                        : entry.dialect == Dialect::Builtin ? builtin_attribute(in)
                        : entry.dialect == Dialect::Shardy  ? decode_sharding_attribute(in, *this, module_)
                                                            : Attribute{};
    entry.attribute = &module_.attributes.emplace_back(std::move(decoded));
  }
  return entry.attribute;
}

const Attribute* BytecodeTables::named_attribute(std::string_view name, uint64_t index) {
  try {
    return attribute(index);
  } catch (const Error& error) {
    throw Error(error.kind(), fmt::format("{}: {}", name, error.what()));
  }
}

const MlirType* BytecodeTables::type(uint64_t index) {
  Entry& entry = checked_entry(types_, index, "type");
  if (entry.type == nullptr) {
    const NestingGuard guard(depth_);
    const ByteStream in(entry.bytes);
    // Shardy's ops keep their types unversioned, and StableHLO's only one there is its token, of code 0.
    const bool is_token = entry.dialect == Dialect::Stablehlo && ByteStream(in).varint() == 0;
    MlirType decoded = is_token                            ? MlirType{MlirType::Kind::Token}
                       : entry.dialect == Dialect::Vhlo    ? vhlo_type(in)
                       : entry.dialect == Dialect::Builtin ? builtin_type(in)
                                                           : unsupported_type("a type of another dialect");
    entry.type = &module_.types.emplace_back(std::move(decoded));
  }
  return entry.type;
}

Location BytecodeTables::location(uint64_t index) {
  Entry& entry = checked_entry(attributes_, index, "location");
  if (!entry.location) {
    // A call stack may be long or circular, and is not worth an error.
    entry.location = Location{};
    if (entry.dialect != Dialect::Builtin || depth_ >= kMaxNesting - 2) return {};
    const NestingGuard guard(depth_);
    entry.location = builtin_location(ByteStream(entry.bytes));
  }
  return *entry.location;
}

uint32_t BytecodeTables::file(uint64_t attribute_index) {
  uint32_t& id = files_[attribute_index];
  if (id == 0) id = Location::intern(attribute(attribute_index)->bytes);
  return id;
}

Location BytecodeTables::builtin_location(ByteStream in) {
  const auto first_known = [&](uint64_t count) {
    Location found;
    for (; count > 0 && !found.known(); --count) found = location(in.varint());
    return found;
  };
  switch (const uint64_t code = in.varint()) {
    case builtin::kCallSite: {
      const Location callee = location(in.varint());
      return telling_place(callee, location(in.varint()));
    }
    case builtin::kFused:
    case builtin::kFusedWithMetadata: return first_known(in.count());
    case builtin::kName: in.varint(); return first_known(1);
    case builtin::kFileLineColumn:
    case builtin::kFileRange: {
      Location found{file(in.varint())};
      const uint64_t numbers = code == builtin::kFileRange ? in.count() : 2;
      if (numbers > 0) found.line = in.varint();
      if (numbers > 1) found.column = in.varint();
      return found;
    }
    default: return {};
  }
}

Attribute BytecodeTables::array(ByteStream& in) {
  Attribute list{Kind::Array};
  for (uint64_t left = in.count(); left > 0; --left) list.elements.push_back(attribute(in.varint()));
  return list;
}

Attribute BytecodeTables::dictionary(ByteStream& in) {
  Attribute map{Kind::Dictionary};
  for (uint64_t left = in.count(); left > 0; --left) {
    map.names.push_back(attribute(in.varint())->bytes);
    map.elements.push_back(named_attribute(map.names.back(), in.varint()));
  }
  return map;
}

Attribute BytecodeTables::scalar(ByteStream& in) {
  const MlirType& element_type = *type(in.varint());
  const DType dtype = element_type.tensor.dtype;
  if (element_type.kind != MlirType::Kind::Element || ir::is_complex(dtype)) return {};
  return {Kind::Scalar, element_type.tensor,
          ir::truncate_bits(dtype, ir::info(dtype).bits <= 8 ? in.byte() : in.signed_varint())};
}

Attribute BytecodeTables::tensor(ByteStream& in) {
  const MlirType& tensor_type = *type(in.varint());
  if (tensor_type.kind != MlirType::Kind::Tensor) return {};
  Attribute value{Kind::Tensor, tensor_type.tensor, 0, in.take(in.varint())};
  const int64_t elements = value.type.elements();
  if (value.type.dtype == DType::Bool) {
    // Booleans are packed eight to a byte, and a lone 0xff stands for all true.
    const bool packed =
        length(value.bytes) == ceil_div(elements, 8) && length(value.bytes) != elements && value.bytes != "\xff";
    std::string unpacked(packed ? elements : length(value.bytes), 0);
    for (size_t i = 0; i < unpacked.size(); ++i)
      unpacked[i] = static_cast<char>(packed ? value.bytes[i / 8] >> i % 8 & 1 : static_cast<int>(value.bytes[i] != 0));
    value.bytes = module_.keep(std::move(unpacked));
  }
  require(length(value.bytes) == value.type.bytes() || length(value.bytes) == ir::byte_size(value.type.dtype),
          "{} bytes cannot hold {}", value.bytes.size(), value.type);
  return value;
}

Attribute BytecodeTables::builtin_attribute(ByteStream in) {
  switch (in.varint()) {
    case builtin::kArray: return array(in);
    case builtin::kDictionary: return dictionary(in);
    case builtin::kString: return text(string(in.varint()));
    case builtin::kSymbol: return text(attribute(in.varint())->bytes);
    case builtin::kInteger: return scalar(in);
    default: return {};
  }
}

Attribute BytecodeTables::vhlo_attribute(ByteStream in) {
  static constexpr auto kDirections = std::to_array<std::string_view>({"EQ", "NE", "GE", "GT", "LE", "LT"});
  static constexpr auto kOrders =
      std::to_array<std::string_view>({"NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"});
  static constexpr auto kPrecisions = std::to_array<std::string_view>({"DEFAULT", "HIGH", "HIGHEST"});
  switch (const uint64_t code = in.varint()) {
    case vhlo::kArray: return array(in);
    case vhlo::kBoolean: return {Kind::Scalar, {DType::Bool, {}}, in.varint() & 1};
    case vhlo::kDirection: return enumerator(in, kDirections);
    case vhlo::kComparisonType: return enumerator(in, kOrders);
    case vhlo::kDictionary: return dictionary(in);
    case vhlo::kFftType: return enumerator(in, ir::enumerators_of("fft_type"));
    case vhlo::kFloat:
    case vhlo::kInteger: return scalar(in);
    case vhlo::kRngAlgorithm: return enumerator(in, ir::enumerators_of("rng_algorithm"));
    case vhlo::kString: return text(string(in.varint()));
    case vhlo::kTensor: return tensor(in);
    case vhlo::kTranspose: return enumerator(in, ir::enumerators_of("transpose_a"));
    case vhlo::kAlias: {
      const auto number = [&] { return module_.keep_attribute(Attribute::of_integer(in.signed_varint())); };
      Attribute path{Kind::Array};
      for (uint64_t left = in.count(); left > 0; --left) path.elements.push_back(number());
      return Attribute::record({{"output_tuple_indices", module_.keep_attribute(path)}, {"operand_index", number()}});
    }
    case vhlo::kPrecision: return enumerator(in, kPrecisions);
    case vhlo::kType: {
      // As in text, a type is its name. The type `none` stands for an attribute that is not set.
      const MlirType& named = *type(in.varint());
      if (named.kind == MlirType::Kind::Element) return text(ir::info(named.tensor.dtype).name);
      return named.description == "none" ? Attribute{} : text(named.description);
    }
    case vhlo::kSubAxis:
    case vhlo::kAxis:
    case vhlo::kMeshGroups:
    case vhlo::kMeshAxis:
    case vhlo::kMesh: return mesh_attribute(code, in);
    // These change nothing here. In particular, each math function has one form, whatever accuracy is asked for.
    case vhlo::kArgumentAlias:
    case vhlo::kApiVersion:
    case vhlo::kRngDistribution:
    case vhlo::kBounds:
    case vhlo::kAccuracyMode:
    case vhlo::kAccuracy: return {};
    default: unsupported("StableHLO's attribute of code {} is not supported", code);
  }
}

/// The parts of groups that are given as mesh axes, under the names that they have in text.
Attribute BytecodeTables::mesh_attribute(uint64_t code, ByteStream& in) {
  const auto next = [&] { return attribute(in.varint()); };
  const auto number = [&] { return module_.keep_attribute(Attribute::of_integer(in.signed_varint())); };
  switch (code) {
    case vhlo::kSubAxis: return {.kind = Kind::Array, .elements = {number(), number()}};
    case vhlo::kAxis:
      return Attribute::record({{"name", next()}, {"sub_axis_info", in.varint() != 0 ? next() : nullptr}});
    case vhlo::kMeshGroups: return Attribute::record({{"mesh", next()}, {"axes", next()}});
    case vhlo::kMeshAxis: return Attribute::record({{"name", next()}, {"size", number()}});
    default: {
      const Attribute* axes = next();
      const auto [ids, present] = in.flagged_varint();
      return Attribute::record({{"axes", axes}, {"device_ids", present ? attribute(ids) : nullptr}});
    }
  }
}

MlirType BytecodeTables::tensor_type(ByteStream& in) {
  Dims dims;
  for (uint64_t left = in.count(); left > 0; --left) dims.push_back(in.signed_varint());
  const MlirType& element_type = *type(in.varint());
  if (element_type.kind != MlirType::Kind::Element) return unsupported_type("a tensor of " + element_type.description);
  std::ranges::replace(dims, INT64_MIN, kOpenSize);
  return MlirType::of_tensor({element_type.tensor.dtype, dims});
}

MlirType BytecodeTables::complex_type(ByteStream& in) {
  const DType part = type(in.varint())->tensor.dtype;
  return part == DType::F32 || part == DType::F64 ? element(ir::complex_type(part))
                                                  : unsupported_type("narrow complex numbers");
}

MlirType BytecodeTables::builtin_type(ByteStream in) {
  switch (const uint64_t code = in.varint()) {
    case builtin::kIntegerType: {
      const uint64_t width_and_sign = in.varint();
      const std::string name = fmt::format("{}i{}", (width_and_sign & 3) == 2 ? "u" : "", width_and_sign >> 2);
      const std::optional<DType> dtype = ir::dtype_named(name);
      return dtype ? element(*dtype) : unsupported_type(name);
    }
    case builtin::kBF16: return element(DType::BF16);
    case builtin::kF16: return element(DType::F16);
    case builtin::kF32: return element(DType::F32);
    case builtin::kF64: return element(DType::F64);
    case builtin::kComplex: return complex_type(in);
    case builtin::kRankedTensor: return tensor_type(in);
    default: return unsupported_type(fmt::format("builtin type {}", code));
  }
}

MlirType BytecodeTables::vhlo_type(ByteStream in) {
  const uint64_t code = in.varint();
  if (code == vhlo::kRankedTensor || code == vhlo::kRankedBuffer) return tensor_type(in);
  if (code == vhlo::kComplex) return complex_type(in);
  if (code == vhlo::kToken) return {MlirType::Kind::Token};
  if (code == vhlo::kNone || code == vhlo::kTf32) return unsupported_type(code == vhlo::kNone ? "none" : "tf32");
  if (code == vhlo::kTuple) {
    MlirType tuple{MlirType::Kind::Tuple};
    for (uint64_t left = in.count(); left > 0; --left) tuple.members.push_back(type(in.varint()));
    return tuple;
  }
  for (const auto& [known, dtype] : vhlo::kElementTypes) {
    if (known == code) return element(dtype);
  }
  return unsupported_type(fmt::format("a quantized, unranked, 6-bit or newer type (code {})", code));
}

}  // namespace hotforge::import
