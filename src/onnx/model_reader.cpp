// The field numbers are those of onnx.proto.

#include <cstring>

#include "onnx/tensor_reader.h"
#include "onnx/wire.h"

namespace hotforge::onnx {
namespace {

constexpr int kMaxGraphNesting = 64;

std::string domain_named(std::string_view name) { return std::string(name == "ai.onnx" ? "" : name); }

std::pair<std::string, std::string> read_property(std::string_view bytes) {
  std::pair<std::string, std::string> property;
  for (Fields field(bytes); field.next();) {
    if (field.is(1)) property.first = field.bytes();
    if (field.is(2)) property.second = field.bytes();
  }
  return property;
}

std::vector<Dimension> read_shape(std::string_view bytes) {
  std::vector<Dimension> shape;
  for (Fields field(bytes); field.next();) {
    if (!field.is(1)) continue;
    Dimension& dimension = shape.emplace_back();
    for (Fields part(field.bytes()); part.next();) {
      if (part.is(1)) dimension.size = part.integer();
      if (part.is(2)) dimension.name = part.bytes();
    }
  }
  return shape;
}

class ModelReader {
 public:
  ModelReader(Model& model, const std::filesystem::path& path, std::shared_ptr<FileCopy> file, int threads)
      : model_(model), tensors_(model, path, std::move(file), threads), place_{Location::intern(model.name)} {}

  void read(std::string_view bytes) {
    bool has_graph = false;
    bool has_opsets = false;
    for (Fields field(bytes); field.next();) {
      if (field.is(2)) model_.description.emplace_back("producer_name", field.bytes());
      if (field.is(4)) model_.description.emplace_back("domain", field.bytes());
      if (field.is(5)) model_.description.emplace_back("version", std::to_string(field.integer()));
      if (field.is(6)) model_.description.emplace_back("description", field.bytes());
      if (field.is(14)) model_.metadata.push_back(read_property(field.bytes()));
      if (field.is(7)) model_.graph = read_graph(field.bytes());
      if (field.is(8)) read_opset(field.bytes(), model_.opset);
      if (field.is(25)) model_.functions.push_back(read_function(field.bytes()));
      has_graph |= field.is(7);
      has_opsets |= field.is(8);
    }
    require(has_graph && has_opsets, "{} is truncated, or is not an ONNX model: it has no {}", model_.name,
            has_graph ? "opset" : "graph");
    tensors_.finish();
  }

 private:
  /// Sets `opset` if this imports the standard domain.
  void read_opset(std::string_view bytes, int64_t& opset) {
    std::string domain;
    int64_t version = 0;
    for (Fields field(bytes); field.next();) {
      if (field.is(1)) domain = domain_named(field.bytes());
      if (field.is(2)) version = field.integer();
    }
    if (domain.empty()) opset = version;
    model_.versions[domain] = std::max(model_.versions[domain], version);
  }

  void read_tensor_type(std::string_view bytes, Port& port) {
    for (Fields field(bytes); field.next();) {
      if (field.is(2)) port.shape = read_shape(field.bytes());
      const int64_t number = field.is(1) ? field.integer() : 0;
      if (number == 0) continue;
      port.is_text = number == kStringType;
      port.dtype = port.is_text ? ir::DType::I64 : dtype_numbered(number);
      if (!port.dtype) refuse(port, describe_type(number));
    }
  }

  void refuse(const Port& port, std::string_view type) {
    model_.unsupported.insert(fmt::format("'{}' of type {}", port.name, type));
  }

  /// An optional may hold a sequence, and a sequence may hold maps. Nothing else nests.
  void read_type(std::string_view bytes, Port& port) {
    const auto read_element = [&](std::string_view container) {
      for (Fields field(container); field.next();) {
        if (field.is(1)) read_type(field.bytes(), port);
      }
    };
    for (Fields field(bytes); field.next();) {
      if (field.is(1)) {
        read_tensor_type(field.bytes(), port);
      } else if (field.is(4) && port.form == Port::Form::Tensor) {
        port.form = Port::Form::Sequence;
        read_element(field.bytes());
      } else if (field.is(5) && port.form == Port::Form::Sequence) {
        port.form = Port::Form::Maps;
      } else if (field.is(9) && port.is_plain()) {
        port.is_optional = true;
        read_element(field.bytes());
      } else if (field.is(4) || field.is(9)) {
        refuse(port, "nested sequence or optional");
      } else if (field.is(5) || field.is(7) || field.is(8)) {
        refuse(port, field.is(5) ? "map" : field.is(7) ? "opaque" : "sparse tensor");
      }
    }
  }

  Port read_port(std::string_view bytes) {
    Port port;
    std::string_view type;
    for (Fields field(bytes); field.next();) {
      if (field.is(1)) port.name = field.bytes();
      if (field.is(2)) type = field.bytes();
    }
    read_type(type, port);
    return port;
  }

