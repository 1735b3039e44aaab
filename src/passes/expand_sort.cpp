#include "passes/expand.h"

namespace hotforge::passes {
namespace {

/// Finds the keys of a comparator that is `key(a) < key(b)`, or several of those in lexicographic order.
class KeyFinder {
 public:
  struct Key {
    Value value;
    bool descending;
  };

  explicit KeyFinder(const Graph& comparator) : comparator_(comparator), sides_(comparator.size()) {
    Graph everything = comparator;
    everything.results.clear();
    for (Value value = 0; value < comparator.size(); ++value) {
      everything.results.push_back(value);
      if (value < comparator.parameter_count) sides_[value] = value % 2 == 0 ? kFirst : kSecond;
      for (const Value operand : comparator[value].operands) sides_[value] |= sides_[operand];
    }
    // Value numbering shows which nodes trade places when the two elements do.
    Builder numbering(comparator.parameter_types());
    Values swapped = numbering.parameters();
    for (Value& parameter : swapped) parameter ^= 1;
    plain_ = numbering.inline_call(everything, numbering.parameters());
    swapped_ = numbering.inline_call(everything, swapped);
  }

  /// Most significant first. Empty for any other comparator.
  std::vector<Key> find() const {
    std::vector<Key> keys;
    for (Value rest = comparator_.results[0]; rest != kNoValue;) {
      const Node& node = comparator_[rest];
      if (const std::optional<Key> last = key_of(node)) {
        keys.push_back(*last);
        return keys;
      }
      rest = kNoValue;
      for (int side = 0; side < 2 && node.op == Op::Or && rest == kNoValue; ++side) {
        const Node& less = comparator_[node.operands[side]];
        const std::optional<Key> key = key_of(less);
        if (key && (rest = after_tie(comparator_[node.operands[1 - side]], less)) != kNoValue) keys.push_back(*key);
      }
    }
    return {};
  }

 private:
  static constexpr uint8_t kFirst = 1;
  static constexpr uint8_t kSecond = 2;

  std::optional<Key> key_of(const Node& less) const {
    if (less.op != Op::Lt) return std::nullopt;
    const Value left = less.operands[0];
    if ((sides_[left] != kFirst && sides_[left] != kSecond) || swapped_[left] != plain_[less.operands[1]] ||
        ir::is_complex(comparator_.type(left).dtype))
      return std::nullopt;
    return Key{left, sides_[left] == kSecond};
  }

  /// For `a == b && rest`, on the operands of `less`.
  Value after_tie(const Node& both, const Node& less) const {
    for (int side = 0; side < 2 && both.op == Op::And; ++side) {
      const Node& tie = comparator_[both.operands[side]];
      if (tie.op == Op::Eq && std::ranges::is_permutation(tie.operands, less.operands)) return both.operands[1 - side];
    }
    return kNoValue;
  }

  const Graph& comparator_;
  std::vector<uint8_t> sides_;
  Values plain_;
  Values swapped_;
};

Value arg_sort(Builder& b, Expr values, bool descending, int64_t count) {
  Expr key = values.apply(Op::OrderKey);
  if (descending) key = ~key;
  return b.add(Op::ArgSort, {key.to(std::max(key.dtype(), DType::U32))}, std::vector<Dims>{{count}});
}

Value take(Builder& b, Value rows, Value order) { return b.take_along_axis(rows, order, b.rank(rows) - 1); }

Value order_by_keys(Builder& b, const Graph& comparator, const std::vector<KeyFinder::Key>& keys, const Values& rows) {
  Graph extract = comparator;
  extract.results.clear();
  for (const KeyFinder::Key& key : keys) extract.results.push_back(key.value);
  Values doubled;
  for (const Value row : rows) doubled.insert(doubled.end(), 2, row);
  const Values arrays = b.map(extract, doubled);
  Value order = kNoValue;
  for (int64_t i = length(keys) - 1; i >= 0; --i) {
    Expr key{&b, order == kNoValue ? arrays[i] : take(b, arrays[i], order)};
    // The two zeros compare equal.
    if (ir::is_float(key.dtype())) key = select(eq(key, 0), 0, key);
    const Value step = arg_sort(b, key, keys[i].descending, key.type().dims.back());
    order = order == kNoValue ? step : take(b, order, step);
  }
  return order;
}

/// A bitonic network, one layer for each iteration of a loop. Ties are broken by position, which makes it stable.
Value order_by_network(Builder& b, const Graph& comparator, const Values& rows) {
  const Type type = b.type(rows[0]).with(DType::I32);
  const int64_t size = type.dims.back();
  Dims masks;
  for (int64_t block = 2; block < 2 * size; block *= 2) {
    masks.push_back(block - 1);
    for (int64_t distance = block / 4; distance > 0; distance /= 2) masks.push_back(distance);
  }
  const auto layer = [&](Builder& inner, Value step, const Values& all) {
    const Expr own{&inner, inner.iota(type, type.rank() - 1)};
    const Value mask = inner.add(Op::DynamicSlice, {inner.indices(masks), step}, std::vector<Dims>{{1}});
    Expr partner = own ^ own.wrap(inner.broadcast(inner.reshape(mask, {}), type.dims));
    partner = select(partner < size, partner, own);
    const Expr low = own.wrap(take(inner, all[0], minimum(own, partner)));
    const Expr high = own.wrap(take(inner, all[0], maximum(own, partner)));
    const auto before = [&](Value first, Value second) {
      Values pairs;
      for (size_t i = 1; i < all.size(); ++i)
        append(pairs, Values{take(inner, all[i], first), take(inner, all[i], second)});
      return own.wrap(inner.map(comparator, pairs)[0]);
    };
    const Expr wrong_way = before(high, low);
    const Expr exchange = select(eq(wrong_way, before(low, high)), high < low, wrong_way);
    return Values{select(exchange ^ (own < partner), low, high)};
  };
  return counted_loop(b, length(masks), concat({b.iota(type, type.rank() - 1)}, rows), 1, layer)[0];
}

}  // namespace

Value expand_sort(Builder& b, const Node& node) {
  const int64_t axis = node.number();
  const Type& type = node.results()[0];
  if (type.elements() == 0 || type.dims[axis] == 1) return b.tuple(node.operands);
  const int64_t last = type.rank() - 1;
  Values rows = node.operands;
  for (Value& row : rows) row = b.move_axis(row, axis, last);
  const std::vector<KeyFinder::Key> keys = KeyFinder(node.region()).find();
  const Value order =
      keys.empty() ? order_by_network(b, node.region(), rows) : order_by_keys(b, node.region(), keys, rows);
  for (Value& row : rows) row = b.move_axis(take(b, row, order), last, axis);
  return b.tuple(rows);
}

Value expand_top_k(Builder& b, const Node& node) {
  if (node.results()[0].elements() == 0) return b.tuple({b.splat(node.results()[0], 0), b.splat(node.results()[1], 0)});
  const Value order = arg_sort(b, {&b, node.operands[0]}, true, node.number());
  return b.tuple({take(b, node.operands[0], order), order});
}

}  // namespace hotforge::passes
