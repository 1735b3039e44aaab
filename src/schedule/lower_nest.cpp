// Turns a nest into a kernel. The nest is first lowered with one plain loop for each axis, only to see which strides
// its loads and stores have; `choose_loops` reads that probe, and the nest is lowered again with the loops that it
// chose. The body comes from `Elements`. This file adds what each kind of root does with its element: a store, a fold,
// or an update of a scatter.

#include "schedule/lower_nest.h"

#include <bit>

#include "ir/scatter.h"
#include "kernel/work.h"
#include "schedule/loops.h"

namespace hotforge::schedule {
namespace {

using ir::Node;
using ir::Op;
using ir::Value;
using kernel::Affine;
using kernel::Reg;

constexpr int kMaxSplits = 6;
constexpr int64_t kVectorGrain = 64;

/// The op of a scatter that adds, replaces (Select) or the like.
std::optional<Op> update_op(const Node& scatter) {
  if (scatter.results().size() != 1) return std::nullopt;
  return scatter.region().results[0] == 1 ? std::optional(Op::Select) : ir::combiner_of(scatter.region());
}

bool rounds_as_it_folds(const Node& node) {
  const Op combiner = node.op == Op::Fold ? static_cast<Op>(node.number(ir::fold::kCombiner)) : Op::Max;
  return ir::is_float(node.type.dtype) && (combiner == Op::Add || combiner == Op::Mul);
}

Constraints constraints_of(const ir::Graph& graph, const Fusion& fusion, const Nest& nest,
                           const std::vector<LoopAxis>& axes) {
  const Node& node = graph[nest.tasks[0].root];
  const auto rounds = [&](const Task& task) { return rounds_as_it_folds(graph[task.root]); };
  if (node.op != Op::Scatter)
    return {.vectorise_reduced = node.op != Op::Reduce,
            .fixed_order = fusion.fixes_sums && std::ranges::any_of(nest.tasks, rounds)};
  const Dims& dims = graph.type(node.operands.back()).dims;
  const ir::ScatterAxes apart(graph, node);
  const Dims never_collide = join(apart.batch, apart.free);
  int64_t independent = 0;
  for (int64_t axis = 0; axis < length(dims) && (dims[axis] == 1 || contains(never_collide, axis)); ++axis)
    independent += static_cast<int>(dims[axis] > 1);
  // Any other region reads all its lanes before it writes one, so they must not collide.
  int64_t last = length(dims) - 1;
  while (last >= 0 && dims[last] == 1) --last;
  return {std::ranges::count_if(axes, [&](const LoopAxis& axis) { return axis.domain_axis < independent; }),
          update_op(node).has_value() || contains(never_collide, last)};
}

class NestLowering {
 public:
  NestLowering(const ir::Graph& graph, const Fusion& fusion, const Nest& nest, const Loops& loops, bool is_probe)
      : graph_(graph),
        fusion_(fusion),
        nest_(nest),
        loops_(loops),
        is_probe_(is_probe),
        elements_(graph, fusion, nest, b_),
        counters_(loops.axes.size()) {}

  LoweredNest run(bool find_parts) {
    open_outer_loops();
    const bool vector_reduces = loops_.vector && loops_.vector->reduced;
    if (loops_.vector && !vector_reduces) open_vector_loop();
    for (const Task& task : nest_.tasks) {
      for (int64_t copy = 0; copy < copies(); ++copy) start_totals(task, copy);
    }
    std::vector<Regs> carries;
    for (const Run& run : loops_.serial) {
      open(run, false);
      carries.push_back(carry_totals());
    }
    if (is_probe_) carries.push_back(carry_totals());
    if (vector_reduces) open(*loops_.vector, true);
    emit_body(vector_reduces);
    for (auto level = carries.rbegin(); level != carries.rend(); ++level) {
      for (size_t i = 0; i < totals_.size(); ++i) b_.set_next((*level)[i], totals_[i].reg);
      if (is_probe_) continue;
      b_.close_loop();
      for (size_t i = 0; i < totals_.size(); ++i) totals_[i].reg = b_.exit((*level)[i]);
    }
    for (const Total& total : totals_) store_total(total);

    LoweredNest lowered{.grain = grain_};
    for (size_t i = 0; i < elements_.sources().size(); ++i)
      lowered.parts.push_back(find_parts ? parts_of(static_cast<int32_t>(i)) : 1);
    lowered.sources = std::move(elements_.sources());
    lowered.kernel = b_.finish();
    return lowered;
  }

