#include "import/module.h"

#include <cstring>

namespace hotforge::import {

MlirType MlirType::of_tensor(ir::Type type) {
  ir::Type least = type;
  std::ranges::replace(least.dims, kOpenSize, 0);
  ir::check_limits(least);
  if (least == type) return {Kind::Tensor, std::move(type)};
  return {Kind::OpenTensor, std::move(type), {}, "a dynamic shape"};
}

Attribute Attribute::record(std::initializer_list<std::pair<std::string_view, const Attribute*>> fields) {
  Attribute map{Kind::Dictionary};
  for (const auto& [name, value] : fields) {
    if (value == nullptr) continue;
    map.names.push_back(name);
    map.elements.push_back(value);
  }
  return map;
}

const Attribute* Attribute::find(std::string_view name) const {
  const int64_t position = index_of(names, name);
  return position < 0 ? nullptr : elements[position];
}

const Attribute& Attribute::get(std::string_view name) const {
  const Attribute* found = find(name);
  if (found == nullptr) fail("an attribute lacks its field {}", name);
  return *found;
}

int64_t Attribute::integer() const {
  require(kind == Kind::Scalar && !ir::is_float(type.dtype), "an attribute should be an integer");
  return ir::integer_value(type.dtype, bits);
}

Dims Attribute::integers() const {
  constexpr int64_t kLongestList = 1 << 20;
  Dims values;
  if (kind == Kind::Array) {
    for (const Attribute* element : elements) append(values, element->integers());
  } else if (kind == Kind::Tensor) {
    require(type.dtype <= ir::DType::U64 && type.elements() <= kLongestList,
            "an attribute should be a list of integers, not {}", type);
    const int64_t size = ir::byte_size(type.dtype);
    for (int64_t i = 0; i < type.elements(); ++i) {
      uint64_t element = 0;
      std::memcpy(&element, bytes.data() + (length(bytes) == size ? 0 : i * size), size);
      values.push_back(ir::integer_value(type.dtype, element));
    }
  } else {
    values.push_back(integer());
  }
  require(length(values) <= kLongestList, "an attribute is too long");
  return values;
}

const Attribute* Operation::find(std::string_view attribute) const {
  for (const auto& [key, value] : attributes) {
    if (key == attribute) return value->kind == Attribute::Kind::None ? nullptr : value;
  }
  return nullptr;
}

const Attribute& Operation::get(std::string_view attribute) const {
  const Attribute* found = find(attribute);
  if (found == nullptr) fail("lacks the attribute {}", attribute);
  return *found;
}

}  // namespace hotforge::import
