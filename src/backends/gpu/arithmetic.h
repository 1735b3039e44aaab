#pragma once

#include "backends/gpu/function.h"
#include "ir/op.h"

/// The primitive ops of kernel/scalar.h and the functions of kernel/math.h, as source.
namespace hotforge::gpu {

std::string_view type_name(ir::DType type);
/// A boolean is stored as a byte.
std::string_view memory_type_name(ir::DType type);
/// The type of one access to 2 or 4 neighbouring elements.
std::string vector_type(ir::DType type, int64_t count);
constexpr std::string_view kComponents = "xyzw";

std::string literal(ir::DType type, uint64_t bits);

/// `type` is that of the last operand. The operands must be plain names, because they may be repeated.
std::string expression(Writer& writer, ir::Op op, ir::DType result, ir::DType type, std::string_view a,
                       std::string_view b = "", std::string_view c = "");

}  // namespace hotforge::gpu
