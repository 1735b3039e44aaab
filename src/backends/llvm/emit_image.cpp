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

  void run() {
    std::vector<Constant*> images;
    std::vector<uint64_t> sizes;
    for (const ProgramImage& program : parts_.programs) {
      images.push_back(image(program));
      append(sizes, program.sizes);
    }
    if (llvm::Function* rare = module_.getFunction(kRareSymbol)) rare->setName(parts_.runtime_prefix + "rare");
    const bool is_sized = !sizes.empty();
    subject_ = images[0];
    if (is_sized) {
      Constant* list = global(llvm::ConstantDataArray::get(module_.getContext(), sizes), true, sizeof(int64_t));
      subject_ = global(llvm::ConstantStruct::getAnon({b_.getInt64(images.size()),
                                                       b_.getInt64(sizes.size() / images.size()), list, table(images)}),
                        true, sizeof(int64_t));
    }
    const std::string prefix = is_sized ? "sized_" : "";
    forward("run", prefix, is_sized ? 3 : 2, GlobalValue::ExternalLinkage);
    forward("run_in", prefix, is_sized ? 4 : 3, GlobalValue::ExternalLinkage);
    if (!is_sized) table({forward("load", prefix, 0, GlobalValue::InternalLinkage)}, false)->setSection(".init_array");
  }

 private:
  Constant* image(const ProgramImage& program) {
    std::vector<Constant*> functions;
    for (const auto& [kernel, loop] : program.functions) {
      functions.push_back(kernel != nullptr ? function(*kernel, parts_.isa)
                          : loop != nullptr ? function(*loop, parts_.isa)
                                            : null());
    }
    std::vector<Constant*> constants;
    for (const kernel::Storage& storage : program.plan->storages)
      constants.push_back(storage.kind == kernel::Storage::Kind::Constant ? constant(storage) : null());
    return table({text(program.plan_text), text(program.input_types), table(functions), table(constants), null()},
                 false);
  }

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
    Constant*& known = constants_[storage.literal->digest()];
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

  /// Defines NAME_entry, which calls the runtime's with the image or the set, and its own pointers. It runs on any
  /// processor.
  llvm::Function* forward(const std::string& entry, const std::string& prefix, size_t pointers,
                          GlobalValue::LinkageTypes linkage) {
    llvm::Type* result = pointers == 0 ? b_.getVoidTy() : b_.getInt32Ty();
    const auto type = [&](size_t count) {
      return llvm::FunctionType::get(result, std::vector<llvm::Type*>(count, b_.getPtrTy()), false);
    };
    llvm::Function* own = llvm::Function::Create(type(pointers), linkage, parts_.name + "_" + entry, module_);
    own->addFnAttr("target-cpu", baseline_cpu(Isa::Portable));
    own->setUWTableKind(llvm::UWTableKind::Default);
    b_.SetInsertPoint(llvm::BasicBlock::Create(module_.getContext(), "", own));
    std::vector<llvm::Value*> arguments = {subject_};
    for (llvm::Argument& argument : own->args()) arguments.push_back(&argument);
    llvm::Value* status = b_.CreateCall(
        module_.getOrInsertFunction(parts_.runtime_prefix + prefix + entry, type(pointers + 1)), arguments);
    pointers == 0 ? b_.CreateRetVoid() : b_.CreateRet(status);
    return own;
  }

  llvm::Module& module_;
  llvm::IRBuilder<> b_;
  const ImageParts& parts_;
  std::unordered_map<Digest, Constant*, DigestHash> constants_;
  Constant* subject_ = nullptr;
};

}  // namespace

void emit_image(llvm::Module& module, const ImageParts& parts) { ImageEmitter(module, parts).run(); }

}  // namespace hotforge::native
