//! Derives from the table a struct of arguments for each call, and a way to make each call.

use clmem_ledger::Kind;
use opencl_sys::CL_BUFFER_CREATE_TYPE_REGION;

use super::callback::Callback;
use super::image::ImageRequest;
use super::operation::Operation::*;
use super::operation::*;
use super::outcome::{Origin, Outcome, ReturnType};
use super::query::{Reply, Subject};
use super::route::{CallId, Route};
use super::transfer::Extent::{Bytes, Pixels, Rect};
use super::transfer::Place::{Buffer, BufferRect, Image, Memory, MemoryPixels, MemoryRect};
use super::transfer::{Command, Grid, copy, fill, map, read, write};
use super::types::*;
use super::value::{Argument, Replacement, ToValue, Value};

/// `CL_PLATFORM_NOT_FOUND_KHR`, for a call that nothing beneath clmem provides.
pub const NO_SUCH_FUNCTION: Status = -1001;

/// One call of the program's, whichever function it is.
pub trait Request {
    fn operation(&self) -> Operation;
    /// Visits the name and the value of each argument, in order.
    fn each_argument(&self, visit: &mut dyn FnMut(&'static str, Value));
    /// The events that the call waits for.
    fn events(&self) -> List<u64>;
    /// The object on which a loader dispatches the call.
    fn first_object(&self) -> Option<AnyHandle>;
    fn replace(&mut self, replacement: Replacement);
    /// If the call names an alias, this returns it, and puts the real context in its place.
    fn use_real_context(&mut self) -> Option<Context>;
    /// Makes the call on whatever lies beneath `route`.
    fn forward(&self, route: &Route) -> Outcome;
}

/// What an entry point needs to know about a request.
pub trait Arguments: Request + Copy {
    const ID: CallId;
    type Result: ReturnType;

    /// Like `forward`, as a tail call.
    fn pass(self, route: &Route) -> Self::Result;

    /// Has `run` answer the call, and gives the program the outcome.
    ///
    /// The stages need the status, and the number of objects made, even if the program does not ask for them. In the
    /// request, those arguments point at a spare word if they were null. No call has both.
    fn as_request(self, run: impl FnOnce(&mut Self) -> Outcome) -> Self::Result;

    /// `errcode_ret`, if the call has one.
    fn status_out(&self) -> Option<StatusOut>;

    /// Gives the program the outcome of its call.
    #[inline(always)]
    fn finish(self, outcome: Outcome) -> Self::Result {
        if let Some(StatusOut(out)) =
            self.status_out().filter(|out| outcome.origin != Origin::Driver && !out.0.is_null())
        {
            // SAFETY: OpenCL requires `errcode_ret` to be null or writable.
            unsafe { out.write(outcome.status) };
        }
        Self::Result::of(outcome)
    }
}

/// The driver would refuse a launch with more than three dimensions without reading its sizes.
fn dimensions(work_dim: u32) -> u32 {
    if work_dim > 3 { 0 } else { work_dim }
}

macro_rules! derive_requests {
    ($($section:ident {$(
        $name:ident($($argument:ident: $type:ty $([$length:expr])?),*) -> $result:ty => $hooking:ident: $operation:expr;
    )*})*) => {
        /// A struct of arguments for each call.
        #[allow(non_camel_case_types, unused, clippy::too_many_arguments, reason = "OpenCL's own names and signatures")]
        pub mod arguments {
            use super::*;
            $($(
                #[derive(Clone, Copy)]
                pub struct $name { $($argument: $type,)* }

                impl $name {
                    /// # Safety
                    /// The arguments are as OpenCL requires, and stay so while the result is in use.
                    #[inline(always)]
                    pub unsafe fn new($($argument: $type),*) -> Self {
                        $name { $($argument),* }
                    }
                }

                impl Request for $name {
                    #[inline(always)]
                    fn operation(&self) -> Operation {
                        let $name { $($argument),* } = *self;
                        $($(let $argument = List { start: $argument.0, length: $length as usize };)?)*
                        $operation
                    }

                    fn each_argument(&self, visit: &mut dyn FnMut(&'static str, Value)) {
                        let $name { $($argument),* } = *self;
                        $($(let $argument = List { start: $argument.0, length: $length as usize };)?)*
                        $(visit(stringify!($argument), $argument.value());)*
                    }

                    #[inline(always)]
                    fn events(&self) -> List<u64> {
                        let $name { $($argument),* } = *self;
                        $($(
                            let $argument = List { start: $argument.0, length: $length as usize };
                            if let Value::Handles(Kind::Event, events) = $argument.value() {
                                return events;
                            }
                        )?)*
                        List::NULL
                    }

                    fn first_object(&self) -> Option<AnyHandle> {
                        let $name { $($argument),* } = *self;
                        $($(let $argument = List { start: $argument.0, length: $length as usize };)?)*
                        None $(.or_else(|| $argument.value().first_object()))*
                    }

                    fn use_real_context(&mut self) -> Option<Context> {
                        None $(.or(self.$argument.use_real_context()))*
                    }

                    fn replace(&mut self, replacement: Replacement) {
                        $(self.$argument.replace(replacement);)*
                    }

                    #[inline(always)]
                    fn forward(&self, route: &Route) -> Outcome {
                        let mut outcome = self.pass(route).outcome();
                        if let Some(StatusOut(out)) = self.status_out().filter(|out| !out.0.is_null()) {
                            // SAFETY: the call has just written its status there.
                            outcome.status = unsafe { *out };
                        }
                        outcome
                    }
                }

                impl Arguments for $name {
                    const ID: CallId = CallId::$name;
                    type Result = $result;

                    #[inline(always)]
                    fn pass(self, route: &Route) -> $result {
                        type Next = Option<unsafe extern "C-unwind" fn($($type),*) -> $result>;
                        // SAFETY: a route holds null or a function of this signature, and `new` has vouched for the arguments.
                        unsafe {
                            match std::mem::transmute::<usize, Next>(route.next(Self::ID)) {
                                Some(next) => next($(self.$argument),*),
                                None => self.finish(Outcome::refused(NO_SUCH_FUNCTION)),
                            }
                        }
                    }

                    #[inline(always)]
                    fn as_request(mut self, run: impl FnOnce(&mut Self) -> Outcome) -> $result {
                        let (mut spare, has_room) = (0_u32, false $(|| self.$argument.is_room_for_objects())*);
                        $(self.$argument.point_at(&raw mut spare, has_room);)*
                        let outcome = run(&mut self);
                        self.finish(outcome)
                    }

                    #[inline(always)]
                    fn status_out(&self) -> Option<StatusOut> {
                        None $(.or(self.$argument.status_out()))*
                    }
                }
            )*)*
        }
    };
}

crate::opencl_calls!(derive_requests);
