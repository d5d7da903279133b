//! The real contexts that the program's aliases stand for. There is one for each set of devices and properties.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use clmem_manager::raw::{Built, Persistent};
use clmem_runtime::sync::Locked;

use crate::cl::{Context, Device, Event, Owned, Program};
use crate::managed;

/// The devices and the properties with which a context is asked for.
pub type Wanted = (Vec<Device>, Vec<isize>);

struct Shared {
    context: Context,
    /// The manager's number for the context.
    serial: usize,
    wanted: Wanted,
    /// Something has happened that can ruin a context.
    is_suspect: bool,
}

#[derive(Default)]
pub struct SharedContexts {
    /// The newest comes last.
    all: Locked<Vec<Shared>>,
    has_any: AtomicBool,
    /// Every backing program that may still exist, with its context. That need not be a shared one.
    backing_programs: Locked<BTreeMap<Program, (Context, Weak<Built>)>>,
}

/// `None` once the manager has let go of the context.
pub fn kept(serial: usize) -> Option<Arc<Persistent>> {
    managed::existing().ok()??.by_serial(serial)
}

impl SharedContexts {
    pub fn has_any(&self) -> bool {
        self.has_any.load(Ordering::Relaxed)
    }

    pub fn serial_of(&self, context: Context) -> Option<usize> {
        self.all.with(|all| all.iter().rfind(|shared| shared.context == context).map(|shared| shared.serial))
    }

    /// The serial of the context for such a request, and whether it has to be tried out first.
    pub fn find(&self, wanted: &Wanted) -> Option<(usize, bool)> {
        self.all.with(|all| all.iter().rfind(|it| it.wanted == *wanted).map(|it| (it.serial, it.is_suspect)))
    }

    pub fn add(&self, kept: &Persistent, wanted: Wanted) {
        self.has_any.store(true, Ordering::Relaxed);
        self.all.with(|all| {
            all.retain(|old| old.wanted != wanted);
            all.push(Shared { context: kept.context(), serial: kept.serial(), wanted, is_suspect: false });
        });
    }

    /// `None` stands for all of them.
    pub fn set_suspect(&self, serial: Option<usize>, is_suspect: bool) {
        let is_meant = |shared: &&mut Shared| serial.is_none_or(|serial| serial == shared.serial);
        self.all.with(|all| all.iter_mut().filter(is_meant).for_each(|shared| shared.is_suspect = is_suspect));
    }

    /// Notes that a queue was released with commands in it. The marker is behind those, unless the driver refused it.
    pub fn note_unfinished(&self, context: Context, marker: Option<Owned<Event>>) {
        let Some(serial) = self.serial_of(context) else { return };
        match marker {
            Some(marker) => _ = kept(serial).map(|kept| kept.add_unfinished(marker)),
            None => self.set_suspect(Some(serial), true),
        }
    }

    pub fn note_backing_program(&self, context: Context, backing: &Arc<Built>) {
        self.backing_programs.with(|all| {
            let is_new = all.insert(backing.program(), (context, Arc::downgrade(backing))).is_none();
            if is_new && all.len().is_multiple_of(64) {
                all.retain(|_, (_, backing)| backing.strong_count() > 0);
            }
        });
    }

    /// How many backing programs and pooled buffers a context has.
    pub fn own_objects(&self, context: Context) -> u32 {
        let is_there = |(home, backing): &&(Context, Weak<Built>)| *home == context && backing.strong_count() > 0;
        let pooled = managed::existing().ok().flatten().map_or(0, |manager| manager.released().count_in(context));
        (self.backing_programs.with(|all| all.values().filter(is_there).count()) + pooled) as u32
    }
}
