#include "partition/reshard.h"

#include "ir/expr.h"

namespace hotforge::partition {
namespace {

using ir::Builder;
using ir::Digit;
using ir::Digits;
using ir::DType;
using ir::Expr;
using ir::Op;
using ir::Sharding;
using ir::Value;

Digits without(const Digits& digits, const Digits& removed) {
  Digits rest;
  std::ranges::copy_if(digits, std::back_inserter(rest), [&](Digit digit) { return !contains(removed, digit); });
  return rest;
}

/// The steps go from those that shrink the shard or keep its size to those that grow it.
class Resharder {
 public:
  Resharder(Builder& b, Shard shard, const Sharding& target, int64_t devices)
      : b_(b), x_(shard.value), now_(std::move(shard.sharding)), target_(target), devices_(devices) {}

  Value run() {
    const int64_t rank = length(now_.axes);
    cut();
    for (int64_t axis = 0; axis < rank; ++axis) scatter_sums(axis);
    if (const Digits summed = without(now_.unreduced, target_.unreduced); !summed.empty()) {
      x_ = ir::all_reduce(b_, x_, groups_along(summed, devices_), Op::Add);
      now_.unreduced = without(now_.unreduced, summed);
    }
    for (int64_t from = 0; from < rank; ++from) {
      for (int64_t to = 0; to < rank; ++to) move_digits(from, to);
    }
    for (int64_t axis = 0; axis < rank; ++axis) gather(axis);
    cut();
    const Digits spread = without(target_.unreduced, now_.unreduced);
    if (spread.empty() || ir::splat_bits(b_.graph(), x_) == 0) return x_;
    const Value first = b_.broadcast(eq(Expr{&b_, own_piece(b_, spread)}, 0), b_.dims(x_));
    return b_.add(Op::Select, {first, x_, b_.splat(b_.type(x_), 0)});
  }

 private:
  /// What an axis has to lose, and what it can gain once it has nothing to lose.
  Digits surplus(int64_t axis) const {
    return sublist(now_.axes[axis], ir::common_prefix(now_.axes[axis], target_.axes[axis]), length(now_.axes[axis]));
  }
  Digits lacking(int64_t axis) const {
    return surplus(axis).empty() ? sublist(target_.axes[axis], length(now_.axes[axis]), length(target_.axes[axis]))
                                 : Digits{};
  }

  void cut() {
    Dims sizes = b_.dims(x_);
    ir::Values operands = {x_};
    for (int64_t axis = 0; axis < length(sizes); ++axis) {
      Digits digits = lacking(axis);
      digits.erase(std::ranges::find_if(digits, [&](Digit digit) { return now_.uses(digit); }), digits.end());
      append(now_.axes[axis], digits);
      sizes[axis] /= ir::pieces(digits);
      operands.push_back(digits.empty() ? b_.splat({DType::I64, {}}, 0)
                                        : Expr{&b_, own_piece(b_, digits)} * sizes[axis]);
    }
    if (sizes != b_.dims(x_)) x_ = b_.add(Op::DynamicSlice, operands, std::vector<Dims>{sizes});
  }

  void scatter_sums(int64_t axis) {
    Digits digits = lacking(axis);
    digits.erase(std::ranges::find_if(digits, [&](Digit digit) { return !contains(now_.unreduced, digit); }),
                 digits.end());
    if (digits.empty()) return;
    x_ = ir::reduce_scatter(b_, x_, axis, groups_along(digits, devices_), Op::Add);
    append(now_.axes[axis], digits);
    now_.unreduced = without(now_.unreduced, digits);
  }

  void move_digits(int64_t from, int64_t to) {
    const Digits wanted = lacking(to);
    for (Digits digits = surplus(from); !digits.empty(); digits.erase(digits.begin())) {
      if (ir::common_prefix(digits, wanted) < length(digits)) continue;
      x_ = ir::all_to_all(b_, x_, to, from, groups_along(digits, devices_));
      now_.axes[from].resize(now_.axes[from].size() - digits.size());
      return append(now_.axes[to], digits);
    }
  }

  void gather(int64_t axis) {
    const Digits digits = surplus(axis);
    if (digits.empty()) return;
    now_.axes[axis].resize(now_.axes[axis].size() - digits.size());
    if (!without(digits, target_.unreduced).empty()) {
      x_ = ir::all_gather(b_, x_, axis, groups_along(digits, devices_), true);
      return;
    }
    // Shards among zeros add up to the whole.
    ir::Type type = b_.type(x_);
    ir::Values operands(2 + type.rank(), b_.splat({DType::I64, {}}, 0));
    operands[2 + axis] = Expr{&b_, own_piece(b_, digits)} * type.dims[axis];
    type.dims[axis] *= ir::pieces(digits);
    operands[0] = b_.splat(type, 0);
    operands[1] = x_;
    x_ = b_.add(Op::DynamicUpdate, operands);
    append(now_.unreduced, digits);
  }

  Builder& b_;
  Value x_;
  Sharding now_;
  const Sharding& target_;
  int64_t devices_;
};

}  // namespace

ir::Groups groups_along(const Digits& digits, int64_t devices) {
  ir::Groups groups;
  for (int64_t device = 0; device < devices; ++device) {
    if (ir::piece_of(digits, device) != 0) continue;
    Dims& group = groups.emplace_back();
    for (int64_t piece = 0; piece < ir::pieces(digits); ++piece) group.push_back(ir::holder_of(digits, piece, device));
  }
  return groups;
}

Value own_piece(Builder& b, const Digits& digits) {
  const Expr device{&b, b.add(Op::DeviceId, {})};
  Expr piece = device.like(0);
  for (const Digit digit : digits)
    piece = piece * digit.size + (device / digit.stride).apply(Op::Rem, device.like(digit.size));
  return piece.to(DType::I64);
}

Value reshard(Builder& b, Shard shard, const Sharding& target, int64_t devices) {
  return shard.sharding == target ? shard.value : Resharder(b, std::move(shard), target, devices).run();
}

}  // namespace hotforge::partition
