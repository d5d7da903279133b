//! `Driver`, and how it makes a call.

use opencl_sys::{CL_INVALID_OPERATION, CL_SUCCESS};

use crate::functions::{DispatchTable, DriverFunction, FunctionSource};

/// A call that failed. The status of a function that is missing is `CL_INVALID_OPERATION`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallError {
    pub call: &'static str,
    pub status: i32,
}

pub type CallResult<T = ()> = Result<T, CallError>;

impl CallError {
    /// `status` is `None` if the function is missing.
    pub(crate) fn check(call: &'static str, status: Option<i32>) -> CallResult {
        match status.unwrap_or(CL_INVALID_OPERATION) {
            CL_SUCCESS => Ok(()),
            status => Err(CallError { call, status }),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Driver(&'static dyn FunctionSource);

impl Driver {
    pub fn new(functions: &'static dyn FunctionSource) -> Driver {
        Driver(functions)
    }

    /// `_same_type` is never called. It only tells the compiler what `F` is.
    ///
    /// # Safety
    /// `F` is the type of the function.
    pub(crate) unsafe fn function<F: Signature>(
        self,
        function: DriverFunction,
        _same_type: fn(&DispatchTable) -> Option<F>,
    ) -> Option<F::Unwinding> {
        // SAFETY: the address is 0 or the function's, and both ABIs pass arguments in the same way.
        unsafe { std::mem::transmute_copy(&self.0.address(function)) }
    }
}

/// A driver may run the host's callback inside any call, and that may throw a C++ exception. opencl-sys declares its
/// functions as "C", through which nothing may unwind. So they are called as "C-unwind", with the same arguments.
pub(crate) trait Signature {
    type Unwinding;
}

macro_rules! derive_signatures {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<R, $first, $($rest),*> Signature for unsafe extern "C" fn($first, $($rest),*) -> R {
            type Unwinding = unsafe extern "C-unwind" fn($first, $($rest),*) -> R;
        }
        derive_signatures!($($rest)*);
    };
}

derive_signatures!(A B C D E F G H I);

/// Calls a function, or gives `None` if it is missing. The dispatch table has no extension, so those name their type.
macro_rules! invoke {
    ($driver:expr, $name:ident with $same_type:expr, ($($argument:expr),*)) => {
        // SAFETY: a handle names a live object of its kind. Wherever this is used, each pointer comes from a value or a
        // slice that outlives the call, and is passed with its true length.
        unsafe {
            let function = $driver.function($crate::functions::DriverFunction::$name, $same_type);
            function.map(|function| function($($argument),*))
        }
    };
    ($driver:expr, $name:ident as $type:ident $arguments:tt) => {
        $crate::driver::invoke!($driver, $name with |_| -> opencl_sys::$type { None }, $arguments)
    };
    ($driver:expr, $name:ident $arguments:tt) => {
        $crate::driver::invoke!($driver, $name with |table| table.$name, $arguments)
    };
}

/// Calls a function that returns a status.
macro_rules! call {
    ($driver:expr, $name:ident $($rest:tt)*) => {
        $crate::driver::CallError::check(stringify!($name), $crate::driver::invoke!($driver, $name $($rest)*))
    };
}

/// Calls a function that returns a new object. The macro supplies the last argument, which receives the status.
macro_rules! create {
    ($driver:expr, $name:ident($($argument:expr),*)) => {{
        let mut status = opencl_sys::CL_SUCCESS;
        let made = $crate::driver::invoke!($driver, $name($($argument,)* &raw mut status));
        $crate::driver::CallError::check(stringify!($name), made.map(|_| status))
            .and_then(|()| $driver.own_result(stringify!($name), made.unwrap_or_default()))
    }};
}

pub(crate) use {call, create, invoke};

/// OpenCL wants a null pointer for an empty array. It only reads the items, even where it declares them mutable.
pub(crate) fn start_of<T, U>(items: &[T]) -> *mut U {
    if items.is_empty() { std::ptr::null_mut() } else { items.as_ptr().cast_mut().cast() }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::handles::{Handle, Queue};

    /// Has one function at most.
    pub struct OneFunction(DriverFunction, usize);

    pub static NO_FUNCTIONS: OneFunction = OneFunction(DriverFunction::clFlush, 0);

    // SAFETY: each test gives a function of the right type.
    unsafe impl FunctionSource for OneFunction {
        fn address(&self, function: DriverFunction) -> usize {
            if function == self.0 { self.1 } else { 0 }
        }
    }

    pub fn driver_with(function: DriverFunction, address: *const ()) -> Driver {
        Driver::new(Box::leak(Box::new(OneFunction(function, address as usize))))
    }

    const QUEUE: Queue = Handle(1);

    #[test]
    fn a_missing_function_is_an_error() {
        let driver = Driver::new(&NO_FUNCTIONS);
        let error = |call| Some(CallError { call, status: CL_INVALID_OPERATION });
        assert_eq!(driver.flush(QUEUE).err(), error("clFlush"));
        assert_eq!(driver.create_buffer(Handle(1), 1).err(), error("clCreateBuffer"));
        assert_eq!(driver.free_svm(Handle(1), Handle(1)).err(), error("clSVMFree"));
    }

    #[test]
    fn an_exception_passes_through_a_call() {
        extern "C-unwind" fn throw(_: usize) -> i32 {
            std::panic::resume_unwind(Box::new(()))
        }
        let flush = || driver_with(DriverFunction::clFlush, throw as *const ()).flush(QUEUE);
        assert!(std::panic::catch_unwind(flush).is_err());
    }
}
