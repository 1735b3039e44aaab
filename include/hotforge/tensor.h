#pragma once

#include <complex>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#define HOTFORGE_API __attribute__((visibility("default")))

namespace hotforge {

namespace api { struct Access; }

/// Types below a byte take a whole one, with the value in its low bits.
// clang-format off
enum class DType : uint8_t {
  Bool, I2, I4, I8, I16, I32, I64, U2, U4, U8, U16, U32, U64,
  F4E2M1FN, F8E3M4, F8E4M3, F8E4M3B11FNUZ, F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ, F8E8M0FNU, F8E5M3FNU,
  F16, BF16, F32, F64, C64, C128,
};
// clang-format on

/// The DType of a C++ type.
template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::Bool;
  } else if constexpr (std::is_integral_v<T> && std::is_signed_v<T>) {
    return sizeof(T) == 1 ? DType::I8 : sizeof(T) == 2 ? DType::I16 : sizeof(T) == 4 ? DType::I32 : DType::I64;
  } else if constexpr (std::is_integral_v<T>) {
    return sizeof(T) == 1 ? DType::U8 : sizeof(T) == 2 ? DType::U16 : sizeof(T) == 4 ? DType::U32 : DType::U64;
  } else if constexpr (std::is_same_v<T, float> || std::is_same_v<T, double>) {
    return sizeof(T) == 4 ? DType::F32 : DType::F64;
  } else {
    static_assert(std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>);
    return sizeof(T) == 8 ? DType::C64 : DType::C128;
  }
}

using Shape = std::vector<int64_t>;

struct HOTFORGE_API TensorType {
  DType dtype = DType::F32;
  Shape shape{};

  int64_t elements() const;
  int64_t bytes() const;
  /// As StableHLO writes it: `tensor<2x3xf32>`.
  std::string to_string() const;
  bool operator==(const TensorType&) const = default;
};

/// A dense, row-major array in host memory. Copies of a Tensor share that memory.
class HOTFORGE_API Tensor {
 public:
  /// Has no elements.
  Tensor() = default;
  /// Owns memory that is filled with zeros.
  static Tensor zeros(TensorType type);
  /// Owns a copy of `type.bytes()` bytes.
  static Tensor copy(TensorType type, const void* data);
  /// Uses the caller's memory, which must outlive the tensor and its copies. hotforge never writes to an input.
  static Tensor borrow(TensorType type, const void* data);

  /// Owns a copy of the values, of which there must be as many as the shape has elements.
  template <class T>
  Tensor(Shape shape, const std::vector<T>& values)
      : Tensor(sized({dtype_of<T>(), std::move(shape)}, static_cast<int64_t>(values.size()))) {
    T* next = static_cast<T*>(data_);
    for (const T value : values) *next++ = value;
  }
  template <class T>
  Tensor(Shape shape, std::initializer_list<T> values) : Tensor(std::move(shape), std::vector<T>(values)) {}

  /// Reads a NumPy `.npy` file. NumPy saves bf16 and the 8-bit floats as raw bytes; `raw` says which they are.
  static Tensor load(const std::string& path, std::optional<DType> raw = {});
  void save(const std::string& path) const;

  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  bool owns_memory() const { return owner_ != nullptr; }
  void* data() { return data_; }
  const void* data() const { return data_; }

  /// The elements. Throws unless T is the tensor's type.
  template <class T>
  std::span<T> values() {
    return {static_cast<T*>(data_), count_as(dtype_of<T>())};
  }
  template <class T>
  std::span<const T> values() const {
    return {static_cast<const T*>(data_), count_as(dtype_of<T>())};
  }

 private:
  friend struct api::Access;
  static Tensor sized(TensorType type, int64_t count);
  size_t count_as(DType dtype) const;

  TensorType type_{DType::F32, {0}};
  std::shared_ptr<void> owner_;
  void* data_ = nullptr;
};

using NamedTensors = std::map<std::string, Tensor>;

}  // namespace hotforge
