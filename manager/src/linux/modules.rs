//! Shared libraries: keeping them loaded, and noticing when they go.

use super::loaded;
use crate::lasting::keep_for_good;
use crate::lock;
use libloading::os::unix::Library;
use std::ffi::{CStr, CString, c_void};
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

pub const LOADER_NAMES: [&str; 2] = ["libOpenCL.so.1", "libOpenCL.so"];

/// Opens a library for as long as the result is not dropped.
///
/// `RTLD_NODELETE` would make glibc abort if this is called from a destructor, and the same `dlclose` is about to
/// unload the library.
///
/// # Safety
/// Its initialisers run.
pub unsafe fn open_pinned(name: &str) -> Result<libloading::Library, libloading::Error> {
    // SAFETY: passed on to the caller.
    unsafe { Library::open(Some(name), libc::RTLD_NOW) }.map(Into::into)
}

pub(super) fn keep_loaded(address: *const c_void) {
    if let Some(place) = locate(address) {
        std::mem::forget(reopen(&place.path));
    }
}

fn reopen(path: &CStr) -> Option<Library> {
    let path = super::path_from_bytes(path.to_bytes());
    // SAFETY: with RTLD_NOLOAD nothing new is loaded, so no initialiser runs.
    unsafe { Library::open(Some(path), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.ok()
}

#[derive(PartialEq)]
struct Place {
    path: CString,
    base: usize,
    /// The initialised, writable data.
    data: Vec<Range<usize>>,
}

/// The shared library that holds `address`; `None` for the program itself and generated code.
fn locate(address: *const c_void) -> Option<Place> {
    let read = |module: &loaded::Visited| Place {
        path: module.name.into(),
        base: module.base,
        data: loaded::data_of(module.base, module.headers),
    };
    loaded::visit_containing(address as usize, read).filter(|place| !place.path.is_empty())
}

struct Loading {
    place: Place,
    ended: AtomicBool,
}

/// One loading of the module that a callback lives in.
///
/// A MEX file that is cleared and called again usually returns to the same address, with fresh
/// data and perhaps other code. That counts as another loading.
#[derive(Clone, Copy)]
pub struct Module(Option<&'static Loading>);

impl Module {
    /// The module that holds `code`.
    ///
    /// # Safety
    /// The module stays loaded during this call.
    pub unsafe fn containing(code: *const c_void) -> Self {
        static WATCHED: Mutex<Vec<&Loading>> = Mutex::new(Vec::new());
        extern "C" fn end(loading: &'static Loading) {
            loading.ended.store(true, Ordering::Release);
        }
        let Some(place) = locate(code) else { return Self(None) };
        keep_loaded(end as *const c_void);
        let mut watched = lock(&WATCHED);
        watched.retain(|loading| !loading.ended.load(Ordering::Acquire));
        if let Some(&known) = watched.iter().find(|loading| loading.place == place) {
            return Self(Some(known));
        }
        // Never freed, because copies of a `Module` outlive the loading.
        let loading = keep_for_good(Box::new(Loading { place, ended: AtomicBool::new(false) }));
        // SAFETY: the caller keeps the module loaded, and this one has just been pinned.
        unsafe { loaded::on_unload(&loading.place.data, end, loading) };
        watched.push(loading);
        Self(Some(loading))
    }

    /// Runs `call` with the module held in memory, or returns `None` if it has been unloaded.
    pub fn while_loaded<T>(&self, call: impl FnOnce() -> T) -> Option<T> {
        let Some(loading) = &self.0 else { return Some(call()) };
        let _held = reopen(&loading.place.path)?;
        let inside = loading.place.data.first().map_or(loading.place.base, |data| data.start);
        let same = locate(inside as *const c_void).is_some_and(|now| now == loading.place);
        (same && !loading.ended.load(Ordering::Acquire)).then(call)
    }
}
