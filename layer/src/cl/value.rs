//! A uniform view of arguments, for the stages that treat all calls alike.

use clmem_ledger::Kind;

use super::alias;
use super::types::*;

/// One argument of a call.
#[derive(Clone, Copy)]
pub enum Value {
    /// A null pointer, or a place for the call's results.
    Absent,
    Unsigned(u64),
    Signed(i64),
    Handle(AnyHandle),
    Handles(Kind, List<u64>),
    Platform(u64),
    Text(Text),
    Sizes(List<usize>),
    Address(Address),
    Addresses(List<Address>),
    Pattern(List<PatternByte>),
    FillColor(FillColor),
    ImageFormat(Ref<cl_image_format>),
    ImageDescription(Ref<cl_image_desc>),
    BufferRegion(cl_buffer_region),
    Properties(Properties),
    /// A pointer to something that clmem does not look into.
    Opaque,
}

impl Value {
    /// The handle, or the first of a list, which a loader reads in any case.
    #[inline(always)]
    pub(super) fn first_object(self) -> Option<AnyHandle> {
        match self {
            Value::Handle(object) => Some(object),
            // SAFETY: the program passed this handle, and its call has not returned.
            Value::Handles(kind, list) => list.first().map(|&raw| unsafe { AnyHandle::new(kind, raw) }),
            _ => None,
        }
    }
}

/// A change that a stage makes to what the driver is given.
#[derive(Clone, Copy)]
pub enum Replacement {
    /// The call is made on this program and not on its own.
    Program(Program),
    /// `Callback::relayed_to` makes this.
    Callback(Function, UserData),
    /// `OwnEvent::stand_in_for` makes this.
    Event(Out<Event>),
}

pub(super) trait ToValue {
    fn value(self) -> Value;
}

macro_rules! values {
    ($($type:ty => |$it:pat_param| $(if $is_given:expr =>)? $value:block)*) => {$(
        impl ToValue for $type {
            #[inline]
            fn value(self) -> Value {
                let $it = self;
                $(if !$is_given {
                    return Value::Absent;
                })?
                $value
            }
        }
    )*};
}

values! {
    u32 => |it| { Value::Unsigned(it.into()) }
    u64 => |it| { Value::Unsigned(it) }
    usize => |it| { Value::Unsigned(it as u64) }
    i32 => |it| { Value::Signed(it.into()) }
    StatusOut => |_| { Value::Absent }
    CountOut => |_| { Value::Absent }
    Platform => |it| if it.raw() != 0 => { Value::Platform(it.raw()) }
    Text => |it| if !it.0.is_null() => { Value::Text(it) }
    Triple => |it| if !it.0.is_null() => { Value::Sizes(List { start: it.0.cast(), length: 3 }) }
    List<usize> => |it| if !it.is_null() => { Value::Sizes(it) }
    Address => |it| if !it.0.is_null() => { Value::Address(it) }
    List<Address> => |it| if !it.is_null() => { Value::Addresses(it) }
    List<PatternByte> => |it| if !it.is_null() => { Value::Pattern(it) }
    FillColor => |it| if !it.0.is_null() => { Value::FillColor(it) }
    Ref<cl_image_format> => |it| if !it.0.is_null() => { Value::ImageFormat(it) }
    Ref<cl_image_desc> => |it| if !it.0.is_null() => { Value::ImageDescription(it) }
    List<cl_buffer_region> => |it| if !it.is_null() => { it.first().copied().map_or(Value::Opaque, Value::BufferRegion) }
    Properties => |it| if !it.0.is_null() => { Value::Properties(it) }
    ContextProperties => |it| if !it.0.0.is_null() => { Value::Opaque }
    Pointer => |it| if !it.0.is_null() => { Value::Opaque }
    Function => |it| if it.0 != 0 => { Value::Opaque }
    UserData => |it| if it.0 != 0 => { Value::Opaque }
    Out<usize> => |it| if !it.0.is_null() => { Value::Opaque }
    List<u8> => |it| if !it.is_null() => { Value::Opaque }
    List<Text> => |it| if !it.is_null() => { Value::Opaque }
    List<Pointer> => |it| if !it.is_null() => { Value::Opaque }
}

impl<const KIND: usize> ToValue for Handle<KIND> {
    fn value(self) -> Value {
        Value::Handle(self.any())
    }
}

impl<const KIND: usize> ToValue for List<Handle<KIND>> {
    #[inline(always)]
    fn value(self) -> Value {
        let list = List { start: self.start.cast(), length: self.length };
        if list.is_null() { Value::Absent } else { Value::Handles(Handle::<KIND>::KIND, list) }
    }
}

impl<const KIND: usize> ToValue for Out<Handle<KIND>> {
    fn value(self) -> Value {
        Value::Absent
    }
}

/// What the derived code does with an argument as C passes it. Most types have nothing to do.
pub(super) trait Argument: Copy {
    fn replace(&mut self, _replacement: Replacement) {}

    /// If it is an alias, this returns it, and puts the real context in its place.
    #[inline(always)]
    fn use_real_context(&mut self) -> Option<Context> {
        None
    }

    /// See `Arguments::as_request`.
    #[inline(always)]
    fn point_at(&mut self, _spare: *mut u32, _has_room_for_objects: bool) {}

    #[inline(always)]
    fn is_room_for_objects(self) -> bool {
        false
    }

    #[inline(always)]
    fn status_out(self) -> Option<StatusOut> {
        None
    }
}

macro_rules! ordinary_arguments {
    ($($type:ty),*) => { $(impl Argument for $type {})* };
}

ordinary_arguments!(u32, u64, usize, i32, Platform, Pointer, Address, Text, FillColor, Properties, ContextProperties);

impl<T: Copy> Argument for Array<T> {}

impl<T: Copy> Argument for Ref<T> {}

impl<const KIND: usize> Argument for Handle<KIND> {
    fn replace(&mut self, replacement: Replacement) {
        if let Replacement::Program(program) = replacement {
            *self = program.any().typed().unwrap_or(*self);
        }
    }

    #[inline(always)]
    fn use_real_context(&mut self) -> Option<Context> {
        let alias: Context = self.any().typed()?;
        *self = alias::real_of(alias.raw())?.any().typed()?;
        Some(alias)
    }
}

impl Argument for Function {
    fn replace(&mut self, replacement: Replacement) {
        if let Replacement::Callback(function, _) = replacement {
            *self = function;
        }
    }
}

impl Argument for UserData {
    fn replace(&mut self, replacement: Replacement) {
        if let Replacement::Callback(_, user_data) = replacement {
            *self = user_data;
        }
    }
}

impl Argument for Out<usize> {}

impl<const KIND: usize> Argument for Out<Handle<KIND>> {
    fn replace(&mut self, replacement: Replacement) {
        if let (Replacement::Event(Out(place)), Kind::Event) = (replacement, Handle::<KIND>::KIND) {
            self.0 = place.cast();
        }
    }

    #[inline(always)]
    fn is_room_for_objects(self) -> bool {
        !self.0.is_null()
    }
}

impl Argument for StatusOut {
    #[inline(always)]
    fn point_at(&mut self, spare: *mut u32, _: bool) {
        if self.0.is_null() {
            self.0 = spare.cast();
        }
    }

    #[inline(always)]
    fn status_out(self) -> Option<StatusOut> {
        Some(self)
    }
}

impl Argument for CountOut {
    fn point_at(&mut self, spare: *mut u32, has_room_for_objects: bool) {
        // Some drivers refuse a call that asks for neither the objects nor their number. The program must still see that.
        if self.0.is_null() && has_room_for_objects {
            self.0 = spare;
        }
    }
}
