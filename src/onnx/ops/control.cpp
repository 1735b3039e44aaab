// If, Loop and Scan. Each becomes one op with regions if its shapes stay fixed. If not, the session runs a Loop trip by
// trip, and the rest are expanded in place.

#include "onnx/context.h"

namespace hotforge::onnx {
namespace {

constexpr int64_t kMaxUnrolledTrips = 10'000;
constexpr std::string_view kFailedInside = "an index inside it is out of range";

using Invoke = FunctionRef<Arrays(const Arrays&)>;
/// Takes the trip's number, the carries and the fixed arrays. Gives the carries, and then a row of each scan output.
using Step = FunctionRef<Arrays(Array, const Arrays&, Invoke)>;

Arrays joined(Arrays first, const Arrays& second) {
  append(first, second);
  return first;
}

Arrays last(const Arrays& arrays, size_t count) { return {arrays.end() - count, arrays.end()}; }

/// A region can take and give nothing else.
Arrays only_tensors(Arrays arrays) {
  if (!std::ranges::all_of(arrays, &Array::operator bool)) throw NeedsInlining();
  return arrays;
}

/// Narrow floats enter and leave a subgraph in f32, so that they are no more rounded there than between two ops.
class Passage {
 public:
  /// Notes the types.
  Arrays widen(Arrays arrays) {
    types_.clear();
    for (Array& array : arrays) {
      types_.push_back(array ? array.dtype() : DType::F32);
      if (array) array = array.widened();
    }
    return arrays;
  }

  /// Gives back the types that were noted, to the arrays from position `first` on.
  Arrays narrow(Arrays arrays, size_t first = 0) const {
    for (size_t i = 0; i < types_.size() && first + i < arrays.size(); ++i)
      if (arrays[first + i]) arrays[first + i] = arrays[first + i].narrowed(types_[i]);
    return arrays;
  }

  DType type(int64_t index) const { return types_[index]; }

 private:
  std::vector<DType> types_;
};

/// `in_region` gives last whether its checks held. A true fault comes up again in place, but only on a path that the
/// run takes.
Arrays in_region_or_place(const Context& c, FunctionRef<Arrays()> in_region, FunctionRef<Arrays()> in_place) {
  const int64_t guesses = c.guesses();
  Arrays results;
  try {
    results = in_region();
  } catch (const NeedsInlining&) {
    return in_place();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Invalid) throw;
    return in_place();
  }
  if (c.guesses() == guesses || c.is_in_region()) {
    c.check(results.back(), kFailedInside);
  } else {
    c.keep(results);
    if (c.known_integer(results.back()) == 0) return in_place();
  }
  results.pop_back();
  return results;
}

Arrays branch(Context& c) {
  const Array test = c[0].reshape({});
  const auto in_place = [&] { return c.call(c.graph(c.known_integer(c[0]) != 0 ? "then_branch" : "else_branch"), {}); };
  if (c.is_constant(test) || c.is_model_input(c[0])) return in_place();
  const auto in_region = [&] {
    ir::Builder& b = *test.builder;
    const Arrays captures = c.captures();
    Passage out;
    ir::Attributes attributes;
    for (const char* name : {"else_branch", "then_branch"}) {
      attributes.regions.push_back(b.region(b.graph().types(values_of(captures)), [&](ir::Builder& inner,
                                                                                      const Values& all) {
        return values_of(out.widen(only_tensors(c.call_in_region(inner, c.graph(name), {}, arrays_of(inner, all)))));
      }));
    }
    return out.narrow(
        arrays_of(b, b.results(b.add(Op::Case, values_of(joined({test.to(DType::I32)}, captures)), attributes, {}))));
  };
  return in_region_or_place(c, in_region, in_place);
}

/// The body of a Loop or a Scan.
class Repetition {
 public:
  Repetition(Context& c, Arrays carries, Arrays fixed, Step step)
      : c_(c), body_(c.graph("body")), carries_(std::move(carries)), fixed_(std::move(fixed)), step_(step) {}

  /// One trip in a graph of its own, which shows the types of the rows.
  ir::Region trial() const {
    const Values operands = values_of(joined(joined({c_.scalar(DType::I64, 0)}, carries_), all_fixed()));
    ir::Builder& b = *c_.scalar(DType::I64, 0).builder;
    return b.region(b.graph().types(operands), [&](ir::Builder& inner, const Values& all) {
      const Arrays arrays = arrays_of(inner, all);
      Array holds = arrays[0].scalar(1).to(DType::Bool);
      return values_of(trip(arrays[0], sublist(arrays, 1, length(arrays)), holds));
    });
  }

