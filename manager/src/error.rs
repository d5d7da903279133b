//! The errors that the manager returns, and their messages.

use clmem_ledger::Api;
use clmem_opencl::CallError;
use clmem_os::fork;
use clmem_report::error_name;
use clmem_runtime::purge_hooks::InForkedChild;
use opencl_sys::{CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY, CL_OUT_OF_RESOURCES};

/// The result of a call to the manager.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. Trouble with the disk cache never fails a call; the program is then compiled as usual.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The OpenCL loader could not be opened.
    #[error("cannot open the OpenCL loader: {0}; install one, such as ocl-icd")]
    NoLoader(String),
    /// No device matches a selector. The message lists those that exist.
    #[error("{0}")]
    NoDevice(String),
    /// An argument or a setting makes no sense.
    #[error("{0}")]
    Invalid(String),
    /// A handle did not come from the manager, or has been given back.
    #[error("{0}")]
    Foreign(String),
    /// The compiler refused the source.
    #[error("the build failed with {} ({status}):\n{log}", error_name(Api::OpenCl, *status))]
    Build { status: i32, log: String },
    /// The program has no kernel of this name.
    #[error("the program has no kernel named \"{name}\"; it has: {available}")]
    NoKernel { name: String, available: String },
    /// The driver returned an error.
    #[error("{call} failed with {} ({status}){}", error_name(Api::OpenCl, *status), advice(call, *status))]
    OpenCl { call: &'static str, status: i32 },
    /// The process is a forked copy of one that had started the manager.
    #[error(
        "this process was forked after OpenCL was started, and drivers do not survive a fork; \
         fork before the first OpenCL call, or start a new program"
    )]
    Forked,
}

#[doc(hidden)]
impl From<CallError> for Error {
    fn from(CallError { call, status }: CallError) -> Self {
        Self::OpenCl { call, status }
    }
}

impl Error {
    pub(crate) fn is_out_of_memory(&self) -> bool {
        let Self::OpenCl { status, .. } = *self else { return false };
        [CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_RESOURCES, CL_OUT_OF_HOST_MEMORY].contains(&status)
    }
}

impl From<InForkedChild> for Error {
    fn from(_: InForkedChild) -> Error {
        Error::Forked
    }
}

/// Call this before taking any lock. In a forked child, a lock may be held by a thread that no longer exists.
pub(crate) fn check_not_forked() -> Result<()> {
    if fork::is_child() { Err(Error::Forked) } else { Ok(()) }
}

fn advice(call: &str, status: i32) -> &'static str {
    // Drivers return these statuses once a kernel has faulted. -9999 is NVIDIA's own.
    match (call, status) {
        ("clCreateContext", -9999) => {
            "; after a kernel has faulted, NVIDIA's driver gives this process no new context, so restart it"
        }
        (_, -5 | -36 | -9999) => "; if a kernel has faulted, release your handles, purge the contexts and try again",
        _ => "",
    }
}
