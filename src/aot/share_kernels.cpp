#include "aot/share_kernels.h"

#include <unordered_map>

#include "kernel/general.h"

namespace hotforge::aot {
namespace {

using kernel::Step;

struct Shared {
  std::shared_ptr<const kernel::Kernel> general;
  int64_t kernels = 0;
};

struct Particular {
  const Shared* shared = nullptr;
  std::vector<int64_t> sizes;
};

}  // namespace

void share_kernels(std::span<kernel::Plan> plans) {
  std::unordered_map<Digest, Shared, DigestHash> shared;
  std::unordered_map<Digest, Particular, DigestHash> particular;
  for (const kernel::Plan& plan : plans) {
    kernel::for_each_step(plan.steps, [&](const Step& step) {
      if (!step.kernel || particular.contains(step.kernel->digest)) return;
      kernel::GeneralKernel made = kernel::generalise(*step.kernel);
      Shared& entry = shared[made.kernel.digest];
      if (entry.kernels++ == 0) entry.general = std::make_shared<const kernel::Kernel>(std::move(made.kernel));
      particular[step.kernel->digest] = {&entry, std::move(made.sizes)};
    });
  }
  for (kernel::Plan& plan : plans) {
    const auto storage = static_cast<kernel::StorageId>(plan.storages.size());
    std::vector<int64_t> sizes;
    const auto bytes_of = [](const std::vector<int64_t>& list) { return length(list) * int64_t{sizeof(int64_t)}; };
    kernel::for_each_step(plan.steps, [&](Step& step) {
      const Particular* own = step.kernel ? &particular.at(step.kernel->digest) : nullptr;
      if (own == nullptr || own->shared->kernels == 1) return;
      step.kernel = own->shared->general;
      step.accesses.push_back({storage, bytes_of(sizes), bytes_of(own->sizes), true});
      append(sizes, own->sizes);
    });
    plan.storages.push_back({.kind = kernel::Storage::Kind::Constant,
                             .bytes = bytes_of(sizes),
                             .literal = std::make_shared<const ir::Literal>(sizes.data(), bytes_of(sizes))});
  }
}

}  // namespace hotforge::aot
