#include "backends/llvm/bands.h"
#include "backends/llvm/emit.h"
#include "kernel/general.h"
#include "kernel/math.h"

namespace hotforge::native {
namespace {

using ir::DType;
using ir::Op;
using kernel::Instruction;
using kernel::Kernel;
using kernel::Kind;
using kernel::kNoReg;
using kernel::Loop;
using kernel::Reg;

/// The most instructions that a fully unrolled loop may take.
constexpr int64_t kUnrollBudget = 200;
constexpr int64_t kMostInterleaved = 8;
/// In lanes: four registers of AVX-512.
constexpr int64_t kWidestVector = 64;

std::optional<int64_t> constant_of(const Value* x) {
  const auto* constant = llvm::dyn_cast<llvm::ConstantInt>(x);
  return constant != nullptr ? std::optional(constant->getSExtValue()) : std::nullopt;
}

class KernelEmitter {
 public:
  KernelEmitter(Function& function, const Kernel& kernel, std::span<const Pointer> buffers, Value* begin, Value* end)
      : b_(function.builder),
        arithmetic_(function.arithmetic),
        memory_(function.memory),
        isa_(function.isa),
        kernel_(kernel),
        buffers_(buffers.begin(), buffers.end()),
        bounds_{begin, end},
        values_(kernel.instructions.size()) {}

  void emit_body(const Loop& loop) { emit_all(loop.body); }

 private:
  void emit_all(std::span<const Reg> regs) {
    std::vector<Reg> stores;
    for (const Reg reg : regs) {
      if (kernel_[reg].kind == Kind::Store) {
        stores.push_back(reg);
        continue;
      }
      emit_stores(std::exchange(stores, {}));
      values_[reg] = emit(reg);
    }
    emit_stores(std::move(stores));
  }

  /// Strided stores that leave no gaps between them, as of a complex number's parts, become one.
  void emit_stores(std::vector<Reg> stores) {
    for (const Reg reg : stores) {
      if (reg == kNoReg) continue;
      const Instruction& in = kernel_[reg];
      const int64_t stride = in.varying && in.args[0] == kNoReg ? address_of(in).stride : 0;
      llvm::SmallVector<Reg*, 8> group;
      for (Reg* other = &*std::ranges::find(stores, reg);
           stride <= kMostInterleaved && std::ssize(group) < stride && other != std::to_address(stores.end());
           ++other) {
        if (*other == kNoReg || kernel_[*other].buffer != in.buffer) continue;
        const Instruction& next = kernel_[*other];
        if (next.args[0] == kNoReg && next.type == in.type && next.address == in.address + std::ssize(group))
          group.push_back(other);
      }
      if (stride < 2 || std::ssize(group) < stride) {
        emit(reg);
        continue;
      }
      llvm::SmallVector<Value*, 8> values;
      for (Reg* member : group) values.push_back(arg(kernel_[std::exchange(*member, kNoReg)], 1));
      memory_.store_interleaved(buffers_[in.buffer], in.type, address_of(in).first, lanes_, values);
    }
  }

  Value* integer(int64_t value) const { return b_.getInt64(value); }
  Value* arg(const Instruction& in, int index) const {
    return in.args[index] == kNoReg ? nullptr : values_[in.args[index]];
  }
  Lanes lanes_of(const Instruction& in) const { return in.varying ? lanes_ : Lanes{}; }

  Address address_of(const Instruction& in) {
    Address address{integer(in.address.constant), 0, arg(in, 0)};
    for (const auto [reg, scale] : in.address.terms) {
      Value* term = scale == 1 ? values_[reg] : b_.CreateMul(values_[reg], integer(scale));
      address.first = constant_of(address.first) == 0 ? term : b_.CreateAdd(address.first, term);
      if (kernel_[reg].varying) address.stride = scale;
    }
    return address;
  }

  /// Of the buffer of a guarded load. In a general kernel it is an argument.
  Value* elements_of(const Instruction& in) const {
    return in.args[1] != kNoReg ? arg(in, 1) : integer(kernel_.buffers[in.buffer].bytes / ir::byte_size(in.type));
  }

