#include "devices/addresses.h"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

namespace hotforge::devices {
namespace {

bool is_loopback(const std::string& address) { return address.starts_with("127.") || address == "::1"; }

/// Empty if there is no route. Connecting a datagram socket sends nothing, whatever the port.
std::string address_towards(const std::string& other) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_DGRAM};
  addrinfo* target = nullptr;
  if (getaddrinfo(other.c_str(), "9", &hints, &target) != 0) return {};
  const int probe = socket(target->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  sockaddr_storage storage{};
  auto* own = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  std::array<char, NI_MAXHOST> text{};
  if (connect(probe, target->ai_addr, target->ai_addrlen) == 0 && getsockname(probe, own, &size) == 0)
    getnameinfo(own, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  close(probe);
  freeaddrinfo(target);
  return text.data();
}

}  // namespace

std::string reachable_address(const std::string& own, const std::vector<std::string>& all) {
  if (!is_loopback(own)) return own;
  for (const std::string& other : all) {
    if (is_loopback(other)) continue;
    if (std::string towards = address_towards(other); !towards.empty()) return towards;
  }
  return own;
}

}  // namespace hotforge::devices
