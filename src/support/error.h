#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace hotforge {

/// A place in the user's source or in a program file. Cheap to copy: file names are interned.
struct Location {
  uint32_t file = 0;
  uint32_t line = 0;
  uint32_t column = 0;

  static uint32_t intern(std::string_view file_name);
  bool known() const { return file != 0; }
  std::string file_name() const;
  std::string to_string() const;
};

/// The values are the canonical status codes, which PJRT and the FFI share.
enum class ErrorKind : uint8_t {
  Cancelled = 1,
  Invalid = 3,
  OutOfMemory = 8,
  FailedPrecondition = 9,
  Unsupported = 12,
  Internal = 13,
};

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message, bool located = false)
      : std::runtime_error(message), kind_(kind), located_(located) {}

  ErrorKind kind() const { return kind_; }

  /// Prefixes the place and the op, unless a handler closer to the cause already has.
  Error at(Location location, std::string_view op) const;

 private:
  ErrorKind kind_;
  bool located_;
};

[[noreturn]] void throw_error(ErrorKind kind, fmt::string_view format, fmt::format_args args);

/// Bad input.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw_error(ErrorKind::Invalid, format, fmt::make_format_args(args...));
}

/// Valid input that hotforge does not handle.
template <class... Args>
[[noreturn]] void unsupported(fmt::format_string<Args...> format, Args&&... args) {
  throw_error(ErrorKind::Unsupported, format, fmt::make_format_args(args...));
}

/// A fault in hotforge itself.
template <class... Args>
[[noreturn]] void bug(fmt::format_string<Args...> format, Args&&... args) {
  throw_error(ErrorKind::Internal, format, fmt::make_format_args(args...));
}

template <class... Args>
void require(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) [[unlikely]]
    throw_error(ErrorKind::Invalid, format, fmt::make_format_args(args...));
}

}  // namespace hotforge
