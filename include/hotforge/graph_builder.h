#pragma once

#include <array>
#include <source_location>

#include "hotforge/graph.h"

namespace hotforge {

namespace api { struct BuilderState; }

using Nodes = std::vector<Node>;
/// A negative axis counts from the last.
using Axes = std::vector<int64_t>;
/// Where a builder was called from. Errors and `explain` name it.
using CallSite = std::source_location;

/// An argument of an op: a Node, or a number that takes the type of the other operands.
struct Operand {
  Operand(Node value, CallSite call = CallSite::current()) : node(std::move(value)), site(call) {}
  Operand(double value, CallSite call = CallSite::current()) : number(value), site(call) {}

  Node node;
  std::optional<double> number;
  CallSite site;
};

/// Whether images are [batch, channel, height, width] with filters [out, in, height, width], or
/// [batch, height, width, channel] with filters [height, width, in, out].
enum class ImageLayout : uint8_t { NCHW, NHWC };

struct ConvOptions {
  std::array<int64_t, 2> strides{1, 1};
  std::array<int64_t, 2> padding{0, 0};  ///< On both sides of each axis.
  std::array<int64_t, 2> dilation{1, 1};
  int64_t groups = 1;
  ImageLayout layout = ImageLayout::NCHW;
};

struct PoolOptions {
  std::array<int64_t, 2> window{2, 2};
  std::array<int64_t, 2> strides{0, 0};  ///< 0 stands for the window's size.
  std::array<int64_t, 2> padding{0, 0};  ///< Takes no part in a maximum or an average.
  ImageLayout layout = ImageLayout::NCHW;
};

struct AttentionOptions {
  Node mask{};                    ///< Booleans that are true where a query may look, or numbers to add to the scores.
  bool causal = false;            ///< Query i sees keys 0 to i.
  std::optional<double> scale{};  ///< 1 / sqrt(depth) unless given.
};

/// Builds a Graph op by op. Shapes broadcast as in NumPy; element types never change unless `convert` says so.
/// A call whose arguments do not fit throws, names the line that made it, and leaves the builder usable.
class HOTFORGE_API GraphBuilder {
 public:
  /// The body of a loop, a branch or a reduction. It uses the same builder; all but a reduction may use outer nodes.
  using Body = std::function<Nodes(const Nodes&)>;
  using Attributes = std::map<std::string, std::vector<int64_t>>;

  GraphBuilder();
  /// The inputs are in the order of the calls to `input`. The builder may go on being used.
  Graph build(const Nodes& outputs, std::vector<std::string> names = {}, CallSite site = CallSite::current());

  // Sources.
  Node input(const std::string& name, const TensorType& type, CallSite site = CallSite::current());
  Node constant(const Tensor& value, CallSite site = CallSite::current());
  Node full(const TensorType& type, double value, CallSite site = CallSite::current());
  Node iota(const TensorType& type, int64_t axis = 0, CallSite site = CallSite::current());

  // Elementwise.
  Node add(const Operand& a, const Operand& b);
  Node subtract(const Operand& a, const Operand& b);
  Node multiply(const Operand& a, const Operand& b);
  Node divide(const Operand& a, const Operand& b);
  Node remainder(const Operand& a, const Operand& b);
  Node power(const Operand& a, const Operand& b);
  Node maximum(const Operand& a, const Operand& b);
  Node minimum(const Operand& a, const Operand& b);
  Node bitwise_and(const Operand& a, const Operand& b);
  Node bitwise_or(const Operand& a, const Operand& b);
  Node bitwise_xor(const Operand& a, const Operand& b);
  Node equal(const Operand& a, const Operand& b);
  Node not_equal(const Operand& a, const Operand& b);
  Node less(const Operand& a, const Operand& b);
  Node less_equal(const Operand& a, const Operand& b);
  Node greater(const Operand& a, const Operand& b);
  Node greater_equal(const Operand& a, const Operand& b);
  Node select(const Operand& condition, const Operand& if_true, const Operand& if_false);
  Node clamp(const Operand& x, const Operand& low, const Operand& high);
  Node convert(const Operand& x, DType dtype);
  Node bitwise_not(const Operand& x);
  Node negate(const Operand& x);
  Node abs(const Operand& x);
  Node sign(const Operand& x);
  Node floor(const Operand& x);
  Node ceil(const Operand& x);
  Node round(const Operand& x);  ///< Halves go to the even neighbour.
  Node sqrt(const Operand& x);
  Node rsqrt(const Operand& x);
  Node exp(const Operand& x);
  Node expm1(const Operand& x);
  Node log(const Operand& x);
  Node log1p(const Operand& x);
  Node sin(const Operand& x);
  Node cos(const Operand& x);
  Node tanh(const Operand& x);
  Node erf(const Operand& x);

  // Movement. Computed positions are clamped into the array, except that `scatter_add` drops those outside.
  Node reshape(const Operand& x, Shape shape);  ///< One size may be -1.
  Node transpose(const Operand& x, const Axes& permutation);
  Node broadcast_to(const Operand& x, const Shape& shape);
  Node reverse(const Operand& x, const Axes& axes);
  Node slice(const Operand& x, const Shape& start, const Shape& limit, const Shape& strides = {});
  Node pad(const Operand& x, const Shape& before, const Shape& after, double value = 0);
  Node concatenate(const Nodes& pieces, int64_t axis, CallSite site = CallSite::current());
  Node dynamic_slice(const Operand& x, const Nodes& start, const Shape& sizes);
  Node dynamic_update_slice(const Operand& x, const Node& update, const Nodes& start);
  Node gather(const Operand& x, const Node& indices, int64_t axis = 0);  ///< As numpy.take.
  Node scatter_add(const Operand& x, const Node& indices, const Node& updates, int64_t axis = 0);

