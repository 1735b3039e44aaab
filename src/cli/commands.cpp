#include <cstring>
#include <filesystem>

#include "aot/library.h"
#include "api/compiled.h"
#include "cli/inputs.h"
#include "cli/npz.h"
#include "cli/outputs.h"
#include "import/files.h"
#include "import/import.h"
#include "inspect/profile.h"
#include "pjrt/abi.h"
#include "runtime/disk_cache.h"
#include "runtime/gpu_program.h"
#include "runtime/trace.h"

namespace hotforge::cli {
namespace {

using inspect::format_seconds;

CompileOptions options_of(const Request& request) {
  if (!request.trace.empty()) runtime::trace_to_file(request.trace);
  CompileOptions options = request.options;
  if (request.device.empty()) return options;
  const int64_t device = index_of(kDeviceNames, request.device);
  require(device >= 0, "the device is '{}', and should be cpu, opencl or cuda", request.device);
  options.device = static_cast<Device>(device);
  return options;
}

/// What CMAKE_PREFIX_PATH needs: the library's own folder in the wheel, and otherwise one above it, as `lib` or
/// `lib/ARCH`.
std::string install_prefix() {
  std::filesystem::path folder = std::filesystem::path(plugin_path()).parent_path();
  for (int level = 0; level < 3; ++level, folder = folder.parent_path()) {
    if (std::error_code ignored; std::filesystem::exists(folder / "include/hotforge/hotforge.h", ignored) &&
                                 !std::filesystem::exists(folder / "CMakeLists.txt", ignored))
      return folder;
  }
  return "none: this library is not installed";
}

bool is_model(const Graph& graph) { return api::Access::data(graph).model != nullptr; }

Graph specialised(const Request& request, const Program& program) {
  const Graph& graph = program.graph;
  if (!is_model(graph) && request.inputs.empty() && request.dimensions.empty()) return graph;
  return graph.specialize(load_inputs(request, program, Missing::Generate));
}

/// For the commands that do not run the program.
Graph static_program(const Request& request) {
  const Program program = load_program(request, Missing::Generate);
  check_outputs(request, program.graph, Output::Program);
  return specialised(request, program);
}

using Call = std::function<std::vector<Tensor>()>;

/// The results of the call are in the graph's order.
Call compile(const Request& request, const Graph& program, const NamedTensors& inputs) {
  if (is_model(program) && request.plugin.empty()) {
    return [executable = JitCompiler(options_of(request)).compile(program), inputs] {
      return api::run_session(*api::Access::data(executable).session, inputs);
    };
  }
  const Graph graph = program.specialize(inputs);
  const std::vector<Tensor> ordered = api::Signature(graph).in_order(inputs);
  if (request.plugin.empty())
    return
        [executable = JitCompiler(options_of(request)).compile(graph), ordered] { return executable.execute(ordered); };
  const PjrtClient client(request.plugin);
  std::vector<int> ids;
  for (const PjrtDevice& device : client.devices()) {
    if (request.device.empty() || request.device == std::to_string(device.id) || request.device == client.platform())
      return [compiled = client.compile(graph, device), ordered] { return compiled.execute(ordered); };
    ids.push_back(device.id);
  }
  fail("{} has no device '{}'; its devices are: {}", request.plugin, request.device, fmt::join(ids, ", "));
}

std::string element_text(const Tensor& tensor, int64_t index) {
  const ir::DType dtype = ir::real_type(api::to_ir(tensor.dtype()));
  const auto part = [&](int64_t at) {
    uint64_t bits = 0;
    std::memcpy(&bits, static_cast<const std::byte*>(tensor.data()) + at * ir::byte_size(dtype), ir::byte_size(dtype));
    if (dtype == ir::DType::Bool) return std::string(bits != 0 ? "true" : "false");
    if (ir::is_integer(dtype))
      return ir::is_signed(dtype) ? fmt::to_string(ir::integer_value(dtype, bits)) : fmt::to_string(bits);
    const double value = ir::decode(dtype, bits);
    return dtype == ir::DType::F64 ? fmt::to_string(value) : fmt::to_string(static_cast<float>(value));
  };
  return tensor.dtype() >= DType::C64 ? fmt::format("({}, {})", part(2 * index), part(2 * index + 1)) : part(index);
}

void print_result(const std::string& name, const Tensor& tensor) {
  constexpr int64_t kShown = 16;
  std::vector<std::string> items;
  for (int64_t i = 0; i < std::min(tensor.type().elements(), kShown); ++i) items.push_back(element_text(tensor, i));
  if (tensor.type().elements() > kShown) items.emplace_back("...");
  fmt::print("{}: {} = [{}]\n", name, tensor.type().to_string(), fmt::join(items, ", "));
}

template <class Body>
double seconds_of(const Body& body) {
  const int64_t start = now();
  body();
  return 1e-9 * static_cast<double>(now() - start);
}

template <class Value>
void print_field(std::string_view name, const Value& value) {
  fmt::print("{:<14}{}\n", name, value);
}

void print_plugin(const std::string& path) {
  const PjrtClient client(path);
  print_field("platform", client.platform());
  print_field("PJRT API", fmt::format("{}.{}", client.api_version().first, client.api_version().second));
  for (const PjrtDevice& device : client.devices()) print_field(fmt::format("device {}", device.id), device.kind);
}

}  // namespace

void run(const Request& request) {
  const Program program = load_program(request, Missing::Fail);
  const Graph& graph = program.graph;
  check_outputs(request, graph);
  const std::vector<std::string>& names = graph.output_names();
  const bool one_array = request.output.ends_with(".npy");
  require(!one_array || names.size() == 1, "the program has {} results, and a .npy file holds one; use .npz",
          names.size());
  const std::vector<Tensor> results = compile(request, graph, load_inputs(request, program, Missing::Fail))();
  if (one_array) return results[0].save(request.output);
  std::vector<std::string> keys;
  for (size_t i = 0; i < results.size(); ++i) {
    if (request.output.empty()) print_result(names[i], results[i]);
    // Results without names get those of numpy.savez, so that they can be the next run's inputs.
    keys.push_back(is_model(graph) ? names[i] : fmt::format("arr_{}", i));
  }
  if (!request.output.empty()) write_npz(request.output, keys, results);
}

void opt(const Request& request) {
  Graph graph = static_program(request);
  const runtime::Options options = api::to_runtime(options_of(request));
  PassManager manager = request.passes.empty()
                            ? PassManager(static_cast<int>(options.level), static_cast<Device>(options.device))
                            : PassManager();
  for (const std::string& name : request.passes) manager.add(name);
  const int64_t before = ir::total_nodes(api::body_of(graph));
  const std::vector<PassReport> reports = manager.run(graph);
  fmt::print(stderr, "{:<18}{:>9}{:>9}{:>9}{:>11}\n", "pass", "removed", "fused", "modified", "time");
  for (const auto& [name, ran, stats, seconds] : reports) {
    fmt::print(stderr, "{:<18}{:>9}{:>9}{:>9}{:>11}\n", name, stats.nodes_removed, stats.nodes_fused,
               stats.nodes_modified, ran ? format_seconds(seconds) : "skipped");
  }
  fmt::print(stderr, "{} nodes before, {} after\n", before, ir::total_nodes(api::body_of(graph)));
  request.output.empty() ? fmt::print("{}", graph.to_stablehlo(request.print))
                         : graph.save(request.output, request.print);
}

void emit(const Request& request) {
  const Graph graph = static_program(request);
  CompileOptions options = options_of(request);
  const int64_t gpu = index_of(kDeviceNames, request.target);
  if (request.target != "kernel-ir") {
    const Device device = gpu >= 0 ? static_cast<Device>(gpu) : Device::Cpu;
    require(options.device.value_or(device) == device, "{} is not code for the device {}", request.target,
            request.device);
    options.device = device;
  }
  const KernelModule module = lower(graph, options);
  const runtime::Executable& lowered = *api::Access::data(module).lowered;
  if (request.target == "kernel-ir") return fmt::print("{}", module.to_string());
  if (gpu >= 0) return fmt::print("{}", lowered.gpu()->source());
  const auto format = request.target == "asm" ? native::Format::Assembly : native::Format::LlvmIr;
  fmt::print("{}", native::listing(lowered.plan(), lowered.options().isa, format));
}

void compile_library(const Request& given) {
  const aot::Destination destination(given.output);
  Request request = given;
  const std::vector<aot::SizeChoices> sizes = take_size_choices(request);
  require(sizes.empty() || request.inputs.empty(),
          "input files have fixed sizes, so --dim can give only one with them");
  const auto with_sizes = [&](const Dims& chosen) {
    Request each = request;
    for (size_t i = 0; i < sizes.size(); ++i) each.dimensions.push_back(fmt::format("{}={}", sizes[i].name, chosen[i]));
    return each;
  };
  Dims least;
  for (const aot::SizeChoices& size : sizes) least.push_back(size.values[0]);
  // A model is read once, so that all its programs share the weights. StableHLO gets its sizes as it is read.
  const Program program = load_program(with_sizes(least), Missing::Generate);
  check_outputs(request, program.graph, Output::Library);
  const auto graph_for = [&](const Dims& chosen) {
    const Request each = with_sizes(chosen);
    const bool is_at_hand = is_model(program.graph) || chosen == least;
    Graph graph = specialised(each, is_at_hand ? program : load_program(each, Missing::Generate));
    const api::GraphData& data = api::static_data(graph);
    if (!data.fixed_inputs.empty())
      fail(
          "the value of the input '{}' decides a shape, and a library has fixed shapes; make it a constant of the "
          "model",
          data.input_names[data.fixed_inputs.begin()->first]);
    return graph;
  };
  const Graph first = graph_for(least);
  const api::GraphData& data = api::static_data(first);
  const aot::Names names{data.input_names, data.output_names};
  runtime::Options options = api::options_for(first, api::to_runtime(options_of(request)));
  if (!request.isa.empty()) options.isa = aot::isa_named(request.isa);
  if (sizes.empty()) return aot::write_library(data.program.graph, {}, names, options, destination);
  aot::write_sized_library(
      sizes,
      [&](const Dims& chosen) { return api::static_data(chosen == least ? first : graph_for(chosen)).program.graph; },
      names, options, destination);
}

void bench(const Request& request) {
  std::optional<Program> program;
  print_field("read", format_seconds(seconds_of([&] { program = load_program(request, Missing::Generate); })));
  check_outputs(request, program->graph);
  const NamedTensors inputs = load_inputs(request, *program, Missing::Generate);
  Call call;
  print_field("compile", format_seconds(seconds_of([&] { call = compile(request, program->graph, inputs); })));
  print_field("first call", format_seconds(seconds_of(call)));
  inspect::warm_up([&] { call(); });
  constexpr size_t kLeastCalls = 3;
  constexpr size_t kMostCalls = 10'000'000;
  std::vector<double> times;
  for (double total = 0; times.size() < kLeastCalls || (total < request.seconds && times.size() < kMostCalls);)
    total += times.emplace_back(seconds_of(call));
  std::ranges::sort(times);
  print_field("steady call",
              fmt::format("{} (median of {}; fastest {}, 90th percentile {})", format_seconds(times[times.size() / 2]),
                          times.size(), format_seconds(times[0]), format_seconds(times[times.size() * 9 / 10])));
}

void explain(const Request& request) {
  const Program program = load_program(request, Missing::Generate);
  check_outputs(request, program.graph);
  const Call call = compile(request, program.graph, load_inputs(request, program, Missing::Generate));
  const std::vector<inspect::ProgramProfile> programs = inspect::profile([&] { call(); });
  fmt::print("{}", inspect::to_text(programs));
  if (!request.graphviz.empty()) import::write_file(request.graphviz, {inspect::to_graphviz(programs)});
}

void cache(const Request& request) {
  const std::string directory = runtime::Options::from_environment().cache_dir;
  const runtime::DiskCache disk(directory);
  if (request.action == "clear") disk.clear();
  const auto [entries, bytes] = disk.usage();
  require(request.action != "clear" || entries == 0, "cannot remove {} entries from {}", entries, directory);
  print_field("directory", directory.empty() ? "none: the disk cache is off" : directory);
  print_field("entries", entries);
  print_field("bytes", bytes);
  print_field("capacity", runtime::DiskCache::kCapacityBytes);
}

void info(const Request& request) {
  if (!request.plugin.empty()) return print_plugin(request.plugin);
  const runtime::Options options = runtime::Options::from_environment();
  print_field("version", HOTFORGE_VERSION);
  print_field("StableHLO", fmt::format("up to {}", fmt::join(import::kStablehloVersion, ".")));
  print_field("PJRT API", fmt::format("{}.{}", PJRT_API_MAJOR, PJRT_API_MINOR));
  print_field("plugin", plugin_path());
  print_field("prefix", install_prefix());
  print_field("processor", native::host_description());
  print_field("ISA", isa_name(options.isa));
  print_field("threads", options.threads);
  print_field("tier", runtime::kTierNames[static_cast<int>(options.tier)]);
  print_field("level", static_cast<int>(options.level));
  print_field("cache", options.cache_dir.empty() ? "off" : options.cache_dir);
  print_field("device", device_name(options.device));
  for (const DeviceKind device : {DeviceKind::OpenCl, DeviceKind::Cuda}) {
    try {
      print_field(device_name(device), drivers::Driver::open(device).description());
    } catch (const Error& error) {
      print_field(device_name(device), fmt::format("not available: {}", error.what()));
    }
  }
}

}  // namespace hotforge::cli
