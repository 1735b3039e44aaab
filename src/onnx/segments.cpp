// The layers of a transformer differ only in their weights. So a model is cut before each product by a weight, and the
// segments that are alike share one import and one plan for each set of shapes. A new size then costs the segments of
// one layer, and only those whose inputs it changes. What reads a key/value cache or a mask is a segment of its own, so
// for the next token of a decoder that is one attention.

#include "onnx/segments.h"

#include <map>
#include <unordered_set>

#include "onnx/operators.h"
#include "onnx/scope.h"

namespace hotforge::onnx {
namespace {

/// Two layers of a transformer have this many products. With fewer, nothing repeats.
constexpr int64_t kLeastProducts = 8;
/// A product by a smaller matrix may do better inside a kernel, with its neighbours.
constexpr int64_t kLeastWeightBytes = 8 << 10;
constexpr int32_t kNone = -1;

bool has_word(const Node& node, std::string_view word) { return node.op.find(word) != std::string::npos; }

bool may_multiply(const Node& node) {
  return node.function != nullptr || has_word(node, "MatMul") || has_word(node, "Gemm") || node.op == "Einsum" ||
         (!node.domain.empty() && (node.op == "Attention" || node.op == "QAttention"));
}

bool is_random(const Node& node) {
  return has_word(node, "Random") || node.op == "Bernoulli" || node.op == "Multinomial" || node.op == "Dropout";
}

bool has_graphs(const Node& node) {
  return node.function != nullptr ||
         std::ranges::any_of(node.attributes, [](const auto& x) { return x.graph != nullptr; });
}

const Tensor* constant_of(const Node& node) {
  const bool is_plain = node.built_in != nullptr && node.op == "Constant" && node.attributes.size() == 1 &&
                        node.outputs.size() == 1 && node.attributes[0].name == "value" &&
                        node.attributes[0].tensor.data;
  return is_plain ? &node.attributes[0].tensor : nullptr;
}

int64_t count_products(const Graph& graph) { return std::ranges::count_if(graph.nodes, may_multiply); }

void hash_tensor(Hasher& hasher, const Tensor& tensor, bool with_contents) {
  hasher.add(tensor.type.dtype, tensor.packed_columns, tensor.is_text, tensor.stands_for_f32);
  hasher.add_list(tensor.type.dims);
  if (tensor.data && with_contents) hasher.add_digest(tensor.data->digest());
}

void hash_operation(Hasher& hasher, const Node& node) {
  hasher.add(reinterpret_cast<uintptr_t>(node.built_in), reinterpret_cast<uintptr_t>(node.function), node.opset,
             node.inputs.size(), node.outputs.size(), node.attributes.size());
  for (const Attribute& attribute : node.attributes) {
    hasher.add_text(attribute.name);
    hasher.add_text(attribute.reference);
    hasher.add_list(attribute.integers);
    hasher.add(attribute.reals.size(), attribute.texts.size(), reinterpret_cast<uintptr_t>(attribute.graph.get()));
    for (const double real : attribute.reals) hasher.add(std::bit_cast<uint64_t>(real));
    for (const std::string& text : attribute.texts) hasher.add_text(text);
    hash_tensor(hasher, attribute.tensor, true);
  }
}

class Cutter {
 public:
  Cutter(const Model& model, std::span<const Input> inputs, const Dims& wanted) : model_(model), inputs_(inputs) {
    for (const int64_t index : wanted) wanted_.push_back(model.graph.outputs[index].name);
  }

  std::shared_ptr<const Segments> run(const Graph* branch) {
    if (!number_values(list_nodes(branch), branch) || assign_products() < kLeastProducts) return nullptr;
    find_growing_inputs();
    place_side_nodes();
    split_at_caches();
    build_segments();
    share_segments();
    free_early();
    return std::move(result_);
  }

 private:
  struct ValueFacts {
    std::string_view name;
    int32_t producer = kNone;
    const Tensor* tensor = nullptr;
    bool is_constant = false;
    bool is_large = false;  ///< Of a constant: it comes from a weight.
    bool is_wanted = false;
    /// It comes from an input whose size changes apart from the main ones, and no product lies in between.
    bool grows = false;
    int64_t slot = kNone;
    SmallVector<int32_t, 2> readers;
  };

