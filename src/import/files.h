#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace hotforge::import {

/// Pipes can be read too. An error names the path and the cause.
std::string read_file(const std::string& path);
void write_file(const std::string& path, std::initializer_list<std::string_view> pieces);

}  // namespace hotforge::import
