#include "partition/combine.h"

#include "passes/rewrite.h"

namespace hotforge::partition {
namespace {

using ir::Graph;
using ir::Node;
using ir::Op;
using ir::Value;
using ir::Values;

/// Above this size, copying an array into a batch costs more than a meeting of its own.
constexpr int64_t kLargestBytes = 256 << 10;
constexpr size_t kLongestBatch = 64;

/// Holds back small all-reduces, and the cheap nodes that read them, until something else needs one.
class Combiner {
 public:
  explicit Combiner(const Graph& graph)
      : graph_(graph), b_(graph.parameter_types()), mapped_(graph.size(), ir::kNoValue) {}

  Graph run() {
    const std::vector<bool> live = passes::find_live(graph_);
    for (Value value = 0; value < graph_.size(); ++value) {
      if (value < graph_.parameter_count) {
        mapped_[value] = value;
      } else if (live[value]) {
        visit(value);
      }
    }
    flush();
    Values results = graph_.results;
    for (Value& result : results) result = mapped_[result];
    return b_.finish(results);
  }

 private:
  static bool is_cheap(Op op) {
    return ir::has_trait(op, ir::kElementwise) || ir::has_trait(op, ir::kMovement) || op == Op::Reinterpret ||
           op == Op::Reduce || op == Op::Result;
  }

  void visit(Value value) {
    const Node& node = graph_[value];
    const bool waits =
        std::ranges::any_of(node.operands, [&](Value operand) { return mapped_[operand] == ir::kNoValue; });
    if (waits && is_cheap(node.op)) return readers_.push_back(value);
    if (waits || ir::has_effects(node) || held_.size() == kLongestBatch) flush();
    node.op == Op::AllReduce&& node.type.bytes() <= kLargestBytes ? held_.push_back(value) : copy(value);
  }

  void copy(Value value) {
    Node node = graph_[value];
    for (Value& operand : node.operands) operand = mapped_[operand];
    mapped_[value] = b_.insert(std::move(node));
  }

  void add_batch(const Values& batch) {
    if (batch.size() == 1) return copy(batch[0]);
    b_.location = graph_[batch[0]].location;
    Values pieces;
    for (const Value value : batch)
      pieces.push_back(b_.reshape(mapped_[graph_[value].operands[0]], {graph_.type(value).elements()}));
    const Value all = b_.add_like(graph_[batch[0]], {b_.concatenate(pieces, 0)}, {});
    int64_t start = 0;
    for (const Value value : batch) {
      const ir::Type& type = graph_.type(value);
      mapped_[value] = b_.reshape(b_.slice_axis(all, 0, start, start + type.elements()), type.dims);
      start += type.elements();
    }
  }

  void flush() {
    for (const Value first : held_) {
      if (mapped_[first] != ir::kNoValue) continue;
      Values batch;
      std::ranges::copy_if(held_, std::back_inserter(batch), [&](Value other) {
        return graph_.type(other).dtype == graph_.type(first).dtype &&
               graph_[other].attributes->lists == graph_[first].attributes->lists;
      });
      add_batch(batch);
    }
    for (const Value reader : readers_) copy(reader);
    held_.clear();
    readers_.clear();
  }

  const Graph& graph_;
  ir::Builder b_;
  std::vector<Value> mapped_;
  Values held_;
  Values readers_;
};

}  // namespace

void combine_all_reduces(Graph& graph) {
  passes::for_each_graph(graph, [](Graph& each) {
    if (std::ranges::count(each.nodes, Op::AllReduce, &Node::op) > 1) each = Combiner(each).run();
  });
}

}  // namespace hotforge::partition
