#include "backends/gpu/launch.h"

#include <map>
#include <set>

#include "kernel/work.h"

namespace hotforge::gpu {

using kernel::Step;

class LaunchWriter::Entry {
 public:
  Entry(LaunchWriter& owner, const std::vector<Strand>& strands) : owner_(owner), strands_(strands) {
    std::set<Address> addresses;
    for (const Strand& strand : strands) {
      for (const Step* outer : strand) {
        for_each_launched(*outer, [&](const Step& step) {
          launch_.threads = std::max(launch_.threads, threads_wanted(step));
          if (is_control_flow(step.kind)) return void(addresses.insert(tested(step)));
          addresses.insert(owner.piece(step).buffers.begin(), owner.piece(step).buffers.end());
        });
      }
    }
    // A parameter for each buffer lets layers that repeat share one kernel.
    constexpr int64_t kFewBuffers = 64;
    by_base_ = length(addresses) > std::min(kFewBuffers, owner.target_.max_parameters);
  }

  Launch write() {
    launch_.blocks = 0;
    for (const Strand& strand : strands_) {
      const Step& only = *strand[0];
      const std::optional<Piece> spread =
          strand.size() == 1 && !is_control_flow(only.kind) ? std::optional(piece(only)) : std::nullopt;
      const int64_t first = launch_.blocks;
      launch_.blocks += spread ? std::min(spread->body.blocks(), kMaxBlocks) : 1;
      if (strands_.size() > 1) out_.line("{}if (bid < {}) {{", first > 0 ? "} else " : "", as_size(launch_.blocks));
      if (spread) {
        write_spread(*spread, first);
      } else {
        for (const Step* step : strand) write_alone(*step);
      }
    }
    if (strands_.size() > 1) out_.write("}");
    launch_.kernel = out_.finish("kernel", head(), launch_.shared_bytes);
    return std::move(launch_);
  }

 private:
  static constexpr int64_t kMaxBlocks = 1 << 22;

  static Address tested(const Step& step) { return {step.accesses[0].storage, step.accesses[0].offset}; }

  Piece piece(const Step& step) {
    return launch_.threads == kernel::kBlockThreads ? owner_.piece(step)
                                                    : make_piece(owner_.plan_, step, launch_.threads, owner_.target_);
  }

  std::string pointer(const Address& address) {
    const auto [base, offset] = owner_.locate(address);
    const int64_t fixed = by_base_ ? offset : 0;
    const auto [entry, is_new] = parameters_.try_emplace({base, offset - fixed}, parameters_.size());
    if (is_new) launch_.arguments.push_back({address.storage, address.offset - fixed});
    return fixed == 0 ? fmt::format("a{}", entry->second) : fmt::format("a{} + {}", entry->second, as_size(fixed));
  }

  void call(const Piece& piece, const std::string& range) {
    std::string buffers;
    for (const Address& address : piece.buffers) buffers += pointer(address) + ", ";
    out_.line("{}({}smem, tid, {});", out_.use(piece.body.function), buffers, range);
    launch_.shared_bytes = std::max(launch_.shared_bytes, round_up(piece.body.shared_bytes, 16));
    resident_blocks_ = std::max(resident_blocks_, piece.body.resident_blocks);
  }

  void write_spread(const Piece& piece, int64_t first_block) {
    const Body& body = piece.body;
    const int64_t each = body.grain * ceil_div(body.blocks(), kMaxBlocks);
    const std::string_view index = index_type(static_cast<double>(body.extent));
    out_.line("const {0} begin = ({0})(bid - {1}) * {2};", index, as_size(first_block), each);
    call(piece, body.extent % each == 0 && body.blocks() <= kMaxBlocks
                    ? fmt::format("begin, begin + {}", each)
                    : fmt::format("begin, min(({0})(begin + {1}), ({0}){2})", index, each, as_size(body.extent)));
  }

  void write_alone(const kernel::Steps& steps) {
    for (const Step& step : steps) write_alone(step);
  }

  void write_alone(const Step& step) {
    if (step.kind == Step::Kind::While) return write_loop(step);
    if (step.kind == Step::Kind::Case) return write_branch(step);
    const Piece whole = piece(step);
    call(whole, fmt::format("0, {}", as_size(whole.body.extent)));
    out_.write("BARRIER;");
  }

  void write_loop(const Step& loop) {
    if (loop.trips) {
      out_.line("#pragma unroll 1\nfor (i64 trip = 0; trip < {}; ++trip) {{", as_size(*loop.trips));
    } else {
      out_.write("for (;;) {");
      write_alone(loop.blocks[0]);
      out_.line("const bool again = *({}) != 0;\nBARRIER;\nif (!again) break;", pointer(tested(loop)));
    }
    write_alone(loop.blocks[1]);
    out_.write("}");
  }

  void write_branch(const Step& branch) {
    out_.line("{{\nconst u32 chosen = *(GLOBAL u32*)({});\nBARRIER;", pointer(tested(branch)));
    for (size_t i = 0; i < branch.blocks.size(); ++i) {
      out_.line("{}if (chosen {} {}) {{", i > 0 ? "} else " : "", i + 1 < branch.blocks.size() ? "==" : ">=", i);
      write_alone(branch.blocks[i]);
    }
    out_.write("}\n}");
  }

  std::string head() const {
    const Target& target = owner_.target_;
    if (length(parameters_) > target.max_parameters) {
      unsupported("a kernel uses {} of the program's arguments and results, and this kind of GPU allows {}",
                  parameters_.size(), target.max_parameters);
    }
    std::vector<std::string> list(parameters_.size());
    for (size_t i = 0; i < list.size(); ++i) list[i] = fmt::format(fmt::runtime(target.parameter), i);
    const std::string text = fmt::format(fmt::runtime(target.entry), fmt::arg("name", "$"),
                                         fmt::arg("threads", launch_.threads), fmt::arg("blocks", resident_blocks_),
                                         fmt::arg("parameters", fmt::format("{}", fmt::join(list, ", "))));
    if (launch_.shared_bytes == 0) return text + "  SHARED u8* const smem = 0;\n";
    return text + fmt::format("  {}\n  SHARED u8* const smem = (SHARED u8*)words;\n",
                              fmt::format(fmt::runtime(target.shared_declaration),
                                          round_up(launch_.shared_bytes, kSharedStep) / 16));
  }

  LaunchWriter& owner_;
  const std::vector<Strand>& strands_;
  bool by_base_ = false;
  int64_t resident_blocks_ = 1;
  std::map<std::pair<int32_t, int64_t>, size_t> parameters_;
  Launch launch_;
  Writer out_;
};

Launch LaunchWriter::write(const std::vector<Strand>& strands) { return Entry(*this, strands).write(); }

const Piece& LaunchWriter::piece(const Step& step) {
  const auto found = pieces_.find(&step);
  if (found != pieces_.end()) return found->second;
  return pieces_.emplace(&step, make_piece(plan_, step, kernel::kBlockThreads, target_)).first->second;
}

std::pair<int32_t, int64_t> LaunchWriter::locate(const Address& address) const {
  const kernel::Storage& storage = plan_.storages[address.storage];
  if (storage.kind == kernel::Storage::Kind::Temporary) return {-1, storage.offset + address.offset};
  if (constant_offsets_[address.storage] >= 0) return {-2, constant_offsets_[address.storage] + address.offset};
  return {address.storage, address.offset};
}

}  // namespace hotforge::gpu
