// Inline PTX, as the manual "Parallel Thread Execution ISA" defines each instruction.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <deque>
#include <regex>
#include <unordered_map>

#include "stand_in.h"

extern "C" unsigned threadIdx;  // NOLINT(readability-identifier-naming)

namespace stand_in {
namespace {

struct Instruction {
  explicit Instruction(const std::string& text) : name(text.substr(0, text.find_first_of(" ;"))) {
    static const std::regex kOperand(R"((%?)(\d+))");
    for (std::sregex_iterator match(text.begin() + std::ssize(name), text.end(), kOperand), end; match != end; ++match)
      operands.push_back({std::stoi((*match)[2]), (*match)[1].length() == 0});
  }

  struct Operand {
    int number;
    bool immediate;
  };
  std::string name;
  std::vector<Operand> operands;
  void (*run)(const struct Call&) = nullptr;
};

/// An instruction with one thread's registers.
struct Call {
  template <class T>
  T& at(size_t position) const {
    const Instruction::Operand& operand = instruction.operands.at(position);
    return *static_cast<T*>(operand.immediate ? const_cast<int*>(&operand.number) : registers[operand.number]);
  }
  bool has(const char* part) const { return instruction.name.find(part) != std::string::npos; }

  const Instruction& instruction;
  void* const* registers;
};

using Lanes = std::span<const void* const, kWarp>;
const Call& lane_of(Lanes lanes, int lane) { return *static_cast<const Call*>(lanes[lane]); }

template <void (*kAct)(Lanes)>
void in_warp(const Call& call) {
  meet_in_warp(&call.instruction, &call, kAct);
}

struct Copy {
  void* to;
  const void* from;
  size_t bytes;
  size_t read;
};

/// The last group is the open one.
std::deque<std::vector<Copy>>& copy_groups() {
  static std::vector<std::deque<std::vector<Copy>>> groups(1024, std::deque<std::vector<Copy>>(1));
  return groups[threadIdx];
}

/// A copy may land at any time before it is waited for. So its destination is spoilt at once, and filled only then.
void start_copy(const Call& call) {
  const uint32_t bytes = call.at<uint32_t>(2);
  const Copy copy{shared_at(call.at<uint32_t>(0), bytes), call.at<const void*>(1), bytes, call.at<uint32_t>(3)};
  expect(bytes == 16 || (call.has(".ca") && (bytes == 4 || bytes == 8)), "cp.async does not take this size");
  expect(copy.read <= bytes && reinterpret_cast<uintptr_t>(copy.from) % bytes == 0, "cp.async's source is misaligned");
  expect_on_device(copy.from, copy.read);
  std::memset(copy.to, 0xff, bytes);
  copy_groups().back().push_back(copy);
}

void await_copies(const Call& call) {
  for (auto& groups = copy_groups(); groups.size() > call.at<uint32_t>(0) + 1; groups.pop_front()) {
    for (const Copy& copy : groups.front()) std::memcpy(std::memset(copy.to, 0, copy.bytes), copy.from, copy.read);
  }
}

/// Lanes 8m to 8m + 7 give the rows of matrix m. Lane l gets elements 2 (l % 4) and the next of row l / 4.
void load_matrices(Lanes lanes) {
  const bool transposed = lane_of(lanes, 0).has(".trans");
  for (int matrix = 0; matrix < 4; ++matrix) {
    std::array<std::array<uint16_t, 8>, 8> rows{};
    for (int row = 0; row < 8; ++row)
      std::memcpy(&rows[row], shared_at(lane_of(lanes, 8 * matrix + row).at<uint32_t>(4), 16), 16);
    for (int lane = 0; lane < kWarp; ++lane) {
      const auto element = [&](int column) -> uint32_t {
        return transposed ? rows[column][lane / 4] : rows[lane / 4][column];
      };
      lane_of(lanes, lane).at<uint32_t>(matrix) = element(lane % 4 * 2) | element(lane % 4 * 2 + 1) << 16;
    }
  }
}

constexpr int kU8 = -1;

double operand_element(int type, uint32_t word, int index) {
  if (type == kF32) return std::bit_cast<float>(word & ~0x1fffU);
  if (type == kU8) return word >> 8 * index & 0xff;
  word >>= (type == kI8 ? 8 : 16) * index;
  return decode(type, &word);
}

/// D = A B + C, with operands d0-d3, a0-a3, b0-b1 and c0-c3. A lane is in `group` lane / 4, at `place` lane % 4.
template <int kLhs, int kRhs>
void multiply_add(Lanes lanes) {
  constexpr bool kIntegers = kLhs == kI8 || kLhs == kU8;
  constexpr int kInWord = kIntegers ? 4 : kLhs == kF32 ? 1 : 2;
  constexpr int kDepth = 8 * kInWord;
  std::array<std::array<double, kDepth>, 16> a{};
  std::array<std::array<double, kDepth>, 8> b{};
  for (int lane = 0; lane < kWarp; ++lane) {
    const Call& call = lane_of(lanes, lane);
    for (int element = 0; element < kInWord; ++element) {
      const int k = lane % 4 * kInWord + element;
      for (int i = 0; i < 4; ++i)
        a[lane / 4 + i % 2 * 8][k + i / 2 * kDepth / 2] = operand_element(kLhs, call.at<uint32_t>(4 + i), element);
      for (int i = 0; i < 2; ++i)
        b[lane / 4][k + i * kDepth / 2] = operand_element(kRhs, call.at<uint32_t>(8 + i), element);
    }
  }
  for (int lane = 0; lane < kWarp; ++lane) {
    const Call& call = lane_of(lanes, lane);
    for (int i = 0; i < 4; ++i) {
      double sum = 0;
      for (int k = 0; k < kDepth; ++k) sum += a[lane / 4 + i / 2 * 8][k] * b[lane % 4 * 2 + i % 2][k];
      if constexpr (kIntegers) {
        call.at<uint32_t>(i) = call.at<uint32_t>(10 + i) + static_cast<int32_t>(sum);
      } else {
        call.at<float>(i) = static_cast<float>(call.at<float>(10 + i) + sum);
      }
    }
  }
}

template <int kType>
void pack(const Call& call) {
  std::array<uint16_t, 2> pair{};
  encode(kType, call.at<float>(2), pair.data());
  encode(kType, call.at<float>(1), pair.data() + 1);
  call.at<uint32_t>(0) = std::bit_cast<uint32_t>(pair);
}

template <bool kGreatest>
void extreme(const Call& call) {
  const float x = call.at<float>(1) * 1;
  const float y = call.at<float>(2) * 1;
  const bool first = x == y ? std::signbit(x) != kGreatest : (x > y) == kGreatest;
  call.at<float>(0) = std::isnan(x) || std::isnan(y) ? NAN : first ? x : y;
}

void round_to_tf32(const Call& call) {
  const uint32_t bits = call.at<uint32_t>(1);
  call.at<uint32_t>(0) = std::isnan(call.at<float>(1)) ? 0x7fffe000 : (bits + 0x1000) & ~0x1fffU;
}

/// Kernels run one after another here.
void follow_grid(const Call&) { expect(architecture() >= 90, "griddepcontrol needs sm_90"); }

const Instruction& decoded(const char* text) {
  static const std::unordered_map<std::string, void (*)(const Call&)> kKnown = {
      {"max.ftz.NaN.f32", extreme<true>},
      {"min.ftz.NaN.f32", extreme<false>},
      {"ex2.approx.ftz.f32", [](const Call& call) { call.at<float>(0) = std::exp2(call.at<float>(1)); }},
      {"cvt.rna.tf32.f32", round_to_tf32},
      {"cvt.rn.f16x2.f32", pack<kF16>},
      {"cvt.rn.bf16x2.f32", pack<kBF16>},
      {"griddepcontrol.wait", follow_grid},
      {"griddepcontrol.launch_dependents", follow_grid},
      {"cp.async.ca.shared.global", start_copy},
      {"cp.async.cg.shared.global", start_copy},
      {"cp.async.commit_group", [](const Call&) { copy_groups().emplace_back(); }},
      {"cp.async.wait_group", await_copies},
      {"ldmatrix.sync.aligned.m8n8.x4.shared.b16", in_warp<load_matrices>},
      {"ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16", in_warp<load_matrices>},
      {"mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32", in_warp<multiply_add<kF32, kF32>>},
      {"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", in_warp<multiply_add<kF16, kF16>>},
      {"mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", in_warp<multiply_add<kBF16, kBF16>>},
      {"mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32", in_warp<multiply_add<kI8, kI8>>},
      {"mma.sync.aligned.m16n8k32.row.col.s32.s8.u8.s32", in_warp<multiply_add<kI8, kU8>>},
      {"mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32", in_warp<multiply_add<kU8, kI8>>},
      {"mma.sync.aligned.m16n8k32.row.col.s32.u8.u8.s32", in_warp<multiply_add<kU8, kU8>>},
  };
  // Compiled source is never unloaded, so an address stands for one text.
  static std::unordered_map<const char*, Instruction> seen;
  const auto [entry, is_new] = seen.try_emplace(text, text);
  Instruction& instruction = entry->second;
  if (is_new) {
    expect(architecture() >= 80 && kKnown.contains(instruction.name), text);
    instruction.run = kKnown.at(instruction.name);
  }
  return instruction;
}

}  // namespace

void expect_no_copies() {
  auto& groups = copy_groups();
  expect(std::ranges::all_of(groups, &std::vector<Copy>::empty), "a thread ends with copies under way");
  groups.resize(1);
}

extern "C" void emulate_ptx(const char* text, void* const* operands) {
  const Instruction& instruction = decoded(text);
  instruction.run({instruction, operands});
}

}  // namespace stand_in
