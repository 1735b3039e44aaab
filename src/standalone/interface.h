#pragma once

#include <cstdint>

/// What the code that is generated for a compiled library calls. The names hold the release, so that static libraries
/// of one release share their runtime and its threads, and those of two do not meet.
#define HOTFORGE_STANDALONE(name) "hotforge_standalone_" HOTFORGE_RELEASE "_" name

namespace hotforge::standalone {

/// The numbers are in the generated headers, and never change.
enum class Status : uint8_t { Ok, BadPointer, WrongProcessor, OutOfMemory, BadSetting, Internal, BadSizes };

/// One program. Each member is as wide as a pointer.
struct Image {
  const char* plan;         ///< As kernel::print writes it, without the bodies of kernels or any constant.
  const char* input_types;  ///< A byte for each parameter: its ir::DType.
  /// For each step, in the order of kernel::for_each_step: its kernel's or its loop's function, or null.
  void* const* functions;
  /// For each storage, the bytes of its constant, or null.
  const void* const* constants;
  void* loaded;  ///< The runtime's.
};

/// One program for each choice of some sizes.
struct ImageSet {
  int64_t count;
  int64_t size_count;
  const int64_t* sizes;  ///< `size_count` for each image, in lexicographic order.
  Image* const* images;
};

}  // namespace hotforge::standalone
