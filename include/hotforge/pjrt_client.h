#pragma once

#include <variant>

#include "hotforge/graph.h"

namespace hotforge {

namespace api {
class PluginClient;
class PluginProgram;
}  // namespace api

struct PjrtDevice {
  int id = 0;
  std::string kind;
};

/// A graph compiled by a PJRT plugin. Any number of threads may use it at once, and it may outlive its client.
class HOTFORGE_API CompiledXla {
 public:
  /// Copies the inputs to the device, runs, and copies the outputs back.
  std::vector<Tensor> execute(const std::vector<Tensor>& inputs) const;

 private:
  friend class PjrtClient;
  explicit CompiledXla(std::shared_ptr<const api::PluginProgram> program) : program_(std::move(program)) {}
  std::shared_ptr<const api::PluginProgram> program_;
};

/// A client of any PJRT plugin, such as XLA's for CPUs, GPUs or TPUs.
class HOTFORGE_API PjrtClient {
 public:
  using Options = std::map<std::string, std::variant<std::string, int64_t, std::vector<int64_t>, float, bool>>;

  /// Loads the library, which stays loaded. The plugin defines the options.
  explicit PjrtClient(const std::string& plugin_path, const Options& options = {});

  std::string platform() const;
  /// Major and minor.
  std::pair<int, int> api_version() const;
  /// Those of this process.
  std::vector<PjrtDevice> devices() const;

  /// For the first device.
  CompiledXla compile(const Graph& graph) const;
  CompiledXla compile(const Graph& graph, const PjrtDevice& device) const;

 private:
  std::shared_ptr<const api::PluginClient> client_;
};

/// The path of hotforge's own plugin.
HOTFORGE_API std::string plugin_path();

}  // namespace hotforge
