#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "ir/type.h"

namespace hotforge::ir {

/// Sets of element types.
enum Accepts : uint8_t {
  kBools = 1,
  kIntegers = 2,
  kFloats = 4,
  kComplexes = 8,
  kBits = kBools | kIntegers,
  kInexact = kFloats | kComplexes,
  kNumbers = kIntegers | kInexact,
  kAny = kBools | kNumbers,
};

enum Trait : uint16_t {
  kElementwise = 1 << 0,  ///< Operands and result have one shape.
  kCommutative = 1 << 1,
  kMovement = 1 << 2,   ///< Each element of the result is an element of an operand.
  kMultiple = 1 << 3,   ///< The results are read through Result nodes.
  kOwn = 1 << 4,        ///< Not in StableHLO: prints as a custom call to `hotforge.<name>`.
  kComposite = 1 << 5,  ///< The expand pass replaces it, so no back end sees it.
  kInKernels = 1 << 6,  ///< An instruction of kernel IR.
  kFunction = 1 << 7,   ///< On floats, kernel/math.h builds it from other ops.
  kCompares = 1 << 8,
  kCombines = 1 << 9,    ///< Associative, with an identity, so it can fold and scan.
  kReindexes = 1 << 10,  ///< Only changes how its one operand is indexed, by a rule fixed at compile time.
  kOpaque = 1 << 11,     ///< No kernel ever computes it.
  kCollective = 1 << 12,
};

// One row per op. An arity of -1 is variadic. The cost is a rough count of vector instructions per element. Attributes
// are integer lists, named as in StableHLO; `#` marks one that holds a single number, and `?` a boolean.
// clang-format off
#define HOTFORGE_OPS(ROW) \
  /*  op                name                     arity accepts    cost traits, attributes */ \
  ROW(Parameter,        "parameter",               0,  kAny,      0,  kOpaque, "#index") \
  ROW(Constant,         "constant",                0,  kAny,      0,  0, "") \
  ROW(Result,           "result",                  1,  kAny,      0,  kOpaque, "#index") \
  ROW(Tuple,            "tuple",                  -1,  kAny,      0,  kMultiple, "") \
  ROW(Iota,             "iota",                    0,  kNumbers,  1,  0, "#iota_dimension") \
  ROW(Add,              "add",                     2,  kAny,      1,  kElementwise | kCommutative | kInKernels | kCombines, "") \
  ROW(Sub,              "subtract",                2,  kNumbers,  1,  kElementwise | kInKernels, "") \
  ROW(Mul,              "multiply",                2,  kAny,      1,  kElementwise | kCommutative | kInKernels | kCombines, "") \
  ROW(Div,              "divide",                  2,  kNumbers,  6,  kElementwise | kInKernels, "") \
  ROW(Rem,              "remainder",               2,  kIntegers | kFloats, 12, kElementwise | kInKernels | kFunction, "") \
  ROW(Max,              "maximum",                 2,  kAny,      2,  kElementwise | kCommutative | kInKernels | kCombines, "") \
  ROW(Min,              "minimum",                 2,  kAny,      2,  kElementwise | kCommutative | kInKernels | kCombines, "") \
  ROW(And,              "and",                     2,  kBits,     1,  kElementwise | kCommutative | kInKernels | kCombines, "") \
  ROW(Or,               "or",                      2,  kBits,     1,  kElementwise | kCommutative | kInKernels | kCombines, "") \
  ROW(Xor,              "xor",                     2,  kBits,     1,  kElementwise | kCommutative | kInKernels | kCombines, "") \
  ROW(Shl,              "shift_left",              2,  kIntegers, 1,  kElementwise | kInKernels, "") \
  ROW(ShrLogical,       "shift_right_logical",     2,  kIntegers, 1,  kElementwise | kInKernels, "") \
  ROW(ShrArithmetic,    "shift_right_arithmetic",  2,  kIntegers, 1,  kElementwise | kInKernels, "") \
  ROW(Rotl,             "rotate_left",             2,  kIntegers, 1,  kElementwise | kOwn | kInKernels, "") \
  ROW(Pow,              "power",                   2,  kNumbers,  80, kElementwise | kInKernels | kFunction, "") \
  ROW(Atan2,            "atan2",                   2,  kInexact,  40, kElementwise | kInKernels | kFunction, "") \
  ROW(Eq,               "EQ",                      2,  kAny,      1,  kElementwise | kCommutative | kInKernels | kCompares, "") \
  ROW(Ne,               "NE",                      2,  kAny,      1,  kElementwise | kCommutative | kInKernels | kCompares, "") \
  ROW(Lt,               "LT",                      2,  kAny,      1,  kElementwise | kInKernels | kCompares, "") \
  ROW(Le,               "LE",                      2,  kAny,      1,  kElementwise | kInKernels | kCompares, "") \
  ROW(Neg,              "negate",                  1,  kNumbers,  1,  kElementwise | kInKernels, "") \
  ROW(Abs,              "abs",                     1,  kNumbers,  1,  kElementwise | kInKernels, "") \
  ROW(Not,              "not",                     1,  kBits,     1,  kElementwise | kInKernels, "") \
  ROW(Popcount,         "popcnt",                  1,  kIntegers, 4,  kElementwise | kInKernels, "") \
  ROW(Clz,              "count_leading_zeros",     1,  kIntegers, 4,  kElementwise | kInKernels, "") \
  ROW(Floor,            "floor",                   1,  kFloats,   3,  kElementwise | kInKernels, "") \
  ROW(Ceil,             "ceil",                    1,  kFloats,   3,  kElementwise | kInKernels, "") \
  ROW(RoundEven,        "round_nearest_even",      1,  kFloats,   1,  kElementwise | kInKernels, "") \
  ROW(Sqrt,             "sqrt",                    1,  kInexact,  8,  kElementwise | kInKernels, "") \
  ROW(Rsqrt,            "rsqrt",                   1,  kInexact,  14, kElementwise | kInKernels | kFunction, "") \
  ROW(Cbrt,             "cbrt",                    1,  kInexact,  50, kElementwise | kInKernels | kFunction, "") \
  ROW(Exp,              "exponential",             1,  kInexact,  18, kElementwise | kInKernels | kFunction, "") \
  ROW(Exp2,             "exp2",                    1,  kInexact,  18, kElementwise | kInKernels | kFunction, "") \
  ROW(Expm1,            "exponential_minus_one",   1,  kInexact,  24, kElementwise | kInKernels | kFunction, "") \
  ROW(Log,              "log",                     1,  kInexact,  26, kElementwise | kInKernels | kFunction, "") \
  ROW(Log2,             "log2",                    1,  kInexact,  26, kElementwise | kInKernels | kFunction, "") \
  ROW(Log1p,            "log_plus_one",            1,  kInexact,  36, kElementwise | kInKernels | kFunction, "") \
  ROW(Sin,              "sine",                    1,  kInexact,  26, kElementwise | kInKernels | kFunction, "") \
  ROW(Cos,              "cosine",                  1,  kInexact,  26, kElementwise | kInKernels | kFunction, "") \
  ROW(Tan,              "tan",                     1,  kInexact,  40, kElementwise | kInKernels | kFunction, "") \
  ROW(Tanh,             "tanh",                    1,  kInexact,  26, kElementwise | kInKernels | kFunction, "") \
  ROW(Asin,             "asin",                    1,  kFloats,   30, kElementwise | kOwn | kInKernels | kFunction, "") \
  ROW(Acos,             "acos",                    1,  kFloats,   30, kElementwise | kOwn | kInKernels | kFunction, "") \
  ROW(Atan,             "atan",                    1,  kFloats,   30, kElementwise | kOwn | kInKernels | kFunction, "") \
  ROW(Logistic,         "logistic",                1,  kInexact,  26, kElementwise | kInKernels | kFunction, "") \
  ROW(Erf,              "erf",                     1,  kFloats,   60, kElementwise | kOwn | kInKernels | kFunction, "") \
  ROW(Erfc,             "erfc",                    1,  kFloats,   50, kElementwise | kOwn | kInKernels | kFunction, "") \
  ROW(ErfInv,           "erf_inv",                 1,  kFloats,   60, kElementwise | kOwn | kInKernels | kFunction, "") \
  ROW(Lgamma,           "lgamma",                  1,  kFloats,   150, kElementwise | kOwn | kInKernels | kFunction, "") \
  ROW(Digamma,          "digamma",                 1,  kFloats,   150, kElementwise | kOwn | kInKernels | kFunction, "") \
  ROW(FromHalf,         "from_half",               1,  kFloats,   2,  kElementwise | kOwn | kInKernels | kFunction, "") \
  ROW(ToHalf,           "to_half",                 1,  kFloats,   2,  kElementwise | kOwn | kInKernels | kFunction, "") \
  ROW(Fma,              "fma",                     3,  kFloats,   1,  kElementwise | kOwn | kInKernels, "") \
  ROW(Select,           "select",                  3,  kAny,      1,  kElementwise | kInKernels, "") \
  ROW(Convert,          "convert",                 1,  kAny,      1,  kElementwise | kInKernels, "") \
  ROW(Bitcast,          "bitcast_convert",         1,  kAny,      0,  kElementwise | kInKernels, "") \
  ROW(Real,             "real",                    1,  kInexact,  1,  kElementwise, "") \
  ROW(Imag,             "imag",                    1,  kInexact,  1,  kElementwise, "") \
  ROW(Complex,          "complex",                 2,  kFloats,   1,  kElementwise, "") \
  ROW(Sign,             "sign",                    1,  kNumbers,  3,  kElementwise | kComposite, "") \
  ROW(RoundAway,        "round_nearest_afz",       1,  kFloats,   5,  kElementwise | kComposite, "") \
  ROW(IsFinite,         "is_finite",               1,  kFloats,   2,  kElementwise | kComposite, "") \
  ROW(OrderKey,         "order_key",               1,  kBits | kFloats, 3, kElementwise | kOwn | kComposite, "") \
  ROW(ReducePrecision,  "reduce_precision",        1,  kFloats,   12, kElementwise | kComposite, "#exponent_bits #mantissa_bits") \
  ROW(Reshape,          "reshape",                 1,  kAny,      0,  kMovement | kReindexes, "") \
  ROW(Broadcast,        "broadcast_in_dim",        1,  kAny,      0,  kMovement | kReindexes, "broadcast_dimensions") \
  ROW(Transpose,        "transpose",               1,  kAny,      0,  kMovement | kReindexes, "permutation") \
  ROW(Reverse,          "reverse",                 1,  kAny,      0,  kMovement | kReindexes, "dimensions") \
  ROW(Slice,            "slice",                   1,  kAny,      0,  kMovement | kReindexes, "start_indices limit_indices strides") \
  ROW(Windows,          "windows",                 1,  kAny,      0,  kMovement | kOwn | kReindexes, "window_dimensions window_strides window_dilations") \
  ROW(Pad,              "pad",                     2,  kAny,      2,  kMovement, "edge_padding_low edge_padding_high interior_padding") \
  ROW(Concatenate,      "concatenate",            -1,  kAny,      2,  kMovement, "#dimension") \
  ROW(DynamicSlice,     "dynamic_slice",          -1,  kAny,      0,  kMovement, "slice_sizes") \
  ROW(DynamicUpdate,    "dynamic_update_slice",   -1,  kAny,      2,  kMovement, "") \
  ROW(Gather,           "gather",                  2,  kAny,      4,  kMovement, "offset_dims collapsed_slice_dims operand_batching_dims start_indices_batching_dims start_index_map #index_vector_dim slice_sizes") \
  ROW(Scatter,          "scatter",                -1,  kAny,      4,  kMultiple, "update_window_dims inserted_window_dims input_batching_dims scatter_indices_batching_dims scatter_dims_to_operand_dims #index_vector_dim") \
  ROW(Reinterpret,      "reinterpret",             1,  kAny,      0,  kOwn, "") \
  ROW(Reduce,           "reduce",                 -1,  kAny,      1,  kMultiple, "dimensions") \
  ROW(Fold,             "fold",                    1,  kAny,      1,  kOwn, "dimensions #combiner #chunk") \
  ROW(Scan,             "scan",                    1,  kAny,      4,  kOwn | kOpaque, "#dimension #combiner ?reverse") \
  ROW(ReduceWindow,     "reduce_window",          -1,  kAny,      1,  kMultiple | kComposite, "window_dimensions window_strides window_dilations base_dilations padding") \
  ROW(SelectAndScatter, "select_and_scatter",      3,  kAny,      1,  kComposite, "window_dimensions window_strides padding") \
  ROW(Map,              "map",                    -1,  kAny,      1,  kComposite, "dimensions") \
  ROW(Sort,             "sort",                   -1,  kAny,      1,  kMultiple | kComposite, "#dimension") \
  ROW(TopK,             "top_k",                   1,  kBits | kFloats, 1, kMultiple | kOwn | kComposite, "#k") \
  ROW(ArgSort,          "arg_sort",                1,  kIntegers, 1,  kOwn | kOpaque, "#k") \
  ROW(Dot,              "dot_general",             2,  kAny,      1,  kOpaque, "lhs_batching_dimensions rhs_batching_dimensions lhs_contracting_dimensions rhs_contracting_dimensions") \
  ROW(Pack,             "pack",                    1,  kNumbers,  1,  kOwn | kOpaque, "batching_dimensions contracting_dimensions #panel") \
  ROW(PackedDot,        "packed_dot",              2,  kNumbers,  1,  kOwn | kOpaque, "lhs_batching_dimensions lhs_contracting_dimensions") \
  ROW(ScaledDot,        "scaled_dot",              4,  kNumbers,  1,  kOwn | kOpaque, "lhs_batching_dimensions lhs_contracting_dimensions #bits #block ?allows_bytes") \
  ROW(Winograd,         "winograd",                2,  kFloats,   1,  kOwn, "edge_padding_low") \
  ROW(Attention,        "attention",              -1,  kFloats,   1,  kOwn | kOpaque, "#batch_rank") \
  ROW(Convolution,      "convolution",             2,  kAny,      1,  kComposite, "input_order kernel_order output_order window_strides padding lhs_dilation rhs_dilation window_reversal #feature_group_count #batch_group_count") \
  ROW(Fft,              "fft",                     1,  kInexact,  1,  kOpaque, "#fft_type fft_length") \
  ROW(ColumnFft,        "column_fft",              1,  kComplexes, 1, kOwn | kOpaque, "#fft_type fft_length #inner_axes") \
  ROW(Cholesky,         "cholesky",                1,  kInexact,  1,  kOpaque, "?lower") \
  ROW(TriangularSolve,  "triangular_solve",        2,  kInexact,  1,  kOpaque, "?left_side ?lower ?unit_diagonal #transpose_a") \
  ROW(Lu,               "lu",                      1,  kInexact,  1,  kMultiple | kOwn | kOpaque, "") \
  ROW(Threefry,         "threefry2x32",            4,  kIntegers, 80, kMultiple | kOwn | kComposite, "") \
  ROW(RandomBits,       "rng_bit_generator",       1,  kIntegers, 80, kMultiple | kComposite, "#rng_algorithm") \
  ROW(Annotate,         "annotate",               -1,  kAny,      0,  kOwn, "#annotation") \
  ROW(DeviceId,         "device_id",               0,  kAny,      1,  kOwn | kOpaque, "") \
  ROW(AllReduce,        "all_reduce",              1,  kAny,      1,  kOwn | kOpaque | kCollective, "groups #combiner") \
  ROW(AllGather,        "all_gather",              1,  kAny,      1,  kOwn | kOpaque | kCollective, "groups ?inserted") \
  ROW(AllToAll,         "all_to_all",              1,  kAny,      1,  kOwn | kOpaque | kCollective, "groups") \
  ROW(Permute,          "collective_permute",      1,  kAny,      1,  kOwn | kOpaque | kCollective, "sources") \
  ROW(Barrier,          "optimization_barrier",   -1,  kAny,      0,  kMultiple | kOpaque, "") \
  ROW(While,            "while",                  -1,  kAny,      1,  kMultiple | kOpaque, "") \
  ROW(Case,             "case",                   -1,  kAny,      1,  kMultiple | kOpaque, "") \
  ROW(CustomCall,       "custom_call",            -1,  kAny,      1,  kMultiple | kOpaque, "?has_side_effect")
// clang-format on

/// Ops mean what StableHLO says. The rest:
///  - Result reads one result of a kMultiple node. Tuple only stands for such a node during a rewrite.
///  - OrderKey maps a value to an unsigned integer of its width, in IEEE total order.
///  - FromHalf and ToHalf are how kernels convert f16. An f32 carries the encoding in its low bits.
///  - Bitcast keeps the element width. Reinterpret reads the same bytes as another type and shape.
///  - Windows gives the window positions on its first axes and the places within a window on the rest.
///  - Fold reduces with one associative op from that op's identity. With a `chunk`, its first axis is cut into chunks
///    of that length and keeps one element for each. Scan is the running form.
///  - ArgSort gives the first k positions of a stable ascending sort of u32 or u64 keys along the last axis.
///  - Pack lays a product's right operand out as [batch..., panels, depth, panel]; PackedDot multiplies by that.
///    ir/packing.h has the layout of narrow types.
///  - ScaledDot multiplies floats by (code - zero) * scale, with a scale and a whole zero point for each `block` of the
///    depth. It takes three Packs: of bytes that hold unsigned codes, low bits first; of the scales; and of the zero
///    points, unless one scalar serves all. With `allows_bytes`, runs of the left operand may be rounded to 8 bits.
///  - Winograd is a 3x3 convolution of a channels-last image, with a kernel that was transformed and packed for it.
///  - Attention is softmax(region(q k', extras...)) v over the keys, in f32. It takes q [batch..., rows..., depth],
///    k [batch..., keys, depth], v [batch..., keys, width] and extras [batch..., rows..., keys].
///  - Barrier returns its operands, once all are computed. No pass looks through it, merges it or moves it.
///  - Lu gives the factors, the zero-based row swaps and the row permutation.
///  - Annotate carries a sharding to the partitioner, which removes it. DeviceId numbers the program's devices from 0.
///  - `groups` lists every device once, with -1 after each group. AllReduce combines in the order of the group, and
///    AllGather stacks along a new first axis; it is `inserted` if the partitioner asked for it. AllToAll sends row i
///    to member i. Permute gives each device the operand of its source, or zeros for a source of -1.
///  - Regions are closed. While takes its carries and then the values that its regions read; both regions take all of
///    these, and the body returns the carries. Case takes the branch index and then what each branch takes.
enum class Op : uint8_t {
#define ROW(op, ...) op,
  HOTFORGE_OPS(ROW)
#undef ROW
};

struct OpInfo {
  std::string_view name;
  int arity;
  int accepts;
  int cost;
  int traits;
  std::string_view attributes;
};

inline constexpr std::array kOps = {
#define ROW(op, ...) OpInfo{__VA_ARGS__},
    HOTFORGE_OPS(ROW)
#undef ROW
};

constexpr const OpInfo& info(Op op) { return kOps[static_cast<int>(op)]; }
constexpr bool has_trait(Op op, Trait trait) { return (info(op).traits & trait) != 0; }
constexpr bool is_comparison(Op op) { return has_trait(op, kCompares); }
constexpr bool is_collective(Op op) { return has_trait(op, kCollective); }
constexpr bool is_combiner(Op op) { return has_trait(op, kCombines); }
constexpr bool is_reindexing(Op op) { return has_trait(op, kReindexes); }
constexpr bool is_opaque(Op op) { return has_trait(op, kOpaque); }

constexpr bool accepts(Op op, DType dtype) {
  const int kind = dtype == DType::Bool ? kBools
                   : is_integer(dtype)  ? kIntegers
                   : is_float(dtype)    ? kFloats
                                        : kComplexes;
  return (info(op).accepts & kind) != 0;
}

std::optional<Op> op_named(std::string_view name);

/// The value that a combiner leaves its other operand unchanged with. For a float sum that is +0, as JAX has it.
uint64_t identity_bits(Op combiner, DType dtype);

struct AttributeInfo {
  enum class Kind : uint8_t { List, Number, Boolean };
  std::string_view name;
  Kind kind;
};
std::span<const AttributeInfo> attributes_of(Op op);

// Positions in Node::list(), for the ops that have several attributes.
namespace slice { enum : uint8_t { kStart, kLimit, kStrides }; }
namespace pad { enum : uint8_t { kLow, kHigh, kInterior }; }
namespace window { enum : uint8_t { kSizes, kStrides, kDilations, kBaseDilations, kPadding }; }
namespace select_and_scatter { enum : uint8_t { kSizes, kStrides, kPadding }; }
/// Shared by Gather and Scatter; only Gather has slice sizes.
namespace indexing {
enum : uint8_t { kWindowAxes, kCollapsed, kOperandBatch, kIndexBatch, kIndexMap, kVectorAxis, kSliceSizes };
}
namespace fold { enum : uint8_t { kAxes, kCombiner, kChunk }; }
namespace scan { enum : uint8_t { kAxis, kCombiner, kReverse }; }
namespace dot { enum : uint8_t { kLhsBatch, kRhsBatch, kLhsContract, kRhsContract }; }
namespace pack { enum : uint8_t { kBatch, kContract, kPanel }; }
namespace scaled { enum : uint8_t { kBatch, kContract, kBits, kBlock, kAllowsBytes }; }
/// Each order lists axes: batch, spatial..., feature; for the kernel, input feature, spatial..., output feature.
namespace conv {
enum : uint8_t {
  kInput,
  kKernel,
  kOutput,
  kStrides,
  kPadding,
  kLhsDilation,
  kRhsDilation,
  kReversal,
  kFeatureGroups,
  kBatchGroups
};
}
namespace fft { enum : uint8_t { kType, kLength, kInnerAxes }; }
namespace solve { enum : uint8_t { kLeftSide, kLower, kUnitDiagonal, kTranspose }; }

// Enumerations inside attributes, numbered as in StableHLO.
enum FftType : uint8_t { kFft, kInverseFft, kRealFft, kInverseRealFft };
enum TransposeKind : uint8_t { kNoTranspose = 1, kTranspose, kAdjoint };
enum RngAlgorithm : uint8_t { kDefaultRng, kThreefryRng, kPhiloxRng };

/// The names of an enumerated attribute's values, by number; empty for other attributes.
std::span<const std::string_view> enumerators_of(std::string_view attribute);

}  // namespace hotforge::ir
