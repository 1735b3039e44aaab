#pragma once

#include <string>
#include <vector>

/// Tests that are text files: a line of words after `// NAME:`, a program, and then what is expected of it, as
/// comments.
namespace hotforge::tests {

struct CaseFile {
  std::string path;
  std::vector<std::string> words;
  std::string source;

  /// With REFRESH=1 in the environment it rewrites the file instead. Returns a complaint, or nothing.
  std::string compare(const std::string& printed) const;
};

/// `folder` is below tests/.
std::vector<CaseFile> case_files(const std::string& folder);

}  // namespace hotforge::tests
