#pragma once

#include <string>

#include "support/error.h"

namespace hotforge::drivers {

/// A library that is opened when it is first needed, and stays open.
class SharedLibrary {
 public:
  /// Throws a FailedPrecondition error. `hint` tells the user what to do then.
  explicit SharedLibrary(const std::string& file, std::string_view hint = "");

  template <class Function>
  void bind(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(find(name, true));
  }

  /// Leaves null if it is missing.
  template <class Function>
  void bind_optional(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(find(name, false));
  }

 private:
  void* find(const char* name, bool needed) const;

  void* handle_ = nullptr;
  std::string file_;
};

}  // namespace hotforge::drivers
