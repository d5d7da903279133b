//! Creates, retains and releases objects at random. After each step it compares clmem's counts with what the
//! driver's own destructor callbacks say is alive. Its argument is the seed.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use cl_sys::*;

type Handle = *mut c_void;

unsafe extern "C" {
    fn clSetContextDestructorCallback(context: Handle, callback: extern "C" fn(Handle, Handle), data: Handle) -> i32;
}

static CONTEXTS: AtomicU64 = AtomicU64::new(0);
static BUFFERS: AtomicU64 = AtomicU64::new(0);
static BYTES: AtomicU64 = AtomicU64::new(0);

extern "C" fn context_destroyed(_: Handle, _: Handle) {
    CONTEXTS.fetch_sub(1, SeqCst);
}

extern "C" fn buffer_destroyed(_: Handle, bytes: Handle) {
    BUFFERS.fetch_sub(1, SeqCst);
    BYTES.fetch_sub(bytes.addr() as u64, SeqCst);
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Context,
    Queue,
    Buffer,
    SubBuffer,
    Sampler,
    Program,
    Event,
}

/// # Safety
/// The program holds a reference to `handle`.
unsafe fn change_references(kind: Kind, handle: Handle, retain: bool) {
    let [up, down]: [unsafe extern "system" fn(Handle) -> i32; 2] = match kind {
        Kind::Context => [clRetainContext, clReleaseContext],
        Kind::Queue => [clRetainCommandQueue, clReleaseCommandQueue],
        Kind::Buffer | Kind::SubBuffer => [clRetainMemObject, clReleaseMemObject],
        Kind::Sampler => [clRetainSampler, clReleaseSampler],
        Kind::Program => [clRetainProgram, clReleaseProgram],
        Kind::Event => [clRetainEvent, clReleaseEvent],
    };
    // SAFETY: the program's reference keeps the object alive, and the function is the one for its kind.
    assert_eq!(unsafe { if retain { up(handle) } else { down(handle) } }, CL_SUCCESS);
}

/// Makes something that depends on `parent`, or a context.
///
/// # Safety
/// The program holds a reference to `parent`.
unsafe fn create(device: Handle, parent: Option<(Kind, Handle)>, random: &mut fastrand::Rng) -> (Kind, Handle) {
    // SAFETY: the program's reference keeps `parent` alive, and each pointer is null or comes from a live value.
    unsafe {
        let watched = |kind, buffer, bytes: usize| {
            BUFFERS.fetch_add(1, SeqCst);
            BYTES.fetch_add(bytes as u64, SeqCst);
            assert_eq!(clSetMemObjectDestructorCallback(buffer, Some(buffer_destroyed), bytes as Handle), CL_SUCCESS);
            (kind, buffer)
        };
        match (parent, random.u8(..6)) {
            (Some((Kind::Context, context)), 0) => (Kind::Queue, clCreateCommandQueue(context, device, 0, null_mut())),
            (Some((Kind::Context, context)), 1) => (Kind::Event, clCreateUserEvent(context, null_mut())),
            (Some((Kind::Context, context)), 2) => {
                (Kind::Sampler, clCreateSampler(context, 0, CL_ADDRESS_NONE, CL_FILTER_NEAREST, null_mut()))
            }
            (Some((Kind::Context, context)), 3) => {
                (Kind::Program, clCreateProgramWithSource(context, 1, &c" ".as_ptr(), null(), null_mut()))
            }
            (Some((Kind::Context, context)), _) => {
                let bytes = random.usize(16..5000);
                watched(Kind::Buffer, clCreateBuffer(context, 0, bytes, null_mut(), null_mut()), bytes)
            }
            (Some((Kind::Buffer, buffer)), _) => {
                let region = [0_usize, 16];
                watched(
                    Kind::SubBuffer,
                    clCreateSubBuffer(buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, region.as_ptr().cast(), null_mut()),
                    0,
                )
            }
            _ => {
                let context = clCreateContext(null(), 1, &device, None, null_mut(), null_mut());
                CONTEXTS.fetch_add(1, SeqCst);
                assert_eq!(clSetContextDestructorCallback(context, context_destroyed, null_mut()), CL_SUCCESS);
                (Kind::Context, context)
            }
        }
    }
}

fn main() {
    let mut random =
        fastrand::Rng::with_seed(std::env::args().nth(1).and_then(|seed| seed.parse().ok()).expect("a seed"));
    // One entry for each reference that the program holds.
    let mut held: Vec<(Kind, Handle)> = Vec::new();
    let (mut platform, mut device, mut peak) = (null_mut(), null_mut(), 0);
    // SAFETY: only handles in `held` are used, and `clmem_stats` is given the room that it is told of.
    unsafe {
        clGetPlatformIDs(1, &mut platform, null_mut());
        clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &mut device, null_mut());
        let stats: Option<unsafe extern "C" fn(*mut u64, u32) -> i32> =
            std::mem::transmute(libc::dlsym(null_mut(), c"clmem_stats".as_ptr()));
        // PoCL starts afresh each time that its last context goes, which is slow.
        create(device, None, &mut random);
        for step in 0.. {
            let chosen = random.choice(0..held.len());
            match (chosen, if step < 3000 { random.u8(..10) } else { 0 }) {
                (None, _) if step >= 3000 => break,
                (Some(at), 0..4) => {
                    let (kind, handle) = held.swap_remove(at);
                    change_references(kind, handle, false);
                }
                (Some(at), 4) => {
                    change_references(held[at].0, held[at].1, true);
                    held.push(held[at]);
                }
                _ => held.push(create(device, chosen.map(|at| held[at]), &mut random)),
            }
            let mut counted = [0; 6];
            stats.expect("clmem is preloaded")(counted.as_mut_ptr(), size_of_val(&counted) as u32);
            let [_, live_bytes, peak_bytes, contexts, _, buffers] = counted;
            peak = BYTES.load(SeqCst).max(peak);
            let real = (BYTES.load(SeqCst), peak, CONTEXTS.load(SeqCst), BUFFERS.load(SeqCst));
            assert_eq!((live_bytes, peak_bytes, contexts, buffers), real, "at step {step}");
        }
    }
}
