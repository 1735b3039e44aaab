#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/type.h"

namespace hotforge::onnx {

struct Dimension {
  int64_t size = -1;  ///< Negative if each run chooses it.
  std::string name;   ///< Such as "batch_size", or empty.
};

/// An input or output, as the model declares it.
struct Port {
  /// `Maps` is what ZipMap gives: a matrix, whose rows the caller pairs with `keys`.
  enum class Form : uint8_t { Tensor, Sequence, Maps };

  std::string name;
  std::optional<ir::DType> dtype;               ///< Every input has one.
  std::optional<std::vector<Dimension>> shape;  ///< Absent if even the rank is open.
  Form form = Form::Tensor;
  bool is_optional = false;
  /// The elements, or the keys, are strings. They travel as their int64 codes: see `Strings`.
  bool is_text = false;
  Dims keys;

  bool is_plain() const { return form == Form::Tensor && !is_optional && !is_text; }

  /// Exporters declare no axes where they know none, so onnxruntime does not hold an input to being a scalar.
  bool takes_any_shape() const { return !shape || shape->empty(); }
};

/// As in "[batch_size, 3, ?]".
std::string describe_shape(const Port& port);

/// As in "seq(tensor(float))".
std::string describe_type(const Port& port);

constexpr int64_t kStringType = 8;

/// Types by their numbers in TensorProto.
std::optional<ir::DType> dtype_numbered(int64_t number);
int32_t number_of(ir::DType dtype);
/// As in "tensor(float)".
std::string describe_type(int64_t number);

}  // namespace hotforge::onnx
