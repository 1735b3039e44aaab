#include "backends/llvm/bands.h"

#include "kernel/general.h"

namespace hotforge::native {
namespace {

using kernel::Instruction;
using kernel::Kind;
using kernel::Reg;

constexpr int64_t kLeastRowBytes = 2048;
constexpr int64_t kLeastMatrixBytes = 2 << 20;
/// Each takes up to 16 kB of the stack.
constexpr size_t kMostCarries = 2;
/// What comes before the inner loop runs again for each band.
constexpr int64_t kMostRepeated = 4;

bool is_plain(const Instruction& in) {
  return in.kind != Kind::Loop && in.kind != Kind::Update && in.kind != Kind::Fold && !in.guarded;
}

}  // namespace

const kernel::Loop* loop_down_columns(const kernel::Kernel& kernel, const kernel::Loop& vector) {
  const auto inner = std::ranges::find_if(vector.body, [&](Reg reg) { return kernel[reg].kind == Kind::Loop; });
  if (inner == vector.body.end() || inner - vector.body.begin() > kMostRepeated || kernel::is_general(kernel))
    return nullptr;
  const kernel::Loop& rows = kernel.loops[kernel[*inner].immediate];
  const auto is_plain_reg = [&](Reg reg) { return is_plain(kernel[reg]); };
  const auto can_repeat = [&](Reg reg) { return is_plain(kernel[reg]) && kernel[reg].kind != Kind::Store; };
  const auto can_wait = [&](Reg reg) { return kernel[reg].varying && ir::byte_size(kernel[reg].type) >= 4; };
  const auto is_matrix = [&](Reg reg) {
    const Instruction& in = kernel[reg];
    return in.kind == Kind::Load && in.address.scale_of(vector.counter) == 1 &&
           in.address.scale_of(rows.counter) >= vector.most_trips &&
           vector.most_trips * ir::byte_size(in.type) >= kLeastRowBytes &&
           kernel.buffers[in.buffer].bytes >= kLeastMatrixBytes;
  };
  const bool suits = rows.most_trips >= 4 * kBandRows && !rows.carries.empty() && rows.carries.size() <= kMostCarries &&
                     std::ranges::all_of(rows.carries, can_wait) && std::ranges::any_of(rows.body, is_matrix) &&
                     std::ranges::all_of(rows.body, is_plain_reg) &&
                     std::all_of(vector.body.begin(), inner, can_repeat) &&
                     std::all_of(inner + 1, vector.body.end(), is_plain_reg);
  return suits ? &rows : nullptr;
}

}  // namespace hotforge::native
