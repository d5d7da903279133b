//! The program's callbacks, which a persistent context can outlive.

use std::ffi::{c_char, c_void};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use clmem_manager::raw::Details;

use super::lock;
use crate::abi::Pointer;
use crate::linux::Module;

/// One stay of a module in this process. A module that is loaded again has new data, and so a new one.
#[derive(Default)]
struct Stay {
    is_over: AtomicBool,
    calls_in_progress: AtomicUsize,
}

static FOR_GOOD: Stay = Stay { is_over: AtomicBool::new(false), calls_in_progress: AtomicUsize::new(0) };
static STAYS: Mutex<Vec<(Module, &'static Stay)>> = Mutex::new(Vec::new());

impl Stay {
    /// # Safety
    /// The function's module stays loaded during this call.
    unsafe fn of(function: usize) -> Option<&'static Stay> {
        let mut stays = lock(&STAYS);
        stays.retain(|(_, stay)| !stay.is_over.load(SeqCst));
        if let Some(&(_, stay)) = stays.iter().find(|(module, _)| module.contains(function)) {
            return Some(stay);
        }
        drop(stays);
        let module = Module::containing(function)?;
        let stay = if module.is_permanent() { &FOR_GOOD } else { crate::linux::keep_for_good(Box::default()) };
        // SAFETY: the caller's promise.
        (module.is_permanent() || unsafe { module.on_unload(Stay::end, stay) }).then_some(())?;
        lock(&STAYS).push((module, stay));
        Some(stay)
    }

    /// The wait is bounded, because the callback may itself be waiting for the dynamic linker.
    extern "C" fn end(stay: &'static Stay) {
        stay.is_over.store(true, SeqCst);
        for _ in (0..2000).take_while(|_| stay.calls_in_progress.load(SeqCst) != 0) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

struct InProgress(&'static Stay);

impl Drop for InProgress {
    fn drop(&mut self) {
        self.0.calls_in_progress.fetch_sub(1, SeqCst);
    }
}

/// A function of the program's, and its `user_data`.
#[derive(Clone, Copy)]
pub struct Function {
    address: usize,
    user_data: usize,
    stay: &'static Stay,
}

impl Function {
    /// `None` if clmem would not hear of its going: it is generated code, or its module has no exit hook.
    ///
    /// # Safety
    /// The function can be called just now.
    pub unsafe fn watched(function: Pointer, user_data: Pointer) -> Option<Function> {
        // SAFETY: the caller's promise.
        Some(Function { stay: unsafe { Stay::of(function as usize) }?, ..Function::trusted(function, user_data) })
    }

    /// For one that is called no later than the driver would have called it.
    pub fn trusted(function: Pointer, user_data: Pointer) -> Function {
        Function { address: function as usize, user_data: user_data as usize, stay: &FOR_GOOD }
    }

    fn enter(&self) -> Option<InProgress> {
        self.stay.calls_in_progress.fetch_add(1, SeqCst);
        Some(InProgress(self.stay)).filter(|_| !self.stay.is_over.load(SeqCst))
    }

    /// # Safety
    /// It is a context's error callback, and the arguments are the driver's.
    pub unsafe fn tell_error(&self, message: *const c_char, details: Details) {
        type Notify = unsafe extern "C-unwind" fn(*const c_char, *const c_void, usize, usize);
        let (details, size, user_data) = match details {
            Details::Given(details, size) => (details, size, self.user_data),
            Details::UserData => (self.user_data as *const c_void, 0, 0),
        };
        if let Some(_in_progress) = self.enter() {
            // SAFETY: the caller's promise, and the module is loaded.
            unsafe { std::mem::transmute::<usize, Notify>(self.address)(message, details, size, user_data) }
        }
    }
}

/// A build callback or a destructor callback that is due, and the handle that it gets.
pub struct Callback {
    function: Function,
    handle: u64,
    /// Its owner counts the clones, to learn whether the callback has returned.
    _token: Option<Arc<()>>,
}

impl Callback {
    pub fn new(function: Function, handle: u64, token: Option<Arc<()>>) -> Callback {
        Callback { function, handle, _token: token }
    }

    /// # Safety
    /// The function takes a handle and its `user_data`.
    pub unsafe fn call(self) {
        let Callback { function, handle, .. } = self;
        type Notify = unsafe extern "C-unwind" fn(u64, usize);
        if let Some(_in_progress) = function.enter() {
            // SAFETY: the caller's promise, and the module is loaded.
            unsafe { std::mem::transmute::<usize, Notify>(function.address)(handle, function.user_data) }
        }
    }
}
