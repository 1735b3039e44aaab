#include "onnx/file_copy.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "support/containers.h"
#include "support/error.h"
#include "support/fork_safe_mutex.h"
#include "support/thread_pool.h"

namespace hotforge::onnx {
namespace {

/// What one page table covers, so that threads do not wait for its lock.
constexpr int64_t kPieceBytes = 2 << 20;

ForkSafeMutex& mutex() {
  static auto* instance = new ForkSafeMutex;
  return *instance;
}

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
  // Huge pages stream no faster, and in a virtual machine they can take seconds longer to get.
  madvise(memory_.data(), size_, MADV_NOHUGEPAGE);
  parallel_for(threads, ceil_div(before.st_size, kPieceBytes), [&](int64_t piece) {
    const int64_t end = std::min<int64_t>((piece + 1) * kPieceBytes, before.st_size);
    // One call is a quarter cheaper than a fault for each page. It is only advice, and old kernels refuse it.
    madvise(memory_.data() + piece * kPieceBytes, end - piece * kPieceBytes, MADV_POPULATE_WRITE);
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

std::shared_ptr<const ir::Literal> FileCopy::literal_at(std::string_view part) {
  const std::shared_ptr<const void> owner(part.data(), [file = shared_from_this(), part](const void*) {
    std::unique_lock lock(mutex());
    const bool is_apart = file->apart_.erase(part.data()) > 0;
    lock.unlock();
    if (is_apart) file->release_pages(part.data(), part.data() + part.size());
  });
  return std::make_shared<const ir::Literal>(part.data(), length(part), owner);
}

std::shared_ptr<const ir::Literal> FileCopy::lend(std::string_view part) {
  return literal_at(lent_.emplace_back(part));
}

void FileCopy::finish_reading() {
  std::ranges::sort(lent_, {}, [](std::string_view part) { return part.data(); });
  const char* covered = bytes().data();
  for (size_t i = 0; i < lent_.size(); ++i) {
    const char* end = lent_[i].data() + lent_[i].size();
    if (covered <= lent_[i].data()) {
      add_room(covered, lent_[i].data());
      if (i + 1 == lent_.size() || end <= lent_[i + 1].data()) apart_.insert(lent_[i].data());
    }
    covered = std::max(covered, end);
  }
  add_room(covered, bytes().data() + size_);
  for (const auto& [begin, end] : room_) release_pages(begin, end);
  lent_ = {};
}

std::shared_ptr<const ir::Literal> FileCopy::exchange(std::shared_ptr<const ir::Literal> lent,
                                                      std::shared_ptr<const ir::Literal> other) {
  const auto* begin = reinterpret_cast<const char*>(lent->data());
  const char* end = begin + lent->size();
  std::unique_lock lock(mutex());
  if (lent.use_count() > 1 || apart_.erase(begin) == 0) return other;
  // It has to be gone before another literal starts at its address.
  lock.unlock();
  lent.reset();
  lock.lock();
  add_room(begin, end);
  char* place = take_room(other->size());
  if (place == nullptr) return other;
  apart_.insert(place);
  lock.unlock();
  std::memcpy(place, other->data(), other->size());
  return literal_at({place, static_cast<size_t>(other->size())});
}

void FileCopy::finish_exchanging() {
  for (const auto& [begin, end] : std::exchange(room_, {})) release_pages(begin, end);
}

void FileCopy::add_room(const char* begin, const char* end) {
  if (begin == end) return;
  if (const auto after = room_.extract(end)) end = after.mapped();
  const auto later = room_.lower_bound(begin);
  room_[later != room_.begin() && std::prev(later)->second == begin ? std::prev(later)->first : begin] = end;
}

char* FileCopy::take_room(int64_t bytes) {
  for (const auto [begin, end] : room_) {
    const int64_t offset = round_up(begin - memory_.as<char>(), kAlignment);
    if (offset + bytes > end - memory_.as<char>()) continue;
    char* place = memory_.as<char>() + offset;
    room_.erase(begin);
    add_room(place + bytes, end);
    return place;
  }
  return nullptr;
}

void FileCopy::release_pages(const char* begin, const char* end) const {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t skipped = -reinterpret_cast<uintptr_t>(begin) % page;
  const int64_t size = (end - begin - skipped) / page * page;
  if (size > 0) madvise(memory_.data() + (begin - bytes().data()) + skipped, size, MADV_DONTNEED);
}

void reject_lfs_pointer(std::string_view bytes, std::string_view name) {
  require(!bytes.starts_with("version https://git-lfs"),
          "{} is a Git LFS pointer, not the data itself: run `git lfs pull` to fetch it", name);
}

}  // namespace hotforge::onnx
