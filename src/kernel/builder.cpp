#include "kernel/builder.h"

#include <utility>

#include "kernel/math.h"

namespace hotforge::kernel {
namespace {

uint64_t hash_instruction(const Instruction& in) {
  uint64_t hash =
      mix(static_cast<uint64_t>(in.kind) << 16 | static_cast<uint64_t>(in.op) << 8 | static_cast<uint64_t>(in.type),
          in.immediate << 1);
  for (const Reg arg : in.args) hash = mix(hash, arg);
  for (const Term& term : in.address.terms) hash = mix(mix(hash, term.reg), term.scale);
  return mix(mix(mix(hash, in.address.constant), in.buffer), in.immediate);
}

/// On booleans, arithmetic is logic.
Op logical_op(Op op) { return op == Op::Add || op == Op::Max ? Op::Or : op == Op::Mul || op == Op::Min ? Op::And : op; }

void remove_dead_code(Kernel& kernel) {
  std::vector<Reg> renamed(kernel.instructions.size(), kNoReg);
  std::vector<Reg> pending;
  const auto keep = [&](Reg reg) {
    if (std::exchange(renamed[reg], 0) == kNoReg) pending.push_back(reg);
  };
  for (Reg reg = 0; reg < length(renamed); ++reg) {
    const Kind kind = kernel[reg].kind;
    if (kind == Kind::Store || kind == Kind::Update || kind == Kind::Loop || kind == Kind::Counter) keep(reg);
  }
  while (!pending.empty()) {
    const Reg reg = pending.back();
    pending.pop_back();
    for_each_input(kernel, kernel[reg], keep);
  }
  Reg count = 0;
  for (Reg reg = 0; reg < length(renamed); ++reg) {
    if (renamed[reg] == kNoReg) continue;
    if (count != reg) kernel.instructions[count] = std::move(kernel.instructions[reg]);
    renamed[reg] = count++;
  }
  kernel.instructions.resize(count);
  const auto rename = [&](Reg& reg) { reg = reg == kNoReg ? kNoReg : renamed[reg]; };
  for (Instruction& in : kernel.instructions) {
    for (Reg& arg : in.args) rename(arg);
    for (Term& term : in.address.terms) rename(term.reg);
  }
  for (Loop& loop : kernel.loops) {
    for (Reg* reg : {&loop.counter, &loop.begin, &loop.end}) rename(*reg);
    for (std::vector<Reg>* list : {&loop.carries, &loop.body}) {
      for (Reg& reg : *list) rename(reg);
      std::erase(*list, kNoReg);
    }
  }
}

/// The estimates assume 64-byte vectors and tiles of 256, whatever the machine, so that they never change a plan.
void estimate(Kernel& kernel, const Loop& loop, double runs, int64_t lanes) {
  for (const Reg reg : loop.body) {
    const Instruction& in = kernel[reg];
    if (in.kind == Kind::Loop) {
      const Loop& inner = kernel.loops[in.immediate];
      estimate(kernel, inner, inner.vector ? runs : runs * static_cast<double>(inner.most_trips),
               inner.vector ? inner.most_trips : lanes);
      continue;
    }
    if (in.kind == Kind::Constant) continue;
    const bool is_function = in.kind == Kind::Compute && ir::is_float(in.type) && math::is_function(in.op);
    const bool scattered =
        in.buffer >= 0 && (in.args[0] != kNoReg || std::ranges::any_of(in.address.terms, [&](Term term) {
                             return kernel[term.reg].varying && std::abs(term.scale) > 4;
                           }));
    const int64_t weight = in.kind == Kind::Compute ? ir::info(in.op).cost : in.buffer >= 0 ? 2 : 1;
    const int64_t vectors = lanes == 0  ? 1
                            : scattered ? lanes
                                        : ceil_div(lanes * std::max<int64_t>(4, ir::byte_size(in.type)), 64);
    kernel.cost += runs * static_cast<double>(weight) * static_cast<double>(vectors);
    kernel.dispatches += runs * static_cast<double>(std::max<int64_t>(1, ceil_div(lanes, 256)));
    kernel.size += is_function ? weight : 1;
  }
}

Digest digest_of(const Kernel& kernel) {
  Hasher hasher;
  hasher.add(kernel.extent, kernel.instructions.size(), kernel.loops.size());
  for (const Instruction& in : kernel.instructions) {
    hasher.add(in.kind, in.op, in.type, in.guarded, in.buffer, in.args[0], in.args[1], in.args[2], in.immediate,
               in.address.constant, in.address.terms.size());
    for (const Term& term : in.address.terms) hasher.add(term.reg, term.scale);
  }
  for (const Loop& loop : kernel.loops) {
    hasher.add(loop.counter, loop.begin, loop.end, loop.most_trips, loop.vector, loop.lanes);
    hasher.add_list(loop.carries);
    hasher.add_list(loop.body);
  }
  for (const Buffer& buffer : kernel.buffers) hasher.add(buffer.bytes);
  return hasher.finish();
}

}  // namespace

DType register_type(DType dtype) {
  if (ir::is_narrow_float(dtype) || ir::is_narrow_integer(dtype)) return ir::unsigned_type(8 * ir::byte_size(dtype));
  return dtype;
}

Builder::Builder() {
  kernel_.loops.emplace_back();
  kernel_.instructions.reserve(32);
  facts_.reserve(32);
}

int32_t Builder::add_buffer(int64_t bytes) {
  kernel_.buffers.push_back({bytes});
  return static_cast<int32_t>(kernel_.buffers.size()) - 1;
}

Reg Builder::append(Instruction instruction, int32_t scope) {
  const auto reg = static_cast<Reg>(kernel_.instructions.size());
  Loop& loop = kernel_.loops[scope];
  if (instruction.kind != Kind::Counter) (instruction.kind == Kind::Carry ? loop.carries : loop.body).push_back(reg);
  instruction.scope = scope;
  kernel_.instructions.push_back(std::move(instruction));
  facts_.emplace_back();
  return reg;
}

Reg Builder::add(Instruction instruction) {
  // Open loops are numbered from the outside in.
  for_each_input(kernel_, instruction, [&](Reg input) {
    instruction.scope = std::max(instruction.scope, kernel_[input].scope);
    instruction.varying |= kernel_[input].varying;
  });
  const auto reg = static_cast<Reg>(kernel_.instructions.size());
  const Reg twin = table_.find_or_insert(hash_instruction(instruction), reg,
                                         [&](Reg other) { return kernel_[other] == instruction; });
  const int32_t scope = instruction.scope;
  return twin != reg ? twin : append(std::move(instruction), scope);
}

Reg Builder::constant(DType type, uint64_t bits) {
  return add({.type = type, .immediate = static_cast<int64_t>(ir::truncate_bits(type, bits))});
}

std::optional<uint64_t> Builder::constant_bits(Reg reg) const {
  return reg != kNoReg && kernel_[reg].kind == Kind::Constant ? std::optional<uint64_t>(kernel_[reg].immediate)
                                                              : std::nullopt;
}

Reg Builder::simplified(Op op, DType result, Reg a, Reg b, Reg c) {
  const DType type = kernel_[a].type;
  const std::optional<uint64_t> first = constant_bits(a);
  if (op == Op::Select) return first ? (*first != 0 ? b : c) : b == c ? b : kNoReg;
  if (op == Op::Convert || op == Op::Bitcast) {
    if (type == result) return a;
    if (first && op == Op::Bitcast) return constant(result, *first);
    if (first && ir::is_integer(type) && ir::is_integer(result))
      return constant(result, ir::integer_value(type, *first));
    if (op == Op::Bitcast && kernel_[a].op == Op::Bitcast) return compute(op, result, kernel_[a].args[0]);
  }
  if (op == Op::And && result == DType::Bool) {
    if (first) return *first != 0 ? b : a;
    if (const std::optional<uint64_t> second = constant_bits(b)) return *second != 0 ? a : b;
  }
  return kNoReg;
}

Reg Builder::compute(Op op, DType result, Reg a, Reg b, Reg c) {
  if (result == DType::Bool && op == Op::Not) return apply(Op::Xor, a, constant(result, 1));
  if (result == DType::Bool) op = logical_op(op);
  const Reg simpler = simplified(op, result, a, b, c);
  return simpler != kNoReg ? simpler : add({.kind = Kind::Compute, .op = op, .type = result, .args = {a, b, c}});
}

Reg Builder::apply(Op op, Reg a, Reg b) {
  return compute(op, ir::is_comparison(op) ? DType::Bool : kernel_[a].type, a, b);
}

Emitter::Handle Builder::emit(Op op, DType result, DType, Handle a, Handle b, Handle c) {
  const int arity = ir::info(op).arity;
  return compute(op, result, static_cast<Reg>(a), arity > 1 ? static_cast<Reg>(b) : kNoReg,
                 arity > 2 ? static_cast<Reg>(c) : kNoReg);
}

Instruction Builder::access(Kind kind, int32_t buffer, DType type, const Affine& address) {
  Instruction in{.kind = kind, .type = type, .buffer = buffer, .address = address.constant};
  Affine lanes;
  for (const Term& term : address.terms) (is_lane_term(term.reg) ? lanes : in.address).terms.push_back(term);
  if (!lanes.is_constant()) in.args[0] = value_of(lanes);
  return in;
}

Reg Builder::load(int32_t buffer, DType type, const Affine& address, bool pinned) {
  const int64_t elements = kernel_.buffers[buffer].bytes / ir::byte_size(type);
  const Affine whole = recombined(address);
  // Both forms bound the same number, and either may be the tighter.
  const int64_t low = std::max(range(address).low, range(whole).low);
  const int64_t high = std::min(range(address).high, range(whole).high);
  if (high < 0 || low >= elements) return constant(type, 0);
  Instruction in = access(Kind::Load, buffer, type, whole);
  in.guarded = low < 0 || high >= elements;
  if (!pinned) return add(std::move(in));
  for_each_input(kernel_, in, [&](Reg input) { in.varying |= kernel_[input].varying; });
  return append(std::move(in), open_.back());
}

void Builder::store(int32_t buffer, const Affine& address, Reg value) {
  Instruction in = access(Kind::Store, buffer, kernel_[value].type, recombined(address));
  in.args[1] = value;
  in.varying = in_vector_loop();
  append(std::move(in), open_.back());
}

void Builder::update(int32_t buffer, const Affine& address, Op combiner, Reg value, Reg condition) {
  Instruction in = access(Kind::Update, buffer, kernel_[value].type, recombined(address));
  in.op = in.type == DType::Bool ? logical_op(combiner) : combiner;
  in.args[1] = value;
  in.args[2] = condition;
  in.varying = in_vector_loop();
  append(std::move(in), open_.back());
}

bool Builder::in_vector_loop() const {
  return std::ranges::any_of(open_, [&](int32_t scope) { return kernel_.loops[scope].vector; });
}

Affine Builder::open_loop(Reg begin, Reg end, Range counter, int64_t most_trips, bool vector) {
  open_.push_back(static_cast<int32_t>(kernel_.loops.size()));
  kernel_.loops.push_back({.begin = begin, .end = end, .most_trips = most_trips, .vector = vector});
  const Reg reg = append({.kind = Kind::Counter, .type = DType::I64, .varying = vector}, open_.back());
  kernel_.loops.back().counter = reg;
  facts_[reg].range = counter;
  return Affine::of(reg);
}

Affine Builder::open_loop(int64_t extent, bool vector) {
  const Reg begin = integer(0);
  return open_loop(begin, integer(extent), {0, extent - 1}, extent, vector);
}

Affine Builder::open_range_loop(int64_t extent, bool vector) {
  kernel_.extent = extent;
  const Reg begin = add({.kind = Kind::Bound, .type = DType::I64, .immediate = 0});
  return open_loop(begin, add({.kind = Kind::Bound, .type = DType::I64, .immediate = 1}), {0, extent - 1}, extent,
                   vector);
}

void Builder::close_loop() {
  const int32_t loop = open_.back();
  open_.pop_back();
  append({.kind = Kind::Loop, .immediate = loop}, open_.back());
}

Reg Builder::carry(Reg initial) {
  return append({.kind = Kind::Carry,
                 .type = kernel_[initial].type,
                 .varying = in_vector_loop(),
                 .args = {initial, kNoReg, kNoReg}},
                open_.back());
}

Reg Builder::fold(Op op, int32_t lanes, Reg a, Reg b) {
  const DType type = kernel_[a].type;
  kernel_.loops[open_.back()].lanes = lanes;
  return append({.kind = Kind::Fold,
                 .op = type == DType::Bool ? logical_op(op) : op,
                 .type = type,
                 .varying = true,
                 .args = {a, b, kNoReg}},
                open_.back());
}

Reg Builder::exit(Reg carry_or_fold) {
  return append({.kind = Kind::Exit,
                 .type = kernel_[carry_or_fold].type,
                 .varying = in_vector_loop(),
                 .args = {carry_or_fold, kNoReg, kNoReg}},
                open_.back());
}

Kernel Builder::finish() {
  while (open_.size() > 1) close_loop();
  remove_dead_code(kernel_);
  summarise(kernel_);
  return std::move(kernel_);
}

void summarise(Kernel& kernel) {
  for (const Instruction& in : kernel.instructions) {
    if (in.buffer < 0) continue;
    kernel.buffers[in.buffer].reads |= in.kind != Kind::Store;
    kernel.buffers[in.buffer].writes |= in.kind != Kind::Load;
  }
  estimate(kernel, kernel.loops[0], 1, 0);
  kernel.digest = digest_of(kernel);
}

}  // namespace hotforge::kernel
