//! The key of a build, which covers everything that can change what the compiler produces.
//!
//! Keys name the entries of the disk cache. A change to anything that is hashed here makes all stored entries miss.

mod compiler;
mod digest;
mod environment;
mod headers;
mod options;
mod scan;
mod target;

pub(crate) use digest::{Digest, hex};
pub(crate) use environment::BuildEnvironment;
pub(crate) use target::BuildTarget;

use crate::miss::Miss;
use digest::FieldHasher;
use environment::Variables;
use std::ffi::{CStr, CString};

/// What a program is made from.
#[derive(Clone, Copy)]
pub enum ProgramCode<'a> {
    Source(&'a [u8]),
    Il(&'a [u8]),
}

/// Identifies one build. Its parts are hashed separately, so that a miss can say which of them changed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct CacheKey {
    pub input: Digest,
    /// In the order of [`CacheKey::CHANGES`].
    pub parts: [Digest; 5],
}

// Positions in `CacheKey::parts`.
const OPTIONS: usize = 2;
const HEADERS: usize = 4;

const NO_HEADERS: Digest = [0; 32];

impl CacheKey {
    /// The reason for a miss when the part in the same position differs.
    pub const CHANGES: [Miss; 5] = [Miss::Device, Miss::Driver, Miss::Options, Miss::Environment, Miss::Headers];

    /// Fails when the key cannot cover everything that the build depends on.
    pub fn new(
        target: &BuildTarget,
        variables: &Variables,
        input: ProgramCode<'_>,
        options: &[u8],
    ) -> Result<Self, Miss> {
        let mut search = Vec::new();
        options::read(options, &mut search)?;
        search.extend(variables.search.clone()?);
        let (input, headers) = match input {
            ProgramCode::Source(source) => {
                (FieldHasher::default().add("source").add(source).finish(), headers::digest(source, &search)?)
            }
            ProgramCode::Il(il) => (FieldHasher::default().add("il").add(il).finish(), None),
        };
        let options = blake3::hash(options).into();
        let headers = headers.unwrap_or(NO_HEADERS);
        Ok(Self { input, parts: [target.hardware, target.software, options, variables.digest, headers] })
    }

    /// The key of the same build when it is a backing program, whose entry also holds metadata in this format.
    pub fn for_backing_program(mut self, format: &str, has_options: bool) -> Self {
        self.input = FieldHasher::default().add(self.input).add(format).finish();
        self.parts[OPTIONS] = FieldHasher::default().add(self.parts[OPTIONS]).add([u8::from(has_options)]).finish();
        self
    }

    pub fn digest(&self) -> Digest {
        FieldHasher::default().add(self.input).add(self.parts.as_flattened()).finish()
    }

    /// Whether the source names any header.
    pub fn has_headers(&self) -> bool {
        self.parts[HEADERS] != NO_HEADERS
    }

    /// Returns `options` with one more macro definition, whose name changes whenever a header does.
    ///
    /// Some drivers key their own caches on the source and options alone. After a header is edited they would return
    /// old code, which would then be stored under the new key. The changed option makes them compile again.
    pub fn add_header_digest(&self, options: &CStr) -> CString {
        if !self.has_headers() {
            return options.into();
        }
        let definition = format!(" -DCLMEM_HEADERS_{}", hex(&self.parts[HEADERS], 32));
        CString::new([options.to_bytes(), definition.as_bytes()].concat()).unwrap_or_else(|_| options.into())
    }
}
