//! The key of a build: everything that can change what the compiler produces.

mod environment;
mod headers;
mod options;
mod scan;

pub(crate) use environment::{Environment, Variables};

use crate::driver::{Driver, Handle};
use crate::miss::Miss;
use crate::{DeviceInfo, Error, Result, devices};
use opencl_sys::*;
use std::ffi::{CStr, CString};

pub(crate) type Digest = [u8; 32];

/// Hashes a sequence of fields. Each goes in with its length, so that none can run into the next.
#[derive(Default)]
struct Fields(blake3::Hasher);

impl Fields {
    fn add(&mut self, field: impl AsRef<[u8]>) -> &mut Self {
        let field = field.as_ref();
        self.0.update(&(field.len() as u64).to_le_bytes()).update(field);
        self
    }

    fn finish(&self) -> Digest {
        self.0.finalize().into()
    }
}

/// What a program is made from.
#[derive(Clone, Copy)]
pub enum Input<'a> {
    Source(&'a [u8]),
    Il(&'a [u8]),
}

/// The devices that a program is built for, and their driver.
pub struct Target {
    pub(crate) devices: Vec<Handle>,
    /// The first device.
    pub(crate) info: DeviceInfo,
    /// Not on NVIDIA, where a context that has a destructor callback can hang the release that destroys it.
    pub(crate) has_context_destructors: bool,
    /// PoCL compiles every kernel when it is asked for a binary. Other drivers only copy it.
    pub(crate) binaries_are_slow: bool,
    hardware: Digest,
    software: Digest,
}

impl Target {
    pub(crate) fn new(driver: Driver, devices: &[Handle]) -> Result<Self> {
        let &first = devices.first().ok_or_else(|| Error::Invalid("no device was given".into()))?;
        let platform = driver.platform_of(first)?;
        let version = driver.platform_text(platform, CL_PLATFORM_VERSION)?;
        let info = devices::describe(driver, first)?;
        let (mut hardware, mut software) = (Fields::default(), Fields::default());
        hardware.add(&info.platform);
        software.add(&version);
        for &device in devices {
            for what in [CL_DEVICE_NAME, CL_DEVICE_VENDOR] {
                hardware.add(driver.device_text(device, what)?);
            }
            for what in [CL_DRIVER_VERSION, CL_DEVICE_VERSION, CL_DEVICE_EXTENSIONS] {
                software.add(driver.device_text(device, what)?);
            }
        }
        let major = version.strip_prefix("OpenCL ").and_then(|rest| rest.split('.').next());
        Ok(Self {
            devices: devices.to_vec(),
            info,
            has_context_destructors: major.and_then(|major| major.parse().ok()) >= Some(3u32)
                && !version.contains(" CUDA "),
            binaries_are_slow: version.to_lowercase().contains("pocl"),
            hardware: hardware.finish(),
            software: software.finish(),
        })
    }

    pub(crate) fn hardware(&self) -> &Digest {
        &self.hardware
    }
}

/// Names one build. Its parts stay apart, so that a miss can tell which of them changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    pub(crate) input: Digest,
    /// In the order of [`Key::CHANGES`].
    pub(crate) parts: [Digest; 5],
}

impl std::hash::Hash for Key {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        let parts = std::iter::once(&self.input).chain(&self.parts);
        let words = parts.filter_map(|part| part.first_chunk().copied().map(u64::from_le_bytes));
        state.write_u64(words.fold(0, |all, word| all.rotate_left(7) ^ word));
    }
}

const NO_HEADERS: Digest = [0; 32];

impl Key {
    /// What it means when each part differs.
    pub(crate) const CHANGES: [Miss; 5] = [Miss::Device, Miss::Driver, Miss::Options, Miss::Environment, Miss::Headers];

    /// Fails when the key cannot cover everything that the build depends on.
    pub(crate) fn new(
        target: &Target,
        variables: &Variables,
        input: Input<'_>,
        options: &[u8],
    ) -> std::result::Result<Self, Miss> {
        let mut search = Vec::new();
        options::read(options, &mut search)?;
        variables.add_search_path(&mut search)?;
        let (input, headers) = match input {
            Input::Source(source) => {
                (Fields::default().add("source").add(source).finish(), headers::digest(source, &search)?)
            }
            Input::Il(il) => (Fields::default().add("il").add(il).finish(), None),
        };
        let options = blake3::hash(options).into();
        let headers = headers.unwrap_or(NO_HEADERS);
        Ok(Self { input, parts: [target.hardware, target.software, options, variables.digest, headers] })
    }

    /// The key of the same build as a twin, with metadata in this format.
    pub(crate) fn for_twin(mut self, format: &str, has_options: bool) -> Self {
        self.input = Fields::default().add(self.input).add(format).finish();
        self.parts[2] = Fields::default().add(self.parts[2]).add([u8::from(has_options)]).finish();
        self
    }

    pub(crate) fn digest(&self) -> Digest {
        Fields::default().add(self.input).add(self.parts.as_flattened()).finish()
    }

    /// Whether the source names any header.
    pub fn has_headers(&self) -> bool {
        self.parts[4] != NO_HEADERS
    }

    /// `options`, with a definition that changes whenever a header does.
    ///
    /// Some drivers key their own caches on source and options alone. Without this they would hand
    /// back old code after an edit, and it would be stored under the new key.
    pub fn salted(&self, options: &CStr) -> CString {
        if !self.has_headers() {
            return options.into();
        }
        let salt = format!(" -DCLMEM_HEADERS_{}", hex(&self.parts[4][..16]));
        CString::new([options.to_bytes(), salt.as_bytes()].concat()).unwrap_or_else(|_| options.into())
    }
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])).collect()
}
