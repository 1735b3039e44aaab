#pragma once

#include "hotforge/hotforge.h"

namespace hotforge::cli {

/// What the command line asked for.
struct Request {
  std::string program;
  std::vector<std::string> inputs;
  std::vector<std::string> dimensions;
  std::string output;
  CompileOptions options;
  std::string device;
  std::string plugin;
  std::string trace;
  std::vector<std::string> passes;
  PrintOptions print;
  std::string target;
  std::string isa;
  std::string graphviz;
  double seconds = 1;
  std::string action;
};

/// Returns the exit status.
int main(int count, const char* const* arguments) noexcept;

void run(const Request& request);
void opt(const Request& request);
void emit(const Request& request);
void compile_library(const Request& request);
void bench(const Request& request);
void explain(const Request& request);
void cache(const Request& request);
void info(const Request& request);

}  // namespace hotforge::cli
