#include "api/building.h"
#include "ir/normalise.h"
#include "library/ffi.h"
#include "support/fork_safe_mutex.h"

namespace hotforge {
namespace {

struct Functions {
  ForkSafeMutex mutex;
  std::map<std::string, std::shared_ptr<const CustomFunction>> by_name;
};

Functions& functions() {
  static auto* instance = new Functions;
  return *instance;
}

class CustomRoutine : public kernel::Routine {
 public:
  CustomRoutine(std::string name, const std::vector<ir::Type>& operands, const std::vector<ir::Type>& results)
      : name_(std::move(name)), operand_count_(operands.size()), types_(api::from_ir(operands)) {
    append(types_, api::from_ir(results));
  }

  void run(void* const* buffers, int64_t, int64_t, const kernel::CallContext&) const override {
    std::vector<Tensor> tensors;
    for (size_t i = 0; i < types_.size(); ++i) tensors.push_back(Tensor::borrow(types_[i], buffers[i]));
    const FloatMode mode(FloatMode::Subnormals::Keep);
    (*function())(std::span(tensors).first(operand_count_), std::span(tensors).subspan(operand_count_));
    // An output may be assigned as well as filled.
    for (size_t i = operand_count_; i < types_.size(); ++i) {
      if (tensors[i].data() == buffers[i]) continue;
      require(tensors[i].type() == types_[i], "output {} should be {}, and is {}", i - operand_count_,
              types_[i].to_string(), tensors[i].type().to_string());
      std::copy_n(static_cast<const std::byte*>(tensors[i].data()), types_[i].bytes(),
                  static_cast<std::byte*>(buffers[i]));
    }
    for (size_t i = operand_count_; i < types_.size(); ++i)
      ir::normalise(api::to_ir(types_[i].dtype),
                    {static_cast<uint8_t*>(buffers[i]), static_cast<size_t>(types_[i].bytes())});
  }

 private:
  std::shared_ptr<const CustomFunction> function() const {
    const std::lock_guard lock(functions().mutex);
    return functions().by_name.at(name_);
  }

  std::string name_;
  size_t operand_count_;
  std::vector<TensorType> types_;
};

}  // namespace

void register_custom_op(const std::string& name, CustomFunction function) {
  require(function != nullptr, "the function of the custom op '{}' is empty", name);
  require(!name.empty() && !name.starts_with("hotforge."), "a custom op cannot be named '{}'", name);
  // The function that it replaces is destroyed outside the lock.
  auto shared = std::make_shared<const CustomFunction>(std::move(function));
  {
    const std::lock_guard lock(functions().mutex);
    functions().by_name[name].swap(shared);
  }
  library::ffi::register_routine(name,
                                 [name](const std::vector<ir::Type>& operands, const std::vector<ir::Type>& results) {
                                   return std::make_unique<CustomRoutine>(name, operands, results);
                                 });
}

Nodes GraphBuilder::custom_op(const std::string& name, const Nodes& operands, const std::vector<TensorType>& results,
                              bool has_effects, CallSite site) {
  return state_->call("custom_op", site, [&] {
    ir::Attributes attributes{.lists = {{static_cast<int64_t>(has_effects)}},
                              .target = std::make_shared<const ir::CallTarget>(ir::CallTarget{name})};
    for (const TensorType& type : results) attributes.results.push_back(api::to_ir(type));
    ir::Builder& b = state_->ir();
    return state_->nodes(b.results(b.add(ir::Op::CustomCall, state_->values(operands), std::move(attributes), {})));
  });
}

}  // namespace hotforge
