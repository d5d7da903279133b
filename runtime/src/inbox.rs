//! A list to which any thread can add without waiting. A channel would make its reader wait for a sender that is paused.

use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

struct Letter<T> {
    value: T,
    earlier: *mut Letter<T>,
}

pub struct Inbox<T: Send>(AtomicPtr<Letter<T>>);

impl<T: Send> Default for Inbox<T> {
    fn default() -> Self {
        Inbox(AtomicPtr::new(null_mut()))
    }
}

impl<T: Send> Inbox<T> {
    pub fn add(&self, value: T) {
        let letter = Box::into_raw(Box::new(Letter { value, earlier: null_mut() }));
        let _ = self.0.fetch_update(Release, Relaxed, |latest| {
            // SAFETY: no other thread has the letter until the exchange has succeeded.
            unsafe { (*letter).earlier = latest };
            Some(letter)
        });
    }

    /// Empties the list. The oldest comes first.
    pub fn take(&self) -> Vec<T> {
        let (mut next, mut values) = (self.0.swap(null_mut(), Acquire), Vec::new());
        while !next.is_null() {
            // SAFETY: `add` made this box, and the swap has given the whole list to this thread alone.
            let letter = unsafe { Box::from_raw(next) };
            next = letter.earlier;
            values.push(letter.value);
        }
        values.reverse();
        values
    }
}

impl<T: Send> Drop for Inbox<T> {
    fn drop(&mut self) {
        self.take();
    }
}
