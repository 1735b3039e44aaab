#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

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
  /// Says that a tensor lies there.
  void lend(std::string_view part) { lent_.push_back(part); }
  /// Returns the pages of a lent part to the system, unless another tensor overlaps it.
  void discard(std::string_view part) const;

 private:
  Allocation memory_;
  size_t size_ = 0;
  std::vector<std::string_view> lent_;
};

/// Throws if the bytes are what Git leaves in place of a large file.
void reject_lfs_pointer(std::string_view bytes, std::string_view name);

}  // namespace hotforge::onnx
