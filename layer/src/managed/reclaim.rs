//! Releasing, on the program's behalf, what a scope created and still holds.

use std::collections::HashMap;
use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

use clmem_ledger::Kind;
use clmem_ledger::{Attachment, Certainty, Object, Snapshot};
use opencl_sys::cl_icd::_cl_icd_dispatch;
use opencl_sys::{CL_DEVICE_PLATFORM, CL_SUCCESS};

use crate::abi::Context;
use crate::dispatch::CallId;
use crate::driver::Driver;
use crate::process::{self, Process};
use crate::routes::{MANAGER_CALLER, Route};
use crate::{attach, reporting};

/// Two at once would release the same references twice.
static RECLAIMING: AtomicBool = AtomicBool::new(false);

struct Turn;

impl Drop for Turn {
    fn drop(&mut self) {
        RECLAIMING.store(false, Ordering::Release);
    }
}

/// Returns how many objects it let go of. `scope` is a name, or a path such as `outer/inner`.
///
/// # Safety
/// Nobody uses or releases those objects, now or later.
pub unsafe fn reclaim(scope: &str) -> Result<u64, String> {
    super::existing().map_err(|error| error.to_string())?;
    if reporting::attachment() == Attachment::None {
        return Err("clmem is not attached, so it has not seen what the scope created; call clmem_start() first".into());
    }
    let Some(process) = process::existing() else { return Ok(0) };
    if process.is_stopped() {
        return Err("clmem stopped counting after an internal fault, so it cannot tell what is still held".into());
    }
    if RECLAIMING.swap(true, Ordering::Acquire) {
        return Err("another clmem_reclaim is in progress".into());
    }
    let _turn = Turn;
    let snapshot = process.snapshot();
    let objects = held_in(process, &snapshot, scope);
    if objects.is_empty() {
        return Ok(0);
    }
    let table = attach::manager_tables().ok_or("the OpenCL loader was not found")?.caller;
    let reclaimer = Reclaimer { process, snapshot: &snapshot, table };
    // SAFETY: the caller's promise.
    Ok(objects.into_iter().filter(|object| unsafe { reclaimer.release_all(object) }).count() as u64)
}

/// In an order that leaves each context until its members have gone.
fn held_in<'a>(process: &Process, snapshot: &'a Snapshot, scope: &str) -> Vec<&'a Object> {
    let wanted = format!("/{scope}/");
    let mut verdicts = HashMap::new();
    let mut is_inside = |id: u32| {
        *verdicts.entry(id).or_insert_with(|| format!("/{}/", process.ledger.scope_path(id)).contains(&wanted))
    };
    // What the manager keeps is shared, so its references may be anybody's.
    let is_held = |object: &&Object| object.refs > 0 && object.kept == 0 && object.scope != 0;
    let mut objects: Vec<_> =
        snapshot.objects.iter().filter(is_held).filter(|object| is_inside(object.scope)).collect();
    objects.sort_by_key(|object| match object.kind {
        Kind::Queue => 1,
        Kind::Context => 2,
        Kind::SubDevice => 3,
        _ => 0,
    });
    objects
}

struct Reclaimer<'a> {
    process: &'a Process,
    snapshot: &'a Snapshot,
    table: &'static _cl_icd_dispatch,
}

type Release = unsafe extern "C" fn(*mut c_void) -> i32;

impl Reclaimer<'_> {
    /// A destructor callback may have released something since the snapshot. In doubt the object is left alone.
    fn is_held(&self, object: &Object) -> bool {
        let now = self.process.ledger.lookup(object.kind.handle_type(), object.handle);
        let now = now.filter(|now| now.certainty != Certainty::Doubtful);
        now.is_some_and(|now| now.serial == object.serial && now.kind == object.kind && now.refs > 0)
    }

    /// # Safety
    /// As for `reclaim`.
    unsafe fn release_all(&self, object: &Object) -> bool {
        // SAFETY: the program holds the object, and the caller gives that reference up.
        let release = |_: &u32| self.is_held(object) && unsafe { self.release(object) }.is_some();
        let has_released = (0..object.refs).take_while(release).count() > 0;
        if has_released {
            self.process.reclaimed.add(object.kind, object.handle, object.serial);
        }
        has_released
    }

    /// # Safety
    /// The object is live, and one of the program's references may be given up.
    unsafe fn release(&self, object: &Object) -> Option<()> {
        let table = self.table;
        // SAFETY: each function is the one for the object's kind.
        unsafe {
            let release = match object.kind {
                Kind::Context => table.clReleaseContext?,
                Kind::Queue => table.clReleaseCommandQueue?,
                Kind::Buffer | Kind::Image | Kind::Pipe => table.clReleaseMemObject?,
                Kind::Program => table.clReleaseProgram?,
                Kind::Kernel => table.clReleaseKernel?,
                Kind::Event => table.clReleaseEvent?,
                Kind::Sampler => table.clReleaseSampler?,
                Kind::SubDevice => table.clReleaseDevice?,
                Kind::CommandBuffer => {
                    std::mem::transmute::<*mut c_void, Release>(self.extension(object, c"clReleaseCommandBufferKHR")?)
                }
                Kind::Svm => return self.free(object),
            };
            (release(object.handle as *mut c_void) == CL_SUCCESS).then_some(())
        }
    }

    /// Unlike a release, a free does not wait for the commands that use the memory.
    ///
    /// # Safety
    /// As for `release`.
    unsafe fn free(&self, object: &Object) -> Option<()> {
        type Free = unsafe extern "C" fn(*mut c_void, *mut c_void) -> i32;
        let (context, memory) = (self.context_of(object)? as *mut c_void, object.handle as *mut c_void);
        // SAFETY: the queues are held, and the memory goes back to the family of calls that made it.
        unsafe {
            if self.process.ledger.site_stack(object.site).0.ends_with("INTEL") {
                let free = std::mem::transmute::<*mut c_void, Free>(self.extension(object, c"clMemBlockingFreeINTEL")?);
                return (free(context, memory) == CL_SUCCESS).then_some(());
            }
            // A site that did not fit in the ledger does not say which family that was.
            (object.site != 0).then_some(())?;
            for queue in self.members(object, Kind::Queue).filter(|queue| queue.refs > 0 || queue.kept > 0) {
                self.table.clFinish?(queue.handle as *mut c_void);
            }
            self.table.clSVMFree?(context, memory);
        }
        Some(())
    }

    /// The objects of one kind in the same context as `object`.
    fn members(&self, object: &Object, kind: Kind) -> impl Iterator<Item = &Object> {
        let slot = object.context;
        self.snapshot.objects.iter().filter(move |other| slot != 0 && other.context == slot && other.kind == kind)
    }

    fn context_of(&self, object: &Object) -> Option<u64> {
        self.members(object, Kind::Context).next().map(|context| context.handle)
    }

    /// # Safety
    /// The object is live.
    unsafe fn extension(&self, object: &Object, name: &CStr) -> Option<*mut c_void> {
        let context: Context = crate::abi::Handle(self.context_of(object)?);
        // SAFETY: the object keeps its context alive.
        unsafe {
            let driver = Driver::beneath(Route::numbered(MANAGER_CALLER));
            let device = *driver.devices_of(context).first()?;
            let platform = driver.number::<u64>(CallId::clGetDeviceInfo, device, CL_DEVICE_PLATFORM)?;
            let function = self.table.clGetExtensionFunctionAddressForPlatform?(platform as *mut c_void, name.as_ptr());
            (!function.is_null()).then_some(function)
        }
    }
}
