#include "aot/header.h"

namespace hotforge::aot {
namespace {

// The codes are those of standalone::Status.
constexpr std::string_view kTemplate = R"(/* Written by hotforge {release}, for the ISA {isa}. */
#ifndef {name}_HOTFORGE_H
#define {name}_HOTFORGE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* Arrays are dense, row-major and aligned to their elements. An element of under 8 bits, as a boolean (i1), takes a byte. */
typedef struct {{
  const char* name;
  const char* type;
  int rank;
  const int64_t* shape;
  size_t bytes;
}} {name}_array;

{calls}
static inline const char* {name}_status_text(int status) {{
  switch (status) {{
    case 0: return "success";
    case 1: return "a pointer is null, or an output overlaps another array";
    case 2: return "this processor lacks {isa}, or HOTFORGE_ISA forbids it";
    case 3: return "out of memory";
    case 4: return "HOTFORGE_NUM_THREADS or HOTFORGE_ISA has a wrong value";
    case 6: return "the library was not compiled for these sizes";
    default: return "a fault in hotforge";
  }}
}}

#ifdef __cplusplus
}}
#endif

#endif
)";

constexpr std::string_view kFixedCalls = R"({inputs}
{outputs}
/* Returns 0 on success. Any number of threads may call it at once. No output may overlap another array. */
int {name}_run(const void* const* inputs, void* const* outputs);

/* The same on the calling thread alone, in a workspace of this size. It allocates nothing and takes no lock. */
#define {name}_WORKSPACE_BYTES {workspace}
int {name}_run_in(const void* const* inputs, void* const* outputs, void* workspace);
)";

constexpr std::string_view kSizedCalls = R"(#define {name}_NUM_INPUTS {input_count}
#define {name}_NUM_OUTPUTS {output_count}

/* A call gives these sizes, in this order. */
#define {name}_NUM_SIZES {size_count}
static const char* const {name}_size_names[] = {{{size_names}}};

typedef struct {{
  int64_t sizes[{name}_NUM_SIZES];
  const {name}_array* inputs;
  const {name}_array* outputs;
  size_t workspace_bytes;
}} {name}_shapes;

static const int64_t {name}_axes[] = {{
{axes}    0}};
static const {name}_array {name}_arrays[] = {{
{arrays}}};
#define {name}_NUM_SHAPES {count}
static const {name}_shapes {name}_all_shapes[] = {{
{shapes}}};

/* Null unless the library was compiled for these sizes. */
static inline const {name}_shapes* {name}_shapes_for(const int64_t* sizes) {{
  for (size_t i = 0; i < {name}_NUM_SHAPES; ++i) {{
    size_t same = 0;
    while (same < {name}_NUM_SIZES && {name}_all_shapes[i].sizes[same] == sizes[same]) ++same;
    if (same == {name}_NUM_SIZES) return &{name}_all_shapes[i];
  }}
  return NULL;
}}

/* Returns 0 on success. Any number of threads may call it at once. No output may overlap another array. */
int {name}_run(const int64_t* sizes, const void* const* inputs, void* const* outputs);

/* The same on the calling thread alone, in a workspace of this size, or of that for these sizes. After the first call
   with them it allocates nothing and takes no lock. */
#define {name}_WORKSPACE_BYTES {workspace}
int {name}_run_in(const int64_t* sizes, const void* const* inputs, void* const* outputs, void* workspace);
)";

/// Nothing in it can end the string, or be a trigraph.
std::string c_string(std::string_view text) {
  std::string out = "\"";
  for (const unsigned char c : text)
    out += c < ' ' || c > '~' || c == '"' || c == '\\' || c == '?' ? fmt::format("\\{:03o}", c)
                                                                   : std::string(1, static_cast<char>(c));
  return out + '"';
}

