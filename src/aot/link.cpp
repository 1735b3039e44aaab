#include "aot/link.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>

#include "import/files.h"
#include "support/error.h"

namespace hotforge::aot {
namespace {

namespace fs = std::filesystem;

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::error_code error;
    const fs::path parent = fs::temp_directory_path(error);
    require(!error, "there is no folder for temporary files: {}", error.message());
    path_ = fs::absolute(parent) / "hotforge-XXXXXX";
    if (mkdtemp(path_.data()) == nullptr) fail("cannot make a folder in {}: {}", parent.string(), std::strerror(errno));
  }
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  std::string operator/(std::string_view name) const { return fmt::format("{}/{}", path_, name); }

 private:
  std::string path_;
};

/// With no shell. What it prints goes to `log`, and into the error if it fails.
void run_tool(std::vector<std::string> words, const std::string& log) {
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  require(error == 0, "a library is linked by the system's {}, which cannot be run: {}", words[0],
          std::strerror(error));
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (status != 0) fail("{} could not link the library: {}", words[0], import::read_file(log));
}

}  // namespace

std::string link(const std::string& object, bool is_static) {
  const TemporaryFolder folder;
  const std::string program = folder / "program.o";
  const std::string runtime = folder / "hotforge_runtime.o";
  const std::string library = folder / "library";
  import::write_file(program, {object});
  import::write_file(runtime, {runtime_object()});
  if (is_static) {
    run_tool({"ar", "rcsD", library, program, runtime}, folder / "log");
  } else {
    // The runtime's threads outlive a dlclose. The program comes last, so that its weights lie beyond all that code
    // reaches.
    run_tool({"cc", "-shared", "-Wl,-z,defs,-z,nodelete,-z,now,-z,noexecstack", "-o", library, runtime, program, "-lm",
              "-pthread"},
             folder / "log");
  }
  return import::read_file(library);
}

}  // namespace hotforge::aot
