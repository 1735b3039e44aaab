#include "backends/gpu/ptx.h"

namespace hotforge::gpu::ptx {
namespace {

using ir::DType;

FunctionPointer wrap(std::string_view stem, std::string_view signature, const std::string& body) {
  Writer out;
  out.write(body);
  return out.finish(stem, fmt::format("DEVICE {} {{\n", signature));
}

std::string_view operand_name(DType dtype) {
  return dtype == DType::F32 ? "tf32" : dtype == DType::I8 ? "s8" : dtype == DType::U8 ? "u8" : ir::info(dtype).name;
}

}  // namespace

FunctionPointer start_copy(int64_t bytes) {
  // Only whole 16 bytes can bypass the first cache.
  return wrap("start_copy", "void $(void* to, const void* from, bool inside)",
              fmt::format(R"(const u32 place = __cvta_generic_to_shared(to), bytes = inside ? {0} : 0;
                             asm volatile("cp.async.{1}.shared.global [%0], [%1], {0}, %2;" :: "r"(place), "l"(from), "r"(bytes) : "memory");)",
                          bytes, bytes == 16 ? "cg" : "ca"));
}

FunctionPointer close_copies() {
  return wrap("close_copies", "void $()", R"(asm volatile("cp.async.commit_group;" ::: "memory");)");
}

FunctionPointer await_copies(int64_t pending) {
  return wrap("await_copies", "void $()",
              fmt::format(R"(asm volatile("cp.async.wait_group {};" ::: "memory");)", pending));
}

FunctionPointer load_matrices(bool transposed) {
  return wrap("load_matrices", "void $(u32* f, const void* row)",
              fmt::format(R"(const u32 place = __cvta_generic_to_shared(row);
                             asm volatile("ldmatrix.sync.aligned.m8n8.x4{}.shared.b16 {{%0, %1, %2, %3}}, [%4];" : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3]) : "r"(place) : "memory");)",
                          transposed ? ".trans" : ""));
}

FunctionPointer multiply_add(DType lhs, DType rhs) {
  const bool integers = ir::is_integer(lhs);
  return wrap(
      "multiply_add",
      fmt::format("void $({0}* upper, {0}* lower, const u32* a, const u32* b)", integers ? "i32" : "f32"),
      fmt::format(
          R"(asm volatile("mma.sync.aligned.m16n8k{0}.row.col.{1}.{2}.{3}.{1} {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};" : "+{4}"(upper[0]), "+{4}"(upper[1]), "+{4}"(lower[0]), "+{4}"(lower[1]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[2]));)",
          32 / ir::byte_size(lhs), integers ? "s32" : "f32", operand_name(lhs), operand_name(rhs),
          integers ? 'r' : 'f'));
}

FunctionPointer round_to_tf32() {
  return wrap("round_to_tf32", "u32 $(u32 bits)", R"(const f32 x = as_f32(bits);
                                                     asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
                                                     return bits;)");
}

FunctionPointer pack(DType dtype) {
  return wrap("pack", "u32 $(f32 low, f32 high)",
              fmt::format(R"(u32 pair;
                             asm("cvt.rn.{}x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
                             return pair;)",
                          dtype));
}

FunctionPointer exp2() {
  return wrap("power_of_two", "f32 $(f32 x)", R"(asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
                                                 return x;)");
}

}  // namespace hotforge::gpu::ptx
