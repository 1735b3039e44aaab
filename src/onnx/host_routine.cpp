#include "onnx/host_routine.h"

#include "kernel/call_ranges.h"
#include "library/ffi.h"

namespace hotforge::onnx {
namespace {

class BoundRoutine : public kernel::Routine {
 public:
  BoundRoutine(Types types, HostRoutine::Run body) : types_(std::move(types)), body_(body) {}

  void run(void* const* buffers, int64_t begin, int64_t end, const kernel::CallContext& context) const override {
    body_({types_, buffers, begin, end, context});
  }

 private:
  Types types_;
  HostRoutine::Run body_;
};

}  // namespace

HostRoutine::HostRoutine(std::string_view name, Check check, Run run) noexcept
    : target_(std::make_shared<const ir::CallTarget>(ir::CallTarget{fmt::format("hotforge.onnx.{}", name)})) {
  library::ffi::register_routine(target_->name, [run](Types types, const Types& results) {
    append(types, results);
    return std::make_unique<BoundRoutine>(std::move(types), run);
  });
  // Every call is planned before it is bound, so this also checks its types.
  kernel::set_call_range(target_->name, [check](const kernel::ForeignCall& call) {
    Types types = call.operands;
    append(types, call.results);
    const HostWork work = check(types);
    return kernel::WorkRange{.extent = work.pieces, .cost = work.instructions};
  });
}

Arrays HostRoutine::operator()(const Arrays& operands, Types results) const {
  ir::Builder& b = *operands[0].builder;
  ir::Attributes attributes{.lists = {{0}}, .results = std::move(results), .target = target_};
  return arrays_of(b, b.results(b.add(Op::CustomCall, values_of(operands), std::move(attributes), {})));
}

}  // namespace hotforge::onnx
