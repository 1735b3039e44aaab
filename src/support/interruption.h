#pragma once

#include "support/error.h"

namespace hotforge {

/// Ends a call that Ctrl-C, or the failure of another part of it, has made pointless.
struct Interrupted : Error {
  Interrupted() : Error(ErrorKind::Cancelled, "interrupted") {}
};

}  // namespace hotforge