  /// A general kernel does without LLVM's strength reduction. So all that the lanes have in common moves from the
  /// address into the pointer, which is then computed before the vector loop.
  std::pair<Pointer, Address> locate(const Instruction& in) {
    Pointer pointer = buffers_[in.buffer];
    if (!kernel::is_general(kernel_) || !in.varying) return {pointer, address_of(in)};
    Instruction along = in;
    Instruction common = in;
    along.address.terms.clear();
    common.address = 0;
    for (const kernel::Term& term : in.address.terms)
      (kernel_[term.reg].varying ? along : common).address.terms.push_back(term);
    pointer.base = b_.CreateGEP(b_.getIntNTy(8 * ir::byte_size(in.type)), pointer.base, address_of(common).first);
    return {pointer, address_of(along)};
  }

  Value* load(const Instruction& in) {
    if (!in.guarded || (proven_inside_ && is_checked_ahead(in))) {
      const auto [pointer, address] = locate(in);
      return memory_.load(pointer, in.type, address, lanes_of(in));
    }
    Address address = address_of(in);
    Lanes lanes = lanes_of(in);
    Value* limit = elements_of(in);
    if (const std::optional<int64_t> known = constant_of(limit)) {
      address.limit = *known;
    } else if (lanes.width == 0) {
      address.first = b_.CreateSelect(b_.CreateICmpULT(address.first, limit), address.first, integer(0));
    } else {
      Value* places = memory_.ramp(address.first, address.stride, lanes.width);
      if (address.offsets != nullptr) places = b_.CreateAdd(places, b_.CreateSExt(address.offsets, places->getType()));
      lanes.mask =
          b_.CreateAnd(memory_.active_lanes(lanes), b_.CreateICmpULT(places, arithmetic_.spread(limit, lanes.width)));
      if (address.stride == 1 && address.offsets == nullptr)
        address.first = memory_.near_buffer(address.first, limit, lanes.width);
    }
    return memory_.load(buffers_[in.buffer], in.type, address, lanes);
  }

  /// Whether one test before a vector loop covers all of a guarded load's addresses.
  bool is_checked_ahead(const Instruction& in) const {
    const Loop& loop = kernel_.loops[in.scope];
    // One whose addresses are the same in every row would fail that test in all of them.
    const bool differs = in.address.terms.size() > 1 || (loop.vector && kernel_[loop.end].kind != Kind::Constant);
    return in.guarded && in.args[0] == kNoReg && loop.vector && differs;
  }

  Value* emit(Reg reg) {
    const Instruction& in = kernel_[reg];
    switch (in.kind) {
      case Kind::Constant: return arithmetic_.constant(in.type, in.immediate);
      case Kind::Bound: return bounds_[in.immediate];
      case Kind::Index: {
        const Address address = address_of(in);
        Value* first = b_.CreateTrunc(address.first, arithmetic_.type_of(in.type));
        return in.varying ? memory_.ramp(first, address.stride, lanes_.width) : first;
      }
      case Kind::Quotient:
      case Kind::Remainder:
        return b_.CreateBinOp(in.kind == Kind::Quotient ? llvm::Instruction::UDiv : llvm::Instruction::URem, arg(in, 0),
                              llvm::ConstantInt::get(arg(in, 0)->getType(), in.immediate));
      case Kind::Compute: {
        const Reg last = in.args[ir::info(in.op).arity - 1];
        return arithmetic_.spread(
            arithmetic_.compute(in.op, in.type, kernel_[last].type, arg(in, 0), arg(in, 1), arg(in, 2)),
            lanes_of(in).width);
      }
      case Kind::Load: return load(in);
      case Kind::Store: memory_.store(buffers_[in.buffer], in.type, address_of(in), lanes_of(in), arg(in, 1)); break;
      case Kind::Update:
        memory_.update(buffers_[in.buffer], in.type, address_of(in), lanes_of(in), in.op, arg(in, 1), arg(in, 2));
        break;
      case Kind::Loop: emit_loop(kernel_.loops[in.immediate]); break;
      case Kind::Fold: return fold(in, values_[reg]);
      case Kind::Exit:
        return kernel_[in.args[0]].kind == Kind::Fold ? merge_lanes(kernel_[in.args[0]], arg(in, 0)) : arg(in, 0);
      case Kind::Counter:
      case Kind::Carry: break;
    }
    return nullptr;
  }