/// `side` is "input" or "output", and `upper` the same in capitals.
std::string describe(const std::string& name, std::string_view side, std::string_view upper,
                     const std::vector<ir::Type>& types, const std::vector<std::string>& names) {
  std::string out = fmt::format("#define {}_NUM_{}S {}\n", name, upper, types.size());
  std::string rows;
  for (size_t i = 0; i < types.size(); ++i) {
    const ir::Type& type = types[i];
    const std::string shape = type.rank() == 0 ? "NULL" : fmt::format("{}_{}{}_shape", name, side, i);
    out += fmt::format("#define {}_{}{}_BYTES {} /* {} */\n", name, upper, i, type.bytes(), type);
    if (type.rank() > 0) out += fmt::format("static const int64_t {}[] = {{{}}};\n", shape, fmt::join(type.dims, ", "));
    rows += fmt::format("    {{{}, \"{}\", {}, {}, {}}},\n", c_string(names[i]), type.dtype, type.rank(), shape,
                        type.bytes());
  }
  return types.empty() ? out
                       : fmt::format("{}static const {}_array {}_{}s[] = {{\n{}}};\n", out, name, name, side, rows);
}

std::string fixed_calls(const Interface& interface) {
  const std::string& name = interface.name;
  const ProgramInterface& program = interface.programs[0];
  return fmt::format(fmt::runtime(kFixedCalls), fmt::arg("name", name), fmt::arg("workspace", program.workspace_bytes),
                     fmt::arg("inputs", describe(name, "input", "INPUT", program.inputs, interface.names.inputs)),
                     fmt::arg("outputs", describe(name, "output", "OUTPUT", program.outputs, interface.names.outputs)));
}

std::string sized_calls(const Interface& interface) {
  const std::string& name = interface.name;
  std::string axes;
  std::string arrays;
  std::string shapes;
  int64_t axis_count = 0;
  int64_t array_count = 0;
  // Gives the address of the first.
  const auto add_arrays = [&](const std::vector<ir::Type>& types, const std::vector<std::string>& names) {
    for (size_t i = 0; i < types.size(); ++i) {
      const ir::Type& type = types[i];
      arrays += fmt::format("    {{{}, \"{}\", {}, {}_axes + {}, {}}},\n", c_string(names[i]), type.dtype, type.rank(),
                            name, std::exchange(axis_count, axis_count + type.rank()), type.bytes());
      if (type.rank() > 0) axes += fmt::format("    {},\n", fmt::join(type.dims, ", "));
    }
    return fmt::format("{}_arrays + {}", name, std::exchange(array_count, array_count + length(types)));
  };
  int64_t workspace = 0;
  for (const ProgramInterface& program : interface.programs) {
    const std::string inputs = add_arrays(program.inputs, interface.names.inputs);
    shapes += fmt::format("    {{{{{}}}, {}, {}, {}}},\n", fmt::join(program.sizes, ", "), inputs,
                          add_arrays(program.outputs, interface.names.outputs), program.workspace_bytes);
    workspace = std::max(workspace, program.workspace_bytes);
  }
  std::vector<std::string> size_names;
  std::ranges::transform(interface.size_names, std::back_inserter(size_names), c_string);
  return fmt::format(
      fmt::runtime(kSizedCalls), fmt::arg("name", name), fmt::arg("workspace", workspace),
      fmt::arg("input_count", interface.names.inputs.size()), fmt::arg("output_count", interface.names.outputs.size()),
      fmt::arg("size_count", size_names.size()), fmt::arg("size_names", fmt::to_string(fmt::join(size_names, ", "))),
      fmt::arg("axes", axes), fmt::arg("arrays", arrays), fmt::arg("count", interface.programs.size()),
      fmt::arg("shapes", shapes));
}

}  // namespace

std::string header_text(const Interface& interface) {
  return fmt::format(fmt::runtime(kTemplate), fmt::arg("release", HOTFORGE_VERSION), fmt::arg("name", interface.name),
                     fmt::arg("isa", isa_name(interface.isa)),
                     fmt::arg("calls", interface.size_names.empty() ? fixed_calls(interface) : sized_calls(interface)));
}

}  // namespace hotforge::aot
