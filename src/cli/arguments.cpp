#include <CLI/CLI.hpp>
#include <cstdio>

#include "cli/cli.h"

namespace hotforge::cli {
namespace {

/// `names` are in the order of the enumeration.
template <class Enum, class Field>
void add_choice(CLI::App& command, const std::string& flag, Field& field, const std::vector<std::string>& names,
                const std::string& help) {
  const auto set = [&field, names](const std::string& name) {
    field = static_cast<Enum>(std::ranges::find(names, name) - names.begin());
  };
  command.add_option_function<std::string>(flag, set, help)->check(CLI::IsMember(names));
}

class Parser {
 public:
  Parser() {
    app.set_version_flag("--version", "hotforge " HOTFORGE_VERSION);
    app.require_subcommand(0, 1);

    CLI::App& run = executing("run", "Run a program", cli::run);
    run.add_option("-o,--output", request_.output, "Save the results, in order, to a .npz file, or one to a .npy file");
    add_plugin(run);

    CLI::App& opt = reading("opt", "Optimise a program and print it; statistics go to standard error", cli::opt);
    std::string names;
    for (const std::string& name : PassManager::built_in_passes()) names += (names.empty() ? "" : ", ") + name;
    opt.add_option("-p,--passes", request_.passes, "Instead of a level, these passes, with commas between: " + names)
        ->delimiter(',')
        ->allow_extra_args(false)
        ->excludes("--level");
    opt.add_option("-o,--output", request_.output, "Write to this file");
    opt.add_flag("--portable", request_.print.portable, "Use only ops that other compilers know");
    opt.add_flag("--locations", request_.print.locations, "Print each op's source line");

    CLI::App& emit = compiling("emit", "Print a program's generated code", cli::emit);
    emit.add_option("-t,--target", request_.target, "The language")
        ->required()
        ->transform(
            CLI::Transformer({{"ir", "kernel-ir"}, {"kernel", "kernel-ir"}, {"llvm", "llvm-ir"}, {"assembly", "asm"}})
                .description(""))
        ->check(CLI::IsMember({"kernel-ir", "llvm-ir", "asm", "cuda", "opencl", "metal"}));

    CLI::App& compile = compiling("compile", "Write a program as a library for C, with a header", compile_library);
    compile.add_option("-o,--output", request_.output, "NAME.so, or NAME.a for a static one; NAME.h goes beside it")
        ->required();
    compile.add_option("--isa", request_.isa, "The processor that it needs (default: this one)")
        ->check(CLI::IsMember({"portable", "avx2", "avx512"}));

    CLI::App& bench = executing("bench", "Time a program's compile, first call and steady calls", cli::bench);
    bench.add_option("--seconds", request_.seconds, "How long to time the steady calls (default 1)")
        ->check(CLI::Range(0.0, 86400.0));
    add_plugin(bench);

    executing("explain", "Show each kernel with its source lines, time and speed", cli::explain)
        .add_option("--graphviz", request_.graphviz, "Also write the fused graph to this .dot file");

    command("cache", "Show or empty the disk cache of native code", cache)
        .add_option("action", request_.action)
        ->check(CLI::IsMember({"show", "clear"}));

    command("info", "Show the version, the processor, the devices and the settings", info)
        .add_option("--plugin", request_.plugin, "Describe this PJRT plugin instead");
  }

  CLI::App app{"A tiered JIT compiler for tensor graphs.", "hotforge"};

 private:
  using Action = void (*)(const Request&);

  CLI::App& command(const char* name, const char* help, Action action) {
    return *app.add_subcommand(name, help)->callback([this, action] { action(request_); });
  }

  CLI::App& reading(const char* name, const char* help, Action action) {
    CLI::App& sub = command(name, help, action);
    sub.add_option("program", request_.program, "StableHLO text or bytecode, or an .onnx model; - for standard input")
        ->required();
    sub.add_option("inputs", request_.inputs, "FILE.npy in order, NAME=FILE.npy, or FILE.npz");
    sub.add_option("--dim", request_.dimensions,
                   "NAME=SIZE: a symbolic dimension of an input that has no file; for compile also NAME=1..8,16")
        ->allow_extra_args(false);
    add_choice<int>(sub, "-O,--level", request_.options.level, {"0", "1", "2", "3"}, "The optimisation level");
    sub.add_option("--device", request_.device, "cpu, opencl or cuda; with --plugin, the id of one of its devices");
    return sub;
  }

  CLI::App& compiling(const char* name, const char* help, Action action) {
    CLI::App& sub = reading(name, help, action);
    add_choice<FusionStrategy>(sub, "--fusion", request_.options.fusion,
                               {"none", "conservative", "default", "aggressive"}, "How much to fuse");
    sub.add_option_function<int>(
        "--threads", [this](int threads) { request_.options.threads = threads; }, "How many threads to use");
    return sub;
  }

  CLI::App& executing(const char* name, const char* help, Action action) {
    CLI::App& sub = compiling(name, help, action);
    add_choice<Tier>(sub, "--tier", request_.options.tier, {"auto", "interpreter", "native"}, "What runs the kernels");
    sub.add_flag_callback(
        "--check-nans", [this] { request_.options.check_nans = true; }, "Stop at the first op that makes a NaN");
    sub.add_option("--trace", request_.trace, "Write a Chrome trace to this file");
    return sub;
  }

  void add_plugin(CLI::App& sub) {
    CLI::Option* plugin = sub.add_option("--plugin", request_.plugin, "Run on this PJRT plugin library");
    for (const char* own : {"--level", "--fusion", "--threads", "--tier", "--check-nans", "--trace"})
      plugin->excludes(own);
  }

  Request request_;
};

}  // namespace

int main(int count, const char* const* arguments) noexcept {
  try {
    Parser parser;
    try {
      parser.app.parse(count, arguments);
    } catch (const CLI::ParseError& error) {
      return parser.app.exit(error) == 0 ? 0 : 2;
    }
    if (parser.app.get_subcommands().empty()) {
      std::fputs(parser.app.help().c_str(), stderr);
      return 2;
    }
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
      throw std::runtime_error("cannot write to standard output");
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "hotforge: %s\n", error.what());
    return 1;
  }
}

}  // namespace hotforge::cli
