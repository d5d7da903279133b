//! Whether a context is fit to be shared.

use std::ptr::{null, null_mut};

use opencl_sys::*;

use crate::abi::*;
use crate::dispatch::{Arguments, arguments};
use crate::routes::Route;

/// Sharing with OpenGL (and its window systems), Direct3D and VA-API.
const GRAPHICS: &[isize] = &[0x2008, 0x2009, 0x200A, 0x200B, 0x200C, 0x1000_0000, 0x4014, 0x401D, 0x4097];

/// The properties with their final zero; none for a null pointer.
///
/// # Safety
/// `properties` is null or a list that ends with a zero.
pub unsafe fn shareable_properties<'a>(properties: Pointer) -> Result<&'a [isize], &'static str> {
    let start = properties.cast::<isize>().cast_const();
    let mut length = 0;
    // SAFETY: the caller's promise. Each name has a value.
    unsafe {
        while !start.is_null() && *start.add(length) != 0 {
            match *start.add(length) {
                CL_CONTEXT_PLATFORM | CL_CONTEXT_INTEROP_USER_SYNC => {}
                name if GRAPHICS.contains(&name) => return Err("graphics-sharing"),
                _ => return Err("unknown-property"),
            }
            length += 2;
        }
        Ok(array(start, length + 1))
    }
}

/// Whether a word can be written to the device.
///
/// # Safety
/// The context is live, and has this device.
pub unsafe fn works(route: &'static Route, context: Context, device: Device) -> bool {
    let (mut word, errcode_ret) = (0_u32, StatusOut(null_mut()));
    // SAFETY: valid requests; the write blocks, and whatever was made is released.
    unsafe {
        let queue = arguments::clCreateCommandQueue { context, device, properties: 0, errcode_ret }.forward(route);
        if queue.0 == 0 {
            return false;
        }
        let buffer = arguments::clCreateBuffer { context, flags: 0, size: 4, host_ptr: null_mut(), errcode_ret };
        let buffer = buffer.forward(route);
        let write = arguments::clEnqueueWriteBuffer {
            queue,
            buffer,
            blocking: CL_TRUE,
            offset: 0,
            size: 4,
            ptr: (&raw mut word).cast(),
            num_waits: 0,
            wait_list: List(null()),
            event: Out(null_mut()),
        };
        let works = buffer.0 != 0
            && write.forward(route) == CL_SUCCESS
            && arguments::clFinish { queue }.forward(route) == CL_SUCCESS;
        if buffer.0 != 0 {
            arguments::clReleaseMemObject { memobj: buffer }.forward(route);
        }
        arguments::clReleaseCommandQueue { queue }.forward(route);
        works
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_properties_are_shared() {
        // SAFETY: each list ends with a zero.
        let verdict = |list: &[isize]| unsafe { shareable_properties(list.as_ptr() as Pointer) }.map(<[_]>::len);
        let platform = CL_CONTEXT_PLATFORM;
        assert_eq!(verdict(&[0]), Ok(1));
        assert_eq!(verdict(&[platform, 0, 0]), Ok(3));
        assert_eq!(verdict(&[platform, 1, 0x2008, 1, 0]), Err("graphics-sharing"));
        assert_eq!(verdict(&[0x7777, 0, 0]), Err("unknown-property"));
    }
}
