#include "library/lapack.h"

#include <dlfcn.h>

#include <cmath>
#include <complex>
#include <cstring>
#include <iterator>
#include <map>
#include <sstream>

namespace hotforge::library {
namespace {

using ir::DType;

/// `buffers` lists the operands and then the results. Each has a type (t: the routine's, r: its real part, c: its
/// complex form, i: i32) and a letter for each axis after the batch. k is min(m, n), and j is n - 1. `arguments` is the
/// Fortran call: a number is that buffer, a letter a size, `@name` an attribute. `copies` names the operands that
/// results start as, in pairs.
struct Binding {
  std::string_view name;
  std::string_view buffers;
  std::string_view copies;
  std::string_view arguments;
};

// `complex:` marks an argument that the real routines lack.
constexpr auto kBindings = std::to_array<Binding>({
    {"syevd", "tnn tnn rn i", "01", "@mode @uplo n 1 n 2 work lwork iwork liwork 3"},
    {"heevd", "tnn tnn rn i", "01", "@mode @uplo n 1 n 2 work lwork rwork lrwork iwork liwork 3"},
    {"gesdd", "tmn tmn rk tmu tvn i", "01", "@mode m n 1 m 2 3 m 4 v work lwork complex:rwork iwork 5"},
    {"geqrf", "tmn tmn tk", "01", "m n 1 m 2 work lwork info"},
    {"geqp3", "tmn in tmn in tk", "0213", "m n 2 m 3 4 work lwork complex:rwork info"},
    {"orgqr", "tmn tq tmn", "02", "m n q 2 m 1 work lwork info"},
    {"ungqr", "tmn tq tmn", "02", "m n q 2 m 1 work lwork info"},
    {"geev", "tnn rn rn cnn cnn i", "", "@compute_left @compute_right n copy n 1 2 3 n 4 n work lwork 5"},
    {"geev", "cnn cn cnn cnn i", "", "@compute_left @compute_right n copy n 1 2 n 3 n work lwork rwork 4"},
    {"gees", "tnn tnn tnn rn rn i i", "01", "@mode unsorted info n 1 n 5 3 4 2 n work lwork iwork 6"},
    {"gees", "cnn cnn cnn cn i i", "01", "@mode unsorted info n 1 n 4 3 2 n work lwork rwork iwork 5"},
    {"gehrd", "tnn tnn tj i", "01", "n one n 1 n 2 work lwork 3"},
    {"sytrd", "tnn tnn rn rj tj i", "01", "@uplo n 1 n 2 3 4 work lwork 5"},
    {"hetrd", "tnn tnn rn rj tj i", "01", "@uplo n 1 n 2 3 4 work lwork 5"},
    {"potrf", "tnn tnn i", "01", "@uplo n 1 n 2"},
    {"getrf", "tmn tmn ik i", "01", "m n 1 m 2 3"},
    {"trsm", "tqq tmn tmn", "12", "@side @uplo @trans_x @diag m n unit 0 q 2 m"},
});

constexpr size_t kMostArguments = 20;

std::vector<std::string> words_of(std::string_view text) {
  std::istringstream stream{std::string(text)};
  return {std::istream_iterator<std::string>(stream), {}};
}

void* find_symbol(const std::string& name) {
  static void* const library = dlopen("liblapack.so.3", RTLD_NOW | RTLD_LOCAL);
  void* symbol = library != nullptr ? dlsym(library, name.c_str()) : nullptr;
  if (symbol == nullptr) unsupported("this needs {} from liblapack.so.3, which is not installed", name);
  return symbol;
}

template <size_t... kIndex>
void call_fortran(void* function, const std::array<void*, kMostArguments>& arguments, std::index_sequence<kIndex...>) {
  reinterpret_cast<void (*)(std::tuple_element_t<kIndex, std::array<void*, kMostArguments>>...)>(function)(
      arguments[kIndex]...);
}

/// LAPACK gives a conjugate pair of eigenvectors as two real columns.
template <class T>
void unpack_eigenvectors(int64_t n, const T* imaginary, void* vectors) {
  const std::vector<T> packed(static_cast<T*>(vectors), static_cast<T*>(vectors) + n * n);
  auto* out = static_cast<std::complex<T>*>(vectors);
  for (int64_t j = 0; j < n; ++j) {
    const int64_t partner = imaginary[j] > 0 ? j + 1 : imaginary[j] < 0 ? j - 1 : j;
    const bool paired = partner != j && partner >= 0 && partner < n;
    for (int64_t i = 0; i < n; ++i) {
      out[j * n + i] = !paired       ? std::complex<T>(packed[j * n + i])
                       : partner > j ? std::complex(packed[j * n + i], packed[partner * n + i])
                                     : std::complex(packed[partner * n + i], -packed[j * n + i]);
    }
  }
}

class LapackCall : public kernel::Routine {
 public:
  LapackCall(std::string symbol, const Binding& binding, DType dtype, const ir::CallTarget& target,
             const std::vector<ir::Type>& types)
      : symbol_(std::move(symbol)), binding_(binding), dtype_(dtype), function_(find_symbol(symbol_ + "_")) {
    check_buffers(types);
    for (std::string word : words_of(binding.arguments)) {
      if (word.starts_with("complex:") && !ir::is_complex(dtype)) continue;
      arguments_.push_back(word.substr(word.find(':') + 1));
      if (word[0] != '@') continue;
      const auto attribute = std::ranges::find(target.config.members, word.substr(1), &ir::CallAttribute::name);
      require(attribute != target.config.members.end() && attribute->bytes.size() == 1, "{} lacks the attribute {}",
              symbol_, word);
      flags_[word] = attribute->bytes[0];
    }
    check_flags();
  }