  struct NodeFacts {
    const Node* node;
    SmallVector<int32_t, 4> reads;  ///< Its inputs, where kNone is one that is left out, and then its captures.
    SmallVector<int32_t, 1> writes;
    /// Each segment that reads a constant node computes it for itself.
    bool is_constant = false;
    bool is_product = false;
    bool follows_product = false;
    bool grows = false;
    /// Twice the number of products so far, and one more for the nodes that read a cache.
    int32_t place = 0;
  };

  std::vector<const Node*> list_nodes(const Graph* branch) {
    std::vector<const Node*> nodes;
    const Node* chooser = branch != nullptr ? find_switch(model_) : nullptr;
    for (const Node& node : model_.graph.nodes) {
      if (&node != chooser) {
        nodes.push_back(&node);
        continue;
      }
      for (const Node& inner : branch->nodes) nodes.push_back(&inner);
      for (size_t i = 0; i < std::min(node.outputs.size(), branch->outputs.size()); ++i) {
        if (node.outputs[i].empty() || node.outputs[i] == branch->outputs[i].name) continue;
        nodes.push_back(&result_->added_nodes.emplace_back(Node{.op = "Identity",
                                                                .name = node.name,
                                                                .inputs = {branch->outputs[i].name},
                                                                .outputs = {node.outputs[i]},
                                                                .location = node.location,
                                                                .opset = node.opset,
                                                                .built_in = find_operator("Identity")}));
      }
    }
    return nodes_for(std::move(nodes), wanted_);
  }

  bool define(ValueFacts facts) {
    const bool is_new = numbers_.emplace(facts.name, values_.size()).second;
    if (is_new) values_.push_back(std::move(facts));
    return is_new;
  }

  bool define_constant(std::string_view name, const Tensor& tensor) {
    return define({.name = name,
                   .tensor = &tensor,
                   .is_constant = true,
                   .is_large = tensor.type.rank() >= 2 && tensor.type.bytes() >= kLeastWeightBytes});
  }

  /// Fails unless every name that is read has one definition.
  bool number_values(const std::vector<const Node*>& nodes, const Graph* branch) {
    for (const Input& input : inputs_) define({.name = input.name, .slot = result_->slot_count++});
    for (const auto& [name, tensor] : model_.graph.initializers) define_constant(name, tensor);
    for (size_t i = 0; branch != nullptr && i < branch->initializers.size(); ++i) {
      if (!define_constant(branch->initializers[i].first, branch->initializers[i].second)) return false;
    }
    for (const Node* node : nodes) {
      const Tensor* tensor = constant_of(*node);
      if (!(tensor != nullptr ? define_constant(node->outputs[0], *tensor) : add_node(*node))) return false;
    }
    return std::ranges::all_of(wanted_, [&](std::string_view name) {
      const auto found = numbers_.find(name);
      return found != numbers_.end() && (values_[found->second].is_wanted = true);
    });
  }

  bool add_node(const Node& node) {
    const auto number = static_cast<int32_t>(nodes_.size());
    NodeFacts facts{.node = &node, .is_constant = !is_random(node) && !has_graphs(node)};
    bool reads_weight = false;
    for (const auto* names : {&node.inputs, &node.captures}) {
      for (const std::string& name : *names) {
        const auto found = numbers_.find(name);
        if (!name.empty() && found == numbers_.end()) return false;
        facts.reads.push_back(name.empty() ? kNone : found->second);
        if (name.empty()) continue;
        ValueFacts& value = values_[found->second];
        value.readers.push_back(number);
        facts.is_constant &= value.is_constant;
        reads_weight |= value.is_large;
      }
    }
    facts.is_product = reads_weight && !facts.is_constant && may_multiply(node);
    for (const std::string& name : node.outputs) {
      facts.writes.push_back(name.empty() ? kNone : static_cast<int32_t>(values_.size()));
      const ValueFacts value{name, number, nullptr, facts.is_constant, facts.is_constant && reads_weight};
      if (!name.empty() && !define(value)) return false;
    }
    nodes_.push_back(std::move(facts));
    return true;
  }

