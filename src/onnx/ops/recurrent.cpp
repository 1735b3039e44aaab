#include <map>

#include "onnx/ops/shared.h"

namespace hotforge::onnx {
namespace {

struct Activation {
  std::string name;
  double alpha = 0;
  double beta = 0;
  double clip = 0;

  Array operator()(Array x) const {
    if (clip > 0) x = clamp(x, -clip, clip);
    if (name == "sigmoid") return sigmoid(x);
    if (name == "tanh") return tanh(x);
    if (name == "relu") return relu(x);
    if (name == "affine") return x * alpha + beta;
    if (name == "leakyrelu") return select(x < 0, x * alpha, x);
    if (name == "thresholdedrelu") return select(x > alpha, x, 0);
    if (name == "scaledtanh") return tanh(x * beta) * alpha;
    if (name == "hardsigmoid") return clamp(x * alpha + beta, 0, 1);
    if (name == "elu") return select(x < 0, expm1(x) * alpha, x);
    if (name == "softsign") return x / (1 + abs(x));
    require(name == "softplus", "there is no activation named '{}'", name);
    return softplus(x);
  }
};

/// Only the functions that take an alpha or a beta use up an entry of those lists.
std::vector<Activation> activations_of(const Context& c, const std::vector<std::string>& usual, int64_t directions) {
  static const std::map<std::string_view, std::vector<double>> kDefaults = {
      {"affine", {1, 0}},     {"leakyrelu", {0.01}},       {"thresholdedrelu", {1}},
      {"scaledtanh", {1, 1}}, {"hardsigmoid", {0.2, 0.5}}, {"elu", {1}}};
  const Attribute* named = c.find("activations");
  const std::array lists = {c.find("activation_alpha"), c.find("activation_beta")};
  std::array<size_t, 2> taken{};
  std::vector<Activation> all;
  for (size_t i = 0; i < usual.size() * directions; ++i) {
    require(named == nullptr || i < named->texts.size(), "it needs {} activations", usual.size() * directions);
    std::string name = named != nullptr ? named->texts[i] : usual[i % usual.size()];
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    std::vector<double> parameters = kDefaults.contains(name) ? kDefaults.at(name) : std::vector<double>{};
    for (size_t which = 0; which < parameters.size(); ++which) {
      if (lists[which] != nullptr && taken[which] < lists[which]->reals.size())
        parameters[which] = lists[which]->reals[taken[which]++];
    }
    parameters.resize(2);
    all.push_back({name, parameters[0], parameters[1], c.real("clip", 0)});
  }
  return all;
}

/// What one step of one direction has. The gates lie side by side on the last axis.
struct Step {
  const Context& c;
  const Activation* activations;
  Array input;  ///< Already multiplied, and with its bias.
  Arrays states;
  Array weights;
  Array bias;
  Array peepholes;

  Array gate(Array x, int64_t first, int64_t count = 1) const {
    const int64_t size = states[0].dim(1);
    return x.slice(-1, first * size, (first + count) * size);
  }

