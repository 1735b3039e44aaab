// The Threefry and Philox generators of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".

#include <array>

#include "passes/expand.h"

namespace hotforge::passes {
namespace {

using Pair = std::array<Expr, 2>;

Pair halves(Expr x) { return {x.to(DType::U32), (x >> 32).to(DType::U32)}; }
Expr whole(Expr low, Expr high) { return low.to(DType::U64) | (high.to(DType::U64) << 32); }

Pair threefry(Pair key, Pair x) {
  constexpr std::array kRotations = {13, 15, 26, 6, 17, 29, 16, 24};
  const std::array keys = {key[0], key[1], key[0] ^ key[1] ^ 0x1bd11bda};
  x = {x[0] + keys[0], x[1] + keys[1]};
  for (int round = 0; round < 20; ++round) {
    x[0] = x[0] + x[1];
    x[1] = x[1].apply(Op::Rotl, x[1].like(kRotations[round % 8])) ^ x[0];
    if (const int injection = (round + 1) / 4; round % 4 == 3)
      x = {x[0] + keys[injection % 3], x[1] + (keys[(injection + 1) % 3] + injection)};
  }
  return x;
}

std::array<Expr, 4> philox(Pair key, std::array<Expr, 4> x) {
  for (int round = 0; round < 10; ++round) {
    const Pair first = halves(x[0].to(DType::U64) * 0xd2511f53);
    const Pair second = halves(x[2].to(DType::U64) * 0xcd9e8d57);
    x = {second[1] ^ x[1] ^ key[0], second[0], first[1] ^ x[3] ^ key[1], first[0]};
    key = {key[0] + 0x9e3779b9, key[1] + 0xbb67ae85};
  }
  return x;
}

/// The layout of counters and outputs is XLA's, so that the bits are too.
class Generator {
 public:
  Generator(Builder& b, Value state, Type output)
      : b_(b), state_(state), output_(std::move(output)), wide_(ir::info(output_.dtype).bits == 64) {}

  Values run_threefry() const {
    Dims dims = output_.dims.empty() ? Dims{1} : output_.dims;
    const auto even = std::ranges::find_if(dims, [](int64_t dim) { return dim % 2 == 0; });
    const int64_t axis = (even != dims.end() ? even : std::ranges::max_element(dims)) - dims.begin();
    const int64_t size = dims[axis];
    if (!wide_) {
      dims[axis] = ceil_div(size, 2);
      dims.insert(dims.begin() + axis + 1, 1);
    }
    const Pair bits = threefry(halves(word(0, dims)), halves(word(1, dims) + counting(dims)));
    const Value state = with_counter({word(1, {1}) + product(dims)});
    if (wide_) return {state, finish(whole(bits[0], bits[1]))};
    dims.erase(dims.begin() + axis + 1);
    dims[axis] *= 2;
    return {state,
            finish(b_.slice_axis(b_.reshape(b_.concatenate({bits[0], bits[1]}, axis + 1), dims), axis, 0, size))};
  }

  Values run_philox() const {
    const int64_t blocks = ceil_div(output_.elements(), wide_ ? 2 : 4);
    const Dims dims = {blocks, 1};
    const int64_t high_word = b_.type(state_).elements() > 2 ? 2 : 0;
    const auto advanced = [&](const Dims& shape, Expr steps) {
      const Expr low = word(1, shape) + steps;
      return Pair{low, word(high_word, shape) + (low < steps).to(DType::U64)};
    };
    const Pair counter = advanced(dims, counting(dims));
    const auto bits = philox(halves(word(0, dims)), {halves(counter[0])[0], halves(counter[0])[1],
                                                     halves(counter[1])[0], halves(counter[1])[1]});
    const Values columns =
        wide_ ? Values{whole(bits[0], bits[1]), whole(bits[2], bits[3])} : Values{bits[0], bits[1], bits[2], bits[3]};
    const Value stream = b_.reshape(b_.concatenate(columns, 1), {blocks * length(columns)});
    const Pair next = advanced({1}, word(0, {1}).like(static_cast<double>(blocks)));
    return {with_counter(high_word > 0 ? Values{next[0], next[1]} : Values{next[0]}),
            finish(b_.slice_axis(stream, 0, 0, output_.elements()))};
  }

 private:
  Expr word(int64_t index, const Dims& dims) const {
    return {&b_, b_.broadcast(b_.reshape(b_.slice_axis(state_, 0, index, index + 1), {}), dims)};
  }
  Expr counting(const Dims& dims) const { return {&b_, b_.reshape(b_.iota({DType::U64, {product(dims)}}, 0), dims)}; }

  Value with_counter(const Values& counter) const {
    return b_.concatenate(
        concat(concat({word(0, {1})}, counter), {b_.slice_axis(state_, 0, 1 + length(counter), b_.dims(state_)[0])}),
        0);
  }

  Value finish(Value bits) const {
    return b_.reshape(b_.bitcast(b_.convert(bits, ir::unsigned_type(ir::info(output_.dtype).bits)), output_.dtype),
                      output_.dims);
  }

  Builder& b_;
  Value state_;
  Type output_;
  bool wide_;
};

}  // namespace

Value expand_threefry(Builder& b, const Node& node) {
  const auto operand = [&](int index) { return Expr{&b, node.operands[index]}; };
  const Pair bits = threefry({operand(0), operand(1)}, {operand(2), operand(3)});
  return b.tuple({bits[0], bits[1]});
}

Value expand_random_bits(Builder& b, const Node& node) {
  const Type& state = node.results()[0];
  const Type& output = node.results()[1];
  require(state.rank() == 1 && ir::info(state.dtype).bits >= 32 && state.bytes() >= 16 && state.bytes() % 8 == 0,
          "{} cannot be the state", state);
  require(output.dtype != DType::Bool && !ir::is_complex(output.dtype), "cannot make {}", output);
  const Generator generator(b, b.reinterpret(node.operands[0], {DType::U64, {state.bytes() / 8}}), output);
  const Values results = node.number() == ir::kThreefryRng ? generator.run_threefry() : generator.run_philox();
  return b.tuple({b.reinterpret(results[0], state), results[1]});
}

}  // namespace hotforge::passes