  template <class Visit>
  void for_each_producer(const NodeFacts& node, Visit visit) {
    for (const int32_t value : node.reads) {
      if (value != kNone && values_[value].producer != kNone && !values_[value].is_constant)
        visit(nodes_[values_[value].producer]);
    }
  }

  template <class Visit>
  void for_each_reader(const NodeFacts& node, Visit visit) {
    for (const int32_t value : node.writes) {
      for (size_t i = 0; value != kNone && i < values_[value].readers.size(); ++i)
        visit(nodes_[values_[value].readers[i]]);
    }
  }

  /// Returns how many there are.
  int64_t assign_products() {
    // The passes for convolutions must see all of them together.
    const auto last_convolution = std::find_if(nodes_.rbegin(), nodes_.rend(), [](const NodeFacts& facts) {
      return has_word(*facts.node, "Conv") && !facts.is_constant;
    });
    int64_t products = 0;
    int32_t multiplied = kNone;
    for (auto facts = last_convolution.base(); facts != nodes_.end(); ++facts) {
      if (facts->is_product) {
        ++products;
        // Products of one operand, such as a query, a key and a value, stay together.
        if (std::exchange(multiplied, facts->reads[0]) != facts->reads[0]) last_place_ += 2;
      }
      facts->place = last_place_;
      facts->follows_product = facts->is_product;
      for_each_producer(*facts, [&](const NodeFacts& producer) { facts->follows_product |= producer.follows_product; });
    }
    return products;
  }

  /// The main inputs are those that the first product depends on. Another one grows if it has a size that they lack.
  void find_growing_inputs() {
    std::vector<bool> is_main(values_.size());
    const auto first = std::ranges::find_if(nodes_, &NodeFacts::follows_product);
    for (auto facts = std::make_reverse_iterator(first + 1); facts != nodes_.rend(); ++facts) {
      const auto is_marked = [&](int32_t value) { return value != kNone && is_main[value]; };
      if (&*facts != &*first && (facts->node->op == "Shape" || std::ranges::none_of(facts->writes, is_marked)))
        continue;
      for (size_t i = 0; i < (&*facts == &*first ? 1 : facts->reads.size()); ++i) {
        if (facts->reads[i] != kNone) is_main[facts->reads[i]] = true;
      }
    }
    std::unordered_set<std::string_view> main_sizes;
    for (const bool main : {true, false}) {
      for (const Port& port : model_.graph.inputs) {
        const auto found = numbers_.find(port.name);
        if (found == numbers_.end() || values_[found->second].is_constant || is_main[found->second] != main) continue;
        values_[found->second].grows = !main && !port.shape;
        for (size_t axis = 0; port.shape && axis < port.shape->size(); ++axis) {
          const Dimension& size = (*port.shape)[axis];
          if (main && !size.name.empty()) main_sizes.insert(size.name);
          if (!main && size.size < 0 && !main_sizes.contains(size.name)) values_[found->second].grows = true;
        }
      }
    }
    for (NodeFacts& facts : nodes_) {
      for (const int32_t value : facts.reads) facts.grows |= value != kNone && values_[value].grows;
      for (const int32_t value : facts.writes) {
        if (value != kNone) values_[value].grows = facts.grows && !facts.follows_product;
      }
    }
  }

  /// Of the nodes that no product leads to, what several layers read comes before them all, so that the first layer is
  /// like the others. What grows and serves one layer goes there.
  void place_side_nodes() {
    for (auto facts = nodes_.rbegin(); facts != nodes_.rend(); ++facts) {
      if (facts->follows_product || facts->is_constant || has_word(*facts->node, "Conv")) continue;
      int32_t first = INT32_MAX;
      int32_t last = kNone;
      for_each_reader(*facts, [&](const NodeFacts& reader) {
        first = std::min(first, reader.place);
        last = std::max(last, reader.place);
      });
      if (last != kNone) facts->place = first != last ? 0 : facts->grows ? first : std::min(facts->place, first);
    }
  }

