#include "library/library.h"

namespace hotforge::library {

RoutinePointer bind(const kernel::Work& work, Isa isa) {
  const auto make = [&](const auto& each) -> RoutinePointer {
    if constexpr (requires { make_routine(each, isa); }) {
      return make_routine(each, isa);
    } else {
      bug("the library has no code for {}", each.name());
    }
  };
  return std::visit(make, work);
}

}  // namespace hotforge::library
