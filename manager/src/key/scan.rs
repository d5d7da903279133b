//! Finds every header that a text could name, without running a preprocessor.
//!
//! A missed header would let the cache return stale code, while an extra one costs only a look at a file. So a
//! directive counts even inside a block comment or a branch that is never compiled.

use crate::miss::Miss;
use memchr::{memchr, memchr_iter, memchr2_iter, memmem};
use std::borrow::Cow;

const TIME_MACROS: [&[u8]; 3] = [b"__TIME__", b"__DATE__", b"__TIMESTAMP__"];
const FILE_TESTS: [&[u8]; 3] = [b"__has_include", b"__has_include_next", b"__has_embed"];
const DIRECTIVES: [&[u8]; 4] = [b"include", b"include_next", b"import", b"embed"];

/// The names of the headers, without their quotes or angle brackets. Fails if the text cannot be cached at all.
pub(super) fn includes(text: &[u8]) -> Result<Vec<Vec<u8>>, Miss> {
    let mut names = Vec::new();
    scan(&join_lines(text), &mut names)?;
    // Only some language versions have trigraphs, so the text is scanned both with and without them.
    if memchr_iter(b'?', text).any(|at| text.get(at + 1) == Some(&b'?')) {
        scan(&join_lines(&replace_trigraphs(text)), &mut names)?;
    }
    Ok(names)
}

fn scan(text: &[u8], names: &mut Vec<Vec<u8>>) -> Result<(), Miss> {
    let mut pastes_tokens = false;
    for at in memchr2_iter(b'#', b'%', text) {
        let Some(rest) = after_hash(&text[at..]) else { continue };
        pastes_tokens |= after_hash(rest).is_some();
        if starts_line(&text[..at]) {
            let (directive, rest) = word(skip_blanks(rest));
            if DIRECTIVES.contains(&directive) {
                names.push(header_name(rest)?);
            }
        }
    }
    for at in memchr_iter(b'_', text).filter(|&at| text.get(at + 1) == Some(&b'_')) {
        if at > 0 && is_word(text[at - 1]) {
            continue;
        }
        let (name, rest) = word(&text[at..]);
        // If the text uses `##`, the start of a name could be pasted together with its end.
        let could_be = |whole: &&[u8]| *whole == name || pastes_tokens && whole.starts_with(name);
        if TIME_MACROS.iter().any(could_be) {
            return Err(Miss::TimeMacro);
        } else if FILE_TESTS.contains(&name) {
            match skip_blanks(rest).strip_prefix(b"(") {
                Some(argument) => names.push(header_name(argument)?),
                None if is_existence_test(&text[..at]) => {}
                None => return Err(Miss::MacroInclude),
            }
        } else if FILE_TESTS.iter().any(could_be) {
            return Err(Miss::MacroInclude);
        }
    }
    // Inline assembly can include a file too, and such files are not followed.
    match memmem::find(text, b".incbin") {
        Some(_) => Err(Miss::UnreadableHeader),
        None => Ok(()),
    }
}

/// The text after a leading `#`, which may also be spelled `%:`.
fn after_hash(text: &[u8]) -> Option<&[u8]> {
    text.strip_prefix(b"#").or_else(|| text.strip_prefix(b"%:"))
}

/// Whether a `#` that follows `before` may be the first token of its line.
fn starts_line(before: &[u8]) -> bool {
    // Compilers skip a byte order mark, NULs and Unicode's spaces, so only visible ASCII counts as an earlier token.
    let last = before.iter().rposition(|&byte| byte.is_ascii_graphic() || is_newline(byte));
    last.is_none_or(|at| is_newline(before[at]) || before[..=at].ends_with(b"*/"))
}

/// Whether `before` ends as in `#ifdef NAME` or `defined(NAME)`.
fn is_existence_test(before: &[u8]) -> bool {
    let before = before.trim_ascii_end();
    let before = before.strip_suffix(b"(").unwrap_or(before).trim_ascii_end();
    [&b"defined"[..], b"ifdef", b"ifndef"].iter().any(|test| before.ends_with(test))
}

