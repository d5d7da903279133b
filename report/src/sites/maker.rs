//! The known library that made an object, which may lie beneath the one that the user called, and its caches.

use clmem_ledger::Kind;

use super::owner::Owner;
use crate::known::{KnownCache, KnownLibrary};
use crate::model::StackFrame;
use crate::words::{file_name, printable};

#[derive(Clone, Debug)]
pub struct Maker {
    pub known: &'static KnownLibrary,
    /// The path of the module that has its code.
    pub module: String,
    /// The `KnownCache::sign`s that the module has.
    pub signs: Vec<&'static str>,
    /// The user called this library, and no other that called it.
    pub is_called_by_user: bool,
    was_asked_for: bool,
    functions: Vec<String>,
}

impl Maker {
    /// `frames` are those inside the user's own, and `called` is the library that the user called.
    pub(super) fn of(frames: &[StackFrame], owners: &[Owner], called: Option<&KnownLibrary>) -> Option<Maker> {
        // What a package makes for another package is that one's to keep.
        let keeps =
            |known: &KnownLibrary| !known.caches.is_empty() && (known.package.is_none() || called == Some(known));
        let known = owners[..frames.len()].iter().find_map(|owner| match owner {
            Owner::Known(known) if keeps(known) => Some(*known),
            _ => None,
        })?;
        let own = || frames.iter().zip(owners).filter(|(_, owner)| **owner == Owner::Known(known)).map(|it| it.0);
        Some(Maker {
            known,
            module: own().next()?.module.clone(),
            signs: Vec::new(),
            is_called_by_user: called == Some(known),
            was_asked_for: known.only_wraps(own().next_back()?),
            functions: own().map(|frame| frame.function.short().to_owned()).collect(),
        })
    }

    /// The cache in which the library keeps the site's objects of this kind.
    pub fn cache_of(&self, kind: Kind) -> Option<&'static KnownCache> {
        let is_code = matches!(kind, Kind::Kernel | Kind::Program);
        let is_filled_here = |cache: &KnownCache| match cache.filled_by {
            [] => is_code && !self.was_asked_for,
            starts => !is_code && self.functions.iter().any(|it| starts.iter().any(|start| it.starts_with(start))),
        };
        self.known.caches.iter().find(|it| is_filled_here(it) && it.sign.is_none_or(|sign| self.signs.contains(&sign)))
    }

    /// The call that empties the cache, as the user can write it.
    pub fn purge_call(&self, cache: &KnownCache, is_in_python: bool) -> Option<String> {
        let call = cache.purge_call?;
        // A copy that was linked into another library exports nothing.
        let is_shared = self.known.paths.iter().any(|part| !part.ends_with('/') && self.module.contains(part));
        match is_in_python && self.known.package.is_none() {
            true => is_shared.then(|| printable(&format!("ctypes.CDLL(\"{}\").{call}", file_name(&self.module)))),
            false => {
                let is_in_headers = self.known.paths.iter().any(|part| part.ends_with('/'));
                (self.is_called_by_user || is_shared || is_in_headers).then(|| call.to_owned())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sites::ResolvedSite;

    #[test]
    fn a_library_beneath_another_has_a_purge_only_if_the_user_can_call_it() {
        let native = |function: &str, module: &str| StackFrame {
            function: function.to_owned().into(),
            module: module.into(),
            ..StackFrame::default()
        };
        let script = StackFrame { file: "/src/app.py".into(), language: "Python".into(), ..StackFrame::default() };
        let (shared, wrapper) = ("/usr/lib/libclblast.so.1", "/env/site-packages/pyclblast.so");
        for (module, caller, expected) in [
            (shared, native("main", "/src/app"), Some("CLBlastClearCache()")),
            (shared, script.clone(), Some("ctypes.CDLL(\"libclblast.so.1\").CLBlastClearCache()")),
            (wrapper, native("main", "/src/app"), None),
            (wrapper, script, None),
        ] {
            let frames = vec![native("clblast::Routine::InitProgram", module), native("", wrapper), caller];
            let site = ResolvedSite::new(String::new(), frames, &[]);
            let maker = site.maker.as_ref().unwrap();
            let purge = maker.purge_call(maker.cache_of(Kind::Program).unwrap(), site.is_in_python());
            assert_eq!(purge.as_deref(), expected, "{module}");
        }
    }
}
