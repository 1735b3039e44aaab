#include "import/files.h"

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "support/error.h"

namespace hotforge::import {
namespace { using File = std::unique_ptr<FILE, decltype(&std::fclose)>; }  // namespace

std::string read_file(const std::string& path) {
  constexpr size_t kChunk = 1 << 16;
  const File file(std::fopen(path.c_str(), "rbe"), std::fclose);
  std::string bytes;
  for (size_t got = kChunk; file && got == kChunk;) {
    const size_t size = bytes.size();
    bytes.resize(size + kChunk);
    got = std::fread(bytes.data() + size, 1, kChunk, file.get());
    bytes.resize(size + got);
  }
  if (!file || std::ferror(file.get()) != 0) fail("cannot read {}: {}", path, std::strerror(errno));
  return bytes;
}

void write_file(const std::string& path, std::initializer_list<std::string_view> pieces) {
  File file(std::fopen(path.c_str(), "wbe"), std::fclose);
  bool good = file != nullptr;
  for (const std::string_view piece : pieces)
    good = good && (piece.empty() || std::fwrite(piece.data(), piece.size(), 1, file.get()) == 1);
  if (!good || std::fclose(file.release()) != 0) fail("cannot write {}: {}", path, std::strerror(errno));
}

}  // namespace hotforge::import
