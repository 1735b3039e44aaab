#pragma once

#include <filesystem>
#include <memory>
#include <set>
#include <unordered_map>

#include "ir/graph.h"
#include "onnx/port.h"
#include "support/cpu.h"

/// A model as its file describes it. Nothing here depends on the shapes of its inputs.
namespace hotforge::onnx {

/// With functions and loops expanded.
constexpr int64_t kMaxExpandedNodes = 2'000'000;
/// Of functions and graphs together.
constexpr int kMaxNesting = 128;

/// Of the standard domain. A later one may give a known op another meaning.
constexpr int64_t kNewestOpset = 29;

class FileCopy;
struct Graph;
struct Function;
struct Operator;

struct Tensor {
  ir::Type type;
  std::shared_ptr<const ir::Literal> data;
  bool is_text = false;
  /// As in `Array`. The type is then that of the packed form.
  int64_t packed_columns = 0;
  /// The model has these same numbers in f32.
  bool stands_for_f32 = false;
  std::shared_ptr<FileCopy> file;  ///< Set if the data lies in it.

  /// The other's data moves into the room that this makes in the file's copy, if it fits.
  void replace_with(Tensor other);
};

/// A string is computed with as its position here. A caller numbers the strings that the model lacks from the end on.
struct Strings {
  int64_t code(std::string_view text);

  std::vector<std::string> texts;
  std::unordered_map<std::string, int64_t> codes;
};

/// An attribute that `link` gives to a node that looks strings up.
constexpr std::string_view kGivesStrings = "__gives_strings";

using Properties = std::vector<std::pair<std::string, std::string>>;

/// A single number or string is a list of one.
struct Attribute {
  std::string name;
  std::string reference;  ///< In a function: the caller's attribute that this stands for.
  Dims integers;
  std::vector<double> reals;
  std::vector<std::string> texts;
  Tensor tensor;
  std::shared_ptr<Graph> graph;
};

struct Node {
  std::string op;
  std::string domain;  ///< Empty for the standard one.
  std::string overload;
  std::string name;
  /// An empty name leaves one out.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<Attribute> attributes;
  Location location;  ///< Its line counts the nodes of the file.
  // Set by `link`.
  int64_t opset = 0;
  const Operator* built_in = nullptr;
  const Function* function = nullptr;
  std::vector<std::string> captures;  ///< The outer names that its subgraphs read.

  /// Null if there is none.
  const Attribute* find(std::string_view attribute) const;
};

struct Graph {
  std::vector<Node> nodes;
  std::vector<std::pair<std::string, Tensor>> initializers;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

struct Function {
  std::string name;
  std::string domain;
  std::string overload;
  int64_t opset = 0;
  std::vector<Attribute> defaults;
  Graph body;
};

struct Model {
  std::string name;  ///< For messages.
  int64_t opset = 0;
  std::unordered_map<std::string, int64_t> versions;  ///< The highest that is imported of each domain.
  Graph graph;
  std::vector<Function> functions;
  /// Phrases for what the reader could not represent.
  std::set<std::string> unsupported;
  std::vector<std::filesystem::path> weight_files;
  Strings strings;
  Properties description;  ///< The fields that ONNX defines, such as "producer_name".
  Properties metadata;     ///< The author's own.
  // Set by `link`.
  std::vector<Port> required_inputs;
  std::vector<Port> optional_inputs;
};

/// The result depends neither on the bytes nor on any file.
Model read_model(std::string_view bytes, int threads);
Model read_model_file(const std::filesystem::path& path, int threads);

/// Finds what each node calls, and puts the nodes in an order in which they can run. Throws one error that lists all
/// that is unsupported.
void link(Model& model);

/// A part of `link`. Gives codes to the strings in attributes, and notes as unsupported whatever would mistake a code
/// for a number, or ZipMap's result for a matrix.
void link_strings_and_maps(Model& model);

/// A part of `pack_weights`. Keeps the matrices of a large model in 16 bits, where that loses nothing.
void narrow_weights(Model& model, int threads);

/// Replaces the matrices that only products read by their packed form for this CPU, and frees the originals.
void pack_weights(Model& model, Isa isa, int threads);

/// Lets each other large weight be freed once it has been prepared for its op; see passes/replaceable.h.
void let_weights_be_replaced(Model& model);

/// As in "Conv node 'stem'".
std::string describe(const Node& node);

}  // namespace hotforge::onnx
