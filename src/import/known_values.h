#pragma once

#include <optional>

#include "ir/builder.h"

namespace hotforge::import {

/// The elements of a small array of integers or booleans, if constants alone decide them. Programs compute their
/// shapes so.
std::optional<Dims> known_values(const ir::Graph& graph, ir::Value value);

/// A constant in place of such a value. Any other is returned as it is.
ir::Value fold_size(ir::Builder& b, ir::Value value);

}  // namespace hotforge::import
