#include "backends/gpu/emit_kernel.h"

#include <cmath>
#include <map>

#include "backends/gpu/arithmetic.h"
#include "kernel/work.h"

namespace hotforge::gpu {
namespace {

using ir::DType;
using ir::Op;
using kernel::Instruction;
using kernel::Kernel;
using kernel::Kind;
using kernel::kNoReg;
using kernel::Loop;
using kernel::Reg;

/// In instructions.
constexpr int64_t kLargestUnrolled = 320;

std::string unsigned_size(int64_t number, bool narrow) {
  const uint64_t bits = narrow ? static_cast<uint32_t>(number) : static_cast<uint64_t>(number);
  return as_size(fmt::format("{}{}", bits, narrow ? "u" : "ul"), narrow ? DType::U32 : DType::U64, bits);
}

class KernelWriter {
 public:
  KernelWriter(const Kernel& kernel, const std::vector<Home>& homes, int64_t threads, const Target& target)
      : kernel_(kernel),
        homes_(homes),
        target_(target),
        threads_(threads),
        lanes_(team_size(kernel)),
        bounds_(kernel.instructions.size(), INFINITY),
        written_(kernel.instructions.size()) {
    for (const Loop& loop : kernel.loops) find_vectors(loop);
    for (Reg reg = 0; reg < length(bounds_); ++reg) bounds_[reg] = bound_of(reg);
  }

  Body body() {
    const std::string_view index = index_type(static_cast<double>(kernel_.extent));
    const int64_t teams = threads_ / lanes_;
    if (lanes_ == 1) {
      out_.open_thread_loop(index, threads_);
    } else {
      // Idle teams go through the loop too, because it has barriers.
      const bool across = std::ranges::any_of(kernel_.loops, &Loop::lanes_apart);
      lane_distance_ = across ? teams : 1;
      out_.line("const i32 team = tid {} {}, lane = tid {} {};", across ? '%' : '/', across ? teams : lanes_,
                across ? '/' : '%', across ? teams : lanes_);
      out_.line("#pragma unroll 1\nfor ({} first = begin; first < end; first += {}) {{", index, teams);
      out_.write("const bool active = first + team < end;");
      out_.line("const {} point = active ? first + team : first;", index);
    }
    write_body(kernel_.loops[0]);
    out_.write("}");
    int64_t depth = 1;
    for (const Loop& loop : kernel_.loops) {
      if (!is_range(loop)) depth *= ceil_div(loop.most_trips, loop.vector ? 2 * lanes_ : 2);
    }
    return {out_.finish(lanes_ == 1 ? "map" : "reduce", body_head(parameters(), index)), kernel_.extent, teams,
            shared_bytes_, depth};
  }

  FunctionPointer epilogue(DType type, int64_t count) {
    write_body(kernel_.loops[0]);
    std::vector<std::string> all = parameters();
    all.push_back(fmt::format("{} point", index_type(static_cast<double>(kernel_.extent))));
    for (int64_t i = 0; i < count; ++i) all.push_back(fmt::format("{} sum{}", type_name(type), i));
    return out_.finish("epilogue", fmt::format("DEVICE void $({}) {{\n", fmt::join(all, ", ")));
  }

  FunctionPointer scalar_function() {
    std::vector<std::string> all(homes_.size() - 1);
    for (size_t i = 0; i < all.size(); ++i) all[i] = fmt::format("f32 unused{}", i);
    DType result = DType::F32;
    for (const Reg reg : kernel_.loops[0].body) {
      const Instruction& in = kernel_[reg];
      if (in.kind == Kind::Load) {
        all[in.buffer] = fmt::format("{} r{}", type_name(in.type), reg);
      } else if (in.kind == Kind::Store) {
        result = in.type;
        out_.line("return r{};", in.args[1]);
      } else {
        write(reg);
      }
    }
    return out_.finish("scalar", fmt::format("DEVICE {} $({}) {{\n", type_name(result), fmt::join(all, ", ")));
  }

 private:
  std::vector<std::string> parameters() const {
    std::vector<std::string> list;
    for (size_t i = 0; i < homes_.size(); ++i) {
      if (homes_[i] == Home::Register) continue;
      list.push_back(homes_[i] == Home::Tile ? fmt::format("SHARED u8* b{0}, i64 first{0}", i)
                                             : fmt::format("GLOBAL u8* b{}", i));
    }
    return list;
  }

  bool is_range(const Loop& loop) const { return loop.begin != kNoReg && kernel_[loop.begin].kind == Kind::Bound; }