  void run(void* const* buffers, int64_t, int64_t, const kernel::CallContext&) const override {
    const FloatMode mode(FloatMode::Subnormals::Keep);
    for (int64_t index = 0; index < batch_; ++index) {
      std::vector<std::byte*> data;
      for (size_t i = 0; i < bytes_.size(); ++i)
        data.push_back(static_cast<std::byte*>(buffers[i]) + index * bytes_[i]);
      for (size_t i = 0; i < binding_.copies.size(); i += 2)
        std::memmove(data[binding_.copies[i + 1] - '0'], data[binding_.copies[i] - '0'],
                     bytes_[binding_.copies[i] - '0']);
      ir::real_type(dtype_) == DType::F32 ? run_one<float>(data) : run_one<double>(data);
    }
  }

 private:
  void check_buffers(const std::vector<ir::Type>& types) {
    const std::vector<std::string> shapes = words_of(binding_.buffers);
    require(types.size() == shapes.size() && types[0].rank() >= 2, "{} takes and gives {} arrays", symbol_,
            shapes.size());
    const Dims batch = sublist(types[0].dims, 0, types[0].rank() - 2);
    const int64_t columns = types[0].dims.back();
    batch_ = product(batch);
    sizes_ = {{'k', std::min(types[0].dims[length(batch)], columns)}, {'j', std::max<int64_t>(columns - 1, 0)}};
    for (size_t i = 0; i < types.size(); ++i) {
      const char kind = shapes[i][0];
      ir::Type expected{kind == 'i'   ? DType::I32
                        : kind == 'r' ? ir::real_type(dtype_)
                        : kind == 'c' ? ir::complex_type(dtype_)
                                      : dtype_,
                        batch};
      for (const char letter : shapes[i].substr(1)) {
        expected.dims.push_back(
            sizes_.try_emplace(letter, expected.rank() < types[i].rank() ? types[i].dims[expected.rank()] : 0)
                .first->second);
      }
      require(types[i] == expected, "array {} of {} is {}, and should be {}", i, symbol_, types[i], expected);
      bytes_.push_back(batch_ == 0 ? 0 : expected.bytes() / batch_);
    }
    for (const auto& [letter, size] : sizes_)
      require(size < 20'000, "{} is too large for LAPACK's 32-bit workspace sizes", types[0]);
  }

  /// LAPACK ends the process on a bad argument, and trusts the room that it is given.
  void check_flags() const {
    const auto size = [&](char letter) { return sizes_.at(letter); };
    const std::map<std::string, std::string_view> allowed = {{"@uplo", "LU"},
                                                             {"@side", "LR"},
                                                             {"@trans_x", "NTC"},
                                                             {"@diag", "NU"},
                                                             {"@mode", binding_.name == "gesdd" ? "ASN" : "NV"}};
    bool valid = true;
    for (const auto& [flag, letter] : flags_)
      valid &= contains(allowed.contains(flag) ? allowed.at(flag) : "NV", letter);
    if (binding_.name == "gesdd")
      valid &= size('u') >= size(flags_.at("@mode") == 'A' ? 'm' : 'k') &&
               size('v') >= size(flags_.at("@mode") == 'A' ? 'n' : 'k');
    if (binding_.name == "trsm") valid &= size('q') == size(flags_.at("@side") == 'L' ? 'm' : 'n');
    if (binding_.name.ends_with("gqr")) valid &= size('m') >= size('n') && size('n') >= size('q');
    require(valid, "the attributes and shapes of {} do not agree", symbol_);
  }

  template <class T>
  void run_one(const std::vector<std::byte*>& data) const {
    const bool reports = binding_.buffers.ends_with(" i");
    const std::span input(reinterpret_cast<const T*>(data[0]), bytes_[0] / sizeof(T));
    // The iterative routines may never return on such input.
    const bool refused = reports && binding_.name.starts_with("ge") && binding_.name != "getrf" &&
                         !std::ranges::all_of(input, [](T x) { return std::isfinite(x); });
    if (reports) *reinterpret_cast<int32_t*>(data.back()) = refused ? -4 : 0;
    if (refused || sizes_.at('k') == 0) return;

    const int64_t longest = length(input) / sizes_.at('k') + 1;
    std::vector<T> copy(input.begin(), input.end());
    std::vector<T> work(2);
    std::vector<T> real_work(contains(arguments_, "rwork") ? (5 * sizes_.at('k') + 8) * longest : 0);
    std::vector<int32_t> integer_work(8 * longest);
    std::array<T, 2> unit = {1, 0};
    std::map<std::string, int32_t> numbers = {{"one", 1},
                                              {"info", 0},
                                              {"unsorted", 'N'},
                                              {"lwork", -1},
                                              {"liwork", integer_work.size()},
                                              {"lrwork", real_work.size()}};
    for (const auto& [letter, size] : sizes_) numbers[{letter}] = static_cast<int32_t>(size);
    numbers.insert(flags_.begin(), flags_.end());
    const auto call = [&] {
      // What follows the arguments is read as the lengths of the one-letter strings.
      std::array<void*, kMostArguments> pointers{};
      pointers.fill(std::bit_cast<void*>(uintptr_t{1}));
      const std::map<std::string, void*> arrays = {{"copy", copy.data()},
                                                   {"work", work.data()},
                                                   {"rwork", real_work.data()},
                                                   {"iwork", integer_work.data()},
                                                   {"unit", unit.data()}};
      for (size_t i = 0; i < arguments_.size(); ++i) {
        const std::string& word = arguments_[i];
        pointers[i] = std::isdigit(word[0]) != 0 ? data[word[0] - '0']
                      : arrays.contains(word)    ? arrays.at(word)
                                                 : &numbers.at(word);
      }
      call_fortran(function_, pointers, std::make_index_sequence<kMostArguments>());
    };
    if (contains(arguments_, "lwork")) {
      call();
      // The size comes back as a float, which may have been rounded down.
      numbers["lwork"] = static_cast<int32_t>(std::min(work[0] * 1.001 + 1, double{INT32_MAX}));
      work.resize(2 * static_cast<size_t>(numbers["lwork"]));
    }
    call();
    if (binding_.name != "geev" || ir::is_complex(dtype_)) return;
    for (const int side : {3, 4}) unpack_eigenvectors(sizes_.at('n'), reinterpret_cast<const T*>(data[2]), data[side]);
  }

  std::string symbol_;
  const Binding& binding_;
  DType dtype_;
  void* function_;
  int64_t batch_ = 1;
  std::vector<int64_t> bytes_;  ///< Of each buffer, for one matrix of the batch.
  std::map<char, int64_t> sizes_;
  std::map<std::string, char> flags_;
  std::vector<std::string> arguments_;
};

}  // namespace

RoutinePointer make_lapack_call(const ir::CallTarget& target, const std::vector<ir::Type>& operands,
                                const std::vector<ir::Type>& results) {
  std::vector<ir::Type> types = operands;
  append(types, results);
  for (const auto& [letter, dtype] :
       {std::pair{'s', DType::F32}, {'d', DType::F64}, {'c', DType::C64}, {'z', DType::C128}}) {
    // A later row for complex numbers overrides the general one.
    for (auto binding = kBindings.rbegin(); binding != kBindings.rend(); ++binding) {
      const std::string symbol = letter + std::string(binding->name);
      if (target.name != "lapack_" + symbol + "_ffi" || (binding->buffers[0] == 'c' && !ir::is_complex(dtype)))
        continue;
      return std::make_unique<LapackCall>(symbol, *binding, dtype, target, types);
    }
  }
  return nullptr;
}

}  // namespace hotforge::library
