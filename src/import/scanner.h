#pragma once

#include <string>
#include <string_view>

#include "support/error.h"

namespace hotforge::import {

/// The tokens of MLIR text. Each call first skips space and comments.
class Scanner {
 public:
  Scanner(std::string_view text, std::string_view file_name);

  /// The next character, or 0 at the end.
  char peek();
  bool at_end() { return peek() == 0 && position_ >= text_.size(); }
  bool at(std::string_view token);
  bool accept(std::string_view token);
  void expect(std::string_view token);
  /// Accepts `keyword` only as a whole word.
  bool accept_word(std::string_view keyword);
  bool at_word();
  bool at_number();
  /// Whether a word or string comes next and is followed by `=`.
  bool at_key();

  std::string_view word();
  /// The name after `%`, `^` or `#`, which may start with a digit or hold a dash.
  std::string_view suffix();
  std::string_view number();
  int64_t integer();
  std::string string();
  /// Skips from an opening bracket of any kind to its partner.
  void skip_group();

  Location location();
  [[noreturn]] void expected(std::string_view what);

  /// Calls `item` for each entry of a comma-separated list, and consumes the closing token.
  template <class Item>
  void list_until(std::string_view closing, Item item) {
    if (accept(closing)) return;
    do item();
    while (accept(","));
    expect(closing);
  }

 private:
  char current() const { return position_ < text_.size() ? text_[position_] : '\0'; }
  std::string_view take_while(bool (*belongs)(char));

  std::string_view text_;
  size_t position_ = 0;
  uint32_t file_;
  uint32_t line_ = 1;
  size_t line_start_ = 0;
};

/// The byte that two hexadecimal digits spell.
char hex_byte(std::string_view digits);

}  // namespace hotforge::import
