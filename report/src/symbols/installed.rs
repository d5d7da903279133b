//! Finds the package that installed a file, in the records that pip and conda keep beside what they install.
//!
//! A folder is listed once, and a record is read at most once. Those whose names fit the file are read first, so the
//! others are read only for a file that is in none.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use super::debug_info::open_regular;
use crate::scripts::{package_of, top_level_name};

/// A script may lie beside millions of data files. No folder of packages is nearly that long.
const MOST_ENTRIES: usize = 20_000;

#[derive(Default)]
pub struct Installed {
    folders: HashMap<PathBuf, Records>,
    answers: HashMap<String, Option<String>>,
}

/// The records of what was installed into one folder.
struct Records {
    /// pip's `*.dist-info` folders, and the files in `conda-meta`.
    unread: Vec<PathBuf>,
    installers: Vec<Installer>,
    /// The place in `installers`, by the hash of a file's path from the folder.
    files: HashMap<u64, usize>,
}

enum Installer {
    Pip { is_editable: bool },
    Conda { name: String },
}

impl Installed {
    /// The value for `StackFrame::package`.
    pub fn package_of(&mut self, file: &str) -> Option<String> {
        if let Some(answer) = self.answers.get(file) {
            return answer.clone();
        }
        // A package may be made of links to a cache, so the path is tried as it is first.
        let path = Some(Path::new(file)).filter(|path| path.is_absolute())?;
        let answer = self.search(&without_dots(path)).or_else(|| self.search(&path.canonicalize().ok()?));
        self.answers.insert(file.to_owned(), answer.clone());
        answer
    }

    fn search(&mut self, file: &Path) -> Option<String> {
        file.ancestors().skip(1).find_map(|folder| {
            let inside = file.strip_prefix(folder).ok()?.to_str()?;
            let records = self.folders.entry(folder.to_owned()).or_insert_with(|| Records::of(folder));
            let name = match records.installer_of(inside)? {
                Installer::Pip { is_editable: true } => "",
                Installer::Pip { is_editable: false } => top_level_name(inside),
                Installer::Conda { name } => package_of(inside).unwrap_or(name),
            };
            Some(name.to_owned())
        })
    }
}

impl Records {
    fn of(folder: &Path) -> Records {
        let unread = entries(folder, "dist-info").chain(entries(&folder.join("conda-meta"), "json")).collect();
        Records { unread, installers: Vec::new(), files: HashMap::new() }
    }

    fn installer_of(&mut self, file: &str) -> Option<&Installer> {
        let (key, lower_case) = (hash_of(file), file.to_lowercase());
        if !self.files.contains_key(&key) {
            self.unread.sort_by_cached_key(|record| lower_case.contains(&name_in(record)));
        }
        while !self.files.contains_key(&key) {
            let record = self.unread.pop()?;
            let is_condas = record.extension().is_some_and(|ending| ending == "json");
            if let Some((installer, files)) = if is_condas { read_condas(&record) } else { read_pips(&record) } {
                self.files.extend(files.into_iter().map(|file| (file, self.installers.len())));
                self.installers.push(installer);
            }
        }
        self.installers.get(self.files[&key])
    }
}

fn entries(folder: &Path, ending: &'static str) -> impl Iterator<Item = PathBuf> + use<> {
    let paths = folder.read_dir().into_iter().flatten().take(MOST_ENTRIES).flatten().map(|entry| entry.path());
    paths.filter(move |path| path.extension().is_some_and(|it| it == ending))
}

/// `warp`, for `warp_lang-1.3.3.dist-info`.
fn name_in(record: &Path) -> String {
    let name = record.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.split(['-', '_']).next().unwrap_or_default().to_owned()
}

fn read_pips(folder: &Path) -> Option<(Installer, Vec<u64>)> {
    // A row is a path, a hash and a size. A path that has a comma is in quotes.
    let path_in = |row: &str| Some(hash_of(row.rsplitn(3, ',').nth(2)?.trim_matches('"')));
    let files = text_of(&folder.join("RECORD"))?.lines().filter_map(path_in).collect();
    let origin = text_of(&folder.join("direct_url.json")).and_then(|text| text.parse::<serde_json::Value>().ok());
    let is_editable = origin.is_some_and(|origin| origin["dir_info"]["editable"] == true);
    Some((Installer::Pip { is_editable }, files))
}

fn read_condas(file: &Path) -> Option<(Installer, Vec<u64>)> {
    #[derive(Deserialize)]
    struct Record {
        name: String,
        files: Vec<String>,
    }
    let Record { name, files } = serde_json::from_str(&text_of(file)?).ok()?;
    Some((Installer::Conda { name }, files.iter().map(|file| hash_of(file)).collect()))
}

fn text_of(file: &Path) -> Option<String> {
    let mut text = String::new();
    open_regular(file)?.read_to_string(&mut text).ok().map(|_| text)
}

fn hash_of(file: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    file.hash(&mut hasher);
    hasher.finish()
}

/// The loader names a library by the way that it found it, as in `site-packages/openmm/../../../libOpenMM.so`.
fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => _ = plain.pop(),
            _ => plain.push(part),
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Writes these files, and asks about each of `questions`.
    fn packages<const N: usize>(files: &[(&str, &str)], questions: [&str; N]) -> [String; N] {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = folder.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let mut installed = Installed::default();
        questions.map(|file| installed.package_of(folder.path().join(file).to_str().unwrap()).unwrap_or("-".into()))
    }

    #[test]
    fn only_what_pip_has_recorded_is_a_packages() {
        let files = [
            ("warp_lang-1.3.dist-info/RECORD", "warp/bin/warp.so,sha256=x,1\r\n\"warp/a,b.py\",,\r\n"),
            ("other-1.dist-info/RECORD", "six.py,,\n"),
            ("damaged-1.dist-info/METADATA", ""),
        ];
        let asked = ["warp/bin/warp.so", "warp/a,b.py", "six.py", "solve.py", "warp/mine.py"];
        assert_eq!(packages(&files, asked), ["warp", "warp", "six", "-", "-"]);
    }

    #[test]
    fn an_editable_package_is_the_users() {
        let files = [
            ("mine-1.dist-info/RECORD", "mine/_core.so,,\n"),
            ("mine-1.dist-info/direct_url.json", r#"{"dir_info": {"editable": true}}"#),
            ("built-1.dist-info/RECORD", "built/_core.so,,\n"),
            ("built-1.dist-info/direct_url.json", r#"{"dir_info": {}}"#),
        ];
        assert_eq!(packages(&files, ["mine/_core.so", "built/_core.so"]), ["", "built"]);
    }

    #[test]
    fn only_what_conda_has_recorded_is_a_packages() {
        let record =
            r#"{"name": "md-gpu", "files": ["lib/plugins/libGpu.so", "lib/python3.12/site-packages/md/_md.so"]}"#;
        let files = [("conda-meta/md-gpu-8.6-0.json", record), ("conda-meta/gpu-1-0.json", "{")];
        let asked = ["lib/python3.12/../plugins/libGpu.so", "lib/python3.12/site-packages/md/_md.so", "lib/libmine.so"];
        assert_eq!(packages(&files, asked), ["md-gpu", "md", "-"]);
    }
}
