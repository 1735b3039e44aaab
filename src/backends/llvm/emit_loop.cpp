#include <llvm/IR/MDBuilder.h>

#include "backends/llvm/emit.h"

namespace hotforge::native {
namespace {

using ir::DType;
using kernel::Access;
using kernel::LoopContext;
using kernel::NativeLoop;
using kernel::Step;
using kernel::Steps;
using kernel::StorageId;

constexpr int64_t kLargestTrackedBytes = 1024;

class LoopEmitter {
 public:
  LoopEmitter(Function& function, const NativeLoop& loop, Value* context)
      : function_(function),
        b_(function.builder),
        memory_(function.memory),
        loop_(loop),
        context_(context),
        storages_(loop.storages.size()) {}

  void run() {
    for (const Steps& block : loop_.loop.blocks) find_types(block);
    Value* table = field(offsetof(LoopContext, table));
    Value* numbers = field(offsetof(LoopContext, storages));
    for (StorageId id = 0; id < length(storages_); ++id) {
      const NativeLoop::Memory& memory = loop_.storages[id];
      Place& place = storages_[id];
      if (!memory.on_stack || memory.outlives) {
        Value* number = b_.CreateLoad(b_.getInt32Ty(), b_.CreateConstGEP1_64(b_.getInt32Ty(), numbers, id));
        place.entry = b_.CreateGEP(b_.getPtrTy(), table, number);
        place.base = place.home = b_.CreateLoad(b_.getPtrTy(), place.entry);
      }
      if (!memory.on_stack) continue;
      place.base = function_.arithmetic.stack_memory(std::max<int64_t>(memory.bytes, 1));
      if (memory.outlives) copy({place.base}, {place.home}, memory.bytes, place.type);
    }
    interrupted_ = field(offsetof(LoopContext, interrupted));
    stopped_ = function_.arithmetic.new_block();
    llvm::IRBuilder<>(stopped_).CreateRet(b_.getFalse());
    emit_while(loop_.loop);
    for (StorageId id = 0; id < length(storages_); ++id) {
      const NativeLoop::Memory& memory = loop_.storages[id];
      if (memory.on_stack && memory.outlives && memory.written)
        copy({storages_[id].home}, {storages_[id].base}, memory.bytes, storages_[id].type);
    }
    b_.CreateRet(b_.getTrue());
  }

 private:
  struct Place {
    Value* entry = nullptr;  ///< In the table of addresses.
    Value* home = nullptr;
    Value* base = nullptr;
    std::optional<DType> type;
  };

  Value* field(size_t offset) {
    return b_.CreateLoad(b_.getPtrTy(), b_.CreateConstGEP1_64(b_.getInt8Ty(), context_, offset));
  }

  /// A copy in the type that kernels use lets LLVM keep an array in registers.
  void find_types(const Steps& steps) {
    kernel::for_each_step(steps, [&](const Step& step) {
      if (!step.kernel) return;
      for (const kernel::Instruction& in : step.kernel->instructions) {
        if (in.buffer < 0) continue;
        std::optional<DType>& type = storages_[step.accesses[in.buffer].storage].type;
        // Memory that is used in two ways is copied as bytes.
        type = !type || type == in.type ? in.type : DType::U8;
      }
    });
  }

  Pointer pointer(const Access& access) {
    const NativeLoop::Memory& memory = loop_.storages[access.storage];
    Value* base =
        memory.swapped ? b_.CreateLoad(b_.getPtrTy(), storages_[access.storage].entry) : storages_[access.storage].base;
    if (access.offset != 0) base = b_.CreateConstGEP1_64(b_.getInt8Ty(), base, access.offset);
    return {base, memory.bytes <= kLargestTrackedBytes ? access.storage : -1, access.offset};
  }

  void copy(const Pointer& to, const Pointer& from, int64_t bytes, std::optional<DType> known_type) {
    DType type = known_type.value_or(DType::U8);
    // A boolean load would change the bytes of any other type that passes through.
    if (bytes % ir::byte_size(type) != 0 || type == DType::Bool) type = DType::U8;
    if (bytes > kLargestTrackedBytes) {
      b_.CreateMemCpy(to.base, llvm::Align(1), from.base, llvm::Align(1), bytes);
      return;
    }
    const int64_t elements = bytes / ir::byte_size(type);
    const int64_t width =
        vector_bytes(function_.isa) / std::max<int64_t>(type == DType::U8 ? 1 : 4, ir::byte_size(type));
    for (int64_t first = 0; first < elements; first += width) {
      const auto count = static_cast<unsigned>(std::min(width, elements - first));
      const Lanes lanes = elements == 1 ? Lanes{} : Lanes{std::bit_ceil(count), count};
      const Address address{b_.getInt64(first), 1};
      memory_.store(to, type, address, lanes, memory_.load(from, type, address, lanes));
    }
  }

