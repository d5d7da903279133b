//! The atomic fields of which the ledger's memory is made. Every access to that memory goes through them.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use zerocopy::{FromBytes, IntoBytes, KnownLayout};

macro_rules! fields {
    ($($name:ident $atomic:ident $value:ident;)*) => {$(
        /// A field that other threads and processes may read at any time.
        #[derive(FromBytes, IntoBytes, KnownLayout)]
        #[repr(transparent)]
        pub struct $name($atomic);

        #[allow(dead_code, reason = "not every width needs every operation")]
        impl $name {
            /// The crate's own tests switch threads here, and so can stop one between any two accesses.
            #[inline(always)]
            fn atomic(&self) -> &$atomic {
                #[cfg(test)]
                super::tests::before_access();
                &self.0
            }

            #[inline]
            pub fn get(&self) -> $value { self.atomic().load(Relaxed) }

            #[inline]
            pub fn set(&self, value: $value) { self.atomic().store(value, Relaxed) }

            /// Also sees whatever was written before the value was published.
            #[inline]
            pub fn acquire(&self) -> $value { self.atomic().load(Acquire) }

            #[inline]
            pub fn publish(&self, value: $value) { self.atomic().store(value, Release) }

            /// For a field that a lock covers.
            #[inline]
            pub fn add(&self, amount: $value) { self.set(self.get().wrapping_add(amount)) }

            /// For a field that a lock covers.
            #[inline]
            pub fn sub(&self, amount: $value) { self.set(self.get().wrapping_sub(amount)) }

            /// For a field that no lock covers, as are the methods below. It returns the old value.
            #[inline]
            pub fn add_shared(&self, amount: $value) -> $value { self.atomic().fetch_add(amount, SeqCst) }

            #[inline]
            pub fn swap(&self, value: $value) -> $value { self.atomic().swap(value, SeqCst) }

            #[inline]
            pub fn set_bits(&self, bits: $value) -> $value { self.atomic().fetch_or(bits, SeqCst) }

            #[inline]
            pub fn raise_to(&self, value: $value) { self.atomic().fetch_max(value, SeqCst); }

            #[inline]
            pub fn compare_exchange(&self, old: $value, new: $value) -> Result<$value, $value> {
                self.atomic().compare_exchange(old, new, SeqCst, SeqCst)
            }

            /// Stores what `change` makes of the value, unless that is `None`. Either result has the old value.
            #[inline]
            pub fn update(&self, change: impl FnMut($value) -> Option<$value>) -> Result<$value, $value> {
                self.atomic().fetch_update(SeqCst, SeqCst, change)
            }
        }
    )*};
}

fields! {
    Word AtomicU64 u64;
    Half AtomicU32 u32;
    Byte AtomicU8 u8;
}

/// Writes as many of `bytes` as fit, and pads the last word with zeros.
pub fn write_bytes(words: &[Word], bytes: &[u8]) {
    for (word, chunk) in words.iter().zip(bytes.chunks(8)) {
        let mut padded = [0; 8];
        padded[..chunk.len()].copy_from_slice(chunk);
        word.publish(u64::from_le_bytes(padded));
    }
}

pub fn read_bytes(words: &[Word], bytes: &mut [u8]) {
    for (word, chunk) in words.iter().zip(bytes.chunks_mut(8)) {
        chunk.copy_from_slice(&word.acquire().to_le_bytes()[..chunk.len()]);
    }
}
