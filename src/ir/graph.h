#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "ir/op.h"
#include "ir/type.h"
#include "support/hash.h"
#include "support/memory.h"

namespace hotforge::ir {

/// A node's position in its graph. Operands come before their users.
using Value = int32_t;
using Values = SmallVector<Value, 4>;
constexpr Value kNoValue = -1;

/// The bytes of a constant. Immutable, and shared by every graph and plan that uses them.
class Literal {
 public:
  /// Has the bytes of a literal that need not always be in memory.
  class Source {
   public:
    virtual ~Source() = default;
    /// They stay there from now on.
    virtual const std::byte* bytes() = 0;
  };

  Literal(const void* data, int64_t size);
  Literal(int64_t size, Digest digest, std::shared_ptr<Source> source)
      : source_(std::move(source)), size_(size), digest_(digest) {}
  /// Neither copies nor reads the bytes, which `owner` keeps alive. The digest is then unique within this process.
  Literal(const void* data, int64_t size, std::shared_ptr<const void> owner);
  /// Takes over the memory. A large literal gets a unique digest, as above.
  static std::shared_ptr<const Literal> adopt(Allocation memory, int64_t size);
  Literal(const Literal&) = delete;
  Literal& operator=(const Literal&) = delete;

  const std::byte* data() const { return source_ ? source_->bytes() : data_; }
  Source* source() const { return source_.get(); }
  int64_t size() const { return size_; }
  Digest digest() const { return digest_; }
  /// The encoding of one element, of 8 bytes at most.
  uint64_t bits(DType dtype, int64_t index = 0) const;

 private:
  alignas(16) std::array<std::byte, 16> small_{};
  Allocation large_;
  std::shared_ptr<const void> owner_;
  std::shared_ptr<Source> source_;
  const std::byte* data_ = small_.data();
  int64_t size_;
  Digest digest_;
};

/// A typed attribute of a custom call.
struct CallAttribute {
  enum class Kind : uint8_t { Scalar, Array, String, Dictionary };
  std::string name;
  Kind kind = Kind::Dictionary;
  DType dtype = DType::U8;
  std::string bytes;
  std::vector<CallAttribute> members;  ///< Sorted by name.
};

struct CallTarget {
  std::string name;
  CallAttribute config;
  /// Pairs of a result and the operand whose contents it starts with.
  std::vector<std::pair<int64_t, int64_t>> aliases;
  /// The arrays that stand for tokens, numbered through the operands and then the results.
  Dims tokens;
};

struct Graph;
using Region = std::shared_ptr<const Graph>;

struct Attributes {
  std::vector<Dims> lists;  ///< In the order of the op table.
  std::vector<Region> regions;
  std::vector<Type> results;  ///< Of a kMultiple op.
  std::shared_ptr<const Literal> literal;
  std::shared_ptr<const CallTarget> target;
  /// A Dot that reads both operands through any strides, or a Scatter whose indices are sorted. The meaning is the
  /// same.
  bool in_gpu_form = false;
  /// A Dot or Convolution of f32 whose operands a GPU may round to TF32.
  bool allows_tf32 = false;
};

struct Node {
  Op op = Op::Constant;
  Type type;
  Values operands;
  std::shared_ptr<const Attributes> attributes;
  Location location;

  const Dims& list(int index = 0) const { return attributes->lists[index]; }
  int64_t number(int index = 0) const { return attributes->lists[index][0]; }
  const Graph& region(int64_t index = 0) const { return *attributes->regions[index]; }
  const std::vector<Type>& results() const { return attributes->results; }
  bool has_regions() const { return attributes && !attributes->regions.empty(); }
};

/// A function in SSA form. The parameters are its first nodes.
struct Graph {
  std::deque<Node> nodes;  ///< A deque, so that references outlive additions.
  int32_t parameter_count = 0;
  Values results;
  bool has_effects = false;

  const Node& operator[](Value value) const { return nodes[value]; }
  const Type& type(Value value) const { return nodes[value].type; }
  Value size() const { return static_cast<Value>(nodes.size()); }
  std::vector<Type> types(const Values& values) const;
  std::vector<Type> parameter_types() const;
};

/// A graph with what its caller needs to know.
struct Program {
  std::string name = "main";
  Graph graph;
  /// For each parameter, whether the caller gives it up.
  std::vector<bool> donated;
  /// For each result.
  std::vector<std::string> memory_kinds;
};

/// Whether the node must run, and in order with others like it, even if nothing reads its results.
bool has_effects(const Node& node);

/// The encoding of the one value that `value` holds everywhere, if it is a broadcast real constant.
std::optional<uint64_t> splat_bits(const Graph& graph, Value value);
std::optional<double> splat_value(const Graph& graph, Value value);

/// How often each value is an operand or a result.
std::vector<int32_t> count_uses(const Graph& graph);

/// The op of a region that only applies a combiner to its two parameters.
std::optional<Op> combiner_of(const Graph& region);

/// Whether any node of the graph or of its regions satisfies `test`.
bool any_node(const Graph& graph, bool (*test)(const Node&));

/// Nodes in the graph and all its regions.
int64_t total_nodes(const Graph& graph);

/// The location of each node, with those of a node's regions straight after it.
std::vector<Location> locations_of(const Graph& graph);

/// Covers structure, types and constants, and ignores locations.
Digest digest(const Graph& graph);
Digest digest(const Program& program);

}  // namespace hotforge::ir