  // Reductions. No axes means all of them.
  Node reduce_sum(const Operand& x, const Axes& axes = {}, bool keep_dims = false);
  Node reduce_product(const Operand& x, const Axes& axes = {}, bool keep_dims = false);
  Node reduce_max(const Operand& x, const Axes& axes = {}, bool keep_dims = false);
  Node reduce_min(const Operand& x, const Axes& axes = {}, bool keep_dims = false);
  Node reduce_mean(const Operand& x, const Axes& axes = {}, bool keep_dims = false);
  /// `combine` gets the scalars reduced so far, and then the next ones.
  Nodes reduce(const Nodes& inputs, const Nodes& initial, const Axes& axes, const Body& combine,
               CallSite site = CallSite::current());
  Node argmax(const Operand& x, int64_t axis = -1);
  Node cumsum(const Operand& x, int64_t axis = -1);
  Node sort(const Operand& x, int64_t axis = -1);  ///< Ascending, with NaN last.
  Nodes top_k(const Operand& x, int64_t k);        ///< The largest values of each row, and their positions.

  // Control flow.
  Nodes while_loop(const Nodes& initial, const std::function<Node(const Nodes&)>& condition, const Body& body,
                   CallSite site = CallSite::current());
  Nodes if_else(const Operand& condition, const std::function<Nodes()>& if_true,
                const std::function<Nodes()>& if_false);
  /// An index out of range takes the last branch.
  Nodes switch_case(const Operand& index, const std::vector<std::function<Nodes()>>& branches);
  Nodes call(const Graph& graph, const Nodes& arguments, CallSite site = CallSite::current());

  /// Any StableHLO op that has one result and no region. `result` is needed where the operands leave it open.
  Node op(std::string_view name, const Nodes& operands, const Attributes& attributes = {},
          const std::optional<TensorType>& result = {}, CallSite site = CallSite::current());
  /// Calls the function that `register_custom_op` was given. With `has_effects`, even if nothing uses the results.
  Nodes custom_op(const std::string& name, const Nodes& operands, const std::vector<TensorType>& results,
                  bool has_effects = false, CallSite site = CallSite::current());

  // Layers.
  Node matmul(const Operand& a, const Node& b);  ///< As numpy.matmul.
  Node linear(const Operand& x, const Node& weights, const Node& bias = {});
  Node conv2d(const Operand& x, const Node& filters, const Node& bias = {}, const ConvOptions& options = {});
  Node max_pool2d(const Operand& x, const PoolOptions& options = {});
  Node avg_pool2d(const Operand& x, const PoolOptions& options = {});
  /// Without `mean` and `variance` it uses those of the batch, as in training.
  Node batch_norm(const Operand& x, const Node& scale, const Node& offset, const Node& mean = {},
                  const Node& variance = {}, double epsilon = 1e-5, int64_t channel_axis = 1);
  /// Over the last axis, or as many last axes as `scale` has.
  Node layer_norm(const Operand& x, const Node& scale = {}, const Node& offset = {}, double epsilon = 1e-5);
  Node rms_norm(const Operand& x, const Node& scale = {}, double epsilon = 1e-6);
  Node relu(const Operand& x);
  Node leaky_relu(const Operand& x, double slope = 0.01);
  Node sigmoid(const Operand& x);
  Node silu(const Operand& x);
  Node gelu(const Operand& x, bool approximate = false);
  Node softplus(const Operand& x);
  Node softmax(const Operand& x, int64_t axis = -1);
  Node log_softmax(const Operand& x, int64_t axis = -1);
  /// Each is [..., length, depth].
  Node attention(const Operand& query, const Node& key, const Node& value, const AttentionOptions& options = {});
  Node embedding(const Operand& table, const Node& indices);

  // Losses. Each is a scalar: the mean over the batch.
  Node mean_squared_error(const Operand& predictions, const Node& targets);
  /// Classes are on the last axis. `labels` are class numbers, or probabilities in the shape of `logits`.
  Node cross_entropy(const Operand& logits, const Node& labels);
  Node binary_cross_entropy(const Operand& logits, const Node& targets);

 private:
  friend struct api::Access;
  explicit GraphBuilder(std::shared_ptr<api::BuilderState> state) : state_(std::move(state)) {}
  std::shared_ptr<api::BuilderState> state_;
};

HOTFORGE_API Node operator+(const Operand& a, const Operand& b);
HOTFORGE_API Node operator-(const Operand& a, const Operand& b);
HOTFORGE_API Node operator*(const Operand& a, const Operand& b);
HOTFORGE_API Node operator/(const Operand& a, const Operand& b);
HOTFORGE_API Node operator-(const Operand& x);

/// Fills the outputs from the inputs. All borrow the program's memory for the length of the call. It may be called
/// from several threads at once, and what it throws comes out of `execute`.
using CustomFunction = std::function<void(std::span<const Tensor> inputs, std::span<Tensor> outputs)>;

/// Serves `GraphBuilder::custom_op` and StableHLO's `custom_call`, in the whole process. A later function of the same
/// name replaces the earlier one, in compiled programs too.
HOTFORGE_API void register_custom_op(const std::string& name, CustomFunction function);

}  // namespace hotforge
