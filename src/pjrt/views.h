#pragma once

namespace hotforge::pjrt {

/// A view of memory that kernels cannot read as it is becomes a copy. While this is set, this thread gets an error.
void forbid_copies_of_views(bool forbidden);

}  // namespace hotforge::pjrt
