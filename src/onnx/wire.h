#pragma once

#include <protozero/pbf_reader.hpp>

#include "support/containers.h"
#include "support/error.h"

namespace hotforge::onnx {

/// A walk over the fields of a protobuf message that checks their wire types, which protozero only asserts.
class Fields {
 public:
  explicit Fields(std::string_view bytes) : reader_(bytes.data(), bytes.size()) {}

  /// Moves on, skipping a field that was not read. Returns false at the end.
  bool next() {
    if (unread_) reader_.skip();
    unread_ = reader_.next();
    number_ = reader_.tag();
    return unread_;
  }

  bool is(uint32_t number) const { return number_ == number; }

  int64_t integer() { return take(Wire::varint).get_int64(); }

  std::string_view bytes() {
    const protozero::data_view view = take(Wire::length_delimited).get_view();
    return {view.data(), view.size()};
  }

  /// Appends a repeated field, which may come packed or one by one.
  void integers(Dims& list) {
    if (reader_.wire_type() != Wire::length_delimited) return list.push_back(integer());
    for (const int64_t entry : take(Wire::length_delimited).get_packed_int64()) list.push_back(entry);
  }

  /// The little-endian bytes of a repeated field of floats or doubles.
  std::string_view fixed() {
    if (reader_.wire_type() == Wire::length_delimited) return bytes();
    const char* start = reader_.data().data();
    reader_.wire_type() == Wire::fixed32 ? take(Wire::fixed32).skip() : take(Wire::fixed64).skip();
    return {start, reader_.data().data()};
  }

 private:
  using Wire = protozero::pbf_wire_type;

  protozero::pbf_reader& take(Wire expected) {
    if (reader_.wire_type() != expected) throw protozero::unknown_pbf_wire_type_exception();
    unread_ = false;
    return reader_;
  }

  protozero::pbf_reader reader_;
  uint32_t number_ = 0;  // With assertions on, protozero forgets it once the field is read.
  bool unread_ = false;
};

}  // namespace hotforge::onnx