 private:
  /// A reduction in progress.
  struct Total {
    Value root;
    int32_t result;
    int64_t copy;
    Reg reg;
  };
  struct PendingStore {
    int32_t buffer;
    Affine address;
    Reg value;
  };

  int64_t copies() const {
    int64_t count = 1;
    for (const Run& run : loops_.unrolled) count *= run.extent;
    return count;
  }

  /// Splits a counter over several extents, last fastest.
  Index digits(const Affine& counter, const Dims& extents) {
    Index index;
    int64_t span = product(extents);
    for (const int64_t extent : extents) {
      span /= extent;
      const Affine quotient = b_.divide(counter, span);
      index.push_back(index.empty() ? quotient : b_.modulo(quotient, extent));
    }
    return index;
  }

  Dims extents_of(const Run& run) const {
    Dims extents;
    for (int64_t axis = run.first_axis; axis < run.end_axis; ++axis) extents.push_back(loops_.axes[axis].extent);
    return extents.empty() ? Dims{run.extent} : extents;
  }

  /// Sets the counters of the runs' axes from one counter over them all.
  Dims assign(std::span<const Run> runs, const Affine& counter) {
    Dims extents;
    for (const Run& run : runs) append(extents, extents_of(run));
    const Index index = digits(counter, extents);
    const auto* digit = index.data();
    for (const Run& run : runs) {
      if (run.first_axis == run.end_axis) block_number_ = *digit++;
      for (int64_t axis = run.first_axis; axis < run.end_axis; ++axis) counters_[axis] = *digit++;
    }
    return extents;
  }

  void open(const Run& run, bool vector) {
    if (run.first_axis != loops_.blocked_axis || run.first_axis == run.end_axis) {
      assign({&run, 1}, b_.open_loop(run.extent, vector));
      return;
    }
    const Affine start = block_number_ * loops_.block;
    if (run.extent % loops_.block != 0 && !loops_.on_gpu) {
      // Counted from the block's start, the last block would seem to leave the array, and every load be guarded.
      const Reg first = b_.value_of(start);
      const Reg last = b_.apply(Op::Min, b_.value_of(start + loops_.block), b_.integer(run.extent));
      assign({&run, 1}, b_.open_loop(first, last, {0, run.extent - 1}, loops_.block, vector));
      return;
    }
    Reg end = b_.integer(loops_.block);
    if (run.extent % loops_.block != 0) end = b_.apply(Op::Min, end, b_.value_of(Affine(run.extent) - start));
    assign({&run, 1}, start + b_.open_loop(b_.integer(0), end, {0, loops_.block - 1}, loops_.block, vector));
  }

  void open_range(std::span<const Run> runs, bool vector) {
    int64_t extent = 1;
    for (const Run& run : runs) extent *= run.extent;
    range_counter_ = b_.open_range_loop(extent, vector);
    range_extents_ = assign(runs, range_counter_);
  }

  void open_outer_loops() {
    if (loops_.parallel > 0) open_range({loops_.outer.data(), loops_.parallel}, false);
    for (size_t i = loops_.parallel; i < loops_.outer.size(); ++i) open(loops_.outer[i], false);
  }

  void open_vector_loop() {
    // Threads would not share a few columns of sums, and with fixed bounds those need no masks.
    const bool is_narrow = !loops_.on_gpu && !loops_.serial.empty() && loops_.vector->extent < kVectorGrain;
    if (!loops_.outer.empty() || is_narrow || graph_[nest_.tasks[0].root].op == Op::Scatter)
      return open(*loops_.vector, true);
    open_range({&*loops_.vector, 1}, true);
    grain_ = kVectorGrain;
  }

