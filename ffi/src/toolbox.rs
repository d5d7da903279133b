//! What the MATLAB toolbox needs beyond reports: advice in its own terms, a census, the depth of scopes, and a
//! description of this process.

use std::ffi::c_char;

use clmem_layer::environment::environment_json;
use clmem_os::thread::ThreadText;
use clmem_report::audience::{Audience, write_for};

use crate::errors::process;
use crate::manager::required;

static CENSUS: ThreadText = ThreadText::empty();
static ENVIRONMENT: ThreadText = ThreadText::empty();

exports! {
    /// From now on, advice names the MATLAB toolbox's functions, and not the options of the command.
    fn clmem_advise_for_toolbox() -> i32 {
        write_for(Audience::Toolbox);
        Ok(())
    }

    /// Everything alive, by site, as JSON whose rows can be subtracted. Valid until this thread's next snapshot.
    fn clmem_snapshot_json() -> *const c_char {
        Ok(CENSUS.replace(&process()?.census().to_json()))
    }

    /// This process's loaders, devices and cache folder, as JSON. It starts the drivers, but makes no context.
    /// Valid until this thread calls it again.
    fn clmem_environment_json() -> *const c_char {
        Ok(ENVIRONMENT.replace(&environment_json()))
    }

    /// How many scopes are open on this thread, for a caller that has to end those that an error left open.
    fn clmem_scope_depth(depth: *mut u32) -> i32 {
        let (out, open) = (required(depth, "depth")?, process()?.scope_depth());
        // SAFETY: the caller passes a pointer that is null or writable.
        unsafe { out.write(open as u32) };
        Ok(())
    }
}