  /// A bound on the magnitude of an index. One that is small enough is kept in 32 bits.
  double bound_of(Reg reg) const {
    const Instruction& in = kernel_[reg];
    const auto immediate = static_cast<double>(in.immediate);
    switch (in.kind) {
      case Kind::Constant: return in.type == DType::I64 ? std::abs(immediate) : INFINITY;
      case Kind::Bound: return static_cast<double>(kernel_.extent);
      case Kind::Counter: {
        const Loop& loop = kernel_.loops[in.scope];
        const bool from_zero = kernel_[loop.begin].kind == Kind::Constant && kernel_[loop.begin].immediate == 0;
        return from_zero || is_range(loop) ? static_cast<double>(loop.most_trips) : INFINITY;
      }
      case Kind::Index: {
        double bound = std::abs(static_cast<double>(in.address.constant));
        for (const auto [term, scale] : in.address.terms)
          bound += std::abs(static_cast<double>(scale)) * std::max(bounds_[term], 1.0);
        return bound;
      }
      case Kind::Quotient: return bounds_[in.args[0]] / immediate;
      case Kind::Remainder: return immediate;
      default: return INFINITY;
    }
  }

  std::string_view declared_type(Reg reg) const {
    return kernel_[reg].type == DType::I64 ? index_type(bounds_[reg]) : type_name(kernel_[reg].type);
  }

  /// With the type that the IR gives it.
  std::string value(Reg reg) const {
    if (reg == kNoReg) return "";
    return declared_type(reg) == type_name(kernel_[reg].type) ? fmt::format("r{}", reg) : fmt::format("(i64)r{}", reg);
  }

  void define(Reg reg, const std::string& text) { out_.line("const {} r{} = {};", declared_type(reg), reg, text); }

  /// In unsigned arithmetic, which is exact whenever the sum itself fits.
  std::string sum(const Instruction& in, bool narrow) const {
    const std::string_view type = narrow ? "u32" : "u64";
    const auto number = [&](int64_t x) { return unsigned_size(x, narrow); };
    std::vector<std::string> terms;
    for (const auto [reg, scale] : in.address.terms)
      terms.push_back(fmt::format("({})r{}{}", type, reg, scale == 1 ? "" : " * " + number(scale)));
    if (in.buffer >= 0 && in.args[0] != kNoReg) terms.push_back(fmt::format("({})r{}", type, in.args[0]));
    if (in.address.constant != 0 || terms.empty()) terms.push_back(number(in.address.constant));
    return fmt::format("{}", fmt::join(terms, " + "));
  }

  std::string pointer(const Instruction& in) const {
    const int64_t size = ir::byte_size(in.type);
    const int64_t elements = kernel_.buffers[in.buffer].bytes / size;
    const bool narrow = elements <= INT32_MAX;
    const std::string_view type = narrow ? "u32" : "u64";
    std::string index = sum(in, narrow);
    if (in.guarded) index = fmt::format("min({0}, ({1}){2})", index, type, as_size(elements - 1));
    const bool tiled = homes_[in.buffer] == Home::Tile;
    if (tiled) index += fmt::format(" - ({})(first{} / {})", type, in.buffer, size);
    return fmt::format("({} {}*)b{} + ({})", tiled ? "SHARED" : "GLOBAL", memory_type_name(in.type), in.buffer, index);
  }

  /// Joins the accesses of a loop that touch 2 or 4 aligned neighbours.
  void find_vectors(const Loop& loop) {
    std::map<std::vector<int64_t>, std::vector<Reg>> sets;
    for (const Reg reg : loop.body) {
      const Instruction& in = kernel_[reg];
      if ((in.kind != Kind::Load && in.kind != Kind::Store) || homes_[in.buffer] != Home::Aligned || in.guarded ||
          in.args[0] != kNoReg || (kernel_.buffers[in.buffer].reads && kernel_.buffers[in.buffer].writes))
        continue;
      const int64_t count = ir::byte_size(in.type) == 8 ? 2 : 4;
      if (std::ranges::any_of(in.address.terms, [&](kernel::Term term) { return term.scale % count != 0; })) continue;
      const int64_t start = floor_div(in.address.constant, count) * count;
      std::vector<int64_t> key = {in.buffer, start};
      for (const auto [term, scale] : in.address.terms) key.insert(key.end(), {term, scale});
      std::vector<Reg>& set = sets[key];
      set.resize(count, kNoReg);
      set[in.address.constant - start] = reg;
    }
    for (const auto& [key, set] : sets) {
      for (const Reg reg : set) {
        if (!contains(set, kNoReg)) vectors_[reg] = set;
      }
    }
  }