  Attribute read_attribute(std::string_view bytes) {
    Attribute attribute;
    std::string floats;
    int64_t kind = 0;
    for (Fields field(bytes); field.next();) {
      if (field.is(1)) attribute.name = field.bytes();
      if (field.is(2) || field.is(7)) floats += field.fixed();
      if (field.is(3) || field.is(8)) field.integers(attribute.integers);
      if (field.is(4) || field.is(9)) attribute.texts.emplace_back(field.bytes());
      if (field.is(5)) attribute.tensor = tensors_.read(field.bytes()).second;
      if (field.is(6)) attribute.graph = std::make_shared<Graph>(read_graph(field.bytes()));
      if (field.is(20)) kind = field.integer();
      if (field.is(21)) attribute.reference = field.bytes();
      if (field.is(22)) attribute.tensor = tensors_.read_sparse(field.bytes()).second;
    }
    for (size_t at = 0; at + sizeof(float) <= floats.size(); at += sizeof(float)) {
      float real = 0;
      std::memcpy(&real, &floats[at], sizeof(real));
      attribute.reals.push_back(real);
    }
    // Writers that follow proto3 leave out a single value that is zero or empty.
    if (kind == 1) attribute.reals.resize(1);
    if (kind == 2) attribute.integers.resize(1);
    if (kind == 3) attribute.texts.resize(1);
    return attribute;
  }

  Node read_node(std::string_view bytes) {
    ++place_.line;
    Node node{.location = place_};
    for (Fields field(bytes); field.next();) {
      if (field.is(1)) node.inputs.emplace_back(field.bytes());
      if (field.is(2)) node.outputs.emplace_back(field.bytes());
      if (field.is(3)) node.name = field.bytes();
      if (field.is(4)) node.op = field.bytes();
      if (field.is(5)) node.attributes.push_back(read_attribute(field.bytes()));
      if (field.is(7)) node.domain = domain_named(field.bytes());
      if (field.is(8)) node.overload = field.bytes();
    }
    return node;
  }

  Graph read_graph(std::string_view bytes) {
    require(++depth_ <= kMaxGraphNesting, "{} nests graphs more than {} deep", model_.name, kMaxGraphNesting);
    Graph graph;
    for (Fields field(bytes); field.next();) {
      if (field.is(1)) graph.nodes.push_back(read_node(field.bytes()));
      if (field.is(2) && depth_ == 1) model_.description.emplace_back("graph_name", field.bytes());
      if (field.is(10) && depth_ == 1) model_.description.emplace_back("graph_description", field.bytes());
      if (field.is(5)) graph.initializers.push_back(tensors_.read(field.bytes()));
      if (field.is(11)) graph.inputs.push_back(read_port(field.bytes()));
      if (field.is(12)) graph.outputs.push_back(read_port(field.bytes()));
      if (field.is(15)) graph.initializers.push_back(tensors_.read_sparse(field.bytes()));
    }
    --depth_;
    return graph;
  }

  Function read_function(std::string_view bytes) {
    Function function;
    for (Fields field(bytes); field.next();) {
      if (field.is(1)) function.name = field.bytes();
      if (field.is(4)) function.body.inputs.push_back({std::string(field.bytes())});
      if (field.is(5)) function.body.outputs.push_back({std::string(field.bytes())});
      if (field.is(7)) function.body.nodes.push_back(read_node(field.bytes()));
      if (field.is(9)) read_opset(field.bytes(), function.opset);
      if (field.is(10)) function.domain = domain_named(field.bytes());
      if (field.is(11)) function.defaults.push_back(read_attribute(field.bytes()));
      if (field.is(13)) function.overload = field.bytes();
    }
    return function;
  }

  Model& model_;
  TensorReader tensors_;
  Location place_;
  int depth_ = 0;
};

Model read(std::string_view bytes, const std::filesystem::path& path, std::shared_ptr<FileCopy> file, int threads) {
  Model model{.name = path.empty() ? "the model" : path.string()};
  require(!bytes.empty(), "{} is empty", model.name);
  reject_lfs_pointer(bytes, model.name);
  try {
    ModelReader(model, path, std::move(file), threads).read(bytes);
  } catch (const protozero::end_of_buffer_exception&) {
    // A model starts with its first field, the IR version.
    fail("{} is {}: a field runs past the end of its {} bytes", model.name,
         bytes[0] == '\x08' ? "truncated or damaged" : "not an ONNX model", bytes.size());
  } catch (const protozero::exception&) {
    fail("{} is not an ONNX model, or is damaged: it is not a valid protocol buffer", model.name);
  }
  return model;
}

}  // namespace

Model read_model(std::string_view bytes, int threads) { return read(bytes, {}, nullptr, threads); }

Model read_model_file(const std::filesystem::path& path, int threads) {
  const auto file = std::make_shared<FileCopy>(path, threads);
  return read(file->bytes(), path, file, threads);
}

}  // namespace hotforge::onnx
