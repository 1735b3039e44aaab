#include "inspect/steps.h"

#include <set>

#include "ir/cost.h"

namespace hotforge::inspect {
namespace {

using ir::Op;
using kernel::Step;
using kernel::Stop;

std::string_view describe(Stop stop) {
  switch (stop) {
    case Stop::None: return "";
    case Stop::Result: return "it is a result";
    case Stop::ReadFromMemory: return "a library routine, a scatter, a loop or a branch reads it from memory";
    case Stop::Routine: return "a library routine writes it";
    case Stop::Reduction: return "a reduction has to finish before its users start";
    case Stop::Reused: return "its users would compute each element several times";
    case Stop::Concatenation: return "its users would compute every piece for each element";
    case Stop::InPlace: return "it updates an array in place";
    case Stop::Target: return "a later op updates it in place";
    case Stop::Overwritten: return "its operand is about to be updated in place";
    case Stop::Complex: return "complex numbers pass through memory";
    case Stop::TooDeep: return "the chain of fused ops has reached its limit";
    case Stop::Barrier: return "an optimization barrier follows";
    case Stop::Disabled: return "fusion is off";
    case Stop::Refused: return "the fusion predicate said no";
  }
  return "";
}

/// How many elements the loops of a root visit.
int64_t domain_of(const ir::Graph& graph, const ir::Node& root) {
  if (root.op == Op::Fold || root.op == Op::Reduce) return graph.type(root.operands[0]).elements();
  if (root.op == Op::Scatter) return graph.type(root.operands.back()).elements();
  return root.op == Op::DynamicUpdate ? graph.type(root.operands[1]).elements() : root.type.elements();
}

}  // namespace

ir::Values nodes_of(const Step& step) {
  const kernel::Origin& origin = step.origin;
  std::set<ir::Value> found;
  ir::Values pending;
  for (const auto& [root, stop] : origin.roots) {
    const bool fills_margins = step.work && (*origin.graph)[root].op == Op::Pad;
    if (found.insert(root).second && step.blocks.empty() && !fills_margins) pending.push_back(root);
  }
  while (!pending.empty()) {
    const ir::Node& node = (*origin.graph)[pending.back()];
    pending.pop_back();
    for (const ir::Value operand : node.operands) {
      const Op op = (*origin.graph)[operand].op;
      const bool outside =
          op == Op::Parameter || op == Op::Constant || op == Op::Result || ir::splat_bits(*origin.graph, operand) ||
          contains(origin.buffers, operand) ||
          (operand == node.operands[0] && node.op == Op::DynamicUpdate && origin.roots[0].second == Stop::InPlace) ||
          (node.op == Op::Scatter && index_of(node.operands, operand) < length(node.results()));
      if (!outside && found.insert(operand).second) pending.push_back(operand);
    }
  }
  return {found.begin(), found.end()};
}

Work work_of(const Step& step) {
  Work work;
  if (!step.blocks.empty()) return work;
  const ir::Graph* graph = step.origin.graph;
  for (const ir::Value value : nodes_of(step)) work.flops += ir::count_operations(*graph, (*graph)[value]);
  int64_t domain = 0;
  for (const auto& [root, stop] : step.origin.roots) domain = std::max(domain, domain_of(*graph, (*graph)[root]));
  for (size_t i = 0; i < step.accesses.size(); ++i) {
    int64_t bytes = step.accesses[i].bytes;
    // A kernel that slices or gathers touches only part of an array.
    if (step.kernel && i < step.origin.buffers.size()) {
      const ir::Node& node = (*graph)[step.origin.buffers[i]];
      const ir::DType dtype = ir::has_trait(node.op, ir::kMultiple) ? node.results()[0].dtype : node.type.dtype;
      bytes = std::min(bytes, domain * ir::byte_size(dtype));
    }
    work.bytes += static_cast<double>(bytes);
  }
  return work;
}

std::vector<std::string> boundaries_of(const Step& step) {
  std::vector<std::string> lines;
  for (const auto& [root, stop] : step.origin.roots) {
    const ir::Node& node = (*step.origin.graph)[root];
    if (stop == Stop::None || (step.kernel && !contains(step.origin.buffers, root))) continue;
    const std::string type = ir::has_trait(node.op, ir::kMultiple)
                                 ? fmt::format("({})", fmt::join(node.results(), ", "))
                                 : ir::to_string(node.type);
    const std::string line = fmt::format("{} {}: {}", ir::info(node.op).name, type, describe(stop));
    if (!contains(lines, line)) lines.push_back(line);
  }
  return lines;
}

std::string gather_of(const Step& step) {
  if (step.op != Op::AllGather || step.kind != Step::Kind::Routine) return "";
  const ir::Graph& graph = *step.origin.graph;
  const ir::Node& node = graph[step.origin.roots[0].first];
  return node.number(1) != 0 ? fmt::format("{} shards of {}", node.type.dims[0], graph.type(node.operands[0])) : "";
}

}  // namespace hotforge::inspect
