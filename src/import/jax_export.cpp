#include "import/jax_export.h"

#include <flatbuffers/flatbuffers.h>

#include <charconv>

#include "import/byte_stream.h"
#include "import/module.h"
#include "support/text.h"

namespace hotforge::import {
namespace {

using flatbuffers::Offset;
using flatbuffers::String;
using flatbuffers::Table;
using flatbuffers::Vector;
using ir::DType;

// Field numbers of JAX's serialization.fbs.
namespace exported {
enum : uint8_t { kInputs = 3, kPlatforms = 9, kModule = 13, kKeptInputs = 15, kDistinctTypes = 19, kInputTypes = 22 };
}
namespace value { enum : uint8_t { kShape = 1, kDType = 2 }; }

struct Element {
  DType dtype;
  int64_t key_words = 0;  ///< A random key is that many integers, on a last axis.
};

/// By JAX's numbers. Its float0, number 22, is held as booleans.
// clang-format off
constexpr auto kElements = std::to_array<Element>({
    {DType::Bool}, {DType::I8}, {DType::I16}, {DType::I32}, {DType::I64}, {DType::U8}, {DType::U16}, {DType::U32},
    {DType::U64}, {DType::F16}, {DType::F32}, {DType::F64}, {DType::C64}, {DType::C128}, {DType::BF16}, {DType::I4},
    {DType::U4}, {DType::F8E4M3B11FNUZ}, {DType::F8E4M3FN}, {DType::F8E4M3FNUZ}, {DType::F8E5M2}, {DType::F8E5M2FNUZ},
    {DType::Bool}, {DType::F8E4M3}, {DType::F8E3M4}, {DType::F8E8M0FNU}, {DType::F4E2M1FN},
    {DType::U32, 2}, {DType::U32, 4}, {DType::U32, 4}});
// clang-format on

/// Checks each part of the file as it reads it.
class Reader {
 public:
  explicit Reader(std::string_view bytes)
      : start_(reinterpret_cast<const uint8_t*>(bytes.data())), verifier_(start_, bytes.size()) {}

  JaxExport read() {
    check(verifier_.VerifyOffset(0) != 0);
    const Table& root = open(flatbuffers::GetRoot<Table>(start_));
    const Vector<uint8_t>* module = vector<uint8_t>(root, exported::kModule);
    check(module != nullptr);
    JaxExport contents{{reinterpret_cast<const char*>(module->data()), module->size()}};
    // Newer files list each distinct type once.
    const Dims positions = numbers<uint32_t>(root, exported::kInputTypes);
    const std::vector<DeclaredInput> types =
        inputs(root, positions.empty() ? exported::kInputs : exported::kDistinctTypes);
    if (positions.empty()) contents.inputs = types;
    for (const int64_t position : positions) contents.inputs.push_back(checked_entry(types, position, "type"));
    contents.kept_inputs = numbers<uint16_t>(root, exported::kKeptInputs);
    for (const int64_t position : contents.kept_inputs) check(position < length(contents.inputs));
    if (const std::vector<std::string_view> platforms = strings(root, exported::kPlatforms); platforms.size() > 1) {
      const int64_t cpu = index_of(platforms, "cpu");
      contents.platform = cpu >= 0 ? cpu : std::max<int64_t>(0, index_of(platforms, "hotforge"));
    }
    return contents;
  }

 private:
  static void check(bool holds) { require(holds, "this is not StableHLO, nor a whole file from jax.export"); }

  const Table& open(const Table* table) {
    check(table->VerifyTableStart(verifier_) && verifier_.EndTable());
    return *table;
  }

  template <class T>
  const Vector<T>* vector(const Table& table, uint8_t field) {
    const flatbuffers::voffset_t offset = flatbuffers::FieldIndexToOffset(field);
    check(table.VerifyOffset(verifier_, offset));
    const auto* items = table.GetPointer<const Vector<T>*>(offset);
    check(verifier_.VerifyVector(items));
    return items;
  }

  template <class T>
  Dims numbers(const Table& table, uint8_t field) {
    const Vector<T>* items = vector<T>(table, field);
    return items != nullptr ? Dims(items->begin(), items->end()) : Dims{};
  }

  std::vector<std::string_view> strings(const Table& table, uint8_t field) {
    const auto* items = vector<Offset<String>>(table, field);
    check(verifier_.VerifyVectorOfStrings(items));
    std::vector<std::string_view> texts;
    for (uint32_t i = 0; items != nullptr && i < items->size(); ++i) texts.push_back(items->Get(i)->string_view());
    return texts;
  }

  std::vector<DeclaredInput> inputs(const Table& table, uint8_t field) {
    const auto* items = vector<Offset<Table>>(table, field);
    std::vector<DeclaredInput> list;
    for (uint32_t i = 0; items != nullptr && i < items->size(); ++i) list.push_back(input(open(items->Get(i))));
    return list;
  }

  DeclaredInput input(const Table& table) {
    const flatbuffers::voffset_t offset = flatbuffers::FieldIndexToOffset(value::kDType);
    check(table.VerifyField<uint8_t>(verifier_, offset, 1));
    const Element element = checked_entry(kElements, table.GetField<uint8_t>(offset, 0), "element type");
    DeclaredInput declared{{element.dtype, {}}};
    for (const std::string_view text : strings(table, value::kShape)) {
      require(declared.type.rank() < ir::kMaxRank, "an input is past the limit of rank {}", ir::kMaxRank);
      int64_t size = kOpenSize;
      const bool is_number = std::from_chars(text.begin(), text.end(), size).ptr == text.end() && size >= 0;
      declared.type.dims.push_back(is_number ? size : kOpenSize);
      declared.size_names.push_back(is_number ? "" : printable(text.substr(0, kLongestName)));
    }
    if (element.key_words > 0) declared.type.dims.push_back(element.key_words);
    return declared;
  }

  static constexpr size_t kLongestName = 200;

  const uint8_t* start_;
  flatbuffers::Verifier verifier_;
};

}  // namespace

/// It has no magic number. It opens with a small offset, whose upper bytes are zeros that no text has.
bool is_jax_export(std::string_view bytes) {
  return bytes.size() > 8 && bytes.size() < FLATBUFFERS_MAX_BUFFER_SIZE && bytes[2] == 0 && bytes[3] == 0;
}

JaxExport read_jax_export(std::string_view bytes) { return Reader(bytes).read(); }

}  // namespace hotforge::import
