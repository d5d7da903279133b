//! `clLinkProgram`, whose callback can be given the new program, and use or release it, before the call returns.

use std::any::Any;
use std::sync::Once;

use clmem_ledger::Kind;
use clmem_ledger::live::Creation;

use super::programs::short_hash;
use super::{BuildProgram, Call, Hook};
use crate::abi::*;
use crate::boundary::guarded;
use crate::dispatch::arguments;
use crate::process::{self, Process};

type Callback = unsafe extern "C-unwind" fn(u64, Pointer);

/// A program that is about to exist. Whichever hears of it first enters it: the callback or the call's return.
struct Expected {
    process: &'static Process,
    object: Creation,
    entered: Once,
    callback: usize,
    user_data: usize,
}

impl Expected {
    fn enter(&self, handle: u64) {
        // The child of a fork has another ledger.
        if handle != 0 && process::existing().is_some_and(|now| std::ptr::eq(now, self.process)) {
            let object = Creation { handle, ..self.object };
            self.entered.call_once_force(|_| self.process.ledger.create(&object, self.process.moment()));
        }
    }
}

unsafe extern "C-unwind" fn linked(program: u64, expected: &'static Expected) {
    guarded(|| expected.enter(program));
    // SAFETY: these are the callback and the data that the program passed.
    unsafe { std::mem::transmute::<usize, Callback>(expected.callback)(program, expected.user_data as Pointer) }
}

pub struct LinkProgram {
    context: Context,
    count: u32,
    inputs: List<Program>,
    build: BuildProgram,
    callback: Pointer,
    user_data: Pointer,
    hash: u64,
    expected: Option<&'static Expected>,
}

impl LinkProgram {
    pub fn new(
        context: Context,
        count: u32,
        inputs: List<Program>,
        options: Text,
        callback: Pointer,
        user_data: Pointer,
    ) -> Self {
        let build = BuildProgram::new(Handle(0), options, callback);
        LinkProgram { context, count, inputs, build, callback, user_data, hash: 0, expected: None }
    }

    fn object(&self, handle: u64) -> Creation {
        Creation { detail: self.hash, ..Creation::new(Kind::Program, handle, Some(self.context.typed())) }
    }
}

impl Hook<Program> for LinkProgram {
    unsafe fn before(&mut self, call: &Call) -> Result<(), Status> {
        let hash_of = |input: &Program| {
            call.ledger().lookup(Kind::Program, input.0).map_or(0, |known| known.detail).to_le_bytes()
        };
        // SAFETY: the list has `count` entries.
        self.hash = short_hash(unsafe { array(self.inputs.0, self.count as usize) }.iter().map(hash_of));
        if !self.callback.is_null() {
            let (site, scope, holder) = (call.site(), call.process.thread().scope.get(), call.holder());
            // Never freed: nothing says when a driver has called back for the last time.
            self.expected = Some(Box::leak(Box::new(Expected {
                process: call.process,
                object: Creation { site, scope, holder, ..self.object(0) },
                entered: Once::new(),
                callback: self.callback.expose_provenance(),
                user_data: self.user_data.expose_provenance(),
            })));
        }
        // SAFETY: the caller's promise.
        unsafe { self.build.before(call) }
    }

    fn amend(&self, _: &Call, arguments: &mut dyn Any) {
        if let Some((link, expected)) = arguments.downcast_mut::<arguments::clLinkProgram>().zip(self.expected) {
            (link.callback, link.user_data) = (linked as Pointer, std::ptr::from_ref(expected).cast_mut().cast());
        }
    }

    /// A link that failed can still return a program, which holds the log and needs a release.
    unsafe fn after(&mut self, call: &Call, program: &mut Program, status: Status) {
        if program.0 == 0 {
            return;
        }
        match self.expected {
            Some(expected) => expected.enter(program.0),
            None => _ = call.record(self.object(program.0)),
        }
        self.build.program = *program;
        // SAFETY: the caller's promise.
        unsafe { self.build.after(call, &mut { status }, status) };
    }
}
