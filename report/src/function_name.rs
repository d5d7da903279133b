//! A function's demangled name, which in C++ can have thousands of letters, and its short form.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

/// One frame is on many stacks. Its copies share the name, and the work of shortening it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct FunctionName(Arc<(String, OnceLock<String>)>);

impl FunctionName {
    pub fn short(&self) -> &str {
        self.0.1.get_or_init(|| short_function(self))
    }
}

impl Deref for FunctionName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0.0
    }
}

impl PartialEq for FunctionName {
    fn eq(&self, other: &FunctionName) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || **self == **other
    }
}

impl From<String> for FunctionName {
    fn from(name: String) -> FunctionName {
        FunctionName(Arc::new((name, OnceLock::new())))
    }
}

impl From<FunctionName> for String {
    fn from(name: FunctionName) -> String {
        name.to_string()
    }
}

/// A demangled name without its return type, template arguments and parameters.
pub fn short_function(name: &str) -> String {
    let name = name.replace("(anonymous namespace)::", "");
    let (mut short, mut depth, mut rest) = (String::new(), 0_usize, name.as_str());
    loop {
        if depth > 0 {
            rest = &rest[next_bracket_or_operator(rest)..];
        }
        let Some(letter) = rest.chars().next() else { break };
        let is_inside_word =
            || name[..name.len() - rest.len()].ends_with(|last: char| last.is_alphanumeric() || last == '_');
        let operator = if letter == 'o' && !is_inside_word() { operator_at(rest) } else { None };
        let token = operator.unwrap_or(&rest[..letter.len_utf8()]);
        rest = &rest[token.len()..];
        match token {
            "<" | "(" | "[" => depth += 1,
            ">" | ")" | "]" => depth = depth.saturating_sub(1),
            _ if depth > 0 => {}
            // The demangler puts the return type first, and qualifiers last.
            " " if rest.starts_with(['<', '[', '&']) || is_qualifier(rest) => {
                rest = rest.trim_start_matches("const").trim_start_matches("volatile").trim_start_matches('&');
            }
            " " => short.clear(),
            _ => short += token,
        }
    }
    short.trim_start_matches(':').to_owned()
}

/// Template arguments are most of a name, which can have thousands of letters.
fn next_bracket_or_operator(text: &str) -> usize {
    let is_next = |(at, letter): (usize, u8)| {
        matches!(letter, b'<' | b'(' | b'[' | b'>' | b')' | b']')
            || letter == b'o' && text[at..].starts_with("operator")
    };
    text.bytes().enumerate().position(is_next).unwrap_or(text.len())
}

fn is_qualifier(text: &str) -> bool {
    let mut rests = ["const", "volatile"].into_iter().filter_map(|word| text.strip_prefix(word));
    rests.any(|rest| !rest.starts_with(|letter: char| letter.is_alphanumeric() || letter == '_'))
}

/// The whole name of the operator that `text` starts with, such as `operator<<` or `operator new[]`.
fn operator_at(text: &str) -> Option<&str> {
    const SIGNS: [&str; 12] = ["()", "[]", "<=>", "<<=", ">>=", "->*", "<<", ">>", "<=", ">=", "->", "<"];
    let rest = text.strip_prefix("operator")?;
    let length = match SIGNS.iter().find(|sign| rest.starts_with(**sign)) {
        Some(sign) => sign.len(),
        None if rest.starts_with(' ') => rest.find(['(', '<']).unwrap_or(rest.len()),
        None if rest.starts_with('>') => 1,
        None => rest.find(|letter| !"+-*/%^&|~!=,".contains(letter)).unwrap_or(rest.len()),
    };
    (length > 0).then(|| &text[.."operator".len() + length])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_templates_and_parameters() {
        for (long, short) in [
            ("main", "main"),
            ("void ns::run<std::vector<int> >(int, char const*) const", "ns::run"),
            ("(anonymous namespace)::Cache::get(int) [clone .cold]", "Cache::get"),
            ("Vec<float>::operator<<(int)", "Vec::operator<<"),
            ("Vec<float> const& Vec<float>::operator=<Sum<int> >(Sum<int> const&)", "Vec::operator="),
            ("bool operator< <int>(A<int>, A<int>)", "operator<"),
            ("Ptr::operator->() const &", "Ptr::operator->"),
            ("Vec::operator float() const", "Vec::operator float"),
            ("solve()::{lambda(int)#1}::operator()(int) const", "solve::{lambda#1}::operator()"),
            ("A::get() const::{lambda()#1}::operator()() const", "A::get::{lambda#1}::operator()"),
            ("unsigned long constant_operators(int)", "constant_operators"),
        ] {
            assert_eq!(short_function(long), short);
        }
    }
}
