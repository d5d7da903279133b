//! What is derived from the table of calls: a struct of arguments for each, and an entry point for each route.

use std::ffi::CStr;
use std::mem::offset_of;

use clmem_ledger::Kind;
use opencl_sys::cl_icd::_cl_icd_dispatch;

use crate::abi::*;
use crate::attach;
use crate::hooks::*;
use crate::intercept::{intercept, intercept_any, is_bystander};
use crate::reuse::Specialize;
use crate::routes::{self, Route};

/// The arguments of one call.
pub(crate) trait Arguments: Copy + 'static {
    const ID: CallId;
    type Result: Outcome;
    type Values: AsRef<[(&'static str, Value)]>;

    fn values(self) -> Self::Values;
    fn or_spare(self, spare: *mut u32) -> Self;
    fn status_out(self) -> Option<*mut Status>;

    /// # Safety
    /// `function` has this call's signature, and the arguments are valid for it.
    unsafe fn pass_to(self, function: usize) -> Self::Result;

    /// Makes the call on what lies beneath `route`.
    ///
    /// # Safety
    /// The arguments are as OpenCL requires.
    #[inline(always)]
    unsafe fn forward(self, route: &Route) -> Self::Result {
        // SAFETY: a route holds only functions of the right signature; the rest is the caller's promise.
        unsafe {
            match route.next(Self::ID) {
                0 => self.refuse(routes::NO_SUCH_FUNCTION),
                function => self.pass_to(function),
            }
        }
    }

    /// # Safety
    /// `errcode_ret` is null or writable.
    unsafe fn refuse(self, status: Status) -> Self::Result {
        // SAFETY: the caller's promise.
        if let Some(out) = self.status_out().and_then(|out| unsafe { out.as_mut() }) {
            *out = status;
        }
        Self::Result::failure(status)
    }
}

macro_rules! derive_calls {
    (core { $($core:ident $core_arguments:tt -> $core_result:ty => $core_hook:expr;)* }
     extensions { $($name:ident $arguments:tt -> $result:ty => $hook:expr;)* }) => {
        /// Each core call, and its slot in the ICD dispatch table.
        pub(crate) const SLOTS: &[(CallId, usize)] =
            &[$((CallId::$core, offset_of!(_cl_icd_dispatch, $core) / size_of::<usize>()),)*];
        derive_calls! {
            $($core $core_arguments -> $core_result => $core_hook;)*
            $($name $arguments -> $result => $hook;)*
        }
    };
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty => $hook:expr;)*) => {
        #[allow(non_camel_case_types, reason = "OpenCL's own names")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum CallId { $($name,)* }

        impl CallId {
            pub const ALL: &[CallId] = &[$(CallId::$name,)*];

            fn name_with_nul(self) -> &'static str {
                match self { $(CallId::$name => concat!(stringify!($name), "\0"),)* }
            }

            pub fn named(name: &[u8]) -> Option<CallId> {
                match std::str::from_utf8(name).ok()? {
                    $(stringify!($name) => Some(CallId::$name),)*
                    _ => None,
                }
            }

            /// The address of this call's entry point for one route.
            pub(crate) fn entry<const ROUTE: usize>(self) -> usize {
                match self { $(CallId::$name => entry::$name::<ROUTE> as *const () as usize,)* }
            }

            /// False if the hook has work only while calls are inspected.
            #[inline(always)]
            pub(crate) fn is_always_hooked(self) -> bool {
                fn always<A: Arguments, H: Hook<A::Result>>(_: fn(A) -> H) -> bool {
                    H::ALWAYS
                }
                match self { $(CallId::$name => always(hook_for::$name),)* }
            }
        }

        /// A struct of arguments for each call.
        #[allow(non_camel_case_types, reason = "OpenCL's own names")]
        pub(crate) mod arguments {
            use super::*;
            $(
                #[derive(Clone, Copy)]
                pub struct $name { $(pub $argument: $type,)* }

                #[allow(unused_variables, reason = "one call has no arguments")]
                impl Arguments for $name {
                    const ID: CallId = CallId::$name;
                    type Result = $result;
                    type Values = [(&'static str, Value); <[&str]>::len(&[$(stringify!($argument)),*])];

                    #[inline(never)]
                    fn values(self) -> Self::Values {
                        [$((stringify!($argument), self.$argument.value()),)*]
                    }

                    #[inline(always)]
                    fn or_spare(self, spare: *mut u32) -> Self {
                        let has_room = false $(|| self.$argument.is_room_for_handles())*;
                        $name { $($argument: self.$argument.or_spare(spare, has_room),)* }
                    }

                    #[inline(always)]
                    fn status_out(self) -> Option<*mut Status> {
                        None $(.or(self.$argument.status_out()))*
                    }

                    #[inline(always)]
                    unsafe fn pass_to(self, function: usize) -> $result {
                        type Function = unsafe extern "C-unwind" fn($($type),*) -> $result;
                        // SAFETY: the caller's promise.
                        unsafe { std::mem::transmute::<usize, Function>(function)($(self.$argument),*) }
                    }
                }
            )*
        }

        #[allow(non_snake_case, unused_variables, reason = "OpenCL's own names; a hook takes only what it needs")]
        mod hook_for {
            use super::*;
            $(
                #[inline(always)]
                pub fn $name(arguments::$name { $($argument),* }: arguments::$name) -> impl Hook<$result> {
                    $hook
                }
            )*
        }

        /// What a call's entry points share. The route comes last, so that most can jump here.
        #[allow(non_snake_case, clippy::too_many_arguments, reason = "OpenCL's own signatures")]
        mod body {
            use super::*;
            $(
                pub mod $name {
                    use super::*;

                    /// A copy of the hook from which every option has been compiled out.
                    #[inline(never)]
                    pub unsafe extern "C-unwind" fn plain($($argument: $type,)* route: &'static Route) -> $result {
                        // SAFETY: the host's promise to OpenCL.
                        unsafe {
                            match Call::plain(CallId::$name, route) {
                                Some(call) => intercept(call, arguments::$name { $($argument),* }, hook_for::$name),
                                None => any($($argument,)* route),
                            }
                        }
                    }

                    #[inline(never)]
                    unsafe extern "C-unwind" fn any($($argument: $type,)* route: &'static Route) -> $result {
                        // SAFETY: the host's promise to OpenCL.
                        unsafe { intercept_any(route, arguments::$name { $($argument),* }, hook_for::$name) }
                    }

                    #[cold]
                    #[inline(never)]
                    pub unsafe extern "C-unwind" fn unrouted($($argument: $type),*) -> $result {
                        let route = attach::choose_route(CallId::$name, None $(.or(Some($argument.value())))*);
                        // SAFETY: the host's promise to OpenCL.
                        unsafe { plain($($argument,)* route) }
                    }
                }
            )*
        }

        /// What loaders and programs call.
        #[allow(non_snake_case, reason = "OpenCL's own names")]
        pub mod entry {
            use super::*;
            $(
                /// # Safety
                /// As for the OpenCL function.
                #[inline]
                pub unsafe extern "C-unwind" fn $name<const ROUTE: usize>($($argument: $type),*) -> $result {
                    const CALL: CallId = CallId::$name;
                    // SAFETY: the caller's promise.
                    unsafe {
                        if ROUTE != routes::EXPORTED {
                            return body::$name::plain($($argument,)* Route::numbered(ROUTE));
                        }
                        match attach::usual_route(CALL) {
                            Some(route) if is_bystander(route, CALL) => arguments::$name { $($argument),* }.forward(route),
                            Some(route) => body::$name::plain($($argument,)* route),
                            None => body::$name::unrouted($($argument),*),
                        }
                    }
                }
            )*
        }
    };
}

crate::opencl_calls!(derive_calls);

impl CallId {
    pub fn name(self) -> &'static str {
        self.name_with_nul().trim_end_matches('\0')
    }

    pub(crate) fn c_name(self) -> &'static CStr {
        CStr::from_bytes_until_nul(self.name_with_nul().as_bytes()).unwrap_or_default()
    }

    pub(crate) fn is_core(self) -> bool {
        (self as usize) < SLOTS.len()
    }
}
