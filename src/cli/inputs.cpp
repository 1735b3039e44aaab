#include "cli/inputs.h"

#include <charconv>
#include <cstring>
#include <filesystem>
#include <random>
#include <ranges>
#include <set>

#include "api/onnx_model.h"
#include "cli/npz.h"
#include "import/files.h"
#include "import/import.h"
#include "import/npy.h"

namespace hotforge::cli {
namespace {

/// Floats in [0, 1), and integers that are 0 or 1, which suit indices, masks and logarithms alike.
Tensor generated(const TensorType& type, std::mt19937_64& random) {
  Tensor tensor = Tensor::zeros(type);
  const ir::DType dtype = ir::real_type(api::to_ir(type.dtype));
  const int64_t size = ir::byte_size(dtype);
  for (int64_t at = 0, bytes = type.bytes(); at < bytes; at += size) {
    const uint64_t bits =
        ir::is_float(dtype) ? ir::encode(dtype, static_cast<double>(random() >> 11) * 0x1p-53) : random() & 1;
    std::memcpy(static_cast<std::byte*>(tensor.data()) + at, &bits, size);
  }
  return tensor;
}

std::vector<onnx::Port> ports_of(const Graph& graph) {
  if (const auto& model = api::Access::data(graph).model) {
    std::vector<onnx::Port> ports = model->session->inputs();
    append(ports, model->session->optional_inputs());
    return ports;
  }
  std::vector<onnx::Port> ports;
  for (const TensorType& type : graph.input_types()) {
    ports.push_back({graph.input_names()[ports.size()], api::to_ir(type.dtype), std::vector<onnx::Dimension>()});
    for (const int64_t size : type.shape) ports.back().shape->push_back({size});
  }
  return ports;
}

std::vector<onnx::Port> ports_of(const std::vector<import::DeclaredInput>& inputs) {
  std::vector<onnx::Port> ports;
  for (const auto& [type, size_names] : inputs) {
    std::vector<onnx::Dimension> shape;
    for (const int64_t size : type.dims)
      shape.push_back({size, shape.size() < size_names.size() ? size_names[shape.size()] : ""});
    ports.push_back({fmt::format("arg{}", ports.size()), type.dtype, shape});
  }
  return ports;
}

/// numpy.savez calls the arrays that it got without names arr_0, arr_1 and so on.
std::optional<uint64_t> savez_number(std::string_view name) {
  constexpr std::string_view kPrefix = "arr_";
  if (!name.starts_with(kPrefix)) return std::nullopt;
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), number);
  return error == std::errc() && end == name.data() + name.size() ? std::optional(number) : std::nullopt;
}

class Loader {
 public:
  /// The first `required` ports have no default.
  Loader(std::vector<onnx::Port> ports, size_t required, bool is_model)
      : required_(required), is_model_(is_model), ports_(std::move(ports)) {
    for (const onnx::Port& port : ports_) names_.push_back(port.name);
  }

  NamedTensors load(const Request& request, Missing missing) {
    for (const std::string& argument : request.dimensions) set_dimension(argument);
    for (const std::string& argument : request.inputs) add(InputFile(argument));
    return finish(missing);
  }

 private:
  void set_dimension(const std::string& argument) {
    const size_t equals = argument.rfind('=');
    const std::string name = argument.substr(0, equals);
    const char* end = argument.data() + argument.size();
    int64_t size = -1;
    require(
        equals != std::string::npos && std::from_chars(argument.data() + equals + 1, end, size).ptr == end && size >= 0,
        "--dim {} is not NAME=SIZE", argument);
    const auto has_it = [&](const onnx::Port& port) {
      return port.shape && std::ranges::find(*port.shape, name, &onnx::Dimension::name) != port.shape->end();
    };
    require(std::ranges::any_of(ports_, has_it), "no input has a dimension named '{}'", name);
    sizes_[name] = size;
  }

  void add(const InputFile& file) {
    if (file.name) return add_array(*file.name, import::read_file(file.path), file.path);
    if (file.is_archive()) return add_archive(file.path);
    unnamed_.emplace_back(file.path, import::read_file(file.path));
  }

  /// Arrays without names go to the inputs that are still free, in order.
  NamedTensors finish(Missing missing) {
    const size_t given = inputs_.size() + unnamed_.size();
    std::mt19937_64 random;
    auto next = unnamed_.begin();
    for (size_t i = 0; i < required_; ++i) {
      if (inputs_.contains(names_[i])) continue;
      if (next != unnamed_.end()) {
        add_array(names_[i], next->second, next->first);
        next++->second = {};
        continue;
      }
      require(missing == Missing::Generate, "the program takes {} inputs and got {}: there is no file for {} ({} {})",
              required_, given, names_[i], *ports_[i].dtype, onnx::describe_shape(ports_[i]));
      inputs_[names_[i]] = generated(type_for(ports_[i]), random);
    }
    require(next == unnamed_.end(), "the program takes {} inputs and got {}", required_, given);
    return std::move(inputs_);
  }

  void add_archive(const std::string& path) {
    std::map<uint64_t, std::pair<std::string, std::string>> numbered;
    for (auto& [name, bytes] : read_npz(path)) {
      const std::string label = fmt::format("{} in {}", name, path);
      if (const std::optional<uint64_t> number = savez_number(name); number && !contains(names_, name)) {
        require(numbered.try_emplace(*number, label, std::move(bytes)).second, "{} is there twice", label);
      } else {
        add_array(name, bytes, label);
      }
    }
    for (auto& [number, array] : numbered) unnamed_.push_back(std::move(array));
  }

