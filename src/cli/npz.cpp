#include "cli/npz.h"

#include <minizip/unzip.h>
#include <minizip/zip.h>

#include <cstring>

#include "api/access.h"
#include "import/files.h"
#include "import/npy.h"

namespace hotforge::cli {
namespace {

constexpr size_t kChunk = 1 << 20;
constexpr std::string_view kSuffix = ".npy";

bool write_all(zipFile zip, std::string_view bytes) {
  for (size_t at = 0; at < bytes.size(); at += kChunk) {
    if (zipWriteInFileInZip(zip, bytes.data() + at, std::min(kChunk, bytes.size() - at)) != ZIP_OK) return false;
  }
  return true;
}

bool write_zip(const std::string& path, const std::vector<std::string>& names, const std::vector<Tensor>& arrays) {
  std::vector<std::string> headers;
  for (const Tensor& array : arrays) headers.push_back(import::npy_header(api::to_ir(array.type())));
  zipFile zip = zipOpen64(path.c_str(), APPEND_STATUS_CREATE);
  bool good = zip != nullptr;
  // A fixed date makes equal results equal files.
  const zip_fileinfo details{.tmz_date = {.tm_mday = 1, .tm_year = 1980}};
  constexpr int kUtf8Names = 1 << 11;
  for (size_t i = 0; good && i < arrays.size(); ++i) {
    const std::string_view data(static_cast<const char*>(arrays[i].data()), arrays[i].type().bytes());
    good =
        zipOpenNewFileInZip4_64(zip, (names[i] + ".npy").c_str(), &details, nullptr, 0, nullptr, 0, nullptr, 0, 0, 0, 0,
                                0, 0, nullptr, 0, 0, kUtf8Names, static_cast<int>(data.size() > INT32_MAX)) == ZIP_OK &&
        write_all(zip, headers[i]) && write_all(zip, data) && zipCloseFileInZip(zip) == ZIP_OK;
  }
  return zip != nullptr && zipClose(zip, nullptr) == ZIP_OK && good;
}

}  // namespace

std::vector<std::pair<std::string, std::string>> read_npz(const std::string& path) {
  errno = 0;
  const std::unique_ptr<void, decltype(&unzClose)> zip(unzOpen64(path.c_str()), unzClose);
  if (!zip) fail("cannot read {}: {}", path, errno != 0 ? std::strerror(errno) : "it is not a zip file");
  std::vector<std::pair<std::string, std::string>> arrays;
  std::string buffer(kChunk, 0);
  for (int status = unzGoToFirstFile(zip.get()); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(zip.get())) {
    constexpr size_t kLongestName = 1 << 16;
    require(status == UNZ_OK &&
                unzGetCurrentFileInfo64(zip.get(), nullptr, buffer.data(), kLongestName, nullptr, 0, nullptr, 0) ==
                    UNZ_OK &&
                unzOpenCurrentFile(zip.get()) == UNZ_OK,
            "{} is damaged", path);
    auto& [name, bytes] = arrays.emplace_back(buffer.substr(0, buffer.find('\0')), "");
    int got = 0;
    while ((got = unzReadCurrentFile(zip.get(), buffer.data(), kChunk)) > 0) bytes.append(buffer, 0, got);
    require(got == 0 && unzCloseCurrentFile(zip.get()) == UNZ_OK, "{} in {} is damaged", name, path);
    if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());
  }
  return arrays;
}

void write_npz(const std::string& path, const std::vector<std::string>& names, const std::vector<Tensor>& arrays) {
  import::write_file_with(path, [&](const std::string& draft) { return write_zip(draft, names, arrays); });
}

}  // namespace hotforge::cli
