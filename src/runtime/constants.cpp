#include <unordered_map>

#include "runtime/executable.h"
#include "support/fork_safe_mutex.h"

namespace hotforge::runtime {
namespace {

using Literals = std::vector<std::shared_ptr<const ir::Literal>>;

/// Above these it is weights, which a session's own cache keeps.
constexpr int64_t kLargestArrayBytes = 16 << 10;
constexpr int64_t kLargestResultBytes = 256 << 10;

/// A model asks for the same few small values with each new size, and to plan for them took a tenth of its planning.
class SmallResults {
 public:
  std::optional<Literals> find(Digest graph) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(graph);
    return found != entries_.end() ? std::optional(found->second) : std::nullopt;
  }

  void add(Digest graph, const Literals& results) {
    // Released outside the lock.
    decltype(entries_) dropped;
    const std::lock_guard lock(mutex_);
    if (bytes_ > kCapacityBytes) {
      entries_.swap(dropped);
      bytes_ = 0;
    }
    for (const auto& result : results) bytes_ += result->size() + kBytesPerLiteral;
    entries_.emplace(graph, results);
  }

 private:
  static constexpr int64_t kCapacityBytes = 2 << 20;
  static constexpr int64_t kBytesPerLiteral = 256;

  ForkSafeMutex mutex_;
  std::unordered_map<Digest, Literals, DigestHash> entries_;
  int64_t bytes_ = 0;
};

Literals evaluate(ir::Graph graph, Isa isa) {
  const Executable executable({.name = "constants", .graph = std::move(graph)},
                              {.tier = Tier::Interpreter, .level = passes::Level::O0, .isa = isa});
  const ir::Graph& optimised = executable.graph();
  std::vector<Allocation> results(optimised.results.size());
  executable.run({}, results);
  Literals literals;
  literals.reserve(results.size());
  for (size_t i = 0; i < results.size(); ++i)
    literals.push_back(ir::Literal::adopt(std::move(results[i]), optimised.type(optimised.results[i]).bytes()));
  return literals;
}

bool is_small(const ir::Graph& graph) {
  int64_t bytes = 0;
  for (const ir::Value result : graph.results) bytes += graph.type(result).bytes();
  return bytes <= kLargestResultBytes && std::ranges::none_of(graph.nodes, [](const ir::Node& node) {
           return node.op == ir::Op::CustomCall || node.op == ir::Op::Pack || node.type.bytes() > kLargestArrayBytes;
         });
}

}  // namespace

passes::Evaluator constant_evaluator(Isa isa) {
  return [isa](ir::Graph graph) {
    if (!is_small(graph)) return evaluate(std::move(graph), isa);
    static auto* known = new SmallResults;
    const Digest digest = ir::digest(graph);
    if (std::optional<Literals> found = known->find(digest)) return *std::move(found);
    Literals results = evaluate(std::move(graph), isa);
    known->add(digest, results);
    return results;
  };
}

}  // namespace hotforge::runtime
