#include "pjrt/serialized.h"

#include <array>
#include <cstring>

#include "support/error.h"
#include "support/hash.h"

namespace hotforge::pjrt {
namespace {

constexpr std::string_view kMagic = "hotforge";
constexpr uint64_t kFormatVersion = 1;

struct Header {
  std::array<char, kMagic.size()> magic;
  uint64_t version;
  uint64_t program_bytes;
  uint64_t options_bytes;
};

template <class T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

}  // namespace

std::string serialize(const Serialized& contents) {
  Header header{{}, kFormatVersion, contents.program.size(), contents.compile_options.size()};
  kMagic.copy(header.magic.data(), kMagic.size());
  std::string bytes(bytes_of(header));
  bytes += contents.program;
  bytes += contents.compile_options;
  return bytes += bytes_of(Digest::of(bytes.data(), bytes.size()));
}

Serialized deserialize(std::string_view bytes) {
  require(bytes.starts_with(kMagic) && bytes.size() >= sizeof(Header) + sizeof(Digest),
          "this is not a whole serialized hotforge executable");
  Header header{};
  std::memcpy(&header, bytes.data(), sizeof(header));
  require(header.version == kFormatVersion, "the serialized executable has format {}, and this hotforge reads up to {}",
          header.version, kFormatVersion);
  const size_t covered = bytes.size() - sizeof(Digest);
  const std::string_view body = bytes.substr(sizeof(Header), covered - sizeof(Header));
  require(bytes.ends_with(bytes_of(Digest::of(bytes.data(), covered))) && header.program_bytes <= body.size() &&
              header.options_bytes == body.size() - header.program_bytes,
          "the serialized executable is damaged");
  return {body.substr(0, header.program_bytes), body.substr(header.program_bytes)};
}

}  // namespace hotforge::pjrt
