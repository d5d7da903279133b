//! Buffers, images, pipes and shared virtual memory.

use clmem_ledger::Kind;
use clmem_ledger::{Creation, Marks};
use opencl_sys::*;

use super::{Call, Create, Hook, failures, watches};
use crate::abi::*;
use crate::dispatch::CallId;
use crate::stack::with_room;

/// From this size on the driver is asked to say when it frees a buffer. That costs NVIDIA 2.6 us each.
const WATCHED_BYTES: u64 = 16 << 20;
const CL_MEM_LOCATION_HOST_NV: u64 = 1;

pub struct Allocate {
    kind: Kind,
    context: Context,
    bytes: u64,
    marks: Marks,
    /// The device, once the bytes are reserved against `--limit`.
    reserved_on: Option<u8>,
}

impl Allocate {
    #[inline(always)]
    fn new(kind: Kind, context: Context, flags: u64, bytes: u64) -> Self {
        let on_host = flags & (CL_MEM_USE_HOST_PTR | CL_MEM_ALLOC_HOST_PTR) != 0;
        Allocate { kind, context, bytes, marks: if on_host { Marks::HOST } else { Marks::NONE }, reserved_on: None }
    }

    #[inline(always)]
    pub fn buffer(context: Context, flags: u64, size: usize) -> Self {
        Allocate::new(Kind::Buffer, context, flags, size as u64)
    }

    pub fn nvidia_buffer(context: Context, flags: u64, nv_flags: u64, size: usize) -> Self {
        let buffer = Allocate::buffer(context, flags, size);
        if nv_flags & CL_MEM_LOCATION_HOST_NV != 0 { buffer.on_host() } else { buffer }
    }

    pub fn pipe(context: Context, packet_size: u32, max_packets: u32) -> Self {
        Allocate::new(Kind::Pipe, context, 0, u64::from(packet_size) * u64::from(max_packets))
    }

    pub fn svm(context: Context, size: usize) -> Self {
        Allocate::new(Kind::Svm, context, 0, size as u64)
    }

    pub fn on_host(self) -> Self {
        Allocate { marks: Marks::HOST, ..self }
    }

    #[cold]
    fn reserve(&mut self, call: &Call, limit: u64) -> Result<(), Status> {
        // For an unknown context the driver has the better answer.
        let Some(context) = call.ledger().lookup(Kind::Context, self.context.0) else { return Ok(()) };
        if !call.ledger().reserve(context.device, self.bytes, limit) {
            failures::tell(
                call,
                "CL_MEM_OBJECT_ALLOCATION_FAILURE",
                Some(context.device),
                Some(self.bytes),
                Some(limit),
            );
            return Err(CL_MEM_OBJECT_ALLOCATION_FAILURE);
        }
        self.reserved_on = Some(context.device);
        self.marks = self.marks.with(Marks::RESERVED);
        Ok(())
    }
}

#[cold]
fn allocation_failed(call: &Call, context: Context, bytes: u64, reserved_on: Option<u8>, status: Status) {
    if let Some(device) = reserved_on {
        call.ledger().unreserve(device, bytes);
    }
    with_room(|| failures::review_allocation(call, context, bytes, status));
}

impl<const MADE: usize> Hook<Handle<MADE>> for Allocate {
    const NEEDS_ROOM: bool = false;

    #[inline(always)]
    unsafe fn before(&mut self, call: &Call) -> Result<(), Status> {
        call.limit().map_or(Ok(()), |limit| self.reserve(&call.copy(), limit))
    }

    #[inline(always)]
    unsafe fn after(&mut self, call: &Call, made: &mut Handle<MADE>, status: Status) {
        let Allocate { kind, context, bytes, marks, reserved_on } = *self;
        if made.0 == 0 {
            return allocation_failed(&call.copy(), context, bytes, reserved_on, status);
        }
        let object = Creation { bytes, marks, ..Creation::new(kind, made.0, Some(context.typed())) };
        if bytes < WATCHED_BYTES || kind == Kind::Svm {
            call.record_quick(object);
        } else {
            // SAFETY: the driver has just returned this memory object.
            let watch = unsafe { watches::buffer(&call.copy(), Handle(made.0), context) };
            call.record(Creation { watch, ..object });
        }
    }
}