  void forget_written(const Step& step) {
    const auto forget = [&](const Step& writer) {
      for (const Access& access : writer.accesses) {
        if (access.writes) memory_.known.erase(access.storage);
      }
    };
    forget(step);
    for (const Steps& block : step.blocks) kernel::for_each_step(block, forget);
  }

  llvm::MDNode* likely() const { return llvm::MDBuilder(b_.getContext()).createLikelyBranchWeights(); }

  void call_out(int64_t call) {
    llvm::FunctionType* signature = llvm::FunctionType::get(b_.getInt8Ty(), {b_.getPtrTy(), b_.getInt32Ty()}, false);
    Value* go_on = b_.CreateIsNotNull(
        b_.CreateCall(signature, field(offsetof(LoopContext, run_step)), {context_, b_.getInt32(call)}));
    llvm::BasicBlock* next = function_.arithmetic.new_block();
    b_.CreateCondBr(go_on, next, stopped_, likely());
    b_.SetInsertPoint(next);
  }

  void emit_while(const Step& loop) {
    forget_written(loop);
    llvm::BasicBlock* test = function_.arithmetic.new_block();
    b_.CreateBr(test);
    b_.SetInsertPoint(test);
    emit_steps(loop.blocks[0]);
    Value* again = memory_.load(pointer(loop.accesses[0]), DType::Bool, {b_.getInt64(0)}, {});
    const MemoryAccess::Contents at_test = memory_.known;
    llvm::BasicBlock* body = function_.arithmetic.new_block();
    llvm::BasicBlock* after = function_.arithmetic.new_block();
    b_.CreateCondBr(again, body, after);
    b_.SetInsertPoint(body);
    emit_steps(loop.blocks[1]);
    llvm::BasicBlock* interrupt = function_.arithmetic.new_block();
    b_.CreateCondBr(b_.CreateIsNull(b_.CreateLoad(b_.getInt32Ty(), interrupted_, true)), test, interrupt, likely());
    b_.SetInsertPoint(interrupt);
    call_out(kernel::kHandleInterrupt);
    b_.CreateBr(test);
    b_.SetInsertPoint(after);
    memory_.known = at_test;
  }

  void emit_case(const Step& step) {
    Value* index = memory_.load(pointer(step.accesses[0]), DType::I32, {b_.getInt64(0)}, {});
    const MemoryAccess::Contents before = memory_.known;
    llvm::BasicBlock* after = function_.arithmetic.new_block();
    llvm::SwitchInst* choice = b_.CreateSwitch(index, after);
    for (size_t i = 0; i < step.blocks.size(); ++i) {
      llvm::BasicBlock* branch = function_.arithmetic.new_block();
      i + 1 == step.blocks.size() ? choice->setDefaultDest(branch) : choice->addCase(b_.getInt32(i), branch);
      b_.SetInsertPoint(branch);
      emit_steps(step.blocks[i]);
      b_.CreateBr(after);
      memory_.known = before;
    }
    b_.SetInsertPoint(after);
    forget_written(step);
  }

  void emit_step(const Step& step) {
    switch (step.kind) {
      case Step::Kind::Kernel: {
        std::vector<Pointer> buffers;
        for (const Access& access : step.accesses) buffers.push_back(pointer(access));
        return emit_kernel(function_, *step.kernel, buffers, b_.getInt64(0), b_.getInt64(step.extent));
      }
      case Step::Kind::Copy: {
        const std::optional<DType> source = storages_[step.accesses[1].storage].type;
        const std::optional<DType> target = storages_[step.accesses[0].storage].type;
        return copy(pointer(step.accesses[0]), pointer(step.accesses[1]), step.accesses[0].bytes,
                    source ? source : target);
      }
      case Step::Kind::Swap: {
        const std::array bases = {pointer(step.accesses[0]).base, pointer(step.accesses[1]).base};
        for (int i = 0; i < 2; ++i) b_.CreateStore(bases[1 - i], storages_[step.accesses[i].storage].entry);
        return forget_written(step);
      }
      case Step::Kind::While: return emit_while(step);
      case Step::Kind::Case: return emit_case(step);
      case Step::Kind::Routine:
      case Step::Kind::Group: break;
    }
    call_out(step.extent);
    forget_written(step);
  }

  void emit_steps(const Steps& steps) {
    for (const Step& step : steps) emit_step(step);
  }

  Function& function_;
  llvm::IRBuilder<>& b_;
  MemoryAccess& memory_;
  const NativeLoop& loop_;
  Value* context_;
  std::vector<Place> storages_;
  Value* interrupted_ = nullptr;
  llvm::BasicBlock* stopped_ = nullptr;
};

}  // namespace

void emit_loop(Function& function, const NativeLoop& loop, Value* context) {
  LoopEmitter(function, loop, context).run();
}

}  // namespace hotforge::native
