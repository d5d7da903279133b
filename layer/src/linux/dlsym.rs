//! Stands in for `dlsym`, for programs that open the loader themselves.
//!
//! `RTLD_NEXT` depends on who calls, so all but OpenCL's look-ups *jump* to the real function, with the
//! caller's return address in place. Sanitizers come here before anything is initialised: that path
//! allocates nothing and touches no thread-local variable.

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::attach;
use crate::boundary::guarded;

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

/// glibc's own, which a versioned look-up finds past every interposer.
pub fn real_dlsym() -> Option<Dlsym> {
    static REAL: AtomicUsize = AtomicUsize::new(0);
    if REAL.load(Relaxed) == 0 {
        // SAFETY: both are C strings.
        let look_in = |scope| unsafe { libc::dlvsym(scope, c"dlsym".as_ptr(), c"GLIBC_2.2.5".as_ptr()) }.addr();
        // glibc comes before this library when only another library links it, or after `-ldl` before glibc 2.34.
        let found = [libc::RTLD_NEXT, libc::RTLD_DEFAULT].into_iter().map(look_in).find(|&address| address != 0);
        REAL.store(found.unwrap_or(0), Relaxed);
    }
    // SAFETY: zero, or the address of dlsym.
    unsafe { std::mem::transmute::<usize, Option<Dlsym>>(REAL.load(Relaxed)) }
}

/// Another library's `dlsym` that was preloaded after this one, or else the real one.
fn next_dlsym() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    if NEXT.load(Relaxed) == 0 {
        let next = super::Library::NEXT.symbol(c"dlsym").or(real_dlsym().map(|real| real as usize));
        NEXT.store(next.unwrap_or(0), Relaxed);
    }
    NEXT.load(Relaxed)
}

/// Comes back in rax and rdx.
#[repr(C)]
struct Decision {
    answer: usize,
    or_jump_to: usize,
}

unsafe extern "C" fn decide(handle: *mut c_void, name: *const c_char, caller: usize) -> Decision {
    let answer = || {
        attach::rebind_new_modules();
        // SAFETY: the caller's promise to dlsym.
        let name = unsafe { CStr::from_ptr(name.as_ref()?) };
        // SAFETY: as above. The special handles find the exports, if they should.
        let look_up = || Some(unsafe { real_dlsym()?(handle, name.as_ptr()) }.addr());
        (handle != libc::RTLD_DEFAULT && handle != libc::RTLD_NEXT)
            .then(|| attach::stand_in_for(name, caller, look_up))?
    };
    Decision { answer: guarded(answer).flatten().unwrap_or(0), or_jump_to: next_dlsym() }
}

/// # Safety
/// As for `dlsym`.
#[unsafe(naked)]
pub unsafe extern "C" fn dlsym_hook(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "mov rdx, [rsp]",
        "sub rsp, 24",
        ".cfi_adjust_cfa_offset 24",
        "mov [rsp], rdi",
        "mov [rsp + 8], rsi",
        "call {decide}",
        "mov rdi, [rsp]",
        "mov rsi, [rsp + 8]",
        "add rsp, 24",
        ".cfi_adjust_cfa_offset -24",
        "test rax, rax",
        "jz 2f",
        "ret",
        "2:",
        "jmp rdx",
        ".cfi_endproc",
        decide = sym decide,
    )
}
