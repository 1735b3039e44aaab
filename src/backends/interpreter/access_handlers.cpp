#include "backends/interpreter/handlers.h"

namespace hotforge::interpreter {
namespace {

using ir::DType;
using ir::Op;
using kernel::Kind;
namespace scalar = kernel::scalar;

HOTFORGE_INLINE int64_t first_address(const Action& action, const State& state) {
  int64_t address = action.constant;
#pragma clang loop vectorize(disable) unroll(disable)
  for (const Action::Term& term : action.terms) address += *Action::at<int64_t>(state, term.slot) * term.scale;
  return address;
}

/// Calls `body(lane, address)` for each lane in order.
template <bool kVarying, class Body>
HOTFORGE_INLINE void for_each_address(const Action& action, const State& state, Body body) {
  const int64_t first = first_address(action, state);
  const int64_t stride = action.stride;
  const auto walk = [&](auto offset) HOTFORGE_ALWAYS_INLINE {
    const int64_t lanes = state.lanes;
#pragma clang loop vectorize(disable) unroll_count(2)
    for (int64_t i = 0; i < lanes; ++i) body(i, first + i * stride + offset(i));
  };
  if constexpr (!kVarying) {
    body(0, first);
  } else if (action.in[0] == kNoSlot) {
    walk([](int64_t) { return 0; });
  } else if (action.wide_offsets) {
    walk([offsets = Action::at<int64_t>(state, action.in[0])](int64_t i) { return offsets[i]; });
  } else {
    walk([offsets = Action::at<int32_t>(state, action.in[0])](int64_t i) { return offsets[i]; });
  }
}

/// With `kToTile` the last vector is stored whole, since a load from a masked store waits until that is in the cache.
template <int kBytes, bool kToTile = false, class T>
HOTFORGE_INLINE void copy_lanes(T* to, const T* from, int64_t count) {
  constexpr int kLanes = std::min<int>(kBytes / sizeof(T), kLaneMultiple);
  int64_t i = 0;
#pragma clang loop unroll(disable)
  for (; i + kLanes <= count; i += kLanes) {
    store_vector(to + i, load_vector<kLanes>(from + i));
    // Keeps the compiler from calling memcpy, which costs more than a short tile.
    asm volatile("");
  }
  if (i == count) return;
  if constexpr (kToTile && (kBytes == 64 || (kBytes == 32 && sizeof(T) >= 4))) {
    store_vector(to + i, __builtin_masked_load(first_lanes<kLanes>(count - i), from + i, Vector<T, kLanes>{}));
  } else if constexpr (kBytes == 64) {
    const auto rest = first_lanes<kLanes>(count - i);
    __builtin_masked_store(rest, __builtin_masked_load(rest, from + i, Vector<T, kLanes>{}), to + i);
  } else {
    __builtin_memcpy(to + i, from + i, (count - i) * sizeof(T));
  }
}

HOTFORGE_INLINE bool is_contiguous(const Action& action) { return action.stride == 1 && action.in[0] == kNoSlot; }

template <class T, bool kVarying>
struct Load {
  template <int kBytes>
  HOTFORGE_INLINE static void run(const Action& action, State& state) {
    T* out = Action::at<T>(state, action.out);
    const T* buffer = static_cast<const T*>(state.buffers[action.buffer]);
    const int64_t size = action.size;
    if (kVarying && is_contiguous(action)) {
      const int64_t first = first_address(action, state);
      const int64_t begin = std::max<int64_t>(0, -first);
      const int64_t end = std::min(state.lanes, size - first);
      if (begin == 0 && end > 0) return copy_lanes<kBytes, true>(out, buffer + first, end);
      if (begin < end) copy_lanes<kBytes>(out + begin, buffer + first + begin, end - begin);
      return;
    }
    for_each_address<kVarying>(action, state, [&](int64_t i, int64_t address) HOTFORGE_ALWAYS_INLINE {
      if (static_cast<uint64_t>(address) < static_cast<uint64_t>(size)) out[i] = buffer[address];
    });
  }
};

template <class T, bool kVarying>
struct Store {
  template <int kBytes>
  HOTFORGE_INLINE static void run(const Action& action, State& state) {
    const T* values = Action::at<T>(state, action.in[1]);
    T* buffer = static_cast<T*>(state.buffers[action.buffer]);
    if (kVarying && is_contiguous(action))
      return copy_lanes<kBytes>(buffer + first_address(action, state), values, state.lanes);
    for_each_address<kVarying>(action, state,
                               [&](int64_t i, int64_t address) HOTFORGE_ALWAYS_INLINE { buffer[address] = values[i]; });
  }
};

template <Op kOp, class T, bool kVarying>
struct Update {
  template <int kBytes>
  HOTFORGE_INLINE static void run(const Action& action, State& state) {
    const T* values = Action::at<T>(state, action.in[1]);
    const uint8_t* wanted = Action::at<uint8_t>(state, action.in[2]);
    T* buffer = static_cast<T*>(state.buffers[action.buffer]);
    const auto combine = [&](int64_t i, int64_t address) HOTFORGE_ALWAYS_INLINE {
      if (wanted[i] == 0) return;
      if constexpr (kOp == Op::Select) {
        buffer[address] = values[i];
      } else {
        buffer[address] = scalar::apply<kOp>(buffer[address], values[i]);
      }
    };
    if (!kVarying || kOp != Op::Add || sizeof(T) < 4 || !is_contiguous(action))
      return for_each_address<kVarying>(action, state, combine);
    const int64_t first = first_address(action, state);
    constexpr int kLanes = kBytes / sizeof(T);
    int64_t i = 0;
    for (; i + kLanes <= state.lanes && __builtin_reduce_and(load_vector<kLanes>(wanted + i)) != 0; i += kLanes) {
      store_vector(buffer + first + i, load_vector<kLanes>(buffer + first + i) + load_vector<kLanes>(values + i));
    }
#pragma clang loop vectorize(disable) unroll(disable)
    for (; i < state.lanes; ++i) combine(i, first + i);
  }
};

template <class T, bool kVarying>
struct Index {
  template <int>
  HOTFORGE_INLINE static void run(const Action& action, State& state) {
    T* out = Action::at<T>(state, action.out);
    const auto first = static_cast<T>(first_address(action, state));
    const auto stride = static_cast<T>(action.stride);
    for_each_lane<kVarying>(state,
                            [&](int64_t i) HOTFORGE_ALWAYS_INLINE { out[i] = first + static_cast<T>(i) * stride; });
  }
};

template <Kind kKind, class T, bool kVarying>
struct Divide {
  template <int>
  HOTFORGE_INLINE static void run(const Action& action, State& state) {
    T* out = Action::at<T>(state, action.out);
    const T* in = Action::at<T>(state, action.in[0]);
    const auto divisor = static_cast<T>(action.size);
    for_each_lane<kVarying>(state, [&](int64_t i) HOTFORGE_ALWAYS_INLINE {
      // Doubles divide 32-bit integers exactly, and in vectors.
      const T quotient = sizeof(T) == 4 ? static_cast<T>(static_cast<double>(in[i]) / divisor) : in[i] / divisor;
      out[i] = kKind == Kind::Quotient ? quotient : in[i] - quotient * divisor;
    });
  }
};

template <Op kOp, class T>
struct Fold {
  template <int>
  HOTFORGE_INLINE static void run(const Action& action, State& state) {
    T* totals = Action::at<T>(state, action.out);
    const T* a = Action::at<T>(state, action.in[0]);
    const T* b = Action::at<T>(state, action.in[kOp == Op::Fma ? 1 : 0]);
    for (int64_t first = 0; first < state.lanes; first += action.size) {
      const int64_t count = std::min(action.size, state.lanes - first);
#pragma clang loop vectorize(assume_safety) vectorize_width(kLaneMultiple) interleave(disable) \
    vectorize_predicate(enable)
      for (int64_t i = 0; i < count; ++i) {
        totals[i] = kOp == Op::Fma ? scalar::apply<kOp>(a[first + i], b[first + i], totals[i])
                                   : scalar::apply<kOp>(totals[i], a[first + i]);
      }
    }
  }
};

template <Op kOp, class T>
struct FoldExit {
  template <int>
  HOTFORGE_INLINE static void run(const Action& action, State& state) {
    T* totals = Action::at<T>(state, action.in[0]);
    for (int64_t half = action.size / 2; half > 0; half /= 2) {
#pragma clang loop vectorize(disable) unroll(disable)
      for (int64_t i = 0; i < half; ++i) totals[i] = scalar::apply<kOp>(totals[i], totals[i + half]);
    }
    *Action::at<T>(state, action.out) = totals[0];
  }
};

template <class T>
struct Splat {
  template <int>
  HOTFORGE_INLINE static void run(const Action& action, State& state) {
    const Vector<T, kLaneMultiple> value = *Action::at<T>(state, action.in[0]);
    T* out = Action::at<T>(state, action.out);
    for (int64_t i = 0, size = action.size; i < size; i += kLaneMultiple) store_vector(out + i, value);
  }
};

/// Calls `make.operator()<op, type>()` for a combiner, with integers unsigned wherever their sign makes no difference.
template <class Make>
Handler with_combiner(Op op, DType type, Make make) {
  return kernel::with_type(type, [&]<class Any>(Any) -> Handler {
    using T = Lane<Any>;
    using Bits = kernel::BitsOf<T>;
    using Wrapping = std::conditional_t<std::is_floating_point_v<T>, T, Bits>;
    switch (op) {
      case Op::Add: return make.template operator()<Op::Add, Wrapping>();
      case Op::Mul: return make.template operator()<Op::Mul, Wrapping>();
      case Op::Max: return make.template operator()<Op::Max, T>();
      case Op::Min: return make.template operator()<Op::Min, T>();
      case Op::And: return make.template operator()<Op::And, Bits>();
      case Op::Or: return make.template operator()<Op::Or, Bits>();
      case Op::Xor: return make.template operator()<Op::Xor, Bits>();
      default: bug("{} is not a combiner", ir::info(op).name);
    }
  });
}

template <bool kVarying>
Handler find_handler(Isa isa, const kernel::Instruction& in) {
  // Only sums of rows gain from vectors; the other updates share the portable code.
  if (in.kind == Kind::Update && in.op != Op::Select) {
    return with_combiner(in.op, in.type, [&]<Op kOp, class T>() -> Handler {
      if constexpr (kOp == Op::Add) return handler_for<Update<kOp, T, kVarying>>(isa);
      return Update<kOp, T, kVarying>::template run<16>;
    });
  }
  return kernel::with_type(in.type, [&]<class T>(T) -> Handler {
    using Bits = kernel::BitsOf<T>;
    using Position = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
    switch (in.kind) {
      case Kind::Load: return handler_for<Load<Bits, kVarying>>(isa);
      case Kind::Store: return handler_for<Store<Bits, kVarying>>(isa);
      case Kind::Update: return Update<Op::Select, Bits, kVarying>::template run<16>;
      case Kind::Index: return handler_for<Index<Position, kVarying>>(isa);
      case Kind::Quotient: return handler_for<Divide<Kind::Quotient, Position, kVarying>>(isa);
      case Kind::Remainder: return handler_for<Divide<Kind::Remainder, Position, kVarying>>(isa);
      default: bug("the interpreter has no handler for this instruction");
    }
  });
}

}  // namespace

Handler access_handler(Isa isa, const kernel::Instruction& in) {
  if (in.kind != Kind::Fold) return in.varying ? find_handler<true>(isa, in) : find_handler<false>(isa, in);
  if (in.op == Op::Fma)
    return in.type == DType::F32 ? handler_for<Fold<Op::Fma, float>>(isa) : handler_for<Fold<Op::Fma, double>>(isa);
  return with_combiner(in.op, in.type, [&]<Op kOp, class T>() { return handler_for<Fold<kOp, T>>(isa); });
}

Handler fold_exit_handler(Op op, DType type) {
  return with_combiner(op, type, [&]<Op kOp, class T>() -> Handler { return FoldExit<kOp, T>::template run<16>; });
}

Handler splat_handler(Isa isa, DType type) {
  return kernel::with_type(type, [&]<class T>(T) { return handler_for<Splat<kernel::BitsOf<T>>>(isa); });
}

}  // namespace hotforge::interpreter