  /// Gives the carries, the stacked rows, and whether the checks held.
  Arrays rolled(int64_t trips, const ir::Graph& trial) const {
    Arrays state = carries_;
    for (size_t i = carries_.size(); i < trial.results.size(); ++i) {
      const ir::Type& row = trial.type(trial.results[i]);
      state.push_back(c_.scalar(row.dtype, 0).expand(join({trips}, row.dims)));
    }
    const int64_t count = length(state);
    state.push_back(c_.scalar(DType::Bool, 1));
    return loop_for(trips, state, all_fixed(), [&](Array number, const Arrays& all) {
      Array holds = all[count];
      Arrays next =
          trip(number, joined(sublist(all, 0, length(carries_)), sublist(all, count + 1, length(all))), holds);
      for (size_t i = carries_.size(); i < next.size(); ++i) next[i] = all[i].with_row(number, next[i]);
      return joined(next, {holds});
    });
  }

  /// Runs while the first carry holds and the first fixed array allows. Gives the carries, the trip count, and whether
  /// the checks held. It stops at one that fails, since what follows that means nothing and might never end.
  Arrays rolled_while() const {
    const int64_t count = length(carries_);
    const Arrays state = joined(carries_, {c_.scalar(DType::I64, 0), c_.scalar(DType::Bool, 1)});
    const auto test = [&](const Arrays& all) {
      return Arrays{all[0] & all[count + 1] & (all[count] < all[count + 2])};
    };
    return loop_while(state, all_fixed(), test, [&](const Arrays& all) {
      Array holds = all[count + 1];
      const Arrays next = trip(all[count], joined(sublist(all, 0, count), sublist(all, count + 2, length(all))), holds);
      return joined(sublist(next, 0, count), {all[count] + 1, holds});
    });
  }

  /// `goes_on` sees the number of the next trip, and the carries.
  Arrays unrolled(FunctionRef<bool(int64_t, const Arrays&)> goes_on, int64_t row_count) const {
    Arrays carries = carries_;
    std::vector<Arrays> rows(row_count);
    for (int64_t number = 0; goes_on(number, carries); ++number) {
      if (number == kMaxUnrolledTrips)
        unsupported("its shapes change from trip to trip, and it has more than {} trips", kMaxUnrolledTrips);
      const Arrays next = step_(c_.scalar(DType::I64, static_cast<double>(number)), joined(carries, fixed_),
                                [&](const Arrays& arguments) { return c_.call(body_, arguments); });
      c_.keep(next);
      carries = sublist(next, 0, length(carries));
      for (int64_t i = 0; i < row_count; ++i) rows[i].push_back(next[carries.size() + i]);
    }
    for (int64_t i = 0; i < row_count; ++i)
      carries.push_back(rows[i].empty() ? no_rows(body_.outputs.end()[i - row_count]) : stack(rows[i], 0));
    return carries;
  }

 private:
  Arrays all_fixed() const { return joined(fixed_, c_.captures()); }

  /// `all` ends with the captures.
  Arrays trip(Array number, const Arrays& all, Array& holds) const {
    const size_t own = carries_.size() + fixed_.size();
    return only_tensors(step_(number, sublist(all, 0, static_cast<int64_t>(own)), [&](const Arrays& arguments) {
      Arrays outputs = c_.call_in_region(*number.builder, body_, arguments, last(all, all.size() - own));
      holds = holds & outputs.back();
      outputs.pop_back();
      return outputs;
    }));
  }

  Array no_rows(const Port& declared) const {
    Dims dims = {0};
    for (const Dimension& dimension : declared.shape.value_or(std::vector<Dimension>{}))
      dims.push_back(std::max<int64_t>(dimension.size, 0));
    return c_.scalar(declared.dtype.value_or(DType::F32), 0).expand(dims);
  }

