#include "support/error.h"

#include <unordered_map>
#include <vector>

#include "support/fork_safe_mutex.h"
#include "support/text.h"

namespace hotforge {
namespace {

struct FileNames {
  ForkSafeMutex mutex;
  std::vector<std::string> names{""};
  std::unordered_map<std::string, uint32_t> ids;
};

FileNames& file_names() {
  static auto* table = new FileNames;
  return *table;
}

}  // namespace

uint32_t Location::intern(std::string_view file_name) {
  FileNames& table = file_names();
  const std::lock_guard lock(table.mutex);
  auto [entry, is_new] = table.ids.try_emplace(std::string(file_name), table.names.size());
  if (is_new) table.names.push_back(printable(file_name));
  return entry->second;
}

std::string Location::file_name() const {
  FileNames& table = file_names();
  const std::lock_guard lock(table.mutex);
  return table.names[file];
}

std::string Location::to_string() const { return fmt::format("{}:{}:{}", file_name(), line, column); }

Error Error::at(Location location, std::string_view op) const {
  if (located_) return *this;
  std::string prefix = location.known() ? location.to_string() + ": " : "";
  if (!op.empty()) prefix += fmt::format("{}: ", op);
  return {kind_, prefix + what(), true};
}

void throw_error(ErrorKind kind, fmt::string_view format, fmt::format_args args) {
  const std::string message = fmt::vformat(format, args);
  throw Error(kind, kind == ErrorKind::Internal ? "bug in hotforge: " + message : message);
}

}  // namespace hotforge
