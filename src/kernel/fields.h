#pragma once

#include <charconv>
#include <utility>

#include "kernel/work.h"
#include "support/function_ref.h"

/// The values in a plan's text. None holds a space: a list is `[1,2]`, a structure `{a=1,b=2}`, and a string is quoted,
/// with `%` and two digits for each byte that is not plain.
namespace hotforge::kernel::text {

using KernelPointer = std::shared_ptr<const Kernel>;
using TargetPointer = std::shared_ptr<const ir::CallTarget>;

/// Calls `visit(names, members)`, for a structure of this folder or of one below.
template <class T, class Visit>
void with_fields(T& x, const Visit& visit) {
  using Plain = std::remove_const_t<T>;
  if constexpr (std::is_same_v<Plain, ir::Axes>) {
    visit("sizes, strides", std::tie(x.sizes, x.strides));
  } else if constexpr (std::is_same_v<Plain, ir::Type>) {
    visit("dtype, dims", std::tie(x.dtype, x.dims));
  } else if constexpr (std::is_same_v<Plain, ir::CallAttribute>) {
    visit("name, kind, dtype, bytes, members", std::tie(x.name, x.kind, x.dtype, x.bytes, x.members));
  } else if constexpr (std::is_same_v<Plain, ir::CallTarget>) {
    visit("name, config, aliases, tokens", std::tie(x.name, x.config, x.aliases, x.tokens));
  } else if constexpr (std::is_same_v<Plain, std::pair<int64_t, int64_t>>) {
    visit("first, second", std::tie(x.first, x.second));
  } else if constexpr (std::is_same_v<Plain, GpuLimits>) {
    visit("threads, shared_bytes, architecture", std::tie(x.threads, x.shared_bytes, x.architecture));
  } else if constexpr (std::is_same_v<Plain, Target>) {
    visit("device, isa, limits, matrix_units", std::tie(x.device, x.isa, x.limits, x.matrix_units));
  } else {
    visit(Plain::kFields, x.fields());
  }
}

/// Calls `visit(name, member)` for each.
template <class T, class Visit>
void for_each_field(T& x, const Visit& visit) {
  with_fields(x, [&](std::string_view names, const auto& members) {
    const auto next_name = [&] {
      const std::string_view name = names.substr(0, names.find(','));
      names.remove_prefix(std::min(names.size(), name.size() + 2));
      return name;
    };
    std::apply([&](auto&... member) { (visit(next_name(), member), ...); }, members);
  });
}

template <class T>
concept Named = std::is_same_v<T, ir::DType> || std::is_same_v<T, ir::Op> || std::is_same_v<T, DeviceKind> ||
                std::is_same_v<T, Isa>;

/// Empty past the last value.
template <Named T>
std::string_view name_at(size_t number) {
  const auto value = static_cast<T>(number);
  if constexpr (std::is_same_v<T, ir::DType>) return number < ir::kDTypeCount ? ir::info(value).name : "";
  if constexpr (std::is_same_v<T, ir::Op>) return number < ir::kOps.size() ? ir::info(value).name : "";
  if constexpr (std::is_same_v<T, DeviceKind>) return number < kDeviceNames.size() ? device_name(value) : "";
  if constexpr (std::is_same_v<T, Isa>) return value <= Isa::Avx512 ? isa_name(value) : "";
}

/// The start of its digest.
inline std::string kernel_name(const Kernel& kernel) { return kernel.digest.to_string().substr(0, 12); }

template <class T>
void write(const T& x, std::string& out) {
  if constexpr (Named<T>) {
    out += name_at<T>(static_cast<size_t>(x));
  } else if constexpr (std::is_enum_v<T> || std::is_same_v<T, bool>) {
    out += std::to_string(static_cast<int>(x));
  } else if constexpr (std::is_arithmetic_v<T>) {
    out += fmt::to_string(x);
  } else if constexpr (std::is_same_v<T, std::string>) {
    out += '"';
    for (const unsigned char c : x) {
      const bool plain =
          (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' || c == '.';
      out += plain ? std::string(1, static_cast<char>(c)) : fmt::format("%{:02x}", c);
    }
    out += '"';
  } else if constexpr (std::is_same_v<T, KernelPointer>) {
    out += kernel_name(*x);
  } else if constexpr (std::is_same_v<T, TargetPointer>) {
    write(*x, out);
  } else if constexpr (requires { x.begin(); }) {
    out += '[';
    for (const auto& item : x) write(item, out += &item == x.data() ? "" : ",");
    out += ']';
  } else {
    char separator = '{';
    for_each_field(x, [&](std::string_view name, const auto& member) {
      write(member, out.append(1, std::exchange(separator, ',')).append(name).append("="));
    });
    out += '}';
  }
}

/// Takes values off the front of a line.
class Reader {
 public:
  Reader(std::string_view line, FunctionRef<KernelPointer(std::string_view)> find_kernel)
      : rest_(line), find_kernel_(find_kernel) {}

  std::string_view rest() const { return rest_; }

  bool accept(std::string_view start) {
    if (!rest_.starts_with(start)) return false;
    rest_.remove_prefix(start.size());
    return true;
  }

  void expect(std::string_view start) { require(accept(start), "expected '{}', and found '{:.20}'", start, rest_); }

  std::string_view word() { return take(rest_.find_first_of(" ,]}")); }

  char hex_byte() {
    const std::string_view digits = take(2);
    uint8_t byte = 0;
    require(digits.size() == 2 && std::from_chars(digits.begin(), digits.end(), byte, 16).ptr == digits.end(),
            "'{}' is not a byte", digits);
    return static_cast<char>(byte);
  }

  template <class T>
  T read() {
    T x{};
    if constexpr (Named<T>) {
      const std::string_view name = word();
      size_t number = 0;
      while (!name_at<T>(number).empty() && name_at<T>(number) != name) ++number;
      require(!name_at<T>(number).empty(), "'{}' is not a name that can stand here", name);
      x = static_cast<T>(number);
    } else if constexpr (std::is_enum_v<T> || std::is_same_v<T, bool>) {
      x = static_cast<T>(read<uint8_t>());
    } else if constexpr (std::is_arithmetic_v<T>) {
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), x);
      require(error == std::errc(), "expected a number, and found '{:.20}'", rest_);
      take(end - rest_.begin());
    } else if constexpr (std::is_same_v<T, std::string>) {
      for (expect("\""); !accept("\"");) {
        require(!rest_.empty(), "a string does not end");
        x += accept("%") ? hex_byte() : take(1)[0];
      }
    } else if constexpr (std::is_same_v<T, KernelPointer>) {
      x = find_kernel_(word());
    } else if constexpr (std::is_same_v<T, TargetPointer>) {
      x = std::make_shared<const ir::CallTarget>(read<ir::CallTarget>());
    } else if constexpr (requires { x.begin(); }) {
      for (expect("["); !accept("]"); x.push_back(read<typename T::value_type>())) expect(x.empty() ? "" : ",");
    } else {
      std::string_view separator = "{";
      for_each_field(x, [&]<class Member>(std::string_view name, Member& member) {
        for (const std::string_view part : {std::exchange(separator, ","), name, std::string_view("=")}) expect(part);
        member = read<Member>();
      });
      expect("}");
    }
    return x;
  }

 private:
  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view rest_;
  FunctionRef<KernelPointer(std::string_view)> find_kernel_;
};

constexpr std::string_view kStorageLetters = "utspoc";
constexpr std::array<std::string_view, 7> kStepWords = {"kernel", "routine", "copy", "swap", "while", "case", "group"};

/// Calls `visit(name, member)` for the numbers of a step that its line holds, if they are not those of a new Step.
template <class AnyStep, class Visit>
void for_each_number(AnyStep& step, const Visit& visit) {
  visit(" extent=", step.extent, 1);
  visit(" grain=", step.grain, 1);
  visit(" cost=", step.cost, 0);
  visit(" scratch=", step.scratch_bytes, 0);
  visit(" sections=", step.has_sections, false);
  visit(" barriers=", step.barriers_before, 0);
}

}  // namespace hotforge::kernel::text
