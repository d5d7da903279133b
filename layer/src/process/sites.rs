//! Captures the stack of a call, and enters it in the ledger as a site.

use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use clmem_ledger::{Ledger, MAX_FRAMES, ModuleId, StackEnd, pack_frame};
use clmem_os::stack::{Here, SiteTable, Unwinder};
use clmem_report::settings::USUAL_STACK_DEPTH;
use clmem_report::symbols::{build_id_identity, file_identity, interpreter_of};

use crate::cl::CallId;
use crate::thread::Thread;

pub struct Stacks {
    unwinder: Unwinder,
    /// `--stack-depth`
    depth: Option<usize>,
    /// The ledger's number for the name of each call, or 0 until it is needed.
    call_names: [AtomicU32; CallId::ALL.len()],
}

impl Stacks {
    pub fn new(depth: Option<usize>, on_unload: fn()) -> Stacks {
        Stacks {
            unwinder: Unwinder::new(on_unload),
            depth,
            call_names: [const { AtomicU32::new(0) }; CallId::ALL.len()],
        }
    }

    #[inline(always)]
    pub fn site(&self, ledger: &Ledger, thread: &Thread, call: CallId, here: Here) -> u32 {
        self.unwinder.site(&Table { stacks: self, ledger }, &thread.stack, call as u32, here)
    }
}

struct Table<'a> {
    stacks: &'a Stacks,
    ledger: &'a Ledger<'a>,
}

impl SiteTable for Table<'_> {
    const GENERATED_CODE: u64 = StackEnd::GeneratedCode as u64;
    const FOREIGN_STACK: u64 = StackEnd::OtherStack as u64;

    fn add_module(&self, path: String, build_id: Option<&[u8]>) -> u32 {
        let identity = build_id.map_or_else(|| file_identity(Path::new(&path)), build_id_identity);
        self.ledger.module(&ModuleId { path, identity })
    }

    fn is_interpreter(&self, module: u32) -> bool {
        interpreter_of(&self.ledger.module_details(module).path).is_some()
    }

    fn frame_word(&self, module: u32, offset: u64) -> u64 {
        pack_frame(module, offset)
    }

    fn call_word(&self, call: u32) -> u64 {
        let number = &self.stacks.call_names[call as usize];
        if number.load(Relaxed) == 0 {
            number.store(self.ledger.text(CallId::ALL[call as usize].name()), Relaxed);
        }
        number.load(Relaxed).into()
    }

    /// Any number of a library's frames may lie between the call and the user's code. Only their symbols tell the two
    /// apart, and those are read much later. So by default a walk goes as deep as the ledger has room for.
    fn depth(&self) -> (usize, usize) {
        match self.stacks.depth {
            Some(depth) => (depth, depth),
            None if self.ledger.has_room_for_deep_stacks() => (USUAL_STACK_DEPTH, MAX_FRAMES),
            None => (USUAL_STACK_DEPTH, USUAL_STACK_DEPTH),
        }
    }

    fn add_site(&self, key: &[u64]) -> u32 {
        self.ledger.site(key)
    }
}
