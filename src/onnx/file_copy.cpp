#include "onnx/file_copy.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "support/containers.h"
#include "support/error.h"
#include "support/thread_pool.h"

namespace hotforge::onnx {
namespace {

/// Two huge pages, so that no two threads fault on the same one.
constexpr int64_t kPieceBytes = 4 << 20;

}  // namespace

FileCopy::FileCopy(const std::filesystem::path& path, int threads) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) fail("cannot open {}: {}", path.string(), std::strerror(errno));
  const std::unique_ptr<const int, decltype([](const int* open) { close(*open); })> closer(&file);
  struct stat before{};
  const bool regular = fstat(file, &before) == 0 && S_ISREG(before.st_mode);
  require(regular, "cannot read {}: it is {}", path.string(), S_ISDIR(before.st_mode) ? "a folder" : "not a file");
  const auto require_unchanged = [&](bool same) { require(same, "{} changed while it was being read", path.string()); };
  memory_ = Allocation(before.st_size);
  size_ = before.st_size;
  parallel_for(threads, ceil_div(before.st_size, kPieceBytes), [&](int64_t piece) {
    const int64_t end = std::min<int64_t>((piece + 1) * kPieceBytes, before.st_size);
    for (int64_t at = piece * kPieceBytes; at < end;) {
      const ssize_t got = pread(file, memory_.data() + at, end - at, at);
      if (got < 0 && errno != EINTR) fail("cannot read {}: {}", path.string(), std::strerror(errno));
      require_unchanged(got != 0);
      at += std::max<ssize_t>(got, 0);
    }
  });
  struct stat after{};
  require_unchanged(fstat(file, &after) == 0 && after.st_size == before.st_size &&
                    after.st_mtim.tv_sec == before.st_mtim.tv_sec && after.st_mtim.tv_nsec == before.st_mtim.tv_nsec);
}

const char* FileCopy::align(std::string_view part, int64_t alignment) {
  const int64_t offset = part.data() - memory_.as<char>();
  char* place = memory_.as<char>() + offset - offset % alignment;
  if (place != part.data()) std::memmove(place, part.data(), part.size());
  return place;
}

void FileCopy::discard(std::string_view part) const {
  const auto overlaps = [&](std::string_view other) {
    return other.data() < part.data() + part.size() && part.data() < other.data() + other.size();
  };
  if (std::ranges::count_if(lent_, overlaps) != 1) return;
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t skipped = -reinterpret_cast<uintptr_t>(part.data()) % page;
  const int64_t size = (length(part) - skipped) / page * page;
  if (size > 0) madvise(memory_.data() + (part.data() - bytes().data()) + skipped, size, MADV_DONTNEED);
}

void reject_lfs_pointer(std::string_view bytes, std::string_view name) {
  require(!bytes.starts_with("version https://git-lfs"),
          "{} is a Git LFS pointer, not the data itself: run `git lfs pull` to fetch it", name);
}

}  // namespace hotforge::onnx
