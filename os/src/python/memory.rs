//! Two ways to read the interpreter's memory.

use std::borrow::Cow;

/// A length beyond this cannot be that of a name or of a table of lines.
const MAX_CONTENT_BYTES: usize = 64 << 20;

#[derive(Clone, Copy)]
pub enum ReadMethod {
    /// Plain loads, for what nobody can free meanwhile.
    Direct,
    /// Copies by the kernel, which returns an error where a load would crash.
    Checked,
}

/// The start of an object that stays alive, and whose fields are read in place.
#[derive(Clone, Copy)]
pub struct Fields {
    address: usize,
    size: usize,
}

impl Fields {
    /// # Safety
    /// `address` is 0, or the start of `size` bytes that stay readable while the result is in use.
    #[inline(always)]
    pub unsafe fn of(address: usize, size: usize) -> Option<Fields> {
        (address != 0).then_some(Fields { address, size })
    }

    #[inline(always)]
    fn at<const N: usize>(self, offset: usize) -> [u8; N] {
        assert!(offset + N <= self.size);
        // SAFETY: the bytes lie within those that `of` was promised.
        unsafe { std::ptr::with_exposed_provenance::<[u8; N]>(self.address + offset).read() }
    }

    #[inline(always)]
    pub fn word(self, offset: usize) -> usize {
        usize::from_ne_bytes(self.at(offset))
    }

    #[inline(always)]
    pub fn int(self, offset: usize) -> i32 {
        i32::from_ne_bytes(self.at(offset))
    }

    #[inline(always)]
    pub fn byte(self, offset: usize) -> u8 {
        self.at::<1>(offset)[0]
    }
}

impl ReadMethod {
    /// # Safety
    /// With `Direct`, `address` is 0 or the start of that many readable bytes.
    #[inline(always)]
    unsafe fn copy(self, address: usize, into: &mut [u8]) -> Option<()> {
        let source = std::ptr::with_exposed_provenance_mut::<u8>(Some(address).filter(|&address| address != 0)?);
        match self {
            ReadMethod::Direct => {
                // SAFETY: the source is readable, and lies outside clmem's own buffer.
                unsafe { into.as_mut_ptr().copy_from_nonoverlapping(source, into.len()) };
                Some(())
            }
            ReadMethod::Checked => copy_by_kernel(source, into),
        }
    }

    /// The word at `offset` in the object at `address`.
    ///
    /// # Safety
    /// With `Direct`, `address` is 0 or that of an object which has such a word.
    #[inline(always)]
    pub unsafe fn word(self, address: usize, offset: usize) -> Option<usize> {
        let mut word = [0; 8];
        // SAFETY: the address is that of an object with this word.
        unsafe { self.copy(address.checked_add(offset).filter(|_| address != 0)?, &mut word) }?;
        Some(usize::from_ne_bytes(word))
    }

    /// # Safety
    /// With `Direct`, the bytes are readable and do not change while the result is in use.
    #[inline(always)]
    pub unsafe fn contents<'a>(self, address: usize, length: usize) -> Option<Cow<'a, [u8]>> {
        let source = std::ptr::with_exposed_provenance_mut::<u8>(address);
        match self {
            _ if length > MAX_CONTENT_BYTES => None,
            // SAFETY: the bytes are readable, and stay as they are.
            ReadMethod::Direct => Some(Cow::Borrowed(unsafe { std::slice::from_raw_parts(source, length) })),
            ReadMethod::Checked => {
                let mut copy = Vec::new();
                copy.try_reserve_exact(length).ok()?;
                copy.resize(length, 0);
                copy_by_kernel(source, &mut copy).map(|()| Cow::Owned(copy))
            }
        }
    }
}

/// The letter that a string stores in these 1, 2 or 4 bytes.
pub fn letter(bytes: &[u8]) -> char {
    let code_point = bytes.iter().rev().fold(0, |point, &byte| point << 8 | u32::from(byte));
    char::from_u32(code_point).unwrap_or(char::REPLACEMENT_CHARACTER)
}

#[inline(never)]
fn copy_by_kernel(source: *mut u8, into: &mut [u8]) -> Option<()> {
    let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    let remote = libc::iovec { iov_base: source.cast(), iov_len: into.len() };
    // SAFETY: the kernel writes only to `into`, and checks the source itself.
    let copied = unsafe { libc::process_vm_readv(libc::getpid(), &raw const local, 1, &raw const remote, 1, 0) };
    (usize::try_from(copied) == Ok(into.len())).then_some(())
}
