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

{inputs}
{outputs}
/* Returns 0 on success. Any number of threads may call it at once. No output may overlap another array. */
int {name}_run(const void* const* inputs, void* const* outputs);

/* The same on the calling thread alone, in a workspace of this size. It allocates nothing and takes no lock. */
#define {name}_WORKSPACE_BYTES {workspace}
int {name}_run_in(const void* const* inputs, void* const* outputs, void* workspace);

static inline const char* {name}_status_text(int status) {{
  switch (status) {{
    case 0: return "success";
    case 1: return "a pointer is null, or an output overlaps another array";
    case 2: return "this processor lacks {isa}, or HOTFORGE_ISA forbids it";
    case 3: return "out of memory";
    case 4: return "HOTFORGE_NUM_THREADS or HOTFORGE_ISA has a wrong value";
    default: return "a fault in hotforge";
  }}
}}

#ifdef __cplusplus
}}
#endif

#endif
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

}  // namespace

std::string header_text(const Interface& interface) {
  const auto& [name, isa, workspace_bytes, inputs, outputs, names] = interface;
  return fmt::format(fmt::runtime(kTemplate), fmt::arg("release", HOTFORGE_VERSION), fmt::arg("name", name),
                     fmt::arg("isa", isa_name(isa)), fmt::arg("workspace", workspace_bytes),
                     fmt::arg("inputs", describe(name, "input", "INPUT", inputs, names.inputs)),
                     fmt::arg("outputs", describe(name, "output", "OUTPUT", outputs, names.outputs)));
}

}  // namespace hotforge::aot
