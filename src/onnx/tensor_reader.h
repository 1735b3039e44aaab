#pragma once

#include <map>

#include "onnx/mapped_file.h"
#include "onnx/model.h"

namespace hotforge::onnx {

/// Reads TensorProtos. Data inside the model is copied, so that its file may change afterwards; external data is
/// mapped.
class TensorReader {
 public:
  TensorReader(std::filesystem::path model_path, int threads, std::set<std::string>& unsupported)
      : model_path_(std::move(model_path)), threads_(threads), unsupported_(unsupported) {}

  /// With its name. One of an unsupported type is noted, and has no data.
  std::pair<std::string, Tensor> read(std::string_view bytes);
  std::pair<std::string, Tensor> read_sparse(std::string_view bytes);

 private:
  using Entries = std::map<std::string_view, std::string_view>;

  std::shared_ptr<const MappedFile> open(std::string_view location);
  std::shared_ptr<const ir::Literal> external(const ir::Type& type, const Entries& entries);
  std::shared_ptr<const ir::Literal> copy(const ir::Type& type, std::string_view stored) const;

  std::filesystem::path model_path_;
  int threads_;
  std::set<std::string>& unsupported_;
  std::map<std::filesystem::path, std::shared_ptr<const MappedFile>> files_;
};

}  // namespace hotforge::onnx
