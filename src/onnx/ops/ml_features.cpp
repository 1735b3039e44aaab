// The ops of ai.onnx.ml that prepare features and map labels. Strings arrive as their codes: see strings.cpp.

#include <cmath>

#include "onnx/ops/shared.h"

namespace hotforge::onnx {
namespace {

/// One number for all features, or one for each.
Array per_feature(Array list, Array x) {
  require(list.size() == 1 || list.size() == x.dim(-1), "it has {} values for the features of {}", list.size(),
          x.type());
  return list.size() == 1 ? list.reshape({}) : list;
}

Array scaler(Context& c) {
  const Array x = c[0].to(c[0].dtype() == DType::F64 ? DType::F64 : DType::F32);
  return ((x - per_feature(c.reals("offset", x.dtype()), x)) * per_feature(c.reals("scale", x.dtype()), x))
      .to(DType::F32);
}

Array imputer(Context& c) {
  const Array x = c[0];
  if (!ir::is_float(x.dtype())) {
    const Array replaced = x.integers({c.integer("replaced_value_int64", 0)}).reshape({});
    return select(eq(x.to(DType::I64), replaced),
                  per_feature(x.integers(c.integers("imputed_value_int64s")), x).to(x.dtype()), x);
  }
  const double replaced = c.real("replaced_value_float", 0);
  return select(std::isnan(replaced) ? is_nan(x) : eq(x, replaced),
                per_feature(c.reals("imputed_value_floats", x.dtype()), x), x);
}

Array normaliser(Context& c) {
  const Array x = c[0].to(DType::F32);
  const std::string_view norm = c.choice("norm", "MAX L1 L2");
  const Array size = norm == "MAX"  ? x.reduce(Op::Max, {-1})
                     : norm == "L1" ? abs(x).reduce(Op::Add, {-1})
                                    : sqrt((x * x).reduce(Op::Add, {-1}));
  return select(eq(size, 0), x, x / size);
}

Array extract_features(Context& c) {
  const Array positions = c[1].flatten().to(DType::I64);
  const int64_t size = c[0].dim(-1);
  c.check((positions >= 0) & (positions < size), fmt::format("an index is outside [0, {}]", size - 1));
  return (c[0].rank() == 1 ? c[0].unsqueeze(0) : c[0]).take(-1, positions);
}

Array vectorise_features(Context& c) {
  const Dims widths = c.sizes("inputdimensions", length(c.inputs()), 0);
  Arrays pieces;
  for (int64_t i = 0; i < length(widths); ++i) {
    const Array rows = (c[i].rank() == 1 ? c[i].unsqueeze(0) : c[i].merge(1, c[i].rank() - 1)).to(DType::F32);
    pieces.push_back(rows.pad_axis(1, 0, widths[i] - rows.dim(1)));
  }
  return concatenate(pieces, 1);
}

/// The list whose name starts so, in whichever type the node has it.
Array list_named(const Context& c, std::string_view start) {
  const auto name = [&](std::string_view end) { return fmt::format("{}_{}", start, end); };
  const Array zero = c.scalar(DType::I64, 0);
  if (const Attribute* tensor = c.find(name("tensor"))) return c.constant(tensor->tensor).flatten();
  if (const Attribute* strings = c.find(name("strings")); strings != nullptr && !strings->texts.empty())
    return zero.integers(strings->integers);
  if (c.find(name("floats")) != nullptr) return c.reals(name("floats"));
  require(c.find(name("int64s")) != nullptr, "it has no {}", start);
  return zero.integers(c.integers(name("int64s")));
}

Array one_hot(Context& c) {
  const Array hits = eq(c[0].to(DType::I64).unsqueeze(-1), list_named(c, "cats"));
  if (!c.flag("zeros", true)) c.check(hits.fold(Op::Or, {-1}), "a value is in none of its categories");
  return hits.to(DType::F32);
}

/// If a key repeats, its last value counts.
Array look_up(Array x, Array keys, Array values, Array otherwise) {
  require(keys.size() == values.size(), "it has {} keys and {} values", keys.size(), values.size());
  x = x.unsqueeze(-1);
  const Array hits = eq(x, keys) | (is_nan(x) & is_nan(keys));
  const Array found = select(hits, keys.iota(keys.size(), DType::I32) + 1, 0).fold(Op::Max, {-1});
  return concatenate({otherwise.reshape({1}), values}, 0).take(0, found);
}

Array default_string(const Context& c) {
  require(c.find("default_string") != nullptr, "it needs a default_string");
  return c.scalar(DType::I64, 0).integers(c.find("default_string")->integers);
}

Array default_integer(const Context& c) { return c.scalar(DType::I64, 0).integers({c.integer("default_int64", -1)}); }

Array encode_labels(Context& c) {
  const Array values = list_named(c, "values");
  const Attribute* tensor = c.find("default_tensor");
  const Array otherwise = tensor != nullptr                  ? c.constant(tensor->tensor)
                          : c.find(kGivesStrings) != nullptr ? default_string(c)
                          : ir::is_float(values.dtype())     ? values.scalar(c.real("default_float", -0.0))
                                                             : default_integer(c);
  return look_up(c[0], list_named(c, "keys"), values, otherwise.to(values.dtype()));
}

Array map_categories(Context& c) {
  require(c.find("cats_strings") != nullptr && !c.find("cats_strings")->texts.empty(), "it has no cats_strings");
  const Array strings = list_named(c, "cats");
  const Array numbers = strings.integers(c.integers("cats_int64s"));
  return c.find(kGivesStrings) != nullptr ? look_up(c[0], numbers, strings, default_string(c))
                                          : look_up(c[0], strings, numbers, default_integer(c));
}

/// The caller makes the maps, with the keys that its port has.
Array zip_map(Context& c) {
  const Array rows = (c[0].rank() == 1 ? c[0].unsqueeze(0) : c[0].with_rank(2)).to(DType::F32);
  const int64_t keys = list_named(c, "classlabels").size();
  require(rows.dim(1) == keys, "it has {} labels for the scores {}", keys, rows.type());
  return rows;
}

constexpr Operator kOperators[] = {
    {"ai.onnx.ml.ArrayFeatureExtractor", "", extract_features},
    {"ai.onnx.ml.Binarizer", "threshold",
     [](Context& c) { return (c[0].to(DType::F64) > c.real("threshold", 0)).to(c[0].dtype()); }},
    {"ai.onnx.ml.CategoryMapper", "cats_int64s cats_strings default_int64 default_string", map_categories},
    {"ai.onnx.ml.FeatureVectorizer", "inputdimensions", vectorise_features, Precision::AsGiven},
    {"ai.onnx.ml.Imputer", "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64",
     imputer},
    {"ai.onnx.ml.LabelEncoder",
     "default_float default_int64 default_string default_tensor keys_floats keys_int64s keys_strings keys_tensor "
     "values_floats values_int64s values_strings values_tensor",
     encode_labels, Precision::AsGiven},
    {"ai.onnx.ml.Normalizer", "norm", normaliser, Precision::AsGiven},
    {"ai.onnx.ml.OneHotEncoder", "cats_int64s cats_strings zeros", one_hot, Precision::AsGiven},
    {"ai.onnx.ml.Scaler", "offset scale", scaler, Precision::AsGiven},
    {"ai.onnx.ml.ZipMap", "classlabels_int64s classlabels_strings", zip_map, Precision::AsGiven},
};

}  // namespace

Operators ml_feature_operators() { return kOperators; }

}  // namespace hotforge::onnx