  /// Between two products, what depends on an input that grows comes last, with what only that needs.
  void split_at_caches() {
    std::vector<bool> has_cache(last_place_ + 1);
    std::vector<bool> is_early(nodes_.size());
    const auto number = [&](const NodeFacts& facts) { return &facts - nodes_.data(); };
    for (NodeFacts& facts : nodes_) {
      if (facts.is_constant) continue;
      const int32_t place = facts.place;
      bool is_late = std::ranges::any_of(facts.reads, [&](int32_t value) {
        return value != kNone && values_[value].grows && values_[value].producer == kNone;
      });
      bool follows_own_product = facts.is_product || place == 0;
      for_each_producer(facts, [&](const NodeFacts& producer) {
        is_late |= producer.place == place + 1;
        follows_own_product |= producer.place == place && is_early[number(producer)];
      });
      has_cache[place] = has_cache[place] || is_late;
      is_early[number(facts)] = follows_own_product && !is_late;
      facts.place += static_cast<int>(is_late);
    }
    for (auto facts = nodes_.rbegin(); facts != nodes_.rend(); ++facts) {
      if (facts->is_constant || facts->place % 2 != 0 || !has_cache[facts->place] || is_early[number(*facts)]) continue;
      bool is_needed = false;
      for_each_reader(*facts, [&](const NodeFacts& reader) { is_needed |= reader.place == facts->place; });
      facts->place += static_cast<int>(!is_needed);
    }
  }

  /// Adds the constant nodes that these read, and that give these values.
  void add_constant_nodes(std::vector<int32_t>& members, const std::vector<int32_t>& values) const {
    std::unordered_set<int32_t> added;
    const auto add = [&](int32_t value) {
      const int32_t producer = value != kNone && values_[value].is_constant ? values_[value].producer : kNone;
      if (producer != kNone && added.insert(producer).second) members.push_back(producer);
    };
    std::ranges::for_each(values, add);
    // NOLINTNEXTLINE(modernize-loop-convert): the list grows meanwhile.
    for (size_t i = 0; i < members.size(); ++i) std::ranges::for_each(nodes_[members[i]].reads, add);
    std::ranges::sort(members);
  }

  void build_segments() {
    std::map<int32_t, std::vector<int32_t>> members;
    for (int32_t i = 0; i < length(nodes_); ++i) {
      if (!nodes_[i].is_constant) members[nodes_[i].place].push_back(i);
    }
    std::map<int32_t, Dims> delivered;
    for (int64_t i = 0; i < length(wanted_); ++i) {
      const ValueFacts& value = values_[numbers_.at(wanted_[i])];
      delivered[value.is_constant || value.producer == kNone ? last_place_ + 2 : nodes_[value.producer].place]
          .push_back(i);
    }
    if (delivered.contains(last_place_ + 2)) members.try_emplace(last_place_ + 2);
    result_->output_slots.resize(wanted_.size());
    for (auto& [place, nodes] : members) add_segment(place, std::move(nodes), delivered[place]);
  }

  /// `delivered` has positions of the wanted outputs.
  void add_segment(int32_t place, std::vector<int32_t> members, const Dims& delivered) {
    Segment& segment = result_->list.emplace_back();
    std::vector<int32_t> outputs;
    for (const int32_t member : members) {
      for (const int32_t value : nodes_[member].writes) {
        const auto is_elsewhere = [&](int32_t reader) { return nodes_[reader].place != place; };
        if (value != kNone && std::ranges::any_of(values_[value].readers, is_elsewhere)) outputs.push_back(value);
      }
    }
    segment.handed_over = outputs.size();
    for (const int64_t position : delivered) outputs.push_back(numbers_.at(wanted_[position]));
    add_constant_nodes(members, outputs);

    // Values are numbered as they come up, so that the digest follows the structure and not the names.
    Hasher hasher;
    std::unordered_map<int32_t, size_t> local = {{kNone, 0}};
    const auto read = [&](int32_t number) {
      const auto [entry, is_new] = local.try_emplace(number, local.size());
      hasher.add(entry->second, is_new && values_[number].tensor != nullptr);
      if (!is_new) return;
      const ValueFacts& value = values_[number];
      if (value.tensor == nullptr) {
        segment.inputs.push_back(value.name);
        return segment.input_slots.push_back(value.slot);
      }
      segment.constants.push_back({value.name, value.tensor});
      // Such integers are shapes and axes, which an import has to know.
      hash_tensor(hasher, *value.tensor, value.tensor->type.dtype == ir::DType::I64);
    };
    for (const int32_t member : members) {
      const NodeFacts& facts = nodes_[member];
      segment.nodes.push_back(facts.node);
      hash_operation(hasher, *facts.node);
      std::ranges::for_each(facts.reads, read);
      for (const int32_t value : facts.writes) hasher.add(local.try_emplace(value, local.size()).first->second);
    }
    hasher.add(members.size(), segment.handed_over);
    std::ranges::for_each(outputs, read);
    segment.shared_key = hasher.finish();

    segment.first_output_slot = result_->slot_count;
    for (size_t i = 0; i < outputs.size(); ++i) {
      segment.outputs.push_back(values_[outputs[i]].name);
      (i < segment.handed_over ? values_[outputs[i]].slot : result_->output_slots[delivered[i - segment.handed_over]]) =
          result_->slot_count++;
    }
  }

