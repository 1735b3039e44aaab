#include "pjrt/objects.h"

namespace hotforge::pjrt {
namespace {

/// For when there is no memory to describe the failure in.
PJRT_Error out_of_memory{PJRT_Error_Code_RESOURCE_EXHAUSTED, "out of memory"};

PJRT_Error* current_error() noexcept {
  try {
    return new PJRT_Error(describe_exception());
  } catch (...) {
    return &out_of_memory;
  }
}

template <class Args>
PJRT_Error* guarded(Args* args, size_t least_size, const char* name) noexcept {
  try {
    require(args != nullptr, "the arguments of PJRT_{} are null", name);
    require(args->struct_size >= least_size, "the arguments of PJRT_{} have {} bytes, and need {}", name,
            args->struct_size, least_size);
    call(*args);
    return nullptr;
  } catch (...) {
    return current_error();
  }
}

PJRT_Error* absent(const char* name) noexcept {
  try {
    unsupported("hotforge does not implement PJRT_{}", name);
  } catch (...) {
    return current_error();
  }
}

void destroy(PJRT_Error* error) {
  if (error != &out_of_memory) delete error;
}

#define GUARDED(name, last) guarded(args, offsetof(PJRT_##name##_Args, last) + sizeof(decltype(args->last)), #name)
#define FUNCTION(name, last, ...) [](PJRT_##name##_Args* args) { return GUARDED(name, last); },
#define PROCEDURE(name, last, ...) [](PJRT_##name##_Args* args) { destroy(GUARDED(name, last)); },
#define ABSENT(name) [](void*) { return absent(#name); },

PJRT_Shardings_Extension shardings = {
    {sizeof(PJRT_Shardings_Extension), PJRT_Extension_Type_Shardings, nullptr},
#include "pjrt/sharding_functions.inc"
};

PJRT_Layouts_Extension layouts = {
    {sizeof(PJRT_Layouts_Extension), PJRT_Extension_Type_Layouts, &shardings.base},
#include "pjrt/layout_functions.inc"
};

const PJRT_Api kApi = {
    sizeof(PJRT_Api),
    &layouts.base,
    {sizeof(PJRT_Api_Version), nullptr, PJRT_API_MAJOR, PJRT_API_MINOR},
#include "pjrt/functions.inc"
};

}  // namespace

const PJRT_Api* api() { return &kApi; }

PJRT_CallbackError* callback_error() {
  static PJRT_CallbackError make_error = [](PJRT_Error_Code code, const char* message, size_t size) {
    return new PJRT_Error{code, std::string(message, size)};
  };
  return &make_error;
}

void check_callback(PJRT_Error* returned) {
  if (const std::unique_ptr<PJRT_Error> error(returned); error)
    throw Error(static_cast<ErrorKind>(error->code), error->message);
}

void call(PJRT_Error_Destroy_Args& args) { destroy(args.error); }
void call(PJRT_Error_Message_Args& args) {
  give_text(args.error != nullptr ? args.error->message : std::string_view(""), args.message, args.message_size);
}
void call(PJRT_Error_GetCode_Args& args) { args.code = use(args.error).code; }

}  // namespace hotforge::pjrt
