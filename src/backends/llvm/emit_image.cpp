#include <llvm/IR/Module.h>

#include "backends/llvm/emit.h"
#include "backends/llvm/image.h"

namespace hotforge::native {
namespace {

using llvm::Constant;
using llvm::GlobalValue;

class ImageEmitter {
 public:
  ImageEmitter(llvm::Module& module, const ImageParts& parts)
      : module_(module), b_(module.getContext()), parts_(parts) {}

  void run(const kernel::Plan& plan) {
    std::vector<Constant*> functions;
    for (const auto& [kernel, loop] : parts_.functions) {
      functions.push_back(kernel != nullptr ? function(*kernel, plan.target.isa)
                          : loop != nullptr ? function(*loop, plan.target.isa)
                                            : null());
    }
    if (llvm::Function* rare = module_.getFunction(kRareSymbol)) rare->setName(parts_.runtime_prefix + "rare");
    std::vector<Constant*> constants;
    for (const kernel::Storage& storage : plan.storages)
      constants.push_back(storage.kind == kernel::Storage::Kind::Constant ? constant(storage) : null());
    image_ =
        table({text(parts_.plan_text), text(parts_.input_types), table(functions), table(constants), null()}, false);

    forward("run", 2, GlobalValue::ExternalLinkage);
    forward("run_in", 3, GlobalValue::ExternalLinkage);
    table({forward("load", 0, GlobalValue::InternalLinkage)}, false)->setSection(".init_array");
  }

 private:
  Constant* null() { return llvm::ConstantPointerNull::get(b_.getPtrTy()); }

  llvm::GlobalVariable* global(Constant* value, bool is_constant, int64_t alignment) {
    auto* variable =
        new llvm::GlobalVariable(module_, value->getType(), is_constant, GlobalValue::PrivateLinkage, value);
    variable->setAlignment(llvm::Align(alignment));
    return variable;
  }

  Constant* text(llvm::StringRef bytes) {
    return global(llvm::ConstantDataArray::getString(module_.getContext(), bytes), true, 1);
  }

  llvm::GlobalVariable* table(const std::vector<Constant*>& entries, bool is_constant = true) {
    return global(llvm::ConstantArray::get(llvm::ArrayType::get(b_.getPtrTy(), entries.size()), entries), is_constant,
                  sizeof(void*));
  }

  Constant* constant(const kernel::Storage& storage) {
    Constant*& known = constants_[storage.literal.get()];
    if (known != nullptr) return known;
    const llvm::StringRef bytes(reinterpret_cast<const char*>(storage.literal->data()), storage.literal->size());
    return known = global(llvm::ConstantDataArray::getString(module_.getContext(), bytes, false), true, kAlignment);
  }

  template <class Code>
  Constant* function(const Code& code, Isa isa) {
    // No C name has a dot.
    const std::string name = "code." + code.digest.to_string();
    if (module_.getFunction(name) == nullptr) add_function(module_, name, code, isa);
    module_.getFunction(name)->setLinkage(GlobalValue::InternalLinkage);
    return module_.getFunction(name);
  }

  /// Defines NAME_entry, which calls the runtime's with the image and its own pointers. It runs on any processor.
  llvm::Function* forward(const std::string& entry, size_t pointers, GlobalValue::LinkageTypes linkage) {
    llvm::Type* result = pointers == 0 ? b_.getVoidTy() : b_.getInt32Ty();
    const auto type = [&](size_t count) {
      return llvm::FunctionType::get(result, std::vector<llvm::Type*>(count, b_.getPtrTy()), false);
    };
    llvm::Function* own = llvm::Function::Create(type(pointers), linkage, parts_.name + "_" + entry, module_);
    own->addFnAttr("target-cpu", baseline_cpu(Isa::Portable));
    own->setUWTableKind(llvm::UWTableKind::Default);
    b_.SetInsertPoint(llvm::BasicBlock::Create(module_.getContext(), "", own));
    std::vector<llvm::Value*> arguments = {image_};
    for (llvm::Argument& argument : own->args()) arguments.push_back(&argument);
    llvm::Value* status =
        b_.CreateCall(module_.getOrInsertFunction(parts_.runtime_prefix + entry, type(pointers + 1)), arguments);
    pointers == 0 ? b_.CreateRetVoid() : b_.CreateRet(status);
    return own;
  }

  llvm::Module& module_;
  llvm::IRBuilder<> b_;
  const ImageParts& parts_;
  std::unordered_map<const ir::Literal*, Constant*> constants_;
  Constant* image_ = nullptr;
};

}  // namespace

void emit_image(llvm::Module& module, const kernel::Plan& plan, const ImageParts& parts) {
  ImageEmitter(module, parts).run(plan);
}

}  // namespace hotforge::native