  Value* fold(const Instruction& in, Value* totals) {
    Value* next = in.op == Op::Fma ? arithmetic_.compute(in.op, in.type, in.type, arg(in, 0), arg(in, 1), totals)
                                   : arithmetic_.compute(in.op, in.type, in.type, totals, arg(in, 0));
    return lanes_.mask == nullptr && lanes_.count == lanes_.width
               ? next
               : b_.CreateSelect(memory_.active_lanes(lanes_), next, totals);
  }

  Value* merge_lanes(const Instruction& in, Value* totals) {
    for (unsigned half = width_of(totals) / 2; half > 0; half /= 2) {
      const auto part = [&](unsigned first) -> Value* {
        if (half == 1) return b_.CreateExtractElement(totals, first);
        llvm::SmallVector<int, 32> order;
        for (unsigned lane = 0; lane < half; ++lane) order.push_back(static_cast<int>(first + lane));
        return b_.CreateShuffleVector(totals, order);
      };
      Value* low = part(0);
      totals = arithmetic_.compute(kernel::merging_op(in.op), in.type, in.type, low, part(half));
    }
    return width_of(totals) == 1 ? b_.CreateExtractElement(totals, uint64_t{0}) : totals;
  }

  /// The instructions in one iteration, if its inner loops are unrolled.
  int64_t body_size(const Loop& loop) const {
    int64_t size = 0;
    for (const Reg reg : loop.body) {
      const Instruction& in = kernel_[reg];
      if (in.kind == Kind::Loop) {
        const Loop& inner = kernel_.loops[in.immediate];
        size += body_size(inner) *
                std::min<int64_t>(kUnrollBudget,
                                  inner.vector ? ceil_div(inner.most_trips, natural_width(inner)) : inner.most_trips);
      } else {
        size += in.kind == Kind::Compute && ir::is_float(in.type) && kernel::math::is_function(in.op)
                    ? ir::info(in.op).cost
                    : 1;
      }
    }
    return std::min(size, 100 * kUnrollBudget);
  }

  /// Runs `body` for counter = begin, begin + step, ... below end. `carried` holds the registers that it replaces.
  void repeat(const Loop& loop, Value* begin, Value* end, int64_t step, const std::vector<Reg>& carried, bool unroll,
              llvm::function_ref<void()> body) {
    const std::optional<int64_t> first = constant_of(begin);
    const std::optional<int64_t> limit = constant_of(end);
    if (first && limit && (unroll || *limit - *first <= step)) {
      for (int64_t i = *first; i < *limit; i += step) {
        values_[loop.counter] = integer(i);
        body();
      }
      return;
    }
    forget_written();
    llvm::BasicBlock* before = b_.GetInsertBlock();
    llvm::BasicBlock* head = arithmetic_.new_block();
    llvm::BasicBlock* after = arithmetic_.new_block();
    b_.CreateCondBr(b_.CreateICmpSLT(begin, end), head, after);
    std::vector<Reg> changing = carried;
    changing.push_back(loop.counter);
    values_[loop.counter] = begin;
    b_.SetInsertPoint(head);
    llvm::SmallVector<llvm::PHINode*, 8> phis;
    for (const Reg reg : changing) {
      phis.push_back(b_.CreatePHI(values_[reg]->getType(), 2));
      phis.back()->addIncoming(std::exchange(values_[reg], phis.back()), before);
    }
    body();
    values_[loop.counter] = b_.CreateNSWAdd(phis.back(), integer(step));
    llvm::BasicBlock* tail = b_.GetInsertBlock();
    b_.CreateCondBr(b_.CreateICmpSLT(values_[loop.counter], end), head, after);
    b_.SetInsertPoint(after);
    for (size_t i = 0; i < changing.size(); ++i) {
      phis[i]->addIncoming(values_[changing[i]], tail);
      llvm::PHINode* last = b_.CreatePHI(phis[i]->getType(), 2);
      last->addIncoming(phis[i]->getIncomingValue(0), before);
      last->addIncoming(std::exchange(values_[changing[i]], last), tail);
    }
    forget_written();
  }

