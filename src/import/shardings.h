#pragma once

#include <unordered_map>

#include "import/operations.h"

namespace hotforge::import {

/// Turns the Shardy dialect into annotations, for a program of several partitions.
class ShardingTranslator {
 public:
  explicit ShardingTranslator(ir::ShardedProgram& program) : program_(program) {}

  void add_mesh(const Operation& op);
  /// From the attributes of an argument or a result of `main`, which may be null.
  std::optional<ir::Annotation> on_boundary(const Attribute* attributes, const ir::Type& type);

  /// Translates the ops that only say something about sharding, and those that must run on one device.
  std::optional<ir::Values> translate(Site& site);
  /// `body` translates the region of the manual_computation, given its arguments.
  ir::Values manual_computation(ir::Builder& b, const Operation& op, ir::Values operands,
                                FunctionRef<ir::Values(const ir::Values&)> body);

 private:
  const Attribute& mesh_of(const Attribute& sharding) const;
  ir::Digits axis_digits(const Attribute& mesh, std::string_view name, const Attribute* part) const;
  ir::Annotation read(const Attribute& sharding, int64_t rank) const;
  ir::Value annotate(ir::Builder& b, const ir::Values& operands, ir::Annotation annotation, const Dims& dims);
  ir::Value constrain(ir::Builder& b, ir::Value x, ir::Annotation annotation);
  ir::Value cross(ir::Builder& b, ir::Value x, ir::Annotation::Kind kind, const Attribute& sharding,
                  const ir::Digits& manual);
  ir::Values on_one_device(Site& site, int64_t partition);

  ir::ShardedProgram& program_;
  std::unordered_map<std::string_view, const Attribute*> meshes_;
  /// Of the enclosing manual computations.
  ir::Digits manual_;
};

}  // namespace hotforge::import
