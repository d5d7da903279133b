//! How a trace shows kernels, their arguments and their launches.

use clmem_ledger::Key;
use clmem_os::thread::Uncancellable;
use clmem_runtime::trace::Line;
use opencl_sys::{CL_KERNEL_LOCAL_MEM_SIZE, CL_KERNEL_NUM_ARGS};

use super::arguments::locate;
use super::signatures;
use super::state::Trace;
use crate::call::Call;
use crate::cl::{ArgumentValue, Kernel, Program, Subject};
use crate::objects::{Declaration, Description, TracedArgument};

fn with_description<T>(call: Call, kernel: Kernel, work: impl FnOnce(&mut Description) -> T) -> Option<T> {
    call.objects().kernels.with(call.ledger(), kernel, |info| info.description.as_mut().map(work))
}

/// Writes `launch`.
pub fn write_launch(line: &mut Line, call: Call, kernel: Kernel) {
    with_description(call, kernel, |kernel| {
        let local_bytes = kernel.arguments.iter().map(|argument| argument.local_bytes).fold(0, usize::saturating_add);
        line.key("launch").raw(&kernel.json.0).key("static_local_bytes").number(kernel.static_local_bytes);
        line.key("argument_local_bytes").number(local_bytes).key("arguments");
        line.list(&kernel.arguments, |line, argument| line.raw(&argument.json.0).raw("}")).raw("}");
    });
}

impl Trace {
    /// `program` is the handle that the kernel was made from, if that is known.
    pub(super) fn describe_kernel(&self, call: Call, kernel: Kernel, program: Option<Program>) {
        let (driver, _uncancellable) = (call.driver(), Uncancellable::begin());
        let drivers_program = driver.program_of(kernel).unwrap_or(Program::NULL);
        let (program, name) = (program.unwrap_or(drivers_program), driver.kernel_name(kernel));
        let count = driver.number::<u32>(Subject::Kernel(kernel), CL_KERNEL_NUM_ARGS).unwrap_or(0) as usize;
        let parameters = signatures::parameters(driver, kernel)
            .or_else(|| self.signatures.learn(call, program, &name))
            .filter(|parameters| parameters.len() == count);
        // Before any argument is set, this is what the kernel itself declares.
        let local_bytes_on = |device| driver.number(Subject::WorkGroup(kernel, device), CL_KERNEL_LOCAL_MEM_SIZE);
        let static_local_bytes =
            driver.devices_of_program(drivers_program).into_iter().find_map(local_bytes_on).unwrap_or(0);

        let mut json = Line::default();
        self.names.write_handle(json.raw("{").key("name").text(&name).key("program"), call, program.any().pair());
        let arguments = (0..count).map(|at| unset_argument(parameters.as_ref().map(|all| all[at].clone()))).collect();
        let description = Description { json, static_local_bytes, arguments };
        call.objects().kernels.with(call.ledger(), kernel, |info| info.description = Some(description));
    }

    /// Notes an argument that the driver has accepted, and writes it as `argument`.
    pub(super) fn set_argument(&self, line: &mut Line, call: Call, kernel: Kernel, index: u32, value: ArgumentValue) {
        let mut set = |kernel: &mut Description| {
            if let Some(argument) = kernel.arguments.get_mut(index as usize) {
                set_value(argument, call, value);
                line.key("argument").raw(&argument.json.0).raw("}");
            }
        };
        if with_description(call, kernel, &mut set).is_none() {
            self.describe_kernel(call, kernel, None);
            with_description(call, kernel, set);
        }
    }
}

fn unset_argument(parameter: Option<Declaration>) -> TracedArgument {
    let mut json = Line::default();
    json.raw("{");
    if let Some(Declaration { name, type_name, space, .. }) = &parameter {
        json.key("name").text(name).key("type").text(type_name).key("space").word(space);
    }
    TracedArgument { parameter, value_at: json.0.len(), json, local_bytes: 0 }
}

fn set_value(argument: &mut TracedArgument, call: Call, value: ArgumentValue) {
    let TracedArgument { parameter, json, value_at, local_bytes } = argument;
    json.0.truncate(*value_at);
    *local_bytes = 0;
    match value {
        ArgumentValue::Pointer(address) => {
            json.key("size").number(size_of::<usize>()).key("object");
            match locate(call, address.get()) {
                Some((name, offset)) => json.name(name).key("offset").number(offset),
                None => json.raw(if address.get() == 0 { "null" } else { "\"host\"" }),
            };
        }
        ArgumentValue::Bytes(size, bytes) if bytes.is_null() => {
            json.key("size").number(size);
            // Without a type, a null that has the size of a handle is taken for a null buffer.
            match parameter.as_ref().map_or(size != size_of::<usize>(), |parameter| parameter.space == "local") {
                true => *local_bytes = size,
                false => _ = json.key("object").raw("null"),
            }
        }
        ArgumentValue::Bytes(size, bytes) => {
            write_bytes(json.key("size").number(size), call, parameter.as_ref(), &bytes)
        }
    }
}

fn write_bytes(json: &mut Line, call: Call, parameter: Option<&Declaration>, bytes: &[u8]) {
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
    let known = handle.and_then(|handle| call.ledger().identify(Key::opencl(handle)));
    match known.filter(|known| known.alive || is_object.is_some()) {
        Some(known) => json.key("object").name((known.kind, known.serial)),
        None if handle == Some(0) && is_object.is_some() => json.key("object").raw("null"),
        None => json.key("hex").hex(bytes),
    };
}
