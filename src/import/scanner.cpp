#include "import/scanner.h"

#include <charconv>

namespace hotforge::import {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
bool is_word_part(char c) { return is_letter(c) || is_digit(c) || c == '.' || c == '$'; }
bool is_hex_digit(char c) { return is_digit(c) || (c >= 'a' && c <= 'f') || (c >= 'A' && c <= 'F'); }

}  // namespace

char hex_byte(std::string_view digits) {
  require(digits.size() >= 2 && is_hex_digit(digits[0]) && is_hex_digit(digits[1]), "expected two hexadecimal digits");
  const auto value = [](char c) { return is_digit(c) ? c - '0' : (c | 0x20) - 'a' + 10; };
  return static_cast<char>(value(digits[0]) << 4 | value(digits[1]));
}

Scanner::Scanner(std::string_view text, std::string_view file_name) : text_(text), file_(Location::intern(file_name)) {
  if (text_.starts_with("\xef\xbb\xbf")) text_.remove_prefix(3);
  while (text_.ends_with('\0')) text_.remove_suffix(1);
}

char Scanner::peek() {
  for (bool in_comment = false; position_ < text_.size(); ++position_) {
    const char c = text_[position_];
    if (c == '\n' || c == '\r') {
      in_comment = false;
      line_ += static_cast<int>(!text_.substr(position_).starts_with("\r\n"));
      line_start_ = position_ + 1;
    } else if (c == '/' && text_.substr(position_).starts_with("//")) {
      in_comment = true;
    } else if (!in_comment && c != ' ' && c != '\t') {
      return c;
    }
  }
  return 0;
}

bool Scanner::at(std::string_view token) { return peek() == token[0] && text_.substr(position_).starts_with(token); }

bool Scanner::accept(std::string_view token) {
  if (!at(token)) return false;
  position_ += token.size();
  return true;
}

void Scanner::expect(std::string_view token) {
  if (!accept(token)) expected(fmt::format("'{}'", token));
}

bool Scanner::accept_word(std::string_view keyword) {
  if (!at(keyword)) return false;
  const size_t end = position_ + keyword.size();
  return (end == text_.size() || !is_word_part(text_[end])) && accept(keyword);
}

bool Scanner::at_word() { return is_letter(peek()); }
bool Scanner::at_number() { return is_digit(peek()) || (peek() == '-' && !at("->")); }

bool Scanner::at_key() {
  if (!at_word()) return false;
  Scanner ahead = *this;
  ahead.word();
  return ahead.at("=");
}

std::string_view Scanner::take_while(bool (*belongs)(char)) {
  const size_t start = position_;
  while (belongs(current())) ++position_;
  return text_.substr(start, position_ - start);
}

std::string_view Scanner::word() {
  if (!at_word()) expected("a name");
  return take_while(is_word_part);
}

std::string_view Scanner::suffix() {
  const std::string_view name = take_while([](char c) { return is_word_part(c) || c == '-'; });
  if (name.empty()) expected("a name");
  return name;
}

std::string_view Scanner::number() {
  peek();
  const size_t start = position_;
  if (current() == '-') ++position_;
  if (text_.substr(position_).starts_with("0x")) {
    position_ += 2;
    take_while(is_hex_digit);
  } else {
    if (take_while(is_digit).empty()) expected("a number");
    take_while([](char c) { return is_digit(c) || c == '.'; });
    if (current() == 'e' || current() == 'E') {
      ++position_;
      if (current() == '+' || current() == '-') ++position_;
      take_while(is_digit);
    }
  }
  return text_.substr(start, position_ - start);
}

int64_t Scanner::integer() {
  peek();
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text_.data() + position_, text_.data() + text_.size(), value);
  if (error != std::errc()) expected("an integer of 64 bits at most");
  position_ = end - text_.data();
  return value;
}

std::string Scanner::string() {
  expect("\"");
  std::string value;
  for (;;) {
    value += take_while([](char c) { return c != '"' && c != '\\' && c != '\n' && c != 0; });
    if (current() != '\\') break;
    ++position_;
    const char escaped = current();
    if (escaped == '"' || escaped == '\\' || escaped == 'n' || escaped == 't') {
      value += escaped == 'n' ? '\n' : escaped == 't' ? '\t' : escaped;
      ++position_;
    } else {
      value += hex_byte(text_.substr(position_));
      position_ += 2;
    }
  }
  if (current() != '"') expected("the end of the string");
  ++position_;
  return value;
}

void Scanner::skip_group() {
  int64_t depth = 0;
  do {
    const char c = peek();
    if (c == 0) expected("a closing bracket");
    if (c == '"') {
      string();
    } else if (!accept("->")) {
      depth += static_cast<int>(c == '(' || c == '[' || c == '{' || c == '<') -
               static_cast<int>(c == ')' || c == ']' || c == '}' || c == '>');
      ++position_;
    }
  } while (depth > 0);
}

Location Scanner::location() {
  peek();
  return {file_, line_, static_cast<uint32_t>(position_ - line_start_ + 1)};
}

void Scanner::expected(std::string_view what) {
  if (at_end()) fail("expected {}, found the end of the text", what);
  std::string found(text_.substr(position_, 20));
  found.resize(std::min(found.size(), found.find_first_of("\r\n")));
  for (char& c : found) c = c < ' ' || c > '~' ? '?' : c;
  fail("expected {}, found '{}'", what, found);
}

}  // namespace hotforge::import
