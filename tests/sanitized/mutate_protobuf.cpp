#include "mutate_protobuf.h"

#include <array>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <vector>

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);  // NOLINT(readability-identifier-naming)

namespace hotforge::tests {
namespace {

using Wire = protozero::pbf_wire_type;

std::vector<std::string> split_fields(std::string_view bytes) {
  std::vector<std::string> fields;
  try {
    protozero::pbf_reader reader(bytes.data(), bytes.size());
    for (const char* start = bytes.data(); reader.next(); start = reader.data().data()) {
      reader.skip();
      fields.emplace_back(start, reader.data().data());
    }
  } catch (const protozero::exception&) {
    fields.clear();
  }
  return fields;
}

int64_t other_number(int64_t old, std::minstd_rand& random) {
  constexpr std::array<int64_t, 8> kEdges = {0,         -1,        INT32_MAX,        INT32_MIN,
                                             INT64_MAX, INT64_MIN, int64_t{1} << 32, int64_t{1} << 53};
  const auto small = static_cast<int64_t>(random() % 9) - 4;
  const std::array choices = {small, static_cast<int64_t>(static_cast<uint64_t>(old) + small),
                              static_cast<int64_t>(random() % 28), kEdges[random() % kEdges.size()]};
  return choices[random() % choices.size()];
}

std::string mutate_bytes(std::string bytes, std::minstd_rand& random) {
  if (!bytes.empty() && bytes.size() % 8 == 0 && random() % 2 == 0) {
    const int64_t number = other_number(0, random);
    return bytes.replace(random() % (bytes.size() / 8) * 8, 8, reinterpret_cast<const char*>(&number), 8);
  }
  const size_t size = bytes.size();
  bytes.resize(size + 16);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
  return bytes;
}

std::string mutate_field(std::string field, std::minstd_rand& random) {
  protozero::pbf_reader reader(field);
  reader.next();
  const protozero::pbf_tag_type tag = reader.tag();
  std::string changed;
  if (reader.wire_type() == Wire::varint) {
    protozero::pbf_writer(changed).add_int64(tag, other_number(reader.get_int64(), random));
  } else if (reader.wire_type() == Wire::length_delimited) {
    const std::string inner = reader.get_bytes();
    const std::optional<std::string> message = mutate_protobuf(inner, random);
    protozero::pbf_writer(changed).add_bytes(tag, message ? *message : mutate_bytes(inner, random));
  } else {
    field[field.size() - 1 - random() % 4] = static_cast<char>(random());
    return field;
  }
  return changed;
}

}  // namespace

std::optional<std::string> mutate_protobuf(std::string_view bytes, std::minstd_rand& random) {
  std::vector<std::string> fields = split_fields(bytes);
  if (fields.empty()) return std::nullopt;
  // Of two fields the longer, so that the graph gets more attention than the producer's name.
  std::string* field = &fields[random() % fields.size()];
  if (std::string& other = fields[random() % fields.size()]; other.size() > 4 * field->size()) field = &other;
  const uint64_t action = random() % 24;
  *field = action == 0 ? "" : action == 1 ? *field + *field : mutate_field(*field, random);
  std::string message;
  for (const std::string& piece : fields) message += piece;
  return message;
}

}  // namespace hotforge::tests
