#include "import/text_locations.h"

#include <utility>

#include "import/call_stacks.h"

namespace hotforge::import {

int32_t TextLocations::read(Scanner& in) {
  if (!in.accept_word("loc")) return -1;
  Scanner ahead = in;
  in.skip_group();
  Entry& entry = entries_.emplace_back();
  for (int depth = 0; !entry.place.known();) {
    if (ahead.accept("#")) {
      entry.aliases.push_back(ahead.suffix());
    } else if (ahead.at("\"")) {
      const std::string text = ahead.string();
      if (!ahead.accept(":")) continue;
      entry.place = {Location::intern(text), static_cast<uint32_t>(ahead.integer())};
      if (ahead.accept(":")) entry.place.column = static_cast<uint32_t>(ahead.integer());
    } else if (ahead.at("<")) {
      ahead.skip_group();
    } else if (ahead.at_word()) {
      ahead.word();
    } else if (ahead.accept("(") || ahead.accept("[")) {
      ++depth;
    } else if (!ahead.accept(",") && (!(ahead.accept(")") || ahead.accept("]")) || --depth == 0)) {
      break;
    }
  }
  return static_cast<int32_t>(entries_.size()) - 1;
}

bool TextLocations::read_alias(Scanner& in) {
  Scanner ahead = in;
  if (!ahead.accept("#")) return false;
  const std::string_view name = ahead.suffix();
  const int32_t number = ahead.accept("=") ? read(ahead) : -1;
  if (number < 0) return false;
  aliases_[name] = number;
  in = ahead;
  return true;
}

Location TextLocations::resolve(int32_t number, int depth) {
  Location found;
  // Each entry is looked into once, so a circle ends.
  for (const std::string_view name : std::exchange(entries_[number].aliases, {})) {
    const auto alias = aliases_.find(name);
    if (alias == aliases_.end() || depth >= kMaxNesting) continue;
    found = telling_place(found, resolve(alias->second, depth + 1));
  }
  return entries_[number].place = telling_place(found, entries_[number].place);
}

void TextLocations::resolve(Block& block) {
  for (Operation& op : block.operations) {
    if (op.location_number >= 0) op.source = resolve(op.location_number, 0);
    for (Block& region : op.regions) resolve(region);
  }
}

}  // namespace hotforge::import