  /// The position of one unrolled copy, in an array whose shape is the domain's plus axes of size 1.
  Index position(const Dims& dims, int64_t copy) {
    assign(loops_.unrolled, copy);
    Index domain(nest_.domain.size());
    for (size_t i = 0; i < counters_.size(); ++i) {
      const LoopAxis& axis = loops_.axes[i];
      domain[axis.domain_axis] = domain[axis.domain_axis] + counters_[i] * axis.step;
    }
    Index index;
    const auto* next = domain.data();
    for (const int64_t dim : dims) index.push_back(dim == 1 ? Affine() : b_.recombined(*next++));
    return index;
  }

  static Op combiner(const Node& fold) { return static_cast<Op>(fold.number(ir::fold::kCombiner)); }

  void start_totals(const Task& task, int64_t copy) {
    const Node& node = graph_[task.root];
    if (node.op == Op::Fold) {
      totals_.push_back(
          {task.root, -1, copy, b_.constant(node.type.dtype, ir::identity_bits(combiner(node), node.type.dtype))});
    } else if (node.op == Op::Reduce) {
      const auto count = static_cast<int32_t>(node.results().size());
      for (int32_t i = 0; i < count; ++i)
        totals_.push_back({task.root, i, copy, elements_.get(node.operands[count + i], Index{})});
    }
  }

  Regs carry_totals() {
    Regs carries;
    for (Total& total : totals_) carries.push_back(total.reg = b_.carry(total.reg));
    return carries;
  }

  void emit_body(bool vector_reduces) {
    Total* total = totals_.data();
    Regs folds;
    for (const Task& task : nest_.tasks) {
      const Node& node = graph_[task.root];
      for (int64_t copy = 0; copy < copies(); ++copy) {
        const Index index = position(graph_.type(domain_value(graph_, fusion_.placement, task)).dims, copy);
        if (node.op == Op::Reduce) {
          total = reduce(node, index, total);
        } else if (node.op != Op::Fold) {
          produce(task, index);
        } else if (vector_reduces) {
          folds.push_back(fold_lanes(node, index));
        } else {
          total->reg = elements_.accumulate(combiner(node), total->reg, node.operands[0], index);
          ++total;
        }
      }
    }
    // Stores come after every load, so that a result may share memory with an operand.
    for (const PendingStore& store : stores_) b_.store(store.buffer, store.address, store.value);
    if (!vector_reduces) return;
    b_.close_loop();
    for (size_t i = 0; i < folds.size(); ++i) {
      const Reg row = b_.exit(folds[i]);
      totals_[i].reg = loops_.serial.empty() ? row : b_.apply(combiner(graph_[totals_[i].root]), totals_[i].reg, row);
    }
  }

  Reg fold_lanes(const Node& node, const Index& index) {
    const Regs product = combiner(node) == Op::Add ? elements_.factors(node.operands[0], index) : Regs{};
    if (!product.empty()) return b_.fold(Op::Fma, loops_.lanes, product[0], product[1]);
    return b_.fold(combiner(node), loops_.lanes, elements_.get(node.operands[0], index));
  }

  Total* reduce(const Node& node, const Index& index, Total* total) {
    const size_t count = node.results().size();
    Regs arguments;
    for (size_t i = 0; i < count; ++i) arguments.push_back(total[i].reg);
    for (size_t i = 0; i < count; ++i) arguments.push_back(elements_.get(node.operands[i], index));
    for (const Reg next : elements_.call(node.region(), arguments)) total++->reg = next;
    return total;
  }

  void store_later(Value root, const Affine& address, Reg value) {
    stores_.push_back({elements_.buffer(root, -1, address), address, value});
  }

