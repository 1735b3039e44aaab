#pragma once

#include <mutex>

#include "api/access.h"
#include "onnx/session.h"

namespace hotforge::api {

/// An ONNX model that nothing has changed. Its shapes may be open, so it has a body only when one is asked for.
struct OnnxModel {
  std::unique_ptr<const onnx::Session> session;
  mutable std::mutex mutex;
  mutable std::optional<Graph> as_declared;
};

/// A model starts with its format's version, which is field 1; no StableHLO starts like that.
inline bool looks_like_onnx(std::string_view bytes) { return bytes.starts_with('\x08'); }

Graph make_graph(std::unique_ptr<const onnx::Session> session);

/// The results are in the model's order.
std::vector<Tensor> run_session(const onnx::Session& session, const NamedTensors& inputs);

}  // namespace hotforge::api
