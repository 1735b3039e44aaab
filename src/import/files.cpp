#include "import/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <memory>
#include <random>

#include "support/error.h"

namespace hotforge::import {
namespace {

namespace fs = std::filesystem;
using File = std::unique_ptr<FILE, decltype(&std::fclose)>;

/// As many as Linux follows.
constexpr int kMaxLinks = 40;

[[noreturn]] void cannot_write(const std::string& path) { fail("cannot write {}: {}", path, std::strerror(errno)); }

/// The name to replace, which need not exist yet. Empty for a pipe, a device or an open descriptor such as /dev/stdout.
fs::path name_to_replace(const std::string& path) {
  std::error_code error;
  fs::path name = path;
  for (int links = 0; links < kMaxLinks && fs::is_symlink(name, error); ++links) {
    if (fs::canonical(name.parent_path(), error).string().starts_with("/proc/")) return {};
    name = name.parent_path() / fs::read_symlink(name, error);
  }
  return fs::is_other(name, error) ? fs::path() : name;
}

/// A new file beside the one that it will replace. It is removed unless it gets that far.
class Draft {
 public:
  Draft(const std::string& path, fs::path target) : target_(std::move(target)) {
    // Nothing that hotforge writes is a model, so such a name could only destroy one.
    require(!path.ends_with(".onnx"), "cannot write {}: hotforge does not write ONNX models", path);
    replaces_ = stat(target_.c_str(), &old_) == 0;
    if (replaces_ && S_ISDIR(old_.st_mode)) errno = EISDIR;
    if (replaces_ ? S_ISDIR(old_.st_mode) || access(target_.c_str(), W_OK) != 0 : errno != ENOENT) cannot_write(path);
    std::random_device random;
    name_ = target_.parent_path() / fmt::format(".hotforge-{:08x}{:08x}", random(), random());
    file_ = open(name_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, replaces_ ? S_IRUSR | S_IWUSR : DEFFILEMODE);
    if (file_ < 0) cannot_write(path);
  }
  ~Draft() {
    close(file_);
    unlink(name_.c_str());
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  const std::string& name() const { return name_; }

  bool publish() const {
    if (replaces_) {
      // Only root may keep another user's file theirs, and not every file system has modes.
      std::ignore = fchown(file_, geteuid() == 0 ? old_.st_uid : geteuid(), old_.st_gid);
      fchmod(file_, old_.st_mode & ACCESSPERMS);
    }
    return fsync(file_) == 0 && std::rename(name_.c_str(), target_.c_str()) == 0;
  }

 private:
  fs::path target_;
  struct stat old_{};
  bool replaces_;
  std::string name_;
  int file_;
};

}  // namespace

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
  write_file_with(path, [&](const std::string& name) {
    File file(std::fopen(name.c_str(), "wbe"), std::fclose);
    bool good = file != nullptr;
    for (const std::string_view piece : pieces)
      good = good && (piece.empty() || std::fwrite(piece.data(), piece.size(), 1, file.get()) == 1);
    return good && std::fclose(file.release()) == 0;
  });
}

void write_file_with(const std::string& path, FunctionRef<bool(const std::string&)> write) {
  if (fs::path target = name_to_replace(path); !target.empty()) {
    const Draft draft(path, std::move(target));
    if (!write(draft.name()) || !draft.publish()) cannot_write(path);
  } else if (!write(path)) {
    cannot_write(path);
  }
}

void check_writable(const std::string& path) {
  if (fs::path target = name_to_replace(path); !target.empty()) const Draft trial(path, std::move(target));
}

}  // namespace hotforge::import
