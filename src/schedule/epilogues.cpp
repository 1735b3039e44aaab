// The GPU's way to fuse a product with what follows it. In `relu(x @ w + b)` the kernel reads each element of the
// product once and in order, so the product's threads can run it on the sums that they hold in registers.

#include "schedule/epilogues.h"

#include "kernel/builder.h"
#include "kernel/work.h"
#include "schedule/groups.h"

namespace hotforge::schedule {
namespace {

using kernel::Access;
using kernel::Kind;
using kernel::Step;
using kernel::Steps;

/// How many unrelated steps may move ahead of a product to let its epilogue join.
constexpr size_t kLookahead = 6;
constexpr int64_t kLargestEpilogue = 400;

bool conflicts(const Step& a, const Step& b) {
  return std::ranges::any_of(a.accesses, [&](const Access& x) {
    return std::ranges::any_of(b.accesses,
                               [&](const Access& y) { return x.storage == y.storage && (x.writes || y.writes); });
  });
}

/// Whether point p touches only the elements from `count * p` to `count * (p + 1)`.
bool stays_at_its_point(const kernel::Kernel& kernel, int32_t buffer, int64_t count, int64_t element_bytes) {
  const kernel::Affine start = kernel::Affine::of(kernel.loops[1].counter) * count;
  return std::ranges::all_of(kernel.instructions, [&](const kernel::Instruction& in) {
    const kernel::Affine rest = in.address - start;
    return in.buffer != buffer || (rest.is_constant() && rest.constant >= 0 && rest.constant < count &&
                                   in.args[0] == kernel::kNoReg && ir::byte_size(in.type) == element_bytes);
  });
}

bool is_epilogue(const Step& first, const kernel::TiledProduct& product, const Step& second) {
  if (!second.kernel || second.kernel->loops.size() != 2 || second.kernel->size > kLargestEpilogue) return false;
  const Access& result = first.accesses[2];
  const int64_t size = ir::byte_size(product.dtype);
  const int64_t count = result.bytes / size / second.extent;
  if (second.extent == 1 || count * second.extent * size != result.bytes || (count != 1 && count != 4) ||
      product.rhs.free.elements() % count != 0)
    return false;
  for (int32_t i = 0; i < length(second.accesses); ++i) {
    const Access& access = second.accesses[i];
    if (access.writes && (access.storage == first.accesses[0].storage || access.storage == first.accesses[1].storage))
      return false;
    if (access.storage != result.storage) continue;
    if (access.bytes != result.bytes || (access.reads && access.writes) ||
        !stays_at_its_point(*second.kernel, i, count, size) ||
        std::ranges::any_of(second.kernel->instructions, [&](const kernel::Instruction& in) {
          return in.buffer == i && in.kind == Kind::Load && in.type != kernel::register_type(product.dtype);
        }))
      return false;
  }
  return true;
}

/// The position of the epilogue of `steps[at]`, or 0.
size_t find_epilogue(const Steps& steps, size_t at) {
  const kernel::TiledProduct* product = kernel::as_product(steps[at].work.get());
  if (product == nullptr || product->suits_blas()) return 0;
  for (size_t next = at + 1; next < std::min(steps.size(), at + 2 + kLookahead) && steps[next].blocks.empty(); ++next) {
    if (steps[next].barriers_before != steps[at].barriers_before) break;
    if (conflicts(steps[at], steps[next])) return is_epilogue(steps[at], *product, steps[next]) ? next : 0;
  }
  return 0;
}

void attach(Steps& steps, std::vector<kernel::Storage>& storages, const std::vector<int32_t>& use_counts) {
  for (size_t at = 0; at < steps.size();) {
    if (steps[at].kind != Step::Kind::Group) {
      for (Steps& block : steps[at].blocks) attach(block, storages, use_counts);
    }
    const size_t found = find_epilogue(steps, at);
    if (found == 0) {
      ++at;
      continue;
    }
    const auto place = [&](size_t index) { return steps.begin() + static_cast<int64_t>(index); };
    std::rotate(place(at), place(at + 1), place(found));
    Step& product = steps[found - 1];
    const kernel::StorageId result = product.accesses[2].storage;
    const auto reads =
        std::ranges::count_if(steps[found].accesses, [&](const Access& x) { return x.storage == result && !x.writes; });
    if (storages[result].kind == kernel::Storage::Kind::Temporary && use_counts[result] == 1 + reads)
      storages[result].kind = kernel::Storage::Kind::Scratch;
    Step group{.kind = Step::Kind::Group,
               .cost = product.cost + steps[found].cost,
               .op = product.op,
               .location = product.location};
    group.blocks.emplace_back(std::make_move_iterator(place(found - 1)), std::make_move_iterator(place(found + 1)));
    product = std::move(group);
    steps.erase(place(found));
  }
}

}  // namespace

void attach_epilogues(kernel::Plan& plan) { attach(plan.steps, plan.storages, count_uses(plan)); }

}  // namespace hotforge::schedule
