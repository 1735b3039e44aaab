#pragma once

#include "ir/graph.h"

namespace hotforge::ir {

/// One digit of a device's number in a mixed radix. A mesh axis is a list of these with prime sizes, so meshes of
/// different shapes, and parts of axes, need no special treatment.
struct Digit {
  int32_t stride;
  int32_t size;

  bool operator==(const Digit&) const = default;
};
using Digits = SmallVector<Digit, 3>;

/// The digits of a mesh axis, from major to minor.
Digits digits_of(int64_t stride, int64_t size);
/// Into how many pieces the digits cut an axis, and which of them a device holds.
int64_t pieces(const Digits& digits);
int64_t piece_of(const Digits& digits, int64_t device);
/// The device that differs from `device` only in holding `piece`.
int64_t holder_of(const Digits& digits, int64_t piece, int64_t device);
/// Whether `digit` cannot vary freely while `digits` stay fixed.
bool overlaps(const Digits& digits, Digit digit);
int64_t common_prefix(const Digits& a, const Digits& b);

/// How an array is spread over devices. It is replicated along the digits that do not appear.
struct Sharding {
  SmallVector<Digits, 4> axes;
  /// The array is the sum of what the devices hold along these.
  Digits unreduced;

  static Sharding replicated(int64_t rank) { return {SmallVector<Digits, 4>(rank), {}}; }
  bool uses(Digit digit) const;
  Type shard_of(Type whole) const;
  bool operator==(const Sharding&) const = default;
};

/// What a program says about the sharding of one value.
struct Annotation {
  enum class Kind : uint8_t {
    Constraint,
    Alike,  ///< The values of one `group` should have one sharding.
    Enter,  ///< Into a `shard_map`: the result is the operand's piece along the manual digits.
    Leave,
  };
  Kind kind = Kind::Constraint;
  /// For Enter and Leave, as seen from outside. On each axis the manual digits come first.
  Sharding sharding;
  Dims open;  ///< The axes that may be cut further.
  Digits manual;
  Dims devices;  ///< The device at each position of the mesh. Empty if they are in order.
  int64_t group = 0;
};

/// Device `replica * partitions + partition` runs that partition of that replica.
struct DeviceCount {
  int64_t replicas = 1;
  int64_t partitions = 1;

  int64_t total() const { return replicas * partitions; }
};

/// A program on whole arrays. Its Annotate nodes number the annotations.
struct ShardedProgram {
  Program program;
  DeviceCount devices;
  std::vector<Annotation> annotations;
  std::vector<std::optional<Annotation>> parameters;
  std::vector<std::optional<Annotation>> results;
  /// The axes of each mesh that spans the partitions.
  std::vector<std::vector<Digits>> meshes;
};

}  // namespace hotforge::ir
