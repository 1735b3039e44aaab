#pragma once

#include <string>
#include <vector>

namespace hotforge::devices {

/// Where to listen, given where each process of the job would. That is `own`, unless it is a loopback address and some
/// process is on another machine: Debian resolves a machine's own name so. Then it is the address that leads there.
std::string reachable_address(const std::string& own, const std::vector<std::string>& all);

}  // namespace hotforge::devices
