//! The atomic fields of which the ledger's memory is made, and the cutting of that memory into tables.
//!
//! Every access to the memory goes through these types. Any bit pattern is a valid value, so `zerocopy` can view raw
//! shared memory as tables of them without `unsafe`.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use zerocopy::{FromBytes, IntoBytes, KnownLayout};

/// Copies a value field by field, because memory that others may be writing cannot be copied as bytes.
pub trait CopyFrom {
    fn copy_from(&self, source: &Self);
}

impl<T: CopyFrom> CopyFrom for [T] {
    fn copy_from(&self, source: &Self) {
        self.iter().zip(source).for_each(|(own, source)| own.copy_from(source));
    }
}

/// Declares structs that lie in the ledger's memory.
macro_rules! shared_structs {
    ($(
        $(#[$about:meta])* pub struct $name:ident { $($(#[$note:meta])* $access:vis $field:ident: $type:ty,)* }
    )*) => {$(
        $(#[$about])*
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::KnownLayout)]
        #[repr(C)]
        pub struct $name { $($(#[$note])* $access $field: $type,)* }

        impl CopyFrom for $name {
            fn copy_from(&self, source: &Self) {
                $(self.$field.copy_from(&source.$field);)*
            }
        }
    )*};
}
pub(super) use shared_structs;

macro_rules! fields {
    ($($name:ident $atomic:ident $value:ident;)*) => {$(
        /// A field that other threads and processes may read at any time.
        #[derive(FromBytes, IntoBytes, KnownLayout)]
        #[repr(transparent)]
        pub struct $name($atomic);

        impl CopyFrom for $name {
            fn copy_from(&self, source: &Self) { self.set(source.get()) }
        }

        #[allow(dead_code, reason = "not every width needs every operation")]
        impl $name {
            /// The crate's own tests switch threads here, and so can stop one between any two accesses.
            #[inline(always)]
            fn atomic(&self) -> &$atomic {
                #[cfg(test)]
                crate::tests::before_access();
                &self.0
            }

            #[inline]
            pub fn get(&self) -> $value { self.atomic().load(Relaxed) }

            #[inline]
            pub fn set(&self, value: $value) { self.atomic().store(value, Relaxed) }

            /// Reads the value, and also sees whatever was written before `publish` stored it.
            #[inline]
            pub fn acquire(&self) -> $value { self.atomic().load(Acquire) }

            #[inline]
            pub fn publish(&self, value: $value) { self.atomic().store(value, Release) }

            /// Like `sub`, this is not one atomic step, so the caller must hold the lock that guards the field.
            #[inline]
            pub fn add(&self, amount: $value) { self.set(self.get().wrapping_add(amount)) }

            #[inline]
            pub fn sub(&self, amount: $value) { self.set(self.get().wrapping_sub(amount)) }

            /// Adds atomically and returns the old value. This method and those below need no lock.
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
    Quarter AtomicU16 u16;
    Byte AtomicU8 u8;
}

/// The number of a row in a table that has at most 65,536 rows.
#[derive(FromBytes, IntoBytes, KnownLayout)]
#[repr(transparent)]
pub struct RowNumber(Quarter);

impl RowNumber {
    #[inline]
    pub fn get(&self) -> u32 {
        self.0.get().into()
    }

    #[inline]
    pub fn set(&self, number: u32) {
        self.0.set(number as u16);
    }
}

impl CopyFrom for RowNumber {
    fn copy_from(&self, source: &Self) {
        self.0.copy_from(&source.0);
    }
}

/// A few words that are read and written together, though not in one atomic step.
#[derive(FromBytes, IntoBytes, KnownLayout)]
#[repr(transparent)]
pub struct Words<const N: usize>([Word; N]);

impl<const N: usize> CopyFrom for Words<N> {
    fn copy_from(&self, source: &Self) {
        self.0.copy_from(&source.0);
    }
}

impl<const N: usize> Words<N> {
    pub fn read(&self) -> [u64; N] {
        self.0.each_ref().map(Word::get)
    }

    pub fn word(&self, at: usize) -> &Word {
        &self.0[at]
    }

    pub fn write(&self, values: [u64; N]) {
        self.0.iter().zip(values).for_each(|(word, value)| word.set(value));
    }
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

/// The part of the memory that has not been given out yet.
pub struct Uncarved<'m>(pub &'m mut [u8]);

impl<'m> Uncarved<'m> {
    pub fn one<T: FromBytes + IntoBytes + KnownLayout>(&mut self) -> Option<&'m T> {
        self.take(1)?.first()
    }

    pub fn take<T: FromBytes + IntoBytes + KnownLayout>(&mut self, count: usize) -> Option<&'m [T]> {
        let rest = std::mem::take(&mut self.0);
        let length = count * size_of::<T>();
        // Each table takes whole cache lines, so that writing to one does not slow down the readers of the next.
        let (table, rest) = rest.split_at_mut_checked(length.next_multiple_of(128).min(rest.len()))?;
        self.0 = rest;
        Some(<[T]>::mut_from_bytes(table.get_mut(..length)?).ok()?)
    }
}
