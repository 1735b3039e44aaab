#pragma once

#include <optional>
#include <random>
#include <string>

namespace hotforge::tests {

/// Changes, drops or repeats one field at some depth, and keeps the lengths around it right. Nothing if the bytes are
/// not a message.
std::optional<std::string> mutate_protobuf(std::string_view bytes, std::minstd_rand& random);

}  // namespace hotforge::tests
