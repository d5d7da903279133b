//! Purge hooks. They take a function pointer, so they are declared in clmem_cl.h and not in clmem.h.

use std::ffi::c_void;

use clmem_os::modules::CodeOwner;
use clmem_runtime::purge_hooks::{HOOKS, HookId, InForkedChild};

use crate::errors::{CLMEM_ERROR_ARGUMENT, CLMEM_ERROR_HANDLE, Error};

type Hook = unsafe extern "C" fn(context: *mut c_void, user_data: *mut c_void);

impl From<InForkedChild> for Error {
    fn from(cause: InForkedChild) -> Error {
        clmem_manager::Error::from(cause).into()
    }
}

exports! {
    fn clmem_purge_hook_add(hook: Option<Hook>, user_data: *mut c_void, id: *mut u64) -> i32 {
        let hook = hook.ok_or_else(|| Error::new(CLMEM_ERROR_ARGUMENT, "hook is a null pointer"))?;
        let user_data = user_data.expose_provenance();
        // SAFETY: the hook's module is loaded now, and is held in memory for each call. `id` is null or writable.
        unsafe {
            let module = CodeOwner::of(hook as usize);
            let added = HOOKS.add(move |context| module.while_loaded(|| hook(context, user_data as *mut c_void)).is_some())?;
            id.as_mut().into_iter().for_each(|id| *id = added.0);
        }
        Ok(())
    }

    fn clmem_purge_hook_remove(id: u64) -> i32 {
        match HOOKS.remove(HookId(id))? {
            true => Ok(()),
            false => Err(Error::new(CLMEM_ERROR_HANDLE, format!("there is no purge hook {id}"))),
        }
    }
}
