#pragma once

#include <filesystem>
#include <string_view>

namespace hotforge::onnx {

/// A whole file, read-only.
class MappedFile {
 public:
  /// Throws unless it is a regular file that can be read.
  explicit MappedFile(const std::filesystem::path& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

/// Throws if the bytes are what Git leaves in place of a large file.
void reject_lfs_pointer(std::string_view bytes, std::string_view name);

}  // namespace hotforge::onnx
