#include "backends/llvm/memory_access.h"

#include <llvm/Analysis/VectorUtils.h>

namespace hotforge::native {
namespace {

using ir::DType;
using ir::Op;

/// Up to this stride, whole vectors are moved and shuffled.
constexpr int64_t kDenseStride = 4;
constexpr int64_t kDiscardBytes = 1024;
/// LLVM's time grows steeply with the blocks of a function: ten thousand took over a minute.
constexpr size_t kMostBlocks = 128;

llvm::Type* vector_of(llvm::Type* element, int64_t width) { return llvm::FixedVectorType::get(element, width); }
llvm::Align alignment_of(const llvm::Type* type) { return llvm::Align(type->getScalarSizeInBits() / 8); }

}  // namespace

llvm::Type* MemoryAccess::memory_type(DType type) const {
  return type == DType::Bool ? b_.getInt8Ty() : arithmetic_.type_of(type);
}

Value* MemoryAccess::to_memory(Value* value, DType type) {
  return type == DType::Bool ? b_.CreateZExt(value, value->getType()->getWithNewType(b_.getInt8Ty())) : value;
}

Value* MemoryAccess::ramp(Value* first, int64_t stride, unsigned width) {
  llvm::SmallVector<llvm::Constant*, 16> steps;
  for (unsigned lane = 0; lane < width; ++lane)
    steps.push_back(llvm::ConstantInt::get(first->getType(), lane * stride, true, true));
  return b_.CreateAdd(arithmetic_.spread(first, width), llvm::ConstantVector::get(steps));
}

Value* MemoryAccess::active_lanes(const Lanes& lanes) {
  return lanes.mask != nullptr ? lanes.mask
                               : b_.CreateICmpULT(ramp(b_.getInt32(0), 1, lanes.width),
                                                  arithmetic_.spread(b_.getInt32(lanes.count), lanes.width));
}

/// A negative source leaves a lane undefined.
Value* MemoryAccess::shuffled(Value* vector, unsigned width, llvm::function_ref<int64_t(int64_t)> source) {
  llvm::SmallVector<int, 16> order;
  for (unsigned lane = 0; lane < width; ++lane) order.push_back(static_cast<int>(std::max<int64_t>(source(lane), -1)));
  return width == width_of(vector) && llvm::ShuffleVectorInst::isIdentityMask(order, static_cast<int>(width))
             ? vector
             : b_.CreateShuffleVector(vector, order);
}

Value* MemoryAccess::element_addresses(const Address& address, unsigned width) {
  Value* linear = ramp(address.first, address.stride, width);
  return address.offsets == nullptr ? linear : b_.CreateAdd(linear, b_.CreateSExt(address.offsets, linear->getType()));
}

std::optional<Dims> MemoryAccess::constant_addresses(const Address& address, const Lanes& lanes) {
  const auto* first = llvm::dyn_cast<llvm::ConstantInt>(address.first);
  const auto* offsets = llvm::dyn_cast_or_null<llvm::Constant>(address.offsets);
  if (first == nullptr || lanes.mask != nullptr || offsets != address.offsets) return std::nullopt;
  Dims addresses;
  for (unsigned lane = 0; lane < std::max(1U, lanes.count); ++lane) {
    const auto* offset =
        offsets != nullptr ? llvm::dyn_cast<llvm::ConstantInt>(offsets->getAggregateElement(lane)) : b_.getInt64(0);
    if (offset == nullptr) return std::nullopt;
    const int64_t element = first->getSExtValue() + lane * address.stride + offset->getSExtValue();
    addresses.push_back(address.limit > 0 && (element < 0 || element >= address.limit) ? -1 : element);
  }
  return addresses;
}

Value* MemoryAccess::forwarded(const Pointer& pointer, DType type, const Dims& addresses, unsigned width) {
  const auto contents = known.find(pointer.storage);
  if (contents == known.end()) return nullptr;
  llvm::SmallVector<Cell, 16> cells(std::max(1U, width), Cell{nullptr, -1});
  for (size_t lane = 0; lane < addresses.size(); ++lane) {
    if (addresses[lane] < 0) continue;
    const auto cell = contents->second.find(pointer.offset + addresses[lane] * ir::byte_size(type));
    if (cell == contents->second.end() || cell->second.value->getType()->getScalarType() != arithmetic_.type_of(type))
      return nullptr;
    cells[lane] = cell->second;
  }
  if (width == 0) return cells[0].lane < 0 ? cells[0].value : b_.CreateExtractElement(cells[0].value, cells[0].lane);
  Value* result = nullptr;
  for (unsigned lane = 0; lane < width; ++lane) {
    Value* source = cells[lane].value;
    if (source == nullptr) continue;
    const auto from_source = [&](int64_t i) { return cells[i].value == source; };
    Value* placed = width_of(source) == 0 ? arithmetic_.spread(source, width) : shuffled(source, width, [&](int64_t i) {
      return from_source(i) ? cells[i].lane : cells[lane].lane;
    });
    llvm::SmallVector<int, 16> blend;
    for (unsigned i = 0; i < width; ++i) {
      blend.push_back(static_cast<int>(from_source(i) ? width + i : i));
      if (i != lane && from_source(i)) cells[i].value = nullptr;
    }
    result = result == nullptr ? placed : b_.CreateShuffleVector(result, placed, blend);
  }
  return result;
}

void MemoryAccess::remember(const Pointer& pointer, DType type, const Address& address, const Lanes& lanes,
                            Value* value) {
  if (pointer.storage < 0) return;
  const std::optional<Dims> addresses = constant_addresses(address, lanes);
  auto& contents = known[pointer.storage];
  if (!addresses ||
      (!contents.empty() && contents.begin()->second.value->getType()->getScalarType() != arithmetic_.type_of(type)))
    contents.clear();
  for (int lane = 0; addresses && lane < length(*addresses); ++lane) {
    contents[pointer.offset + (*addresses)[lane] * ir::byte_size(type)] = {value, width_of(value) > 0 ? lane : -1};
  }
}

Value* MemoryAccess::read(const Pointer& pointer, llvm::Type* element, const Address& address, const Lanes& lanes) {
  const llvm::Align alignment = alignment_of(element);
  const auto at = [&](int64_t extra) {
    return b_.CreateConstGEP1_64(element, b_.CreateGEP(element, pointer.base, address.first), extra);
  };
  if (lanes.width == 0) {
    if (address.limit == 0) return b_.CreateAlignedLoad(element, at(0), alignment);
    Value* inside =
        b_.CreateSelect(b_.CreateICmpULT(address.first, b_.getInt64(address.limit)), address.first, b_.getInt64(0));
    return b_.CreateAlignedLoad(element, b_.CreateGEP(element, pointer.base, inside), alignment);
  }
  llvm::Type* type = vector_of(element, lanes.width);
  Value* zero = llvm::Constant::getNullValue(type);
  const int64_t stride = address.stride;
  const int64_t last = lanes.count - 1;
  if (lanes.mask == nullptr && address.limit == 0 && address.offsets == nullptr) {
    // With one element in each register, single loads are as good.
    if (std::abs(stride) <= kDenseStride && (isa_ == Isa::Avx512 || std::abs(stride) * alignment.value() <= 16)) {
      const int64_t lowest = std::min<int64_t>(0, last * stride);
      const int64_t span = last * std::abs(stride) + 1;
      // Exact pieces forward from earlier stores.
      if (std::abs(stride) == 1 || span <= 8) {
        return shuffled(b_.CreateAlignedLoad(vector_of(element, span), at(lowest), alignment), lanes.width,
                        [&](int64_t lane) { return lane <= last ? lane * stride - lowest : -1; });
      }
      // A longer span is two loads that overlap. LLVM may never finish with a masked one of many vectors.
      const auto half = static_cast<int64_t>(std::bit_ceil<uint64_t>(span) / 2);
      llvm::SmallVector<int, 16> order(lanes.width, -1);
      for (int64_t lane = 0; lane <= last; ++lane) {
        const int64_t place = lane * stride - lowest;
        order[lane] = static_cast<int>(place < half ? place : place + 2 * half - span);
      }
      Value* low = b_.CreateAlignedLoad(vector_of(element, half), at(lowest), alignment);
      Value* high = b_.CreateAlignedLoad(vector_of(element, half), at(lowest + span - half), alignment);
      return b_.CreateShuffleVector(low, high, order);
    }
    Value* result = zero;
    for (int64_t lane = 0; lane <= last; ++lane)
      result = b_.CreateInsertElement(result, b_.CreateAlignedLoad(element, at(lane * stride), alignment), lane);
    return result;
  }
  if (address.limit <= last * std::abs(stride) || address.offsets != nullptr || lanes.mask != nullptr ||
      (isa_ == Isa::Avx512 || (stride == 1 && alignment.value() >= 4)))
    return read_partly(pointer, element, address, lanes);
  if (b_.GetInsertBlock()->getParent()->size() >= kMostBlocks) return read_partly(pointer, element, address, lanes);
  // No masked load fits, and most vectors lie wholly inside their buffer, or wholly outside, where any values do.
  const auto is_inside = [&](int64_t lane) {
    return b_.CreateICmpULT(b_.CreateAdd(address.first, b_.getInt64(lane * stride)), b_.getInt64(address.limit));
  };
  const std::array blocks = {arithmetic_.new_block(), arithmetic_.new_block(), arithmetic_.new_block()};
  Value* first = b_.CreateSelect(is_inside(0), address.first, b_.getInt64(stride < 0 ? address.limit - 1 : 0));
  b_.CreateCondBr(b_.CreateICmpEQ(is_inside(0), is_inside(last)), blocks[0], blocks[1]);
  llvm::PHINode* result = llvm::IRBuilder<>(blocks[2]).CreatePHI(type, 2);
  for (int side = 0; side < 2; ++side) {
    b_.SetInsertPoint(blocks[side]);
    result->addIncoming(
        side == 0 ? read(pointer, element, {first, stride}, lanes) : read_each(pointer, element, address, lanes),
        blocks[side]);
    b_.CreateBr(blocks[2]);
  }
  b_.SetInsertPoint(blocks[2]);
  return result;
}

Value* MemoryAccess::near_buffer(Value* first, Value* limit, unsigned width) {
  Value* slack = b_.getInt64(width);
  return b_.CreateSelect(b_.CreateICmpULT(b_.CreateAdd(first, slack), b_.CreateAdd(limit, slack)), first,
                         b_.getInt64(0));
}

/// In 32 bits where those are enough, since a mask then fills half the registers.
Value* MemoryAccess::inside_lanes(const Address& address, unsigned width) {
  constexpr int64_t kFar = 1 << 29;
  if (address.offsets != nullptr || address.limit >= kFar / 2 || std::abs(address.stride) >= kFar / 2 / width)
    return b_.CreateICmpULT(element_addresses(address, width), arithmetic_.spread(b_.getInt64(address.limit), width));
  Value* first = address.first;
  for (const Op op : {Op::Min, Op::Max})
    first = arithmetic_.compute(op, DType::I64, DType::I64, first, b_.getInt64(op == Op::Min ? kFar : -kFar));
  return b_.CreateICmpULT(ramp(b_.CreateTrunc(first, b_.getInt32Ty()), address.stride, width),
                          arithmetic_.spread(b_.getInt32(address.limit), width));
}

Value* MemoryAccess::read_partly(const Pointer& pointer, llvm::Type* element, const Address& address,
                                 const Lanes& lanes) {
  const llvm::Align alignment = alignment_of(element);
  const bool is_dense = address.stride == 1 && address.offsets == nullptr;
  if (isa_ != Isa::Avx512 && !is_dense) return read_each(pointer, element, address, lanes);
  llvm::Type* type = vector_of(element, lanes.width);
  Value* zero = llvm::Constant::getNullValue(type);
  Value* start = is_dense && address.limit > 0 ? near_buffer(address.first, b_.getInt64(address.limit), lanes.width)
                                               : address.first;
  Value* first = b_.CreateGEP(element, pointer.base, start);
  Value* mask = active_lanes(lanes);
  if (address.limit > 0) mask = b_.CreateAnd(mask, inside_lanes(address, lanes.width));
  if (is_dense) return b_.CreateMaskedLoad(type, first, alignment, mask, zero);
  Value* offsets = address.stride == 0 && address.offsets != nullptr
                       ? address.offsets
                       : element_addresses({b_.getInt64(0), address.stride, address.offsets}, lanes.width);
  return b_.CreateMaskedGather(type, b_.CreateGEP(element, first, offsets), alignment, mask, zero);
}

/// Without a fast gather, LLVM would branch around each lane. Here an idle lane reads memory that means nothing, and
/// one outside the buffer its last element.
Value* MemoryAccess::read_each(const Pointer& pointer, llvm::Type* element, const Address& address,
                               const Lanes& lanes) {
  Value* result = llvm::Constant::getNullValue(vector_of(element, lanes.width));
  Value* base = address.limit > 0 ? pointer.base : b_.CreateGEP(element, pointer.base, address.first);
  for (int64_t lane = 0; lane < lanes.count; ++lane) {
    Value* place = b_.getInt64(lane * address.stride);
    if (address.offsets != nullptr)
      place = b_.CreateAdd(b_.CreateSExt(b_.CreateExtractElement(address.offsets, lane), b_.getInt64Ty()), place);
    if (address.limit > 0) {
      place = b_.CreateBinaryIntrinsic(llvm::Intrinsic::umin, b_.CreateAdd(address.first, place),
                                       b_.getInt64(address.limit - 1));
    }
    Value* source = b_.CreateGEP(element, base, place);
    if (lanes.mask != nullptr) source = b_.CreateSelect(b_.CreateExtractElement(lanes.mask, lane), source, discard());
    result = b_.CreateInsertElement(result, b_.CreateAlignedLoad(element, source, alignment_of(element)), lane);
  }
  return result;
}

Value* MemoryAccess::discard() {
  if (discard_ == nullptr) discard_ = arithmetic_.stack_memory(kDiscardBytes);
  return discard_;
}

void MemoryAccess::write(const Pointer& pointer, const Address& address, const Lanes& lanes, Value* value) {
  llvm::Type* element = value->getType()->getScalarType();
  const llvm::Align alignment = alignment_of(element);
  Value* first = b_.CreateGEP(element, pointer.base, address.first);
  const int64_t stride = address.stride;
  const bool linear = address.offsets == nullptr;
  if (lanes.width == 0) {
    b_.CreateAlignedStore(value, first, alignment);
  } else if (linear && stride == 1 && lanes.mask == nullptr) {
    b_.CreateAlignedStore(shuffled(value, lanes.count, [](int64_t lane) { return lane; }), first, alignment);
  } else if (linear && stride == 1) {
    b_.CreateMaskedStore(value, first, alignment, lanes.mask);
  } else if (linear && stride > 1 && stride <= kDenseStride && lanes.mask == nullptr && lanes.count >= 8 &&
             isa_ == Isa::Avx512) {
    // AVX2's masked stores take longer than single ones, on AMD's processors many times so.
    const unsigned width = std::bit_ceil<unsigned>(lanes.count * stride);
    llvm::SmallVector<llvm::Constant*, 64> mask;
    for (unsigned lane = 0; lane < width; ++lane)
      mask.push_back(b_.getInt1(lane % stride == 0 && lane / stride < lanes.count));
    b_.CreateMaskedStore(
        shuffled(value, width, [&](int64_t lane) { return mask[lane]->isOneValue() ? lane / stride : -1; }), first,
        alignment, llvm::ConstantVector::get(mask));
  } else if (linear && lanes.mask == nullptr) {
    for (int64_t lane = 0; lane < lanes.count; ++lane)
      b_.CreateAlignedStore(b_.CreateExtractElement(value, lane), b_.CreateConstGEP1_64(element, first, lane * stride),
                            alignment);
  } else {
    b_.CreateMaskedScatter(value, b_.CreateGEP(element, pointer.base, element_addresses(address, lanes.width)),
                           alignment, active_lanes(lanes));
  }
}

Value* MemoryAccess::load(const Pointer& pointer, DType type, const Address& address, const Lanes& lanes) {
  if (const std::optional<Dims> addresses = pointer.storage >= 0 ? constant_addresses(address, lanes) : std::nullopt) {
    if (Value* value = forwarded(pointer, type, *addresses, lanes.width)) return value;
    // A small array that is not known yet is read whole, so that all reads of it have one shape.
    const auto [lowest, highest] = std::minmax_element(addresses->begin(), addresses->end());
    if (lanes.width > 0 && *highest >= 0 && (address.limit > 0 || address.offsets != nullptr)) {
      const int64_t first = *lowest >= 0 ? *lowest : *std::ranges::min_element(*addresses, {}, [](int64_t at) {
        return static_cast<uint64_t>(at);
      });
      if (const auto span = static_cast<unsigned>(*highest - first + 1); span <= 2 * std::max(8U, lanes.width)) {
        Value* whole = load({pointer.base}, type, {b_.getInt64(first), 1}, {span, span});
        return shuffled(whole, lanes.width, [&](int64_t lane) {
          return lane < lanes.count ? std::max<int64_t>((*addresses)[lane] - first, 0) : 0;
        });
      }
    }
  }
  Value* value = read(pointer, memory_type(type), address, lanes);
  return type == DType::Bool ? b_.CreateIsNotNull(value) : value;
}

void MemoryAccess::store(const Pointer& pointer, DType type, const Address& address, const Lanes& lanes, Value* value) {
  remember(pointer, type, address, lanes, value);
  write(pointer, address, lanes, to_memory(arithmetic_.spread(value, lanes.width), type));
}

void MemoryAccess::store_interleaved(const Pointer& pointer, DType type, Value* first, const Lanes& lanes,
                                     llvm::ArrayRef<Value*> values) {
  const auto parts = static_cast<unsigned>(values.size());
  llvm::SmallVector<Value*, 8> vectors;
  for (Value* value : values) vectors.push_back(to_memory(arithmetic_.spread(value, lanes.width), type));
  Lanes wide{lanes.width * parts, lanes.count * parts};
  if (lanes.mask != nullptr) wide.mask = shuffled(lanes.mask, wide.width, [&](int64_t lane) { return lane / parts; });
  Value* all = shuffled(llvm::concatenateVectors(b_, vectors), wide.width,
                        [&](int64_t lane) { return lane % parts * lanes.width + lane / parts; });
  for (unsigned part = 0; part < parts; ++part)
    remember(pointer, type, {b_.CreateAdd(first, b_.getInt64(part)), parts}, lanes, values[part]);
  write(pointer, {first, 1}, wide, all);
}

/// An unwanted update goes to memory that nothing reads, which needs no branch.
void MemoryAccess::update(const Pointer& pointer, DType type, const Address& address, const Lanes& lanes, Op op,
                          Value* value, Value* condition) {
  known.erase(pointer.storage);
  const auto combine = [&](Value* place, const Lanes& part, Value* operand) {
    const Address start{b_.getInt64(0), 1};
    store({place}, type, start, part,
          op == Op::Select ? operand : arithmetic_.compute(op, type, type, load({place}, type, start, part), operand));
  };
  const auto target = [&](Value* element, Value* wanted) {
    return arithmetic_.compute(Op::Select, DType::I64, DType::I64, wanted,
                               b_.CreateGEP(memory_type(type), pointer.base, element), discard());
  };
  const auto apply = [&](Value* element, Value* wanted, const Lanes& part, Value* operand) {
    combine(target(element, wanted), part, operand);
  };
  if (lanes.width == 0 || (address.stride == 1 && address.offsets == nullptr && width_of(condition) == 0))
    return apply(address.first, condition, lanes, value);
  if (lanes.mask != nullptr) condition = b_.CreateAnd(lanes.mask, arithmetic_.spread(condition, lanes.width));
  if (lanes.count >= 8 && address.offsets != nullptr && !llvm::isa<llvm::Constant>(address.offsets)) {
    // A load from the stack is cheaper than taking a lane out of a register.
    const auto on_stack = [&](Value* vector, llvm::Type* element) {
      Value* memory = arithmetic_.stack_memory(int64_t{8} * lanes.width);
      b_.CreateAlignedStore(vector, memory, llvm::Align(8), true);
      return [=, this](int64_t lane) {
        return b_.CreateLoad(element, b_.CreateConstGEP1_64(element, memory, lane), true);
      };
    };
    const auto place_of = on_stack(target(element_addresses(address, lanes.width), condition), b_.getPtrTy());
    const auto operand_of = on_stack(to_memory(arithmetic_.spread(value, lanes.width), type), memory_type(type));
    for (int64_t lane = 0; lane < lanes.count; ++lane) {
      Value* operand = operand_of(lane);
      combine(place_of(lane), {}, type == DType::Bool ? b_.CreateIsNotNull(operand) : operand);
    }
    return;
  }
  const auto lane_of = [&](Value* x, int64_t lane) { return width_of(x) == 0 ? x : b_.CreateExtractElement(x, lane); };
  for (int64_t lane = 0; lane < lanes.count; ++lane) {
    Value* element = b_.CreateAdd(address.first, b_.getInt64(lane * address.stride));
    if (address.offsets != nullptr)
      element = b_.CreateAdd(element, b_.CreateSExt(lane_of(address.offsets, lane), b_.getInt64Ty()));
    apply(element, lane_of(condition, lane), {}, lane_of(value, lane));
  }
}

}  // namespace hotforge::native
