#pragma once

#include "ir/type.h"
#include "support/memory.h"

/// NumPy's file format for one array.
namespace hotforge::import {

struct NpyArray {
  ir::Type type;
  Allocation memory;  ///< Row-major, in this machine's byte order.
};

/// NumPy has no names for bf16 and the types of 8 bits or fewer, and saves them as raw bytes. `raw` says which it is.
NpyArray read_npy(std::string_view bytes, std::string_view file_name, std::optional<ir::DType> raw = {});

/// What comes before the elements in a file.
std::string npy_header(const ir::Type& type);
void write_npy(const std::string& path, const ir::Type& type, const void* data);

}  // namespace hotforge::import