  Array recurrent(Array state, int64_t first, int64_t count) const {
    return dot(state, 1, weights.slice(0, first * state.dim(1), (first + count) * state.dim(1)), 1) +
           gate(bias, first, count);
  }
};

Arrays simple_cell(const Step& s) { return {s.activations[0](s.input + s.recurrent(s.states[0], 0, 1))}; }

Arrays gated_cell(const Step& s) {
  const Array hidden = s.states[0];
  const bool linear_first = s.c.flag("linear_before_reset");
  const Array mixed = s.recurrent(hidden, 0, linear_first ? 3 : 2);
  const auto opened = [&](int64_t index) { return s.activations[0](s.gate(s.input, index) + s.gate(mixed, index)); };
  const Array remembered = linear_first ? opened(1) * s.gate(mixed, 2) : s.recurrent(opened(1) * hidden, 2, 1);
  return {(1 - opened(0)) * s.activations[1](s.gate(s.input, 2) + remembered) + opened(0) * hidden};
}

Arrays memory_cell(const Step& s) {
  const Array gates = s.input + s.recurrent(s.states[0], 0, 4);
  const auto opened = [&](int64_t index, Array cell) {
    return s.activations[0](s.peepholes ? s.gate(gates, index) + s.gate(s.peepholes, index) * cell
                                        : s.gate(gates, index));
  };
  const Array input = opened(0, s.states[1]);
  const Array forget = s.c.flag("input_forget") ? 1 - input : opened(2, s.states[1]);
  const Array cell = forget * s.states[1] + input * s.activations[1](s.gate(gates, 3));
  Activation squash = s.activations[2];
  squash.clip = 0;
  return {opened(1, cell) * squash(cell), cell};
}

Arrays quantised_memory_cell(const Step& s) {
  Step coarse = s;
  coarse.states[0] = coarsened(s.c, s.states[0]);
  return memory_cell(coarse);
}

struct Cell {
  Arrays (*step)(const Step&);
  int64_t gates;
  int64_t states;
  std::vector<std::string> activations;
};

/// Gives the hidden state of every step, and then the last states.
Arrays run_direction(const Context& c, const Cell& cell, Array x, int64_t direction, bool backwards,
                     const Activation* activations) {
  const int64_t steps = x.dim(0);
  const Dims state_dims = {x.dim(1), c[2].dim(2)};
  const int64_t width = cell.gates * state_dims[1];
  const Array biases = c.optional(3) ? c[3].at(0, direction).reshape({2, width}) : x.full({2, width}, 0);
  Arrays carries = {x.full(join({steps}, state_dims), 0)};
  for (int64_t i = 0; i < cell.states; ++i)
    carries.push_back(c.optional(5 + i) ? c[5 + i].at(c.flag("layout") ? 1 : 0, direction).reshape(state_dims)
                                        : x.full(state_dims, 0));
  const bool ragged = static_cast<bool>(c.optional(4));
  const Array unused = x.scalar(0);
  const Arrays fixed = {dot(x, 2, c[1].at(0, direction).reshape({width, x.dim(2)}), 1) + biases.at(0, 0),
                        c[2].at(0, direction).reshape({width, state_dims[1]}), biases.at(0, 1),
                        c.optional(7) ? c[7].at(0, direction) : unused,
                        ragged ? c[4].reshape({x.dim(1), 1}).to(DType::I64) : unused};
  return loop_for(steps, carries, fixed, [&](Array trip, const Arrays& all) {
    const Array* given = &all[1 + cell.states];
    const Array time = backwards ? steps - 1 - trip : trip;
    const Step step{c,
                    activations,
                    given[0].at(0, time),
                    sublist(all, 1, 1 + cell.states),
                    given[1],
                    given[2],
                    c.optional(7) ? given[3] : Array{}};
    Arrays next = cell.step(step);
    const Array row = ragged ? select(time < given[4], next[0], 0) : next[0];
    for (int64_t i = 0; i < cell.states && ragged; ++i) next[i] = select(time < given[4], next[i], step.states[i]);
    next.insert(next.begin(), all[0].with_row(time, row));
    return next;
  });
}

Arrays recur(const Context& c, const Cell& cell) {
  const std::string_view way = c.choice("direction", "forward reverse bidirectional");
  const int64_t directions = way == "bidirectional" ? 2 : 1;
  const bool batch_first = c.flag("layout");
  const Array x = c[0].with_rank(3).move(batch_first ? 1 : 0, 0);
  if (c.optional(4)) c.check((c[4] >= 0) & (c[4] <= x.dim(0)), "a length is longer than the sequence, or negative");
  const std::vector<Activation> activations = activations_of(c, cell.activations, directions);
  std::vector<Arrays> outputs(1 + cell.states);
  for (int64_t direction = 0; direction < directions; ++direction) {
    const Arrays own = run_direction(c, cell, x, direction, way == "reverse" || direction == 1,
                                     &activations[direction * cell.activations.size()]);
    for (size_t i = 0; i < own.size(); ++i) outputs[i].push_back(own[i]);
  }
  Arrays results;
  for (const Arrays& each : outputs) results.push_back(batch_first ? stack(each, -3).move(-2, 0) : stack(each, -3));
  return results;
}

/// An LSTM with transposed 8-bit weights, whose products see their other operand in 8 bits too.
Arrays quantised_lstm(Context& c) {
  const auto weights = [&](int index, int scale) {
    const auto by_gate = [&](Array x) { return x.reshape({c[index].dim(0), 1, x.rank() == 2 ? x.dim(1) : 1}); };
    return ((c[index].with_rank(3).to(DType::F32) - by_gate(c[scale + 1]).to(DType::F32)) * by_gate(c[scale]))
        .move(1, 2);
  };
  Arrays inputs = {coarsened(c, c[0]), weights(1, 8), weights(2, 10)};
  append(inputs, sublist(c.inputs(), 3, 8));
  return recur(c.with_inputs(inputs), {quantised_memory_cell, 4, 2, {"sigmoid", "tanh", "tanh"}});
}

constexpr Operator kOperators[] = {
    {"com.microsoft.DynamicQuantizeLSTM",
     "activation_alpha activation_beta activations clip direction hidden_size input_forget", quantised_lstm},
    {"GRU", "activation_alpha activation_beta activations clip direction hidden_size layout linear_before_reset",
     [](Context& c) { return recur(c, {gated_cell, 3, 1, {"sigmoid", "tanh"}}); }, Precision::Wide},
    {"LSTM", "activation_alpha activation_beta activations clip direction hidden_size input_forget layout",
     [](Context& c) { return recur(c, {memory_cell, 4, 2, {"sigmoid", "tanh", "tanh"}}); }, Precision::Wide},
    {"RNN", "activation_alpha activation_beta activations clip direction hidden_size layout",
     [](Context& c) { return recur(c, {simple_cell, 1, 1, {"tanh"}}); }, Precision::Wide},
};

}  // namespace

Operators recurrent_operators() { return kOperators; }

}  // namespace hotforge::onnx
