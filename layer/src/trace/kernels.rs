//! What each kernel's arguments are set to, kept as JSON so that a launch only has to copy it.

use clmem_ledger::Kind;
use opencl_sys::*;

use super::arguments::Args;
use super::line::Line;
use super::locks::Locked;
use super::signatures::{self, Parameter};
use super::{Name, Span, Tracer};
use crate::abi::{Handle, array};
use crate::dispatch::{Arguments, CallId, arguments};
use crate::hooks::Call;

const SHARDS: usize = 16;

#[derive(Clone)]
struct Argument {
    parameter: Option<Parameter>,
    /// An object without its closing brace. What comes before `value_at` never changes.
    json: Line,
    value_at: usize,
    local_bytes: usize,
}

#[derive(Clone)]
struct Kernel {
    /// The members of `launch` that never change.
    json: Line,
    static_local_bytes: u64,
    arguments: Vec<Argument>,
}

#[derive(Default)]
pub struct Kernels([Locked<foldhash::HashMap<Name, Kernel>>; SHARDS]);

impl Kernels {
    fn shard(&self, name: Name) -> &Locked<foldhash::HashMap<Name, Kernel>> {
        &self.0[name.1 as usize % SHARDS]
    }

    fn with<T>(&self, call: &Call, kernel: u64, work: impl FnOnce(&mut Kernel) -> T) -> Option<T> {
        let name = name_of(call, kernel);
        self.shard(name).with(|kernels| kernels.get_mut(&name).map(work))
    }

    fn insert(&self, call: &Call, handle: u64, kernel: Kernel) {
        let name = name_of(call, handle);
        self.shard(name).with(|kernels| kernels.insert(name, kernel));
    }

    pub fn cloned(&self, call: &Call, from: u64, to: u64) {
        if let Some(kernel) = self.with(call, from, |kernel| kernel.clone()) {
            self.insert(call, to, kernel);
        }
    }

    /// Call it before the release, after which the address may be another kernel's.
    pub fn releasing(&self, call: &Call, kernel: u64) {
        if call.ledger().lookup(Kind::Kernel, kernel).is_none_or(|known| known.refs + known.kept <= 1) {
            let name = name_of(call, kernel);
            self.shard(name).with(|kernels| kernels.remove(&name));
        }
    }

    pub fn write_launch(&self, line: &mut Line, call: &Call, kernel: u64) {
        self.with(call, kernel, |kernel| {
            let local_bytes =
                kernel.arguments.iter().fold(0, |sum: usize, argument| sum.saturating_add(argument.local_bytes));
            line.key("launch").raw(&kernel.json.0).key("static_local_bytes").number(kernel.static_local_bytes);
            line.key("argument_local_bytes").number(local_bytes).key("arguments").raw("[");
            for argument in &kernel.arguments {
                line.item().raw(&argument.json.0).raw("}");
            }
            line.raw("]}");
        });
    }
}

/// A kernel that was made before clmem attached goes by its address.
#[inline]
fn name_of(call: &Call, kernel: u64) -> Name {
    (Kind::Kernel, call.ledger().lookup(Kind::Kernel, kernel).map_or(kernel, |known| known.serial))
}

impl Tracer {
    /// `program` is the handle that the kernel was made from, or 0.
    ///
    /// # Safety
    /// The kernel is live.
    pub(super) unsafe fn describe_kernel(&self, call: &Call, kernel: u64, program: u64) {
        let _uncancellable = crate::linux::Uncancellable::begin();
        // SAFETY: the caller's promise; a kernel keeps its program, and that its devices.
        unsafe {
            let driver = call.driver();
            let own_program = driver.number::<u64>(CallId::clGetKernelInfo, kernel, CL_KERNEL_PROGRAM).unwrap_or(0);
            let program = if program == 0 { own_program } else { program };
            let name = driver.text(CallId::clGetKernelInfo, kernel, CL_KERNEL_FUNCTION_NAME);
            let count = driver.number::<u32>(CallId::clGetKernelInfo, kernel, CL_KERNEL_NUM_ARGS).unwrap_or(0) as usize;
            let in_a_span = |build: &dyn Fn()| {
                self.begin(Span::Own, "argument types", 0);
                build();
                self.end(0);
            };
            let parameters = signatures::parameters(driver, kernel)
                .or_else(|| self.programs.learn(call, program, &name, in_a_span))
                .filter(|parameters| parameters.len() == count);

            // Before any argument is set, this is what the kernel itself declares.
            let mut static_local_bytes = 0_u64;
            let devices = driver.handles(CallId::clGetProgramInfo, own_program, CL_PROGRAM_DEVICES);
            let query = |&device: &u64| arguments::clGetKernelWorkGroupInfo {
                kernel: Handle(kernel),
                device: Handle(device),
                param_name: CL_KERNEL_LOCAL_MEM_SIZE,
                param_value_size: size_of::<u64>(),
                param_value: (&raw mut static_local_bytes).cast(),
                param_value_size_ret: std::ptr::null_mut(),
            };
            devices.iter().map(query).any(|query| query.forward(driver.route()) == CL_SUCCESS);

            let mut json = Line::default();
            self.write_handle(json.raw("{").key("name").text(&name).key("program"), call, Kind::Program, program);
            let arguments =
                (0..count).map(|at| Argument::new(parameters.as_ref().map(|all| all[at].clone()))).collect();
            self.kernels.insert(call, kernel, Kernel { json, static_local_bytes, arguments });
        }
    }

