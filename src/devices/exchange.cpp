#include "devices/exchange.h"

#include <cstring>

#include "exec/frame.h"
#include "kernel/scalar.h"
#include "runtime/executable.h"
#include "support/thread_pool.h"

namespace hotforge::devices {
namespace {

using ir::Op;
using Transfers = std::vector<std::unique_ptr<Transfer>>;

/// What a thread combines at a time, so that the running total stays in its first cache.
constexpr int64_t kBlockBytes = 16 << 10;
constexpr int64_t kBytesPerThread = 128 << 10;
/// What one message of an all-reduce holds. It is combined while it is still in the cache, and the next one arrives.
constexpr int64_t kChunkBytes = 256 << 10;
/// Up to this size, one round in which everybody sends everything beats two rounds of less.
constexpr int64_t kDirectBytes = 64 << 10;

using Combine = void (*)(std::byte* to, const std::byte* a, const std::byte* b, int64_t bytes);

template <Op kOp, class T>
void combine(std::byte* to, const std::byte* a, const std::byte* b, int64_t bytes) {
#pragma clang loop vectorize(assume_safety)
  for (size_t i = 0; i < bytes / sizeof(T); ++i)
    reinterpret_cast<T*>(to)[i] =
        kernel::scalar::apply<kOp, T>(reinterpret_cast<const T*>(a)[i], reinterpret_cast<const T*>(b)[i]);
}

Combine combine_for(Op op, ir::DType dtype) {
  return kernel::with_type(dtype, [&]<class T>(T) -> Combine {
    if constexpr (!std::is_floating_point_v<T>) {
      if (op == Op::And) return combine<Op::And, T>;
      if (op == Op::Or) return combine<Op::Or, T>;
      if (op == Op::Xor) return combine<Op::Xor, T>;
    }
    if (op == Op::Add) return combine<Op::Add, T>;
    if (op == Op::Mul) return combine<Op::Mul, T>;
    return op == Op::Max ? combine<Op::Max, T> : combine<Op::Min, T>;
  });
}

class Exchange {
 public:
  explicit Exchange(const Meeting& meeting)
      : meeting_(meeting),
        collective_(meeting.collective),
        members_(meeting.members),
        bytes_(collective_.bytes),
        tag_(mix(collective_.signature, meeting.group)) {
    for (const Member& member : members_) {
      if (is_here(member)) results_.push_back(member.result);
      if (!contains(processes_, member.process)) processes_.push_back(member.process);
    }
  }

  void run() {
    if (collective_.op == Op::AllReduce) {
      processes_.size() == 1 ? reduce_here() : reduce_across();
    } else if (collective_.op == Op::AllGather) {
      gather();
    } else if (collective_.op == Op::AllToAll) {
      const int64_t row = bytes_ / length(members_);
      for (int64_t from = 0; from < length(members_); ++from) {
        for (int64_t to = 0; to < length(members_); ++to) move(members_[from], to * row, members_[to], from * row, row);
      }
    } else {
      permute();
    }
    wait(transfers_);
  }

 private:
  using Sources = SmallVector<const std::byte*, 16>;
  struct Range {
    int64_t begin;
    int64_t bytes;
  };

  bool is_here(const Member& member) const { return member.process == meeting_.cluster.process(); }
  Transport& transport() const { return meeting_.cluster.transport(); }

  void wait(Transfers& transfers) const {
    for (const std::unique_ptr<Transfer>& transfer : transfers) {
      const auto deadline = std::chrono::steady_clock::now() + meeting_.cluster.timeout();
      transfer->wait([&] {
        meeting_.check();
        if (std::chrono::steady_clock::now() < deadline) return;
        throw Error(ErrorKind::FailedPrecondition,
                    fmt::format("timed out after {} s (HOTFORGE_COLLECTIVE_TIMEOUT) among processes {}: one is stuck, "
                                "or runs another program",
                                meeting_.cluster.timeout().count(), processes_));
      });
    }
    transfers.clear();
  }

  /// Every process goes through the same moves in the same order, so sends and receives pair up.
  void move(const Member& from, int64_t source, const Member& to, int64_t target, int64_t bytes) {
    if (is_here(from) && is_here(to)) {
      exec::copy_bytes(to.result + target, from.operand + source, bytes, meeting_.threads);
    } else if (is_here(from)) {
      transfers_.push_back(transport().send(to.process, tag_, from.operand + source, bytes));
    } else if (is_here(to)) {
      transfers_.push_back(transport().receive(from.process, tag_, to.result + target, bytes));
    }
  }

  void replicate(Range range) const {
    for (size_t i = 1; i < results_.size(); ++i)
      exec::copy_bytes(results_[i] + range.begin, results_[0] + range.begin, range.bytes, meeting_.threads);
  }

  void gather() {
    for (const int64_t process : processes_) {
      const Member& first = *std::ranges::find(members_, process, &Member::process);
      for (int64_t from = 0; from < length(members_); ++from) move(members_[from], 0, first, from * bytes_, bytes_);
    }
    wait(transfers_);
    replicate({0, length(members_) * bytes_});
  }