  void produce(const Task& task, Index index) {
    const Node& node = graph_[task.root];
    if (node.op == Op::Scatter) return loops_.by_runs ? scatter_run(task.root, index) : scatter(task.root, index);
    if (node.op == Op::Complex) {
      for (int part = 0; part < 2; ++part)
        store_later(task.root, flat_index(index, node.type.dims) * 2 + part, elements_.get(node.operands[part], index));
      return;
    }
    const Value source = domain_value(graph_, fusion_.placement, task);
    const Reg element = elements_.get(source, index);
    if (task.piece != ir::kNoValue) {
      for (size_t axis = 0; axis < index.size(); ++axis) index[axis] = index[axis] + task.piece_start[axis];
    } else if (source != task.root) {
      const Index start = elements_.dynamic_start(node, graph_.type(source).dims);
      for (size_t axis = 0; axis < index.size(); ++axis) index[axis] = index[axis] + start[axis];
    }
    if (fusion_.stored[task.root]) store_later(task.root, flat_index(index, node.type.dims), element);
  }

  void scatter(Value root, const Index& index) {
    const Node& node = graph_[root];
    const auto count = static_cast<int32_t>(node.results().size());
    const auto [target, in_bounds] = elements_.indexed_position(node, index);
    const Affine address = flat_index(target, node.results()[0].dims);
    if (const std::optional<Op> op = update_op(node)) {
      b_.update(elements_.buffer(root, 0, address), address, *op, elements_.get(node.operands.back(), index),
                in_bounds);
      return;
    }
    Regs arguments;
    for (int32_t i = 0; i < count; ++i) {
      arguments.push_back(
          b_.load(elements_.buffer(root, i, address), kernel::register_type(node.results()[i].dtype), address, true));
    }
    for (int32_t i = 0; i < count; ++i) arguments.push_back(elements_.get(node.operands[count + 1 + i], index));
    const Regs combined = elements_.call(node.region(), arguments);
    for (int32_t i = 0; i < count; ++i)
      b_.update(elements_.buffer(root, i, address), address, Op::Select, combined[i], in_bounds);
  }

  /// The indices are sorted. The first update to each element finds the last by bisection, and applies them all.
  void scatter_run(Value root, Index index) {
    const Node& node = graph_[root];
    const auto count = static_cast<int32_t>(node.results().size());
    const int64_t last = graph_.type(node.operands[count]).dims[0] - 1;
    const auto key_at = [&](const Affine& position) { return elements_.get(node.operands[count], Index{position}); };
    const auto [target, in_bounds] = elements_.indexed_position(node, index);
    const Reg key = key_at(index[0]);
    const Reg differs = b_.apply(Op::Or, b_.within(index[0], 0, 1), b_.apply(Op::Ne, key, key_at(index[0] - 1)));
    const Reg is_first = b_.apply(Op::And, in_bounds, differs);
    const Reg position = b_.compute(Op::Convert, ir::DType::I64, b_.value_of(index[0]));

    const auto steps = static_cast<int64_t>(std::bit_width<uint64_t>(last));
    const Affine step = b_.open_loop(b_.integer(0), b_.select(is_first, b_.integer(steps), b_.integer(0)),
                                     {0, steps - 1}, steps, false);
    const Reg known = b_.carry(position);
    const Reg distance = b_.apply(Op::ShrLogical, b_.integer(int64_t{1} << (steps - 1)), b_.value_of(step));
    const Reg probe = b_.apply(Op::Min, b_.apply(Op::Add, known, distance), b_.integer(last));
    b_.set_next(known, b_.select(b_.apply(Op::Eq, key, key_at(b_.clamped(probe, last))), probe, known));
    b_.close_loop();
    const Reg end = b_.select(is_first, b_.apply(Op::Add, b_.exit(known), b_.integer(1)), position);

    const Affine address = flat_index(target, node.results()[0].dims);
    Regs totals;
    for (int32_t i = 0; i < count; ++i)
      totals.push_back(
          b_.load(elements_.buffer(root, i, address), kernel::register_type(node.results()[i].dtype), address, true));
    index[0] = b_.open_loop(position, end, {0, last}, ceil_div(last + 1, node.results()[0].dims[0]), false);
    for (Reg& total : totals) total = b_.carry(total);
    Regs arguments = totals;
    for (int32_t i = 0; i < count; ++i) arguments.push_back(elements_.get(node.operands[count + 1 + i], index));
    const Regs combined = elements_.call(node.region(), arguments);
    for (int32_t i = 0; i < count; ++i) b_.set_next(totals[i], combined[i]);
    b_.close_loop();
    for (int32_t i = 0; i < count; ++i)
      b_.update(elements_.buffer(root, i, address), address, Op::Select, b_.exit(totals[i]), is_first);
  }

