#include "onnx/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "support/error.h"

namespace hotforge::onnx {

MappedFile::MappedFile(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) fail("cannot open {}: {}", path.string(), std::strerror(errno));
  struct stat status{};
  const bool regular = fstat(file, &status) == 0 && S_ISREG(status.st_mode);
  void* data = regular && status.st_size > 0 ? mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file, 0) : nullptr;
  const int error = errno;
  close(file);
  require(regular, "cannot read {}: it is {}", path.string(), S_ISDIR(status.st_mode) ? "a folder" : "not a file");
  require(data != MAP_FAILED, "cannot map {}: {}", path.string(), std::strerror(error));
  bytes_ = {static_cast<const char*>(data), static_cast<size_t>(status.st_size)};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

void reject_lfs_pointer(std::string_view bytes, std::string_view name) {
  require(!bytes.starts_with("version https://git-lfs"),
          "{} is a Git LFS pointer, not the data itself: run `git lfs pull` to fetch it", name);
}

}  // namespace hotforge::onnx
