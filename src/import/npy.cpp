#include "import/npy.h"

#include <charconv>
#include <cstring>

#include "import/files.h"
#include "ir/normalise.h"

namespace hotforge::import {
namespace {

using ir::DType;

constexpr std::string_view kMagic = "\x93NUMPY";

/// NumPy's letter for the kind of a type.
char kind_of(DType dtype) {
  if (dtype == DType::Bool) return 'b';
  if (ir::is_narrow_integer(dtype) || (ir::is_narrow_float(dtype) && dtype != DType::F16)) return 'V';
  return ir::is_signed(dtype) ? 'i' : ir::is_unsigned(dtype) ? 'u' : ir::is_float(dtype) ? 'f' : 'c';
}

std::string code_of(DType dtype) { return fmt::format("{}{}", kind_of(dtype), ir::byte_size(dtype)); }

/// The text after a key of the header, which is a Python dictionary.
std::string_view field(std::string_view header, std::string_view key) {
  size_t at = header.find(key);
  if (at != std::string_view::npos) at = header.find_first_not_of("'\": ", at + key.size());
  require(at != std::string_view::npos, "the header lacks '{}'", key);
  return header.substr(at);
}

DType element_type(std::string_view code, std::optional<DType> raw) {
  // ml_dtypes saves e5m2 as '<f1' and its other types as '<V1' or '<V2'. Plain bytes, '|V1', may be any of them.
  if (code == "<V1" && raw == DType::F8E5M2) fail("it holds a type of ml_dtypes other than {}", *raw);
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  if (code == "f1") return DType::F8E5M2;
  if (code.starts_with('V')) {
    require(raw && kind_of(*raw) == 'V' && code.substr(1) == code_of(*raw).substr(1), "it holds raw bytes ('{}'), {}",
            code, raw ? fmt::format("which cannot be {}", *raw) : "and nothing says of which type");
    return *raw;
  }
  for (int i = 0; i < ir::kDTypeCount; ++i) {
    if (code_of(static_cast<DType>(i)) == code) return static_cast<DType>(i);
  }
  unsupported("its elements ('{}') are not plain numbers", code.substr(0, 20));
}

Dims shape_of(std::string_view text) {
  require(text.starts_with('(') && text.find(')') != std::string_view::npos, "the shape is not a tuple");
  Dims dims;
  // Python 2 wrote an L after long integers.
  for (size_t at = 1; text[at = text.find_first_not_of(", L", at)] != ')';) {
    const auto [end, error] = std::from_chars(text.data() + at, text.data() + text.size(), dims.emplace_back());
    require(error == std::errc(), "the shape is not a tuple of integers");
    at = end - text.data();
  }
  return dims;
}

void copy_from_column_major(const ir::Type& type, const char* from, std::byte* to) {
  const int64_t size = ir::byte_size(type.dtype);
  const Dims strides = row_major_strides(type.dims);
  Dims index(type.rank(), 0);
  for (int64_t i = 0, at = 0, count = type.elements(); i < count; ++i) {
    std::memcpy(to + at * size, from + i * size, size);
    for (int64_t axis = 0; axis < type.rank(); ++axis) {
      at += strides[axis];
      if (++index[axis] < type.dims[axis]) break;
      at -= strides[axis] * type.dims[axis];
      index[axis] = 0;
    }
  }
}

NpyArray read(std::string_view bytes, std::optional<DType> raw) {
  require(bytes.starts_with(kMagic) && bytes.size() >= 12, "it is not a .npy file");
  const int version = static_cast<uint8_t>(bytes[6]);
  require(version >= 1 && version <= 3, "version {} of the .npy format is unknown", version);
  const size_t start = version == 1 ? 10 : 12;
  uint32_t header_size = 0;
  std::memcpy(&header_size, bytes.data() + 8, start - 8);
  require(header_size <= bytes.size() - start, "the file ends inside its header");
  const std::string_view header = bytes.substr(start, header_size);
  const std::string_view data = bytes.substr(start + header_size);

  std::string_view code = field(header, "descr");
  require(!code.starts_with('['), "it holds records, not numbers");
  code = code.substr(0, code.find_first_of("'\""));
  const bool big_endian = code.starts_with('>');
  const ir::Type type{element_type(code, raw), shape_of(field(header, "shape"))};
  ir::check_limits(type);
  require(length(data) >= type.bytes(), "{} needs {} bytes, and the file has {}", type, type.bytes(), data.size());

  NpyArray array{type, Allocation(type.bytes())};
  const std::span memory(array.memory.data(), type.bytes());
  if (field(header, "fortran_order").starts_with("True")) {
    copy_from_column_major(type, data.data(), memory.data());
  } else {
    std::copy_n(reinterpret_cast<const std::byte*>(data.data()), memory.size(), memory.data());
  }
  const int64_t word = ir::byte_size(ir::real_type(type.dtype));
  for (auto at = memory.begin(); big_endian && at != memory.end(); at += word) std::reverse(at, at + word);
  ir::normalise(type.dtype, {array.memory.as<uint8_t>(), memory.size()});
  return array;
}

}  // namespace

NpyArray read_npy(std::string_view bytes, std::string_view file_name, std::optional<DType> raw) {
  try {
    return read(bytes, raw);
  } catch (const Error& error) {
    throw error.at({}, file_name);
  }
}

std::string npy_header(const ir::Type& type) {
  const char order = ir::byte_size(type.dtype) == 1 || kind_of(type.dtype) == 'V' ? '|' : '<';
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}", order,
                                 code_of(type.dtype), fmt::join(type.dims, ", "), type.rank() == 1 ? "," : "");
  text.resize(round_up(length(text) + 11, kAlignment) - 11, ' ');
  const size_t size = text.size() + 1;
  return fmt::format("{}\1{}{}{}{}\n", kMagic, '\0', static_cast<char>(size & 255), static_cast<char>(size >> 8), text);
}

void write_npy(const std::string& path, const ir::Type& type, const void* data) {
  write_file(path, {npy_header(type), {static_cast<const char*>(data), static_cast<size_t>(type.bytes())}});
}

}  // namespace hotforge::import