  std::string vector_access(const std::vector<Reg>& set) const {
    const Instruction& first = kernel_[set[0]];
    return fmt::format("*(GLOBAL {}*)({})", vector_type(first.type, length(set)), pointer(first));
  }

  void load(Reg reg) {
    const Instruction& in = kernel_[reg];
    if (homes_[in.buffer] == Home::Register) return define(reg, fmt::format("sum{}", in.address.constant));
    const auto found = vectors_.find(reg);
    if (found == vectors_.end()) return define(reg, fmt::format("*({})", pointer(in)));
    const std::vector<Reg>& set = found->second;
    if (std::ranges::none_of(set, [&](Reg other) { return written_[other]; }))
      out_.line("const {} v{} = {};", vector_type(in.type, length(set)), set[0], vector_access(set));
    written_[reg] = true;
    define(reg, fmt::format("v{}.{}", set[0], kComponents[index_of(set, reg)]));
  }

  void store(Reg reg) {
    const Instruction& in = kernel_[reg];
    const std::string_view guard = lanes_ > 1 && !in.varying ? "if (active && lane == 0) " : "";
    const auto found = vectors_.find(reg);
    if (found == vectors_.end()) return out_.line("{}*({}) = r{};", guard, pointer(in), in.args[1]);
    const std::vector<Reg>& set = found->second;
    written_[reg] = true;
    if (!std::ranges::all_of(set, [&](Reg other) { return written_[other]; })) return;
    out_.line("{} v{};", vector_type(in.type, length(set)), reg);
    for (size_t i = 0; i < set.size(); ++i) out_.line("v{}.{} = r{};", reg, kComponents[i], kernel_[set[i]].args[1]);
    out_.line("{}{} = v{};", guard, vector_access(set), reg);
  }

  void update(const Instruction& in) {
    out_.line("if (r{}) {{", in.args[2]);
    if (in.op != Op::Select) out_.line("const {} old = *({});", type_name(in.type), pointer(in));
    out_.line(
        "*({}) = {};", pointer(in),
        in.op == Op::Select ? value(in.args[1]) : expression(out_, in.op, in.type, in.type, "old", value(in.args[1])));
    out_.write("}");
  }

  void write(Reg reg) {
    const Instruction& in = kernel_[reg];
    switch (in.kind) {
      case Kind::Constant: {
        const std::string text = literal(in.type, in.immediate);
        return define(reg, ir::byte_size(in.type) >= 4 ? as_size(text, in.type, in.immediate) : text);
      }
      case Kind::Index: return define(reg, sum(in, declared_type(reg) != "i64"));
      case Kind::Quotient:
      case Kind::Remainder: {
        const bool narrow = declared_type(in.args[0]) != "i64" && in.immediate <= INT32_MAX;
        return define(reg, fmt::format("({})r{} {} {}", narrow ? "u32" : "u64", in.args[0],
                                       in.kind == Kind::Quotient ? '/' : '%', unsigned_size(in.immediate, narrow)));
      }
      case Kind::Compute: {
        const Reg last = in.args[ir::info(in.op).arity - 1];
        return define(reg, expression(out_, in.op, in.type, kernel_[last].type, value(in.args[0]), value(in.args[1]),
                                      value(in.args[2])));
      }
      case Kind::Load: return load(reg);
      case Kind::Store: return store(reg);
      case Kind::Update: return update(in);
      case Kind::Loop: return write_loop(kernel_.loops[in.immediate]);
      case Kind::Fold: {
        const std::string total = fmt::format("r{}", reg);
        return out_.line("{} = {};", total,
                         in.op == Op::Fma
                             ? expression(out_, in.op, in.type, in.type, value(in.args[0]), value(in.args[1]), total)
                             : expression(out_, in.op, in.type, in.type, total, value(in.args[0])));
      }
      case Kind::Exit: return define(reg, value(in.args[0]));
      case Kind::Bound:
      case Kind::Counter:
      case Kind::Carry: return;
    }
  }

  void write_body(const Loop& loop) {
    for (const Reg reg : loop.body) write(reg);
  }

  void open_serial_loop(const Loop& loop) {
    if (kernel_.size > kLargestUnrolled / 4) out_.write("#pragma unroll 1");
    out_.line("for ({0} r{1} = r{2}; r{1} < ({0})r{3}; ++r{1}) {{", declared_type(loop.counter), loop.counter,
              loop.begin, loop.end);
  }

