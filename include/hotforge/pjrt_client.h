#pragma once

#include <variant>

#include "hotforge/graph.h"

namespace hotforge {

namespace api {
class PluginBuffer;
class PluginClient;
class PluginProgram;
}  // namespace api

struct PjrtDevice {
  int id = 0;
  std::string kind;
};

/// An array on a plugin's device, which may still be being computed. Its copies share it, and nothing changes it.
class HOTFORGE_API DeviceBuffer {
 public:
  const TensorType& type() const;
  int device_id() const;
  bool is_ready() const;
  /// These two wait, and throw if the call that computes it has failed.
  void wait() const;
  Tensor to_host() const;

 private:
  friend struct api::Access;
  explicit DeviceBuffer(std::shared_ptr<const api::PluginBuffer> data) : data_(std::move(data)) {}
  std::shared_ptr<const api::PluginBuffer> data_;
};

/// A graph compiled by a PJRT plugin. Any number of threads may use it at once, and it may outlive its client.
class HOTFORGE_API CompiledXla {
 public:
  /// Copies the inputs to the device, runs, and copies the outputs back.
  std::vector<Tensor> execute(const std::vector<Tensor>& inputs) const;
  /// Copies nothing, and returns as soon as the plugin has taken the call.
  std::vector<DeviceBuffer> execute_async(const std::vector<DeviceBuffer>& inputs) const;
  /// For `PjrtClient::deserialize`.
  std::string serialize() const;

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
  /// For the device that it was compiled for.
  CompiledXla deserialize(std::string_view bytes) const;

  /// The tensor may change or go as soon as this returns.
  DeviceBuffer to_device(const Tensor& tensor) const;
  DeviceBuffer to_device(const Tensor& tensor, const PjrtDevice& device) const;

 private:
  std::shared_ptr<const api::PluginClient> client_;
};

/// The path of hotforge's own plugin.
HOTFORGE_API std::string plugin_path();

}  // namespace hotforge
