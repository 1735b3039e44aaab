#pragma once

#include <map>

#include "onnx/file_copy.h"
#include "onnx/model.h"

namespace hotforge::onnx {

/// Reads TensorProtos. No tensor depends on a file or on the caller's bytes afterwards.
class TensorReader {
 public:
  /// Large tensors stay where they are in `model_file`, if there is one. Notes in `model` what it finds.
  TensorReader(Model& model, std::filesystem::path model_path, std::shared_ptr<FileCopy> model_file, int threads)
      : model_(model), model_path_(std::move(model_path)), model_file_(std::move(model_file)), threads_(threads) {}

  /// With its name. One of an unsupported type is noted, and has no data.
  std::pair<std::string, Tensor> read(std::string_view bytes);
  std::pair<std::string, Tensor> read_sparse(std::string_view bytes);
  /// Frees the parts of the files that no tensor lies in. Nothing can be read after it.
  void finish();

 private:
  using Entries = std::map<std::string_view, std::string_view>;

  std::shared_ptr<FileCopy> open(std::string_view location);
  Tensor external(const ir::Type& type, const Entries& entries);
  Tensor embedded(const ir::Type& type, std::string_view raw, std::string_view message);
  std::shared_ptr<const ir::Literal> copy(const ir::Type& type, std::string_view stored) const;

  Model& model_;
  std::filesystem::path model_path_;
  std::shared_ptr<FileCopy> model_file_;
  int threads_;
  std::map<std::filesystem::path, std::shared_ptr<FileCopy>> files_;
};

}  // namespace hotforge::onnx
