//! Recognises a CPython that clmem can read, and walks the calling thread's frames in it.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};
use std::mem::transmute;

use super::frames::{HashBytes, LongTables, PythonFrame};
use super::layout::{Layout, OBJECT_TYPE, OWNED_BY_INTERPRETER, TYPE_BASIC_SIZE, TYPE_HASH};
use super::lines::LineIndexes;
use super::memory::{Fields, ReadMethod};
use crate::modules::{LoadedModule, Loading, Purpose};
use crate::thread;

/// Returns the address of a `PyThreadState`, or 0.
pub(super) type ThreadState = unsafe extern "C" fn() -> usize;
pub(super) type Flag = unsafe extern "C" fn() -> c_int;
type Version = unsafe extern "C" fn() -> *const c_char;

/// Each of its three functions reads one variable. They need no GIL, and work before and after the interpreter's life.
pub struct Interpreter {
    pub(super) layout: &'static Layout,
    /// The start of `sys.version`, as in `3.12.1`.
    pub(super) version: String,
    pub(super) loading: Loading,
    pub(super) own_state: ThreadState,
    /// The state that has the GIL.
    pub(super) running_state: ThreadState,
    pub(super) is_finalizing: Flag,
    long_tables: LongTables,
}

impl Interpreter {
    /// `None` unless the module is a CPython whose layout is known.
    pub fn in_module(image: LoadedModule) -> Option<Interpreter> {
        let either = |new: &str, old: &str| image.export(new).or_else(|| image.export(old));
        let (version, code_type) = (image.export("Py_GetVersion")?, image.export("PyCode_Type")?);
        // SAFETY: in every version, this function takes no argument, needs no GIL and returns a C string.
        let version = unsafe { CStr::from_ptr(transmute::<usize, Version>(version)()) };
        let layout = Layout::of(&version.to_string_lossy())?;
        // A free-threaded build has larger objects, and so have some debug builds. This field of theirs lies elsewhere.
        // SAFETY: the symbol is a type object, which is larger than that in every build.
        if unsafe { ReadMethod::Direct.word(code_type, TYPE_BASIC_SIZE) } != Some(layout.code.size) {
            return None;
        }
        let own_state = image.export("PyGILState_GetThisThreadState")?;
        let running_state = either("PyThreadState_GetUnchecked", "_PyThreadState_UncheckedGet")?;
        let is_finalizing = either("Py_IsFinalizing", "_Py_IsFinalizing")?;
        // SAFETY: the symbol is a type object, which has this field.
        let hash =
            unsafe { ReadMethod::Direct.word(image.export("PyBytes_Type")?, TYPE_HASH) }.filter(|&it| it != 0)?;
        let loading = Loading::of(&image, Purpose::Stacks)?;
        // SAFETY: these are the signatures of the functions in all supported versions.
        unsafe {
            Some(Interpreter {
                layout,
                version: version.to_string_lossy().split(' ').next()?.to_owned(),
                loading,
                own_state: transmute::<usize, ThreadState>(own_state),
                running_state: transmute::<usize, ThreadState>(running_state),
                is_finalizing: transmute::<usize, Flag>(is_finalizing),
                long_tables: LongTables { hash: transmute::<usize, HashBytes>(hash), indexes: LineIndexes::default() },
            })
        }
    }

    pub fn is_unloaded(&self) -> bool {
        self.loading.has_ended()
    }

    /// Visits at most `most` of the calling thread's frames, from the innermost. If it returns `None`, they could not
    /// all be read, and what `visit` has seen is not to be trusted.
    ///
    /// # Safety
    /// The interpreter's module has a frame on the calling thread's native stack.
    #[inline]
    pub unsafe fn walk(&self, most: usize, mut visit: impl FnMut(&PythonFrame)) -> Option<()> {
        // SAFETY: the module is on this thread's stack, so it stays loaded.
        let is_alive = || !self.is_unloaded() && unsafe { (self.is_finalizing)() } == 0;
        // SAFETY: as above.
        let (state, running) = is_alive().then(|| unsafe { ((self.own_state)(), (self.running_state)()) })?;
        let Layout { way_to_frame, frame: frame_layout, code: code_layout, .. } = self.layout;
        // When Python ends, its first thread takes the GIL and frees the states of daemon threads, without waiting for
        // them. It leaves their frames and their code alone, but from 3.13 on it frees that code's names too. So on any
        // other thread that lacks the GIL, the kernel reads what could be gone.
        let own_state = if state == running || is_first_thread() { ReadMethod::Direct } else { ReadMethod::Checked };
        let (memory, names) =
            (ReadMethod::Direct, if code_layout.version.is_some() { own_state } else { ReadMethod::Direct });
        // SAFETY: the state is this thread's, or else the read is checked. What it held is used only if Python was still
        // alive afterwards. Each further pointer on the way is null, or leads to this thread's own stack.
        let mut next = unsafe {
            let first = own_state.word(state, way_to_frame[0]).filter(|_| is_alive())?;
            way_to_frame[1..].iter().try_fold(first, |address, &at| memory.word(address, at))?
        };
        let mut code_type = 0;
        for _ in 0..most {
            if next == 0 {
                break;
            }
            // SAFETY: it is a frame of this thread's, which stays as it is until this call returns.
            let frame = unsafe { Fields::of(next, frame_layout.size) }?;
            next = frame.word(frame_layout.previous);
            if frame_layout.owner.is_some_and(|at| frame.byte(at) >= OWNED_BY_INTERPRETER) {
                continue;
            }
            // From 3.14 on, the low bits of the pointer are flags.
            let code_address = frame.word(frame_layout.code) & !7;
            // SAFETY: a frame keeps the object that it runs alive, and every object keeps its type alive. The object is
            // read as code only once its type has been found to have the size of code.
            let code = unsafe {
                let its_type = memory.word(code_address, OBJECT_TYPE)?;
                if its_type != code_type && memory.word(its_type, TYPE_BASIC_SIZE)? != code_layout.size {
                    continue;
                }
                code_type = its_type;
                Fields::of(code_address, code_layout.size)?
            };
            let instruction = match code_layout.is_3_10 {
                true => frame.int(frame_layout.instruction) as usize,
                false => frame.word(frame_layout.instruction).wrapping_sub(code_address + code_layout.size) / 2,
            };
            let (layout, long_tables) = (self.layout, &self.long_tables);
            visit(&PythonFrame { layout, long_tables, names, code_address, code, instruction });
        }
        is_alive().then_some(())
    }
}

pub(super) fn is_first_thread() -> bool {
    thread_local! {
        static ANSWER: Cell<Option<bool>> = const { Cell::new(None) };
    }
    if ANSWER.get().is_none() {
        ANSWER.set(Some(thread::system_id() == u64::from(std::process::id())));
    }
    ANSWER.get() == Some(true)
}
