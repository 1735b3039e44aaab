#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "support/function_ref.h"

namespace hotforge::import {

/// Pipes can be read too. An error names the path and the cause.
std::string read_file(const std::string& path);

/// The file appears whole or not at all, and a failure leaves the old one. Pipes and devices are written directly.
void write_file(const std::string& path, std::initializer_list<std::string_view> pieces);
/// The same, for a library that wants a path. `write` fills the file that it is given, or returns false with errno set.
void write_file_with(const std::string& path, FunctionRef<bool(const std::string&)> write);
/// Throws now what writing would throw later for want of a folder or a permission. Leaves the file as it is.
void check_writable(const std::string& path);

}  // namespace hotforge::import
