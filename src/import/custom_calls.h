#pragma once

#include "import/operations.h"

/// The ops that name their meaning in a string: custom calls, composites, CHLO and host transfers.
namespace hotforge::import {

ir::Values translate_custom_call(Site& site);

/// `send` and `recv` become custom calls to `hotforge.send` and `hotforge.recv`, with the attribute `channel`.
ir::Values translate_host_transfer(Site& site);

/// These return nothing for an op that the graph does not hold whole.
std::optional<ir::Values> translate_chlo(Site& site, std::string_view name);
std::optional<ir::Values> translate_composite(Site& site);

}  // namespace hotforge::import
