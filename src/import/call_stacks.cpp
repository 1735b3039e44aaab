#include "import/call_stacks.h"

#include <vector>

namespace hotforge::import {
namespace {

/// What lies above `explain` only asked for the report.
enum class Owner : uint8_t { Unknown, User, Package, Explain };

Owner owner_of(Location place) {
  thread_local std::vector<Owner> owners;
  if (owners.size() <= place.file) owners.resize(place.file + 1);
  Owner& owner = owners[place.file];
  if (owner != Owner::Unknown) return owner;
  const std::string name = place.file_name();
  if (name.ends_with("hotforge/_explain.py")) return owner = Owner::Explain;
  const auto has = [&](std::string_view part) { return name.find(part) != std::string::npos; };
  return owner = has("/site-packages/") || has("/dist-packages/") || has("/lib/python3") ? Owner::Package : Owner::User;
}

}  // namespace

Location telling_place(Location inner, Location outer) {
  if (!inner.known() || !outer.known()) return inner.known() ? inner : outer;
  return owner_of(inner) == Owner::Package && owner_of(outer) == Owner::User ? outer : inner;
}

}  // namespace hotforge::import
