#include "passes/replaceable.h"

#include "passes/extract.h"
#include "passes/rewrite.h"
#include "support/fork_safe_mutex.h"

namespace hotforge::passes {
namespace {

using LiteralPointer = std::shared_ptr<const ir::Literal>;

ForkSafeMutex& mutex() {
  static auto* instance = new ForkSafeMutex;
  return *instance;
}

/// How to get an original back.
struct WayBack {
  Graph graph;
  Evaluator evaluator;
};

class Replaceable : public ir::Literal::Source {
 public:
  explicit Replaceable(LiteralPointer original) : original_(std::move(original)) {}

  const std::byte* bytes() override {
    if (const std::byte* kept = kept_.load(std::memory_order_acquire)) return kept;
    const LiteralPointer contents = borrow();
    const std::lock_guard lock(mutex());
    if (!original_) original_ = contents;
    return kept_ = original_->data();
  }

  /// Gives the contents, and does not keep them for that.
  LiteralPointer borrow() {
    {
      const std::lock_guard lock(mutex());
      if (original_) return original_;
    }
    return way_back_->evaluator(way_back_->graph)[0];
  }

  void replace(std::unique_ptr<const WayBack> way_back) {
    // Released outside the lock.
    LiteralPointer freed;
    const std::lock_guard lock(mutex());
    if (kept_ != nullptr || way_back_) return;
    way_back_ = std::move(way_back);
    freed = std::move(original_);
  }

 private:
  LiteralPointer original_;
  std::unique_ptr<const WayBack> way_back_;  ///< Set once, before the original goes.
  std::atomic<const std::byte*> kept_{nullptr};
};

Replaceable* source_of(const Node& node) {
  return node.op == Op::Constant ? dynamic_cast<Replaceable*>(node.attributes->literal->source()) : nullptr;
}

/// `packed` is [batch..., panel, word of the depth, column and element of the word]. Only narrow types have several
/// elements in a word.
Value unpacked(Builder& b, const Node& pack, const Dims& dims, Value packed) {
  const Dims& batch = pack.list(ir::pack::kBatch);
  const Dims& contracted = pack.list(ir::pack::kContract);
  const Dims free = other_axes(length(dims), join(batch, contracted));
  const int64_t panel = pack.number(ir::pack::kPanel);
  const int64_t count = product(pick(dims, batch));
  const int64_t panels = pack.type.dims[length(batch)];
  const int64_t words = pack.type.dims[length(batch) + 1];
  const int64_t in_word = pack.type.dims.back() / panel;
  Value x = b.transpose(b.reshape(packed, {count, panels, words, panel, in_word}), {0, 2, 4, 1, 3});
  x = b.slice(b.reshape(x, {count, words * in_word, panels * panel}), {0, 0, 0},
              {count, product(pick(dims, contracted)), product(pick(dims, free))});
  const Dims order = join(batch, contracted, free);
  return b.transpose(b.reshape(x, pick(dims, order)), inverse_permutation(order));
}

/// The node's first operand, from its result. Gives kNoValue if the node loses anything.
Value undone(Builder& b, const Node& node, const Type& operand, Value result) {
  switch (node.op) {
    case Op::Reshape: return b.reshape(result, operand.dims);
    case Op::Transpose: return b.transpose(result, inverse_permutation(node.list()));
    case Op::Reverse: return b.reverse(result, node.list());
    case Op::Reinterpret: return b.reinterpret(result, operand);
    case Op::Pack: return unpacked(b, node, operand.dims, result);
    case Op::Convert:
      return operand.dtype == DType::F16 && node.type.dtype == DType::F32 ? b.convert(result, DType::F16) : kNoValue;
    case Op::Pad: {
      const auto crops = [](int64_t amount) { return amount < 0; };
      if (std::ranges::any_of(join(node.list(0), node.list(1)), crops) || !all_equal(node.list(2), 0)) return kNoValue;
      Dims limit = node.list(0);
      for (int64_t axis = 0; axis < operand.rank(); ++axis) limit[axis] += operand.dims[axis];
      return b.slice(result, node.list(0), limit);
    }
    default: return kNoValue;
  }
}

void replace_source(const Graph& graph, const LiteralPointer& result, const Evaluator& evaluator) {
  Builder b({});
  const Node* node = &graph[graph.results[0]];
  Value value = add_constant(b, node->type, result);
  for (; !node->operands.empty(); node = &graph[node->operands[0]]) {
    if ((value = undone(b, *node, graph.type(node->operands[0]), value)) == kNoValue) return;
  }
  if (Replaceable* source = source_of(*node))
    source->replace(std::make_unique<const WayBack>(b.finish({value}), evaluator));
}

}  // namespace

LiteralPointer make_replaceable(LiteralPointer original) {
  const int64_t size = original->size();
  const Digest digest = original->digest();
  return std::make_shared<const ir::Literal>(size, digest, std::make_shared<Replaceable>(std::move(original)));
}

LiteralPointer evaluate_and_replace(Graph graph, const Evaluator& evaluator) {
  if (std::ranges::none_of(graph.nodes, source_of)) return evaluator(std::move(graph))[0];
  Graph borrowing = graph;
  for (Node& node : borrowing.nodes) {
    if (Replaceable* source = source_of(node))
      node.attributes = std::make_shared<const ir::Attributes>(ir::Attributes{.literal = source->borrow()});
  }
  LiteralPointer result = evaluator(std::move(borrowing))[0];
  replace_source(graph, result, evaluator);
  return result;
}

}  // namespace hotforge::passes
