#pragma once

#include <string>
#include <vector>

#include "support/error.h"

namespace hotforge::drivers {

/// A library that is opened when it is first needed, and stays open.
class SharedLibrary {
 public:
  /// Opens the first of the files that it can. `hint` tells the user what to do if there is none.
  SharedLibrary(const std::vector<std::string>& files, std::string_view hint);

  template <class Function>
  void bind(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(find(name));
  }

 private:
  void* find(const char* name) const;

  void* handle_ = nullptr;
  std::string file_;
};

}  // namespace hotforge::drivers
