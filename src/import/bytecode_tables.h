#pragma once

#include <optional>
#include <unordered_map>

#include "import/byte_stream.h"
#include "import/module.h"

namespace hotforge::import {

/// The strings, attributes, types and locations of a bytecode file, each decoded on first use.
class BytecodeTables {
 public:
  explicit BytecodeTables(Module& module) : module_(module) {}

  void read_strings(ByteStream section);
  void read_entries(ByteStream offsets, ByteStream data, const std::vector<std::string_view>& dialects);

  std::string_view string(uint64_t index) const { return checked_entry(strings_, index, "string"); }
  const Attribute* attribute(uint64_t index);
  /// The same, with `name` in any error.
  const Attribute* named_attribute(std::string_view name, uint64_t index);
  const MlirType* type(uint64_t index);
  /// The innermost source line of a location.
  Location location(uint64_t index);
  /// A count, and that many attributes.
  Attribute array(ByteStream& in);

 private:
  enum class Dialect : uint8_t { Builtin, Vhlo, Shardy, Stablehlo, Other };
  struct Entry {
    Dialect dialect = Dialect::Other;
    std::string_view bytes;
    const Attribute* attribute = nullptr;
    const MlirType* type = nullptr;
    std::optional<Location> location;
  };

  Attribute builtin_attribute(ByteStream in);
  Attribute vhlo_attribute(ByteStream in);
  Attribute mesh_attribute(uint64_t code, ByteStream& in);
  Attribute dictionary(ByteStream& in);
  Attribute scalar(ByteStream& in);
  Attribute tensor(ByteStream& in);
  MlirType builtin_type(ByteStream in);
  MlirType vhlo_type(ByteStream in);
  MlirType tensor_type(ByteStream& in);
  MlirType complex_type(ByteStream& in);
  Location builtin_location(ByteStream in);
  uint32_t file(uint64_t attribute_index);

  Module& module_;
  std::vector<std::string_view> strings_;
  std::vector<Entry> attributes_;
  std::vector<Entry> types_;
  std::unordered_map<uint64_t, uint32_t> files_;
  int depth_ = 0;
};

}  // namespace hotforge::import