  TensorType type_for(const onnx::Port& port) {
    require(port.shape.has_value(), "the input {} has no declared shape, so it needs a file", port.name);
    TensorType type{static_cast<DType>(*port.dtype)};
    for (const auto& [size, name] : *port.shape) {
      if (size < 0 && sizes_.try_emplace(name, 1).second)
        fmt::print(stderr, "hotforge: taking {} as 1; --dim or an input file sets it\n",
                   name.empty() ? "open sizes" : name);
      type.shape.push_back(size < 0 ? sizes_[name] : size);
    }
    return type;
  }

  void add_array(const std::string& name, std::string_view bytes, const std::string& label) {
    const int64_t index = index_of(names_, name);
    require(index >= 0, "{}: there is no input named '{}'; the inputs are: {}", label, name, fmt::join(names_, ", "));
    require(!inputs_.contains(name), "{}: the input '{}' is given twice", label, name);
    const onnx::Port& port = ports_[index];
    import::NpyArray array = import::read_npy(bytes, label, port.dtype);
    const auto fits = [&](const onnx::Dimension& axis, int64_t size) {
      if (!axis.name.empty()) sizes_.try_emplace(axis.name, size);
      return axis.size < 0 || axis.size == size;
    };
    const bool any_shape = is_model_ && port.takes_any_shape();
    require(array.type.dtype == port.dtype && (any_shape || std::ranges::equal(*port.shape, array.type.dims, fits)),
            "{} holds {} {}, and the input {} should be {} {}", label, array.type.dtype, array.type.dims, name,
            *port.dtype, onnx::describe_shape(port));
    inputs_[name] = api::Access::tensor(api::from_ir(array.type), std::move(array.memory));
  }

  size_t required_;
  bool is_model_;
  std::vector<onnx::Port> ports_;  ///< Those with defaults come last.
  std::vector<std::string> names_;
  std::map<std::string, int64_t> sizes_;
  std::vector<std::pair<std::string, std::string>> unnamed_;  ///< Labels and bytes.
  NamedTensors inputs_;
};

}  // namespace

InputFile::InputFile(const std::string& argument) : path(argument) {
  std::error_code ignored;
  const size_t equals = argument.find('=');
  if (equals == std::string::npos || std::filesystem::exists(argument, ignored)) return;
  name = argument.substr(0, equals);
  path = argument.substr(equals + 1);
}

std::vector<aot::SizeChoices> take_size_choices(Request& request) {
  constexpr int64_t kLongestRange = 1 << 20;
  std::vector<aot::SizeChoices> choices;
  std::erase_if(request.dimensions, [&](const std::string& argument) {
    const size_t equals = argument.rfind('=');
    if (equals == std::string::npos || argument.find_first_of(",.", equals) == std::string::npos) return false;
    const auto number = [&](std::string_view text) {
      int64_t size = -1;
      const bool is_whole =
          std::from_chars(text.data(), text.data() + text.size(), size).ptr == text.data() + text.size();
      require(is_whole && size >= 0, "--dim {} is not NAME=SIZES, such as N=1..8,16", argument);
      return size;
    };
    std::set<int64_t> values;
    for (const auto part : std::views::split(std::string_view(argument).substr(equals + 1), ',')) {
      const std::string_view text(part.begin(), part.end());
      const size_t dots = text.find("..");
      const int64_t first = number(text.substr(0, dots));
      const int64_t last = dots == std::string_view::npos ? first : number(text.substr(dots + 2));
      require(first <= last && last - first < kLongestRange, "--dim {} has an empty or a very long range", argument);
      for (int64_t step = 0; step <= last - first; ++step) values.insert(first + step);
    }
    const std::string name = argument.substr(0, equals);
    require(std::ranges::count(choices, name, &aot::SizeChoices::name) == 0, "--dim gives '{}' twice", name);
    choices.push_back({name, {values.begin(), values.end()}});
    return true;
  });
  return choices;
}

Program load_program(const Request& request, Missing missing) {
  if (request.program.ends_with(".onnx")) return {Graph::load(request.program)};
  const bool is_piped = request.program == "-";
  const std::string name = is_piped ? "<stdin>" : request.program;
  const std::string bytes = import::read_file(is_piped ? "/dev/stdin" : name);
  if (std::error_code ignored; api::looks_like_onnx(bytes))
    return {!is_piped && std::filesystem::is_regular_file(name, ignored) ? Graph::load(name)
                                                                         : Graph::parse(bytes, name)};

  std::optional<NamedTensors> inputs;
  const auto choose = [&](const std::vector<import::DeclaredInput>& declared) {
    const std::vector<onnx::Port> ports = ports_of(declared);
    const NamedTensors& loaded = inputs.emplace(Loader(ports, ports.size(), false).load(request, missing));
    std::vector<ir::Type> types;
    types.reserve(ports.size());
    for (const onnx::Port& port : ports) types.push_back(api::to_ir(loaded.at(port.name).type()));
    return types;
  };
  try {
    Graph graph = api::make_graph({import::read_program(bytes, name, choose)});
    return {std::move(graph), std::move(inputs)};
  } catch (const Error& error) {
    throw error.at({}, name);
  }
}

NamedTensors load_inputs(const Request& request, const Program& program, Missing missing) {
  if (program.inputs) return *program.inputs;
  const Graph& graph = program.graph;
  return Loader(ports_of(graph), graph.input_names().size(), api::Access::data(graph).model != nullptr)
      .load(request, missing);
}

}  // namespace hotforge::cli
