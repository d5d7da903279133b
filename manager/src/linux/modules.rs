//! Shared libraries: keeping them loaded, and noticing when they go.

use super::process::__cxa_atexit;
use crate::lock;
use libloading::os::unix::Library;
use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

pub const LOADER_NAMES: [&str; 2] = ["libOpenCL.so.1", "libOpenCL.so"];

/// Opens a library for good.
///
/// # Safety
/// Its initialisers run.
pub unsafe fn open_pinned(name: &str) -> Result<libloading::Library, libloading::Error> {
    // SAFETY: passed on to the caller.
    unsafe { Library::open(Some(name), libc::RTLD_NOW | libc::RTLD_NODELETE) }.map(Into::into)
}

pub(super) fn keep_loaded(address: *const c_void) {
    if let Some(place) = locate(address) {
        std::mem::forget(reopen(&place.path, libc::RTLD_NODELETE));
    }
}

fn reopen(path: &CStr, flags: c_int) -> Option<Library> {
    let path = super::path_from_bytes(path.to_bytes());
    // SAFETY: with RTLD_NOLOAD nothing new is loaded, so no initialiser runs.
    unsafe { Library::open(Some(path), libc::RTLD_LAZY | libc::RTLD_NOLOAD | flags) }.ok()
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
    type Search = (usize, Option<Place>);
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, out: *mut c_void) -> c_int {
        // SAFETY: glibc passes a valid description, and `out` is the `Search` below.
        let (info, (address, found), headers, path) = unsafe {
            let info = &*info;
            let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            (info, &mut *out.cast::<Search>(), headers, CStr::from_ptr(info.dlpi_name))
        };
        let base = info.dlpi_addr as usize;
        let span = |start, length| base + start as usize..base + start as usize + length as usize;
        let loaded = headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        if !loaded.clone().any(|header| span(header.p_vaddr, header.p_memsz).contains(address)) {
            return 0;
        }
        let writable = loaded.filter(|header| header.p_flags & libc::PF_W != 0);
        let data = writable.map(|header| span(header.p_vaddr, header.p_filesz)).collect();
        *found = Some(Place { path: path.into(), base, data });
        1
    }
    let mut search: Search = (address as usize, None);
    // SAFETY: `visit` expects a `Search`, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.1.filter(|place| !place.path.is_empty())
}

struct Loading {
    place: Place,
    ended: AtomicBool,
}

/// One loading of the module that a callback lives in.
///
/// A MEX file that is cleared and called again usually returns to the same address, with fresh
/// data and perhaps other code. That counts as another loading.
#[derive(Clone)]
pub struct Module(Option<Arc<Loading>>);

impl Module {
    /// The module that holds `code`.
    ///
    /// # Safety
    /// The module stays loaded during this call.
    pub unsafe fn containing(code: *const c_void) -> Self {
        static WATCHED: Mutex<Vec<Arc<Loading>>> = Mutex::new(Vec::new());
        let Some(place) = locate(code) else { return Self(None) };
        keep_loaded(watch as *const c_void);
        let mut watched = lock(&WATCHED);
        watched.retain(|loading| !loading.ended.load(Ordering::Acquire));
        if let Some(known) = watched.iter().find(|loading| loading.place == place) {
            return Self(Some(known.clone()));
        }
        let loading = Arc::new(Loading { place, ended: AtomicBool::new(false) });
        // SAFETY: the caller keeps the module loaded.
        unsafe { watch(&loading) };
        watched.push(loading.clone());
        Self(Some(loading))
    }

    /// Runs `call` with the module held in memory, or returns `None` if it has been unloaded.
    pub fn while_loaded<T>(&self, call: impl FnOnce() -> T) -> Option<T> {
        let Some(loading) = &self.0 else { return Some(call()) };
        let _held = reopen(&loading.place.path, 0)?;
        let inside = loading.place.data.first().map_or(loading.place.base, |data| data.start);
        let same = locate(inside as *const c_void).is_some_and(|now| now == loading.place);
        (same && !loading.ended.load(Ordering::Acquire)).then(call)
    }
}

/// Has `ended` set when the module is unloaded.
///
/// Unloading runs the exit handlers that were registered under the module's `__dso_handle`. That
/// symbol is hidden, but it is a word of data that holds its own address. Any other such word (the
/// head of an empty list) only adds a handler that runs at exit.
///
/// # Safety
/// The module is loaded.
unsafe fn watch(loading: &Arc<Loading>) {
    unsafe extern "C" fn end(loading: *mut c_void) {
        // SAFETY: this is the reference that was leaked below, and a handler runs once.
        unsafe { Arc::from_raw(loading.cast::<Loading>()) }.ended.store(true, Ordering::Release);
    }
    const WORD: usize = size_of::<usize>();
    for data in &loading.place.data {
        for word in (data.start.next_multiple_of(WORD)..data.end / WORD * WORD).step_by(WORD) {
            // SAFETY: the word is aligned and mapped; `end` gets a reference of its own.
            unsafe {
                if (word as *const usize).read_volatile() == word {
                    let reference = Arc::into_raw(loading.clone()).cast_mut();
                    __cxa_atexit(end, reference.cast(), word as *mut c_void);
                }
            }
        }
    }
}
