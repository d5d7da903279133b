//! The one way to write an export, so that none can forget the panic boundary or a second copy of the library.

use std::ffi::c_char;

use crate::errors::{self, Error};

/// Each function's body returns `Result<T, Error>`, where `T` is `()` for a status.
macro_rules! exports {
    ($($(#[$attribute:meta])* fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty $body:block)*) => {$(
        $(#[$attribute])*
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            type Export = unsafe extern "C" fn($($type),*) -> $result;
            let work = || match clmem_runtime::copies::primary_export(concat!(stringify!($name), "\0")) {
                // SAFETY: the ABI never changes, so the other copy's export has this signature.
                Some(primary) => unsafe { std::mem::transmute::<usize, Export>(primary)($($argument),*) },
                None => {
                    #[allow(clippy::redundant_closure_call, reason = "it lets the body use `?`")]
                    let outcome: Result<_, $crate::errors::Error> = (|| $body)();
                    $crate::export::ReturnType::from_outcome(outcome)
                }
            };
            use clmem_runtime::boundary::{guarded, guarded_heavy, guarded_on_host_stack};
            // The first call the host's purge hooks, and the second are frequent. All find room for their heavy parts themselves.
            let result = match stringify!($name) {
                "clmem_purge" | "clmem_purge_context" | "clmem_shutdown" => guarded_on_host_stack(work),
                "clmem_pool_take_part" | "clmem_pool_return" if clmem_runtime::process::existing().is_some() => guarded(work),
                _ => guarded_heavy(work),
            };
            result.unwrap_or_else($crate::export::ReturnType::after_fault)
        }
    )*};
}

/// How each return type tells of an error.
pub trait ReturnType {
    type Success;
    fn from_outcome(outcome: Result<Self::Success, Error>) -> Self;
    fn after_fault() -> Self;
}

impl ReturnType for i32 {
    type Success = ();

    fn from_outcome(outcome: Result<(), Error>) -> i32 {
        outcome.map_or_else(errors::remember, |()| 0)
    }

    fn after_fault() -> i32 {
        let error =
            || errors::remember(Error::new(errors::CLMEM_ERROR_INTERNAL, "an internal fault; the report says where"));
        clmem_runtime::boundary::guarded(error).unwrap_or(errors::CLMEM_ERROR_INTERNAL)
    }
}

/// Never null: callers pass these straight to `printf`.
impl ReturnType for *const c_char {
    type Success = *const c_char;

    fn from_outcome(outcome: Result<Self, Error>) -> Self {
        outcome.unwrap_or_else(|error| {
            errors::remember(error);
            c"".as_ptr()
        })
    }

    fn after_fault() -> Self {
        c"clmem: internal fault; no report could be made\n".as_ptr()
    }
}
