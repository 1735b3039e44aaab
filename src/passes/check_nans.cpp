#include "passes/check_nans.h"

#include "passes/rewrite.h"

namespace hotforge::passes {
namespace {

bool can_hold_nan(const Type& type) { return type.dtype > DType::U64 && type.elements() > 0; }

class Checker {
 public:
  explicit Checker(const Graph& graph) : graph_(graph), b_(graph.parameter_types()), literal_(graph.size()) {}

  Graph run() {
    const std::vector<bool> live = find_live(graph_);
    for (Value value = 0; value < graph_.size(); ++value) {
      mapped_.push_back(value);
      if (value < graph_.parameter_count || !live[value]) continue;
      Node node = graph_[value];
      for (Value& operand : node.operands) operand = mapped_[operand];
      if (node.op == Op::While || node.op == Op::Case) {
        std::vector<ir::Region> regions;
        for (const ir::Region& region : node.attributes->regions)
          regions.push_back(std::make_shared<const Graph>(Checker(*region).run()));
        node = with_regions(std::move(node), std::move(regions));
      }
      b_.location = node.location;
      mapped_[value] = b_.insert(std::move(node));
      check(value);
    }
    Values results = graph_.results;
    for (Value& result : results) result = mapped_[result];
    return b_.finish(std::move(results));
  }

 private:
  Expr any(Expr flags) { return flags.wrap(b_.fold(Op::Or, flags, sequence(0, flags.type().rank()))); }

  void check(Value value) {
    const Node& node = graph_[value];
    // Programs write NaN as a literal to fill with. The op that selects it is the one that makes a NaN.
    const bool copies = node.op == Op::Convert || ir::is_reindexing(node.op);
    literal_[value] = node.op == Op::Constant || (copies && literal_[node.operands[0]]);
    if (literal_[value] || node.op == Op::Result || node.op == Op::While || node.op == Op::Case ||
        node.op == Op::Barrier)
      return;
    if (ir::is_collective(node.op)) return;  // Its operands on other devices may hold one.
    const bool elementwise = ir::has_trait(node.op, ir::kElementwise);
    std::optional<Expr> made;
    for (const Value result : b_.results(mapped_[value])) {
      if (!can_hold_nan(b_.type(result))) continue;
      const Expr nans = elementwise ? ir::is_nan({&b_, result}) : any(ir::is_nan({&b_, result}));
      made = made ? *made | nans : nans;
    }
    if (!made) return;
    for (const Value operand : node.operands) {
      if (literal_[operand] || !can_hold_nan(graph_.type(operand))) continue;
      const Expr nans = ir::is_nan({&b_, mapped_[operand]});
      made = *made & ~(elementwise ? nans : any(nans));
    }
    ir::CallTarget target{"hotforge.check_nan"};
    const std::string name =
        node.op == Op::CustomCall ? node.attributes->target->name : std::string(ir::info(node.op).name);
    target.config.members.push_back({"op", ir::CallAttribute::Kind::String, DType::U8, name});
    b_.add(Op::CustomCall, {any(*made)},
           ir::Attributes{.lists = {{1}}, .target = std::make_shared<const ir::CallTarget>(std::move(target))}, {});
  }

  const Graph& graph_;
  Builder b_;
  std::vector<Value> mapped_;
  std::vector<bool> literal_;
};

}  // namespace

void insert_nan_checks(Graph& graph) { graph = Checker(graph).run(); }

}  // namespace hotforge::passes