  void permute() {
    const Dims& devices = collective_.groups[meeting_.group];
    for (int64_t to = 0; to < length(members_); ++to) {
      if (const int64_t source = collective_.sources[devices[to]]; source >= 0) {
        move(members_[std::ranges::lower_bound(devices, source) - devices.begin()], 0, members_[to], 0, bytes_);
      } else if (is_here(members_[to])) {
        std::memset(members_[to].result, 0, bytes_);
      }
    }
  }

  /// `sources` point at the start of the range.
  void reduce(const Sources& sources, Range range) const {
    const Combine combine = combine_for(collective_.combiner, collective_.dtype);
    const auto threads =
        static_cast<int>(std::min<int64_t>(meeting_.threads, range.bytes * length(sources) / kBytesPerThread));
    parallel_for(threads, ceil_div(range.bytes, kBlockBytes), [&](int64_t block) {
      const int64_t at = block * kBlockBytes;
      const int64_t bytes = std::min(kBlockBytes, range.bytes - at);
      std::byte* total = results_[0] + range.begin + at;
      if (sources.size() == 1) std::memcpy(total, sources[0] + at, bytes);
      for (size_t i = 1; i < sources.size(); ++i)
        combine(total, i == 1 ? sources[0] + at : total, sources[i] + at, bytes);
      for (size_t i = 1; i < results_.size(); ++i) std::memcpy(results_[i] + range.begin + at, total, bytes);
    });
  }

  void reduce_here() const {
    Sources sources;
    for (const Member& member : members_) sources.push_back(member.operand);
    reduce(sources, {0, bytes_});
  }

  /// A process gets its share of every member's array, combines them in order, and sends the outcome to the others.
  /// That moves as many bytes as a ring, whose order would differ from share to share.
  void reduce_across() {
    const bool direct = members_.size() == 2 || bytes_ <= kDirectBytes;
    const int64_t share = direct ? bytes_ : round_up(ceil_div(bytes_, length(processes_)), kAlignment);
    const int64_t chunk = round_up(std::min(share, kChunkBytes), kAlignment);
    const auto range_of = [&](int64_t process, int64_t round) {
      const int64_t first = direct ? 0 : index_of(processes_, process) * share;
      const int64_t begin = first + round * chunk;
      return Range{begin, std::min({chunk, first + share - begin, bytes_ - begin})};
    };
    const int self = meeting_.cluster.process();
    const Allocation staging(2 * (length(members_) - length(results_)) * chunk);
    std::array<Sources, 2> sources;
    std::array<Transfers, 2> arrivals;

    const auto start = [&](int64_t round) {
      const Range own = range_of(self, round);
      std::byte* space = staging.data() + round % 2 * (length(members_) - length(results_)) * chunk;
      sources[round % 2].clear();
      for (size_t i = 0; own.bytes > 0 && i < members_.size(); ++i) {
        sources[round % 2].push_back(is_here(members_[i]) ? members_[i].operand + own.begin : space);
        if (is_here(members_[i])) continue;
        arrivals[round % 2].push_back(transport().receive(members_[i].process, tag_, space, own.bytes));
        space += chunk;
      }
      for (const int64_t process : processes_) {
        const Range theirs = range_of(process, round);
        if (process == self || theirs.bytes <= 0) continue;
        if (!direct)
          transfers_.push_back(transport().receive(process, tag_ + 1, results_[0] + theirs.begin, theirs.bytes));
        for (const Member& member : members_) {
          if (is_here(member))
            transfers_.push_back(transport().send(process, tag_, member.operand + theirs.begin, theirs.bytes));
        }
      }
    };

    const int64_t rounds = ceil_div(share, chunk);
    start(0);
    for (int64_t round = 0; round < rounds; ++round) {
      if (round + 1 < rounds) start(round + 1);
      const Range own = range_of(self, round);
      if (own.bytes <= 0) continue;
      wait(arrivals[round % 2]);
      reduce(sources[round % 2], own);
      for (const int64_t process : processes_) {
        if (!direct && process != self)
          transfers_.push_back(transport().send(process, tag_ + 1, results_[0] + own.begin, own.bytes));
      }
    }
    wait(transfers_);
    if (!direct) replicate({0, bytes_});
  }

  const Meeting& meeting_;
  const kernel::Collective& collective_;
  std::span<const Member> members_;
  int64_t bytes_;
  uint64_t tag_;
  Dims processes_;
  SmallVector<std::byte*, 16> results_;  ///< Of the members in this process.
  Transfers transfers_;
};

}  // namespace

void exchange(const Meeting& meeting) {
  if (meeting.collective.bytes == 0) return;
  try {
    Exchange(meeting).run();
  } catch (const Error&) {
    throw;
  } catch (const std::runtime_error& error) {
    throw Error(ErrorKind::FailedPrecondition, error.what());
  }
}

}  // namespace hotforge::devices
