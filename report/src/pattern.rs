//! The patterns of `--library`, of suppression files and of the tables in `known`.
//! They follow LeakSanitizer's rules, which no glob crate does.

/// Whether `pattern` occurs in `name`. In a pattern, `*` stands for anything, `^` for the start and `$` for the end.
pub fn matches(pattern: &str, name: &str) -> bool {
    let (from_start, pattern) = pattern.strip_prefix('^').map_or((false, pattern), |rest| (true, rest));
    let (to_end, pattern) = pattern.strip_suffix('$').map_or((false, pattern), |rest| (true, rest));
    matches_anchored(pattern, name, from_start, to_end)
}

/// Whether `pattern` is the whole of `name`. In this pattern only `*` is special.
pub fn matches_whole(pattern: &str, name: &str) -> bool {
    // The tables try each of their patterns on each frame.
    let may_match = pattern.starts_with('*') || pattern.bytes().next() == name.bytes().next();
    may_match && matches_anchored(pattern, name, true, true)
}

fn matches_anchored(pattern: &str, mut name: &str, from_start: bool, to_end: bool) -> bool {
    let last = pattern.matches('*').count();
    for (at, part) in pattern.split('*').enumerate() {
        let rest = match (from_start && at == 0, to_end && at == last) {
            (true, true) => return name == part,
            (false, true) => return name.ends_with(part),
            (true, false) => name.strip_prefix(part),
            (false, false) => name.split_once(part).map(|(_, rest)| rest),
        };
        let Some(rest) = rest else { return false };
        name = rest;
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_in_leak_sanitizer() {
        for (pattern, name, expected) in [
            ("cache", "fill_cache_now", true),
            ("Cache", "fill_cache_now", false),
            ("fill*now", "fill_cache_now", true),
            ("now*fill", "fill_cache_now", false),
            ("^cache", "fill_cache", false),
            ("^fill_cache$", "fill_cache", true),
            ("^fill$", "fill_fill", false),
            (".so$", "/a.so/b.so", true),
            ("^ab*ba$", "aba", false),
            ("*", "x", true),
        ] {
            assert_eq!(matches(pattern, name), expected, "{pattern} in {name}");
        }
    }
}