fn header_name(text: &[u8]) -> Result<Vec<u8>, Miss> {
    let (close, rest) = match skip_blanks(text) {
        [b'"', rest @ ..] => (b'"', rest),
        [b'<', rest @ ..] => (b'>', rest),
        _ => return Err(Miss::MacroInclude),
    };
    Ok(rest.iter().copied().take_while(|&byte| byte != close && !is_newline(byte)).collect())
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

fn is_newline(byte: u8) -> bool {
    byte == b'\n' || byte == b'\r'
}

fn word(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|&byte| !is_word(byte)).unwrap_or(text.len()))
}

/// Skips spaces and block comments, up to the end of the line.
fn skip_blanks(mut text: &[u8]) -> &[u8] {
    loop {
        text = match text {
            [b'/', b'*', rest @ ..] => memmem::find(rest, b"*/").map_or(&[], |end| &rest[end + 2..]),
            [byte, rest @ ..] if !byte.is_ascii_graphic() && !is_newline(*byte) => rest,
            _ => return text,
        }
    }
}

/// Removes each backslash that ends a line, with the line break.
fn join_lines(text: &[u8]) -> Cow<'_, [u8]> {
    if memchr(b'\\', text).is_none() {
        return text.into();
    }
    let (mut joined, mut rest) = (Vec::with_capacity(text.len()), text);
    while let Some(at) = memchr(b'\\', rest) {
        joined.extend_from_slice(&rest[..at]);
        rest = &rest[at + 1..];
        let spaces = rest.iter().take_while(|byte| b" \t\x0b\x0c".contains(byte)).count();
        match &rest[spaces..] {
            [b'\r', b'\n', next @ ..] | [b'\n', b'\r', next @ ..] | [b'\n' | b'\r', next @ ..] => rest = next,
            _ => joined.push(b'\\'),
        }
    }
    joined.extend_from_slice(rest);
    joined.into()
}

/// Replaces the two trigraphs that can make a directive.
fn replace_trigraphs(mut text: &[u8]) -> Vec<u8> {
    let mut replaced = Vec::with_capacity(text.len());
    loop {
        let (byte, rest) = match text {
            [b'?', b'?', b'=', rest @ ..] => (b'#', rest),
            [b'?', b'?', b'/', rest @ ..] => (b'\\', rest),
            [byte, rest @ ..] => (*byte, rest),
            [] => return replaced,
        };
        replaced.push(byte);
        text = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_every_spelling_of_an_include() {
        for text in [
            "#include \"a.h\"",
            "x\n  #  include<a.h> // why",
            "x\r#include \"a.h\"\r",
            "\u{feff}#include \"a.h\"",
            "/* a\n b */ # /* c\n */ include /* d */ \"a.h\"",
            "#inc\\\nlude \\ \r\n\"a\\\n.h\"",
            "%:include \"a.h\"",
            "??=inc??/\nlude \"a.h\"",
            "#include_next <a.h>",
            "#import \"a.h\"",
            "#if 0\ndon't\n#else\n#include \"a.h\"\n#endif",
            "#if defined(__has_include) && __has_include ( \"a.h\" )",
        ] {
            assert_eq!(includes(text.as_bytes()), Ok(vec![b"a.h".to_vec()]), "{text:?}");
        }
    }

    #[test]
    fn ordinary_code_names_nothing() {
        let text = b"// #include this\n#define S(include) #include\n__kernel void MY__TIME__(a##b % c)";
        assert_eq!(includes(text), Ok(vec![]));
    }

    #[test]
    fn gives_up_on_what_it_cannot_follow() {
        for (text, reason) in [
            ("#include NAME", Miss::MacroInclude),
            ("#if __has_include(NAME)", Miss::MacroInclude),
            ("#define HAS __has_include", Miss::MacroInclude),
            ("char t[] = __TIME__;", Miss::TimeMacro),
            ("__DA\\\nTE__", Miss::TimeMacro),
            ("__TIMESTAMP__", Miss::TimeMacro),
            ("#define J(a, b) a##b\nJ(__TI, ME__)", Miss::TimeMacro),
        ] {
            assert_eq!(includes(text.as_bytes()), Err(reason), "{text:?}");
        }
    }
}
