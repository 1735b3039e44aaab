#pragma once

#include <map>
#include <optional>

#include "backends/llvm/arithmetic.h"
#include "support/cpu.h"

namespace hotforge::native {

struct Pointer {
  Value* base = nullptr;
  int32_t storage = -1;  ///< Names the memory, if its contents are to be tracked.
  int64_t offset = 0;    ///< Of `base` in that memory, in bytes.
};

/// The lanes that one emitted copy of a loop body works on.
struct Lanes {
  unsigned width = 0;     ///< 0 outside a vector loop.
  unsigned count = 0;     ///< The lanes from here on are idle.
  Value* mask = nullptr;  ///< The active lanes, where they are known only at run time.
};

/// Lane i is at element `first + i * stride + offsets[i]`.
struct Address {
  Value* first = nullptr;
  int64_t stride = 0;
  Value* offsets = nullptr;
  /// If not 0, lanes may fall outside this many elements, and must then not be touched.
  int64_t limit = 0;
};

/// Emits loads and stores. It remembers what small arrays hold, so that a load from constant addresses becomes a
/// shuffle of the values stored there. That is what keeps the small arrays of a native loop in registers.
class MemoryAccess {
 public:
  MemoryAccess(llvm::IRBuilder<>& builder, Arithmetic& arithmetic, Isa isa)
      : b_(builder), arithmetic_(arithmetic), isa_(isa) {}

  Value* load(const Pointer& pointer, ir::DType type, const Address& address, const Lanes& lanes);
  void store(const Pointer& pointer, ir::DType type, const Address& address, const Lanes& lanes, Value* value);
  /// Stores to neighbouring addresses from `first` on, each with a stride of their number, as one dense store.
  void store_interleaved(const Pointer& pointer, ir::DType type, Value* first, const Lanes& lanes,
                         llvm::ArrayRef<Value*> values);
  void update(const Pointer& pointer, ir::DType type, const Address& address, const Lanes& lanes, ir::Op op,
              Value* value, Value* condition);

  /// first, first + stride, ...
  Value* ramp(Value* first, int64_t stride, unsigned width);
  Value* active_lanes(const Lanes& lanes);
  /// Where a masked load of `width` neighbours starts, which is 0 if all are outside the buffer. Even with no active
  /// lane, a load from a page that is not mapped takes 25 times as long.
  Value* near_buffer(Value* first, Value* limit, unsigned width);

  /// An element in a register: a scalar, or one lane of a vector.
  struct Cell {
    Value* value;
    int lane;
  };
  /// By storage, and then by byte offset.
  using Contents = std::map<int32_t, std::map<int64_t, Cell>>;
  Contents known;

 private:
  llvm::Type* memory_type(ir::DType type) const;
  Value* to_memory(Value* value, ir::DType type);
  Value* element_addresses(const Address& address, unsigned width);
  std::optional<Dims> constant_addresses(const Address& address, const Lanes& lanes);
  Value* forwarded(const Pointer& pointer, ir::DType type, const Dims& addresses, unsigned width);
  void remember(const Pointer& pointer, ir::DType type, const Address& address, const Lanes& lanes, Value* value);
  Value* read(const Pointer& pointer, llvm::Type* element, const Address& address, const Lanes& lanes);
  Value* read_partly(const Pointer& pointer, llvm::Type* element, const Address& address, const Lanes& lanes);
  Value* read_each(const Pointer& pointer, llvm::Type* element, const Address& address, const Lanes& lanes);
  Value* discard();
  Value* inside_lanes(const Address& address, unsigned width);
  void write(const Pointer& pointer, const Address& address, const Lanes& lanes, Value* value);
  Value* shuffled(Value* vector, unsigned width, llvm::function_ref<int64_t(int64_t)> source);

  llvm::IRBuilder<>& b_;
  Arithmetic& arithmetic_;
  Isa isa_;
  Value* discard_ = nullptr;
};

}  // namespace hotforge::native