  void store_total(const Total& total) {
    const Node& node = graph_[total.root];
    const Dims& dims = graph_.type(node.operands[0]).dims;
    Index index = position(dims, total.copy);
    Dims dropped = node.list();
    if (node.op == Op::Fold && node.number(ir::fold::kChunk) > 0) {
      index[dropped[0]] = dims[dropped[0]] > node.number(ir::fold::kChunk) ? block_number_ : Affine();
      dropped.erase(dropped.begin());
    }
    const Affine address = flat_index(pick(index, other_axes(length(dims), dropped)),
                                      total.result < 0 ? node.type.dims : node.results()[0].dims);
    b_.store(elements_.buffer(total.root, total.result, address), address, total.reg);
  }

  int64_t parts_of(int32_t buffer) {
    const BufferSource& source = elements_.sources()[buffer];
    const int64_t elements = b_.kernel().buffers[buffer].bytes / source.element_bytes;
    const int64_t extent = product(range_extents_);
    int64_t parts = extent;
    for (auto inner = range_extents_.rbegin(); parts > 1; parts /= *inner++) {
      if (elements % parts != 0) continue;
      const Affine part = b_.divide(range_counter_, extent / parts);
      const auto is_local = [&](const Affine& address) {
        return b_.recombined(b_.divide(b_.recombined(address), elements / parts)) == part;
      };
      if (std::ranges::all_of(source.addresses, is_local)) break;
    }
    return parts;
  }

  const ir::Graph& graph_;
  const Fusion& fusion_;
  const Nest& nest_;
  const Loops& loops_;
  bool is_probe_;
  kernel::Builder b_;
  Elements elements_;
  Index counters_;
  Affine block_number_;
  Affine range_counter_;
  Dims range_extents_;
  int64_t grain_ = 1;
  std::vector<Total> totals_;
  std::vector<PendingStore> stores_;
};

}  // namespace

LoweredNest lower_nest(const ir::Graph& graph, const Fusion& fusion, const Nest& nest, bool find_parts) {
  std::vector<LoopAxis> axes = axes_of(nest);
  const auto lower = [&](const Loops& loops, bool is_probe) {
    return NestLowering(graph, fusion, nest, loops, is_probe).run(find_parts && !is_probe);
  };
  const auto moves = [&](const Task& task) { return !ir::has_trait(graph[task.root].op, ir::kElementwise); };
  if (axes.empty() || (axes.size() == 1 && nest.domain[0] <= kVectorGrain && std::ranges::none_of(nest.tasks, moves))) {
    return lower(choose_loops(nest, axes, nullptr, constraints_of(graph, fusion, nest, axes)), false);
  }
  kernel::Kernel probe = lower(plain_loops(axes), true).kernel;
  for (int splits = 0; splits < kMaxSplits && split_divided_axis(probe, nest.chunk, axes); ++splits)
    probe = lower(plain_loops(axes), true).kernel;
  return lower(choose_loops(nest, axes, &probe, constraints_of(graph, fusion, nest, axes)), false);
}

LoweredNest lower_nest_for_gpu(const ir::Graph& graph, const Fusion& fusion, const Nest& nest, bool find_parts) {
  constexpr int64_t kLightKernel = 150;
  const auto lower = [&](Loops loops) {
    loops.on_gpu = true;
    LoweredNest lowered = NestLowering(graph, fusion, nest, loops, false).run(find_parts);
    for (kernel::Loop& loop : lowered.kernel.loops) loop.lanes_apart = loop.vector && loops.lanes_apart;
    lowered.grain = kernel::kBlockThreads / std::max(loops.lanes, 1);
    return lowered;
  };
  LoweredNest plain = lower(gpu_loops(graph, nest, false));
  const Loops wide = gpu_loops(graph, nest, plain.kernel.size <= kLightKernel);
  return wide.unrolled.empty() ? std::move(plain) : lower(wide);
}

}  // namespace hotforge::schedule
