// Profiles as text and as Graphviz.

#include <filesystem>
#include <fstream>
#include <map>
#include <set>

#include "inspect/profile.h"

namespace hotforge::inspect {
namespace {

using Kind = kernel::Step::Kind;

/// A long list is cut, so that one kernel cannot fill the screen.
constexpr size_t kMostLines = 8;

std::string with_unit(double value, std::initializer_list<std::string_view> units) {
  const auto* unit = units.begin();
  for (; value >= 999.5 && unit + 1 != units.end(); ++unit) value /= 1000;
  return value >= 999.5 ? fmt::format("{:.0f} {}", value, *unit) : fmt::format("{:.3g} {}", value, *unit);
}

/// As in "multiply x2, add".
std::string op_summary(const Row& row) {
  std::vector<std::string> parts;
  std::set<std::string_view> seen;
  for (const std::string& op : row.ops) {
    if (!seen.insert(op).second) continue;
    const auto count = std::ranges::count(row.ops, op);
    parts.push_back(count > 1 ? fmt::format("{} x{}", op, count) : op);
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::vector<Location> distinct_lines(const Row& row) {
  std::vector<Location> lines;
  std::set<std::pair<uint32_t, uint32_t>> seen;
  for (const Location& source : row.sources) {
    if (seen.emplace(source.file, source.line).second) lines.push_back(source);
  }
  return lines;
}

/// Each line without its indentation, cut to fit. None if the file is gone or is not text, as a model is not.
std::vector<std::string> read_lines(const std::string& path) {
  constexpr size_t kWidth = 80;
  std::vector<std::string> lines;
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return {};
  std::ifstream in(path);
  for (std::string text; std::getline(in, text);) {
    if (std::ranges::any_of(text, [](uint8_t c) { return c < '\t'; })) return {};
    text.erase(0, text.find_first_not_of(" \t"));
    text.resize(std::min(text.size(), text.find('\r')));
    size_t cut = kWidth;
    while (cut > 0 && cut < text.size() && (text[cut] & 0xc0) == 0x80) --cut;  // Not inside a character.
    lines.push_back(cut < text.size() ? text.substr(0, cut) + "..." : text);
  }
  return lines;
}

class SourceFiles {
 public:
  std::string line(Location location) {
    const auto [file, is_new] = files_.try_emplace(location.file);
    if (is_new) file->second = read_lines(location.file_name());
    return location.line - 1 < file->second.size() ? file->second[location.line - 1] : "";
  }

 private:
  std::map<uint32_t, std::vector<std::string>> files_;
};

std::string rate(const Row& row) {
  if (row.seconds <= 0 || row.work.bytes + row.work.flops == 0) return "";
  const double giga_runs = 1e-9 * static_cast<double>(row.runs) / row.seconds;
  // With few operations for each byte, memory sets the pace.
  return row.work.flops > 2 * row.work.bytes ? fmt::format("{:.1f} GFLOP/s", row.work.flops * giga_runs)
                                             : fmt::format("{:.1f} GB/s", row.work.bytes * giga_runs);
}

std::string share(const ProgramProfile& program, const Row& row) {
  return row.runs > 0 ? fmt::format("{:.1f}%", 100 * row.seconds / program.seconds) : "";
}

bool holds_steps(const Row& row) {
  return row.kind == Kind::While || row.kind == Kind::Case || row.kind == Kind::Group;
}

/// A step that was never reported is either part of a native loop's function, or was not reached.
std::string_view tier(const ProgramProfile& program, const Row& row) {
  if (row.runs > 0) return row.tier;
  if (holds_steps(row) && program.device != "cpu") return "runtime";
  for (int at = row.parent; at >= 0; at = program.rows[at].parent) {
    if (program.rows[at].runs > 0) return program.rows[at].tier == "native" ? "in loop" : "not run";
  }
  return "not run";
}

void add_details(std::string& out, const std::string& indent, std::string_view title, std::vector<std::string> lines) {
  if (const size_t count = lines.size(); count > kMostLines) {
    lines.resize(kMostLines - 1);
    lines.push_back(fmt::format("and {} more", count - lines.size()));
  }
  for (const std::string& line : lines)
    out += fmt::format("{}{:<7}{}\n", indent, &line == &lines[0] ? title : "", line);
}

void add_gathers(std::string& out, const ProgramProfile& program, SourceFiles& files) {
  std::string lines;
  for (size_t i = 0; i < program.rows.size(); ++i) {
    const Row& row = program.rows[i];
    if (row.gather.empty()) continue;
    const Location source = row.sources.empty() ? Location{} : row.sources[0];
    lines += fmt::format("{:>3}  {}  {}  {}", i, row.gather, runtime::short_location(source),
                         source.known() ? files.line(source) : "");
    lines.erase(lines.find_last_not_of(' ') + 1) += '\n';
  }
  if (!lines.empty()) out += "\nSharded arrays are gathered here:\n" + lines;
}

std::string escaped(std::string_view text) {
  std::string out;
  for (const char c : text) out += c == '\n' ? "\\n" : c == '"' || c == '\\' ? std::string{'\\', c} : std::string(1, c);
  return out;
}

void add_graph(std::string& out, const ProgramProfile& program, size_t number) {
  const auto id = [&](int row) {
    return row < 0 ? fmt::format("p{}_in{}", number, -1 - row) : fmt::format("p{}_{}", number, row);
  };
  out += fmt::format("subgraph cluster_p{} {{\nlabel=\"{}\";\n", number, escaped(program.name));
  int depth = 0;
  std::string edges;
  std::set<int> inputs;
  for (int i = 0; i < length(program.rows); ++i) {
    const Row& row = program.rows[i];
    for (; depth > row.depth; --depth) out += "}\n";
    std::string label = fmt::format("{} {}  {}", i, row.name, share(program, row));
    if (holds_steps(row)) {
      out += fmt::format("subgraph cluster_{} {{\nlabel=\"{}\";\n", id(i), escaped(label));
      ++depth;
      continue;
    }
    if (!row.ops.empty()) label += "\n" + op_summary(row);
    std::vector<Location> lines = distinct_lines(row);
    lines.resize(std::min(lines.size(), kMostLines));
    for (const Location& line : lines) label += "\n" + runtime::short_location(line);
    // The redder, the more of the time.
    out += fmt::format("{} [label=\"{}\", fillcolor=\"0 {:.2f} 1\"];\n", id(i), escaped(label),
                       0.7 * std::min(1.0, row.seconds / program.seconds));
    for (const auto& [producer, bytes] : row.producers) {
      if (producer < 0) inputs.insert(producer);
      edges += fmt::format("{} -> {} [label=\"{}\"];\n", id(producer), id(i),
                           with_unit(static_cast<double>(bytes), {"B", "kB", "MB", "GB"}));
    }
  }
  for (; depth > 0; --depth) out += "}\n";
  for (const int input : inputs)
    out += fmt::format("{} [label=\"input {}\", shape=ellipse, fillcolor=white];\n", id(input), -1 - input);
  out += edges + "}\n";
}

}  // namespace

std::string format_seconds(double seconds) { return with_unit(1e9 * seconds, {"ns", "us", "ms", "s"}); }

std::string to_text(const std::vector<ProgramProfile>& programs) {
  SourceFiles files;
  std::string out;
  for (const ProgramProfile& program : programs) {
    const auto kernels = std::ranges::count_if(program.rows, [](const Row& row) { return !holds_steps(row); });
    out += fmt::format("{}{} on {}: {} kernel{}, {} a call\n\n", out.empty() ? "" : "\n", program.name, program.device,
                       kernels, kernels == 1 ? "" : "s",
                       format_seconds(program.seconds / static_cast<double>(program.calls)));
    out += fmt::format("{:>3}  {:<40} {:<12} {:>6} {:>14}\n", "#", "kernel", "tier", "time", "rate");
    for (size_t i = 0; i < program.rows.size(); ++i) {
      const Row& row = program.rows[i];
      const std::string indent(static_cast<size_t>(row.depth) * 2, ' ');
      const std::string_view note = row.kind == Kind::Group ? " (tile by tile, in cache)" : "";
      out += fmt::format("{:>3}  {:<40} {:<12} {:>6} {:>14}", i, fmt::format("{}{}{}", indent, row.name, note),
                         tier(program, row), share(program, row), rate(row));
      out.erase(out.find_last_not_of(' ') + 1) += '\n';
      std::vector<std::string> sources;
      for (const Location& source : distinct_lines(row)) {
        const std::string text = files.line(source);
        sources.push_back(runtime::short_location(source) + (text.empty() ? "" : "  " + text));
      }
      if (!row.ops.empty()) add_details(out, indent + "       ", "ops", {op_summary(row)});
      if (!row.launch.empty()) add_details(out, indent + "       ", "launch", {row.launch});
      add_details(out, indent + "       ", "from", sources);
      add_details(out, indent + "       ", "stops", row.boundaries);
      add_details(out, indent + "       ", "slow", row.slow_paths);
    }
    add_gathers(out, program, files);
  }
  return out;
}

std::string to_graphviz(const std::vector<ProgramProfile>& programs) {
  std::string out = "digraph hotforge {\nnode [shape=box, style=filled];\n";
  for (size_t i = 0; i < programs.size(); ++i) add_graph(out, programs[i], i);
  return out + "}\n";
}

}  // namespace hotforge::inspect
