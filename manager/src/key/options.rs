//! Reads build options, to find the include folders that they add and whether they make the compiler read other files.

use super::scan;
use crate::miss::Miss;
use clmem_os::files::path_from_bytes;
use std::path::PathBuf;

/// The prefixes of options that name no file.
const SELF_CONTAINED: &[&str] = &["-D", "-U", "-O", "-W", "-cl-", "-nv-", "-ze-", "-qcom-", "-spir-std="];

/// Adds the `-I` folders to `search`. Fails on an option that might read a file, like `-include`.
pub(super) fn read(options: &[u8], search: &mut Vec<PathBuf>) -> Result<(), Miss> {
    if options.is_empty() {
        return Ok(());
    }
    // The value of a `-D` option can contain `__TIME__` or `__has_include`, just as the source can.
    if !scan::includes(options)?.is_empty() {
        return Err(Miss::MacroInclude);
    }
    let mut words = split(options).into_iter();
    while let Some(word) = words.next() {
        match &word[..] {
            b"-I" => search.extend(words.next().map(|folder| path_from_bytes(&folder).into())),
            [b'-', b'I', folder @ ..] => search.push(path_from_bytes(folder).into()),
            b"-D" | b"-U" | b"-x" => drop(words.next()),
            word if is_self_contained(word) => {}
            _ => return Err(Miss::UnknownOption),
        }
    }
    // Some drivers take quotes and backslashes literally, so the folders that they would see are added as well.
    if options.iter().any(|byte| b"\"'\\".contains(byte)) {
        let mut words = options.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        while let Some(word) = words.next() {
            let folder = if word == b"-I" { words.next() } else { word.strip_prefix(b"-I") };
            search.extend(folder.map(|folder| path_from_bytes(folder).into()));
        }
    }
    Ok(())
}

fn is_self_contained(word: &[u8]) -> bool {
    let starts = |prefix: &str| word.starts_with(prefix.as_bytes());
    // "-fmodule-file=x" and "-fprofile-use" read files, and "-Wp,-include,x" passes any option to the preprocessor.
    let plain_flag = starts("-f") && !word.contains(&b'=') && !starts("-fprofile") && !starts("-fmodule");
    let passes_on = starts("-W") && word.contains(&b',');
    !passes_on && (matches!(word, b"-w" | b"-g") || plain_flag || SELF_CONTAINED.iter().any(|p| starts(p)))
}

/// Splits the options into words, treating quotes and backslashes as a shell would.
fn split(options: &[u8]) -> Vec<Vec<u8>> {
    let (mut words, mut word, mut quote) = (Vec::new(), Vec::new(), None);
    let mut bytes = options.iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => word.extend(bytes.next()),
            _ if quote == Some(byte) => quote = None,
            b'"' | b'\'' if quote.is_none() => quote = Some(byte),
            _ if quote.is_none() && byte.is_ascii_whitespace() => words.push(std::mem::take(&mut word)),
            _ => word.push(byte),
        }
    }
    words.push(word);
    words.retain(|word| !word.is_empty());
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folders(options: &str) -> Result<Vec<PathBuf>, Miss> {
        let mut search = Vec::new();
        read(options.as_bytes(), &mut search).map(|()| search)
    }

    #[test]
    fn finds_folders_in_order() {
        let found = folders("-Ia -D N=1 -cl-std=CL1.2 -w -Werror -I  b -fno-bin-source").unwrap();
        assert_eq!(found, ["a", "b"].map(PathBuf::from));
        assert_eq!(folders("-I \"my headers\"").unwrap()[0], PathBuf::from("my headers"));
    }

    #[test]
    fn refuses_what_might_read_a_file() {
        for options in ["-include a.h", "-isystem d", "@file", "-Wp,-include,a", "-fplugin=a", "-s a.cl"] {
            assert_eq!(folders(options), Err(Miss::UnknownOption), "{options}");
        }
        assert_eq!(folders("-DWHEN=__TIME__"), Err(Miss::TimeMacro));
        assert_eq!(folders("-DHAS=__has_include(<a.h>)"), Err(Miss::MacroInclude));
    }
}