pub struct CreateImage {
    allocation: Allocate,
    format: *const cl_image_format,
    description: *const cl_image_desc,
    extent: [usize; 3],
    /// The buffer or image whose memory this one views.
    parent: Mem,
}

impl CreateImage {
    pub fn sized(context: Context, flags: u64, format: Pointer, extent: [usize; 3]) -> Self {
        let allocation = Allocate::new(Kind::Image, context, flags, 0);
        CreateImage { allocation, format: format.cast(), description: std::ptr::null(), extent, parent: Handle(0) }
    }

    pub fn described(context: Context, flags: u64, format: Pointer, description: Pointer) -> Self {
        CreateImage { description: description.cast(), ..CreateImage::sized(context, flags, format, [0; 3]) }
    }
}

impl Hook<Mem> for CreateImage {
    unsafe fn before(&mut self, call: &Call) -> Result<(), Status> {
        // SAFETY: each is null, or points to its struct.
        let (format, description) = unsafe { (self.format.as_ref(), self.description.as_ref()) };
        if let Some(image) = description {
            // Fields that a type does not use may hold anything.
            self.extent = match image.image_type {
                CL_MEM_OBJECT_IMAGE2D => [image.image_width, image.image_height, 1],
                CL_MEM_OBJECT_IMAGE3D => [image.image_width, image.image_height, image.image_depth],
                CL_MEM_OBJECT_IMAGE1D_ARRAY => [image.image_width, 1, image.image_array_size],
                CL_MEM_OBJECT_IMAGE2D_ARRAY => [image.image_width, image.image_height, image.image_array_size],
                _ => [image.image_width, 1, 1],
            };
            self.parent = Handle(image.buffer as u64);
        }
        if self.parent.0 != 0 {
            return Ok(());
        }
        self.allocation.bytes =
            self.extent.iter().fold(format.map_or(0, pixel_bytes), |bytes, &side| bytes.saturating_mul(side as u64));
        // SAFETY: the caller's promise.
        unsafe { Hook::<Mem>::before(&mut self.allocation, call) }
    }

    unsafe fn after(&mut self, call: &Call, image: &mut Mem, status: Status) {
        // SAFETY: the caller's promise; a handle that is not null is live.
        unsafe {
            if self.parent.0 != 0 {
                return Create(Kind::Image, self.parent).after(call, image, status);
            }
            // A vendor's own format. It was not known in time to count against a limit.
            if self.allocation.bytes == 0 && image.0 != 0 {
                self.allocation.bytes =
                    call.driver().number::<u64>(CallId::clGetMemObjectInfo, image.0, CL_MEM_SIZE).unwrap_or(0);
                self.allocation
                    .reserved_on
                    .map(|device| call.ledger().reserve(device, self.allocation.bytes, u64::MAX));
            }
            self.allocation.after(call, image, status);
        }
    }
}

/// 0 for a format outside the core specification.
#[allow(non_upper_case_globals, reason = "OpenCL's own names")]
pub fn pixel_bytes(format: &cl_image_format) -> u64 {
    let channels = match format.image_channel_order {
        CL_R | CL_A | CL_INTENSITY | CL_LUMINANCE | CL_DEPTH => 1,
        CL_RG | CL_RA => 2,
        CL_RGBA | CL_BGRA | CL_ARGB | CL_ABGR | CL_sRGBA | CL_sBGRA => 4,
        _ => 0,
    };
    match format.image_channel_data_type {
        CL_UNORM_SHORT_565 | CL_UNORM_SHORT_555 => 2,
        CL_UNORM_INT_101010 | CL_UNORM_INT_101010_2 => 4,
        CL_SNORM_INT8 | CL_UNORM_INT8 | CL_SIGNED_INT8 | CL_UNSIGNED_INT8 => channels,
        CL_SNORM_INT16 | CL_UNORM_INT16 | CL_SIGNED_INT16 | CL_UNSIGNED_INT16 | CL_HALF_FLOAT => 2 * channels,
        CL_SIGNED_INT32 | CL_UNSIGNED_INT32 | CL_FLOAT => 4 * channels,
        _ => 0,
    }
}
