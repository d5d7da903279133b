//! The hashing that all parts of a key share.

pub(crate) type Digest = [u8; 32];

/// Hashes a sequence of fields. Each is hashed with its length, so that "ab", "c" differs from "a", "bc".
#[derive(Default)]
pub(super) struct FieldHasher(blake3::Hasher);

impl FieldHasher {
    pub fn add(&mut self, field: impl AsRef<[u8]>) -> &mut Self {
        let field = field.as_ref();
        self.0.update(&(field.len() as u64).to_le_bytes()).update(field);
        self
    }

    pub fn finish(&self) -> Digest {
        self.0.finalize().into()
    }
}

/// The first `digits` hexadecimal digits of a digest.
pub(crate) fn hex(digest: &Digest, digits: usize) -> String {
    blake3::Hash::from_bytes(*digest).to_hex()[..digits].to_owned()
}
