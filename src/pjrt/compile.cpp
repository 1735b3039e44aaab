// Compiling, loading and describing executables.

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "import/import.h"
#include "ir/cost.h"
#include "ir/print.h"
#include "pjrt/compiled.h"
#include "pjrt/serialized.h"
#include "runtime/program_cache.h"

namespace hotforge::pjrt {
namespace {

/// Reads the numbers of replicas and partitions from a CompileOptionsProto.
void require_one_device(std::string_view options) {
  constexpr int kBuildOptions = 3;
  constexpr int kReplicas = 4;
  constexpr int kPartitions = 5;
  using protozero::pbf_wire_type;
  try {
    for (protozero::pbf_reader outer(options.data(), options.size());
         outer.next(kBuildOptions, pbf_wire_type::length_delimited);) {
      for (protozero::pbf_reader build = outer.get_message(); build.next();) {
        if ((build.tag() != kReplicas && build.tag() != kPartitions) || build.wire_type() != pbf_wire_type::varint) {
          build.skip();
        } else if (const int64_t count = build.get_int64(); count > 1) {
          unsupported("the program needs {} devices, and hotforge has one", count);
        }
      }
    }
  } catch (const protozero::exception&) {
    fail("the compile options are not a valid CompileOptionsProto");
  }
}

std::shared_ptr<const Compiled> compile(std::string_view source, std::string_view options, const PJRT_Client* client) {
  require_one_device(options);
  return std::make_shared<const Compiled>(import::read_program(source), source, options, client);
}

std::shared_ptr<const Compiled> compile(const PJRT_Program& program, std::string_view options,
                                        const PJRT_Client* client) {
  require(has_field(program, program.format_size), "the PJRT_Program is too short");
  const std::string_view format = text_of(program.format, program.format_size);
  require(format == "mlir", "the program's format is '{}', and hotforge reads only 'mlir'", format);
  return compile(text_of(program.code, program.code_size), options, client);
}

PJRT_LoadedExecutable* load(std::shared_ptr<const Compiled> compiled, PJRT_Client& client) {
  std::vector<PJRT_Memory*> memories;
  for (const std::string& kind : compiled->memory_kinds) {
    auto* const memory = std::ranges::find(client.memories, kind, &PJRT_Memory::kind);
    require(memory != client.memories.end(), "there is no memory of kind {}", kind);
    memories.push_back(memory);
  }
  return new PJRT_LoadedExecutable{std::move(compiled), &client, std::move(memories)};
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

Compiled::Signature::Signature(std::vector<ir::Type> list) : types(std::move(list)) {
  for (const ir::Type& type : types) {
    element_types.push_back(buffer_type(type.dtype));
    append(dims, type.dims);
    ranks.push_back(type.dims.size());
    layouts.push_back({type.rank()});
  }
  for (PJRT_Layouts_MemoryLayout& layout : layouts) layout_pointers.push_back(&layout);
}

Compiled::Compiled(ir::Program program, std::string_view source_bytes, std::string_view options_bytes,
                   const PJRT_Client* client)
    : name(program.name),
      source(source_bytes),
      compile_options(options_bytes),
      offers_optimized_program(client == nullptr || client->offers_optimized_program),
      parameters(program.graph.parameter_types()),
      outputs(program.graph.types(program.graph.results)),
      donated(program.donated),
      memory_kinds(program.memory_kinds) {
  for (std::string& kind : memory_kinds) {
    if (kind.empty()) kind = "device";
    memory_kind_pointers.push_back(kind.data());
    memory_kind_sizes.push_back(kind.size());
  }
  const Digest digest = ir::digest(program);
  fingerprint = digest.to_string();
  executable = runtime::ProgramCache::instance().compile(
      std::move(program), digest, client != nullptr ? client->options : runtime::Options::from_environment());
}

void call(PJRT_Client_Compile_Args& args) {
  args.executable =
      load(compile(use(args.program), text_of(args.compile_options, args.compile_options_size), &use(args.client)),
           use(args.client));
}

void call(PJRT_Compile_Args& args) {
  use(args.topology);
  args.executable = new PJRT_Executable{
      compile(use(args.program), text_of(args.compile_options, args.compile_options_size), args.client)};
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
  args.loaded_executable =
      load(compile(contents.program, contents.compile_options, &use(args.client)), use(args.client));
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

void call(PJRT_Executable_NumReplicas_Args& args) {
  use(args.executable);
  args.num_replicas = 1;
}

void call(PJRT_Executable_NumPartitions_Args& args) {
  use(args.executable);
  args.num_partitions = 1;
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

void call(PJRT_Executable_OptimizedProgram_Args& args) {
  if (!compiled_of(args).offers_optimized_program) unsupported("this client was made with optimized_program off");
  PJRT_Program& program = use(args.program);
  require(has_field(program, program.format_size), "the PJRT_Program is too short");
  const std::string text = ir::print(compiled_of(args).executable->graph());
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
  args.addressable_devices = &use(args.executable).client->devices;
  args.num_addressable_devices = 1;
}

void call(PJRT_LoadedExecutable_GetDeviceAssignment_Args& args) {
  // A DeviceAssignmentProto: one replica of one computation, on this device.
  std::string bytes;
  protozero::pbf_writer assignment(bytes);
  assignment.add_int32(1, 1);
  assignment.add_int32(2, 1);
  protozero::pbf_writer(assignment, 3).add_int64(1, use(args.executable).client->device.description->id);
  give_bytes(std::move(bytes), args, args.serialized_device_assignment, args.serialized_device_assignment_deleter);
}

}  // namespace hotforge::pjrt
