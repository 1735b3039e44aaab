#pragma once

#include <filesystem>
#include <string_view>

#include "support/memory.h"

namespace hotforge::onnx {

/// A whole file in memory of our own. A mapping would follow later changes to the file, and fault if it shrank.
class FileCopy {
 public:
  /// Throws unless it is a regular file that can be read, and that nobody writes meanwhile.
  FileCopy(const std::filesystem::path& path, int threads);

  std::string_view bytes() const { return {memory_.as<char>(), size_}; }
  /// Moves a part of `bytes()` down to a multiple of `alignment`, over the bytes before it. Returns its new place.
  const char* align(std::string_view part, int64_t alignment);

 private:
  Allocation memory_;
  size_t size_ = 0;
};

/// Throws if the bytes are what Git leaves in place of a large file.
void reject_lfs_pointer(std::string_view bytes, std::string_view name);

}  // namespace hotforge::onnx
