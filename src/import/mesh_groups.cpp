#include "import/mesh_groups.h"

namespace hotforge::import {
namespace {

struct Mesh {
  std::vector<std::string_view> names;
  Dims sizes;
  Dims devices;  ///< At each position.
};

/// Shardy's mesh maps names to sizes, and StableHLO's own lists a record for each axis.
Mesh read_mesh(const Attribute& mesh, int64_t count) {
  const Attribute& axes = mesh.get("axes");
  Mesh read{axes.names};
  int64_t total = 1;
  for (const Attribute* axis : axes.elements) {
    if (axes.names.empty()) read.names.push_back(axis->get("name").bytes);
    const int64_t size = read.sizes.emplace_back((axes.names.empty() ? axis->get("size") : *axis).integer());
    require(size > 0 && size <= count / total, "a mesh of shape {} does not fit {} devices", read.sizes, count);
    total *= size;
  }
  if (const Attribute* ids = mesh.find("device_ids")) read.devices = ids->integers();
  if (read.devices.empty()) read.devices = sequence(0, total);
  const auto exists = [&](int64_t id) { return id >= 0 && id < count; };
  require(length(read.devices) == total && std::ranges::all_of(read.devices, exists),
          "the device_ids {} do not fit a mesh of shape {} on {} devices", read.devices, read.sizes, count);
  return read;
}

}  // namespace

ir::Groups mesh_groups(const Attribute& groups, const Meshes& meshes, int64_t count) {
  const Attribute* given = &groups.get("mesh");
  if (given->kind == Attribute::Kind::String) {
    require(meshes.contains(given->bytes), "there is no mesh {}", given->bytes);
    given = meshes.at(given->bytes);
  }
  const Mesh mesh = read_mesh(*given, count);
  ir::Digits digits;
  for (const Attribute* axis : groups.get("axes").elements) {
    const std::string_view name = axis->get("name").bytes;
    for (const ir::Digit digit : digits_of_axis(mesh.names, mesh.sizes, name, axis->find("sub_axis_info"))) {
      require(!ir::overlaps(digits, digit), "the groups use the axis '{}' twice", name);
      digits.push_back(digit);
    }
  }
  ir::Groups rows;
  for (int64_t first = 0; first < length(mesh.devices); ++first) {
    if (ir::piece_of(digits, first) != 0) continue;
    Dims& row = rows.emplace_back();
    for (int64_t piece = 0; piece < ir::pieces(digits); ++piece)
      row.push_back(mesh.devices[ir::holder_of(digits, piece, first)]);
  }
  return rows;
}

ir::Digits digits_of_axis(const std::vector<std::string_view>& names, const Dims& sizes, std::string_view name,
                          const Attribute* part) {
  const int64_t position = index_of(names, name);
  require(position >= 0, "the mesh has no axis '{}'", name);
  const int64_t size = sizes[position];
  const Dims range = part != nullptr ? part->integers() : Dims{1, size};
  require(range.size() == 2 && range[0] > 0 && range[1] > 0 && size % range[0] == 0 && size / range[0] % range[1] == 0,
          "{} is not a part of the axis '{}'", range, name);
  return ir::digits_of(product(sublist(sizes, position, length(sizes))) / range[0] / range[1], range[1]);
}

}  // namespace hotforge::import