  Context& c_;
  const Graph& body_;
  Arrays carries_;
  Arrays fixed_;
  Step step_;
};

/// Whether all that a Loop's body does with a carry is to append one item to it. The condition is carry 0.
bool only_appends(const Graph& body, int64_t carry) {
  const std::string& old = body.inputs[carry + 1].name;
  const std::string& grown = body.outputs[carry].name;
  const auto uses = [&](const std::string& name) {
    int64_t count = std::ranges::count(body.outputs, name, &Port::name);
    for (const Node& node : body.nodes)
      count += std::ranges::count(node.inputs, name) + std::ranges::count(node.captures, name);
    return count;
  };
  return uses(old) == 1 && uses(grown) == 1 && std::ranges::any_of(body.nodes, [&](const Node& node) {
           return node.built_in != nullptr && node.op == "SequenceInsert" && node.inputs.size() == 2 &&
                  node.inputs[0] == old && node.outputs == std::vector{grown};
         });
}

/// Gives the carries, the stacked rows, and whether the checks held.
Arrays rolled_loop(Context& c, const Arrays& carries, Array limit, Step step, bool has_rows) {
  const Repetition repetition(c, only_tensors(carries), {limit}, step);
  if (!has_rows) return repetition.rolled_while();
  // The rows need the number of trips. Unless the test never changes, a first run of the loop finds it.
  const ir::Region trial = repetition.trial();
  const bool steady = trial->results[0] == 1 || ir::splat_bits(*trial, trial->results[0]) == 1;
  const Array trips = steady ? select(carries[0], maximum(limit, 0), 0) : repetition.rolled_while()[carries.size()];
  return repetition.rolled(c.known_integer(trips), *trial);
}

/// The same, where the carries at `lists` are sequences that only grow. Each trip appends to an empty one, whose item
/// becomes one more row.
Arrays rolled_loop_with_lists(Context& c, const Arrays& carries, Array limit, Step step, const Dims& lists) {
  const Dims tensors = other_axes(length(carries), lists);
  const auto with_lists = [&](Arrays arrays, const Arrays& sequences) {
    for (size_t i = 0; i < lists.size(); ++i) arrays.insert(arrays.begin() + lists[i], sequences[i]);
    return arrays;
  };
  Passage items;
  const auto step_with_rows = [&](Array number, const Arrays& all, Invoke invoke) {
    const Arrays next = step(number, with_lists(all, Arrays(lists.size(), c.make_sequence({}))), invoke);
    Arrays appended;
    for (const int64_t list : lists) appended.push_back(next[list].items->back());
    return joined(pick(next, other_axes(length(next), lists)), items.widen(appended));
  };
  Arrays results = rolled_loop(c, pick(carries, tensors), limit, step_with_rows, true);
  const auto stacked = results.end() - 1 - length(lists);
  Arrays sequences;
  for (int64_t i = 0; i < length(lists); ++i) {
    if (stacked[i].dim(0) > kMaxExpandedNodes) unsupported("it makes a sequence of {} items", stacked[i].dim(0));
    Arrays all = *carries[lists[i]].items;
    for (int64_t row = 0; row < stacked[i].dim(0); ++row) all.push_back(stacked[i].at(0, row).narrowed(items.type(i)));
    require(all.empty() || all[0].dtype() == all.back().dtype(), "the items of a sequence differ in type");
    sequences.push_back(c.make_sequence(std::move(all)));
  }
  results.erase(stacked, results.end() - 1);
  return with_lists(results, sequences);
}

Arrays loop(Context& c) {
  const Graph& body = c.graph("body");
  const int64_t count = std::max<int64_t>(length(c.inputs()), 2) - 1;
  require(length(body.inputs) == count + 1 && length(body.outputs) >= count,
          "its body should take {} values and give at least {}", count + 1, count);
  const Array limit = (c.optional(0) ? c[0] : c.scalar(DType::I64, 0).integers({INT64_MAX})).reshape({});
  Arrays carries = {c.optional(1) ? c[1].reshape({}) : c.scalar(DType::Bool, 1)};
  for (int64_t i = 1; i < count; ++i) carries.push_back(c.inputs()[i + 1]);
  const Arrays operands = joined({limit}, carries);
  Passage in;
  carries = in.widen(carries);
  Passage out = in;
  const auto step = [&](Array number, const Arrays& all, Invoke invoke) {
    Arrays arguments = joined({number}, sublist(all, 0, count));
    for (int i = 0; i < 2; ++i)
      arguments[i] = arguments[i].reshape(Dims(body.inputs[i].shape ? body.inputs[i].shape->size() : 0, 1));
    Arrays next = out.widen(invoke(in.narrow(arguments, 1)));
    // By the specification a counted loop ignores this test, but exporters write `break` so and onnxruntime heeds it.
    next[0] = next[0].reshape({});
    return next;
  };
  const Repetition repetition(c, carries, {limit}, step);
  const int64_t row_count = length(body.outputs) - count;
  const auto in_region = [&] {
    Dims lists;
    for (int64_t i = 1; i < count; ++i) {
      if (carries[i].items != nullptr && only_appends(body, i)) lists.push_back(i);
    }
    return lists.empty() ? rolled_loop(c, carries, limit, step, row_count > 0)
                         : rolled_loop_with_lists(c, carries, limit, step, lists);
  };
  const auto goes_on = [&](int64_t number, const Arrays& now) {
    return number < c.known_integer(limit) && c.known_integer(now[0]) != 0;
  };
  const Arrays results = in_region_or_place(c, in_region, [&] {
    std::optional<Arrays> repeated = c.repeat_in_session(body, operands);
    return repeated ? *std::move(repeated) : repetition.unrolled(goes_on, row_count);
  });
  return sublist(out.narrow(results), 1, count + row_count);
}

/// `inputs` are the states, and then the `sequences` that are scanned.
Arrays scan_once(Context& c, const Arrays& inputs, int64_t sequences, const Passage& in, Passage& out) {
  const int64_t states = length(inputs) - sequences;
  const int64_t row_count = length(c.graph("body").outputs) - states;
  require(states >= 0 && row_count >= 0, "it has {} inputs, of which {} are scanned", inputs.size(), sequences);
  const auto list = [&](std::string_view name, int64_t count) {
    Dims entries = c.integers(name, Dims(count, 0));
    require(length(entries) == count, "{} {} should have {} entries", name, entries, count);
    return entries;
  };
  const Dims axes = list("scan_input_axes", sequences);
  const Dims backwards = list(c.opset() < 9 ? "directions" : "scan_input_directions", sequences);
  Arrays scanned = last(inputs, sequences);
  for (int64_t i = 0; i < sequences; ++i) {
    scanned[i] = (backwards[i] != 0 ? scanned[i].flip(axes[i]) : scanned[i]).move(axes[i], 0);
    require(scanned[i].dim(0) == scanned[0].dim(0), "the scanned inputs differ in length");
  }
  const auto step = [&](Array number, Arrays all, Invoke invoke) {
    for (size_t i = states; i < all.size(); ++i) all[i] = all[i].at(0, number);
    return out.widen(invoke(in.narrow(all)));
  };
  const Repetition repetition(c, sublist(inputs, 0, states), scanned, step);
  const int64_t trips = scanned[0].dim(0);
  Arrays results = in_region_or_place(
      c, [&] { return repetition.rolled(trips, *repetition.trial()); },
      [&] { return repetition.unrolled([&](int64_t number, const Arrays&) { return number < trips; }, row_count); });
  const Dims result_axes = list("scan_output_axes", row_count);
  const Dims prepends = list("scan_output_directions", row_count);
  for (int64_t i = 0; i < row_count; ++i) {
    Array& rows = results[states + i];
    rows = (prepends[i] != 0 ? rows.flip(0) : rows).move(0, result_axes[i]);
  }
  return results;
}

Arrays scan(Context& c) {
  const int64_t sequences = c.positive("num_scan_inputs");
  Arrays inputs;
  for (int64_t i = c.opset() < 9 ? 1 : 0; i < length(c.inputs()); ++i) inputs.push_back(c[i]);
  Passage in;
  Passage out;
  out.widen(sublist(inputs, 0, std::max<int64_t>(0, length(inputs) - sequences)));
  inputs = in.widen(inputs);
  if (c.opset() >= 9) return out.narrow(scan_once(c, inputs, sequences, in, out));
  // In opset 8 everything has a batch axis, and each example may have its own length.
  const int64_t batch = c[1].dim(0);
  const int64_t longest = inputs.back().dim(1);
  const Dims lengths = c.optional(0) ? c.known_integers(c[0]) : Dims(batch, longest);
  require(batch > 0 && length(lengths) == batch, "it needs one length for each of its {} examples", batch);
  const int64_t states = length(inputs) - sequences;
  std::vector<Arrays> examples(c.graph("body").outputs.size());
  for (int64_t example = 0; example < batch; ++example) {
    Arrays own = inputs;
    for (int64_t i = 0; i < length(own); ++i)
      own[i] = i < states ? own[i].at(0, example) : own[i].at(0, example).slice(0, 0, lengths[example]);
    own = scan_once(c, own, sequences, in, out);
    for (int64_t i = 0; i < length(own); ++i)
      examples[i].push_back(i < states ? own[i] : own[i].pad_axis(0, 0, longest - lengths[example]));
  }
  Arrays results;
  for (const Arrays& each : examples) results.push_back(stack(each, 0));
  return out.narrow(results);
}

constexpr Operator kOperators[] = {
    {"If", "then_branch else_branch", branch, Precision::AnyValue},
    {"Loop", "body", loop, Precision::AnyValue},
    {"Scan",
     "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
     scan, Precision::AsGiven},
};

}  // namespace

Operators control_operators() { return kOperators; }

}  // namespace hotforge::onnx
