#pragma once

#include "hotforge/tensor.h"

/// NumPy's zip files of arrays.
namespace hotforge::cli {

/// The name of each array, and the bytes of its .npy file.
std::vector<std::pair<std::string, std::string>> read_npz(const std::string& path);
void write_npz(const std::string& path, const std::vector<std::string>& names, const std::vector<Tensor>& arrays);

}  // namespace hotforge::cli
