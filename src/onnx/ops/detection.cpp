#include <cmath>

#include "onnx/host_routine.h"
#include "onnx/ops/shared.h"
#include "support/simd.h"

namespace hotforge::onnx {
namespace {

constexpr int kLanes = 4;
using Lanes = Vector<float, kLanes>;

/// The boxes that a class has kept, a few side by side.
class Kept {
 public:
  /// Adds the box unless it overlaps a kept one by more than `limit`.
  bool admit(const float* box, float limit) {
    const float area = (box[2] - box[0]) * (box[3] - box[1]);
    const auto extent = [&](const Block& block, int axis) {
      const Lanes low = block.corners[axis] > box[axis] ? block.corners[axis] : static_cast<Lanes>(box[axis]);
      const Lanes high =
          block.corners[axis + 2] < box[axis + 2] ? block.corners[axis + 2] : static_cast<Lanes>(box[axis + 2]);
      return high - low;
    };
    for (const Block& block : blocks_) {
      const Lanes height = extent(block, 0);
      const Lanes width = extent(block, 1);
      const Lanes common = height * width;
      const auto hides = (height > 0) & (width > 0) & (common / (block.area + area - common) > limit);
      if (__builtin_reduce_or(hides) != 0) return false;
    }
    // The unused lanes are boxes of no size, which hide nothing.
    const int64_t lane = count_++ % kLanes;
    if (lane == 0) blocks_.push_back({});
    for (int i = 0; i < 4; ++i) blocks_.back().corners[i][lane] = box[i];
    blocks_.back().area[lane] = area;
    return true;
  }

  int64_t count() const { return count_; }

 private:
  struct Block {
    Lanes corners[4];
    Lanes area;
  };

  std::vector<Block> blocks_;
  int64_t count_ = 0;
};

struct Candidate {
  float score;
  int32_t box;

  bool operator<(const Candidate& other) const {
    return score < other.score || (score == other.score && box > other.box);
  }
};

/// Those whose score is at least `least`.
std::vector<Candidate> candidates_among(const float* scores, int32_t count, float least) {
  constexpr int kBlock = 4 * kLanes;
  std::vector<Candidate> candidates;
  for (int32_t start = 0; start < count; start += std::min(kBlock, count - start)) {
    const int32_t size = std::min(kBlock, count - start);
    if (size == kBlock && __builtin_reduce_or(load_vector<kBlock>(scores + start) >= least) == 0) continue;
    for (int32_t box = start; box < start + size; ++box) {
      if (scores[box] >= least) candidates.push_back({scores[box], box});
    }
  }
  return candidates;
}

/// Takes the least and greatest corners [batch, box, 4], the scores [batch, class, box], the greatest overlap, and
/// perhaps a score to exceed. Gives the picks [batch, class, most], with -1 after the last.
const HostRoutine kSuppress(
    "suppress",
    [](const Types& types) {
      require(types.size() == 5 && types[1].rank() == 3 && types[4].rank() == 3, "it takes four arrays and gives one");
      const Dims& dims = types[1].dims;
      require(types[0] == ir::Type{DType::F32, {dims[0], dims[2], 4}} && types[1].dtype == DType::F32 &&
                  types[2] == ir::Type{DType::F32, {}} && types[3].dtype == DType::F32 && dims[2] <= INT32_MAX &&
                  types[4] == ir::Type{DType::I32, {dims[0], dims[1], types[4].dims[2]}},
              "the boxes {} do not fit the scores {}", types[0], types[1]);
      return HostWork{dims[0] * dims[1], static_cast<double>(types[1].elements())};
    },
    [](const HostCall& call) {
      const int64_t classes = call.types[1].dims[1];
      const int64_t count = call.types[1].dims[2];
      const int64_t most = call.types[4].dims[2];
      const bool has_threshold = call.types[3].elements() > 0;
      const float threshold = has_threshold ? *call.data<float>(3) : -INFINITY;
      for (int64_t row = call.begin; row < call.end; ++row) {
        const float* boxes = call.data<float>(0) + row / classes * count * 4;
        int32_t* picks = call.data<int32_t>(4) + row * most;
        std::vector<Candidate> heap =
            candidates_among(call.data<float>(1) + row * count, static_cast<int32_t>(count), threshold);
        if (has_threshold) std::erase_if(heap, [&](Candidate candidate) { return candidate.score == threshold; });
        std::make_heap(heap.begin(), heap.end());
        Kept kept;
        for (; !heap.empty() && kept.count() < most; heap.pop_back()) {
          if (heap.size() % 1024 == 0) call.context.interruption_point();
          std::pop_heap(heap.begin(), heap.end());
          const int64_t box = heap.back().box;
          if (kept.admit(boxes + 4 * box, *call.data<float>(2))) picks[kept.count() - 1] = heap.back().box;
        }
        std::fill(picks + kept.count(), picks + most, -1);
      }
    });

Array non_max_suppression(Context& c) {
  const Array scores = c[1].with_rank(3).to(DType::F32);
  const Array given = c[0].reshape({scores.dim(0), scores.dim(2), 4}).to(DType::F32);
  const Array first = given.slice(-1, 0, 2);
  const Array second = given.slice(-1, 2, 4);
  const Array boxes = c.flag("center_point_box") ? concatenate({first - second / 2, first + second / 2}, -1)
                                                 : concatenate({minimum(first, second), maximum(first, second)}, -1);
  const auto present = [&](int index) { return c.optional(index) && c[index].size() > 0; };
  const int64_t most = present(2) ? std::clamp<int64_t>(c.known_integer(c[2]), 0, scores.dim(2)) : 0;
  const ir::Type type{DType::I32, {scores.dim(0), scores.dim(1), most}};
  if (type.elements() == 0) return c.scalar(DType::I64, 0).expand({0, 3});
  const Array overlap = present(3) ? c[3].reshape({}).to(DType::F32) : scores.scalar(0);
  const Array threshold = present(4) ? c[4].reshape({1}).to(DType::F32) : scores.full({0}, 0);
  const Array picks = kSuppress({boxes, scores, overlap, threshold}, {type})[0];
  c.keep({picks});
  const Array positions = true_positions(c, picks >= 0);
  const Array rows = positions / most;
  return stack({rows / scores.dim(1), rows % scores.dim(1), picks.flatten().take(0, positions).to(DType::I64)}, 1);
}

constexpr Operator kOperators[] = {
    {"NonMaxSuppression", "center_point_box", non_max_suppression},
};

}  // namespace

Operators detection_operators() { return kOperators; }

}  // namespace hotforge::onnx
