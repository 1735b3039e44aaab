#include "onnx/host_routine.h"

#include "library/ffi.h"

namespace hotforge::onnx {
namespace {

class BoundRoutine : public kernel::Routine {
 public:
  BoundRoutine(std::string name, Types types, HostRoutine::Check check, HostRoutine::Run body)
      : name_(std::move(name)), types_(std::move(types)), body_(body) {
    const HostWork work = check(types_);
    extent = work.pieces;
    cost = work.instructions;
  }

  std::string name() const override { return name_; }

  void run(void* const* buffers, int64_t begin, int64_t end, const kernel::CallContext&) const override {
    body_({types_, buffers, begin, end});
  }

 private:
  std::string name_;
  Types types_;
  HostRoutine::Run body_;
};

}  // namespace

HostRoutine::HostRoutine(std::string_view name, Check check, Run run) noexcept
    : target_(std::make_shared<const ir::CallTarget>(ir::CallTarget{fmt::format("hotforge.onnx.{}", name)})) {
  library::ffi::register_routine(target_->name, [=, name = target_->name](Types types, const Types& results) {
    append(types, results);
    return std::make_unique<BoundRoutine>(name, std::move(types), check, run);
  });
}

Arrays HostRoutine::operator()(const Arrays& operands, Types results) const {
  ir::Builder& b = *operands[0].builder;
  ir::Attributes attributes{.lists = {{0}}, .results = std::move(results), .target = target_};
  return arrays_of(b, b.results(b.add(Op::CustomCall, values_of(operands), std::move(attributes), {})));
}

}  // namespace hotforge::onnx
