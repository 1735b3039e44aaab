#include "import/bytecode_reader.h"

#include <array>

#include "import/bytecode_tables.h"

namespace hotforge::import {
namespace {

constexpr std::string_view kMagic = "ML\xefR";
constexpr uint64_t kFormatVersion = 6;

enum Section : uint8_t { kStrings, kDialects, kEntries, kEntryOffsets, kOperations, kProperties = 8, kSectionCount };
enum OperationHas : uint8_t {
  kAttributes = 1,
  kResults = 2,
  kOperands = 4,
  kSuccessors = 8,
  kRegions = 16,
  kUseOrders = 32,
  kInherent = 64
};

std::vector<std::string_view> property_names(std::string_view versioned_op) {
  static const std::unordered_map<std::string_view, std::string_view> kTable = {
#include "import/vhlo_properties.inc"
  };
  std::vector<std::string_view> names;
  const auto row = kTable.find(versioned_op);
  for (std::string_view rest = row == kTable.end() ? "" : row->second; !rest.empty();) {
    names.push_back(rest.substr(0, rest.find(' ')));
    rest.remove_prefix(std::min(rest.size(), names.back().size() + 1));
  }
  return names;
}

class Reader {
 public:
  Reader(std::string_view bytes, Module& module) : bytes_(bytes), module_(module), tables_(module) {}

  void read() {
    ByteStream in(bytes_.substr(kMagic.size()));
    if (const uint64_t version = in.varint(); version != kFormatVersion)
      unsupported("MLIR bytecode version {}; hotforge reads version {}", version, kFormatVersion);
    while (in.byte() != 0) {
      // The producer's name.
    }
    std::array<ByteStream, kSectionCount> sections;
    while (!in.empty()) {
      const auto [id, contents] = section(in);
      checked_entry(sections, id, "section") = contents;
    }
    tables_.read_strings(sections[kStrings]);
    tables_.read_entries(sections[kEntryOffsets], sections[kEntries], read_dialects(sections[kDialects]));
    if (ByteStream& properties = sections[kProperties]; !properties.empty()) {
      for (uint64_t left = properties.count(); left > 0; --left)
        properties_.push_back(properties.take(properties.varint()));
    }
    Scope scope;
    read_block(sections[kOperations], module_.top, scope, 0);
  }

 private:
  struct OperationName {
    std::string_view dialect;
    std::string_view name;
    std::vector<std::string_view> properties;
    std::string_view versioned;  ///< Empty outside StableHLO.
  };
  /// The module's number for each value number of the bytecode, or -1 before its definition.
  using Scope = std::vector<int32_t>;

  std::pair<uint8_t, ByteStream> section(ByteStream& in) const {
    const uint8_t header = in.byte();
    const uint64_t size = in.varint();
    if ((header & 0x80) != 0) {
      const uint64_t alignment = in.varint();
      require(std::has_single_bit(alignment), "the bytecode has an alignment of {}", alignment);
      in.take(static_cast<uint64_t>(bytes_.data() - in.rest().data()) & (alignment - 1));
    }
    return {header & 0x7f, ByteStream(in.take(size))};
  }

  std::vector<std::string_view> read_dialects(ByteStream in) {
    std::vector<std::string_view> dialects;
    for (uint64_t left = in.count(); left > 0; --left) {
      const auto [name, has_version] = in.flagged_varint();
      dialects.push_back(tables_.string(name));
      if (has_version) section(in);
    }
    in.varint();
    while (!in.empty()) {
      const std::string_view dialect = checked_entry(dialects, in.varint(), "dialect");
      if (dialect == "stablehlo" || dialect == "mhlo" || dialect == "func")
        unsupported("bytecode in the {} dialect, which is not stable; send a portable artifact or text", dialect);
      for (uint64_t left = in.count(); left > 0; --left) {
        const std::string_view name = tables_.string(in.flagged_varint().value);
        names_.push_back(dialect == "vhlo"
                             ? OperationName{"stablehlo", name.substr(0, name.rfind("_v")), property_names(name), name}
                             : OperationName{dialect, name, property_names(dialect == "sdy" ? name : "")});
      }
    }
    return dialects;
  }

  int32_t define(size_t count, Scope& scope, size_t& next) {
    const int32_t first = module_.value_count;
    for (size_t i = 0; i < count; ++i) checked_entry(scope, next++, "value") = module_.value_count++;
    return first;
  }

