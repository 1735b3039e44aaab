#pragma once

#include <string>
#include <string_view>

namespace hotforge {

/// With a question mark for each control character and each byte that is not UTF-8. A name from a program goes through
/// this once, and is then one line of text wherever it is written.
std::string printable(std::string_view text);

}  // namespace hotforge