  /// The number of rounds is a constant, so that the loads of several can be in flight at once.
  void open_team_loop(const Loop& loop) {
    const int64_t rounds = ceil_div(loop.most_trips, lanes_);
    out_.line(R"(if (active)
                 #pragma unroll {5}
                 for ({0} pass = 0; pass < {4}; ++pass) {{
                   const {0} r{1} = r{2} + pass * {6} + lane;
                   if (r{1} >= ({0})r{3}) continue;)",
              declared_type(loop.counter), loop.counter, loop.begin, loop.end, as_size(rounds),
              std::clamp<int64_t>(kLargestUnrolled / kernel_.size, 1,
                                  std::min<int64_t>(kernel::power_of_two_from(rounds), 16)),
              lanes_);
  }

  void write_loop(const Loop& loop) {
    if (is_range(loop)) {
      define(loop.counter, "point");
      return write_body(loop);
    }
    std::vector<Reg> folds;
    std::ranges::copy_if(loop.body, std::back_inserter(folds),
                         [&](Reg reg) { return kernel_[reg].kind == Kind::Fold; });
    for (const Reg reg : folds) {
      const Instruction& in = kernel_[reg];
      out_.line("{} r{} = {};", type_name(in.type), reg,
                literal(in.type, ir::identity_bits(kernel::merging_op(in.op), in.type)));
    }
    for (const Reg reg : loop.carries)
      out_.line("{} r{} = r{};", type_name(kernel_[reg].type), reg, kernel_[reg].args[0]);
    loop.vector ? open_team_loop(loop) : open_serial_loop(loop);
    write_body(loop);
    for (const Reg reg : loop.carries)
      out_.line("const {} next{} = r{};", type_name(kernel_[reg].type), reg, kernel_[reg].args[1]);
    for (const Reg reg : loop.carries) out_.line("r{0} = next{0};", reg);
    out_.write("}");
    for (const Reg reg : folds) merge_lanes(reg);
  }

  /// Leaves the total in lane 0. The tree is that of Loop::lanes, whether it goes through memory or shuffles.
  void merge_lanes(Reg reg) {
    const Instruction& in = kernel_[reg];
    const auto merged = [&](std::string_view own) {
      return expression(out_, kernel::merging_op(in.op), in.type, in.type, own, "other");
    };
    const int64_t in_warp = lane_distance_ == 1 ? std::min(lanes_, target_.warp) : 1;
    if (lanes_ > in_warp) {
      shared_bytes_ = std::max(shared_bytes_, threads_ * ir::byte_size(in.type));
      out_.line(R"({{
                     SHARED {0}* const totals = (SHARED {0}*)smem;
                     totals[tid] = r{3};
                     BARRIER;
                     for (i32 upper = {1}; upper >= {2}; upper /= 2) {{
                       if (lane < upper) {{
                         const {5} own = totals[tid], other = totals[tid + upper * {4}];
                         totals[tid] = {6};
                       }}
                       BARRIER;
                     }}
                     r{3} = totals[tid];
                     BARRIER;
                   }})",
                memory_type_name(in.type), lanes_ / 2, in_warp, reg, lane_distance_, type_name(in.type), merged("own"));
    }
    if (in_warp == 1) return;
    out_.line(R"(for (i32 upper = {1}; upper >= 1; upper /= 2) {{
                   const {0} other = SHUFFLE_DOWN(r{2}, upper);
                   r{2} = {3};
                 }})",
              type_name(in.type), in_warp / 2, reg, merged(value(reg)));
  }

  const Kernel& kernel_;
  const std::vector<Home>& homes_;
  const Target& target_;
  int64_t threads_;
  int64_t lanes_;
  int64_t lane_distance_ = 1;
  int64_t shared_bytes_ = 0;
  std::vector<double> bounds_;
  std::map<Reg, std::vector<Reg>> vectors_;
  std::vector<bool> written_;
  Writer out_;
};

}  // namespace

int64_t team_size(const Kernel& kernel) {
  const auto loop = std::ranges::find_if(kernel.loops, &Loop::vector);
  return loop != kernel.loops.end() ? loop->lanes : 1;
}

Body emit_kernel(const Kernel& kernel, const std::vector<Home>& homes, int64_t threads, const Target& target) {
  return KernelWriter(kernel, homes, threads, target).body();
}

FunctionPointer emit_scalar_function(const Kernel& kernel, const Target& target) {
  return KernelWriter(kernel, std::vector(kernel.buffers.size(), Home::Register), 1, target).scalar_function();
}

FunctionPointer emit_epilogue(const Kernel& kernel, const std::vector<Home>& homes, DType type, int64_t count,
                              const Target& target) {
  return KernelWriter(kernel, homes, 1, target).epilogue(type, count);
}

}  // namespace hotforge::gpu
