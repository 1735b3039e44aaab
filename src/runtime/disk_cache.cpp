#include "runtime/disk_cache.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <link.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <vector>

#include "backends/llvm/native.h"

namespace hotforge::runtime {
namespace {

namespace fs = std::filesystem;

/// Each shard evicts on its own, so a store looks at only a few files.
constexpr uint64_t kShards = 64;
constexpr int64_t kBlockBytes = 4096;

/// The linker's hash of the binary that this function is in.
std::string build_id() {
  std::string id;
  const auto search = [](dl_phdr_info* binary, size_t, void* found) {
    const std::span headers(binary->dlpi_phdr, binary->dlpi_phnum);
    const uintptr_t here = reinterpret_cast<uintptr_t>(&build_id) - binary->dlpi_addr;
    if (std::ranges::none_of(headers, [&](const auto& header) {
          return header.p_type == PT_LOAD && here - header.p_vaddr < header.p_memsz;
        }))
      return 0;
    for (const auto& header : headers) {
      if (header.p_type == PT_NOTE)
        static_cast<std::string*>(found)->append(std::bit_cast<const char*>(binary->dlpi_addr + header.p_vaddr),
                                                 header.p_memsz);
    }
    return 1;
  };
  dl_iterate_phdr(search, &id);
  return id;
}

Digest checksum(Digest key, std::string_view object) {
  Hasher hasher;
  hasher.add_digest(key);
  hasher.add_text(object);
  return hasher.finish();
}

class File {
 public:
  explicit File(int descriptor) : descriptor_(descriptor) {}
  ~File() {
    if (descriptor_ >= 0) close(descriptor_);
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};

struct Entry {
  fs::file_time_type used;
  int64_t bytes;
  fs::path path;
};

std::vector<Entry> list_entries(const std::string& shard) {
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator file(shard, error); !error && file != fs::directory_iterator(); file.increment(error)) {
    std::error_code gone;
    const auto bytes = static_cast<int64_t>(file->file_size(gone));
    if (!gone) entries.push_back({file->last_write_time(gone), round_up(bytes + 1, kBlockBytes), file->path()});
  }
  return entries;
}

/// Removes the least recently used files until the rest fit.
void evict(const std::string& shard, int64_t capacity) {
  std::vector<Entry> entries = list_entries(shard);
  std::error_code error;
  std::ranges::sort(entries, std::greater(), &Entry::used);
  for (const Entry& entry : entries) {
    if ((capacity -= entry.bytes) < 0) fs::remove(entry.path, error);
  }
}

}  // namespace

DiskCache::DiskCache(const std::string& directory, int64_t capacity)
    : directory_(directory.empty() ? "" : directory + "/kernels"), capacity_(capacity) {}

Digest DiskCache::key_for(Digest code, Isa isa) {
  static const std::string build = build_id() + native::host_description();
  Hasher hasher;
  hasher.add_text(build);
  hasher.add(isa);
  hasher.add_digest(code);
  return hasher.finish();
}

std::string DiskCache::shard_of(Digest key) const { return fmt::format("{}/{:02x}", directory_, key.low % kShards); }

std::optional<std::string> DiskCache::find(Digest key) const {
  if (directory_.empty()) return std::nullopt;
  const File file(
      open((shard_of(key) + "/" + key.to_string()).c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  struct stat status{};
  // This is machine code, so only a file that nobody else could have written will do.
  if (file.descriptor() < 0 || fstat(file.descriptor(), &status) != 0 || !S_ISREG(status.st_mode) ||
      status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0 ||
      status.st_size <= static_cast<off_t>(sizeof(Digest)) || status.st_size > capacity_) {
    return std::nullopt;
  }
  std::string bytes(status.st_size, 0);
  if (read(file.descriptor(), bytes.data(), bytes.size()) != status.st_size) return std::nullopt;
  Digest stored;
  std::memcpy(&stored, bytes.data(), sizeof(stored));
  bytes.erase(0, sizeof(stored));
  if (stored != checksum(key, bytes)) return std::nullopt;
  futimens(file.descriptor(), nullptr);
  return bytes;
}

void DiskCache::store(Digest key, const std::string& object) const {
  if (directory_.empty()) return;
  const std::string shard = shard_of(key);
  std::error_code ignored;
  fs::create_directories(fs::path(directory_).parent_path(), ignored);
  for (const std::string& folder : {directory_, shard}) mkdir(folder.c_str(), S_IRWXU);
  // Other processes see the whole entry or none of it.
  std::string temporary = shard + "/partial-XXXXXX";
  const File file(mkostemp(temporary.data(), O_CLOEXEC));
  if (file.descriptor() < 0) return;
  const Digest sum = checksum(key, object);
  const std::string bytes = std::string(reinterpret_cast<const char*>(&sum), sizeof(sum)) + object;
  if (write(file.descriptor(), bytes.data(), bytes.size()) != length(bytes) ||
      rename(temporary.c_str(), (shard + "/" + key.to_string()).c_str()) != 0) {
    unlink(temporary.c_str());
  }
  evict(shard, capacity_ / static_cast<int64_t>(kShards));
}

DiskCache::Usage DiskCache::usage() const {
  Usage total;
  for (uint64_t shard = 0; shard < kShards && !directory_.empty(); ++shard) {
    for (const Entry& entry : list_entries(shard_of({shard, 0})))
      total = {total.entries + 1, total.bytes + entry.bytes};
  }
  return total;
}

void DiskCache::clear() const {
  for (uint64_t shard = 0; shard < kShards && !directory_.empty(); ++shard) evict(shard_of({shard, 0}), 0);
}

}  // namespace hotforge::runtime
