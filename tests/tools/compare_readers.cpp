// For each NAME given, checks that NAME.mlir and NAME.bytecode read to one graph, and that printing it and reading it
// back gives the same graph and text. Writes that text to NAME.printed.

#include <fstream>
#include <iostream>
#include <sstream>

#include "import/import.h"
#include "ir/print.h"

namespace {

using hotforge::import::read_program;

hotforge::ir::Program read_file(const std::string& path) {
  return read_program((std::ostringstream() << std::ifstream(path).rdbuf()).str(), path);
}

void compare(const std::string& name) {
  const hotforge::ir::Program text = read_file(name + ".mlir");
  hotforge::require(digest(text) == digest(read_file(name + ".bytecode")), "the text and the bytecode differ");
  const std::string printed = print(text);
  std::ofstream(name + ".printed") << printed;
  const hotforge::ir::Program again = read_program(printed, name + ".printed");
  hotforge::require(digest(again) == digest(text) && print(again) == printed, "printing and reading changes the graph");
}

}  // namespace

int main(int count, char** names) {
  int status = 0;
  for (const char* name : std::span(names + 1, count - 1)) {
    try {
      compare(name);
    } catch (const std::exception& error) {
      std::cout << name << ": " << error.what() << '\n';
      status = 1;
    }
  }
  return status;
}
