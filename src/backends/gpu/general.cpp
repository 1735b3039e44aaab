#include "backends/gpu/general.h"

#include <boost/algorithm/string/replace.hpp>
#include <unordered_map>

#include "backends/gpu/arithmetic.h"

namespace hotforge::gpu {
namespace {

/// Each function once, after those that it calls.
void list_functions(const Function& function, std::vector<const Function*>& all) {
  if (std::ranges::any_of(all, [&](const Function* known) { return known->name == function.name; })) return;
  for (const FunctionPointer& callee : function.callees) list_functions(*callee, all);
  all.push_back(&function);
}

std::vector<const Function*> functions_of(const Function& kernel) {
  std::vector<const Function*> all;
  list_functions(kernel, all);
  return all;
}

/// Its text, with what `replacement` gives for each size.
template <class Replacement>
std::string with_sizes(const Function& function, const Replacement& replacement) {
  std::string text;
  size_t copied = 0;
  for (const Size& size : function.sizes) {
    text.append(function.text, copied, size.at - copied).append(replacement(size));
    copied = size.at + size.length;
  }
  return text.append(function.text, copied);
}

}  // namespace

Form form_of(const Function& kernel) {
  Form form;
  Hasher hasher;
  hasher.add(ceil_div(kernel.shared_bytes, kSharedStep));
  std::unordered_map<std::string_view, std::string> numbers;
  for (const Function* function : functions_of(kernel)) {
    std::string text = with_sizes(*function, [&](const Size& size) {
      form.sizes.push_back(size.bits);
      return fmt::format("<{}>", size.type);
    });
    // Names hold digests, of the sizes too.
    numbers.emplace(function->name, fmt::format("<{}>", numbers.size()));
    boost::replace_all(text, function->name, numbers[function->name]);
    for (const FunctionPointer& callee : function->callees)
      boost::replace_all(text, callee->name, numbers[callee->name]);
    hasher.add_text(text);
  }
  form.digest = hasher.finish();
  return form;
}

FunctionPointer with_size_arguments(const Function& kernel, const std::vector<bool>& varying) {
  std::unordered_map<std::string_view, FunctionPointer> changed;
  size_t next = 0;
  for (const Function* function : functions_of(kernel)) {
    std::string text = with_sizes(*function, [&](const Size& size) {
      const size_t number = next++;
      return varying[number] ? fmt::format("(*(GLOBAL const {}*)(sizes + {}))", type_name(size.type), 8 * number)
                             : function->text.substr(size.at, size.length);
    });
    std::vector<FunctionPointer> callees = function->callees;
    for (FunctionPointer& callee : callees) {
      const auto found = changed.find(callee->name);
      if (found == changed.end()) continue;
      boost::replace_all(text, callee->name + "(", found->second->name + "(sizes, ");
      callee = found->second;
    }
    if (text == function->text) continue;
    boost::replace_first(text, function->name + "(", "$(GLOBAL u8* sizes, ");
    const int64_t shared_bytes = round_up(function->shared_bytes, kSharedStep);
    const std::string stem = fmt::format("{}_{}", function->name.substr(0, function->name.find('_')), shared_bytes);
    changed[function->name] = make_function(stem, std::move(text), std::move(callees), shared_bytes);
  }
  return changed.at(kernel.name);
}

}  // namespace hotforge::gpu