  void forget_written() {
    for (size_t i = 0; i < buffers_.size(); ++i) {
      if (kernel_.buffers[i].writes) memory_.known.erase(buffers_[i].storage);
    }
  }

  void emit_loop(const Loop& loop) {
    Value* begin = values_[loop.begin];
    Value* end = values_[loop.end];
    if (!loop.vector) {
      start_carries(loop);
      return serial_loop(loop, begin, end, loop.most_trips);
    }
    if (const Loop* rows = loop_down_columns(kernel_, loop)) return in_bands(loop, *rows, begin, end);
    vector_loop(loop, begin, end, [&] { emit_body(loop); });
  }

  /// Runs a vector loop once for each band of the rows that its inner loop goes down. Between bands the carries wait on
  /// the stack, a strip of columns at a time, so each column still meets its rows in order.
  void in_bands(const Loop& loop, const Loop& rows, Value* begin, Value* end) {
    const auto inner = std::ranges::find_if(loop.body, [&](Reg reg) { return kernel_[reg].kind == Kind::Loop; });
    std::vector<Value*> waiting;
    for (const Reg reg : rows.carries)
      waiting.push_back(arithmetic_.stack_memory((kStripColumns + kWidestVector) * ir::byte_size(kernel_[reg].type)));
    const auto least = [&](Value* a, Value* b) { return arithmetic_.compute(Op::Min, DType::I64, DType::I64, a, b); };
    repeat(loop, begin, end, kStripColumns, {}, false, [&] {
      Value* first = values_[loop.counter];
      const auto place = [&](size_t i) {
        return b_.CreateGEP(arithmetic_.type_of(kernel_[rows.carries[i]].type), waiting[i],
                            b_.CreateSub(values_[loop.counter], first));
      };
      const auto pass = [&](llvm::function_ref<void()> body) {
        vector_loop(loop, first, least(b_.CreateAdd(first, integer(kStripColumns)), end), [&] {
          emit_all({loop.body.begin(), inner});
          start_carries(rows);
          body();
        });
      };
      const auto put_aside = [&] {
        for (size_t i = 0; i < waiting.size(); ++i)
          b_.CreateAlignedStore(values_[rows.carries[i]], place(i), llvm::Align(4));
      };
      const auto take_up = [&] {
        for (size_t i = 0; i < waiting.size(); ++i)
          values_[rows.carries[i]] =
              b_.CreateAlignedLoad(values_[rows.carries[i]]->getType(), place(i), llvm::Align(4));
      };
      pass(put_aside);
      repeat(rows, values_[rows.begin], values_[rows.end], kBandRows, {}, false, [&] {
        Value* top = values_[rows.counter];
        pass([&] {
          take_up();
          serial_loop(rows, top, least(b_.CreateAdd(top, integer(kBandRows)), values_[rows.end]), kBandRows);
          put_aside();
        });
        values_[rows.counter] = top;
      });
      pass([&] {
        take_up();
        emit_all({inner + 1, loop.body.end()});
      });
      values_[loop.counter] = first;
    });
  }

  void start_carries(const Loop& loop) {
    for (const Reg reg : loop.carries)
      values_[reg] = arithmetic_.spread(arg(kernel_[reg], 0), lanes_of(kernel_[reg]).width);
  }

