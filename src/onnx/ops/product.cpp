#include <map>

#include "onnx/ops/shared.h"

namespace hotforge::onnx {
namespace {

Array gemm(Context& c) {
  const auto scaled = [&](Array x, std::string_view name) {
    const double factor = c.real(name, 1);
    return factor == 1 ? x : ir::is_float(x.dtype()) ? x * factor : (x.to(DType::F64) * factor).to(x.dtype());
  };
  const int64_t depth_axis = c.flag("transA") && c[0].rank() > 1 ? -2 : -1;
  const Array y =
      scaled(c[1].packed_columns > 0 ? matmul(c[0].move(depth_axis, -1), c[1])
                                     : dot_by_weight(c, c[0], depth_axis, c[1].with_rank(2), c.flag("transB") ? 1 : 0),
             "alpha");
  return c.optional(2) && c.real("beta", 1) != 0 ? y + scaled(c[2], "beta").expand(y.dims()) : y;
}

Array grouped_matmul(Context& c) {
  const Array groups = checked_positions(c, c[2].with_rank(2), c[1].dim(0));
  const Array y = dot(c[0].with_rank(2), 1, c[1].with_rank(3).take(0, groups), c.flag("transB") ? 3 : 2, 1);
  return c.optional(3) ? y + c[3].take(0, groups) : y;
}

Array determinant(Context& c) {
  const Array x = c[0];
  const int64_t size = x.dim(-1);
  require(x.dim(-2) == size, "{} is not a batch of square matrices", x.type());
  if (x.size() == 0) return x.full(sublist(x.dims(), 0, x.rank() - 2), 1);
  const Arrays lu = arrays_of(*x.builder, x.builder->results(x.builder->add(Op::Lu, {x.value})));
  const Array diagonal = lu[0].merge(-2).slice(-1, 0, size * size, size + 1);
  return select(eq(lu[1], x.iota(size, DType::I32)), diagonal, -diagonal).fold(Op::Mul, {-1});
}

/// An operand of Einsum with a label for each axis. Letters are their codes; the axes of an ellipsis count up to -1.
struct Term {
  Array array;
  Dims labels;
};

Dims parse_labels(std::string_view text, int64_t ellipsis_rank) {
  Dims labels;
  for (size_t at = 0; at < text.size(); ++at) {
    if (at == text.find("...")) {
      append(labels, sequence(-ellipsis_rank, 0));
      at += 2;
    } else {
      require(std::isalpha(static_cast<unsigned char>(text[at])) != 0, "'{}' is not a list of letters", text);
      labels.push_back(text[at]);
    }
  }
  return labels;
}

Dims positions_of(const Dims& labels, const Dims& within) {
  Dims positions;
  for (const int64_t label : labels) positions.push_back(index_of(within, label));
  return positions;
}

Dims filtered(Dims labels, const Dims& others, bool present) {
  labels.erase(
      std::remove_if(labels.begin(), labels.end(), [&](int64_t label) { return contains(others, label) != present; }),
      labels.end());
  return labels;
}

Term take_diagonals(Term term) {
  for (int64_t axis = length(term.labels) - 1; axis > 0; --axis) {
    const int64_t twin = index_of(term.labels, term.labels[axis]);
    if (twin == axis) continue;
    const int64_t size = term.array.dim(axis);
    require(term.array.dim(twin) == size, "{} has no diagonal on the axes {} and {}", term.array.type(), twin, axis);
    term.array = term.array.move(axis, twin).merge(twin).slice(twin, 0, size * size, size + 1);
    term.labels.erase(term.labels.begin() + axis);
  }
  return term;
}

Term sum_others(const Term& term, const Dims& needed) {
  return {term.array.fold(Op::Add, positions_of(filtered(term.labels, needed, false), term.labels)),
          filtered(term.labels, needed, true)};
}

Term multiply(Term a, Term b, const Dims& needed) {
  a = sum_others(a, join(needed, b.labels));
  b = sum_others(b, join(needed, a.labels));
  const Dims shared = filtered(a.labels, b.labels, true);
  const Dims batch = filtered(shared, needed, true);
  const Dims summed = filtered(shared, needed, false);
  require(a.array.dtype() == b.array.dtype(), "{} and {} differ in type", a.array.type(), b.array.type());
  const Value product = a.array.builder->add(Op::Dot, {a.array.value, b.array.value},
                                             {positions_of(batch, a.labels), positions_of(batch, b.labels),
                                              positions_of(summed, a.labels), positions_of(summed, b.labels)},
                                             a.array.type());
  return {a.array.wrap(product), join(batch, filtered(a.labels, shared, false), filtered(b.labels, shared, false))};
}

std::vector<Term> parse_terms(const Context& c, std::string_view text) {
  std::vector<Term> terms;
  for (size_t start = 0; start <= text.size();) {
    const std::string_view part = text.substr(start, text.find(',', start) - start);
    const Array x = c[length(terms)];
    terms.push_back({x, parse_labels(part, x.rank() - length(parse_labels(part, 0)))});
    require(length(terms.back().labels) == x.rank(), "'{}' does not fit {}", part, x.type());
    start += part.size() + 1;
  }
  require(terms.size() == c.inputs().size(), "'{}' does not name {} inputs", text, c.inputs().size());
  return terms;
}

Array einsum(Context& c) {
  const Attribute* attribute = c.find("equation");
  require(attribute != nullptr && attribute->texts.size() == 1, "it needs an equation");
  std::string equation = attribute->texts[0];
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::vector<Term> terms = parse_terms(c, std::string_view(equation).substr(0, arrow));
  std::map<int64_t, int64_t> sizes;
  std::map<int64_t, int> uses;
  for (Term& term : terms) {
    for (const int64_t label : term.labels) ++uses[label];
    term = take_diagonals(term);
    for (int64_t axis = 0; axis < term.array.rank(); ++axis) {
      int64_t& size = sizes.try_emplace(term.labels[axis], 1).first->second;
      if (size == 1) size = term.array.dim(axis);
    }
  }
  Dims wanted;
  for (const auto& [label, count] : uses) {
    if (label < 0 || count == 1) wanted.push_back(label);
  }
  if (arrow != std::string::npos)
    wanted = parse_labels(equation.substr(arrow + 2), uses.empty() ? 0 : -uses.begin()->first);
  for (Term& term : terms) {
    Dims dims;
    for (const int64_t label : term.labels) dims.push_back(sizes[label]);
    term.array = term.array.expand(dims);
  }
  Term result = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    Dims needed = wanted;
    for (size_t later = i + 1; later < terms.size(); ++later) append(needed, terms[later].labels);
    result = multiply(result, terms[i], needed);
  }
  result = sum_others(result, wanted);
  require(result.labels.size() == wanted.size(), "the result of '{}' has an unknown or repeated letter", equation);
  return result.array.transpose(positions_of(wanted, result.labels));
}

constexpr Operator kOperators[] = {
    {"Det", "", determinant, Precision::Wide},
    {"Einsum", "equation", einsum, Precision::Wide},
    {"Gemm", "alpha beta transA transB", gemm, Precision::Product},
    {"GroupedMatMul", "transB", grouped_matmul, Precision::Wide},
    {"MatMul", "", [](Context& c) { return matmul_by_weight(c, c[0], c[1]); }, Precision::Product},
};

}  // namespace

Operators product_operators() { return kOperators; }

}  // namespace hotforge::onnx
