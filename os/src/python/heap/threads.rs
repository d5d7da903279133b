//! The frames of every thread with their variables, and the exceptions that are being handled.
//!
//! They are read from memory. CPython's functions for that would make objects, and fill dicts that then keep the
//! locals.

use super::gil::{Gil, Heap};
use super::object::{Object, word_at};
use crate::python::layout::OWNED_BY_INTERPRETER;
use crate::python::memory::{Fields, ReadMethod};

/// The frames of one thread beyond this many are passed over.
const MOST_FRAMES: usize = 10_000;
const MOST_EXCEPTIONS: usize = 1000;
const FUNCTION_GLOBALS: usize = 16;
/// From 3.14 on, the low bits of a slot are flags, and with both set it holds a number.
const FLAGS: usize = 3;

/// A frame of a function that is running, is suspended, or has ended and is kept by a traceback.
#[derive(Clone, Copy)]
pub struct Frame<'g> {
    address: usize,
    code: Object<'g>,
}

#[derive(Clone, Copy)]
pub struct Thread<'g> {
    pub state: usize,
    gil: Gil<'g>,
}

/// What a thread was handling at some earlier moment. The addresses are only ever compared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Handling {
    pub(super) state: usize,
    pub(super) exception: usize,
}

impl Heap {
    /// What the calling thread is handling now. It needs no GIL.
    pub fn handling(&self) -> Handling {
        let (state, [first, exception, _]) = (self.own_state(), self.layout.variables.handled);
        // SAFETY: the reads are checked.
        let exception =
            unsafe { ReadMethod::Checked.word(state, first).and_then(|it| ReadMethod::Checked.word(it, exception)) };
        Handling { state, exception: exception.unwrap_or(0) }
    }
}

impl<'g> Gil<'g> {
    pub(super) fn threads(self) -> impl Iterator<Item = Thread<'g>> {
        let functions = &self.heap.functions;
        // SAFETY: a state leaves the list only while its thread has the GIL, and a new one is added at the start.
        let (first, next) = unsafe {
            ((functions.first_thread)((functions.main_interpreter)()), |&state: &usize| (functions.next_thread)(state))
        };
        let states =
            std::iter::successors(Some(first).filter(|&it| it != 0), move |it| Some(next(it)).filter(|&it| it != 0));
        states.map(move |state| Thread { state, gil: self })
    }

    /// # Safety
    /// `address` is that of a frame which has not been cleared.
    unsafe fn frame(self, address: usize) -> Option<Frame<'g>> {
        let layout = &self.heap.layout.frame;
        // SAFETY: a frame has these fields, and keeps what it runs alive unless it is one of the interpreter's own.
        unsafe {
            if layout
                .owner
                .is_some_and(|at| Fields::of(address, layout.size).is_none_or(|it| it.byte(at) >= OWNED_BY_INTERPRETER))
            {
                return None;
            }
            let code = self.object(word_at(address + layout.code) & !FLAGS).filter(|code| code.is("code"))?;
            Some(Frame { address, code })
        }
    }
}

impl<'g> Thread<'g> {
    /// From the innermost on.
    pub fn frames(self) -> impl Iterator<Item = Frame<'g>> {
        let layout = self.gil.heap.layout;
        // SAFETY: no other thread changes its frames without the GIL. Each pointer on the way is null, or leads on.
        unsafe {
            let follow = |address, at| ReadMethod::Direct.word(address, at).filter(|&next| next != 0);
            let first = layout.way_to_frame.iter().try_fold(self.state, |address, &at| follow(address, at));
            let all = std::iter::successors(first, move |&frame| follow(frame, layout.frame.previous));
            all.take(MOST_FRAMES).filter_map(move |address| self.gil.frame(address))
        }
    }

    /// One for each generator that it is in, and then its own. Some are Python's `None`.
    pub fn handled(self) -> impl Iterator<Item = Object<'g>> {
        let [first, exception, next] = self.gil.heap.layout.variables.handled;
        // SAFETY: no other thread changes these items without the GIL, and each keeps its exception alive.
        unsafe {
            let follow = |address, at| ReadMethod::Direct.word(address, at).filter(|&next| next != 0);
            let items = std::iter::successors(follow(self.state, first), move |&item| follow(item, next));
            items.take(MOST_EXCEPTIONS).filter_map(move |item| self.gil.object(word_at(item + exception)))
        }
    }
}

impl<'g> Frame<'g> {
    /// The frame of a frame object, or that inside a generator that has not ended.
    pub fn inside(object: Object<'g>) -> Option<Frame<'g>> {
        let layout = &object.gil.heap.layout.variables;
        // SAFETY: a frame object keeps its frame whole. A generator clears its own only when it ends.
        unsafe {
            match layout.frame_of_generator {
                _ if object.is("frame") => {
                    object.gil.frame(layout.frame_of_object.map_or(object.address, |at| object.word(at)))
                }
                Some(at) if is_generator(object) && refers_to_function(object) => object.gil.frame(object.address + at),
                _ => None,
            }
        }
    }

    pub fn function(self) -> String {
        // SAFETY: a code object has this field.
        unsafe { self.code.field(self.code.gil.heap.layout.code.name) }.and_then(Object::text).unwrap_or_default()
    }

    pub fn file(self) -> String {
        // SAFETY: a code object has this field.
        unsafe { self.code.field(self.code.gil.heap.layout.code.file) }.and_then(Object::text).unwrap_or_default()
    }

    /// The name of each local that has a value, and that value or the cell that has it.
    pub fn locals(self) -> impl Iterator<Item = (Object<'g>, Object<'g>)> {
        let start = self.address + self.code.gil.heap.layout.variables.locals;
        variable_names(self.code).enumerate().filter_map(move |(at, name)| {
            // SAFETY: the frame has a slot for each name, which is empty or keeps an object alive.
            let value = unsafe {
                let slot = Some(word_at(start + 8 * at)).filter(|slot| slot & FLAGS != FLAGS)?;
                self.code.gil.object(slot & !FLAGS)
            };
            name.zip(value)
        })
    }

    /// Ask only a running frame.
    pub fn globals(self) -> Option<Object<'g>> {
        let Gil { heap, .. } = self.code.gil;
        // SAFETY: a running frame keeps what it has there alive, and a function has its globals at that offset.
        unsafe {
            let object = self.code.gil.object(word_at(self.address + heap.layout.variables.function) & !FLAGS)?;
            // From 3.13 on, a call of a class adds a frame that has no function, and whose own field for globals is not
            // set.
            if heap.layout.code.is_3_10 {
                Some(object)
            } else {
                object.is("function").then(|| object.field(FUNCTION_GLOBALS))?
            }
        }
    }
}

pub fn is_generator(object: Object) -> bool {
    ["generator", "coroutine", "async_generator"].iter().any(|name| object.is(name))
}

/// A generator that has not ended refers to the function that it runs.
fn refers_to_function(generator: Object) -> bool {
    let mut has_one = false;
    generator.visit_references(|other| {
        has_one |= other.is("function");
        std::ops::ControlFlow::Continue(())
    });
    has_one
}

/// The names of the slots of a frame that runs this code. The arguments come first, and the closure's variables last.
pub fn variable_names<'g>(code: Object<'g>) -> impl Iterator<Item = Option<Object<'g>>> {
    let fields = if code.is("code") { code.gil.heap.layout.variables.names } else { &[] };
    // SAFETY: a code object has these fields.
    fields.iter().filter_map(move |&at| unsafe { code.field(at) }).flat_map(Object::items)
}