  void serial_loop(const Loop& loop, Value* begin, Value* end, int64_t most_trips) {
    repeat(loop, begin, end, 1, loop.carries,
           !in_rest_ && most_trips <= kUnrollBudget / std::max<int64_t>(1, body_size(loop)), [&] {
             emit_body(loop);
             llvm::SmallVector<Value*, 8> next;
             for (const Reg reg : loop.carries)
               next.push_back(arithmetic_.spread(arg(kernel_[reg], 1), lanes_of(kernel_[reg]).width));
             for (size_t i = 0; i < next.size(); ++i) values_[loop.carries[i]] = next[i];
           });
  }

  /// One register of the widest float type in the kernel.
  int64_t natural_width(const Loop& loop) const {
    if (loop.lanes > 0) return loop.lanes;
    const bool doubles = std::ranges::any_of(kernel_.instructions,
                                             [](const Instruction& in) { return in.varying && in.type == DType::F64; });
    return vector_bytes(isa_) / (doubles ? 8 : 4);
  }

  /// Several registers at a time give the processor independent chains to overlap.
  int64_t registers_per_iteration(const Loop& loop) const {
    int64_t carries = 0;
    int64_t size = 0;
    for (const Instruction& in : kernel_.instructions) {
      if (!in.varying) continue;
      if (in.kind == Kind::Update || (in.buffer >= 0 && in.args[0] != kNoReg)) return 1;
      carries += static_cast<int>(in.kind == Kind::Carry);
      size += in.kind == Kind::Compute ? ir::info(in.op).cost : 1;
    }
    if (loop.lanes > 0) return 1;
    if (carries > 0) return carries <= 2 && size < 40 ? 4 : 2;
    // General code is for jobs that wait for the compiler, whose time goes with the copies of the body.
    return size < 400 && !kernel::is_general(kernel_) ? 2 : 1;
  }

  /// With AVX-512 a mask costs three instructions, so a long general body on dense arrays is written only with one.
  bool is_always_masked(const Loop& loop) const {
    constexpr int64_t kLongBody = 20;
    const auto minds_a_mask = [&](Reg reg) {
      const Instruction& in = kernel_[reg];
      const bool is_dense = in.args[0] == kNoReg && !in.guarded && in.address.scale_of(loop.counter) == 1;
      return in.kind == Kind::Loop || in.kind == Kind::Update || (in.buffer >= 0 && !is_dense);
    };
    return isa_ == Isa::Avx512 && kernel::is_general(kernel_) && body_size(loop) >= kLongBody &&
           std::ranges::none_of(loop.body, minds_a_mask);
  }

  Value* all_inside(const Loop& loop, Value* begin, Value* end) {
    Value* inside = nullptr;
    for (const Reg reg : loop.body) {
      if (!is_checked_ahead(kernel_[reg])) continue;
      for (Value* counter : {begin, b_.CreateSub(end, integer(1))}) {
        values_[loop.counter] = counter;
        Value* test = b_.CreateICmpULT(address_of(kernel_[reg]).first, elements_of(kernel_[reg]));
        inside = inside == nullptr ? test : b_.CreateAnd(inside, test);
      }
    }
    return inside;
  }

