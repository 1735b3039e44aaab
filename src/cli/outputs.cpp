#include "cli/outputs.h"

#include <filesystem>
#include <fstream>

#include "aot/library.h"
#include "api/onnx_model.h"
#include "cli/inputs.h"
#include "import/files.h"

namespace hotforge::cli {
namespace {

namespace fs = std::filesystem;

enum class Format : uint8_t { Other, Text, Npy, Npz };

struct File {
  std::string path;
  Format format = Format::Other;
};

/// Bytecode and serialized exports have a zero byte among their first few.
bool is_text(const std::string& path) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return false;
  std::array<char, 256> start{};
  std::ifstream file(path, std::ios::binary);
  file.read(start.data(), start.size());
  return !contains(std::span(start.data(), file.gcount()), '\0');
}

std::vector<File> files_read(const Request& request, const Graph& graph) {
  const auto& model = api::Access::data(graph).model;
  const std::string program = request.program == "-" ? "/dev/stdin" : request.program;
  std::vector<File> files = {{program, !model && is_text(program) ? Format::Text : Format::Other}, {request.plugin}};
  if (model) {
    for (const fs::path& weights : model->session->weight_files()) files.push_back({weights});
  }
  for (const std::string& argument : request.inputs) {
    const InputFile input(argument);
    files.push_back({input.path, input.is_archive() ? Format::Npz : Format::Npy});
  }
  return files;
}

/// Under any names, and also if the file is still to be made.
bool is_same_file(const std::string& a, const std::string& b) {
  std::error_code ignored;
  if (a.empty() || b.empty()) return false;
  if (fs::exists(a, ignored)) return fs::is_regular_file(a, ignored) && fs::equivalent(a, b, ignored);
  return fs::weakly_canonical(fs::absolute(a), ignored) == fs::weakly_canonical(fs::absolute(b), ignored);
}

}  // namespace

void check_outputs(const Request& request, const Graph& graph, Output output) {
  const Format arrays = request.output.ends_with(".npy") ? Format::Npy : Format::Npz;
  const std::vector<File> written = {
      {request.output, output == Output::Program   ? Format::Text
                       : output == Output::Library ? Format::Other
                                                   : arrays},
      {output == Output::Library ? aot::Destination(request.output).header : ""},
      {request.graphviz},
      {request.trace.empty() ? runtime::Options::from_environment().trace_file : request.trace}};
  const std::vector<File> read = files_read(request, graph);
  for (auto file = written.begin(); file != written.end(); ++file) {
    if (file->path.empty()) continue;
    for (const File& input : read) {
      require((file->format != Format::Other && file->format == input.format) || !is_same_file(input.path, file->path),
              "writing {} would replace the input {} by a file of another format", file->path, input.path);
    }
    for (auto earlier = written.begin(); earlier != file; ++earlier)
      require(!is_same_file(earlier->path, file->path), "two outputs go to {}", file->path);
    import::check_writable(file->path);
  }
}

}  // namespace hotforge::cli
