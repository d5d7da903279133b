//! A text that is written over again and again, so that any number of versions take the same room.

use super::layout::TextSlot;

impl TextSlot {
    /// The text is dropped if it is too long, or if another thread is writing one.
    pub fn write(&self, text: &str) {
        if text.len() <= self.text.len() && self.lock.swap(1) == 0 {
            self.length.set(0);
            self.text.iter().zip(text.bytes()).for_each(|(stored, byte)| stored.set(byte));
            self.length.set(text.len() as u32);
            self.lock.publish(0);
        }
    }

    pub fn read(&self) -> Option<String> {
        String::from_utf8(self.text.iter().take(self.length.get() as usize).map(|byte| byte.get()).collect()).ok()
    }
}