    /// Notes an argument that the driver has accepted, and writes it as `argument`.
    ///
    /// # Safety
    /// The call succeeded with these arguments.
    pub(super) unsafe fn set_argument(&self, line: &mut Line, call: &Call, args: Args) {
        let (kernel, size, value) = (args.number("kernel"), args.size("arg_size"), args.pointer::<u8>("arg_value"));
        let mut set = |kernel: &mut Kernel| {
            let Some(argument) = kernel.arguments.get_mut(args.size("arg_index")) else { return };
            argument.json.0.truncate(argument.value_at);
            if call.id == CallId::clSetKernelArg {
                // SAFETY: the value is null, or has the stated size.
                argument.set_value(call, size, (!value.is_null()).then(|| unsafe { array(value, size) }));
            } else {
                let json = argument.json.key("size").number(size_of::<usize>()).key("object");
                match self.memory.locate(value.addr()) {
                    Some((name, offset)) => json.name(name).key("offset").number(offset),
                    None => json.raw(if value.is_null() { "null" } else { "\"host\"" }),
                };
            }
            line.key("argument").raw(&argument.json.0).raw("}");
        };
        if self.kernels.with(call, kernel, &mut set).is_none() {
            // SAFETY: the driver accepted the kernel.
            unsafe { self.describe_kernel(call, kernel, 0) };
            self.kernels.with(call, kernel, set);
        }
    }
}

impl Argument {
    fn new(parameter: Option<Parameter>) -> Argument {
        let mut json = Line::default();
        json.raw("{");
        if let Some(parameter) = &parameter {
            json.key("name")
                .text(&parameter.name)
                .key("type")
                .text(&parameter.type_name)
                .key("space")
                .word(parameter.space);
        }
        Argument { parameter, value_at: json.0.len(), json, local_bytes: 0 }
    }

    fn set_value(&mut self, call: &Call, size: usize, bytes: Option<&[u8]>) {
        let (parameter, json) = (self.parameter.as_ref(), self.json.key("size").number(size));
        self.local_bytes = 0;
        let Some(bytes) = bytes else {
            // Without a type, a null of a handle's size is taken for a null buffer.
            match parameter.map_or(size != size_of::<usize>(), |parameter| parameter.space == "local") {
                true => self.local_bytes = size,
                false => _ = json.key("object").raw("null"),
            }
            return;
        };
        if parameter.and_then(|parameter| parameter.numeric).is_some_and(|numeric| numeric.write(json, bytes)) {
            return;
        }
        // A struct of eight bytes is not a handle, whatever it holds.
        let is_object = parameter.map(|it| {
            it.space != "private"
                || matches!(it.type_name.as_str(), "sampler_t" | "queue_t")
                || it.type_name.starts_with("image")
        });
        let handle = bytes.try_into().map(u64::from_ne_bytes).ok().filter(|_| is_object != Some(false));
        match handle
            .and_then(|handle| call.ledger().identify(handle))
            .filter(|known| known.alive || is_object.is_some())
        {
            Some(known) => json.key("object").name((known.kind, known.serial)),
            None if handle == Some(0) && is_object.is_some() => json.key("object").raw("null"),
            None => json.key("hex").hex(bytes),
        };
    }
}
