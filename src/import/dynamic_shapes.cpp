#include "import/dynamic_shapes.h"

#include <unordered_map>

#include "import/known_values.h"
#include "support/text.h"

namespace hotforge::import {
namespace {

using ir::Op;
using ir::Value;
using ir::Values;

/// A copy of a site, whose last operands move into attributes and types.
class StaticForm {
 public:
  explicit StaticForm(const Site& original)
      : op_(original.op), site_{original.builder,  op_,
                                original.operands, original.results,
                                original.regions,  original.devices,
                                original.meshes,   original.tokens} {}

  Site& site() { return site_; }

  Dims take() {
    const std::optional<Dims> values = known_values(site_.builder.graph(), site_.operand(site_.operands.size() - 1));
    if (!values) unsupported("a size that depends on the values of the inputs is not supported");
    site_.operands.pop_back();
    return *values;
  }

  /// The names go from the last operand back.
  StaticForm& take_attributes(std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names) {
      Attribute list{Attribute::Kind::Array};
      for (const int64_t number : take()) list.elements.push_back(kept_.keep_attribute(Attribute::of_integer(number)));
      set(name, std::move(list));
    }
    return *this;
  }

  StaticForm& take_shape(size_t result = 0) {
    const ir::Type type{site_.result(result).dtype, take()};
    ir::check_limits(type);
    site_.results[result] = type;
    return *this;
  }

  /// The first attribute of a name is the one that counts.
  void set(std::string_view name, Attribute value) {
    op_.attributes.emplace(op_.attributes.begin(), name, kept_.keep_attribute(std::move(value)));
  }

  Values translate_as(std::string_view name, std::string_view dialect = "stablehlo") {
    op_.name = name;
    op_.dialect = dialect;
    return translate_operation(site_);
  }

 private:
  Module kept_;
  Operation op_;
  Site site_;
};

/// JAX also writes a slice at a computed position this way, with the limits as the starts plus known sizes.
Values slice(StaticForm& form) {
  Site& site = form.site();
  ir::Builder& b = site.builder;
  const Value starts = site.operand(1);
  const ir::Node& limits = b[site.operand(2)];
  if (known_values(b.graph(), starts) || limits.op != Op::Add || limits.operands[0] != starts)
    return form.take_attributes({"strides", "limit_indices", "start_indices"}).translate_as("slice");
  if (!all_equal(form.take(), 1)) unsupported("a strided slice at a computed position is not supported");
  site.operands = {site.operand(0), limits.operands[1]};
  form.take_attributes({"slice_sizes"});
  require(b.dims(starts) == Dims{b.rank(site.operand(0))}, "{} is not a start for each axis", b.type(starts));
  for (int64_t axis = 0; axis < b.dims(starts)[0]; ++axis)
    site.operands.push_back(b.reshape(b.slice_axis(starts, 0, axis, axis + 1), {}));
  return form.translate_as("dynamic_slice");
}

/// The message has `{0}` and so on for the operands after the first.
Values check_assertion(StaticForm& form) {
  Site& site = form.site();
  std::string message(site.op.get("error_message").bytes);
  while (site.operands.size() > 1) {
    const std::string mark = fmt::format("{{{}}}", site.operands.size() - 2);
    const std::string number = fmt::format("{}", fmt::join(form.take(), ", "));
    for (size_t at = message.find(mark); at != std::string::npos; at = message.find(mark, at + number.size()))
      message.replace(at, mark.size(), number);
  }
  require(form.take() == Dims{1}, "{}", printable(message));
  return {};
}

Values call_with_result_shapes(StaticForm& form) {
  Site& site = form.site();
  const int64_t count = length(site.results);
  const int64_t first = length(site.operands) - count;
  require(site.op.get("indices_of_shape_operands").integers() == sequence(first, first + count),
          "the shapes of the results should be the last operands");
  for (int64_t i = count - 1; i >= 0; --i) form.take_shape(i);
  for (int64_t& token : site.tokens) token -= token >= first ? count : 0;
  form.set("indices_of_shape_operands", {});
  return form.translate_as("custom_call");
}

Values approximate_top_k(StaticForm& form) {
  // The shapes of the results say as much as k does.
  form.take();
  form.set("call_target_name", {.kind = Attribute::Kind::String, .bytes = "ApproxTopK"});
  return form.translate_as("custom_call");
}

using Handler = Values (*)(StaticForm&);

/// By the name of an op, or of the target of a custom call.
Handler handler_for(std::string_view name) {
  static const std::unordered_map<std::string_view, Handler> kHandlers = {
      {"dynamic_broadcast_in_dim", [](StaticForm& form) { return form.take_shape().translate_as("broadcast_in_dim"); }},
      {"dynamic_reshape", [](StaticForm& form) { return form.take_shape().translate_as("reshape"); }},
      {"dynamic_iota", [](StaticForm& form) { return form.take_shape().translate_as("iota"); }},
      {"dynamic_gather", [](StaticForm& form) { return form.take_attributes({"slice_sizes"}).translate_as("gather"); }},
      {"dynamic_conv", [](StaticForm& form) { return form.take_attributes({"padding"}).translate_as("convolution"); }},
      {"dynamic_pad",
       [](StaticForm& form) {
         return form.take_attributes({"interior_padding", "edge_padding_high", "edge_padding_low"}).translate_as("pad");
       }},
      {"real_dynamic_slice", slice},
      {"shape_assertion", check_assertion},
      {"stablehlo.dynamic_top_k",
       [](StaticForm& form) { return form.take_attributes({"k"}).translate_as("top_k", "chlo"); }},
      {"stablehlo.dynamic_approx_top_k", approximate_top_k},
      {"stablehlo.dynamic_rng_bit_generator",
       [](StaticForm& form) { return form.take_shape(1).translate_as("rng_bit_generator"); }},
      {"stablehlo.dynamic_reduce_window",
       [](StaticForm& form) {
         return form
             .take_attributes({"padding", "window_dilations", "base_dilations", "window_strides", "window_dimensions"})
             .translate_as("reduce_window");
       }},
  };
  const auto found = kHandlers.find(name);
  return found == kHandlers.end() ? nullptr : found->second;
}

}  // namespace

std::optional<Values> translate_dynamic(Site& site) {
  const bool is_call = site.op.name == "custom_call";
  const Handler handler = is_call && site.op.find("indices_of_shape_operands") != nullptr
                              ? call_with_result_shapes
                              : handler_for(is_call ? site.op.get("call_target_name").bytes : site.op.name);
  if (handler == nullptr) return std::nullopt;
  StaticForm form(site);
  return handler(form);
}

}  // namespace hotforge::import
