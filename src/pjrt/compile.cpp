// Compiling, loading and describing executables.

#include "devices/launch.h"
#include "ir/cost.h"
#include "ir/print.h"
#include "passes/rewrite.h"
#include "pjrt/compiled.h"
#include "pjrt/serialized.h"
#include "runtime/program_cache.h"

namespace hotforge::pjrt {
namespace {

thread_local bool program_text_wanted = false;

std::shared_ptr<const Compiled> compile(std::string_view source, std::string_view options_bytes,
                                        const CompileOptions& options, const PJRT_Client* client,
                                        int64_t local_devices) {
  runtime::Options runtime_options = client != nullptr ? client->options : runtime::Options::from_environment();
  runtime_options.threads = devices::threads_per_device(runtime_options.threads, local_devices);
  return std::make_shared<const Compiled>(
      partition::read_program(source, "<program>", options.devices, options.freedom), source, options_bytes,
      runtime_options, client == nullptr || client->offers_optimized_program);
}

std::string_view source_of(const PJRT_Program& program) {
  require(has_field(program, program.format_size), "the PJRT_Program is too short");
  const std::string_view format = text_of(program.format, program.format_size);
  require(format == "mlir", "the program's format is '{}', and hotforge reads only 'mlir'", format);
  return text_of(program.code, program.code_size);
}

void assign_devices(PJRT_LoadedExecutable& loaded, const CompileOptions& options) {
  const PJRT_Client& client = *loaded.client;
  require(options.devices.total() <= length(client.devices),
          "the program needs {} devices, and there are {} (HOTFORGE_NUM_DEVICES)", options.devices.total(),
          client.devices.size());
  loaded.assignment =
      options.assignment.empty() ? default_assignment(client, options.devices.total()) : options.assignment;
  std::vector<bool> taken(client.devices.size());
  for (const int64_t id : loaded.assignment) {
    require(id >= 0 && id < length(taken) && !taken[id], "the assignment {} does not name distinct devices below {}",
            loaded.assignment, taken.size());
    taken[id] = true;
    loaded.processes.push_back(client.devices[id]->description->process);
    if (client.devices[id]->local_id >= 0) loaded.addressable.push_back(client.devices[id]);
  }
}

PJRT_LoadedExecutable* compile_and_load(std::string_view source, std::string_view options_bytes, PJRT_Client& client) {
  const CompileOptions options = read_compile_options(options_bytes);
  auto loaded = std::make_unique<PJRT_LoadedExecutable>(nullptr, &client);
  assign_devices(*loaded, options);
  loaded->compiled = compile(source, options_bytes, options, &client, length(loaded->addressable));
  for (PJRT_Device* device : loaded->addressable) {
    std::vector<PJRT_Memory*>& memories = loaded->output_memories.emplace_back();
    for (const std::string& kind : loaded->compiled->memory_kinds) {
      auto* const memory = std::ranges::find(device->storage, kind, &PJRT_Memory::kind);
      require(memory != device->storage.end(), "there is no memory of kind {}", kind);
      memories.push_back(memory);
    }
  }
  return loaded.release();
}

/// A null list says that there are none.
template <class Args>
size_t give_shardings(const Compiled::Signature& signature, Args& args) {
  args.shardings = signature.sharding_pointers.data();
  args.sharding_sizes = signature.sharding_sizes.data();
  return signature.shardings.size();
}

template <class Args>
const Compiled& compiled_of(const Args& args) {
  return *use(args.executable).compiled;
}

int64_t total_bytes(const std::vector<ir::Type>& types) {
  int64_t total = 0;
  for (const ir::Type& type : types) total += type.bytes();
  return total;
}

}  // namespace

Compiled::Signature::Signature(std::vector<ir::Type> list, const std::vector<partition::Distribution>& distributions,
                               int64_t partitions)
    : types(std::move(list)) {
  for (const ir::Type& type : types) {
    element_types.push_back(buffer_type(type.dtype));
    append(dims, type.dims);
    ranks.push_back(type.dims.size());
    layouts.push_back({type.rank()});
  }
  for (PJRT_Layouts_MemoryLayout& layout : layouts) layout_pointers.push_back(&layout);
  for (const partition::Distribution& distribution : distributions)
    shardings.push_back(write_sharding(distribution, partitions));
  for (const std::string& sharding : shardings) {
    sharding_pointers.push_back(sharding.data());
    sharding_sizes.push_back(sharding.size());
  }
}

Compiled::Compiled(partition::Partitioned partitioned, std::string_view source_bytes, std::string_view options_bytes,
                   const runtime::Options& runtime_options, bool offers_program)
    : name(partitioned.program.name),
      source(source_bytes),
      compile_options(options_bytes),
      offers_optimized_program(offers_program),
      devices(partitioned.devices),
      parameters(partitioned.program.graph.parameter_types(), partitioned.parameters, devices.partitions),
      outputs(partitioned.program.graph.types(partitioned.program.graph.results), partitioned.results,
              devices.partitions),
      donated(partitioned.program.donated),
      memory_kinds(partitioned.program.memory_kinds) {
  for (std::string& kind : memory_kinds) {
    if (kind.empty()) kind = "device";
    memory_kind_pointers.push_back(kind.data());
    memory_kind_sizes.push_back(kind.size());
  }
  const Digest digest = ir::digest(partitioned.program);
  fingerprint = digest.to_string();
  if (devices.total() > 1) {
    const std::string layout = fmt::format("{} {} {}", devices.total(), fmt::join(parameters.shardings, ","),
                                           fmt::join(outputs.shardings, ","));
    fingerprint += Digest::of(layout.data(), layout.size()).to_string();
  }
  executable = runtime::ProgramCache::instance().compile(std::move(partitioned.program), digest, runtime_options);
  pace.emplace(*executable);
}

void call(PJRT_Client_Compile_Args& args) {
  args.executable = compile_and_load(source_of(use(args.program)),
                                     text_of(args.compile_options, args.compile_options_size), use(args.client));
}

void call(PJRT_Compile_Args& args) {
  use(args.topology);
  const std::string_view bytes = text_of(args.compile_options, args.compile_options_size);
  args.executable =
      new PJRT_Executable{compile(source_of(use(args.program)), bytes, read_compile_options(bytes), args.client, 1)};
}

void call(PJRT_Executable_Serialize_Args& args) {
  give_bytes(serialize({compiled_of(args).source, compiled_of(args).compile_options}), args, args.serialized_executable,
             args.serialized_executable_deleter);
}

void call(PJRT_Executable_DeserializeAndLoad_Args& args) {
  Serialized contents = deserialize(text_of(args.serialized_executable, args.serialized_executable_size));
  if (has_field(args, args.overridden_serialized_compile_options_size) &&
      args.overridden_serialized_compile_options_size > 0) {
    contents.compile_options =
        text_of(args.overridden_serialized_compile_options, args.overridden_serialized_compile_options_size);
  }
  args.loaded_executable = compile_and_load(contents.program, contents.compile_options, use(args.client));
}

void call(PJRT_Executable_GetCompileOptions_Args& args) {
  give_bytes(compiled_of(args).compile_options, args, args.serialized_compile_options,
             args.serialized_compile_options_deleter);
}

void call(PJRT_Executable_Destroy_Args& args) { delete args.executable; }
void call(PJRT_Executable_Name_Args& args) {
  give_text(compiled_of(args).name, args.executable_name, args.executable_name_size);
}
void call(PJRT_Executable_NumOutputs_Args& args) { args.num_outputs = compiled_of(args).outputs.types.size(); }
void call(PJRT_Executable_SizeOfGeneratedCodeInBytes_Args& args) {
  args.size_in_bytes = compiled_of(args).executable->native_bytes();
}
void call(PJRT_Executable_Fingerprint_Args& args) {
  give_text(compiled_of(args).fingerprint, args.executable_fingerprint, args.executable_fingerprint_size);
}

void call(PJRT_Executable_NumReplicas_Args& args) { args.num_replicas = compiled_of(args).devices.replicas; }
void call(PJRT_Executable_NumPartitions_Args& args) { args.num_partitions = compiled_of(args).devices.partitions; }

void call(PJRT_Shardings_PJRT_Executable_ParameterShardings_Args& args) {
  args.num_parameters = give_shardings(compiled_of(args).parameters, args);
}

void call(PJRT_Shardings_PJRT_Executable_OutputShardings_Args& args) {
  args.num_outputs = give_shardings(compiled_of(args).outputs, args);
}

void call(PJRT_Executable_OutputElementTypes_Args& args) {
  args.output_types = const_cast<PJRT_Buffer_Type*>(compiled_of(args).outputs.element_types.data());
  args.num_output_types = compiled_of(args).outputs.types.size();
}

void call(PJRT_Executable_OutputDimensions_Args& args) {
  const Compiled::Signature& outputs = compiled_of(args).outputs;
  args.num_outputs = outputs.types.size();
  args.dims = outputs.dims.data();
  args.dim_sizes = outputs.ranks.data();
}

void call(PJRT_Executable_OutputMemoryKinds_Args& args) {
  const Compiled& compiled = compiled_of(args);
  args.num_outputs = compiled.memory_kinds.size();
  args.memory_kinds = compiled.memory_kind_pointers.data();
  args.memory_kind_sizes = compiled.memory_kind_sizes.data();
}

void call(PJRT_Layouts_PJRT_Executable_GetOutputLayouts_Args& args) {
  args.layouts = const_cast<PJRT_Layouts_MemoryLayout**>(compiled_of(args).outputs.layout_pointers.data());
  args.num_outputs = compiled_of(args).outputs.types.size();
}

void call(PJRT_Layouts_PJRT_Executable_GetParameterLayouts_Args& args) {
  args.layouts = const_cast<PJRT_Layouts_MemoryLayout**>(compiled_of(args).parameters.layout_pointers.data());
  args.num_parameters = compiled_of(args).parameters.types.size();
}

void call(PJRT_Executable_GetCostAnalysis_Args& args) {
  const Compiled& compiled = compiled_of(args);
  std::call_once(compiled.analysed, [&] {
    const ir::Cost cost = ir::count_operations(compiled.executable->graph());
    double bytes = 0;
    kernel::for_each_step(compiled.executable->plan().steps, [&](const kernel::Step& step) {
      for (const kernel::Access& access : step.accesses)
        bytes += step.blocks.empty() ? static_cast<double>(access.bytes) : 0;
    });
    for (const auto& [name, value] :
         {std::pair{"flops", cost.flops}, {"transcendentals", cost.transcendentals}, {"bytes accessed", bytes}}) {
      compiled.costs.emplace_back(named_value(name, PJRT_NamedValue_kFloat)).float_value = static_cast<float>(value);
    }
  });
  args.properties = compiled.costs.data();
  args.num_properties = compiled.costs.size();
}

void call(PJRT_Executable_GetCompiledMemoryStats_Args& args) {
  const Compiled& compiled = compiled_of(args);
  const kernel::Plan& plan = compiled.executable->plan();
  args.generated_code_size_in_bytes = compiled.executable->native_bytes();
  args.argument_size_in_bytes = total_bytes(compiled.parameters.types);
  args.output_size_in_bytes = total_bytes(compiled.outputs.types);
  args.temp_size_in_bytes = plan.arena_bytes;
  args.alias_size_in_bytes = 0;
  for (const kernel::StorageId id : plan.results)
    args.alias_size_in_bytes +=
        plan.storages[id].kind == kernel::Storage::Kind::Parameter ? plan.storages[id].bytes : 0;
  if (has_field(args, args.host_temp_size_in_bytes)) {
    args.host_generated_code_size_in_bytes = args.host_argument_size_in_bytes = args.host_output_size_in_bytes = 0;
    args.host_alias_size_in_bytes = args.host_temp_size_in_bytes = 0;
  }
  const int64_t peak =
      args.argument_size_in_bytes + args.output_size_in_bytes + args.temp_size_in_bytes - args.alias_size_in_bytes;
  if (has_field(args, args.peak_memory_in_bytes)) args.peak_memory_in_bytes = peak;
  if (has_field(args, args.total_size_in_bytes)) args.total_size_in_bytes = peak;
}

void want_program_text(bool wanted) { program_text_wanted = wanted; }

void call(PJRT_Executable_OptimizedProgram_Args& args) {
  if (!compiled_of(args).offers_optimized_program && !program_text_wanted)
    unsupported("this client was made with optimized_program off");
  PJRT_Program& program = use(args.program);
  require(has_field(program, program.format_size), "the PJRT_Program is too short");
  // The client parses this, and a custom call of StableHLO has no region.
  ir::Graph graph = compiled_of(args).executable->graph();
  passes::for_each_graph(graph, [](ir::Graph& each) {
    for (ir::Node& node : each.nodes) {
      if (node.op == ir::Op::Attention) node = passes::with_regions(std::move(node), {});
    }
  });
  const std::string text = ir::print(graph);
  give_text("mlir", program.format, program.format_size);
  if (program.code != nullptr) {
    require(program.code_size >= text.size(), "the program needs {} bytes, and has room for {}", text.size(),
            program.code_size);
    text.copy(program.code, text.size());
  }
  program.code_size = text.size();
}

void call(PJRT_LoadedExecutable_Destroy_Args& args) { delete args.executable; }
void call(PJRT_LoadedExecutable_GetExecutable_Args& args) {
  args.executable = new PJRT_Executable{use(args.loaded_executable).compiled};
}
void call(PJRT_LoadedExecutable_Delete_Args& args) { use(args.executable).deleted = true; }
void call(PJRT_LoadedExecutable_IsDeleted_Args& args) { args.is_deleted = use(args.executable).deleted; }
void call(PJRT_LoadedExecutable_Fingerprint_Args& args) {
  give_text(compiled_of(args).fingerprint, args.executable_fingerprint, args.executable_fingerprint_size);
}

void call(PJRT_LoadedExecutable_AddressableDevices_Args& args) {
  args.addressable_devices = use(args.executable).addressable.data();
  args.num_addressable_devices = args.executable->addressable.size();
}

void call(PJRT_LoadedExecutable_GetDeviceAssignment_Args& args) {
  const PJRT_LoadedExecutable& loaded = use(args.executable);
  give_bytes(write_assignment(loaded.compiled->devices, loaded.assignment), args, args.serialized_device_assignment,
             args.serialized_device_assignment_deleter);
}

}  // namespace hotforge::pjrt