  void share_segments() {
    std::unordered_map<Digest, std::vector<Segment*>, DigestHash> alike;
    for (Segment& segment : result_->list) alike[segment.shared_key].push_back(&segment);
    for (const auto& [structure, segments] : alike) {
      Hasher shared;
      shared.add_digest(structure);
      for (size_t i = 0; i < segments[0]->constants.size(); ++i) {
        const auto contents = [&](const Segment* segment) { return segment->constants[i].tensor->data->digest(); };
        const bool differs = std::ranges::any_of(
            segments, [&](const Segment* other) { return contents(other) != contents(segments[0]); });
        for (Segment* segment : segments) segment->constants[i].differs = differs;
        shared.add_digest(differs ? Digest{} : contents(segments[0]));
      }
      for (Segment* segment : segments) {
        Hasher own;
        own.add_digest(structure);
        for (const Segment::Constant& constant : segment->constants) own.add_digest(constant.tensor->data->digest());
        for (const Node* node : segment->nodes) own.add(node->location.line);
        segment->own_key = own.finish();
        segment->shared_key = segments.size() > 1 ? shared.finish() : segment->own_key;
      }
    }
  }

  void free_early() {
    std::vector<bool> is_kept(result_->slot_count);
    for (auto segment = result_->list.rbegin(); segment != result_->list.rend(); ++segment) {
      for (const int64_t slot : segment->input_slots) {
        if (!is_kept[slot]) segment->last_uses.push_back(slot);
        is_kept[slot] = true;
      }
    }
  }

  const Model& model_;
  std::span<const Input> inputs_;
  std::vector<std::string_view> wanted_;
  std::shared_ptr<Segments> result_ = std::make_shared<Segments>();
  std::unordered_map<std::string_view, int32_t> numbers_;
  std::vector<ValueFacts> values_;
  std::vector<NodeFacts> nodes_;
  int32_t last_place_ = 0;
};

}  // namespace

bool may_have_layers(const Model& model) {
  return count_products(model.graph) >= kLeastProducts || find_switch(model) != nullptr;
}

const Node* find_switch(const Model& model) {
  const auto is_network = [](const Attribute* branch) {
    return branch != nullptr && branch->graph && branch->graph->inputs.empty() &&
           count_products(*branch->graph) >= kLeastProducts;
  };
  const auto found = std::ranges::find_if(model.graph.nodes, [&](const Node& node) {
    return node.built_in != nullptr && node.op == "If" && node.inputs.size() == 1 &&
           std::ranges::count(model.required_inputs, node.inputs[0], &Port::name) == 1 &&
           is_network(node.find("then_branch")) && is_network(node.find("else_branch"));
  });
  return found != model.graph.nodes.end() ? &*found : nullptr;
}

std::shared_ptr<const Segments> cut_into_segments(const Model& model, std::span<const Input> inputs, const Dims& wanted,
                                                  const Graph* branch) {
  return Cutter(model, inputs, wanted).run(branch);
}

}  // namespace hotforge::onnx
