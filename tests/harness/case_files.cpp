#include "harness/case_files.h"

#include <iterator>
#include <sstream>

#include "import/files.h"
#include "support/settings.h"

namespace hotforge::tests {
namespace { constexpr std::string_view kMarker = "// expected:\n"; }  // namespace

std::string CaseFile::compare(const std::string& printed) const {
  std::string wanted = source.substr(0, source.find(kMarker)).append(kMarker);
  std::istringstream lines(printed);
  for (std::string line; std::getline(lines, line);) wanted += line.empty() ? "//\n" : "// " + line + "\n";
  if (wanted == source) return "";
  if (!flag_setting("REFRESH", false))
    return fmt::format("{} now gives this; REFRESH=1 accepts it:\n{}", path, printed);
  import::write_file(path, {wanted});
  return "";
}

std::vector<CaseFile> case_files(const std::string& folder) {
  std::vector<CaseFile> files;
  for (const auto& entry : std::filesystem::directory_iterator(TESTS_DIR "/" + folder)) {
    const std::string source = import::read_file(entry.path());
    std::istringstream words(source.substr(0, source.find('\n')).substr(source.find(':') + 1));
    files.push_back({entry.path(), {std::istream_iterator<std::string>(words), {}}, source});
  }
  return files;
}

}  // namespace hotforge::tests
