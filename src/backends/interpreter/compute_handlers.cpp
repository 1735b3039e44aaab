#include <utility>

#include "backends/interpreter/handlers.h"
#include "kernel/math.h"
#include "kernel/rare_lanes.h"

namespace hotforge::interpreter {
namespace {

using ir::DType;
using ir::Op;
namespace math = kernel::math;
namespace scalar = kernel::scalar;

template <Op kOp, class T, bool kVarying>
struct Primitive {
  template <int>
  HOTFORGE_INLINE static void run(const Action& action, State& state) {
    constexpr int kArity = ir::info(kOp).arity;
    auto* out = Action::at<std::conditional_t<ir::is_comparison(kOp), uint8_t, T>>(state, action.out);
    const T* a = Action::at<T>(state, action.in[0]);
    const T* b = Action::at<T>(state, action.in[kArity > 1 ? 1 : 0]);
    const T* c = Action::at<T>(state, action.in[kArity > 2 ? 2 : 0]);
    for_each_lane<kVarying>(state,
                            [&](int64_t i) HOTFORGE_ALWAYS_INLINE { out[i] = scalar::apply<kOp>(a[i], b[i], c[i]); });
  }
};

template <Op kOp, class T, bool kVarying>
struct Function {
  template <int>
  HOTFORGE_INLINE static void run(const Action& action, State& state) {
    using V = kernel::Direct<T>;
    T* out = Action::at<T>(state, action.out);
    const T* x = Action::at<T>(state, action.in[0]);
    const T* y = Action::at<T>(state, action.in[ir::info(kOp).arity - 1]);
    for_each_lane<kVarying>(
        state, [&](int64_t i) HOTFORGE_ALWAYS_INLINE { out[i] = math::evaluate<kOp>(V{x[i]}, V{y[i]}).value; });
    if constexpr (math::has_rare_path(kOp)) {
      const int64_t lanes = kVarying ? state.lanes : 1;
      int32_t any = 0;
      for (int64_t i = 0; i < lanes; ++i) any |= math::is_rare<kOp>(V{x[i]}, V{y[i]}).value;
      if (any != 0) kernel::patch_rare_results(kOp, out, x, y, lanes);
    }
  }
};

template <class T, bool kVarying>
struct Select {
  template <int>
  HOTFORGE_INLINE static void run(const Action& action, State& state) {
    T* out = Action::at<T>(state, action.out);
    const uint8_t* test = Action::at<uint8_t>(state, action.in[0]);
    const T* yes = Action::at<T>(state, action.in[1]);
    const T* no = Action::at<T>(state, action.in[2]);
    for_each_lane<kVarying>(state, [&](int64_t i) HOTFORGE_ALWAYS_INLINE {
      const T mask = test[i] != 0 ? ~T{0} : 0;
      out[i] = (yes[i] & mask) | (no[i] & ~mask);
    });
  }
};

template <class To, class From, bool kVarying>
struct Convert {
  template <int>
  HOTFORGE_INLINE static void run(const Action& action, State& state) {
    auto* out = Action::at<Lane<To>>(state, action.out);
    const From* in = Action::at<From>(state, action.in[0]);
    for_each_lane<kVarying>(state, [&](int64_t i) HOTFORGE_ALWAYS_INLINE { out[i] = scalar::convert<To>(in[i]); });
  }
};

constexpr bool reads_sign(Op op) {
  return op == Op::Div || op == Op::Rem || op == Op::Max || op == Op::Min || op == Op::Lt || op == Op::Le ||
         op == Op::Abs;
}

/// Integers share their code wherever the sign makes no difference.
template <bool kSigned, class T>
using Shared = std::conditional_t<std::is_floating_point_v<T> || kSigned, Lane<T>, kernel::BitsOf<T>>;

template <Op kOp, class T, bool kVarying>
Handler arithmetic(Isa isa) {
  if constexpr (!ir::has_trait(kOp, ir::kInKernels) || kOp == Op::Select || kOp == Op::Convert || kOp == Op::Bitcast ||
                !ir::accepts(kOp, kernel::kDTypeOf<T>)) {
    return nullptr;
  } else if constexpr (std::is_floating_point_v<T> && math::is_function(kOp)) {
    return handler_for<Function<kOp, T, kVarying>>(isa);
  } else if constexpr (kOp == Op::Pow) {
    return nullptr;
  } else {
    return handler_for<Primitive<kOp, Shared<reads_sign(kOp), T>, kVarying>>(isa);
  }
}

template <class T, bool kVarying, size_t... kOps>
Handler find_handler(Isa isa, Op op, DType result, std::index_sequence<kOps...>) {
  using Bits = kernel::BitsOf<T>;
  if (op == Op::Select) return handler_for<Select<Bits, kVarying>>(isa);
  if (op == Op::Bitcast) return handler_for<Convert<Bits, Bits, kVarying>>(isa);
  if (op == Op::Convert) {
    return kernel::with_type(result, [&]<class To>(To) {
      using Out = Shared<std::is_floating_point_v<T>, To>;
      return handler_for<Convert<std::conditional_t<std::is_same_v<To, bool>, bool, Out>, Lane<T>, kVarying>>(isa);
    });
  }
  static constexpr std::array kFinders = {arithmetic<static_cast<Op>(kOps), T, kVarying>...};
  return kFinders[static_cast<int>(op)](isa);
}

}  // namespace

Handler compute_handler(Isa isa, Op op, DType result, DType type, bool varying) {
  constexpr auto kAll = std::make_index_sequence<ir::kOps.size()>();
  const Handler handler = kernel::with_type(type, [&]<class T>(T) {
    return varying ? find_handler<T, true>(isa, op, result, kAll) : find_handler<T, false>(isa, op, result, kAll);
  });
  if (handler == nullptr) bug("the interpreter has no {} of {}", ir::info(op).name, type);
  return handler;
}

}  // namespace hotforge::interpreter
