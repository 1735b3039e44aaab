#include "backends/gpu/piece.h"

#include <numeric>

#include "backends/gpu/emit_kernel.h"
#include "backends/gpu/routines.h"
#include "kernel/builder.h"

namespace hotforge::gpu {
namespace {

using kernel::Access;
using kernel::Plan;
using kernel::Step;
using kernel::Storage;

constexpr int64_t kWidestWord = 16;
constexpr int64_t kFewThreads = 32;

std::vector<Address> addresses_of(const Step& step) {
  std::vector<Address> addresses;
  for (const Access& access : step.accesses) addresses.push_back({access.storage, access.offset});
  return addresses;
}

Site site_of(const Step& step, const Target& target) {
  Site site{target};
  for (const Access& access : step.accesses) site.alignments.push_back(std::gcd(access.offset, kWidestWord));
  return site;
}

bool is_scratch(const Plan& plan, const Access& access) {
  return plan.storages[access.storage].kind == Storage::Kind::Scratch;
}

std::vector<Home> homes_of(const Plan& plan, const Step& step) {
  std::vector<Home> homes;
  for (const Access& access : step.accesses)
    homes.push_back(is_scratch(plan, access)           ? Home::Tile
                    : access.offset % kWidestWord == 0 ? Home::Aligned
                                                       : Home::Global);
  return homes;
}

int64_t word_bytes(const Step& copy) {
  const auto& ends = copy.accesses;
  return std::gcd(std::gcd(kWidestWord, ends[0].bytes), std::gcd(ends[0].offset, ends[1].offset));
}

Piece product_with_epilogue(const Plan& plan, const Step& first, const Step& second, const Target& target) {
  const kernel::TiledProduct& product = *kernel::as_product(first.work.get());
  const Access& result = first.accesses[2];
  Epilogue epilogue{.count = result.bytes / ir::byte_size(product.dtype) / second.extent,
                    .stores_product = !is_scratch(plan, result)};
  std::vector<Address> buffers = addresses_of(first);
  if (!epilogue.stores_product) buffers[2] = buffers[0];
  std::vector<Home> homes = homes_of(plan, second);
  for (size_t i = 0; i < homes.size(); ++i) {
    const Access& access = second.accesses[i];
    if (access.storage == result.storage && !access.writes) {
      homes[i] = Home::Register;
    } else {
      buffers.push_back({access.storage, access.offset});
      ++epilogue.buffers;
    }
  }
  epilogue.function =
      emit_epilogue(*second.kernel, homes, kernel::register_type(product.dtype), epilogue.count, target);
  return {emit_routine(product, site_of(first, target), epilogue), std::move(buffers)};
}

/// A block takes a tile of rows through all the members, and keeps what only they use in shared memory.
Piece row_group(const Plan& plan, const Step& group, const Target& target) {
  Piece piece{{.extent = group.extent, .grain = group.grain, .depth = 0}};
  int64_t widest = 0;
  for (const Step& member : group.blocks[0]) widest = std::max(widest, member.extent);
  const std::string_view index = index_type(static_cast<double>(widest));
  Writer out;
  out.line("for ({0} first = begin; first < end; first += {1}) {{\nconst {0} last = min(({0})(first + {1}), end);",
           index, as_size(group.grain));
  for (const Step& member : group.blocks[0]) {
    std::string buffers;
    for (const Access& access : member.accesses) {
      const Storage& storage = plan.storages[access.storage];
      if (is_scratch(plan, access)) {
        buffers +=
            fmt::format("smem + {}, (i64)first * {}, ", as_size(storage.offset), as_size(storage.bytes / group.extent));
        continue;
      }
      const Address address{access.storage, access.offset};
      if (!contains(piece.buffers, address)) piece.buffers.push_back(address);
      buffers += fmt::format("b{}, ", index_of(piece.buffers, address));
    }
    const Body body = emit_kernel(*member.kernel, homes_of(plan, member), kernel::kBlockThreads, target);
    const int64_t scale = member.extent / group.extent;
    out.line("{0}({1}smem + {2}, tid, first * {3}, last * {3});\nBARRIER;", out.use(body.function), buffers,
             as_size(group.scratch_bytes), as_size(scale));
    piece.body.shared_bytes = std::max(piece.body.shared_bytes, group.scratch_bytes + body.shared_bytes);
    piece.body.depth += body.depth * ceil_div(group.grain * scale, body.grain);
  }
  out.write("}");
  piece.body.function = out.finish("rows", body_head(global_buffers(piece.buffers.size()), index));
  return piece;
}

}  // namespace

Piece make_piece(const Plan& plan, const Step& step, int64_t threads, const Target& target) {
  if (step.kind == Step::Kind::Kernel)
    return {emit_kernel(*step.kernel, homes_of(plan, step), threads, target), addresses_of(step)};
  if (step.kind == Step::Kind::Copy)
    return {emit_copy(step.accesses[0].bytes, word_bytes(step), threads), addresses_of(step)};
  if (step.kind == Step::Kind::Routine) {
    const auto emit = [&](const auto& work) -> Body {
      if constexpr (requires { emit_routine(work); }) {
        return emit_routine(work);
      } else if constexpr (requires { emit_routine(work, site_of(step, target)); }) {
        return emit_routine(work, site_of(step, target));
      } else {
        bug("a GPU has no code for {}", work.name());
      }
    };
    return {std::visit(emit, *step.work), addresses_of(step)};
  }
  const kernel::Steps& members = step.blocks[0];
  return members[0].work ? product_with_epilogue(plan, members[0], members[1], target) : row_group(plan, step, target);
}

int64_t threads_wanted(const Step& step) {
  if (step.kind == Step::Kind::While || step.kind == Step::Kind::Case) return kFewThreads;
  const int64_t busy = step.kernel                     ? step.extent * team_size(*step.kernel)
                       : step.kind == Step::Kind::Copy ? step.accesses[0].bytes / word_bytes(step)
                                                       : kernel::kBlockThreads;
  return busy <= kFewThreads ? kFewThreads : kernel::kBlockThreads;
}

}  // namespace hotforge::gpu