  void vector_loop(const Loop& loop, Value* begin, Value* end, llvm::function_ref<void()> body) {
    const int64_t natural = natural_width(loop);
    std::vector<Reg> folds;
    for (const Reg reg : loop.body) {
      const Instruction& in = kernel_[reg];
      if (in.kind != Kind::Fold) continue;
      folds.push_back(reg);
      values_[reg] = arithmetic_.spread(
          arithmetic_.constant(in.type, ir::identity_bits(kernel::merging_op(in.op), in.type)), natural);
    }
    const auto with_lanes = [&](int64_t width, int64_t count, Value* mask) {
      lanes_ = {static_cast<unsigned>(width), static_cast<unsigned>(count), mask};
      body();
    };
    const std::optional<int64_t> trips = constant_of(b_.CreateSub(end, begin));
    Value* inside = all_inside(loop, begin, end);
    // Unrolled, every guarded load would be masked.
    const bool is_tested = inside != nullptr && !llvm::isa<llvm::Constant>(inside) && loop.most_trips >= 4 * natural;
    const bool unroll =
        trips && !is_tested &&
        ceil_div(*trips, natural) <= std::max<int64_t>(1, kUnrollBudget / std::max<int64_t>(1, body_size(loop)));
    if (unroll) inside = nullptr;
    int64_t width = natural * (unroll ? 1 : registers_per_iteration(loop));
    // Short columns of sums go down their rows once, with all their accumulators side by side.
    const bool in_one_pass =
        trips && std::ranges::any_of(loop.body, [&](Reg reg) { return kernel_[reg].kind == Kind::Loop; });
    while (width > natural && width > (in_one_pass ? 2 * loop.most_trips - 1 : loop.most_trips)) width /= 2;

    // Whole vectors, unless a guarded load leaves its buffer somewhere in this range.
    Value* middle = b_.CreateAdd(begin, b_.CreateAnd(b_.CreateSub(end, begin), integer(-width)));
    if (inside != nullptr) middle = b_.CreateSelect(inside, middle, begin);
    proven_inside_ = inside != nullptr;
    if (!trips && is_always_masked(loop)) {
      middle = begin;
    } else if (width <= loop.most_trips) {
      repeat(loop, begin, middle, width, folds, unroll, [&] { with_lanes(width, width, nullptr); });
    }
    in_rest_ = kernel::is_general(kernel_) && !trips;
    proven_inside_ = false;

    // Guarded loads are far cheaper than masked stores. And an inner loop of unknown length may be short.
    if (inside != nullptr ||
        (in_rest_ && width > natural && kernel_[loop.end].kind != Kind::Bound && !is_heavy(loop))) {
      width = natural;
      Value* last = b_.CreateAdd(begin, b_.CreateAnd(b_.CreateSub(end, begin), integer(-width)));
      if (width <= loop.most_trips)
        repeat(loop, std::exchange(middle, last), last, width, folds, false,
               [&] { with_lanes(width, width, nullptr); });
    }

    if (trips) {
      const int64_t rest = *trips % width;
      values_[loop.counter] = middle;
      if (rest > 0)
        with_lanes(folds.empty() ? static_cast<int64_t>(std::bit_ceil<uint64_t>(rest)) : width, rest, nullptr);
    } else {
      repeat(loop, middle, end, natural, folds, false, [&] {
        Value* left = arithmetic_.compute(Op::Min, DType::I64, DType::I64, b_.CreateSub(end, values_[loop.counter]),
                                          integer(natural));
        with_lanes(natural, natural,
                   b_.CreateICmpSLT(memory_.ramp(b_.getInt32(0), 1, natural),
                                    arithmetic_.spread(b_.CreateTrunc(left, b_.getInt32Ty()), natural)));
      });
    }
    lanes_ = {};
    in_rest_ = false;
  }

  bool is_heavy(const Loop& loop) const {
    return std::ranges::any_of(loop.body, [&](Reg reg) {
      const Instruction& in = kernel_[reg];
      return in.kind == Kind::Compute && ir::is_float(in.type) && kernel::math::is_function(in.op);
    });
  }

  llvm::IRBuilder<>& b_;
  Arithmetic& arithmetic_;
  MemoryAccess& memory_;
  Isa isa_;
  const Kernel& kernel_;
  std::vector<Pointer> buffers_;
  std::array<Value*, 2> bounds_;
  std::vector<Value*> values_;  ///< A vector loop's counter holds that of its first lane.
  Lanes lanes_;
  bool proven_inside_ = false;
  /// In what a general kernel has left after its widest vectors. That is not worth the time to compile it unrolled.
  bool in_rest_ = false;
};

}  // namespace

void emit_kernel(Function& function, const Kernel& kernel, std::span<const Pointer> buffers, Value* begin, Value* end) {
  KernelEmitter(function, kernel, buffers, begin, end).emit_body(kernel.loops[0]);
}

}  // namespace hotforge::native
