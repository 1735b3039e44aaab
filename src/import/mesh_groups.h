#pragma once

#include "import/operations.h"
#include "ir/collectives.h"

namespace hotforge::import {

/// Lists groups that are given as axes of a mesh of `count` devices. The members of a group differ only along those
/// axes, the first of which varies slowest.
ir::Groups mesh_groups(const Attribute& groups, const Meshes& meshes, int64_t count);

/// The digits of one axis of a mesh, or of a `part` of it.
ir::Digits digits_of_axis(const std::vector<std::string_view>& names, const Dims& sizes, std::string_view name,
                          const Attribute* part);

}  // namespace hotforge::import
