#pragma once

#include "support/error.h"

namespace hotforge::import {

/// Of a place and one further up its call stack, the one to show: the inner, unless that is in an installed package
/// and the outer is the user's own.
Location telling_place(Location inner, Location outer);

}  // namespace hotforge::import