  static void skip_use_orders(ByteStream& in, size_t values) {
    for (uint64_t left = values > 1 ? in.count() : 1; left > 0; --left) {
      if (values > 1) in.varint();
      for (uint64_t uses = in.flagged_varint().value; uses > 0; --uses) in.varint();
    }
  }

  void read_block(ByteStream& in, Block& block, Scope& scope, size_t next_value) {
    const auto [operations, has_arguments] = in.flagged_varint();
    if (has_arguments) {
      for (uint64_t left = in.count(); left > 0; --left) {
        const auto [type, has_location] = in.flagged_varint();
        block.arguments.push_back(tables_.type(type));
        if (has_location) in.varint();
      }
      if (in.byte() != 0) skip_use_orders(in, block.arguments.size());
    }
    block.first_argument = define(block.arguments.size(), scope, next_value);
    block.operations.reserve(std::min<uint64_t>(operations, in.rest().size() / 3));
    for (uint64_t i = 0; i < operations; ++i) {
      Operation& operation = block.operations.emplace_back();
      read_operation(in, operation, scope);
      operation.first_result = define(operation.results.size(), scope, next_value);
    }
  }

  void read_region(ByteStream& in, Block& block, Scope& scope) {
    const NestingGuard guard(depth_);
    const uint64_t blocks = in.count();
    block.first_argument = module_.value_count;
    if (blocks == 0) return;
    if (blocks > 1) unsupported("a region of several blocks");
    const size_t outer = scope.size();
    scope.resize(outer + in.count(), -1);
    read_block(in, block, scope, outer);
    scope.resize(outer);
  }

  void read_properties(const OperationName& name, ByteStream in, Operation& operation) {
    if (name.name == "module") {
      if (const auto [index, present] = in.flagged_varint(); present)
        operation.attributes.emplace_back("sym_name", tables_.attribute(index));
    }
    if (name.properties.empty() && !name.versioned.empty())
      unsupported("this op is not supported in its form {}", name.versioned);
    operation.attributes.reserve(name.properties.size());
    for (const std::string_view property : name.properties)
      operation.attributes.emplace_back(property, tables_.named_attribute(property, in.varint()));
  }

  void read_attributes(const OperationName& name, uint8_t has, ByteStream& in, Operation& operation) {
    try {
      if ((has & kAttributes) != 0) {
        const Attribute& dictionary = *tables_.attribute(in.varint());
        for (size_t i = 0; i < dictionary.names.size(); ++i)
          operation.attributes.emplace_back(dictionary.names[i], dictionary.elements[i]);
      }
      if ((has & kInherent) != 0)
        read_properties(name, ByteStream(checked_entry(properties_, in.varint(), "properties")), operation);
    } catch (const Error& error) {
      throw error.at(operation.location, fmt::format("{}.{}", name.dialect, name.name));
    }
  }

  void read_operation(ByteStream& in, Operation& operation, Scope& scope) {
    const OperationName& name = checked_entry(names_, in.varint(), "op name");
    operation.dialect = name.dialect;
    operation.name = name.name;
    const uint8_t has = in.byte();
    operation.location = tables_.location(in.varint());
    read_attributes(name, has, in, operation);
    for (uint64_t left = (has & kResults) != 0 ? in.count() : 0; left > 0; --left)
      operation.results.push_back(tables_.type(in.varint()));
    for (uint64_t left = (has & kOperands) != 0 ? in.count() : 0; left > 0; --left) {
      operation.operands.push_back(checked_entry(scope, in.varint(), "value"));
      require(operation.operands.back() >= 0, "{} uses a value before its definition", operation.name);
    }
    if ((has & kSuccessors) != 0) unsupported("{} branches to another block", operation.name);
    if ((has & kUseOrders) != 0) skip_use_orders(in, operation.results.size());
    if ((has & kRegions) == 0) return;
    const auto [regions, isolated] = in.flagged_varint();
    ByteStream own_section = isolated ? section(in).second : ByteStream();
    Scope own_scope;
    for (uint64_t i = 0; i < regions; ++i)
      read_region(isolated ? own_section : in, operation.regions.emplace_back(), isolated ? own_scope : scope);
  }

  std::string_view bytes_;
  Module& module_;
  BytecodeTables tables_;
  std::vector<OperationName> names_;
  std::vector<std::string_view> properties_;
  int depth_ = 0;
};

}  // namespace

bool is_bytecode(std::string_view bytes) { return bytes.starts_with(kMagic); }

Module read_bytecode(std::string_view bytes) {
  Module module;
  Reader(bytes, module).read();
  return module;
}

}  // namespace hotforge::import
