//! What the name of a Python file says: whose code it is, and what to call it.

use crate::words::file_name;

/// How the interactive prompts and IPython's magics name what the user has typed.
const TYPED: [&str; 6] = ["<stdin", "<python-input-", "<ipython-input-", "<timed ", "<magic-", "<doctest "];
/// The commands that installers write only import a function and call it, in fewer lines than this.
const LAUNCHER_LINES: u32 = 12;

/// Where a frame of Python code comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeOrigin<'f> {
    User,
    /// An installed package with this name.
    Package(&'f str),
    /// The standard library, clmem's own package, or the launcher of an installed command.
    Runtime,
    /// Text that was compiled at run time. `python -c` does that, and so do libraries that write their own functions.
    Generated,
}

impl<'f> CodeOrigin<'f> {
    pub fn of(file: &'f str, function: &str, line: u32) -> CodeOrigin<'f> {
        let is_standard = ["/lib/python3.", "/lib64/python3.", "<frozen "].iter().any(|part| file.contains(part));
        let is_command = file.rsplit_once("/bin/").is_some_and(|(_, name)| !name.contains(['/', '.']));
        match package_of(file) {
            Some(package) => CodeOrigin::in_package(package),
            None if is_standard || is_command && function == "<module>" && line < LAUNCHER_LINES => CodeOrigin::Runtime,
            None if file.starts_with('<') && !TYPED.iter().any(|start| file.starts_with(start)) => {
                CodeOrigin::Generated
            }
            None => CodeOrigin::User,
        }
    }

    pub fn in_package(name: &'f str) -> CodeOrigin<'f> {
        if name == "clmem" { CodeOrigin::Runtime } else { CodeOrigin::Package(name) }
    }
}

/// The package of a script or an extension module in one of Python's own folders for packages. Those need no record,
/// and the system's packages have none.
pub fn package_of(file: &str) -> Option<&str> {
    let (_, path) = ["/site-packages/", "/dist-packages/"].into_iter().find_map(|folder| file.rsplit_once(folder))?;
    Some(top_level_name(path))
}

/// What a file is imported as, or the package that it is part of. `path` starts in a folder for packages.
pub fn top_level_name(path: &str) -> &str {
    path.split(['/', '.']).next().unwrap_or(path)
}

/// The number under which a Jupyter kernel has compiled a cell. It is a hash of the cell's text.
pub fn hash_of_cell(file: &str) -> Option<&str> {
    let (folder, name) = file.rsplit_once('/')?;
    name.strip_suffix(".py").filter(|_| file_name(folder).starts_with("ipykernel_"))
}

/// `history.py`, `In[3]` or `cell 2874913`
pub fn short_file(file: &str) -> String {
    let prompt = file.strip_prefix("<ipython-input-").and_then(|rest| rest.split_once('-'));
    match (prompt, hash_of_cell(file)) {
        (Some((count, _)), _) => format!("In[{count}]"),
        (None, Some(hash)) => format!("cell {hash}"),
        (None, None) => file_name(file).to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_files_name_tells_whose_code_it_is() {
        for (file, line, expected) in [
            ("/src/solve.py", 8, CodeOrigin::User),
            ("/src/bin/solve", 80, CodeOrigin::User),
            ("/tmp/ipykernel_12/345.py", 1, CodeOrigin::User),
            ("<ipython-input-3-ab12>", 1, CodeOrigin::User),
            ("/env/lib/python3.12/site-packages/tinygrad/tensor.py", 1, CodeOrigin::Package("tinygrad")),
            ("/usr/lib/python3/dist-packages/six.py", 1, CodeOrigin::Package("six")),
            ("/usr/lib/python3.11/threading.py", 1, CodeOrigin::Runtime),
            ("<frozen runpy>", 1, CodeOrigin::Runtime),
            ("/env/bin/pytest", 8, CodeOrigin::Runtime),
            ("<string>", 1, CodeOrigin::Generated),
        ] {
            assert_eq!(CodeOrigin::of(file, "<module>", line), expected, "{file}");
        }
    }
}
