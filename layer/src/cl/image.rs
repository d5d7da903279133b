//! The shapes of images.

use opencl_sys::*;

use super::route::CallId;
use super::types::*;

/// A call that makes an image.
#[derive(Clone, Copy)]
pub struct ImageRequest {
    pub context: Context,
    pub flags: u64,
    format: Ref<cl_image_format>,
    /// OpenCL 1.1's calls have no description, and give the extent and the pitches as arguments.
    description: Ref<cl_image_desc>,
    extent: [usize; 3],
    pitches: [usize; 2],
    pub(super) contents: Address,
}

#[derive(Clone, Copy, Default)]
pub struct ImageShape {
    /// 0 for a format outside the core specification.
    pub pixel_bytes: usize,
    /// The width, then the height or the layers, then the depth or the layers.
    pub extent: [usize; 3],
    /// In the host's memory, such an image's second coordinate steps by the slice pitch.
    pub is_1d_array: bool,
    pub is_depth: bool,
}

impl ImageRequest {
    pub(super) fn sized(
        context: Context,
        flags: u64,
        format: Ref<cl_image_format>,
        extent: [usize; 3],
        pitches: [usize; 2],
        contents: Address,
    ) -> Self {
        ImageRequest { context, flags, format, description: Ref(std::ptr::null()), extent, pitches, contents }
    }

    pub(super) fn described(
        context: Context,
        flags: u64,
        format: Ref<cl_image_format>,
        description: Ref<cl_image_desc>,
        contents: Address,
    ) -> Self {
        ImageRequest { description, ..ImageRequest::sized(context, flags, format, [0; 3], [0; 2], contents) }
    }

    /// The buffer or image whose memory the new image views.
    pub fn parent(&self) -> Option<Mem> {
        // SAFETY: the program passed this handle, and its call has not returned.
        unsafe { Mem::new(self.description.get()?.buffer) }.non_null()
    }

    /// What tells a plain image from any other of its size. `None` if it has pitches, mipmaps or samples. OpenCL 1.1
    /// has a call for each type of image.
    pub fn form(&self, call: CallId) -> Option<[usize; 6]> {
        let (format, description) = (self.format.get()?, self.description.get());
        let is_plain = self.pitches() == [0; 2] && description.is_none_or(|it| it.num_mip_levels | it.num_samples == 0);
        let ([width, height, depth], image_type) = (self.shape().extent, description.map(|it| it.image_type));
        let [order, data, image_type] =
            [format.image_channel_order, format.image_channel_data_type, image_type.unwrap_or(call as u32)]
                .map(|it| it as usize);
        is_plain.then_some([order, data, image_type, width, height, depth])
    }

    pub(super) fn pitches(&self) -> [usize; 2] {
        self.description.get().map_or(self.pitches, |image| [image.image_row_pitch, image.image_slice_pitch])
    }

    pub fn shape(&self) -> ImageShape {
        let (format, description) = (self.format.get(), self.description.get());
        // The fields that a type of image does not use may hold anything.
        let extent = description.map_or(self.extent, |image| match image.image_type {
            CL_MEM_OBJECT_IMAGE2D => [image.image_width, image.image_height, 1],
            CL_MEM_OBJECT_IMAGE3D => [image.image_width, image.image_height, image.image_depth],
            CL_MEM_OBJECT_IMAGE1D_ARRAY => [image.image_width, image.image_array_size, 1],
            CL_MEM_OBJECT_IMAGE2D_ARRAY => [image.image_width, image.image_height, image.image_array_size],
            _ => [image.image_width, 1, 1],
        });
        ImageShape {
            pixel_bytes: format.map_or(0, pixel_bytes),
            extent,
            is_1d_array: description.is_some_and(|image| image.image_type == CL_MEM_OBJECT_IMAGE1D_ARRAY),
            is_depth: format.is_some_and(|format| format.image_channel_order == CL_DEPTH),
        }
    }
}

impl ImageShape {
    pub fn bytes(&self) -> usize {
        self.extent.into_iter().fold(self.pixel_bytes, usize::saturating_mul)
    }
}

impl FillColor {
    /// The colour is one float for a depth image, and four numbers for any other.
    pub fn bytes(self, image: &ImageShape) -> List<u8> {
        List { start: self.0, length: if image.is_depth { 4 } else { 16 } }
    }
}

#[allow(non_upper_case_globals, reason = "OpenCL's own names")]
fn pixel_bytes(format: &cl_image_format) -> usize {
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
